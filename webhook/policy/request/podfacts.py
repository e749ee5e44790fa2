"""Facts about a pod that both admission and the state need."""

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.cache import shared
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Container, Metadata, Named, Owner, Pod, PodSpec
from webhook.policy.model.requests import GpuRequest
from webhook.policy.request import reading, resources, scheduling
from webhook.policy.request.scheduling import NodeConstraints, PodRequest

VOLCANO_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_NOT_BEFORE_OURS = (keys.GATE, VOLCANO_GATE)


def gated(pod: Pod) -> bool:
    return Named(keys.GATE) in pod.spec.scheduling_gates


def held_by_others(pod: Pod) -> list[str]:
    """The gates to be lifted before ours. Volcano's is lifted after ours, so it is left out."""
    return [gate.name for gate in pod.spec.scheduling_gates if gate.name not in _NOT_BEFORE_OURS]


def owner(meta: Metadata) -> Owner | None:
    """The object that made this one."""
    for each in meta.owner_references:
        if each.controller is not False:
            return each
    return None


def controller(meta: Metadata) -> str | None:
    """The kind of the object that made the pod."""
    return found.kind if (found := owner(meta)) else None


def never_held(meta: Metadata, gpus: GpuRequest) -> bool:
    """A DaemonSet's pod without a GPU must run on every node, so it is charged but never held."""
    return not gpus and controller(meta) == "DaemonSet"


def shows_gpus(container: Container) -> bool:
    """Whether its environment tells NVIDIA's runtime to show it GPUs. The last entry wins."""
    for variable in reversed(container.env):
        if variable.name == keys.VISIBLE_DEVICES:
            return variable.value_from is not None or variable.value not in ("", "void", "none")
    return False


def finished(pod: Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def scheduled_at(pod: Pod) -> str:
    """When the scheduler bound the pod, or first called it unschedulable. Empty if neither."""
    for condition in pod.status.conditions:
        decided = condition.status == "True" or condition.reason == "Unschedulable"
        if condition.type == "PodScheduled" and decided:
            return condition.last_transition_time or pod.metadata.creation_timestamp or ""
    # The scheduler that it names may not exist, and would then never say so.
    silent = pod.spec.scheduler_name not in ("", keys.DEFAULT_SCHEDULER)
    return (
        (pod.metadata.creation_timestamp or "") if silent and not pod.spec.scheduling_gates else ""
    )


def started(pod: Pod) -> str:
    """When its kubelet took it. Until then, when the scheduler decided on it."""
    return pod.status.start_time or scheduled_at(pod) or pod.metadata.creation_timestamp or ""


def victims(meta: Metadata) -> tuple[str, ...] | None:
    """The uids that the releaser has recorded with the pod's claim. None if it has no claim."""
    written = meta.annotations.get(keys.VICTIMS)
    return None if written is None else tuple(written.split())


def ranked(request: PodRequest, spec: PodSpec, scheduler: str) -> PodRequest:
    """The request with the pod's priority, and whether the default scheduler serves it."""
    default = scheduler in ("", keys.DEFAULT_SCHEDULER)
    if default and not spec.priority and spec.preemption_policy != "Never":
        return request
    preempts = spec.preemption_policy != "Never"
    return replace(
        request, priority=spec.priority or 0, preempts=preempts, default_scheduler=default
    )


def request(pod: Pod, config: Config) -> PodRequest:
    """The pod as it stands, read as its scheduler reads it. Raises Invalid."""
    containers, requests = resources.split(pod)
    written = reading.gpu_annotations(pod.metadata.annotations)
    gpus = reading.scheduled(containers, written, config.mode, pod.spec.scheduler_name)
    # Most pods are bound, and then their selectors matter only for a gang member's replacement.
    constraints = NodeConstraints()
    if not pod.spec.node_name or keys.GANG in pod.metadata.labels:
        constraints = shared(replace(scheduling.of(pod.spec), node_name=""))
    found = PodRequest(gpus, requests, constraints)
    return shared(ranked(found, pod.spec, pod.spec.scheduler_name))
