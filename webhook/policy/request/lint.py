"""Warnings for near misses: keys that look like a request, and that nothing reads."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice

from webhook.policy.model import keys, spelling
from webhook.policy.model.cache import cached
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.model.requests import ContainerRequest, GpuRequest
from webhook.policy.model.value import quote
from webhook.policy.request.styles import hami, kai, nvfractions, volcano

# Looking for the closest key is slow, so only this many of each sort are looked at.
MAX_KEYS = 128
Keys = tuple[str, ...]

_CONSTRAINTS = (keys.GPU_TYPE, keys.GPU_MODE, keys.MIN_CUDA)
_REQUESTS = (*kai.KEYS, *_CONSTRAINTS, keys.GANG_SIZE, keys.GANG_TOPOLOGY, keys.PREEMPTIBLE)
_WRITTEN_BY_US = (keys.CONVERTED, keys.CHARGED_TO, keys.TERM, keys.VICTIMS, keys.CLAIM_TEMPLATES)
_ANNOTATIONS = (*_REQUESTS, *_WRITTEN_BY_US)
_LABELS = (keys.QUEUE, keys.GANG)
# The label by which KAI's first releases took a pod's queue.
_OLD_KAI_QUEUE = "runai/queue"
_RESOURCES = (*hami.NAMES, *volcano.NAMES, "nvidia.com/gpu.shared")
_QUEUE_SETTINGS = (
    keys.MAX_GPUS,
    keys.MAX_ACCELERATORS,
    keys.MAX_RESOURCES,
    keys.GROUP_AFFINITY,
    keys.DEFAULT_GPU_TYPE,
    keys.DEFAULT_QUEUE,
    keys.WHEN_FULL,
    keys.SCHEDULING,
    keys.DEPTH,
    keys.PRIORITY,
    keys.PARENT,
    keys.ENFORCEMENT,
    keys.NAMESPACES,
    keys.SPILL,
    keys.DESERVED,
    keys.GUARANTEED,
    keys.WEIGHT,
    keys.RECLAIM,
    keys.MIN_RUNTIME,
    keys.GROUP_LIMITS,
)
# Keys of other systems that are close to ours, and right as they are.
_FOREIGN = re.compile(
    r"gpu-(fraction|memory)\.limit|volcano\.sh/gpu-.*|[a-z.]+/vgpu-mode|kai\.scheduler/container\..*"
)
# A node's label -> the annotation that asks for it.
_NODE_LABELS = {
    "nvidia.com/gpu.product": keys.GPU_TYPE,
    "nvidia.com/gpu.family": keys.GPU_TYPE,
    "nvidia.com/gpu.memory": kai.MEMORY,
    "nvidia.com/gpu.replicas": kai.FRACTION,
    "nvidia.com/gpu.count": kai.DEVICES,
    "nvidia.com/gpu.mode": keys.GPU_MODE,
}


def _name(key: str) -> str:
    return key.rpartition("/")[2]


def _misspelt(key: str, known: Keys) -> str | None:
    """The known key that this one misspells, or spells with another prefix."""
    by_name = {_name(each): each for each in known}
    name = spelling.misspelt(_name(key), by_name, 0.88)
    return spelling.misspelt(key, known, 0.88) or (name and by_name[name])


def _hint(key: str, known: Keys) -> str:
    """For a key with our prefix: the one that it misspells or shortens, or else all of them."""
    by_name, written = {_name(each): each for each in known}, set(spelling.words(_name(key)))
    longer = [name for name in by_name if written.issubset(spelling.words(name))]
    meant = spelling.misspelt(_name(key), by_name, 0.8) or (len(longer) == 1 and longer[0])
    if meant:
        return f"Did you mean {by_name[meant]}?"
    ours = (_name(each) for each in known if each.startswith(keys.OURS))
    return f"Under {keys.OURS} the keys are {', '.join(ours)}."


def _is_request(key: str) -> bool:
    return key in _REQUESTS or bool(nvfractions.KEY.fullmatch(key))


def _node_label(key: str, where: str) -> str | None:
    right = keys.MIN_CUDA if key.startswith(keys.CUDA_PREFIXES) else _NODE_LABELS.get(key)
    return right and (
        f"{quote(key)} is a node's label, and asks for nothing as {where}. "
        f"Write the annotation {right}."
    )


def _annotation(key: str) -> str | None:
    if key in _ANNOTATIONS or _is_request(key) or _FOREIGN.fullmatch(key):
        return None
    if key in _LABELS or key == keys.KAI_QUEUE:
        return f"{key} is read as a label, not as an annotation. Move it to the labels."
    if key in _RESOURCES:
        return f"{key} is a resource, not an annotation. Move it to a container's limits."
    if key in _QUEUE_SETTINGS:
        return f"{key} is read on a queue, such as the Namespace, and not on a pod."
    if key.startswith(nvfractions.PREFIX) and key.endswith(nvfractions.EXTRAS):
        return None
    if match := re.match(r"nvidia\.com/containers?[._-]([a-z0-9-]+)[._]", key):
        right = nvfractions.key(match[1], "limit" if "limit" in key else "request")
        return f"the annotation {quote(key)} is not read. Did you mean {right}?"
    if key.startswith(keys.OURS):
        return f"the annotation {quote(key)} is not read. {_hint(key, _REQUESTS + _LABELS)}"
    if not re.search("gpu|cuda|fraction", key, re.IGNORECASE):
        return None
    meant = _misspelt(key, _REQUESTS + _LABELS)
    return _node_label(key, "an annotation") or (
        meant and f"the annotation {quote(key)} is not read. Did you mean {meant}?"
    )


def _label(key: str) -> str | None:
    if key in _LABELS or key == keys.ASKS_FOR:
        return None
    if _is_request(key) or key == keys.VOLCANO_QUEUE:
        return f"{key} is read as an annotation, not as a label. Move it to the annotations."
    if key.startswith(keys.OURS):
        return f"the label {quote(key)} is not read. {_hint(key, _LABELS + _REQUESTS)}"
    for right in kai.FRACTION, kai.MEMORY:
        if spelling.letters(key) == spelling.letters(right):
            return f"the label {quote(key)} is not read. Did you mean the annotation {right}?"
    return _node_label(key, "a pod's label")


def _resource(key: str) -> str | None:
    if key == "alpha.kubernetes.io/nvidia-gpu":
        return f"{key} was retired with Kubernetes 1.10, and gives no GPU. Write {keys.GPU}."
    if key in ("volcano.sh/gpu-number", "volcano.sh/gpu-memory"):
        return f"{key} is neither converted nor counted against GPU caps; {volcano.MEMORY} is."
    if keys.vendor_of(key) or key in (*_RESOURCES, hami.PRIORITY) or _FOREIGN.fullmatch(key):
        return None
    if "gpu" not in key.lower():
        return None
    if spelling.letters(key) == "nvidiacomgpumemory" and key not in _NODE_LABELS:
        right: str | None = hami.MEMORY
    elif _is_request(name := _name(key)):
        right = f"the annotation {name}"
    else:
        right = _misspelt(key, _RESOURCES) if key.startswith(("nvidia", "volcano")) else None
    return _node_label(key, "a resource") or (
        right and f"no node offers the resource {quote(key)}. Did you mean {right}?"
    )


@cached
def _near_misses(annotations: Keys, labels: Keys, resources: Keys) -> tuple[str, ...]:
    found = *map(_annotation, annotations), *map(_label, labels), *map(_resource, resources)
    if _OLD_KAI_QUEUE in labels and keys.KAI_QUEUE not in labels:
        found += (
            f"the label {_OLD_KAI_QUEUE} is not read, so the pod is not charged to that queue. "
            f"Write the label {keys.KAI_QUEUE}.",
        )
    return tuple(filter(None, found))


def pod_warnings(pod: Pod, containers: Iterable[ContainerRequest], gpus: GpuRequest) -> list[str]:
    annotations, spec = pod.metadata.annotations, pod.spec
    every = spec.containers + spec.init_containers
    limits = (name for each in every if each.resources for name in each.resources.limits)
    written = annotations, pod.metadata.labels, dict.fromkeys(limits)
    found = [*_near_misses(*(tuple(islice(each, MAX_KEYS)) for each in written))]
    size = annotations.get(keys.GANG_SIZE, keys.AUTO).strip()
    if size not in (keys.AUTO, "1") and keys.GANG not in pod.metadata.labels:
        found.append(
            f"{keys.GANG_SIZE} has no effect without the label {keys.GANG}, unless it is "
            f"{keys.AUTO}."
        )
    if gpus.claims and not (gpus.plain or gpus.shares or keys.CONVERTED in annotations):
        idle = [key for key in _CONSTRAINTS if key in annotations]
        found += [f"{key} has no effect on a claim. Write a selector in the claim." for key in idle]
    if not gpus:
        idle = [key for key in (*kai.KEYS[2:], *_CONSTRAINTS) if key in annotations]
        idle += [name for each in containers for name, _ in each.gpu if name in hami.NAMES[1:]]
        found += [f"{key} has no effect: the pod asks for no GPU." for key in idle]
    return found


def workload_warnings(kind: str, outer: Metadata, template: Metadata) -> list[str]:
    """Requests that were put on the workload itself. Kubernetes does not copy them to its pods."""
    misplaced = [key for key in outer.annotations if _is_request(key)]
    misplaced += [key for key in outer.labels if key in _LABELS or _is_request(key)]
    found = [
        f"{key} is on the {kind}, where nothing reads it. Move it to the pod template's metadata."
        for key in misplaced
        if key not in template.annotations and key not in template.labels
    ]
    if keys.KAI_QUEUE in outer.labels and keys.KAI_QUEUE not in template.labels:
        found.append(
            f"{keys.KAI_QUEUE} is on the {kind}, and gpugate reads it only on pods. "
            "Add it to the pod template's labels too."
        )
    return found


def queue_warnings(annotations: Mapping[str, str]) -> list[str]:
    return [
        f"the annotation {quote(key)} is not read on a queue. {_hint(key, _QUEUE_SETTINGS)}"
        for key in islice(filter(keys.is_queue_setting, annotations), MAX_KEYS)
        if key not in _QUEUE_SETTINGS
    ]
