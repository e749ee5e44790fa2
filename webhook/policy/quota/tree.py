"""From a pod to its queue, and on to every queue and cap that it is charged to."""

from collections.abc import Iterator

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, Fault, PodGroup, QueueId, QuotaResource, System
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import (
    QueueClosed,
    QueueDeleted,
    QueueForbidden,
    QueueNotFound,
    Refusal,
)
from webhook.policy.model.value import Value
from webhook.policy.quota.naming import SYSTEMS, QueueName, QueueRef
from webhook.policy.quota.settings import VOLCANO_DEFAULT, Groups, Queue

CYCLE = "closes a cycle"


class QueuePath(Value, frozen=True):
    """A pod's queue, everything above it, and the settings that the pod inherits from those."""

    queue: Queue
    # The queue, the namespace, the queue that its scheduler uses, and their ancestors, once each.
    queues: tuple[Queue, ...]
    caps: tuple[Cap, ...]
    # The caps that we hold the pod for. The others are its scheduler's job.
    holding: tuple[Cap, ...]
    # The resources that `caps` limit, and those that `holding` do.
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

    @property
    def cut_off(self) -> Refusal | None:
        """Why its waiting pods may not go, though they were admitted. A closed queue drains."""
        deleted = (QueueDeleted(queue.id) for queue in self.queues if queue.deleted)
        return next(deleted, None if isinstance(self.refusal, QueueClosed) else self.refusal)

    def counts_like(self, other: "QueuePath") -> bool:
        """Whether a pod adds to the same totals and the same gang on both, whatever the limits."""
        mine, theirs = (
            ([q.id for q in p.queues], [cap.key for cap in p.caps], p.held, p.gang_size)
            for p in (self, other)
        )
        return mine == theirs

    def fault(self, *, accelerators: bool, capped: bool) -> Fault | None:
        """The first fault that could concern a pod, by whether it has GPUs and is under a cap."""
        for fault in self.faults:
            if fault.scope == "all" or (accelerators if fault.scope == "accelerators" else capped):
                return fault
        return None


