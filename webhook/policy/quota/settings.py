"""One queue, read from a Namespace, a Volcano Queue or a KAI Queue."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TypeVar, cast, get_args

import msgspec

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.caps import PRIORITIES, Cap, Fault, Order, QueueId, Scope, System
from webhook.policy.model.config import seconds, spill_factor
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.model.quantity import BadValue, Number
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.model.value import Value, quote
from webhook.policy.quota import limits, listing
from webhook.policy.quota.limits import KAI_RESOURCES, Limits

T = TypeVar("T")

DEFAULT_DEPTH = 10000
# The state of a queue that is gone, and is kept for the pods that are still in it.
DELETED = "Deleted"
VOLCANO_DEFAULT = "default"
# Stands for KAI's weight of 0: such a queue borrows after all others.
_LEAST_WEIGHT = quantity.ratio(1, 10**6)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class KaiResource(ApiObject, frozen=True):
    limit: float = 0
    quota: float = 0
    over_quota_weight: float | None = None


class Guarantee(ApiObject, frozen=True):
    resource: dict[str, str | int | float] = {}


class QueueSpec(ApiObject, frozen=True):
    parent: str = ""
    parent_queue: str = ""
    capability: dict[str, str | int | float] = {}
    affinity: dict[str, dict[str, list[str]]] = {}
    resources: dict[str, KaiResource] = {}
    deserved: dict[str, str | int | float] = {}
    guarantee: Guarantee = Guarantee()
    weight: int = 0
    reclaimable: bool = True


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


class ShareSettings(Value, frozen=True):
    """A queue's part of its parent's caps."""

    deserved: Limits = ()
    guaranteed: Limits = ()
    weight: Number | None = None
    reclaimable: bool = True
    # Those of Volcano's fields. They matter only where the fields are read.
    faults: tuple[Fault, ...] = ()


class Queue(Value, frozen=True):
    id: QueueId
    # As they are written. A pod's path adds what they inherit, and how they are divided.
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
    when_full: str | None = None
    scheduling: Order | None = None
    depth: int = DEFAULT_DEPTH
    priority: str = "medium"
    enforcement: str | None = None
    spill: Number | None = None
    # From our annotations, and from the system's own fields.
    share: ShareSettings = ShareSettings()
    own_share: ShareSettings = ShareSettings()
    evicts: bool = False
    min_runtime: float | None = None

    @property
    def deleted(self) -> bool:
        return self.closed == DELETED

    @property
    def open_to(self) -> tuple[str, ...]:
        """The namespaces that may use it, as globs. A Namespace is open to itself as well."""
        if self.namespaces is None:
            return () if self.id.system == "Namespace" else ("*",)
        return self.namespaces

    def admits(self, namespace: str) -> bool:
        if self.id == QueueId("Namespace", namespace):
            return True
        return any(fnmatchcase(namespace, glob) for glob in self.open_to)


class _Reader:
    """Reads one queue's settings. One that is malformed gives None, and is noted as a fault."""

    def __init__(self, queue: QueueId, source: QueueObject) -> None:
        self.faults: list[Fault] = []
        self._queue, self._annotations = queue, source.metadata.annotations

    def annotation(self, key: str, parse: Callable[[str], T], scope: Scope) -> T | None:
        return self._parsed(key, self._annotations.get(key), parse, scope)

    def field(self, key: str, value: object, parse: Callable[[str], T]) -> T | None:
        text = msgspec.json.encode(value).decode() if value else None
        return self._parsed(key, text, parse, "all")

    def _parsed(
        self, key: str, text: str | None, parse: Callable[[str], T], scope: Scope
    ) -> T | None:
        try:
            return None if text is None else parse(text)
        except BadValue as error:
            self.faults.append(Fault(self._queue, key, text or "", str(error), scope))
            return None


