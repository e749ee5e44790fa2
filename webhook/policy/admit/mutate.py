"""Turn a new pod into what the cluster can schedule. Judging it is left to `validate`.

Each step adds to one JSON patch, and returns its warnings.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from webhook.policy.admit import advice, checks, routing, spill
from webhook.policy.admit.evaluate import Evaluation, evaluate, untouchable
from webhook.policy.admit.routing import AsksFor
from webhook.policy.admit.verdict import Admit, Reject, Verdict, as_enforced
from webhook.policy.convert import affinity
from webhook.policy.convert.annotation import ConvertedAnnotation
from webhook.policy.convert.candidates import Candidate
from webhook.policy.convert.modes import TARGETS
from webhook.policy.convert.patch import PodPatch
from webhook.policy.messages import wording
from webhook.policy.model import keys
from webhook.policy.model.caps import PRIORITIES, QueueId
from webhook.policy.model.objects import Named, Pod, Preference, PriorityClass, Taint, Toleration
from webhook.policy.model.refusals import InvalidRequest, Refusal, SharingDisabled
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.request import podfacts, resources
from webhook.policy.request.scheduling import tolerates
from webhook.policy.state import State
from webhook.policy.workloads import members

_GPU_TAINT = Taint(keys.GPU, "present", "NoSchedule")
_SHIPPED_CLASSES = {
    f"gpugate-{name}": PriorityClass(value=100 * rank, preemption_policy="Never")
    for rank, name in enumerate(PRIORITIES, 1)
}


def mutate(state: State, pod: Pod, now: float | None = None) -> Verdict:
    """`now` is None if the pod will not be created, and so takes no room from the next."""
    if untouchable(state, pod):
        return Admit()
    try:
        new = evaluate(state, pod, now or 0)
    except Invalid as error:
        return _leave_unconverted(state, pod, AsksFor.OTHER, partial(InvalidRequest, str(error)))
    queue = str(new.info.account.path.queue.id)
    if _not_worth_converting(state, new):
        label = routing.asks_for(new)
        return _leave_unconverted(state, pod, label, partial(_refusal, state, new), queue)
    smallest = new.conversion.offer
    if near := spill.near_offers(state, new):
        new = _choose_by_room(state, new, near, now)
    passed_over = None if new.conversion.offer is smallest else smallest
    patch, warnings = PodPatch(pod), [*advice.on_the_choice(state, new, passed_over)]
    if new.asked.gpus:
        warnings += _write_gpus(state, new, patch)
    _write_affinity(new, patch)
    _write_queue(new, patch)
    _write_gang(new, patch)
    if new.info.account.path.evicts:
        _write_preemptible(new, patch)
    warnings += _write_priority_class(state, new, patch)
    patch.label(keys.ASKS_FOR, routing.asks_for(new))
    return Admit(warnings=tuple(warnings), patch=patch.operations, queue=queue)


def _choose_by_room(
    state: State, first: Evaluation, near: list[Candidate], now: float | None
) -> Evaluation:
    if now is None:
        return spill.choose(state, first, near)
    state.expire_reservations(now)
    chosen = spill.choose(state, first, near)
    state.room(state.cluster).expected.promise(chosen.info)
    return chosen


def _not_worth_converting(state: State, new: Evaluation) -> bool:
    """In warn mode a pod that would be refused is still created, so it is still converted."""
    refusal = checks.unacceptable(state, new)
    if not new.info.account.enforced:
        return isinstance(refusal, SharingDisabled)
    return bool(refusal) or (new.conversion.unserved and checks.unschedulable(state, new))


def _refusal(state: State, new: Evaluation) -> Refusal:
    return checks.unacceptable(state, new) or new.no_node_fits()


def _leave_unconverted(
    state: State, pod: Pod, label: AsksFor | None, why: Callable[[], Refusal], queue: str = ""
) -> Verdict:
    """Only label the pod. Refusing is left to /validate, since a later webhook may yet mend it.

    The exception is a decimal `nvidia.com/gpu`: the API server rejects that before /validate runs.
    """
    with suppress(Invalid):
        written = (item for container in resources.split(pod)[0] for item in container.gpu)
        if any(resources.milli(name, text) % 1000 for name, text in written):
            return as_enforced(Reject(why(), queue=queue), state.enforced(pod.metadata.namespace))
    patch = PodPatch(pod)
    patch.label(keys.ASKS_FOR, label)
    return Admit(patch=patch.operations, queue=queue)


def _write_gpus(state: State, new: Evaluation, patch: PodPatch) -> list[str]:
    conversion, earlier, warnings = new.conversion, new.conversion.earlier, []
    if conversion.default_types:
        patch.annotate(keys.GPU_TYPE, ",".join(map(str, conversion.default_types)))
    if new.asked.gpus.shares or conversion.wanted.converted:
        warnings += _write_shares(state, new, patch)
        _write_tolerations(new, patch)
    if conversion.runtime_class:
        patch.set("/spec/runtimeClassName", conversion.runtime_class)
    if conversion.runtime_class or (earlier and earlier.runtime_class):
        warnings += _hide_gpus(new, patch)
    if earlier is None or conversion.wanted.converted:  # Not so when we are called again.
        if conversion.choice or patch.operations:
            patch.annotate(keys.CONVERTED, str(_annotation(new)))
        warnings += advice.on_shares(state, new) if new.asked.gpus.shares else ()
    if earlier is None:
        warnings += advice.on_replicas(new)
    return warnings


def _write_shares(state: State, new: Evaluation, patch: PodPatch) -> list[str]:
    mode, wanted, choice = state.config.mode, new.conversion.wanted, new.conversion.choice
    if choice and wanted.converted:
        TARGETS[mode].write_devices(patch, wanted.converted, choice.given)
    for scheduled in wanted.kept.shares:
        asked = next(s for s in new.asked.gpus.shares if s.container == scheduled.container)
        TARGETS[mode].write_share(patch, asked, scheduled)
    named = new.pod.spec.scheduler_name or keys.DEFAULT_SCHEDULER
    if new.scheduler in ("", named):
        return []
    patch.set("/spec/schedulerName", new.scheduler)
    if named == keys.DEFAULT_SCHEDULER:
        return []
    return [
        f"schedulerName {quote(named)} becomes {new.scheduler}, "
        f"which serves shares of GPUs in mode {mode.value}."
    ]


def _write_tolerations(new: Evaluation, patch: PodPatch) -> None:
    """The API server adds these only for resources that the pod had before we converted it."""
    have, choice = new.pod.spec.tolerations, new.conversion.choice
    added: list[Toleration] = []
    for taint in (_GPU_TAINT, *(choice.taints if choice else ())):
        if not any(tolerates(toleration, taint) for toleration in (*have, *added)):
            added.append(Toleration(taint.key, "Exists", effect=taint.effect))
            patch.append("/spec/tolerations", have, added[-1])


def _hide_gpus(new: Evaluation, patch: PodPatch) -> list[str]:
    """Under NVIDIA's runtime, an image's own NVIDIA_VISIBLE_DEVICES=all would show every GPU."""
    with_gpus, warnings = new.asked.gpus.containers(), []
    for container in new.containers:
        if container not in with_gpus and not container.has_claim:
            if podfacts.shows_gpus(patch.container(container)[1]):
                warnings.append(
                    f"container {quote(container.name)} asks for no GPU, so its "
                    f"{keys.VISIBLE_DEVICES} becomes void."
                )
            patch.env(container, keys.VISIBLE_DEVICES, "void")
    return warnings


def _annotation(new: Evaluation) -> ConvertedAnnotation:
    conversion, choice = new.conversion, new.conversion.choice
    given = ", ".join(map(str, choice.given)) if choice else ""
    return ConvertedAnnotation(
        v=1,
        asked=wording.brief(new.asked.gpus),
        given=given or wording.brief(conversion.wanted.kept),
        runtime_class=conversion.runtime_class,
        fits=not conversion.unserved,
        rounded_up=conversion.rounded_up,
        default_type=bool(conversion.default_types),
    )


def _write_affinity(new: Evaluation, patch: PodPatch) -> None:
    conversion, account = new.conversion, new.info.account
    constraints = new.asked.constraints
    preferred: tuple[Preference, ...] = ()
    if conversion.groups and account.enforced:
        constraints = constraints.narrowed([conversion.groups])
        preferred += affinity.group_preferences(account.path.groups) if account.path.groups else ()
    if conversion.choice:
        constraints = constraints.narrowed(conversion.choice.required)
        preferred += conversion.choice.preferred
    patch.node_affinity(constraints.terms, preferred)


def _write_queue(new: Evaluation, patch: PodPatch) -> None:
    """Add our gate if a cap or a gang could hold the pod, and record its queue for good."""
    info, spec, path = new.info, new.pod.spec, new.info.account.path
    may_be_held = info.account.enforced and not info.never_held and not spec.node_name
    capped = info.under_cap or (path.limits_gpus and bool(new.conversion.own_templates))
    gate = may_be_held and (capped or info.needs_nodes or path.caps_unknown)
    if gate and not podfacts.gated(new.pod):
        patch.append("/spec/schedulingGates", spec.scheduling_gates, Named(keys.GATE))
    # Volcano gives its pods a PodGroup later, which must not move them to another queue.
    could_move = path.queue.id != QueueId("Namespace", info.namespace) or info.account.ref.scheduler
    fixed = (gate or could_move) and not path.pod_group_unseen and not path.refusal
    patch.annotate(keys.CHARGED_TO, str(path.queue.id) if fixed else None)


def _write_preemptible(new: Evaluation, patch: PodPatch) -> None:
    """Record it, since a pod can lose its controller. A copy of a claimant has no claim."""
    account = new.info.account
    if account.enforced and new.info.under_cap:
        if keys.PREEMPTIBLE not in new.pod.metadata.annotations:
            patch.annotate(keys.PREEMPTIBLE, str(account.ref.preemptible).lower())
        patch.annotate(keys.VICTIMS, None)


def _write_gang(new: Evaluation, patch: PodPatch) -> None:
    """Label a member of its workload's gang. Pods that were created without the label join none."""
    member, labels = new.info.member, new.pod.metadata.labels
    if member and member.joins and new.info.account.enforced and not labels.get(keys.GANG):
        patch.label(keys.GANG, members.label_value(member))
        if member.by_default:
            patch.annotate(keys.GANG_SIZE, keys.BY_DEFAULT)


def _write_priority_class(state: State, new: Evaluation, patch: PodPatch) -> list[str]:
    ours = new.asked.gpus and new.scheduler in ("", keys.DEFAULT_SCHEDULER)
    if not (state.config.priority_classes and ours) or new.pod.spec.priority_class_name:
        return []
    name = f"gpugate-{new.info.account.path.queue.priority}"
    # A cluster always has some classes; a snapshot may leave them all out.
    found = (state.cluster.priority_classes or _SHIPPED_CLASSES).get(name)
    if found is None:
        return [f"priorityClasses is on, but the PriorityClass {name} does not exist."]
    patch.set("/spec/priorityClassName", name)
    patch.set("/spec/priority", found.value)
    patch.set("/spec/preemptionPolicy", found.preemption_policy)
    return []
