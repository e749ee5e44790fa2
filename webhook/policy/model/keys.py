"""Labels, annotations and resource names that more than one module reads."""

OURS = "gpugate.io/"
GATE = "gpugate.io/queue"

# On pods.
QUEUE = "gpugate.io/queue"
GANG = "gpugate.io/gang"
GANG_SIZE = "gpugate.io/gang-size"
GANG_TOPOLOGY = "gpugate.io/gang-topology"
# The values of GANG_SIZE that are no number: the one that users write, and the one that we do.
AUTO, BY_DEFAULT = "auto", "default"
GPU_TYPE = "gpugate.io/gpu-type"
GPU_MODE = "gpugate.io/gpu-mode"
MIN_CUDA = "gpugate.io/min-cuda"
CONVERTED = "gpugate.io/converted"
CHARGED_TO = "gpugate.io/charged-to"
TERM = "gpugate.io/term"
PREEMPTIBLE = "gpugate.io/preemptible"
VICTIMS = "gpugate.io/victims"
CLAIM_TEMPLATES = "gpugate.io/claim-templates"
# The label by which the API server selects our later webhooks without reading the pod.
ASKS_FOR = "gpugate.io/asks-for"
KAI_QUEUE = "kai.scheduler/queue"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
POD_GROUP = "scheduling.k8s.io/group-name"
MIRROR = "kubernetes.io/config.mirror"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"

# On claims: the finalizer that keeps one from being replaced between its pod's release and binding.
CHARGED = "gpugate.io/charged"

# On queues.
MAX_GPUS = "gpugate.io/max-gpus"
MAX_ACCELERATORS = "gpugate.io/max-accelerators"
MAX_RESOURCES = "gpugate.io/max-resources"
GROUP_LIMITS = "volcano.sh/nodegroup-resource-limits"
GROUP_AFFINITY = "gpugate.io/nodegroup-affinity"
DEFAULT_GPU_TYPE = "gpugate.io/default-gpu-type"
DEFAULT_QUEUE = "gpugate.io/default-queue"
WHEN_FULL = "gpugate.io/when-full"
SCHEDULING = "gpugate.io/scheduling"
DEPTH = "gpugate.io/depth"
PRIORITY = "gpugate.io/priority"
PARENT = "gpugate.io/parent"
ENFORCEMENT = "gpugate.io/enforcement"
NAMESPACES = "gpugate.io/namespaces"
SPILL = "gpugate.io/spill"
DESERVED = "gpugate.io/deserved"
GUARANTEED = "gpugate.io/guaranteed"
WEIGHT = "gpugate.io/weight"
RECLAIM = "gpugate.io/reclaim"
MIN_RUNTIME = "gpugate.io/min-runtime"

# A label on Namespaces: which requests for their pods without GPUs the API server keeps from us.
SKIP_CPU_PODS = "gpugate.io/skip-cpu-pods"

# On nodes.
HOSTNAME = "kubernetes.io/hostname"
GROUP = "volcano.sh/nodegroup-name"
PRODUCT = "nvidia.com/gpu.product"
MODE = "nvidia.com/gpu.mode"
TIMESTAMP = "nvidia.com/gfd.timestamp"
CUDA_PREFIXES = ("nvidia.com/cuda.runtime-version", "nvidia.com/cuda.runtime")
CARDS = "gpugate.io/cards"
LOST = "gpugate.io/gpu.lost"
HAMI_REGISTER = "hami.io/node-nvidia-register"
VOLCANO_REGISTER = "volcano.sh/node-vgpu-register"

GPU = "nvidia.com/gpu"
MIG = "nvidia.com/mig-"
VGPU = "volcano.sh/vgpu-number"
# AWS's plugin advertises the same chips under all of these names.
NEURON = "aws.amazon.com/neuron"
NEURON_DEVICE = "aws.amazon.com/neurondevice"
NEURON_CORE = "aws.amazon.com/neuroncore"
OTHER_VENDORS = {
    "amd.com/gpu": "amd",
    "google.com/tpu": "google",
    NEURON: "aws",
    NEURON_DEVICE: "aws",
    NEURON_CORE: "aws",
    "habana.ai/gaudi": "habana",
}

DEFAULT_SCHEDULER = "default-scheduler"
KAI_SCHEDULER = "kai-scheduler"
HAMI_SCHEDULER = "hami-scheduler"
VOLCANO_SCHEDULER = "volcano"


def vendor_of(resource: str) -> str | None:
    """The vendor, if the resource counts accelerators that a device plugin hands out."""
    if resource in (GPU, "nvidia.com/gpu.shared") or resource.startswith(MIG):
        return "nvidia"
    return OTHER_VENDORS.get(resource)


def is_queue_setting(key: str) -> bool:
    return key.startswith(OURS) or key == GROUP_LIMITS
