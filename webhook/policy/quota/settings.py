"""One queue, read from a Namespace, a Volcano Queue or a KAI Queue."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

import msgspec

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.caps import (
    PRIORITIES,
    Cap,
    Fault,
    Gpus,
    OfType,
    QueueId,
    QuotaResource,
    Resource,
    Scope,
    System,
)
from webhook.policy.model.config import spill_factor
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.model.quantity import BadValue, Number
from webhook.policy.model.requests import SIZED
from webhook.policy.model.value import Value, quote
from webhook.policy.quota import listing

T = TypeVar("T")

DEFAULT_DEPTH = 10000
# The state of a queue that is gone, and is kept for the pods that are still in it.
DELETED = "Deleted"
VOLCANO_DEFAULT = "default"

Limits = list[tuple[QuotaResource, Number]]

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_RESOURCE = re.compile(r"pods|hugepages-\w+|[a-z0-9.-]+/[\w.-]+", re.ASCII)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class KaiResource(ApiObject, frozen=True):
    limit: float = 0


class QueueSpec(ApiObject, frozen=True):
    parent: str = ""
    parent_queue: str = ""
    capability: dict[str, str | int | float] = {}
    affinity: dict[str, dict[str, list[str]]] = {}
    resources: dict[str, KaiResource] = {}


class QueueStatus(ApiObject, frozen=True):
    state: str = ""


class QueueObject(ApiObject, frozen=True):
    """The fields that we read of any of the three kinds."""

    metadata: Metadata = Metadata()
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


class Groups(Value, frozen=True):
    """The node groups of a queue's affinity."""

    allowed: tuple[str, ...]
    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()
    avoided: tuple[str, ...] = ()


class Queue(Value, frozen=True):
    id: QueueId
    caps: tuple[Cap, ...] = ()
    faults: tuple[Fault, ...] = ()
    # Our annotation's parent, of any kind, and the parent in the system's own field.
    parent: str | None = None
    own_parent: str | None = None
    closed: str | None = None
    namespaces: tuple[str, ...] | None = None
    default_queue: str | None = None
    # On a Namespace: the queue that Volcano gives a PodGroup which names none.
    volcano_queue: str = VOLCANO_DEFAULT
    default_types: tuple[GpuType, ...] = ()
    groups: Groups | None = None
    waits: bool = False
    strict: bool = True
    depth: int = DEFAULT_DEPTH
    priority: str = "medium"
    enforcement: str | None = None
    spill: Number | None = None

    @property
    def deleted(self) -> bool:
        return self.closed == DELETED

    def admits(self, namespace: str) -> bool:
        if self.id == QueueId("Namespace", namespace):
            return True
        if self.namespaces is None:
            return self.id.system != "Namespace"
        return any(fnmatchcase(namespace, glob) for glob in self.namespaces)


def read(system: System, source: QueueObject) -> Queue:
    annotations, spec = source.metadata.annotations, source.spec
    queue = QueueId(system, source.metadata.name)
    faults: list[Fault] = []

    def parsed(key: str, text: str | None, parse: Callable[[str], T], scope: Scope) -> T | None:
        try:
            return None if text is None else parse(text)
        except BadValue as error:
            faults.append(Fault(queue, key, text or "", str(error), scope))
            return None

    def setting(key: str, parse: Callable[[str], T], scope: Scope) -> T | None:
        return parsed(key, annotations.get(key), parse, scope)

    def field(key: str, value: object, parse: Callable[[str], T]) -> T | None:
        return parsed(key, msgspec.json.encode(value).decode() if value else None, parse, "all")

    scheduling = setting(keys.SCHEDULING, _one_of("strict_fifo", "greedy_capacity"), "capped")
    when_full = setting(keys.WHEN_FULL, _one_of("reject", "wait"), "capped")
    waits = when_full == "wait" if when_full else scheduling is not None
    strict = scheduling != "greedy_capacity"
    volcano = keys.VOLCANO_SCHEDULER if system == "Volcano" else ""
    limits = [
        ("max-gpus", "", setting(keys.MAX_GPUS, _max_gpus, "accelerators")),
        ("max-accelerators", "", setting(keys.MAX_ACCELERATORS, _max_types, "accelerators")),
        ("max-resources", "", setting(keys.MAX_RESOURCES, _max_resources, "all")),
        ("nodegroup-resource-limits", volcano, setting(keys.GROUP_LIMITS, _group_limits, "all")),
        ("capability", volcano, field("spec.capability", spec.capability, _capability)),
        ("limit", keys.KAI_SCHEDULER, list(_kai_limits(spec)) if system == "KAI" else None),
    ]
    depth = setting(keys.DEPTH, quantity.whole, "capped")
    root = "root" if system == "Volcano" and queue.name != "root" else None
    state = source.status.state
    namespaces = setting(keys.NAMESPACES, _globs, "capped")
    return Queue(
        queue,
        caps=tuple(
            Cap(queue, name, resource, limit, owner, waits, strict)
            for name, owner, found in limits
            for resource, limit in found or ()
        ),
        parent=setting(keys.PARENT, _name, "all"),
        own_parent=spec.parent or spec.parent_queue or root,
        closed=state if system == "Volcano" and state not in ("", "Open") else None,
        namespaces=() if namespaces is None and keys.NAMESPACES in annotations else namespaces,
        default_queue=setting(keys.DEFAULT_QUEUE, _name, "all"),
        volcano_queue=annotations.get(keys.VOLCANO_QUEUE, "").strip() or VOLCANO_DEFAULT,
        default_types=setting(keys.DEFAULT_GPU_TYPE, gputype.parse_list, "accelerators") or (),
        groups=setting(keys.GROUP_AFFINITY, _groups, "all")
        or field("spec.affinity", spec.affinity, _groups),
        waits=waits,
        strict=strict,
        depth=DEFAULT_DEPTH if depth is None else depth,
        priority=setting(keys.PRIORITY, _one_of(*PRIORITIES), "capped") or "medium",
        enforcement=setting(keys.ENFORCEMENT, _one_of("warn", "enforce"), "capped"),
        spill=setting(keys.SPILL, spill_factor, "accelerators"),
        faults=tuple(faults),
    )


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.strip() not in choices:
            raise BadValue(f"must be {' or '.join(choices)}")
        return text.strip()

    return parse


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text.strip()):
        raise BadValue("is not the name of a queue")
    return text.strip()


