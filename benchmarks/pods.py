"""What a generated pod asks for, and the Pod object that the API server makes of it."""

from typing import NamedTuple

from benchmarks.hardware import GPU, HOSTNAME
from gpugate.demo.api import Object

CREATED = "2025-10-01T00:00:00Z"
_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_ENV = ("MODEL_NAME", "CHECKPOINT_DIR", "OMP_NUM_THREADS", "NCCL_DEBUG")


class Ask(NamedTuple):
    millicpus: int
    mib: int
    units: int = 0
    resource: str = GPU
    type: str = ""
    # A share of one GPU, in thousandths or in MiB, and the way it is written.
    thousandths: int = 0
    gpu_mib: int = 0
    style: str = ""
    node: str = ""
    pinned_by: str = ""


def _request(ask: Ask) -> tuple[dict[str, str], dict[str, str]]:
    """The GPU resources and the annotations."""
    annotations = {"gpugate.io/gpu-type": ask.type} if ask.type else {}
    if ask.style == "decimal":
        return {GPU: f"{ask.thousandths}m"}, annotations
    if ask.style == "hami":
        return {GPU: "1", "nvidia.com/gpumem": str(ask.gpu_mib)}, annotations
    if ask.thousandths:
        return {}, annotations | {"gpu-fraction": str(ask.thousandths / 1000)}
    if ask.gpu_mib:
        return {}, annotations | {"gpu-memory": str(ask.gpu_mib)}
    return {ask.resource: str(ask.units)} if ask.units else {}, annotations


def _pin(ask: Ask) -> Object:
    if ask.pinned_by == "selector":
        return {"nodeSelector": {HOSTNAME: ask.node}}
    if ask.pinned_by == "affinity":
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [ask.node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return {"affinity": {"nodeAffinity": required}}
    return {"nodeName": ask.node} if ask.node else {}


def bare(ask: Ask, namespace: str, name: str) -> Object:
    """Only the fields that a decision reads."""
    gpus, annotations = _request(ask)
    cpu = f"{ask.millicpus}m" if ask.millicpus % 1000 else str(ask.millicpus // 1000)
    memory = f"{ask.mib}Mi" if ask.mib % 1024 else f"{ask.mib // 1024}Gi"
    resources = {
        "limits": {"memory": memory, **gpus},
        "requests": {"cpu": cpu, "memory": memory, **gpus},
    }
    container = {"name": "main", "image": "example.com/ml/trainer:2.4.1", "resources": resources}
    tolerations = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    return {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {"containers": [container], "tolerations": tolerations, **_pin(ask)},
    }


def full(ask: Ask, namespace: str, name: str, *, owner: str, owner_uid: str) -> Object:
    """A Job's pod, with the defaults, the token volume and the field managers filled in."""
    pod = bare(ask, namespace, name)
    meta, spec = pod["metadata"], pod["spec"]
    container, token = spec["containers"][0], f"kube-api-access-{name[-5:]}"
    meta["labels"] = {
        "app.kubernetes.io/name": owner,
        "batch.kubernetes.io/controller-uid": owner_uid,
        "batch.kubernetes.io/job-name": owner,
    }
    meta["annotations"]["prometheus.io/scrape"] = "true"
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": owner, "uid": owner_uid}
    meta["ownerReferences"] = [job | {"controller": True, "blockOwnerDeletion": True}]
    container |= {
        "command": ["python", "-m", "trainer", f"--run={owner}"],
        "env": [{"name": key, "value": owner} for key in _ENV],
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": token, "readOnly": True, "mountPath": _MOUNT},
        ],
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }
    spec["tolerations"] += [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    spec |= {
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": token, **_TOKEN}],
        **_DEFAULTS,
    }
    meta["managedFields"] = [_managed(pod)]
    pod["status"] = {}
    return pod


GATED = {"schedulingGates": [{"name": "gpugate.io/queue"}]}
_DEFAULTS = {
    "restartPolicy": "Never",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "serviceAccountName": "default",
    "serviceAccount": "default",
    "securityContext": {},
    "schedulerName": "default-scheduler",
    "priority": 0,
    "enableServiceLinks": True,
    "preemptionPolicy": "PreemptLowerPriority",
}
_NAMESPACE_FILE = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
_TOKEN = {
    "projected": {
        "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [_NAMESPACE_FILE]}},
        ],
        "defaultMode": 420,
    }
}


def _owned(keys: object) -> Object:
    return {f"f:{key}": {} for key in keys}


def _managed(pod: Object) -> Object:
    meta, container = pod["metadata"], pod["spec"]["containers"][0]
    main = _owned(container) | {
        "f:env": {f'k:{{"name":"{key}"}}': _owned(("name", "value")) for key in _ENV},
        "f:resources": {f"f:{key}": _owned(each) for key, each in container["resources"].items()},
    }
    fields = {
        "f:metadata": {f"f:{key}": _owned(meta[key]) for key in ("annotations", "labels")},
        "f:spec": _owned(("dnsPolicy", "restartPolicy", "schedulerName", "tolerations", "volumes"))
        | {"f:containers": {'k:{"name":"main"}': main}},
    }
    manager = {"manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1"}
    return manager | {"time": CREATED, "fieldsType": "FieldsV1", "fieldsV1": fields}


def running() -> Object:
    """The status that a kubelet reports."""
    stages = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    container = {
        "name": "main",
        "image": "example.com/ml/trainer:2.4.1",
        "imageID": f"example.com/ml/trainer@sha256:{'5e' * 32}",
        "containerID": f"containerd://{'c7' * 32}",
        "ready": True,
        "started": True,
        "state": {"running": {"startedAt": CREATED}},
    }
    return {
        "phase": "Running",
        "conditions": [
            {"type": stage, "status": "True", "lastTransitionTime": CREATED} for stage in stages
        ],
        "hostIP": "192.0.2.10",
        "podIP": "198.51.100.20",
        "startTime": CREATED,
        "containerStatuses": [container],
    }
