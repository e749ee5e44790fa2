"""Workloads are judged by their pod template, so that `kubectl apply` itself shows a refusal."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from webhook.policy.admit import checks
from webhook.policy.admit.evaluate import Evaluation, evaluate
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.rollout import Rollout, Strategy, stall_warning
from webhook.policy.admit.verdict import Admit, Reject, Verdict, as_enforced, invalid
from webhook.policy.messages import words
from webhook.policy.model.objects import ApiObject, Metadata, Owner, Pod, PodSpec
from webhook.policy.model.refusals import InvalidRequest
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import kueue, lint
from webhook.policy.request.styles import decimal
from webhook.policy.state import State

# Kind -> the API groups in which it holds a pod template.
KINDS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Job", "CronJob"), "batch"),
    "ReplicationController": "",
}


class Template(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class WorkloadSpec(ApiObject, frozen=True):
    template: Template | None = None
    job_template: "Workload | None" = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    strategy: Strategy = Strategy()


class WorkloadStatus(ApiObject, frozen=True):
    replicas: int = 0


class Workload(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def inner(self) -> WorkloadSpec:
        """A CronJob's Job, or the workload itself."""
        return self.spec.job_template.spec if self.spec.job_template else self.spec

    @property
    def owner(self) -> Metadata:
        """The object by whose labels KAI picks a queue. For a CronJob, that is its Job."""
        return self.spec.job_template.metadata if self.spec.job_template else self.metadata


def validate_workload(
    state: State,
    kind: str,
    workload: Workload,
    old: Workload | None = None,
    planned: Snapshot | None = None,
) -> Verdict:
    """A workload is never mutated, and never refused for a full queue.

    `planned` is what the workloads before it in a file will use.
    """
    meta, template = workload.metadata, workload.inner.template
    unchanged = old is not None and old.inner.template == template
    if template is None or unchanged or meta.deletion_timestamp or state.exempt(meta.namespace):
        return Admit()
    misplaced = lint.workload_warnings(kind, meta, template.metadata)
    enforced = state.enforced(meta.namespace)
    try:
        new = _evaluate(state, kind, workload, template)
    except Invalid as error:
        return invalid(error, enforced).warned(*misplaced)
    queue, never = str(new.info.account.path.queue.id), checks.never_runs(state, new)
    warnings = (*misplaced, *checks.warnings(state, new, could_run=not never))
    if not never and (problem := _decimal_share(new)):
        return Reject(problem, warnings, queue=queue)  # The API server would, in warn mode too.
    if refusal := never or checks.names_its_node(new) or checks.sees_gpus(state, new):
        return as_enforced(Reject(refusal, warnings, queue=queue), enforced)
    warnings += (*mutate(state, new.pod).warnings, *_scale_warnings(workload.inner, new.info))
    if kind == "Deployment":
        stall = stall_warning(state.ledger, _rollout(state, workload, old, new.info), planned)
        warnings += (stall,) if stall else ()
    if new.asked.gpus.shares and kueue.QUEUE in new.pod.metadata.labels:
        warnings += (
            "Kueue charges this template as it is written, so it does not see the share of a GPU "
            "that its pods are given. Cap it with gpugate.io/max-gpus.",
        )
    return Admit(queue=queue).warned(*warnings)


def _decimal_share(new: Evaluation) -> InvalidRequest | None:
    for share in new.asked.gpus.shares:
        if share.style == decimal.STYLE:
            return InvalidRequest(
                f"container {quote(share.container.name)} asks for {share} as a decimal, which "
                "the API server refuses in a template. Write the annotation gpu-fraction on the "
                "template."
            )
    return None


def _evaluate(state: State, kind: str, workload: Workload, template: Template) -> Evaluation:
    """Evaluate the pod that the controller will send, after the API server's own admission."""
    outer = workload.metadata
    meta = replace(
        template.metadata,
        name=outer.name,
        namespace=outer.namespace,
        labels=kueue.inherited(outer.labels | workload.owner.labels) | template.metadata.labels,
        owner_references=(Owner(kind, outer.name, True),),
    )
    spec = template.spec
    if found := state.cluster.runtime_classes.get(spec.runtime_class_name or ""):
        spec = replace(
            spec,
            overhead=found.overhead.pod_fixed,
            node_selector=found.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + found.scheduling.tolerations,
        )
    return evaluate(state, Pod(meta, spec), owner=workload.owner)


def _scale_warnings(spec: WorkloadSpec, pod: PodInfo) -> Iterator[str]:
    """Where the tightest cap cannot hold all of the workload's pods."""
    least = pod.charge.least
    counts = [n for n in (spec.replicas, spec.parallelism) if n is not None] or [1]
    pods = min(counts + ([spec.completions] if spec.completions else []))
    rooms = {c: c.limit // least[c.resource] for c in pod.account.path.holding if least[c.resource]}
    if not rooms or not pod.under_cap:
        return
    cap, room = min(rooms.items(), key=lambda each: each[1])
    named = f"{cap.name} {cap.show(cap.limit)} of {words.queue(cap.queue)}"
    if pods > room:
        yield (
            f"{pods} pods of this size need {cap.show(pods * least[cap.resource])}, more than "
            f"{named}: only {room} can run at a time."
        )


def _rollout(state: State, workload: Workload, old: Workload | None, new: PodInfo) -> Rollout:
    """The update that is being applied; or for a new Deployment, one to pods of the same size."""
    now, before = old or workload, new
    if old and old.spec.template:
        with suppress(Invalid):
            before = _evaluate(state, "Deployment", old, old.spec.template).info
    pods, existing = (1 if n is None else n for n in (workload.spec.replicas, now.spec.replicas))
    # A file has no uid, and does not tell whether the Deployment runs already. It may well.
    if now.metadata.uid:
        existing = min(existing, now.status.replicas)
    return Rollout(before, new, pods - workload.spec.strategy.unavailable(pods), existing)
