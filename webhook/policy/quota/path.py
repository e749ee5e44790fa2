"""A pod's way up the tree of queues: what it is charged to, and what it inherits."""

from collections.abc import Iterator

from webhook.policy.model.caps import Cap, Fault, QueueId, QueueShare, QuotaResource
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueClosed, QueueDeleted, Refusal
from webhook.policy.model.value import Value
from webhook.policy.quota.settings import Groups, Queue

DEFAULT_MIN_RUNTIME = 600.0


class QueuePath(Value, frozen=True):
    """A pod's queue, everything above it, and the settings that the pod inherits from those."""

    queue: Queue
    # The queue, the namespace, the queue that its scheduler uses, and their ancestors, once each.
    queues: tuple[Queue, ...]
    caps: tuple[Cap, ...]
    # The caps that we hold the pod for. The others are its scheduler's job.
    holding: tuple[Cap, ...]
    # The resources that `caps` and `share_totals` count, and those that `holding` limit.
    resources: tuple[QuotaResource, ...]
    held: frozenset[QuotaResource]
    # Why one of those three cannot take the pod. `queue` may then be its namespace.
    refusal: Refusal | None
    faults: tuple[Fault, ...]
    default_types: tuple[GpuType, ...]
    groups: Groups | None
    # How many pods of its PodGroup must start together.
    gang_size: int = 0
    # The pod names one of Volcano's PodGroups that we have not seen, so `queue` may change.
    pod_group_unseen: bool = False
    # Its scheduler runs no pod without a PodGroup, and only that will tell its queue and its gang.
    awaits_pod_group: bool = False
    # It may be under caps that we have yet to see: through that PodGroup, or because its
    # namespace was deleted and has been created again.
    caps_unknown: bool = False
    # The queue that KAI puts it in, if that has children. KAI runs no pod there.
    not_a_leaf: QueueId | None = None
    # None leaves it to the configuration.
    spill: Number | None = None
    # The pod's shares of all its caps, and the totals of those and of its guarantees.
    shares: tuple[QueueShare, ...] = ()
    share_totals: tuple[Cap, ...] = ()
    # Whether a parent takes back what its children borrow, and how long a pod runs before that.
    evicts: bool = False
    min_runtime: float = DEFAULT_MIN_RUNTIME
    # Under fair_share, a queue's pods go by their priority, and then by age.
    by_pod_priority: bool = False
    # Some cap that holds it is `all`.
    follows_nodes: bool = False
    # Some cap that holds it counts NVIDIA's GPUs.
    limits_gpus: bool = False

    @property
    def cut_off(self) -> Refusal | None:
        """Why its waiting pods may not go, though they were admitted. A closed queue drains."""
        deleted = (QueueDeleted(queue.id) for queue in self.queues if queue.deleted)
        return next(deleted, None if isinstance(self.refusal, QueueClosed) else self.refusal)

    @property
    def deserved(self) -> Iterator[Cap]:
        """All that its queues deserve, at every level."""
        return (each for share in self.shares for each in share.deserved)

    def counts_like(self, other: "QueuePath") -> bool:
        """Whether a pod adds to the same totals and the same gang on both, whatever the limits."""
        mine, theirs = (
            ([q.id for q in p.queues], [c.key for c in p.caps + p.share_totals], p.held)
            for p in (self, other)
        )
        return mine == theirs and self.gang_size == other.gang_size

    def meets(self, cap: Cap) -> Cap | None:
        """The same cap as these pods meet it, if they do."""
        key = cap.key
        return next((own for own in self.caps if own is cap or own.key == key), None)

    def fault(self, *, accelerators: bool, capped: bool) -> Fault | None:
        """The first fault that could concern a pod, by whether it has GPUs and is under a cap."""
        for fault in self.faults:
            if fault.scope == "all" or (accelerators if fault.scope == "accelerators" else capped):
                return fault
        return None
