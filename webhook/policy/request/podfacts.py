"""Facts about a pod that both admission and the state need."""

from webhook.policy.model import keys
from webhook.policy.model.cache import shared
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Container, Metadata, Named, Pod
from webhook.policy.model.requests import GpuRequest, Invalid
from webhook.policy.request import reading, resources, scheduling
from webhook.policy.request.scheduling import NodeConstraints, PodRequest
from webhook.policy.request.values import count, read_value

VOLCANO_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_NOT_BEFORE_OURS = (keys.GATE, VOLCANO_GATE)


def gated(pod: Pod) -> bool:
    return Named(keys.GATE) in pod.spec.scheduling_gates


def held_by_others(pod: Pod) -> list[str]:
    """The gates to be lifted before ours. Volcano's is lifted after ours, so it is left out."""
    return [gate.name for gate in pod.spec.scheduling_gates if gate.name not in _NOT_BEFORE_OURS]


def controller(meta: Metadata) -> str | None:
    """The kind of the object that made the pod."""
    return next((o.kind for o in meta.owner_references if o.controller is not False), None)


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


def gang(meta: Metadata) -> tuple[str, int] | None:
    """The name and size of the gang that our label and annotation declare. Raises Invalid."""
    name = meta.labels.get(keys.GANG)
    if not name:
        return None
    if keys.GANG_SIZE not in meta.annotations:
        raise Invalid(
            f"the pod has the label {keys.GANG}, but no annotation {keys.GANG_SIZE}. "
            "Add it, with the number of pods that must start together."
        )
    return name, read_value(keys.GANG_SIZE, meta.annotations[keys.GANG_SIZE], count)


def request(pod: Pod, config: Config) -> PodRequest:
    """The pod as it stands, read as its scheduler reads it. Raises Invalid."""
    containers, requests = resources.split(pod)
    written = reading.gpu_annotations(pod.metadata.annotations)
    gpus = reading.scheduled(containers, written, config.mode, pod.spec.scheduler_name)
    # A bound pod's selectors no longer matter, and most pods are bound.
    constraints = NodeConstraints() if pod.spec.node_name else shared(scheduling.of(pod.spec))
    return shared(PodRequest(gpus, requests, constraints))
