"""The final judgement of a new pod: its request, its fit, and its queue's caps."""

from webhook.policy.admit.judge import Evaluation, judge, node_name_bypass, visible_devices
from webhook.policy.admit.mutate import untouchable
from webhook.policy.admit.verdict import Verdict
from webhook.policy.cycle.cycle import gang_excess
from webhook.policy.messages import words
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import Bypass, GangIncomplete, QueueDepth, QueueFull, Refusal
from webhook.policy.quota.charge import excess
from webhook.policy.quota.podinfo import Phase, PodInfo, QueueAccount
from webhook.policy.request import podfacts
from webhook.policy.state import State


def validate(
    state: State, pod: Pod, now: float, *, reserve: bool = True, by_controller: bool = True
) -> Verdict:
    """`by_controller` is false if the sender is known not to be one of Kubernetes' own."""
    verdict = Verdict()
    if untouchable(state, pod):
        return verdict
    state.ledger.expire(now)
    judged = judge(state, pod, verdict)
    if judged is None:
        return verdict
    planned = judged.plan
    account = planned.account
    # Anyone can write an owner reference, and this one frees a pod of its caps and groups.
    if planned.free and not by_controller and (judged.price.capped or account.path.groups):
        return verdict.refuse(Bypass("daemon"), enforced=account.enforced)
    entry = _entry(judged, now) if judged.capped else None
    refusal = (entry and _gang(state, entry, verdict)) or _bypass(state, judged, verdict)
    in_line = entry is not None and not podfacts.held_by_others(pod)
    if entry and not refusal:
        refusal = _depth(account) or (_room(judged, entry, verdict) if in_line else None)
    if refusal:
        return verdict.refuse(refusal, enforced=account.enforced)
    if entry and reserve and in_line:
        state.ledger.reserve(entry, judged.price)
    if verdict.refusal and not account.enforced:
        verdict.warnings.append(f"would wait: {words.say(verdict.refusal)}")
        verdict.outcome, verdict.refusal = "admit", None
    return verdict


def _entry(judged: Evaluation, now: float) -> PodInfo:
    planned = judged.plan
    meta = planned.pod.metadata
    uid = meta.uid or f"{meta.namespace}/{meta.name}"
    entry = PodInfo(uid, meta.name, planned.account, planned.request, Phase.RESERVED, seen_at=now)
    entry.version = "0" if podfacts.gated(planned.pod) else ""
    entry.gang_name, entry.gang_size = planned.gang
    entry.price = judged.price
    return entry


def _gang(state: State, entry: PodInfo, verdict: Verdict) -> Refusal | None:
    name, size = entry.membership
    if not name:
        return None
    gang = state.ledger.gangs.get((entry.account.cluster.name, entry.namespace, name))
    members = [*(m for m in (gang.members if gang else ()) if m.uid != entry.uid), entry]
    if len(members) > size:
        return None
    if too_large := gang_excess(members):
        return too_large
    if len(members) < size:
        verdict.outcome, verdict.refusal = "wait", GangIncomplete(name, len(members), size)
        if too_large := gang_excess(members, copies=size - len(members) + 1):
            verdict.warnings.append(
                "if its other members are this large, the last is refused: " + words.say(too_large)
            )
    return None


def _bypass(state: State, judged: Evaluation, verdict: Verdict) -> Refusal | None:
    planned = judged.plan
    pod, account = planned.pod, planned.account
    if named := node_name_bypass(judged):
        return named
    if account.enforced:
        if judged.capped and planned.accelerated and not podfacts.gated(pod):
            return Bypass("no_gate")
        if planned.groups and planned.own.narrowed([planned.groups]) != planned.own:
            return Bypass("groups")
        recorded = pod.metadata.annotations.get(keys.CHARGED_TO)
        if recorded not in (None, verdict.queue):
            return Bypass("record", recorded or "")
    if planned.choice and planned.choice.candidate and account.enforced:
        verdict.warnings.append(
            "the GPU request was not converted: it was added after gpugate's mutating webhook ran."
        )
    return visible_devices(state, planned, verdict)


def _depth(account: QueueAccount) -> QueueDepth | None:
    for i, queue in enumerate(account.path.accounts):
        if 0 < queue.depth <= account.depths[i].charged:
            return QueueDepth(queue.id, queue.depth)
    return None


def _room(judged: Evaluation, entry: PodInfo, verdict: Verdict) -> QueueFull | None:
    """Refuse a pod that has no room, or mark it as one that will wait."""
    pod, price, account = judged.plan.pod, judged.price, entry.account
    if verdict.refusal:
        return None
    caps, tallies = account.path.caps, account.tallies
    full = []
    for row in price.rows:
        here = []
        for i in account.path.holding:
            if row[i] and i not in price.avoidable:
                cap, tally = caps[i], tallies[i]
                ahead = tally.waiting if cap.strict or not cap.waits else 0
                if tally.charged + ahead + row[i] > cap.limit:
                    here.append(i)
        if not here:
            return None
        full.append((row, here))
    # A landing that it could never fit is no reason to wait, nor to refuse if there is another.
    full = [each for each in full if not excess(caps, each[0], price.avoidable)] or full
    # A pod without our gate cannot wait, unless nothing is enforced and so nothing has one.
    can_wait = bool(entry.version) or not account.enforced
    installation = bool(entry.membership[0]) or not price.possible
    waits_on = [each for each in full if installation or all(caps[i].waits for i in each[1])]
    waits = can_wait and bool(waits_on)
    row, here = (waits_on if waits else full)[0]
    i = here[0] if waits else next((i for i in here if not caps[i].waits), here[0])
    found = QueueFull(
        caps[i],
        tallies[i].charged,
        tallies[i].waiting,
        row[i],
        waits=waits,
        controlled=podfacts.controller(pod.metadata) is not None,
        untyped=not price.possible,
    )
    if not waits:
        return found
    verdict.outcome, verdict.refusal = "wait", found
    return None
