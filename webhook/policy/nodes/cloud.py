"""The accelerator type of a node without GFD, from the labels of its cloud or its vendor."""

import re
from collections.abc import Mapping

from webhook.policy.model import keys
from webhook.policy.model.gputype import NVIDIA, GpuType
from webhook.policy.model.quantity import label_number

GKE_TYPE = "cloud.google.com/gke-accelerator"
GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

# Labels whose value names the model, by vendor. The first that a node has is used.
TYPE_LABELS = {
    "nvidia": (
        GKE_TYPE,
        "karpenter.k8s.aws/instance-gpu-name",
        "eks.amazonaws.com/instance-gpu-name",
        "karpenter.azure.com/sku-gpu-name",
        "k8s.amazonaws.com/accelerator",
    ),
    "amd": (
        "amd.com/gpu.product-name",
        "beta.amd.com/gpu.product-name",
        "karpenter.azure.com/sku-gpu-name",
    ),
    "google": ("cloud.google.com/gke-tpu-accelerator",),
    "aws": (
        "karpenter.k8s.aws/instance-accelerator-name",
        "eks.amazonaws.com/instance-accelerator-name",
    ),
    "habana": ("habana.ai/product.name",),
}
ALL_TYPE_LABELS = frozenset(key for labels in TYPE_LABELS.values() for key in labels)
# Every label by which a pod can select a type of accelerator.
TYPE_KEYS = frozenset({keys.PRODUCT, INSTANCE_TYPE, *ALL_TYPE_LABELS})
MEMORY_LABELS = ("karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory")
COUNT_LABELS = (
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
    "cloud.google.com/gke-accelerator-count",
)
_MAKER_LABELS = (
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
    "karpenter.azure.com/sku-gpu-manufacturer",
    "kubernetes.azure.com/accelerator",
)
_NVIDIA_PRESENT = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
)
# Every label that is read here, or by those who use this module's names.
LABELS = ALL_TYPE_LABELS.union(
    (GKE_SHARING, GKE_CLIENTS, GKE_PARTITION, INSTANCE_TYPE),
    MEMORY_LABELS,
    COUNT_LABELS,
    _MAKER_LABELS,
    _NVIDIA_PRESENT,
)

# Instance type -> model, for AWS's families and then Azure's sizes.
_INSTANCES = {
    "nvidia": {
        r"p2\..*": "K80",
        r"p3\..*": "V100-16GB",
        r"p3dn\..*": "V100-32GB",
        r"p4d\..*": "A100-40GB",
        r"p4de\..*": "A100-80GB",
        r"p5\..*": "H100-80GB",
        r"p5en?\..*": "H200",
        r"p6e?-(g?b[0-9]+)\..*": r"\1",
        r"g3s?\..*": "M60",
        r"g4dn\..*": "T4",
        r"g5\..*": "A10G",
        r"g5g\..*": "T4G",
        r"gr?6\..*": "L4",
        r"g6e\..*": "L40S",
        r"standard_nd96asr_v4": "A100-40GB",
        r"standard_n.*_a100_v4": "A100-80GB",
        r"standard_n.*_(t4|a10|h100|h200|gb200|gb300)_v[0-9]+": r"\1",
        r"standard_nc[0-9]+r?s_v3|standard_nd40rs_v2": "V100",
        r"standard_nc[0-9]+r?s_v2": "P100",
        r"standard_nv[0-9]+s_v3": "M60",
    },
    "amd": {r"standard_n.*_(mi[0-9]+x?|v[0-9]{3})_v[0-9]+": r"\1", r"g4ad\..*": "Radeon-V520"},
    "aws": {
        r"inf1\..*": "inf1-inferentia",
        r"inf([2-9])\..*": r"inf\1-inferentia\1",
        r"trn1n?\..*": "trn1-trainium",
        r"trn([2-9])u?\..*": r"trn\1-trainium\1",
    },
    "habana": {r"dl1\..*": "gaudi"},
}
# GKE leaves out the size of its first A100.
_FULL_NAMES = {"nvidia-tesla-a100": "nvidia-tesla-a100-40gb"}


def model(labels: Mapping[str, str], vendor: str) -> tuple[str, str] | None:
    """The label that tells a node's model, and the model."""
    for key in TYPE_LABELS[vendor]:
        if value := labels.get(key):
            return key, _FULL_NAMES.get(value, value)
    if instance := labels.get(INSTANCE_TYPE, "").lower():
        for pattern, name in _INSTANCES.get(vendor, {}).items():
            if match := re.fullmatch(pattern, instance):
                return INSTANCE_TYPE, match.expand(name).upper()
    return None


def card_count(labels: Mapping[str, str]) -> int | None:
    return next(filter(None, map(label_number, map(labels.get, COUNT_LABELS))), None)


def expects_nvidia(labels: Mapping[str, str]) -> bool:
    """Whether a node that advertises no GPU yet is going to."""
    makers = {labels[key].lower() for key in _MAKER_LABELS if key in labels}
    if makers:
        return "nvidia" in makers
    present = any(labels.get(key) == "true" for key in _NVIDIA_PRESENT)
    return present or bool(model(labels, "nvidia"))


def spellings(words: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """The usual label values of a type that no known node has. It cannot be complete."""
    upper, lower = "-".join(words).upper(), "-".join(words)
    named = GpuType(NVIDIA, words)
    products = dict.fromkeys((upper, *filter(named.could_cover, _PRODUCTS)))
    names = [f"{maker}-{product}" for maker in ("NVIDIA", "Tesla") for product in products]
    found = {
        "nvidia.com/gpu.product": (*names, *(f"{name}-SHARED" for name in names)),
        GKE_TYPE: tuple(f"nvidia-{p}" for p in (lower, f"tesla-{lower}", f"{lower}-80gb")),
        **dict.fromkeys(TYPE_LABELS["nvidia"][1:3], (lower,)),
    }
    return {key: tuple(v for v in values if len(v) <= 63) for key, values in found.items()}


# Products whose names hold more than the model.
_PRODUCTS = (
    *("V100-SXM2-16GB", "V100-SXM2-32GB", "V100-PCIE-16GB", "V100-PCIE-32GB"),
    *("A100-SXM4-40GB", "A100-SXM4-80GB", "A100-PCIE-40GB", "A100-80GB-PCIe"),
    *("H100-80GB-HBM3", "H100-PCIe", "H100-NVL", "H200-NVL"),
)
