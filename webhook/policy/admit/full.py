"""Whether a new pod's queues have room for it now: in their depth, and under their caps."""

from webhook.policy.cycle.reasons import measured
from webhook.policy.model.caps import Cap, QueueId
from webhook.policy.model.objects import Pod
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueDepth, QueueFull
from webhook.policy.quota.charge import Charge, Usage
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import podfacts
from webhook.policy.state import State


def too_deep(state: State, pod: PodInfo) -> QueueDepth | None:
    """A gang's first member needs a place for all, or two gangs could each stay incomplete."""
    if not pod.under_cap:
        return None
    limited, size = [queue for queue in pod.account.path.queues if queue.depth], 0
    gang = state.gangs.of(pod) if (member := pod.gang) else None
    if member and member.is_ganged and not (gang and gang.gave_way):
        to_come = member.size - state.gangs.present(pod)
        if (
            gang
            and gang.queues
            and (gang.kept or (to_come > 0 and (gang.promised or gang.released)))
        ):
            return None
        gives_way = member.by_default and any(queue.depth < member.size for queue in limited)
        size = 0 if gives_way or to_come < 2 else to_come
    for queue in limited:
        taken = state.ledger.depth(queue.id) + state.gangs.promised(queue.id)
        if taken + max(1, size) > queue.depth and not _is_guaranteed_in(state, pod, queue.id):
            return QueueDepth(queue.id, queue.depth, size)
    return None


def _is_guaranteed_in(state: State, pod: PodInfo, ancestor: QueueId) -> bool:
    """Other queues' pods can fill an ancestor's depth, which must not keep a pod from its own."""
    caps = pod.account.path.holding
    found = (state.ledger.guaranteed(caps, needs).items() for needs in pod.charge.on.values())
    return any(cap.queue == ancestor != by.queue for each in found for cap, by in each)


def queue_full(state: State, pod: PodInfo, sent: Pod) -> QueueFull | None:
    """The cap to name if no assignment has room, and whether the pod may wait for it."""
    ledger, charge, path = state.ledger, pod.charge, pod.account.path
    most, holding = charge.most, state.holding(pod)
    adds_to = (cap for cap in holding if most[cap.resource])
    if (
        all(most[c.resource] + ledger.waiting(c) <= ledger.available(c) for c in adds_to)
        and charge.on
    ):
        return None  # It has room on any assignment, which is the common case.
    caps = [cap for cap in holding if cap.resource not in charge.avoidable]
    full: list[tuple[Usage, list[Cap]]] = []
    for needs in charge.on.values():
        if not (short := _short_of(ledger, caps, charge, needs)):
            return None
        full.append((needs, short))
    # An assignment that the pod could never fit is no reason to wait or to refuse, beside others.
    viable = [each for each in full if not charge.exceeded(path.caps, each[0])]
    full = viable or full
    # A gang's member is never refused as full; nor is a pod whose nodes have yet to say their type.
    patient = bool(pod.gang and pod.gang.is_ganged) or not viable
    waitable = [
        (needs, short)
        for needs, short in full
        if patient or all(cap.waits or ledger.may_reclaim_any(cap.shares, needs) for cap in short)
    ]
    # A pod without our gate cannot wait, unless nothing is enforced and so no pod has one.
    waits = bool(waitable) and (bool(pod.version) or not pod.account.enforced)
    needs, short = (waitable if waits else full)[0]
    cap = short[0] if waits else next((each for each in short if not each.waits), short[0])
    found = QueueFull(
        cap,
        ledger.used(cap),
        ledger.waiting(cap),
        needs[cap.resource],
        waits=waits,
        controlled=podfacts.controller(sent.metadata) is not None,
        untyped=not viable,
        reclaims=waits and ledger.may_reclaim_any(cap.shares, needs),
    )
    return measured(found, ledger)


def _short_of(ledger: Ledger, caps: list[Cap], charge: Charge, needs: Usage) -> list[Cap]:
    """Waiting pods go first, unless a guarantee or the cap's order lets this one pass them."""
    guaranteed = ledger.guaranteed(caps, needs)

    def ahead(cap: Cap) -> Number:
        top = cap.shares[0] if cap.shares else None
        first = top and (top.fair or top.evicts) and ledger.is_deserved(top, needs)
        passes = first or cap in guaranteed or (cap.waits and not cap.strict)
        return 0 if passes else ledger.waiting_ahead(cap)

    added = ((cap, needs[cap.resource] - ledger.spoken_for(charge, cap)) for cap in caps)
    return [cap for cap, need in added if need > 0 and need + ahead(cap) > ledger.available(cap)]
