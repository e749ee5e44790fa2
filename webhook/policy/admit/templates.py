"""The verdict on one pod template: what its pods would be told, as far as that is sure."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.admit import checks
from webhook.policy.admit.evaluate import Evaluation, evaluate
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.verdict import Admit, Reject, Verdict, as_enforced
from webhook.policy.messages import wording, words
from webhook.policy.model import keys, refusals
from webhook.policy.model.objects import Owner, Pod
from webhook.policy.model.refusals import InvalidRequest, Refusal
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.victims import can_be_evicted
from webhook.policy.request import kueue
from webhook.policy.request.styles import decimal
from webhook.policy.state import State
from webhook.policy.workloads.drafts import Known
from webhook.policy.workloads.kinds import Kind
from webhook.policy.workloads.templates import PodTemplate, Workload, named


class Judged(NamedTuple):
    template: PodTemplate
    # One of its pods. None if that would be refused, even where the verdict is only a warning.
    pod: Evaluation | None
    # Its refusal and warnings name the template.
    verdict: Verdict


def judge(state: State, kind: Kind, workload: Workload, template: PodTemplate) -> Judged:
    enforced = state.enforced(workload.metadata.namespace)
    try:
        new = evaluate_template(state, kind, workload, template)
    except Invalid as error:
        verdict = _refused(template, InvalidRequest(str(error)), None)
        return Judged(template, None, as_enforced(verdict, enforced))
    queue, never = str(new.info.account.path.queue.id), checks.never_runs(state, new)
    warnings = [*checks.warnings(state, new, could_run=not never)]
    if template.known is not Known.ALL:
        # A key that lacks the request or label that it goes with may yet be given it.
        warnings = [each for each in warnings if "has no effect" not in each]
    refusal = never or checks.names_its_node(new) or checks.sees_gpus(state, new)
    if not never and template.through_built_in and (problem := _decimal_share(new)):
        refusal, enforced = problem, True  # The API server would refuse it, in warn mode too.
    if refusal:
        verdict = replace(_refused(template, refusal, new), queue=queue)
        verdict = verdict.warned(*_about(template, warnings))
        return Judged(template, None, as_enforced(verdict, enforced))
    warnings += (*mutate(state, new.pod).warnings, *_scale_warnings(template.count, new.info))
    if new.asked.gpus.shares and kueue.QUEUE in new.pod.metadata.labels:
        warnings.append(
            "Kueue charges this template as it is written, so it does not see the share of a GPU "
            "that its pods are given. Cap it with gpugate.io/max-gpus."
        )
    if template.evictions_count and new.info.under_cap and can_be_evicted(new.info.account):
        warnings.append(
            "its pods can be evicted while their queue borrows, and each eviction uses up a retry. "
            "Add a podFailurePolicy rule with action: Ignore and onPodConditions: "
            "[{type: DisruptionTarget}]."
        )
    told = *_about(template, warnings), *_deadline_warnings(template.deadline, new.info)
    return Judged(template, new, Admit(queue=queue).warned(*told))


def evaluate_template(
    state: State, kind: Kind, workload: Workload, template: PodTemplate
) -> Evaluation:
    """The pod that the controller will send, after the API server's admission. Raises Invalid."""
    outer = workload.metadata
    meta = replace(
        template.metadata,
        name=outer.name,
        namespace=outer.namespace,
        labels=kueue.inherited(outer.labels | template.owner.labels) | template.metadata.labels,
        owner_references=(Owner(kind=kind.kind, name=outer.name, controller=True),),
    )
    spec = template.spec
    if found := state.cluster.runtime_classes.get(spec.runtime_class_name or ""):
        spec = replace(
            spec,
            overhead=found.overhead.pod_fixed,
            node_selector=found.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + found.scheduling.tolerations,
        )
    if template.known is not Known.ALL:
        spec = replace(spec, tolerations=kueue.ANY_TOLERATIONS)
    return evaluate(state, Pod(meta, spec), owner=template.owner)


def _refused(template: PodTemplate, refusal: Refusal, new: Evaluation | None) -> Verdict:
    """A refusal that the rest of the pod could overturn is only a warning."""
    by_annotation = (
        isinstance(refusal, refusals.QueueNotFound) and refusal.key == keys.VOLCANO_QUEUE
    )
    if by_annotation and template.queue_field:
        refusal = replace(refusal, key=template.queue_field)
    if template.known is Known.ALL or (template.known is Known.PART and _lasts(refusal, new)):
        return Reject(named(template, refusal))
    warning = (
        "its pods will be refused, unless a runtime, patch or parameter changes this: "
        + words.say(refusal)
    )
    return Admit(warnings=_about(template, [warning]))


def _lasts(refusal: Refusal, new: Evaluation | None) -> bool:
    """Whether it holds with any further selector. One may name a type, in place of the default."""
    if isinstance(refusal, refusals.NoNodeFits | refusals.ExceedsCap):
        return not (new and new.conversion.default_types)
    # A container that is shown GPUs may yet be given one.
    shown = isinstance(refusal, refusals.Bypass) and refusal.how == "devices"
    return not shown and not isinstance(refusal, refusals.GpuTypeUnspecified)


def _about(template: PodTemplate, warnings: list[str]) -> tuple[str, ...]:
    prefix = f"template {quote(template.name)}: " if template.name else ""
    return tuple(prefix + warning for warning in warnings)


def _decimal_share(new: Evaluation) -> Refusal | None:
    for share in new.asked.gpus.shares:
        if share.style == decimal.STYLE:
            return InvalidRequest(
                f"container {quote(share.container.name)} asks for {share} as a decimal, which "
                "the API server refuses in a template. Write the annotation gpu-fraction on the "
                "template."
            )
    return None


def _scale_warnings(pods: int, pod: PodInfo) -> Iterator[str]:
    """Where the tightest cap cannot hold all of the template's pods."""
    least = {resource: pod.charge.least_each(resource) for resource in pod.charge.least}
    rooms = {
        c: c.ceiling // least[c.resource] for c in pod.account.path.holding if least[c.resource]
    }
    if not rooms or not pod.under_cap:
        return
    cap, room = min(rooms.items(), key=lambda each: each[1])
    if pods > room:
        yield (
            f"{pods} pods of this size need {cap.show(pods * least[cap.resource])}, more than "
            f"{wording.ceiling(cap)}: only {room} can run at a time."
        )


def _deadline_warnings(deadline: str, pod: PodInfo) -> Iterator[str]:
    """A job's deadline counts from its start, and not from when its pods get nodes."""
    waits = (cap for cap in pod.account.path.holding if cap.waits and pod.amount(cap))
    if deadline and pod.capped and (cap := next(waits, None)):
        yield (
            f"{deadline} runs while the pods wait for room in {wording.queue(cap.queue)}, so the "
            "job can fail before it starts. Allow for the wait, or set activeDeadlineSeconds in "
            "the pod's spec, where it counts from the pod's start."
        )
