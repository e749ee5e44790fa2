"""Why one pod is still at our gate, for Events and for the command line."""

from msgspec.structs import replace

from webhook.policy.convert.diagnose import diagnose_scheduled
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.model.refusals import (
    ExceedsCap,
    NodesAbsent,
    PodGroupMissing,
    QueueFull,
    QueueMisconfigured,
    Refusal,
)
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.state import State


def reason_to_wait(cycles: Cycles, pod: PodInfo, usage: Snapshot) -> Refusal | None:
    """As of the last cycle. None if the pod waits only for a moment to pass."""
    state = cycles.state
    if pod.phase is Phase.INADMISSIBLE:
        return _inadmissible(state, pod)
    if pod.phase in (Phase.GANG_INCOMPLETE, Phase.GANG_TOO_LARGE) and (gang := state.gangs.of(pod)):
        return gang.obstacle()
    waiting = state.pending.class_of(pod)
    hold = cycles.waitlist.hold_of(waiting) if waiting else None
    if hold is None or not isinstance(full := hold.reason, QueueFull):
        return hold.reason if hold else None
    # A hold outlasts many cycles, so the cap's use and the head of its line are read afresh.
    ahead = cycles.waitlist.blocker(full.cap, usage, hold.rank)
    full = replace(full, used=usage.used(full.cap), behind=str(ahead.turn.head) if ahead else None)
    if full.cap.strict and not full.gang and hold.turn.head.uid != pod.uid:
        needed = pod.charge.most.get(full.cap.resource, full.needed)
        return replace(full, needed=needed, behind=full.behind or str(hold.turn.head))
    return full


def _inadmissible(state: State, pod: PodInfo) -> Refusal:
    path, charge = pod.account.path, pod.charge
    if refusal := path.cut_off:
        return refusal
    if path.awaits_pod_group:
        return PodGroupMissing(pod.account.ref.pod_group)
    if fault := path.fault(accelerators=bool(pod.request.gpus), capped=pod.under_cap):
        return QueueMisconfigured(fault)
    if charge.on:
        cap = charge.exceeded(path.caps, charge.first)[0]
        return ExceedsCap(cap, charge.first[cap.resource])
    if pod.feasible.latent:
        return NodesAbsent(pod.request.gpus)
    return diagnose_scheduled(pod.account.cluster.nodes, pod.request, state.config)
