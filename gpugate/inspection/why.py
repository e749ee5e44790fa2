"""Why one pod does not run yet: each reason, its place in the line, and who holds the cap."""

from dataclasses import dataclass, field
from typing import Any

from gpugate.inspection import scores, screen
from gpugate.inspection.podstatus import Event, Status
from gpugate.inspection.queues import named, shown_as
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, line
from gpugate.terminal import duration
from webhook import clock
from webhook.policy.messages import shares
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.query import Explained, HeldCap, Place, Reason, Report
from webhook.policy.request import podfacts
from webhook.tenants.protocol import OTHERS

HOLDERS_SHOWN = 10
_OTHERS = "other namespaces", ""
_COLOURS = {"running": "green", "succeeded": "green", "failed": "red"}


@dataclass
class Known:
    """What the state says of a pod, whether a command has read it or the webhook has answered."""

    # None if the state does not have the pod.
    standing: Explained | None
    # Some cluster's usage is missing.
    partial: bool


@dataclass
class Facts:
    pod: Pod
    status: Status
    # None for a caller who may not read the whole cluster.
    view: View | None
    # None if there is no tenant's view either, or the pod has not been asked about.
    known: Known | None = None
    event: Event | None = None
    # Why no replica seems to lift gates.
    lease_problem: str | None = None
    notes: list[str] = field(default_factory=list)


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
    pod, meta = facts.pod, facts.pod.metadata
    standing = facts.known.standing if facts.known else None
    found = WhyReport(
        namespace=meta.namespace,
        name=meta.name,
        state=state_of(pod),
        created=meta.creation_timestamp,
        node=pod.spec.node_name or None,
        queue=standing.queue if standing else meta.annotations.get(keys.CHARGED_TO),
        asks=(standing.asks or None) if standing else None,
        notes=list(facts.notes),
    )
    if found.state == "waiting":
        _explain_gates(found, facts, standing)
    elif found.state == "pending":
        found.reasons += _no_node_reasons(standing) if standing else []
        found.reasons.append(_scheduler_reason(pod, facts.status))
    elif found.state in ("starting", "failed"):
        found.reasons += _kubelet_reasons(facts.status)
    if standing:
        found.reasons += filter(None, (standing.eviction, *standing.partly_bound))
    return found


def state_of(pod: Pod) -> str:
    if podfacts.finished(pod):
        return pod.status.phase.lower()
    if pod.metadata.deletion_timestamp:
        return "deleting"
    if pod.spec.node_name:
        return "running" if pod.status.phase == "Running" else "starting"
    return "waiting" if pod.spec.scheduling_gates else "pending"


def _explain_gates(found: WhyReport, facts: Facts, standing: Explained | None) -> None:
    pod, reasons = facts.pod, found.reasons
    ours = podfacts.gated(pod)
    others = podfacts.held_by_others(pod) if ours else [g.name for g in pod.spec.scheduling_gates]
    if others:
        after = "It joins gpugate's line after that." if ours else "gpugate does not hold it."
        text = f"It has the gate {', '.join(others)}, which its own controller lifts. {after}"
        reasons.append(Reason("other_gate", text))
        return
    if standing and standing.obstacle:
        reasons.append(standing.obstacle)
        found.line, found.cap = standing.place, standing.cap
    if facts.lease_problem:
        text = (
            f"No webhook replica lifts gates: {facts.lease_problem}. `gpugate doctor` shows why; "
            "in an emergency, `gpugate ungate` lifts them."
        )
        reasons.append(Reason("no_releaser", text))
    event = facts.event
    if event and event.reason == "LiftRefused" and not (facts.known and reasons):
        text = f"The API server refused to lift its gate: {event.message}"
        reasons.append(Reason("lift_refused", text))
    elif facts.known is None:
        said = f"The releaser last said: {event.message}" if event else "No Event says why."
        reasons.append(Reason("gated", f"It has gpugate's gate. {said}"))
    elif not reasons:
        partial = facts.known.partial
        text = "No cap holds it now, so the releaser is about to lift its gate."
        if partial:
            text = "No cap holds it by the usage that is known here, which is not all of it."
            text += f" The releaser last said: {event.message}" if event else ""
        reasons.append(Reason("gated" if partial else "releasing", text))


