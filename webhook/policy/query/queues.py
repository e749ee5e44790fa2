"""The queues, with the use of each cap and the pod at the head of each line."""

from collections import Counter, defaultdict

from webhook.policy.cycle.cycle import Cycles
from webhook.policy.model.caps import Cap, Fault, Gpus, QueueId
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueFull
from webhook.policy.query.report import PodName, Report, number
from webhook.policy.query.shares import ShareUse, share_uses, weight
from webhook.policy.quota.charge import most_of
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import CHARGED, PodInfo
from webhook.policy.quota.settings import Queue
from webhook.policy.state import State


class Head(Report):
    pod: PodName
    gang: str | None
    needs: float
    behind: int


class CapUse(Report):
    name: str
    limit: float
    used: float
    waiting: float
    head_of_line: Head | None
    # It is `all`, so `limit` is its present value.
    follows_nodes: bool
    # What is guaranteed of it to the queues below, and they do not use.
    guaranteed_idle: float


class QueueUse(Report):
    id: str
    name: str
    kind: str
    parents: list[str]
    state: str
    when_full: str
    scheduling: str
    priority: str
    gpus: float
    pods: int
    waiting: int
    oldest_waiting_since: str | None
    caps: list[CapUse]
    faults: list[str]
    reclaim: str
    weight: float
    shares: list[ShareUse]


class _PodsByQueue:
    """A pod counts in its queue, its namespace and the ancestors of both."""

    def __init__(self, state: State) -> None:
        self.queues: dict[QueueId, Queue] = {}
        self.gpus: dict[QueueId, Number] = defaultdict(int)
        self.charged: Counter[QueueId] = Counter()
        self.waiting: dict[QueueId, list[PodInfo]] = defaultdict(list)
        for account in state.accounts.values():
            pods, held = state.pods.of_account(account), account.path.held
            counted = [pod for pod in pods if pod.request.gpus or pod.charge.uses & held]
            charged = [pod for pod in counted if pod.phase in CHARGED]
            waiting = [pod for pod in pods if pod.uid in state.pods.queued]
            gpus = sum(map(_gpus, charged))
            for queue in account.path.queues if charged or waiting else ():
                self.queues[queue.id] = queue
                self.gpus[queue.id] += gpus
                self.charged[queue.id] += len(charged)
                self.waiting[queue.id] += waiting


def _gpus(pod: PodInfo) -> Number:
    """The NVIDIA GPUs that a pod is charged: the most that it could get, until it is bound."""
    return most_of(Gpus(), pod.feasible)


class _Heads:
    """Who blocks each strict cap, once the pods that could go now have gone."""

    def __init__(self, state: State) -> None:
        self._cycles = Cycles(state)
        lifts, self._usage = self._cycles.run()
        lifted = {pod.uid for pod in lifts}
        self._in_line = Counter(
            cap.key
            for waiting in state.pending.classes.values()
            for pod in waiting.pods
            for cap in pod.account.path.caps
            if pod.uid not in lifted and pod.charge.most[cap.resource]
        )

    def of(self, cap: Cap) -> Head | None:
        if (first := self._cycles.waitlist.blocker(cap, self._usage)) is None:
            return None
        hold = first.item
        gang = hold.reason.gang if isinstance(hold.reason, QueueFull) else None
        pods = list(hold.turn.waiting.pods) if gang else [hold.turn.head]
        needs = number(cap.natural(sum(pod.amount(cap) for pod in pods)))
        behind = max(0, self._in_line[cap.key] - len(pods))
        return Head(PodName.of(hold.turn.head), gang, needs, behind)


def queue_uses(state: State, name: str | None = None) -> list[QueueUse]:
    """The queues with a setting or a GPU pod; or those of a name, with all above and below them."""
    pods, heads, ledger = _PodsByQueue(state), _Heads(state), state.ledger
    # A deleted queue is kept for a while after its last pod, and is of no interest then.
    every = {each: q for each, q in state.queues.by_id.items() if not q.deleted} | pods.queues
    every |= {q.id: q for queue in every.values() for q in state.queues.lineage(queue)[0]}
    parents = {
        each: [parent.id for parent in state.queues.parents(queue) if not isinstance(parent, Fault)]
        for each, queue in every.items()
    }
    shown = {each for each, queue in every.items() if queue != Queue(each) or each in pods.queues}
    shown |= {parent for each in shown for parent in parents[each]}
    if name is not None:
        shown = _related(state, every, name)

    def cap_use(cap: Cap) -> CapUse:
        amounts = ledger.limit(cap), ledger.used(cap), ledger.waiting(cap)
        limit, used, waiting = (number(cap.natural(amount)) for amount in amounts)
        idle = number(cap.natural(ledger.idle_guarantees(cap)))
        return CapUse(cap.name, limit, used, waiting, heads.of(cap), cap.follows_nodes, idle)

    def queue_use(queue: Queue) -> QueueUse:
        waiting = pods.waiting[queue.id]
        return QueueUse(
            id=str(queue.id),
            name=queue.id.name,
            kind=queue.id.system,
            parents=list(map(str, parents[queue.id])),
            state=queue.closed or "Open",
            when_full="wait" if state.queues.waits(queue) else "reject",
            scheduling=state.queues.order(queue),
            priority=queue.priority,
            gpus=number(pods.gpus[queue.id]),
            pods=pods.charged[queue.id],
            waiting=len(waiting),
            oldest_waiting_since=min((pod.created for pod in waiting if pod.created), default=None),
            caps=list(map(cap_use, state.queues.caps(queue))),
            faults=list(map(str, _faults(state, queue))),
            reclaim="evict" if queue.evicts else "never",
            weight=weight(state, queue),
            shares=list(share_uses(state, queue)),
        )

    return [queue_use(every[each]) for each in sorted(shown, key=lambda q: (q.name, q.system))]


def _related(state: State, every: dict[QueueId, Queue], name: str) -> set[QueueId]:
    """The queues of a name, the ancestors whose caps bind them, and their descendants."""
    named = {each for each in every if name in (each.name, str(each))}
    lineages = {each: {q.id for q in state.queues.lineage(every[each])[0]} for each in every}
    above = {ancestor for each in named for ancestor in lineages[each]}
    return above | {each for each, lineage in lineages.items() if lineage & named}


def faults(state: State) -> list[Fault]:
    """Every malformed setting, and every link to a parent that is wrong."""
    return [fault for queue in state.queues.by_id.values() for fault in _faults(state, queue)]


def _faults(state: State, queue: Queue) -> list[Fault]:
    if queue.deleted:
        return []
    links = (fault for fault in state.queues.lineage(queue)[1] if fault.queue == queue.id)
    return [*queue.faults, *state.queues.field_faults(queue), *links]


def waiting_in_deleted_queues(state: State) -> dict[QueueId, list[PodName]]:
    pods = _PodsByQueue(state)
    return {
        each: list(map(PodName.of, pods.waiting[each]))
        for each, queue in pods.queues.items()
        if queue.deleted and pods.waiting[each]
    }


def capped_queues(state: State) -> int:
    return sum(bool(queue.caps) for queue in state.queues.by_id.values())


def caps_by_namespace(state: State) -> dict[str, list[Cap]]:
    """For each namespace: its own caps, and those of the queues that its pods name."""
    caps = {
        queue.name: [*state.queues.path(QueueRef(queue.name), None).caps]
        for queue in state.queues.by_id
        if queue.system == "Namespace"
    }
    for account in state.accounts.values():
        caps.setdefault(account.ref.namespace, []).extend(account.path.caps)
    return caps
