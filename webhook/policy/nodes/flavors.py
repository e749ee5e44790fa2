"""Read a node's flavor and size from its labels, taints and status."""

from collections.abc import Mapping

from webhook.policy.model import keys, quantity
from webhook.policy.model.cache import cached
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Node, Taint
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import SIZED, UNLIMITED, Amounts, Size, Written
from webhook.policy.nodes import cards, cloud, offers

# Taints that Kubernetes, an autoscaler or a starting agent sets and later removes.
_TEMPORARY_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
    "readiness.k8s.io/",
)
_TEMPORARY_SUFFIXES = ("not-ready", "/uninitialized")
_DESCRIBING = ("product", "memory", "replicas", "sharing-strategy", "count", "slices.gi")
_NODE_WIDE = (
    keys.PRODUCT,
    keys.MODE,
    *(f"{prefix}.{part}" for prefix in keys.CUDA_PREFIXES for part in ("major", "minor")),
    cloud.GKE_SHARING,
    cloud.GKE_CLIENTS,
    cloud.GKE_PARTITION,
    *cloud.MEMORY_LABELS,
)


def flavor_of(node: Node, *, stale: bool = False, memory_factor: int = 1) -> Flavor:
    """A node's flavor. Only the fields that matter are passed on, so a pool shares one result."""
    meta = node.metadata
    return _flavor(
        tuple(label for label in meta.labels.items() if _describes(label[0])),
        cards.notes(meta.annotations),
        tuple(item for item in node.status.capacity.items() if "/" in item[0]),
        node.spec.taints,
        stale,
        memory_factor,
    )


def _describes(key: str) -> bool:
    gfd = key.startswith("nvidia.com/") and key != keys.TIMESTAMP
    return gfd or key in (keys.GROUP, keys.LOST) or key in cloud.LABELS


@cached
def _flavor(
    written: Written,
    notes: Written,
    capacity: Written,
    taints: tuple[Taint, ...],
    stale: bool,
    memory_factor: int,
) -> Flavor:
    labels = dict(written)
    found = offers.read(labels, dict(notes), dict(capacity), memory_factor)
    describing = {keys.GROUP, *(_NODE_WIDE if found else ())}
    for offer in found:
        describing.update(f"{offer.prefix}.{suffix}" for suffix in _DESCRIBING)
        describing.add(offer.type_label or keys.GROUP)
        if f"{offer.prefix}.count" not in labels:
            describing.update(cloud.COUNT_LABELS)
    blocking = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
    gpu_taints = {t for t in blocking if keys.vendor_of(t.key) or t.key == keys.VGPU}
    mode = labels.get(keys.MODE)
    return Flavor(
        found,
        tuple(sorted((key, labels[key]) for key in describing if key in labels)),
        labels.get(keys.GROUP),
        mode if found and mode in ("graphics", "compute") else None,
        _cuda(labels) if found else None,
        tuple(sorted(t for t in blocking if t not in gpu_taints and not _temporary(t))),
        tuple(sorted(gpu_taints)),
        stale and bool(found),
    )


def _temporary(taint: Taint) -> bool:
    return taint.key.startswith(_TEMPORARY_PREFIXES) or taint.key.endswith(_TEMPORARY_SUFFIXES)


def cuda_prefix(labels: Mapping[str, str]) -> str | None:
    """The family of labels that gives this node's CUDA version."""
    for prefix in keys.CUDA_PREFIXES:
        major = quantity.label_number(labels.get(f"{prefix}.major"))
        if major and quantity.label_number(labels.get(f"{prefix}.minor")) is not None:
            return prefix
    return None


def _cuda(labels: Mapping[str, str]) -> tuple[int, int] | None:
    prefix = cuda_prefix(labels)
    return (int(labels[f"{prefix}.major"]), int(labels[f"{prefix}.minor"])) if prefix else None


def size(node: Node) -> Size:
    """CPU, memory and storage. What the node does not report cannot rule a pod out."""
    reported = node.status.capacity | node.status.allocatable
    cpu, memory, storage = (_milli(reported.get(name, "0")) or UNLIMITED for name in SIZED)
    return cpu, memory, storage


def passing_taints(node: Node) -> tuple[Taint, ...]:
    """The taints that keep pods off a node for now, and make none infeasible."""
    blocking = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    return tuple({taint for taint in blocking if _temporary(taint) or keys.vendor_of(taint.key)})


def other_resources(node: Node) -> Amounts:
    """A snapshot that was written by hand may give only the capacity."""
    allocatable = (node.status.allocatable or node.status.capacity).items()
    return tuple((name, max(0, _milli(text))) for name, text in allocatable if name not in SIZED)


def _milli(text: str) -> int:
    try:
        return quantity.milli(text)
    except BadValue:
        return 0
