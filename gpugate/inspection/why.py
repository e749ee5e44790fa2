"""Why one pod does not run yet: each reason, its place in the line, and who holds the cap."""

from dataclasses import dataclass, field
from typing import Any

from gpugate.inspection import queues, reading
from gpugate.inspection.podstatus import SEVERAL_REPLICAS, Event, Status
from gpugate.inspection.queues import PodName
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Report, number
from webhook.policy import query
from webhook.policy.convert.choice import ConversionRequest
from webhook.policy.convert.diagnose import diagnose
from webhook.policy.cycle import cycle
from webhook.policy.messages import wording, words
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import QueueFull, Refusal
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.podinfo import Gang, Phase, PodInfo
from webhook.policy.request import podfacts

_OUT = (Phase.LIFTING, Phase.RELEASED)


@dataclass
class Facts:
    pod: Pod
    status: Status
    # None for a caller who may not read the whole cluster.
    view: View | None
    event: Event | None = None
    # Why no replica seems to lift gates.
    vacancy: str | None = None
    notes: list[str] = field(default_factory=list)


class Reason(Report):
    code: str
    message: str


class Holder(Report):
    pod: PodName
    amount: float
    node: str | None


class HeldCap(Report):
    queue: str
    name: str
    limit: float
    used: float
    holders: list[Holder]


class Place(Report):
    position: int
    length: int
    scheduling: str


class WhyReport(Report):
    namespace: str
    name: str
    state: str
    created: str | None
    node: str | None
    queue: str | None
    asks: str | None = None
    reasons: list[Reason] = []
    line: Place | None = None
    cap: HeldCap | None = None
    scores: list[dict[str, Any]] | None = None
    notes: list[str] = []


def report(facts: Facts) -> WhyReport:
    pod, view = facts.pod, facts.view
    meta = pod.metadata
    entry = view.state.ledger.entries.get(meta.uid) if view else None
    found = WhyReport(
        namespace=meta.namespace,
        name=meta.name,
        state=_state(pod),
        created=meta.creation_timestamp,
        node=pod.spec.node_name or None,
        queue=str(entry.account.path.queue.id) if entry else meta.annotations.get(keys.CHARGED_TO),
        asks=(wording.brief(entry.request.gpus) or None) if entry else None,
        notes=[*facts.notes, *(view.notes if view else ())],
    )
    if found.state == "waiting":
        _gates(found, facts, entry)
    elif found.state == "pending":
        if view and entry:
            found.reasons += _unfit(view.state.ledger, entry)
        found.reasons.append(_scheduler(pod, facts.status))
    elif found.state in ("starting", "failed"):
        found.reasons += _kubelet(facts.status)
    return found


def _state(pod: Pod) -> str:
    if podfacts.finished(pod):
        return pod.status.phase.lower()
    if pod.metadata.deletion_timestamp:
        return "deleting"
    if pod.spec.node_name:
        return "running" if pod.status.phase == "Running" else "starting"
    return "waiting" if pod.spec.scheduling_gates else "pending"


def _gates(found: WhyReport, facts: Facts, entry: PodInfo | None) -> None:
    pod, reasons = facts.pod, found.reasons
    ours = podfacts.gated(pod)
    others = podfacts.held_by_others(pod) if ours else [g.name for g in pod.spec.scheduling_gates]
    if others:
        after = "It joins gpugate's line after that." if ours else "gpugate does not hold it."
        text = f"It has the gate {', '.join(others)}, which its own controller lifts. {after}"
        reasons.append(Reason(code="other_gate", message=text))
        return
    if facts.view and entry:
        with reading.trial(facts.view.state.ledger) as attempt:
            if entry not in attempt.lifts and (hold := query.hold(attempt, entry)):
                reasons.append(_refusal(hold))
                if isinstance(hold, QueueFull):
                    found.line = _place(attempt.ledger, entry, hold.cap)
                    found.cap = _held(attempt.ledger, hold.cap)
    if facts.vacancy:
        text = (
            f"No webhook replica lifts gates: {facts.vacancy}. `gpugate doctor` shows why; "
            "in an emergency, `gpugate ungate` lifts them."
        )
        reasons.append(Reason(code="no_releaser", message=text))
    event = facts.event
    if event and event.reason == "LiftRefused" and not (facts.view and reasons):
        text = f"The API server refused to lift its gate: {event.message}"
        reasons.append(Reason(code="lift_refused", message=text))
    elif facts.view is None:
        said = f"The releaser last said: {event.message}" if event else "No Event says why."
        reasons.append(Reason(code="gated", message=f"It has gpugate's gate. {said}"))
    elif not reasons:
        partial = facts.view.unread or facts.view.store.queue_cache.homed
        text = "No cap holds it now, so the releaser is about to lift its gate."
        if partial:
            text = "No cap holds it by the usage that is known here, which is not all of it."
            text += f" The releaser last said: {event.message}" if event else ""
        reasons.append(Reason(code="gated" if partial else "releasing", message=text))


