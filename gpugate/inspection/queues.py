"""The queues, with the use of each cap and the pod at the head of each line."""

from collections import Counter, defaultdict

from gpugate.inspection import reading
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Report, number
from webhook.errors import InputError
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.model.caps import Cap, Fault, Gpus, QueueId
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueFull
from webhook.policy.quota.charge import amount_of
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.podinfo import CapUsage, Gang, PodInfo
from webhook.policy.quota.settings import Queue
from webhook.policy.quota.tree import Queues


class PodName(Report):
    namespace: str
    name: str
    cluster: str | None

    @classmethod
    def of(cls, entry: PodInfo) -> "PodName":
        return cls(
            namespace=entry.namespace, name=entry.name, cluster=entry.account.cluster.name or None
        )

    def __str__(self) -> str:
        where = f" in cluster {self.cluster}" if self.cluster else ""
        return f"{self.namespace}/{self.name}{where}"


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


class QueuesReport(Report):
    queues: list[QueueUse]
    notes: list[str]


def gpus(ledger: Ledger, entry: PodInfo) -> Number:
    """The NVIDIA GPUs that a pod is charged: the most that it could get, until it is bound."""
    assignments = ledger.reach(entry).assignments
    return max(
        (amount_of(Gpus(), entry.request.requests, assignment) for assignment in assignments),
        default=0,
    )


def amount(entry: PodInfo, tally: CapUsage) -> Number:
    """What a pod adds to one cap."""
    tallies = entry.account.tallies
    return entry.price.most[tallies.index(tally)] if tally in tallies else 0


class _Census:
    """Pods by queue. A pod counts in its queue, its namespace and the ancestors of both."""

    def __init__(self, ledger: Ledger) -> None:
        self.gpus: dict[QueueId, Number] = defaultdict(int)
        self.pods: Counter[QueueId] = Counter()
        self.waiting: dict[QueueId, list[PodInfo]] = defaultdict(list)
        self.queues: dict[QueueId, Queue] = {}
        for account in ledger.accounts.values():
            counted = [e for e in account.entries if e.request.gpus or e.price.capped]
            charged = [e for e in counted if e.column == "charged"]
            waiting = [e for e in account.entries if e in ledger.line.waiting]
            held = sum(gpus(ledger, entry) for entry in charged)
            for queue in account.path.accounts if charged or waiting else ():
                self.queues[queue.id] = queue
                self.gpus[queue.id] += held
                self.pods[queue.id] += len(charged)
                self.waiting[queue.id] += waiting


def report(view: View, name: str | None = None) -> QueuesReport:
    ledger, known = view.state.ledger, view.state.queues
    census = _Census(ledger)
    every = census.queues | known.by_id
    parents = {
        each: [parent.id for parent in known.parents(queue) if not isinstance(parent, Fault)]
        for each, queue in every.items()
    }
    shown = {each for each, queue in every.items() if queue != Queue(each) or each in census.queues}
    shown |= {parent for each in shown for parent in parents[each]}
    if name is not None:
        shown = _around(known, every, name)
    caps = {each: [_use(ledger, cap) for cap in every[each].caps] for each in shown}
    with reading.trial(ledger) as attempt:
        for each in shown:
            for cap, use in zip(every[each].caps, caps[each], strict=True):
                use.head_of_line = _head(attempt, cap)
    found = []
    for each in sorted(shown, key=lambda each: (each.name, each.system)):
        queue, waiting = every[each], census.waiting[each]
        faults = [*queue.faults, *(f for f in known.lineage(queue)[1] if f.queue == each)]
        found.append(
            QueueUse(
                id=str(each),
                name=each.name,
                kind=each.system,
                parents=list(map(str, parents[each])),
                state=queue.closed or "Open",
                when_full="wait" if queue.waits else "reject",
                scheduling="strict_fifo" if queue.strict else "greedy_capacity",
                priority=queue.priority,
                gpus=number(census.gpus[each]),
                pods=census.pods[each],
                waiting=len(waiting),
                oldest_waiting_since=min((e.created for e in waiting if e.created), default=None),
                caps=caps[each],
                faults=list(map(str, faults)),
            )
        )
    notes = view.notes
    if view.state.config.enforcement == "warn":
        notes.append("enforcement is warn: caps hold only in namespaces that are set to enforce")
    return QueuesReport(queues=found, notes=notes)


def _around(known: Queues, every: dict[QueueId, Queue], name: str) -> set[QueueId]:
    """The queues of a name, the ancestors whose caps bind them, and their descendants."""
    named = {each for each in every if name in (each.name, str(each))}
    if not named:
        raise InputError(f"there is no Namespace, Volcano Queue or KAI Queue named {name!r}")
    lineages = {each: {q.id for q in known.lineage(queue)[0]} for each, queue in every.items()}
    above = {ancestor for each in named for ancestor in lineages[each]}
    return above | {each for each, lineage in lineages.items() if lineage & named}


def _use(ledger: Ledger, cap: Cap) -> CapUse:
    tally = ledger.tally(cap)
    limit, used, waiting = (
        number(cap.natural(each)) for each in (cap.limit, tally.charged, tally.waiting)
    )
    return CapUse(name=cap.name, limit=limit, used=used, waiting=waiting, head_of_line=None)


def _head(attempt: Cycle, cap: Cap) -> Head | None:
    tally, waiting = attempt.ledger.tally(cap), attempt.ledger.line.waiting
    head = attempt.blocked.get(tally)
    if head is None:
        return None
    lane = waiting[head]
    hold = attempt.holds.get(lane) if lane else None
    gang = hold.gang if isinstance(hold, QueueFull) else None
    unit = [e for e in lane.members if e in waiting] if gang and isinstance(lane, Gang) else [head]
    in_line = sum(
        len(pods)
        for pods in attempt.ledger.line.lanes.values()
        if pods[0].column == "waiting" and amount(pods[0], tally)
    )
    return Head(
        pod=PodName.of(head),
        gang=gang,
        needs=number(cap.natural(sum(amount(entry, tally) for entry in unit))),
        behind=max(0, in_line - len(unit)),
    )
