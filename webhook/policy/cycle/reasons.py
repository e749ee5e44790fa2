"""Why one pod is still at our gate, for Events and for the command line."""

from msgspec.structs import replace

from webhook.policy.convert.diagnose import diagnose_scheduled
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.order import Place, deciding_rule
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
    cap, turn = full.cap, hold.turn
    full = replace(measured(full, usage), reclaims=turn.may_reclaim(usage))
    if pod.victims and full.reclaims:
        return replace(full, victims=len(state.pods.terminating.keys() & set(pod.victims)))
    if cap not in hold.guaranteed and (ahead := cycles.waitlist.blocker(cap, usage, turn)):
        rule = deciding_rule(ahead, Place(hold, turn, cap.shares), usage)
        full = replace(full, behind=str(ahead.turn.head), rule=rule)
    if cap.strict and not full.gang and turn.head.uid != pod.uid:
        needed = pod.charge.most.get(cap.resource, full.needed)
        return replace(full, needed=needed, behind=full.behind or str(turn.head))
    return full


def measured(full: QueueFull, usage: Snapshot) -> QueueFull:
    """With the present figures of its cap."""
    cap = full.cap
    return replace(
        full,
        used=usage.used(cap),
        limit=usage.limit(cap) if cap.follows_nodes else None,
        guaranteed=max(0, usage.unused(cap)) - max(0, usage.available(cap)),
    )


def _inadmissible(state: State, pod: PodInfo) -> Refusal:
    path, charge = pod.account.path, pod.charge
    if refusal := path.cut_off:
        return refusal
    if path.awaits_pod_group:
        return PodGroupMissing(pod.account.ref.pod_group)
    if pod.awaited_claim and pod.claims and pod.claims.missing:
        return pod.claims.missing
    if fault := path.fault(accelerators=bool(pod.request.gpus), capped=pod.under_cap):
        return QueueMisconfigured(fault)
    if charge.on:
        cap = charge.exceeded(path.caps, charge.first)[0]
        return ExceedsCap(cap, charge.first[cap.resource])
    if pod.feasible.latent:
        return NodesAbsent(pod.request.gpus)
    return diagnose_scheduled(pod.account.cluster.nodes, pod.request, state.config)
