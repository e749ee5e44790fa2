"""From a pod to its queue, and on to every queue and cap that it is charged to."""

from collections.abc import Iterator

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, Fault, PodGroup, QueueId, QuotaResource, System
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import Metadata
from webhook.policy.model.refusals import QueueClosed, QueueForbidden, QueueNotFound, Refusal
from webhook.policy.model.value import Value
from webhook.policy.quota.settings import Groups, Queue

CYCLE = "closes a cycle"
_SYSTEMS: tuple[System, ...] = ("Volcano", "KAI", "Namespace")
_OWN_QUEUEING = (keys.VOLCANO_SCHEDULER, keys.KAI_SCHEDULER)


class QueueName(Value, frozen=True):
    """A queue as a pod names it. Without a system, each is tried in turn."""

    name: str
    key: str
    system: System | None = None


class QueueRef(Value, frozen=True):
    """All of a pod that decides which queues it is charged to."""

    namespace: str
    named: QueueName | None = None
    pod_group: str | None = None
    # Only the schedulers that queue for themselves are told apart.
    scheduler: str = ""
    # The queue was checked when the pod was created, and later rules do not move it.
    vouched: bool = False


class QueuePath(Value, frozen=True):
    """A pod's queue, everything above it, and the settings that the pod inherits from those."""

    queue: Queue
    # The queue, the namespace and the ancestors of both, once each.
    queues: tuple[Queue, ...]
    caps: tuple[Cap, ...]
    # The caps that we hold the pod for. The others are its scheduler's job.
    holding: tuple[Cap, ...]
    # The resources that `caps` limit, and those that `holding` do.
    resources: tuple[QuotaResource, ...]
    held: frozenset[QuotaResource]
    # Why the queue that the pod names cannot take it. Its namespace then stands in.
    refusal: Refusal | None
    faults: tuple[Fault, ...]
    default_types: tuple[GpuType, ...]
    groups: Groups | None
    min_member: int = 0
    # The pod names a PodGroup that we have not seen.
    pod_group_unseen: bool = False

    def counts_like(self, other: "QueuePath") -> bool:
        """Whether a pod adds to the same totals and the same gang on both, whatever the limits."""
        mine, theirs = (
            ([q.id for q in p.queues], [(c.key, c.owner) for c in p.caps], p.min_member)
            for p in (self, other)
        )
        return mine == theirs

    def fault(self, *, accelerators: bool, capped: bool) -> Fault | None:
        """The first fault that could concern a pod, by whether it has GPUs and is under a cap."""
        for fault in self.faults:
            if fault.scope == "all" or (accelerators if fault.scope == "accelerators" else capped):
                return fault
        return None


def queue_ref(meta: Metadata, scheduler: str, *, recorded: bool, vouched: bool = False) -> QueueRef:
    """`recorded` says whether to go by the queue that was written on the pod at its creation."""
    labels, annotations = meta.labels, meta.annotations
    named = None
    if recorded and keys.CHARGED_TO in annotations:
        system, _, name = annotations[keys.CHARGED_TO].partition("/")
        named = next((QueueName(name, keys.CHARGED_TO, s) for s in _SYSTEMS if s == system), None)
    vouched = vouched and named is not None
    if named is None:
        if name := labels.get(keys.QUEUE, ""):
            named = QueueName(name, keys.QUEUE)
        elif name := labels.get(keys.KAI_QUEUE, ""):
            named = QueueName(name, keys.KAI_QUEUE, "KAI")
        elif name := annotations.get(keys.VOLCANO_QUEUE, "").strip():
            named = QueueName(name, keys.VOLCANO_QUEUE, "Volcano")
    scheduler = scheduler if scheduler in _OWN_QUEUEING else ""
    return QueueRef(meta.namespace, named, annotations.get(keys.POD_GROUP), scheduler, vouched)


class Queues:
    """Every queue, and the tree that their parents make."""

    def __init__(self) -> None:
        self.by_id: dict[QueueId, Queue] = {}

    def namespace(self, name: str) -> Queue:
        """A namespace that we have not seen yet has no caps."""
        queue = QueueId("Namespace", name)
        return self.by_id.get(queue) or Queue(queue)

    def find(self, name: str, system: System | None = None) -> Queue | None:
        found = (self.by_id.get(QueueId(each, name)) for each in ([system] if system else _SYSTEMS))
        return next(filter(None, found), None)

    def parents(self, queue: Queue) -> Iterator[Queue | Fault]:
        if queue.parent:
            parent = self.find(queue.parent)
            if parent is None:
                yield Fault(queue.id, keys.PARENT, queue.parent, "names no queue that exists")
            elif queue.id.system == "Namespace" and not parent.admits(queue.id.name):
                problem = f"names a queue whose {keys.NAMESPACES} does not list {queue.id.name}"
                yield Fault(queue.id, keys.PARENT, queue.parent, problem)
            else:
                yield parent
        if queue.own_parent:
            if parent := self.find(queue.own_parent, queue.id.system):
                yield parent
            elif (queue.id.system, queue.own_parent) != ("Volcano", "root"):
                yield Fault(queue.id, "parent", queue.own_parent, "names no queue that exists")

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

    def path(self, ref: QueueRef, pod_group: PodGroup | None) -> QueuePath:
        own = self.namespace(ref.namespace)
        named = ref.named
        # A PodGroup's queue is `default` unless it says otherwise, so that one need not exist.
        stated = pod_group and (pod_group.queue != "default" or self.find("default", "Volcano"))
        if pod_group and stated and (named is None or named.key == keys.VOLCANO_QUEUE):
            named = QueueName(pod_group.queue, keys.POD_GROUP, "Volcano")
        if named is None and own.default_queue:
            named = QueueName(own.default_queue, keys.DEFAULT_QUEUE)
        queue, refusal = self._resolve(named, own, vouched=ref.vouched)

        chain, faults = self.lineage(queue)
        home, home_faults = (chain, []) if queue is own else self.lineage(own)
        queues = tuple({each.id: each for each in chain + home}.values())
        # Node-group limits bind a queue's own pods alone.
        caps = tuple(
            cap
            for each in queues
            for cap in each.caps
            if cap.group is None or each.id in (queue.id, own.id)
        )
        holding = tuple(cap for cap in caps if not cap.owner or cap.owner != ref.scheduler)
        return QueuePath(
            queue,
            queues,
            caps,
            holding,
            tuple(dict.fromkeys(cap.resource for cap in caps)),
            frozenset(cap.resource for cap in holding),
            refusal,
            (*(fault for each in queues for fault in each.faults), *faults, *home_faults),
            next((each.default_types for each in queues if each.default_types), ()),
            _both(_nearest_groups(chain), _nearest_groups(home)),
            pod_group.min_member if pod_group else 0,
            pod_group_unseen=bool(ref.pod_group) and pod_group is None,
        )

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
        closed = QueueClosed(queue.id, queue.closed) if queue.closed else None
        if not vouched and not queue.admits(own.id.name):
            return own, closed or QueueForbidden(queue.id, own.id.name)
        return queue, closed


def _nearest_groups(chain: list[Queue]) -> Groups | None:
    return next((queue.groups for queue in chain if queue.groups), None)


def _both(queue: Groups | None, namespace: Groups | None) -> Groups | None:
    """Naming a queue does not free a pod of its namespace's node groups."""
    if queue is None or namespace is None:
        return queue or namespace
    allowed = tuple(group for group in queue.allowed if group in namespace.allowed)
    return Groups(allowed, queue.required, queue.preferred, queue.avoided)
