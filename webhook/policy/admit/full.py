"""Whether a new pod's queues have room for it now: in their depth, and under their caps."""

from webhook.policy.model.caps import Cap
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import QueueDepth, QueueFull
from webhook.policy.quota.charge import Usage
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
        if taken + max(1, size) > queue.depth:
            return QueueDepth(queue.id, queue.depth, size)
    return None


def queue_full(ledger: Ledger, pod: PodInfo, sent: Pod) -> QueueFull | None:
    """The cap to name if no assignment has room, and whether the pod may wait for it."""
    charge, path = pod.charge, pod.account.path
    most = charge.most
    adds_to = (cap for cap in path.holding if most[cap.resource])
    if (
        all(most[c.resource] + ledger.waiting(c) <= ledger.available(c) for c in adds_to)
        and charge.on
    ):
        return None  # It has room on any assignment, which is the common case.
    # Waiting pods go first, unless the cap lets whatever fits pass them.
    usage = ledger.snapshot_with_waiting(c for c in path.holding if c.strict or not c.waits)
    caps = [cap for cap in path.holding if cap.resource not in charge.avoidable]
    full: list[tuple[Usage, list[Cap]]] = []
    for needs in charge.on.values():
        if not (short := usage.short_of(caps, needs)):
            return None
        full.append((needs, short))
    # An assignment that the pod could never fit is no reason to wait or to refuse, beside others.
    viable = [each for each in full if not charge.exceeded(path.caps, each[0])]
    full = viable or full
    # A gang's member is never refused as full; nor is a pod whose nodes have yet to say their type.
    patient = bool(pod.gang and pod.gang.is_ganged) or not viable
    waitable = [each for each in full if patient or all(cap.waits for cap in each[1])]
    # A pod without our gate cannot wait, unless nothing is enforced and so no pod has one.
    waits = bool(waitable) and (bool(pod.version) or not pod.account.enforced)
    needs, short = (waitable if waits else full)[0]
    cap = short[0] if waits else next((each for each in short if not each.waits), short[0])
    return QueueFull(
        cap,
        ledger.used(cap),
        ledger.waiting(cap),
        needs[cap.resource],
        waits=waits,
        controlled=podfacts.controller(sent.metadata) is not None,
        untyped=not viable,
    )
