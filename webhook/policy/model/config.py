"""The configuration, as typed values."""

import re
from enum import Enum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from webhook.policy.model import gputype, quantity
from webhook.policy.model.objects import Taint
from webhook.policy.model.quantity import BadValue, Number


class Mode(Enum):
    DEVICE_PLUGIN = "DevicePlugin"
    DISABLED = "Disabled"
    NON_MEMORY_ENFORCED = "NonMemoryEnforced"
    HAMI_CORE = "HamiCore"
    NV_FRACTIONS = "NvFractions"
    HAMI = "Hami"
    VOLCANO_VGPU = "VolcanoVgpu"
    DRA = "DRA"


KAI_MODES = frozenset({Mode.NON_MEMORY_ENFORCED, Mode.HAMI_CORE, Mode.NV_FRACTIONS})

Name = Annotated[str, Meta(min_length=1)]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"

# A key of a row of `workloads` -> the form of its values, and that form in words.
_WORKLOAD_KEYS = {
    "group": (r"[a-z0-9-]+(\.[a-z0-9-]+)+", "a custom resource's API group, such as example.com"),
    "kind": (r"[A-Z][A-Za-z0-9]*", "a kind, such as TrainingRun"),
    "plural": (r"[a-z][a-z0-9-]*", "a resource's plural name, such as trainingruns"),
    "templates": (r"spec(\.([\w-]+|\*))*", "a path below spec, such as spec.roles.*.template"),
    "versions": (r"[a-z][a-z0-9-]*", "a version, such as v1. Leave versions out for all of them"),
}


def seconds(duration: str) -> float:
    """Read a duration such as `90s` or `1h30m`."""
    if duration != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", duration):
        raise BadValue("is not a duration such as 90s, 10m or 168h")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, duration))


def factor(text: str) -> int:
    number = quantity.label_number(text)
    if not number or number > 2**20:
        raise BadValue("is not a whole number of MiB from 1 to 1048576")
    return number


def spill_factor(text: str) -> Number:
    """How many times the first offer's charge a later offer may cost. 0 turns that off."""
    number = quantity.parse(text, "2 or 1.5")
    if quantity.unit_of(text) or number < 0 or 0 < number < 1:
        raise BadValue("must be 0, or a factor of 1 or more such as 2")
    return number


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class PoolTaint(Section, frozen=True):
    key: Name
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    def taint(self) -> Taint:
        return Taint(key=self.key, value=self.value, effect=self.effect)


class NodePool(Section, frozen=True):
    name: Name
    labels: dict[str, str] = {}
    taints: tuple[PoolTaint, ...] = ()
    capacity: dict[str, str] = {}

    def __post_init__(self) -> None:
        for resource, amount in self.capacity.items():
            _check(f"capacity.{resource}", amount, quantity.parse)


class Member(Section, frozen=True):
    name: Name
    kubeconfig: Name


class WorkloadKind(Section, frozen=True):
    """A further kind of custom resource that holds pod templates."""

    group: str
    kind: str
    plural: str
    # Where its PodTemplateSpecs or PodSpecs are. `*` is every entry of a list or map.
    templates: tuple[str, ...]
    versions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.templates:
            raise ValueError("templates is empty. List a path such as spec.template")
        written = {
            "group": [self.group],
            "kind": [self.kind],
            "plural": [self.plural],
            "templates": self.templates,
            "versions": self.versions,
        }
        for key, (pattern, what) in _WORKLOAD_KEYS.items():
            for text in written[key]:
                if not re.fullmatch(pattern, text):
                    raise ValueError(f"{key}: {text!r} is not {what}")


class Config(Section, frozen=True):
    mode: Mode = Mode.DEVICE_PLUGIN
    enforcement: Literal["enforce", "warn"] = "enforce"
    infeasible: Literal["auto", "reject", "warn"] = "auto"
    runtime_class_name: str | None = "auto"
    multi_replica: Literal["never", "single-gpu-nodes", "always"] = "single-gpu-nodes"
    default_gpu_type: str | None = None
    max_label_age: str | None = None
    remember_nodes_for: str = "168h"
    node_pools: tuple[NodePool, ...] = ()
    node_group_isolation: Literal["off", "lenient", "strict"] = "off"
    visible_devices: Literal["allow", "warn", "reject"] = "warn"
    priority_classes: bool = False
    exempt_namespaces: tuple[str, ...] = ("kube-system", "gpu-operator", "kai-resource-reservation")
    clusters: tuple[Member, ...] = ()
    placement: dict[str, Any] | None = None
    memory_factor: str = "1"
    spill: str = "2"
    workloads: tuple[WorkloadKind, ...] = ()

    def __post_init__(self) -> None:
        _check("defaultGpuType", self.default_gpu_type or None, gputype.parse_list)
        _check("maxLabelAge", self.max_label_age, seconds)
        _check("rememberNodesFor", self.remember_nodes_for, seconds)
        _check("memoryFactor", self.memory_factor, factor)
        _check("spill", self.spill, spill_factor)
        named = {
            "nodePools": [pool.name for pool in self.node_pools],
            "clusters": [member.name for member in self.clusters],
            "workloads": [f"{row.kind}.{row.group}" for row in self.workloads],
        }
        for key, names in named.items():
            if len(set(names)) < len(names):
                raise ValueError(f"{key} has the name {max(names, key=names.count)!r} twice")


def _check(key: str, value: str | None, read: Any) -> None:
    try:
        if value is not None:
            read(value)
    except BadValue as error:
        raise ValueError(f"{key}: {value!r} {error}") from None