def _no_node_reasons(standing: Explained) -> list[Reason]:
    if standing.needs_new_node:
        text = "No node that exists now fits it. It waits for an autoscaler or a person to add one."
        return [Reason("no_node_yet", text)]
    return [standing.obstacle] if standing.obstacle else []


def _scheduler_reason(pod: Pod, status: Status) -> Reason:
    name = pod.spec.scheduler_name or keys.DEFAULT_SCHEDULER
    for each in status.conditions:
        if each.type == "PodScheduled" and each.message and each.reason != "SchedulingGated":
            return Reason("unschedulable", f"{name} says: {each.message}")
    text = f"{name} has said nothing of it yet. If that lasts, see that this scheduler runs."
    return Reason("not_scheduled", text)


def _kubelet_reasons(status: Status) -> list[Reason]:
    if status.failed_for_several_replicas:
        text = (
            "The device plugin gives a container one replica at most. Ask for one, or set "
            f"multiReplica: never in gpugate's configuration. It said: {status.message}"
        )
        return [Reason("several_replicas", text)]
    texts = [str(status)] if str(status) else []
    texts += [
        f"container {each.name}: {each.state.waiting}"
        for each in (*status.init_container_statuses, *status.container_statuses)
        if each.state.waiting
    ]
    return [Reason("kubelet", text) for text in texts]


def render(found: WhyReport, now: float, alike: str = "") -> list[Line]:
    """`alike` names other pods of its workload that are in this state for the same cause."""
    verb = "has" if found.state in ("succeeded", "failed") else "is"
    word = "being deleted" if found.state == "deleting" else found.state
    age = clock.age(found.created, now)
    lines = [
        line(
            (f"{found.namespace}/{found.name}", "bold"),
            f" {verb} ",
            (word, _COLOURS.get(found.state, "yellow")),
            f" on {found.node}" if found.node else "",
            "" if age is None else f", created {duration(age)} ago",
        )
    ]
    rows = [["queue", found.queue]] if found.queue else []
    rows += [["asks for", found.asks]] if found.asks else []
    if place := found.line:
        rows.append(["in line", f"{place.position} of {place.length} ({place.scheduling})"])
        if place.behind and place.rule and (place.rule, place.scheduling) != ("age", "strict_fifo"):
            why = shares.RULES[place.rule]
            rows.append(["after", f"{named(place.behind)}, which is ahead {why}"])
    rows += [["likewise", alike]] if alike else []
    lines += screen.table(rows, "  ")
    for reason in found.reasons:
        lines += [line(), line((f"{reason.code}: ", "bold"), reason.message)]
    if cap := found.cap:
        lines += [line(), *_holders(cap)]
    if found.scores is not None:
        lines += [line(), *scores.render(found.scores)]
    return [*lines, *([line()] if found.notes else []), *screen.notes(found.notes)]


def _holders(cap: HeldCap) -> list[Line]:
    use = f"{shown_as(cap.name, cap.used)}/{shown_as(cap.name, cap.limit)}"
    title = line(f"{cap.name} of {cap.queue}  ", screen.bar(cap.used, cap.limit), f"  {use}")
    rows = []
    for each in cap.holders[:HOLDERS_SHOWN]:
        who = str(each.pod), each.node or "not bound yet"
        rows.append([shown_as(cap.name, each.amount), *(_OTHERS if each.pod == OTHERS else who)])
    lines = [title, *screen.table(rows, "  ")]
    if more := len(cap.holders[HOLDERS_SHOWN:]):
        lines.append(line(f"  and {more} more; -o json lists them all"))
    return lines
