"""The final judgement of a new pod: its request, its fit, and the room in its queues."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.policy.admit import checks, full, gangs
from webhook.policy.admit.evaluate import Evaluation, evaluate, untouchable
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.verdict import Admit, Reject, Verdict, Wait, as_enforced, invalid
from webhook.policy.model import keys
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import Bypass, NodesAbsent, QueueDepth, QueueFull
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import podfacts, reading
from webhook.policy.state import State

NOT_MUTATED = Bypass("not_mutated")


def validate(
    state: State,
    pod: Pod,
    now: float,
    *,
    reserve: bool = True,
    by_controller: bool = True,
    managed_fields: bytes = b"",
) -> Verdict:
    """`by_controller` is false if the sender is known not to be one of Kubernetes' own.

    `managed_fields` is that field of the pod, as JSON.
    """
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
    if could_run and _missed_by_mutate(state, new, managed_fields):
        return Reject(NOT_MUTATED, queue=str(new.info.account.path.queue.id))
    warnings = [*checks.warnings(state, new, could_run=could_run)]
    if not refused:
        warnings += _warnings(state, new)
        # The next pod's caps, gang or offer may depend on this one.
        if reserve and (_joins_the_line(new) or (new.asked.gpus and not new.info.other_gates)):
            state.reserve(_at_the_gate(state, new.info))
    account = new.info.account
    verdict = replace(verdict, warnings=tuple(warnings), queue=str(account.path.queue.id))
    return as_enforced(verdict, account.enforced)


def decide(state: State, new: Evaluation, *, by_controller: bool) -> Verdict:
    """Admit, wait or reject, as if caps were enforced. It changes nothing."""
    member = new.info.gang
    if refusal := (
        checks.never_runs(state, new)
        or gangs.too_large(state, new.info)
        or _bypass(state, new, by_controller=by_controller)
        or full.too_deep(state, new.info)
    ):
        return Reject(refusal)
    if new.info.guards_claims and new.info.claims and new.info.claims.missing:
        return Wait(new.info.claims.missing)
    if member and (incomplete := gangs.incomplete(state, new.info)):
        return Wait(incomplete)
    if not _joins_the_line(new):
        return Admit()
    pod = _at_the_gate(state, new.info)
    if pod is not new.info and not pod.charge.fits_empty(pod.account.path.caps):
        return Wait(NodesAbsent(pod.request.gpus))
    if member and gangs.has_kept_place(state, pod):
        return Admit()
    if cap_full := full.queue_full(state, pod, new.pod):
        return Wait(cap_full) if cap_full.waits else Reject(cap_full)
    nodes_full = gangs.nodes_full(state, pod) if member else None
    return Wait(nodes_full) if nodes_full else Admit()


def _at_the_gate(state: State, pod: PodInfo) -> PodInfo:
    """Nodes that are gone keep a pod from being refused, but it is not released towards them."""
    in_vain = pod.version and pod.feasible.absent and not state.cluster.can_grow(state.config)
    return state.recharged(pod) if in_vain else pod


def _joins_the_line(new: Evaluation) -> bool:
    """Our gate is lifted last, so a pod that another gate holds is not charged or in line yet."""
    return (new.info.under_cap or new.info.needs_nodes) and not new.info.other_gates


def _bypass(state: State, new: Evaluation, *, by_controller: bool) -> Bypass | None:
    """A way in which the pod would step around its caps or its node groups."""
    info, path, groups = new.info, new.info.account.path, new.conversion.groups
    # Anyone can write an owner reference, and a DaemonSet's frees a pod of its caps and groups.
    if info.never_held and not by_controller and (info.charge.uses & path.held or path.groups):
        return Bypass("daemon")
    if named := checks.names_its_node(new):
        return named
    if info.account.enforced:  # In warn mode the mutating webhook adds no gate and no groups.
        needs_gate = (info.under_cap and new.asked.gpus) or info.guards_claims
        if needs_gate and not podfacts.gated(new.pod):
            return Bypass("no_gate")
        if groups and new.asked.constraints.narrowed([groups]) != new.asked.constraints:
            return Bypass("groups")
        recorded = new.pod.metadata.annotations.get(keys.CHARGED_TO)
        if recorded not in (None, str(path.queue.id)):
            return Bypass("record", recorded or "")
    return checks.sees_gpus(state, new)


def _missed_by_mutate(state: State, new: Evaluation, managed_fields: bytes) -> bool:
    """Whether the API server's call to /mutate failed, and the pod would run wrongly for it.

    That call fails open, since it is also made for pods without GPUs. A GPU that a later webhook
    has added looks the same, but `managedFields` lists only what the client itself has sent.
    """
    pod = new.pod
    if keys.ASKS_FOR in pod.metadata.labels or not (new.asked.gpus or new.info.claims):
        return False
    if podfacts.gated(pod) or new.conversion.earlier:  # A replica of release 0.1 sets no label.
        return False
    written = ["resourceClaims", *dict(reading.gpu_annotations(pod.metadata.annotations))]
    written += (name for container in new.containers for name, _ in container.gpu)
    if not any(f'"f:{key}"'.encode() in managed_fields for key in written):
        return False
    return any(not step["path"].startswith("/metadata/labels") for step in mutate(state, pod).patch)


def _warnings(state: State, new: Evaluation) -> Iterator[str]:
    if new.info.gang:
        yield from gangs.warnings(state, new.info)
    choice = new.conversion.choice
    if choice and choice.candidate and new.info.account.enforced:
        yield (
            "the GPU request was not converted: it was added after gpugate's mutating webhook ran."
        )
