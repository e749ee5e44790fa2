"""Updates of a pod. None is ever mutated; one that would step around the caps is refused."""

from webhook.policy.admit.mutate import untouchable
from webhook.policy.admit.verdict import Verdict
from webhook.policy.model import keys
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.model.refusals import Bypass, InvalidRequest
from webhook.policy.model.requests import Invalid, Requests
from webhook.policy.quota.ledger import RESIZE
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.quota.tree import QueueRef
from webhook.policy.request import podfacts, reading, resources
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.request.styles import nvfractions
from webhook.policy.state import State

# KAI's binder writes the memory that a fraction came to on the pod.
_KAI_ACCOUNTS = "system:serviceaccount:kai-scheduler:"


def validate_update(
    state: State, old: Pod, new: Pod, now: float, *, user: str = "", reserve: bool = True
) -> Verdict:
    verdict = Verdict()
    if untouchable(state, old) or podfacts.finished(old):
        return verdict
    enforced = state.ledger.account(state.cluster, QueueRef(old.metadata.namespace)).enforced
    try:
        if key := _moved(old.metadata, new.metadata):
            return verdict.refuse(Bypass("queue", key), enforced=enforced)
        if not user.startswith(_KAI_ACCOUNTS) and (key := _changed(state, old, new)):
            return verdict.refuse(Bypass("demand", key), enforced=enforced)
        refusal = _resize(state, old, new, now, reserve=reserve)
    except Invalid as error:
        return verdict.refuse(InvalidRequest(str(error)), enforced=enforced)
    return verdict.refuse(refusal, enforced=enforced) if refusal else verdict


def _moved(old: Metadata, new: Metadata) -> str | None:
    """The key, if the update would move the pod to another queue."""
    for key in keys.QUEUE, keys.KAI_QUEUE:
        if old.labels.get(key) != new.labels.get(key):
            return key
    for key in keys.CHARGED_TO, keys.VOLCANO_QUEUE:
        if old.annotations.get(key) != new.annotations.get(key):
            return key
    before, after = old.annotations.get(keys.POD_GROUP), new.annotations.get(keys.POD_GROUP)
    # Volcano makes a PodGroup for each pod that has none, and then names it on the pod.
    adopted = before is None and (
        keys.CHARGED_TO in old.annotations or (after or "").startswith("podgroup-")
    )
    return keys.POD_GROUP if before != after and not adopted else None


def _changed(state: State, old: Pod, new: Pod) -> str | None:
    """A changed key, if the update would change what the pod asks for or is charged."""
    before = dict(reading.gpu_annotations(old.metadata.annotations))
    after = dict(reading.gpu_annotations(new.metadata.annotations))
    differing = sorted(
        key
        for key in before.keys() | after.keys()
        if before.get(key) != after.get(key)
        and key != keys.CONVERTED
        and not key.endswith(nvfractions.EXTRAS)
    )
    if not differing:
        return None
    # A second `kubectl apply` puts back the user's spelling of the same request.
    same = _asked(old) == _asked(new) != "invalid" and _charged(state, old) == _charged(state, new)
    return None if same else differing[0]


def _asked(pod: Pod) -> object:
    annotations = pod.metadata.annotations
    try:
        shares = reading.annotated(annotations, resources.split(pod)[0])
    except Invalid:
        return "invalid"
    parts = {(share.container.name, share.extent) for share in shares if not share.whole}
    return parts, [annotations.get(key, "").strip() for key in reading.CONSTRAINTS]


def _charged(state: State, pod: Pod) -> object:
    gpus = podfacts.request(pod, state.config.mode).gpus
    return gpus.units(), [share.extent for share in gpus.shares]


def _resize(state: State, old: Pod, new: Pod, now: float, *, reserve: bool) -> Bypass | None:
    ledger = state.ledger
    before, after = ledger.draft(state.cluster, old, now), ledger.draft(state.cluster, new, now)
    grown = tuple(
        (name, extra)
        for name, amount in after.request.requests.amounts
        if (extra := amount - before.request.requests.get(name)) > 0
    )
    if not grown or after.free:
        return None
    ledger.expire(now)
    account = after.account
    was, will = (
        account.price(each.request.requests, ledger.reach(each)).most for each in (before, after)
    )
    for i in account.path.holding:
        cap, used, more = account.path.caps[i], account.tallies[i].charged, will[i] - was[i]
        # A pod that still has our gate is not charged; the releaser weighs its new size.
        if more > 0 and (will[i] if after.version else used + more) > cap.limit:
            return Bypass("resize", cap=cap, used=used, needed=more)
    if reserve and not after.version:
        request = PodRequest(reading.NOTHING, Requests(grown), after.request.constraints)
        growth = PodInfo(
            after.uid + RESIZE, after.name, account, request, Phase.RESERVED, after.node
        )
        growth.seen_at, growth.free = now, True
        ledger.reserve(growth)
    return None
