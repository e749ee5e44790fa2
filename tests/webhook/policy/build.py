"""Builders of Kubernetes objects. Each starts from a valid one; a case says what matters."""

import copy
import json
from typing import Any

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
SHARED = "nvidia.com/gpu.shared"
GPUMEM = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
VGPU = "volcano.sh/vgpu-number"
VMEM = "volcano.sh/vgpu-memory"
VPERCENT = "volcano.sh/vgpu-memory-percentage"
VCORES = "volcano.sh/vgpu-cores"
TYPE = "gpugate.io/gpu-type"
MODE = "gpugate.io/gpu-mode"
CUDA = "gpugate.io/min-cuda"
CONVERTED = "gpugate.io/converted"
GATE = "gpugate.io/queue"
GROUP = "volcano.sh/nodegroup-name"
PRODUCT = "nvidia.com/gpu.product"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
KAI_MODES = ("NonMemoryEnforced", "HamiCore", "NvFractions")
SHARING_MODES = ("DevicePlugin", *KAI_MODES, "Hami", "VolcanoVgpu")

CARDS = {
    "t4": ("Tesla-T4", 15360),
    "l4": ("NVIDIA-L4", 23034),
    "a10g": ("NVIDIA-A10G", 23028),
    "l40s": ("NVIDIA-L40S", 46068),
    "rtx": ("NVIDIA-GeForce-RTX-4090", 24564),
    "a30": ("NVIDIA-A30", 24576),
    "a100": ("NVIDIA-A100-SXM4-40GB", 40960),
    "a100-80": ("NVIDIA-A100-SXM4-80GB", 81920),
    "h100": ("NVIDIA-H100-80GB-HBM3", 81559),
    "h200": ("NVIDIA-H200", 143771),
    "gh200": ("NVIDIA-GH200-480GB", 97871),
    "pro6000": ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", 97887),
    "gb10": ("NVIDIA-GB10", None),
}
# Cards that only the cases of partitions use.
MIG_CARDS = {
    "b200": ("NVIDIA-B200", 183359),
    "gb200": ("NVIDIA-GB200", 193536),
    "h100-nvl": ("NVIDIA-H100-NVL", 95830),
    "pro4500": ("NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition", 32623),
    "unheard-of": ("NVIDIA-X900", 143771),
}
PARTITION_MIB = {
    "1g.5gb": 4864,
    "2g.10gb": 9984,
    "3g.20gb": 20096,
    "4g.20gb": 20096,
    "7g.40gb": 40320,
    "1g.10gb": 9984,
    "1g.20gb": 20096,
    "3g.40gb": 40320,
    "1g.6gb": 5952,
    "2g.12gb": 12032,
    "1g.24gb": 24192,
    "1g.18gb": 16384,
    "3g.71gb": 71424,
    "3g.48gb": 47616,
    "3g.90gb": 91136,
    "3g.95gb": 95744,
    "1g.16gb": 16032,
    "1g.12gb": 11008,
}


def texts(values: Json | None) -> dict[str, str]:
    """None removes a key."""
    return {key: str(value) for key, value in (values or {}).items() if value is not None}


def node(name, labels=None, capacity=None, *, annotations=None, allocatable=None, **spec) -> Json:
    capacity = {"cpu": 64, "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": 110} | (
        capacity or {}
    )
    ready = spec.pop("ready", "True")
    conditions = [{"type": "Ready", "status": ready}, *spec.pop("conditions", ())]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": texts({"kubernetes.io/hostname": name} | (labels or {})),
            "annotations": annotations or {},
        },
        "spec": spec,
        "status": {
            "capacity": texts(capacity),
            "allocatable": texts(capacity | (allocatable or {})),
            "conditions": conditions,
        },
    }


def gfd(values: Json) -> Json:
    return {f"nvidia.com/{key}": value for key, value in values.items()}


def cuda(major, minor, prefix="cuda.runtime-version") -> Json:
    return gfd({f"{prefix}.major": major, f"{prefix}.minor": minor})


def whole(card, count=4, name=None, *, labels=None, capacity=None, **more) -> Json:
    product, memory = (CARDS | MIG_CARDS)[card]
    own = {
        "gpu.product": product,
        "gpu.memory": memory,
        "gpu.count": count,
        "gpu.replicas": 1,
        "gpu.sharing-strategy": "none",
        "gpu.mode": "graphics" if card == "rtx" else "compute",
        "gfd.timestamp": 1700000000,
    }
    labels = gfd(own) | cuda(12, 8) | (labels or {})
    return node(name or card, labels, {GPU: count} | (capacity or {}), **more)


def sliced(card, count, replicas, name=None, *, how="time-slicing", renamed=False, **more) -> Json:
    own = {"gpu.replicas": replicas, "gpu.sharing-strategy": how}
    if not renamed:
        own["gpu.product"] = CARDS[card][0] + "-SHARED"
    units = {GPU: 0, SHARED: count * replicas} if renamed else {GPU: count * replicas}
    labels, capacity = gfd(own) | more.pop("labels", {}), units | more.pop("capacity", {})
    return whole(card, count, name or f"{card}-sliced", labels=labels, capacity=capacity, **more)


