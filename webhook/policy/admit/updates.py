"""Updates of a pod. None is ever mutated; one that would step around the caps is refused."""

from msgspec.structs import replace

from webhook.policy.admit.evaluate import untouchable
from webhook.policy.admit.verdict import Admit, Reject, Verdict, as_enforced, invalid
from webhook.policy.dra import entries
from webhook.policy.model import keys
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.model.refusals import Bypass, Refusal
from webhook.policy.model.requests import GpuRequest, Invalid, Requests
from webhook.policy.quota import naming
from webhook.policy.request import podfacts, reading, resources
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.request.styles import nvfractions
from webhook.policy.state import RESIZE, State


def validate_update(
    state: State, old: Pod, new: Pod, now: float, *, user: str = "", reserve: bool = True
) -> Verdict:
    if untouchable(state, old) or podfacts.finished(old):
        return Admit()
    enforced = state.enforced(old.metadata.namespace)
    # KAI's binder writes the memory that a fraction came to on the pod.
    by_kai = user.startswith(f"system:serviceaccount:{state.cluster.kai_namespace}:")
    refusal: Refusal | None
    try:
        if key := _moved(old.metadata, new.metadata):
            refusal = Bypass("queue", key)
        elif _loses_its_label(old.metadata, new.metadata):
            refusal = Bypass("label")
        elif _changes_preemptible(state, old, new):
            refusal = Bypass("preemptible")
        elif entry := _replaced_claim(state, old, new):
            refusal = Bypass("claim", entry)
        elif not by_kai and (key := _changed(state, old, new)):
            refusal = Bypass("demand", key)
        else:
            refusal = _resize(state, old, new, now, reserve=reserve)
    except Invalid as error:
        return invalid(error, enforced)
    return as_enforced(Reject(refusal), enforced) if refusal else Admit()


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


def _loses_its_label(old: Metadata, new: Metadata) -> bool:
    """Adding the label is harmless: it only brings more updates here."""
    before = old.labels.get(keys.ASKS_FOR)
    return before is not None and new.labels.get(keys.ASKS_FOR) != before


def _changes_preemptible(state: State, old: Pod, new: Pod) -> bool:
    """Without the annotation, a pod could escape by dropping its owner reference next."""
    before, after = (pod.metadata.annotations.get(keys.PREEMPTIBLE) for pod in (old, new))
    same = naming.preemptible(old.metadata) == naming.preemptible(new.metadata)
    if before == after or (same and after is not None):
        return False
    return state.read(state.cluster, old).account.path.evicts


def _replaced_claim(state: State, old: Pod, new: Pod) -> str | None:
    """If a pod loses its claim, Kubernetes makes another from the template as it is by then."""
    after = entries.generated(new)
    replaced = (name for name, claim in entries.generated(old).items() if after.get(name) != claim)
    entry = None if podfacts.gated(old) else next(replaced, None)
    return entry if entry and state.read(state.cluster, old).guards_claims else None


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
    gpus = podfacts.request(pod, state.config).gpus
    return gpus.units(), [share.extent for share in gpus.shares]


def _resize(state: State, old: Pod, new: Pod, now: float, *, reserve: bool) -> Bypass | None:
    """Refuse growth that a cap has no room for, and otherwise reserve it."""
    before, after = state.read(state.cluster, old), state.read(state.cluster, new, now)
    grown = tuple(
        (name, extra)
        for name, amount in after.request.requests.amounts
        if (extra := amount - before.request.requests.get(name)) > 0
    )
    if not grown or after.never_held:
        return None
    state.expire_reservations(now)
    was = after.account.charge(before.request.requests, before.feasible).most
    for cap in after.account.path.holding:
        total = after.charge.most[cap.resource]
        more = total - was[cap.resource]
        # A pod that still has our gate is not charged yet; the releaser weighs its new size.
        if more > 0 and (
            total > cap.ceiling if after.version else more > state.ledger.available(cap)
        ):
            return Bypass("resize", cap=cap, used=state.ledger.used(cap), needed=more)
    if reserve and not after.version:
        growth = PodRequest(GpuRequest(), Requests(grown), after.request.constraints)
        extra_pod = replace(after, uid=after.uid + RESIZE, request=growth, member=None, claims=None)
        state.reserve(state.recharged(replace(extra_pod, never_held=True, deleted=None)))
    return None