class Queues:
    """Every queue, and the tree that their parents make. A deleted one stays while it has pods."""

    def __init__(self) -> None:
        self.by_id: dict[QueueId, Queue] = {}
        self._of_kai: dict[QueueId, Queue] = {}

    def put(self, queue: Queue) -> None:
        self.by_id[queue.id] = queue
        if queue.id.system == "KAI":
            self._of_kai[queue.id] = queue

    def remove(self, queue: QueueId) -> None:
        self.by_id.pop(queue, None)
        self._of_kai.pop(queue, None)

    def namespace(self, name: str) -> Queue:
        """A namespace that we have not seen yet has no caps."""
        queue = QueueId("Namespace", name)
        return self.by_id.get(queue) or Queue(queue)

    def find(self, name: str, system: System | None = None) -> Queue | None:
        """A deleted queue gives way only to one with caps: many have a Namespace of their name."""
        ids = (QueueId(each, name) for each in ([system] if system else SYSTEMS))
        found = [self.by_id[each] for each in ids if each in self.by_id]
        if found and found[0].deleted:
            return next((queue for queue in found if queue.caps), found[0])
        return found[0] if found else None

    def parents(self, queue: Queue) -> Iterator[Queue | Fault]:
        """A deleted parent is a fault, and also a link by which running pods stay charged."""
        if queue.parent:
            parent = self.find(queue.parent)
            if parent is None or parent.deleted:
                yield Fault(queue.id, keys.PARENT, queue.parent, "names no queue that exists")
            if parent and queue.id.system == "Namespace" and not parent.admits(queue.id.name):
                problem = f"names a queue whose {keys.NAMESPACES} does not list {queue.id.name}"
                yield Fault(queue.id, keys.PARENT, queue.parent, problem)
            elif parent:
                yield parent
        if queue.own_parent:
            parent = self.find(queue.own_parent, queue.id.system)
            optional = (queue.id.system, queue.own_parent) == ("Volcano", "root")
            if parent.deleted if parent else not optional:
                yield Fault(queue.id, "parent", queue.own_parent, "names no queue that exists")
            if parent:
                yield parent

    def lineage(self, queue: Queue) -> tuple[list[Queue], list[Fault]]:
        """The queue and its ancestors, nearest first, and what is wrong with the links."""
        found = {queue.id: queue}
        faults = []
        pending: list[tuple[Queue, tuple[QueueId, ...]]] = [(queue, (queue.id,))]
        while pending:
            child, path = pending.pop(0)
            for parent in self.parents(child):
                if isinstance(parent, Fault):
                    faults.append(parent)
                elif parent.id in path:
                    ring = " -> ".join(q.name for q in (*path[path.index(parent.id) :], parent.id))
                    faults.append(Fault(child.id, "parent", parent.id.name, f"{CYCLE}: {ring}"))
                elif parent.id not in found:
                    found[parent.id] = parent
                    pending.append((parent, (*path, parent.id)))
        return list(found.values()), faults

    def path(self, ref: QueueRef, pod_group: PodGroup | None, *, served: bool = False) -> QueuePath:
        """`served` says whether the cluster has PodGroups of the pod's kind at all."""
        own = self.namespace(ref.namespace)
        scheduled = self._scheduler_queue(ref, pod_group, own)
        queue, refusal = self._resolve(self._name(ref, pod_group, own), own, vouched=ref.vouched)
        if scheduled and scheduled is not queue:
            refusal = refusal or _refusal(scheduled, own)

        chain, faults = self.lineage(queue)
        home, home_faults = (chain, []) if queue is own else self.lineage(own)
        theirs, their_faults = self.lineage(scheduled) if scheduled else ([], [])
        queues = tuple({each.id: each for each in chain + home + theirs}.values())
        # Node-group limits bind a queue's own pods alone.
        caps = tuple(
            cap
            for each in queues
            for cap in each.caps
            if cap.group is None or each in (queue, own, scheduled)
        )
        # A scheduler enforces its own limits only on the queue that it puts the pod in, and above.
        left = {cap for each in theirs for cap in each.caps if cap.owner == ref.scheduler}
        holding = tuple(cap for cap in caps if cap not in left)

        unseen = pod_group is None or pod_group.deleted
        named_unseen = unseen and bool(ref.pod_group) and ref.system == "Volcano"
        awaits = unseen and served and not ref.scheduler_queue.certain
        may_cap = named_unseen or (awaits and any(map(_we_cap, self._of_kai.values())))
        return QueuePath(
            queue,
            queues,
            caps,
            holding,
            tuple(dict.fromkeys(cap.resource for cap in caps)),
            frozenset(cap.resource for cap in holding),
            refusal,
            (*(f for each in queues for f in each.faults), *faults, *home_faults, *their_faults),
            next((each.default_types for each in chain + home if each.default_types), ()),
            _both(_nearest_groups(chain), _nearest_groups(home)),
            pod_group.size if pod_group else 0,
            pod_group_unseen=named_unseen,
            awaits_pod_group=awaits,
            caps_unknown=may_cap or own.deleted,
            not_a_leaf=scheduled.id if scheduled and self._has_kai_children(scheduled) else None,
            spill=next((each.spill for each in chain + home if each.spill is not None), None),
        )

    def _name(self, ref: QueueRef, pod_group: PodGroup | None, own: Queue) -> QueueName | None:
        """The name of the pod's queue; None for its namespace."""
        named = ref.named
        overruled = named is None or named.key == keys.VOLCANO_QUEUE
        if pod_group and ref.system == "Volcano" and overruled:
            name = pod_group.queue or own.volcano_queue
            # A PodGroup's queue is `default` unless it says otherwise, so that one need not exist.
            if name != VOLCANO_DEFAULT or self.find(name, "Volcano"):
                return QueueName(name, keys.POD_GROUP, "Volcano")
        if named is None and own.default_queue:
            return QueueName(own.default_queue, keys.DEFAULT_QUEUE)
        return named

    def _resolve(
        self, named: QueueName | None, own: Queue, *, vouched: bool
    ) -> tuple[Queue, Refusal | None]:
        if named is None:
            return own, None
        queue = self.find(named.name, named.system)
        if queue is None:
            if named.name == own.id.name and named.system in (None, "Namespace"):
                return own, None
            return own, QueueNotFound(named.name, named.key, named.system)
        allowed = vouched or queue.admits(own.id.name)
        return queue if allowed else own, _refusal(queue, own, vouched=vouched)

    def _scheduler_queue(
        self, ref: QueueRef, pod_group: PodGroup | None, own: Queue
    ) -> Queue | None:
        """The queue that KAI or Volcano will put the pod in, if we can tell and it exists."""
        if not ref.scheduler:
            return None
        system, name = ref.system, ref.scheduler_queue.name
        if pod_group:
            name = pod_group.queue or (own.volcano_queue if system == "Volcano" else name)
        elif system == "Volcano" and ref.scheduler_queue.certain and name in ("", VOLCANO_DEFAULT):
            name = own.volcano_queue
        return self.find(name, system)

    def _has_kai_children(self, queue: Queue) -> bool:
        children = self._of_kai.values() if queue.id.system == "KAI" else ()
        return any(each.own_parent == queue.id.name and not each.deleted for each in children)


def _refusal(queue: Queue, own: Queue, *, vouched: bool = False) -> Refusal | None:
    """Why a queue takes no pod from this namespace."""
    if queue.deleted and queue is not own:
        return QueueDeleted(queue.id)
    if queue.closed:
        return QueueClosed(queue.id, queue.closed)
    return None if vouched or queue.admits(own.id.name) else QueueForbidden(queue.id, own.id.name)


def _we_cap(queue: Queue) -> bool:
    """Whether it has caps that its scheduler does not know, or may have them above it."""
    return bool(queue.parent or queue.faults) or any(not cap.owner for cap in queue.caps)


def _nearest_groups(chain: list[Queue]) -> Groups | None:
    return next((queue.groups for queue in chain if queue.groups), None)


def _both(queue: Groups | None, namespace: Groups | None) -> Groups | None:
    """Naming a queue does not free a pod of its namespace's node groups."""
    if queue is None or namespace is None:
        return queue or namespace
    allowed = tuple(group for group in queue.allowed if group in namespace.allowed)
    return Groups(allowed, queue.required, queue.preferred, queue.avoided)
