"""Why a workload's pods do not run: what its controller says, and one pod for each cause."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpugate.inspection import screen, why
from gpugate.inspection.podstatus import Event, Status
from gpugate.inspection.screen import Line, line
from gpugate.inspection.why import Facts, WhyReport
from gpugate.inspection.workloads import Target, Workload
from webhook.policy.messages.wording import plural, some
from webhook.policy.query import Reason, Report

# The order in which the states are shown: first those that need explaining.
_STATES = ("waiting", "pending", "starting", "failed", "deleting", "running", "succeeded")


@dataclass
class WorkloadFacts:
    target: Target
    groups: list[list[Facts]]
    # None in a snapshot, or if it is gone or may not be read.
    workload: Workload | None = None
    failed_create: Event | None = None
    notes: list[str] = field(default_factory=list)


class Group(Report):
    pods: list[str]
    oldest: WhyReport


class WorkloadReport(Report):
    kind: str
    namespace: str
    name: str
    reasons: list[Reason]
    groups: list[Group]
    notes: list[str]


def grouped(pods: list[Facts], codes: dict[str, str]) -> list[list[Facts]]:
    """Pods in one state for one cause, oldest first. A Job may have thousands of them.

    `codes` says by uid what holds those at our gate.
    """
    groups: dict[object, list[Facts]] = defaultdict(list)
    for each in sorted(pods, key=lambda each: (_created(each), each.pod.metadata.name)):
        pod, state = each.pod, why.state_of(each.pod)
        said = () if state == "running" else _causes(each.status)
        groups[state, pod.spec.scheduling_gates, codes.get(pod.metadata.uid), said].append(each)
    return sorted(groups.values(), key=lambda group: _STATES.index(why.state_of(group[0].pod)))


def _created(facts: Facts) -> str:
    return facts.pod.metadata.creation_timestamp or ""


def _causes(status: Status) -> tuple[str, ...]:
    """The reasons that the scheduler and the kubelet give, without their wording."""
    containers = *status.init_container_statuses, *status.container_statuses
    waiting = (each.state.waiting.reason for each in containers if each.state.waiting)
    scheduled = (each.reason for each in status.conditions if each.type == "PodScheduled")
    return status.reason, *scheduled, *waiting


def report(facts: WorkloadFacts) -> WorkloadReport:
    groups = [
        Group([each.pod.metadata.name for each in group], why.report(group[0]))
        for group in facts.groups
    ]
    notes = list(facts.notes)
    for group in groups:  # Each would repeat what could not be read.
        notes += group.oldest.notes
        group.oldest.notes = []
    reasons = list(_reasons(facts))
    if not (groups or reasons):
        scaled = facts.workload and facts.workload.spec.replicas == 0
        text = "It is scaled to 0." if scaled else "It has no pod, and none is known to be refused."
        reasons.append(Reason("no_pods", text))
    kind, namespace, name = facts.target
    return WorkloadReport(kind.name, namespace, name, reasons, groups, list(dict.fromkeys(notes)))


def _reasons(facts: WorkloadFacts) -> Iterator[Reason]:
    workload = facts.workload or Workload()
    conditions = {each.type: each for each in workload.status.conditions if each.status == "True"}
    if ended := conditions.get("Complete") or conditions.get("Failed"):
        yield Reason("finished", f"It is {ended.type}. {ended.message}".strip())
    elif workload.spec.suspend:
        yield Reason("suspended", "It has spec.suspend: true, so it makes no pod.")
    elif failure := conditions.get("ReplicaFailure"):
        yield Reason("failed_create", f"Its controller cannot create a pod: {failure.message}")
    elif event := facts.failed_create:
        # An Event outlasts its cause, so one from before the newest pod is left out.
        created = (_created(each) for group in facts.groups for each in group)
        if event.last_seen >= max((workload.metadata.creation_timestamp or "", *created)):
            yield Reason(
                "failed_create", f"At {event.last_seen} its controller said: {event.message}"
            )


def render(found: WorkloadReport, now: float) -> list[Line]:
    counts: dict[str, int] = defaultdict(int)
    for group in found.groups:
        counts[group.oldest.state] += len(group.pods)
    states = ", ".join(f"{count} {state}" for state, count in counts.items())
    has = f" has {plural(sum(counts.values()), 'pod')}: {states}" if counts else " has no pods"
    lines = [line((f"{found.kind} {found.namespace}/{found.name}", "bold"), has)]
    for reason in found.reasons:
        lines += [line(), line((f"{reason.code}: ", "bold"), reason.message)]
    for group in found.groups:
        if group.oldest.state not in ("running", "succeeded"):
            lines += [line(), *why.render(group.oldest, now, alike=some(group.pods[1:], 3))]
    return [*lines, *([line()] if found.notes else []), *screen.notes(found.notes)]