def _refusal(refusal: Refusal) -> Reason:
    return Reason(code=refusal.code, message=words.detail(refusal))


def _place(ledger: Ledger, entry: PodInfo, cap: Cap) -> Place:
    """Among the pods that add to the cap. A gang's members share the place of their youngest."""
    tally, ranks = ledger.tally(cap), {}
    for lane, members in ledger.line.lanes.items():
        unit, begun = 1, False
        if isinstance(lane, Gang):
            out = [m for m in lane.members if m.state in _OUT or not (m.capped or m.stuck)]
            unit = min(max(1, lane.size - len(out)), len(members))
            begun = len(out) < lane.size and any(member.capped for member in out)
        for i, member in enumerate(members):
            if member is entry or (member.column == "waiting" and queues.amount(member, tally)):
                last = members[unit - 1] if i < unit else member
                ranks[member] = cycle.rank(last, begun=begun and i < unit)
    return Place(
        position=1 + sum(rank < ranks[entry] for rank in ranks.values()),
        length=len(ranks),
        scheduling="strict_fifo" if cap.strict else "greedy_capacity",
    )


def _held(ledger: Ledger, cap: Cap) -> HeldCap:
    tally = ledger.tally(cap)
    holders = [
        Holder(pod=PodName.of(entry), amount=number(cap.natural(amount)), node=entry.node or None)
        for entry in ledger.entries.values()
        if entry.column == "charged" and (amount := queues.amount(entry, tally))
    ]
    return HeldCap(
        queue=str(cap.queue),
        name=cap.name,
        limit=number(cap.natural(cap.limit)),
        used=number(cap.natural(tally.charged)),
        holders=sorted(holders, key=lambda holder: (-holder.amount, str(holder.pod))),
    )


def _unfit(ledger: Ledger, entry: PodInfo) -> list[Reason]:
    cluster, request = entry.account.cluster, entry.request
    reach = cluster.reach(request, ledger.config)
    if not reach.assignments:
        wanted = ConversionRequest(request.gpus, (), ledger.config.multi_replica)
        return [
            _refusal(
                diagnose(cluster.nodes, wanted, request.requests.size, request.constraints, None)
            )
        ]
    if not reach.present:
        text = "No node that exists now fits it. It waits for an autoscaler or a person to add one."
        return [Reason(code="no_node_yet", message=text)]
    return []


def _scheduler(pod: Pod, status: Status) -> Reason:
    name = pod.spec.scheduler_name or keys.DEFAULT_SCHEDULER
    for each in status.conditions:
        if each.type == "PodScheduled" and each.message and each.reason != "SchedulingGated":
            return Reason(code="unschedulable", message=f"{name} says: {each.message}")
    text = f"{name} has said nothing of it yet. If that lasts, see that this scheduler runs."
    return Reason(code="not_scheduled", message=text)


def _kubelet(status: Status) -> list[Reason]:
    if SEVERAL_REPLICAS in status.message:
        text = (
            "The device plugin gives a container one replica at most. Ask for one, or set "
            f"multiReplica: never in gpugate's configuration. It said: {status.message}"
        )
        return [Reason(code="several_replicas", message=text)]
    texts = [str(status)] if str(status) else []
    texts += [
        f"container {each.name}: {each.state.waiting}"
        for each in (*status.init_container_statuses, *status.container_statuses)
        if each.state.waiting
    ]
    return [Reason(code="kubelet", message=text) for text in texts]