def mig(profile: str) -> str:
    return f"nvidia.com/mig-{profile}"


def _partition(prefix, card, profile, count, replicas, renamed) -> Json:
    suffix = "-SHARED" if replicas > 1 and not renamed else ""
    return {
        f"{prefix}.product": f"{(CARDS | MIG_CARDS)[card][0]}-MIG-{profile}{suffix}",
        f"{prefix}.memory": PARTITION_MIB[profile.removesuffix(".me")],
        f"{prefix}.count": count,
        f"{prefix}.replicas": replicas,
        f"{prefix}.sharing-strategy": "time-slicing" if replicas > 1 else "none",
        f"{prefix}.slices.gi": profile[0],
        f"{prefix}.slices.ci": profile[0],
    }


def mig_single(card, profile, count, name="single", *, replicas=1) -> Json:
    labels = _partition(GPU, card, profile, count, replicas, False) | gfd(
        {"mig.strategy": "single"}
    )
    return whole(card, count, name, labels=labels, capacity={GPU: count * replicas})


def mig_mixed(card, profiles, name="mixed", *, uncut=0, replicas=1, renamed=False, **more) -> Json:
    labels = gfd({"mig.strategy": "mixed", "gpu.replicas": 1 if uncut else 0})
    capacity = {GPU: uncut}
    for profile, count in profiles.items():
        labels |= _partition(mig(profile), card, profile, count, replicas, renamed)
        capacity[mig(profile) + (".shared" if renamed else "")] = count * replicas
    labels, capacity = labels | more.pop("labels", {}), capacity | more.pop("capacity", {})
    return whole(card, 2 + uncut, name, labels=labels, capacity=capacity, **more)


def unlike(*cards, name="unlike") -> Json:
    """A node with different cards, as our labeler describes it: the labels tell of the first."""
    listed = [
        {"uuid": f"GPU-{i}", "product": CARDS[card][0], "memory": CARDS[card][1], "mig": False}
        for i, card in enumerate(cards)
    ]
    annotations = {"gpugate.io/cards": json.dumps(listed)}
    count = cards.count(cards[0])
    return whole(cards[0], count, name, capacity={GPU: len(cards)}, annotations=annotations)


def _driver_name(card: str) -> str:
    return "NVIDIA-" + CARDS[card][0].replace("-", " ")


def hami_node(*cards, name="hami", fields=None) -> Json:
    """`fields` is 7 or 9 for the older form of the register annotation."""
    rows = [
        {"id": f"GPU-{i}", "count": 10, "devmem": CARDS[card][1], "devcore": 100}
        | {"type": _driver_name(card), "numa": 0, "health": True, "index": i, "mode": "hami-core"}
        for i, card in enumerate(cards)
    ]
    text = json.dumps([{key: value for key, value in row.items() if value} for row in rows])
    if fields:
        lines = (",".join(map(str, list(row.values())[:fields])) for row in rows)
        text = "".join(line.replace("True", "true") + ":" for line in lines)
    annotations = {"hami.io/node-nvidia-register": text}
    count, capacity = cards.count(cards[0]), {GPU: 10 * len(cards)}
    return whole(cards[0], count, name, capacity=capacity, annotations=annotations)


def volcano_node(*cards, name="volcano", factor=1, labels=None) -> Json:
    """Memory is registered and advertised in blocks of `factor` MiB."""
    text = "".join(
        f"GPU-{i},10,{CARDS[card][1] // factor},{_driver_name(card)},true,hami-core:"
        for i, card in enumerate(cards)
    )
    memory = sum(CARDS[card][1] // factor for card in cards)
    capacity = {GPU: None, VGPU: 10 * len(cards), VMEM: memory, VCORES: 100 * len(cards)}
    annotations = {"volcano.sh/node-vgpu-register": text}
    count = cards.count(cards[0])
    return whole(cards[0], count, name, labels=labels, capacity=capacity, annotations=annotations)


def taint(key, effect="NoSchedule", value="") -> Json:
    return {"key": key, "value": value, "effect": effect}


def box(name, limits=None, requests=None, **more) -> Json:
    amounts = {"limits": texts(limits), "requests": texts(requests)}
    resources = {key: value for key, value in amounts.items() if value}
    return {"name": name, "image": "app", **({"resources": resources} if resources else {}), **more}


def sidecar(name, limits=None, requests=None) -> Json:
    return box(name, limits, requests, restartPolicy="Always")


def pod(limits=None, notes=None, *, requests=None, labels=None, ns="team", **spec) -> Json:
    """`notes` are its annotations; `more` are further containers; the rest goes into the spec."""
    meta = {"namespace": ns, "annotations": texts(notes), "labels": texts(labels)}
    meta = {key: value for key, value in meta.items() if value} | spec.pop("meta", {})
    own = {"env": spec.pop("env")} if "env" in spec else {}
    containers = [box(spec.pop("main", "main"), limits, requests, **own), *spec.pop("more", ())]
    spec = {"containers": containers} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def gpus(count=1, of=None, notes=None, **more) -> Json:
    return pod({GPU: count}, {TYPE: of} | (notes or {}), **more)


def fraction(share, notes=None, **more) -> Json:
    return pod(more.pop("limits", None), {"gpu-fraction": share} | (notes or {}), **more)


def memory(mib, notes=None, **more) -> Json:
    return pod(more.pop("limits", None), {"gpu-memory": mib} | (notes or {}), **more)


def nv(suffix, container="main") -> str:
    return f"nvidia.com/container.{container}.gpu-memory.{suffix}"


def owned_by(kind) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "u", "controller": True}
    return {"ownerReferences": [owner]}


