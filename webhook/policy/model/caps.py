"""Queues' names, caps and shares, as plain values. A cap is a queue's limit on one resource."""

from typing import Literal

from webhook.policy.model import keys, quantity
from webhook.policy.model.gputype import NVIDIA, GpuType
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.model.value import Value, quote

# The kind of object that a queue or a cap comes from.
System = Literal["Namespace", "Volcano", "KAI", "ResourceQuota"]
PRIORITIES = ("min", "medium", "max")
Order = Literal["strict_fifo", "greedy_capacity", "fair_share"]


class QueueId(Value, frozen=True):
    system: System
    name: str

    def __str__(self) -> str:
        return f"{self.system}/{self.name}"


class Gpus(Value, frozen=True):
    """All NVIDIA GPUs, of any type."""


class OfType(Value, frozen=True):
    """Accelerators of one type. If the type names a partition, those partitions."""

    type: GpuType


class Resource(Value, frozen=True):
    """Thousandths of a resource, on any node or on those of one group."""

    name: str
    group: str | None = None
    # Whether Volcano's vGPUs count as their part of an `nvidia.com/gpu`. In its own limits, no.
    counts_vgpus: bool = True


QuotaResource = Gpus | OfType | Resource
# Names a cap whatever its limit is, so that its use is kept when the limit changes.
CapKey = tuple[QueueId, str, QuotaResource]


class Cap(Value, frozen=True):
    """A limit, as the pods of one queue meet it. What a queue deserves is counted as one too."""

    queue: QueueId
    # The annotation or field that sets it, without our prefix.
    source: str
    resource: QuotaResource
    limit: Number
    # The scheduler that enforces this cap on its own pods, if one does.
    owner: str = ""
    # Its queue's settings: `when-full: wait`, and `scheduling`.
    waits: bool = False
    order: Order = "strict_fifo"
    # It was written as `all`. The ledger has its present limit, and `limit` is UNLIMITED.
    follows_nodes: bool = False
    # It is what the queue deserves, and binds only the pods that cannot be evicted.
    not_preemptible: bool = False
    # How much of it is guaranteed to the queues below, and to which of them. Only a few are named.
    reserved: Number = 0
    reserved_for: tuple[QueueId, ...] = ()
    # These two lead from its queue down to the pod's: the guarantees that the pod may use, and the
    # shares that decide its turn.
    guarantees: tuple["Cap", ...] = ()
    shares: tuple["QueueShare", ...] = ()

    @property
    def key(self) -> CapKey:
        return self.queue, self.source, self.resource

    @property
    def strict(self) -> bool:
        """Whether a pod that it has no room for blocks those behind."""
        return self.order != "greedy_capacity"

    @property
    def ceiling(self) -> Number:
        """The most that the pod's queue can ever have: the limit, less the guarantees of others."""
        return (
            self.most_within(self.limit) if self.reserved and not self.follows_nodes else self.limit
        )

    def most_within(self, limit: Number) -> Number:
        own = sum(each.limit - each.reserved for each in self.guarantees)
        return min(limit, max(0, limit - self.reserved) + own)

    @property
    def counts_nvidia(self) -> bool:
        if isinstance(self.resource, Resource):
            return keys.vendor_of(self.resource.name) == NVIDIA
        return isinstance(self.resource, Gpus) or self.resource.type.vendor == NVIDIA

    @property
    def group(self) -> str | None:
        return self.resource.group if isinstance(self.resource, Resource) else None

    @property
    def name(self) -> str:
        """Such as `max-gpus`, or `max-accelerators nvidia_gpu/nvidia-l4`."""
        if isinstance(self.resource, Gpus):
            return self.source
        if isinstance(self.resource, OfType):
            return f"{self.source} {self.resource.type}"
        return " ".join(filter(None, (self.source, self.resource.group, self.resource.name)))

    def natural(self, amount: Number) -> Number:
        """An amount in the unit that users write: GPUs, cores, bytes."""
        return quantity.ratio(amount, 1000) if isinstance(self.resource, Resource) else amount

    def show(self, amount: Number) -> str:
        if amount == UNLIMITED:
            return "all"
        if isinstance(self.resource, Resource):
            return quantity.show_resource(self.resource.name, amount)
        return quantity.decimal(amount, 3)


class QueueShare(Value, frozen=True):
    """A queue's part of one cap of an ancestor, and how its parent treats its children there."""

    queue: QueueId
    # The same as `queue` for a parent's own pods, which count as a child that deserves nothing.
    parent: QueueId
    # One for each resource that some sibling names.
    deserved: tuple[Cap, ...]
    # The amount by which siblings are compared at this cap.
    measure: Cap
    weight: Number = 1
    priority: str = "medium"
    # The parent's `scheduling: fair_share` and `reclaim: evict`.
    fair: bool = False
    evicts: bool = False
    # False for a Volcano queue that says so.
    reclaimable: bool = True

    @property
    def key(self) -> tuple[QueueId, bool]:
        return self.queue, self.queue == self.parent


# Which pods a malformed annotation could concern.
Scope = Literal["all", "accelerators", "capped"]


class Fault(Value, frozen=True):
    """A queue's setting that cannot be read, or its link to a parent that is wrong."""

    queue: QueueId
    key: str
    text: str
    problem: str
    scope: Scope = "all"

    def __str__(self) -> str:
        return f"{self.key}: {quote(self.text)} {self.problem}"


class PodGroup(Value, frozen=True):
    """What we read of one of Volcano's or KAI's PodGroups."""

    queue: str
    # Its `minMember`, less the members that have succeeded.
    size: int
    # It is kept for the pods that still name it.
    deleted: bool = False
