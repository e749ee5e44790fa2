"""Turn a new pod into what the cluster can schedule. The judging is left to `validate`."""

from contextlib import suppress

from msgspec.structs import replace

from webhook.policy.admit import plan
from webhook.policy.admit.plan import Conversion, Plan
from webhook.policy.admit.verdict import Verdict
from webhook.policy.convert import modes, pinning
from webhook.policy.convert.annotation import ConvertedAnnotation
from webhook.policy.convert.choice import WHOLE_ONLY, ConversionRequest, DeviceRequest
from webhook.policy.convert.patch import PodPatch
from webhook.policy.messages import wording, words
from webhook.policy.model import keys
from webhook.policy.model.caps import QueueId
from webhook.policy.model.config import Mode
from webhook.policy.model.objects import Named, Pod, Preference, PriorityClass, Taint, Toleration
from webhook.policy.model.refusals import InvalidRequest, Refusal
from webhook.policy.model.requests import GpuRequest, Invalid
from webhook.policy.model.value import cached, quote
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import Fit
from webhook.policy.quota.settings import PRIORITIES
from webhook.policy.quota.tree import QueueRef
from webhook.policy.request import podfacts, resources
from webhook.policy.request.scheduling import join, tolerates
from webhook.policy.state import State

_GPU_TAINT = Taint(keys.GPU, "present", "NoSchedule")
_SHIPPED_CLASSES = {
    f"gpugate-{name}": PriorityClass(value=100 * rank, preemption_policy="Never")
    for rank, name in enumerate(PRIORITIES, 1)
}


def untouchable(state: State, pod: Pod) -> bool:
    meta = pod.metadata
    informers = keys.MIRROR in meta.annotations and bool(pod.spec.node_name)
    return informers or state.ledger.exempt(meta.namespace)


def mutate(state: State, pod: Pod) -> Verdict:
    verdict = Verdict()
    if untouchable(state, pod):
        return verdict
    try:
        planned = plan.make(state, pod)
    except Invalid as error:
        return _leave(state, pod, verdict, InvalidRequest(str(error)))
    account, chosen = planned.account, planned.choice
    verdict.queue = account.queue_name
    refusal = planned.refusal(state.config.mode)
    if refusal and (account.enforced or refusal.code == "sharing_disabled"):
        return _leave(state, pod, verdict, refusal)
    if chosen and not chosen.candidate:
        if (
            account.enforced
            and not account.cluster.reach(planned.request, state.config).assignments
        ):
            return _leave(state, pod, verdict, planned.unfit())
        verdict.warnings.append(unfit_warning(state, planned))

    edit = PodPatch(pod)
    preferred: tuple[Preference, ...] = ()
    terms = planned.own.terms
    if planned.groups and account.enforced:
        terms = planned.own.narrowed([planned.groups]).terms
        preferred += pinning.group_preferences(account.path.groups) if account.path.groups else ()
    if chosen:
        terms = join(terms, chosen.terms)
        preferred += chosen.preferred
    if planned.accelerated:
        _convert(state, planned, edit, verdict.warnings)
    if preferred or terms is not planned.own.terms:
        edit.node_affinity(terms, preferred)
    _enqueue(state, planned, edit, verdict.warnings)
    verdict.patch = edit.patch
    return verdict


def _leave(state: State, pod: Pod, verdict: Verdict, refusal: Refusal) -> Verdict:
    """A later webhook may yet mend the pod. But a decimal one would never reach `validate`."""
    with suppress(Invalid):
        for container in resources.split(pod)[0]:
            if any(resources.milli(name, text) % 1000 for name, text in container.gpu):
                account = state.ledger.account(state.cluster, QueueRef(pod.metadata.namespace))
                return verdict.refuse(refusal, enforced=account.enforced)
    return verdict


def unfit_warning(state: State, planned: Plan) -> str:
    """Why a pod that fits no known node is admitted all the same."""
    cluster, request = state.cluster, planned.request
    if (name := cluster.nodes.unseen_name(request.constraints)) is not None:
        return f"no node is named {quote(name)} yet; the pod stays Pending until one is."
    if feasibility.may_appear(cluster.nodes, request):
        what = "GPU node" if request.gpus else "node"
        return f"the cluster has no {what} yet; the pod stays Pending until one that fits joins."
    if cluster.tolerates_unfit(state.config):
        return f"Pending until a node that fits joins: {words.say(planned.unfit())}"
    return f"would be refused: {words.say(planned.unfit())}"


def _convert(state: State, planned: Plan, edit: PodPatch, warnings: list[str]) -> None:
    mode, wanted, chosen = state.config.mode, planned.wanted, planned.choice
    shares, spec = planned.asked.shares, planned.pod.spec
    if planned.default_types:
        edit.annotate(keys.GPU_TYPE, ",".join(map(str, planned.default_types)))
    if chosen and wanted.converted:
        modes.write_device_requests(edit, mode, wanted.converted, chosen.device_requests)
    elif shares:
        modes.write_shares(edit, mode, planned.containers, shares, wanted.kept.shares)
    if shares:
        named = spec.scheduler_name or keys.DEFAULT_SCHEDULER
        if (planned.scheduler or named) != named:
            edit.set("/spec/schedulerName", planned.scheduler)
            if named != keys.DEFAULT_SCHEDULER:
                warnings.append(
                    f"schedulerName {quote(named)} becomes {planned.scheduler}, "
                    f"which serves shares of GPUs in mode {mode.value}."
                )
        _tolerate(planned, edit)
    if planned.runtime_class:
        edit.set("/spec/runtimeClassName", planned.runtime_class)
    known = planned.record
    if planned.runtime_class or (known and known.runtime_class):
        _hide_gpus(planned, edit, warnings)
    fresh = known is None or bool(wanted.converted)
    if fresh and (chosen or edit.patch):
        edit.annotate(keys.CONVERTED, _record(planned))
    if fresh and shares:
        warnings += modes.losses(planned.pod, mode, shares, wanted)
        if mode is Mode.NV_FRACTIONS and not wanted.converted and not state.cluster.fraction_nodes:
            warnings.append(
                "no node reports the condition gpu-fractioning.nvidia.com/Ready yet; "
                "KAI will not schedule this fraction until one does."
            )
    if chosen and chosen.candidate:
        warnings += _choice_warnings(state, planned, chosen)


