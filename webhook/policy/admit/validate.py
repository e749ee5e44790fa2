"""The final judgement of a new pod: its request, its fit, and the room in its queues."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.policy import gangs
from webhook.policy.admit import checks
from webhook.policy.admit.evaluate import Evaluation, evaluate, untouchable
from webhook.policy.admit.verdict import Admit, Reject, Verdict, Wait, as_enforced, invalid
from webhook.policy.messages import words
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.objects import Pod
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import (
    Bypass,
    ExceedsCap,
    GangIncomplete,
    NodesAbsent,
    QueueDepth,
    QueueFull,
)
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.ledger import Ledger, add
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import podfacts
from webhook.policy.state import State


def validate(
    state: State, pod: Pod, now: float, *, reserve: bool = True, by_controller: bool = True
) -> Verdict:
    """`by_controller` is false if the sender is known not to be one of Kubernetes' own."""
    if untouchable(state, pod):
        return Admit()
    state.expire_reservations(now)
    try:
        new = evaluate(state, pod, now)
    except Invalid as error:
        return invalid(error, state.enforced(pod.metadata.namespace))
    verdict = decide(state, new, by_controller=by_controller)
    refused = verdict.refusal if isinstance(verdict, Reject) else None
    could_run = isinstance(refused, Bypass | QueueDepth | QueueFull | None)
    warnings = [*checks.warnings(state, new, could_run=could_run)]
    if not refused:
        warnings += _warnings(state, new)
        if reserve and _joins_the_line(new):
            state.reserve(_at_the_gate(state, new.info))
    account = new.info.account
    verdict = replace(verdict, warnings=tuple(warnings), queue=str(account.path.queue.id))
    return as_enforced(verdict, account.enforced)


def decide(state: State, new: Evaluation, *, by_controller: bool) -> Verdict:
    """Admit, wait or reject, as if caps were enforced. It changes nothing."""
    if refusal := (
        checks.never_runs(state, new)
        or _gang_too_large(state, new.info)
        or _bypass(state, new, by_controller=by_controller)
        or _too_deep(state.ledger, new.info)
    ):
        return Reject(refusal)
    if incomplete := _gang_incomplete(state, new.info):
        return Wait(incomplete)
    if not _joins_the_line(new):
        return Admit()
    pod = _at_the_gate(state, new.info)
    if pod is not new.info and not pod.charge.fits_empty(pod.account.path.caps):
        return Wait(NodesAbsent(pod.request.gpus))
    if full := _queue_full(state.ledger, pod, new.pod):
        return Wait(full) if full.waits else Reject(full)
    return Admit()


def _at_the_gate(state: State, pod: PodInfo) -> PodInfo:
    """Nodes that are gone keep a pod from being refused, but it is not released towards them."""
    in_vain = pod.version and pod.feasible.absent and not state.cluster.can_grow(state.config)
    return state.recharged(pod) if in_vain else pod


def _joins_the_line(new: Evaluation) -> bool:
    """Our gate is lifted last, so a pod that another gate holds is not charged or in line yet."""
    return new.info.under_cap and not podfacts.held_by_others(new.pod)


def _other_members(state: State, pod: PodInfo) -> tuple[int, dict[CapKey, Number]]:
    """How many other members the pod's gang has, and what they add to each cap."""
    gang, known = state.gangs.of(pod), state.pods.by_uid.get(pod.uid)
    if gang is None:
        return 0, {}
    if known is None or state.gangs.of(known) is not gang:
        return gang.members, gang.least
    least = dict(gang.least)  # This pod has been reviewed before, and must not count twice.
    for key, amount in gangs.least_of([known]).items():
        add(least, key, -amount)
    return gang.members - 1, least


def _gang_too_large(
    state: State, pod: PodInfo, *, if_rest_alike: bool = False
) -> ExceedsCap | None:
    """Members beyond the gang's size go singly, so they make it no larger."""
    if not (pod.under_cap and pod.gang):
        return None
    others, least = _other_members(state, pod)
    missing = pod.gang[1] - others
    return gangs.too_large(pod, least, missing if if_rest_alike else 1) if missing > 0 else None


def _gang_incomplete(state: State, pod: PodInfo) -> GangIncomplete | None:
    if not (pod.under_cap and pod.gang):
        return None
    (name, size), present = pod.gang, _other_members(state, pod)[0] + 1
    return GangIncomplete(name, present, size) if present < size else None


def _bypass(state: State, new: Evaluation, *, by_controller: bool) -> Bypass | None:
    """A way in which the pod would step around its caps or its node groups."""
    info, path, groups = new.info, new.info.account.path, new.conversion.groups
    # Anyone can write an owner reference, and a DaemonSet's frees a pod of its caps and groups.
    if info.never_held and not by_controller and (info.charge.uses & path.held or path.groups):
        return Bypass("daemon")
    if named := checks.names_its_node(new):
        return named
    if info.account.enforced:  # In warn mode the mutating webhook adds no gate and no groups.
        if info.under_cap and new.asked.gpus and not podfacts.gated(new.pod):
            return Bypass("no_gate")
        if groups and new.asked.constraints.narrowed([groups]) != new.asked.constraints:
            return Bypass("groups")
        recorded = new.pod.metadata.annotations.get(keys.CHARGED_TO)
        if recorded not in (None, str(path.queue.id)):
            return Bypass("record", recorded or "")
    return checks.sees_gpus(state, new)


def _too_deep(ledger: Ledger, pod: PodInfo) -> QueueDepth | None:
    for queue in pod.account.path.queues if pod.under_cap else ():
        if 0 < queue.depth <= ledger.depth(queue.id):
            return QueueDepth(queue.id, queue.depth)
    return None


def _queue_full(ledger: Ledger, pod: PodInfo, sent: Pod) -> QueueFull | None:
    """The cap to name if no assignment has room, and whether the pod may wait for it."""
    charge, path = pod.charge, pod.account.path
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
    patient = bool(pod.gang) or not viable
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


def _warnings(state: State, new: Evaluation) -> Iterator[str]:
    if too_large := _gang_too_large(state, new.info, if_rest_alike=True):
        yield f"if its other members are this large, the last is refused: {words.say(too_large)}"
    choice = new.conversion.choice
    if choice and choice.candidate and new.info.account.enforced:
        yield (
            "the GPU request was not converted: it was added after gpugate's mutating webhook ran."
        )
