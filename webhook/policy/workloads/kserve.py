"""The pods of KServe's InferenceService and LLMInferenceService."""

from collections.abc import Iterator

from webhook.policy.workloads import drafts
from webhook.policy.workloads.drafts import Draft, Known
from webhook.policy.workloads.fields import Field

_CONTAINER = "kserve-container"
# Each of these fields is a container written inline, which a ServingRuntime completes.
_SERVERS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx", "huggingface"),
    *("pmml", "lightgbm", "paddle", "art"),
)


def component(part: Field, root: Field) -> Iterator[Draft]:
    """A predictor, transformer or explainer: a PodSpec with further fields among its own."""
    name = part.path.removeprefix("spec.")
    meta = drafts.without(drafts.metadata(root.at("metadata"), part), "kubectl.kubernetes.io/last-")
    servers = [server.map() for key in _SERVERS for server in part.each(key)]
    containers = [server | {"name": _CONTAINER} for server in servers[:1]]
    containers += [{"name": _CONTAINER} | each.map() for each in part.each("containers.*")]
    known, workers = Known.PART if servers else Known.ALL, part.at("workerSpec")
    if workers.value is not None:
        # KServe then works out the GPUs of both from the model's parallelism.
        known = Known.NOTHING_SURE
    spec = part._replace(value=part.map() | {"containers": containers})
    yield Draft(name, meta, spec, part.at("minReplicas").number(1), known, through_built_in=True)
    if workers.value is not None:
        yield Draft("workerSpec", meta, workers, known=known, through_built_in=True)


def llm_pods(part: Field, _: Field) -> Iterator[Draft]:
    """Bare PodSpecs, which KServe lays over its presets. Without one, the preset is the pod."""
    meta, replicas = drafts.metadata(part), part.at("replicas").number(1)
    for spec in part.at("template"), *part.each("worker"):
        yield Draft(spec.path, meta, spec, replicas, Known.PART, through_built_in=True)