def _choice_warnings(state: State, planned: Plan, chosen: Conversion) -> list[str]:
    assert chosen.candidate
    found = []
    for share, device_request in zip(planned.wanted.converted, chosen.device_requests, strict=True):
        if not device_request.shared and not share.whole:
            why = "no shared GPU that the pod may use is large enough"
            if planned.wanted.multi_replica == WHOLE_ONLY:
                why = "KAI shares a GPU only with a pod's one GPU container"
            elif share.devices > 1:
                why = "the device plugin cannot give a share of each of several GPUs"
            found.append(
                f"container {quote(share.container.name)} asks for {share} but gets, and is "
                f"charged, {wording.plural(device_request.count, 'whole GPU')}: {why}."
            )
    if chosen.candidate.fit > Fit.SURE:
        found.append(words.fit(chosen.candidate.flavor, chosen.gpus))
    if chosen.needs_label and not state.cluster.reach(planned.request, state.config).present:
        found.append(
            "only node pools that are scaled to zero fit, and the pod needs the label "
            f"{chosen.needs_label}. An autoscaler adds a node only if its template has that label."
        )
    return found


def _tolerate(planned: Plan, edit: PodPatch) -> None:
    have = planned.pod.spec.tolerations
    more = planned.choice.taints if planned.choice else ()
    added: list[Toleration] = []
    for taint in (_GPU_TAINT, *more):
        if not any(tolerates(toleration, taint) for toleration in (*have, *added)):
            added.append(Toleration(taint.key, "Exists", effect=taint.effect))
            edit.append("/spec/tolerations", have, added[-1])


def _hide_gpus(planned: Plan, edit: PodPatch, warnings: list[str]) -> None:
    """Under NVIDIA's runtime, an image's own NVIDIA_VISIBLE_DEVICES=all would show every GPU."""
    asked = planned.asked
    if len(planned.containers) == 1:
        return
    served = {share.container for share in asked.shares} | {
        container for container, _ in asked.plain
    }
    for container in planned.containers:
        if container in served:
            continue
        if podfacts.shows_gpus(edit.container(container)[1]):
            warnings.append(
                f"container {quote(container.name)} asks for no GPU, so its "
                f"{keys.VISIBLE_DEVICES} becomes void."
            )
        edit.env(container, keys.VISIBLE_DEVICES, "void")


def _record(planned: Plan) -> str:
    chosen = planned.choice
    facts = ConvertedAnnotation(
        1,
        runtime_class=planned.runtime_class,
        fits=chosen is None or chosen.candidate is not None,
        rounded_up=planned.rounded_up,
        default_type=bool(planned.default_types),
    )
    return _describe(facts, planned.asked, planned.wanted, chosen.device_requests if chosen else ())


@cached(2048)
def _describe(
    facts: ConvertedAnnotation,
    asked: GpuRequest,
    wanted: ConversionRequest,
    device_requests: tuple[DeviceRequest, ...],
) -> str:
    given = ", ".join(
        f"{device_request.resource}={device_request.count}" for device_request in device_requests
    )
    return str(
        replace(facts, asked=wording.brief(asked), given=given or wording.brief(wanted.kept))
    )


def _enqueue(state: State, planned: Plan, edit: PodPatch, warnings: list[str]) -> None:
    account, pod, request = planned.account, planned.pod, planned.request
    path, spec = account.path, pod.spec
    holdable = account.enforced and not planned.free and not spec.node_name
    gate = False
    if holdable and (path.holding or path.incomplete):
        found = account.cluster.reach(request, state.config)
        price = account.price(
            request.requests, found if found.assignments else feasibility.unforeseen(request)
        )
        gate = price.capped or path.incomplete
    if gate and not podfacts.gated(pod):
        edit.append("/spec/schedulingGates", spec.scheduling_gates, Named(keys.GATE))

    # Volcano gives its pods a PodGroup later, which must not move them to another queue.
    elsewhere = (
        path.queue.id != QueueId("Namespace", pod.metadata.namespace) or account.ref.scheduler
    )
    fixed = (gate or elsewhere) and not path.incomplete and not path.refusal
    edit.annotate(keys.CHARGED_TO, account.queue_name if fixed else None)

    by_default = planned.scheduler in ("", keys.DEFAULT_SCHEDULER)
    if (
        state.config.priority_classes
        and planned.accelerated
        and by_default
        and not spec.priority_class_name
    ):
        name = f"gpugate-{path.queue.priority}"
        # A cluster always has some classes; a snapshot may leave them all out.
        if found_class := (state.cluster.priority_classes or _SHIPPED_CLASSES).get(name):
            edit.set("/spec/priorityClassName", name)
            edit.set("/spec/priority", found_class.value)
            edit.set("/spec/preemptionPolicy", found_class.preemption_policy)
        else:
            warnings.append(f"priorityClasses is on, but the PriorityClass {name} does not exist.")