def _globs(text: str) -> tuple[str, ...]:
    globs = listing.names(text)
    for glob in globs:
        if not re.fullmatch(r"[a-z0-9*?\[\]!-]{1,63}", glob):
            raise BadValue(f"has {quote(glob)}, which is not a namespace or a glob such as lab-*")
    return globs


def _limit(text: str, example: str = "8, 500m or 64Gi") -> Number:
    value = quantity.parse(text, example)
    if value < 0:
        raise BadValue("is negative; remove it for no cap")
    return value


def _item(name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except BadValue as error:
        raise BadValue(f"has {quote(name)}, where {quote(text)} {error}") from None


def _gpus(text: str) -> Number:
    value = _limit(text, "8 or 2.5")
    if quantity.unit_of(text) not in ("", "m", "k"):
        raise BadValue("counts GPUs and takes no unit: write a number such as 8 or 2.5")
    return value


def _max_gpus(text: str) -> Limits:
    return [(Gpus(), _gpus(text))]


def _max_types(text: str) -> Limits:
    limits: dict[QuotaResource, Number] = {}
    for name, amount in listing.pairs(text, "H100=10, A100/1g.5gb=4").items():
        resource = OfType(_item(name, name, gputype.parse))
        if resource in limits:
            raise BadValue(f"names {resource.type} twice")
        limits[resource] = _item(name, amount, _gpus)
    return list(limits.items())


def _thousandths(amounts: Mapping[str, str]) -> dict[str, Number]:
    return {name: quantity.exact(_item(name, amounts[name], _limit) * 1000) for name in amounts}


def _resources(amounts: Mapping[str, str]) -> dict[str, Number]:
    for name in amounts:
        if name not in SIZED and not _RESOURCE.fullmatch(name):
            raise BadValue(
                f"has {quote(name)}, which is not a resource such as cpu, memory or nvidia.com/gpu"
            )
    return _thousandths(amounts)


def _max_resources(text: str) -> Limits:
    limits = _resources(listing.pairs(text, "cpu=512, memory=2Ti"))
    return [(Resource(name), limit) for name, limit in limits.items()]


def _capability(text: str) -> Limits:
    """Volcano takes any resource name, so none is a fault. To it, 0 CPU or memory is no limit."""
    amounts = listing.shaped(listing.tree(text), dict[str, str], '{"cpu": "8"}')
    return [
        (Resource(name, counts_vgpus=False), limit)
        for name, limit in _thousandths(amounts).items()
        if limit or name not in ("cpu", "memory")
    ]


def _group_name(name: str) -> str:
    if not _LABEL_VALUE.fullmatch(name):
        raise BadValue(f"has {quote(name)}, which cannot be the name of a node group")
    return name


def _group_limits(text: str) -> Limits:
    if text.strip() in ("", "null"):  # As Volcano reads them.
        return []
    example = '{"g1": {"cpu": "8", "nvidia.com/gpu": "2"}}'
    groups = listing.shaped(listing.tree(text), dict[str, dict[str, str]], example)
    return [
        (Resource(name, group, counts_vgpus=False), limit)
        for group in map(_group_name, groups)
        for name, limit in _resources(groups[group]).items()
    ]


def _kai_limits(spec: QueueSpec) -> Iterator[tuple[QuotaResource, Number]]:
    """KAI counts GPUs, millicores and megabytes. -1 is no limit, and one left out is 0."""
    resources: dict[str, tuple[QuotaResource, int]] = {
        "gpu": (Gpus(), 1),
        "cpu": (Resource("cpu"), 1),
        "memory": (Resource("memory"), 10**9),
    }
    for name, (resource, scale) in resources.items():
        limit = spec.resources.get(name, KaiResource()).limit
        if limit >= 0 and math.isfinite(limit):
            yield resource, quantity.exact(quantity.parse(f"{min(limit, 1e18):.9f}") * scale)


def _groups(text: str) -> Groups | None:
    example = f'{{"nodeGroupAffinity": {{"{_REQUIRED}": ["a"]}}}}'
    sides = listing.shaped(listing.tree(text), dict[str, dict[str, list[str]]], example)
    lists = {
        (side, strength): tuple(map(_group_name, names))
        for side, rules in sides.items()
        for strength, names in rules.items()
    }
    required, preferred, banned, avoided = (
        lists.pop((side, strength), ())
        for side in ("nodeGroupAffinity", "nodeGroupAntiAffinity")
        for strength in (_REQUIRED, _PREFERRED)
    )
    if lists:
        raise BadValue(f"has the unknown field {quote('.'.join(min(lists)))}; write {example}")
    if not (required or preferred or banned or avoided):
        return None
    allowed = tuple(sorted({*required, *preferred, *avoided} - {*banned}))
    return Groups(allowed, required, preferred, avoided)
