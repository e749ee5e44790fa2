"""From a pod to its queue, and on to every queue and cap that it is charged to."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, Fault, Order, PodGroup, QueueId, System
from webhook.policy.model.refusals import (
    QueueClosed,
    QueueDeleted,
    QueueForbidden,
    QueueNotFound,
    Refusal,
)
from webhook.policy.quota import shares
from webhook.policy.quota.naming import SYSTEMS, QueueName, QueueRef
from webhook.policy.quota.path import DEFAULT_MIN_RUNTIME, QueuePath
from webhook.policy.quota.settings import VOLCANO_DEFAULT, Groups, Queue

CYCLE = "closes a cycle"


class Queues:
    """Every queue, and the tree that their parents make. A deleted one stays while it has pods."""

    def __init__(self) -> None:
        self.by_id: dict[QueueId, Queue] = {}
        self.shares = shares.Shares(self.children)
        # It grows with each change.
        self.revision = 0
        self._of_kai: dict[QueueId, Queue] = {}
        # A name -> the queues that give it as a parent.
        self._naming: dict[str, set[QueueId]] = {}

    def put(self, queue: Queue) -> None:
        self.remove(queue.id)
        self.by_id[queue.id] = queue
        if queue.id.system == "KAI":
            self._of_kai[queue.id] = queue
        for name in filter(None, {queue.parent, queue.own_parent}):
            self._naming.setdefault(name, set()).add(queue.id)
        self._changed(queue)

    def remove(self, name: QueueId) -> None:
        self._of_kai.pop(name, None)
        if queue := self.by_id.pop(name, None):
            for parent in filter(None, {queue.parent, queue.own_parent}):
                self._naming[parent].remove(name)
                if not self._naming[parent]:
                    del self._naming[parent]
            self._changed(queue)

    def _changed(self, queue: Queue) -> None:
        self.revision += 1
        if queue.parent or queue.own_parent or queue.id.name in self._naming:
            self.shares.clear()

    def with_queue(self, queue: Queue) -> "Queues":
        """A copy, as it would be if this queue were written."""
        made = Queues()
        made.by_id, made._of_kai = dict(self.by_id), dict(self._of_kai)
        made._naming = {name: set(queues) for name, queues in self._naming.items()}
        made.put(queue)
        return made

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

    def children(self, parent: Queue) -> Iterator[Queue]:
        for name in self._naming.get(parent.id.name, ()):
            child = self.by_id[name]
            above = (each.id for each in self.parents(child) if isinstance(each, Queue))
            if not child.deleted and parent.id in above:
                yield child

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

    def field_faults(self, queue: Queue) -> tuple[Fault, ...]:
        """Those of the fields that are read as its share."""
        faults = queue.own_share.faults
        parents = (each for each in self.parents(queue) if isinstance(each, Queue))
        return faults if faults and any(each.scheduling for each in parents) else ()

    def order(self, queue: Queue) -> Order:
        """Its `scheduling`. Of an ancestor's, only fair_share is inherited."""
        nearest = next((q.scheduling for q in self.lineage(queue)[0] if q.scheduling), None)
        return queue.scheduling or ("fair_share" if nearest == "fair_share" else "strict_fifo")

    def waits(self, queue: Queue) -> bool:
        """Whether its `when-full` is wait."""
        if queue.when_full:
            return queue.when_full == "wait"
        above = (each.scheduling for each in self.lineage(queue)[0])
        return queue.scheduling is not None or "fair_share" in above

    def caps(self, queue: Queue, lineages: Sequence[list[Queue]] = ()) -> list[Cap]:
        """Its caps, as pods meet them that come by the first of these lineages to lead there."""
        if not queue.caps:
            return []
        below = next((each for each in lineages if any(q is queue for q in each)), [queue])
        line, waits = self._line(queue, below), self.waits(queue)
        orders = [self.order(each) for each in line]
        inherited = (
            replace(c, waits=waits or c.follows_nodes, order=orders[0]) for c in queue.caps
        )
        return [self.shares.divide(cap, line, orders) for cap in inherited]

    def _line(self, top: Queue, lineage: list[Queue]) -> list[Queue]:
        """From one queue of a lineage down to its first, by the shortest way."""
        line = [top]
        while line[-1] is not lineage[0]:
            line.append(next(q for q in lineage if any(p is line[-1] for p in self.parents(q))))
        return line

    def division(self, name: QueueId) -> dict[QueueId, object]:
        """For a queue and each ancestor: what one child's settings can change for the others."""
        lineage = self.lineage(self.by_id[name])[0] if name in self.by_id else []
        caps = [cap for queue in lineage for cap in queue.caps]
        return {
            queue.id: (self.shares.named(queue), [self.shares.reserved(queue, c) for c in caps])
            for queue in lineage
        }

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
            for cap in self.caps(each, (chain, home, theirs))
            if cap.group is None or each in (queue, own, scheduled)
        )
        # A scheduler enforces its own limits only on the queue that it puts the pod in, and above.
        left = {cap.key for each in theirs for cap in each.caps if cap.owner == ref.scheduler}
        holding = tuple(cap for cap in caps if cap.key not in left)
        if not ref.preemptible:
            fixed = shares.caps_if_not_preemptible(holding)
            caps, holding = fixed + caps, fixed + holding
        own_shares = tuple(dict.fromkeys(share for cap in caps for share in cap.shares))
        totals = {c.key: c for share in own_shares for c in (*share.deserved, share.measure)}
        totals |= {each.key: each for cap in caps for each in cap.guarantees}
        faults += (fault for each in queues for fault in self.field_faults(each))
        fair = any(c.order == "fair_share" or any(s.fair for s in c.shares) for c in holding)
        runtimes = (each.min_runtime for each in chain + home if each.min_runtime is not None)

        unseen = pod_group is None or pod_group.deleted
        named_unseen = unseen and bool(ref.pod_group) and ref.system == "Volcano"
        awaits = unseen and served and not ref.scheduler_queue.certain
        may_cap = named_unseen or (awaits and any(map(_we_cap, self._of_kai.values())))
        return QueuePath(
            queue,
            queues,
            caps,
            holding,
            tuple(dict.fromkeys(cap.resource for cap in (*caps, *totals.values()))),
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
            shares=own_shares,
            share_totals=tuple(totals.values()),
            evicts=any(share.evicts for cap in holding for share in cap.shares),
            min_runtime=next(runtimes, DEFAULT_MIN_RUNTIME),
            by_pod_priority=fair and queue.scheduling in (None, "fair_share"),
            follows_nodes=any(cap.follows_nodes for cap in holding),
            limits_gpus=any(cap.counts_nvidia for cap in holding),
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
        children = self.children(queue) if queue.id.system == "KAI" else ()
        return any((c.id.system, c.own_parent) == ("KAI", queue.id.name) for c in children)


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