def need(key, operator, *values) -> Json:
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def affinity(*terms) -> Json:
    """Each term is a list of requirements."""
    built = []
    for term in terms:
        fields = [each for each in term if each["key"] == "metadata.name"]
        parts = {"matchExpressions": [r for r in term if r not in fields], "matchFields": fields}
        built.append({key: value for key, value in parts.items() if value})
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": built}}}


def running(body, on=None, phase="Running", **meta) -> Json:
    body = copy.deepcopy(body)
    body["metadata"] |= meta
    body["status"] = {"phase": phase if on else "Pending"}
    if on:
        body["spec"]["nodeName"] = on
    return body


def workload(kind, body, meta=None, **spec) -> Json:
    inner = dict(body["metadata"])
    meta = {"name": "app", "namespace": inner.pop("namespace")} | (meta or {})
    spec["template"] = {"metadata": inner, "spec": body["spec"]}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    version = "batch/v1" if kind.endswith("Job") else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": meta, "spec": spec}


def thing(version, kind, name, meta=None, **fields) -> Json:
    meta = {"name": name} | (meta or {})
    return {"apiVersion": version, "kind": kind, "metadata": meta, **fields}


def _settings(settings: Json) -> Json:
    """`max_gpus=8` is the annotation gpugate.io/max-gpus. Maps are written as JSON."""
    foreign = {"group_limits": "volcano.sh/nodegroup-resource-limits"}
    return {
        "annotations": {
            foreign.get(key, "gpugate.io/" + key.replace("_", "-")): (
                json.dumps(value) if isinstance(value, dict) else str(value)
            )
            for key, value in settings.items()
        }
    }


def namespace(name="team", **settings) -> Json:
    return thing("v1", "Namespace", name, _settings(settings))


def volcano_queue(name, spec=None, state="Open", **settings) -> Json:
    status = {"state": state} if state else {}
    version = "scheduling.volcano.sh/v1beta1"
    return thing(version, "Queue", name, _settings(settings), spec=spec or {}, status=status)


def kai_queue(name, gpu=-1, cpu=-1, memory=-1, under="", **settings) -> Json:
    limits = {"gpu": gpu, "cpu": cpu, "memory": memory}
    resources = {key: {"quota": 0, "limit": n} for key, n in limits.items() if n is not None}
    spec = {"resources": resources, "parentQueue": under}
    return thing("scheduling.run.ai/v2", "Queue", name, _settings(settings), spec=spec)


def pod_group(name, **spec) -> Json:
    meta = {"namespace": "team"}
    return thing("scheduling.volcano.sh/v1beta1", "PodGroup", name, meta, spec=spec)


def kai_pod_group(name, **spec) -> Json:
    return pod_group(name, **spec) | {"apiVersion": "scheduling.run.ai/v2alpha2"}


def quota(hard, **spec) -> Json:
    spec["hard"] = texts(hard)
    return thing("v1", "ResourceQuota", "budget", {"namespace": "team"}, spec=spec)


def runtime_class(name="nvidia", **fields) -> Json:
    return thing("node.k8s.io/v1", "RuntimeClass", name, handler=name, **fields)


def cluster_policy(**cdi) -> Json:
    return thing("nvidia.com/v1", "ClusterPolicy", "cluster-policy", spec={"cdi": cdi})


def groups(required=(), preferred=(), never=(), avoided=()) -> Json:
    return {
        "nodeGroupAffinity": {REQUIRED: list(required), PREFERRED: list(preferred)},
        "nodeGroupAntiAffinity": {REQUIRED: list(never), PREFERRED: list(avoided)},
    }


GKE = "cloud.google.com/gke-"
GKE_SHARED = node(
    "gke",
    {GKE + "accelerator": "nvidia-l4", GKE + "gpu-sharing-strategy": "time-sharing"}
    | {GKE + "max-shared-clients-per-gpu": 4},
    {GPU: 4},
)
GKE_MIG = node(
    "gke",
    {GKE + "accelerator": "nvidia-tesla-a100", GKE + "gpu-partition-size": "1g.5gb"},
    {GPU: 7},
)