def read(system: System, source: QueueObject) -> Queue:
    annotations, spec = source.metadata.annotations, source.spec
    queue = QueueId(system, source.metadata.name)
    reader = _Reader(queue, source)
    setting = reader.annotation
    scheduling = setting(keys.SCHEDULING, _one_of(*get_args(Order)), "capped")
    when_full = setting(keys.WHEN_FULL, _one_of("reject", "wait"), "capped")
    caps = _caps(queue, spec, reader)
    depth = setting(keys.DEPTH, quantity.whole, "capped")
    root = "root" if system == "Volcano" and queue.name != "root" else None
    state = source.status.state
    namespaces = setting(keys.NAMESPACES, _globs, "capped")
    return Queue(
        queue,
        caps=caps,
        parent=setting(keys.PARENT, _name, "all"),
        own_parent=spec.parent or spec.parent_queue or root,
        closed=state if system == "Volcano" and state not in ("", "Open") else None,
        namespaces=() if namespaces is None and keys.NAMESPACES in annotations else namespaces,
        default_queue=setting(keys.DEFAULT_QUEUE, _name, "all"),
        volcano_queue=annotations.get(keys.VOLCANO_QUEUE, "").strip() or VOLCANO_DEFAULT,
        default_types=setting(keys.DEFAULT_GPU_TYPE, gputype.parse_list, "accelerators") or (),
        groups=setting(keys.GROUP_AFFINITY, _groups, "all")
        or reader.field("spec.affinity", spec.affinity, _groups),
        when_full=when_full,
        scheduling=cast("Order | None", scheduling),
        depth=DEFAULT_DEPTH if depth is None else depth,
        priority=setting(keys.PRIORITY, _one_of(*PRIORITIES), "capped") or "medium",
        enforcement=setting(keys.ENFORCEMENT, _one_of("warn", "enforce"), "capped"),
        spill=setting(keys.SPILL, spill_factor, "accelerators"),
        share=ShareSettings(
            setting(keys.DESERVED, limits.share, "capped") or (),
            setting(keys.GUARANTEED, limits.share, "capped") or (),
            setting(keys.WEIGHT, limits.weight, "capped"),
        ),
        own_share=_kai_share(spec) if system == "KAI" else _volcano_share(queue, source),
        evicts=setting(keys.RECLAIM, _one_of("never", "evict"), "capped") == "evict",
        min_runtime=setting(keys.MIN_RUNTIME, lambda text: seconds(text.strip()), "capped"),
        faults=tuple(reader.faults),
    )


def _caps(queue: QueueId, spec: QueueSpec, reader: _Reader) -> tuple[Cap, ...]:
    setting = reader.annotation
    volcano = keys.VOLCANO_SCHEDULER if queue.system == "Volcano" else ""
    by_group = setting(keys.GROUP_LIMITS, limits.group_limits, "all")
    found = [
        ("max-gpus", "", setting(keys.MAX_GPUS, limits.max_gpus, "accelerators")),
        ("max-accelerators", "", setting(keys.MAX_ACCELERATORS, limits.max_types, "accelerators")),
        ("max-resources", "", setting(keys.MAX_RESOURCES, limits.max_resources, "all")),
        ("nodegroup-resource-limits", volcano, by_group),
        (
            "capability",
            volcano,
            reader.field("spec.capability", spec.capability, limits.capability),
        ),
        ("limit", keys.KAI_SCHEDULER, _kai_limits(spec) if queue.system == "KAI" else None),
    ]
    return tuple(
        Cap(queue, name, resource, limit, owner, follows_nodes=limit == UNLIMITED)
        for name, owner, amounts in found
        for resource, limit in amounts or ()
    )


def _kai_limits(spec: QueueSpec) -> Limits:
    """One that is left out is 0."""
    amounts = (
        (resource, limits.kai_amount(name, spec.resources.get(name, KaiResource()).limit))
        for name, (resource, _) in KAI_RESOURCES.items()
    )
    return tuple(each for each in amounts if each[1] != UNLIMITED)


def _kai_share(spec: QueueSpec) -> ShareSettings:
    """A quota of 0 is the same as none. The weight is that of the GPUs."""
    quotas = (
        (resource, limits.kai_amount(name, spec.resources.get(name, KaiResource()).quota))
        for name, (resource, _) in KAI_RESOURCES.items()
    )
    written = spec.resources.get("gpu", KaiResource()).over_quota_weight
    weight = None if written is None else limits.kai_amount("gpu", max(0, written)) or _LEAST_WEIGHT
    return ShareSettings(tuple(each for each in quotas if each[1]), weight=weight)


def _volcano_share(queue: QueueId, source: QueueObject) -> ShareSettings:
    spec, reader = source.spec, _Reader(queue, source)
    return ShareSettings(
        reader.field("spec.deserved", spec.deserved, limits.volcano_share) or (),
        reader.field("spec.guarantee", spec.guarantee.resource, limits.volcano_share) or (),
        spec.weight if spec.weight > 0 else None,
        spec.reclaimable,
        tuple(reader.faults),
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


def _groups(text: str) -> Groups | None:
    example = f'{{"nodeGroupAffinity": {{"{_REQUIRED}": ["a"]}}}}'
    sides = listing.shaped(listing.tree(text), dict[str, dict[str, list[str]]], example)
    lists = {
        (side, strength): tuple(map(limits.group_name, names))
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
