"""Workloads are judged by their pod template, so that `kubectl apply` itself shows a refusal."""

from msgspec.structs import replace

from webhook.policy.admit.judge import Evaluation, judge, node_name_bypass, visible_devices
from webhook.policy.admit.mutate import mutate
from webhook.policy.admit.verdict import Verdict
from webhook.policy.messages import words
from webhook.policy.model.objects import ApiObject, Metadata, Owner, Pod, PodSpec
from webhook.policy.model.refusals import InvalidRequest
from webhook.policy.model.value import quote
from webhook.policy.request import lint
from webhook.policy.request.styles import decimal
from webhook.policy.state import State

# Kind -> the API groups in which it holds a pod template.
KINDS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Job", "CronJob"), "batch"),
    "ReplicationController": "",
}
_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


class Template(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class Rolling(ApiObject, frozen=True):
    max_unavailable: int | str = "25%"
    max_surge: int | str = "25%"


class Strategy(ApiObject, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: Rolling = Rolling()


class WorkloadSpec(ApiObject, frozen=True):
    template: Template | None = None
    job_template: "Workload | None" = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    strategy: Strategy = Strategy()


class Workload(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: WorkloadSpec = WorkloadSpec()

    @property
    def inner(self) -> WorkloadSpec:
        """A CronJob's Job, or the workload itself."""
        return self.spec.job_template.spec if self.spec.job_template else self.spec


def validate_workload(
    state: State, kind: str, workload: Workload, old: Workload | None = None
) -> Verdict:
    """Never mutated, and never refused for a full queue."""
    verdict = Verdict()
    meta, template = workload.metadata, workload.inner.template
    unchanged = old is not None and old.inner.template == template
    if (
        template is None
        or unchanged
        or meta.deletion_timestamp
        or state.ledger.exempt(meta.namespace)
    ):
        return verdict
    pod = _pod(state, kind, meta, template)
    verdict.warnings += lint.workload_warnings(kind, meta, template.metadata)
    judged = judge(state, pod, verdict)
    if judged is None:
        return verdict
    planned = judged.plan
    for share in planned.asked.shares:
        if share.style == decimal.STYLE:
            problem = (
                f"container {quote(share.container.name)} asks for {share} as a decimal, which "
                "the API server refuses in a template. Write the annotation gpu-fraction on the "
                "template."
            )
            return verdict.refuse(InvalidRequest(problem), enforced=True)
    if refusal := node_name_bypass(judged) or visible_devices(state, planned, verdict):
        return verdict.refuse(refusal, enforced=planned.account.enforced)
    verdict.warnings += mutate(state, pod).warnings
    verdict.warnings += _scale_warnings(kind, workload.inner, judged)
    if planned.asked.shares and _KUEUE_QUEUE in meta.labels | template.metadata.labels:
        verdict.warnings.append(
            "Kueue charges this template as it is written, so it does not see the share of a GPU "
            "that its pods are given. Cap it with gpugate.io/max-gpus."
        )
    verdict.warnings = list(dict.fromkeys(verdict.warnings))
    return verdict


def _pod(state: State, kind: str, outer: Metadata, template: Template) -> Pod:
    """The pod that the controller will send, after the API server's own admission."""
    meta = replace(
        template.metadata,
        name=outer.name,
        namespace=outer.namespace,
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
    return Pod(meta, spec)


def _scale_warnings(kind: str, spec: WorkloadSpec, judged: Evaluation) -> list[str]:
    path, least = judged.plan.account.path, judged.price.least
    counts = [n for n in (spec.replicas, spec.parallelism) if n is not None] or [1]
    pods = min(counts + ([spec.completions] if spec.completions else []))
    limits = [(path.caps[i].limit // least[i], i) for i in path.holding if least[i]]
    if not limits or not judged.capped:
        return []
    room, i = min(limits)
    cap = path.caps[i]
    named = f"{cap.name} {cap.show(cap.limit)} of {words.queue(cap.queue)}"
    found = []
    if pods > room:
        found.append(
            f"{pods} pods of this size need {cap.show(pods * least[i])}, more than {named}: "
            f"only {room} can run at a time."
        )
    if kind == "Deployment" and pods and room <= pods - _unavailable(spec.strategy, pods):
        found.append(
            f"a rolling update will stall: {named} leaves no room for one more pod, and the "
            "strategy lets no old pod go first. Raise maxUnavailable, or use Recreate."
        )
    return found


def _unavailable(strategy: Strategy, pods: int) -> int:
    allowed = strategy.rolling_update.max_unavailable
    if strategy.type != "RollingUpdate":
        return pods
    if isinstance(allowed, str):
        digits = allowed.removesuffix("%")
        allowed = pods * int(digits) // 100 if digits.isdecimal() and len(digits) < 4 else 0
    # With no surge either, Kubernetes lets one pod go.
    return max(allowed, 1) if strategy.rolling_update.max_surge in (0, "0%") else allowed
