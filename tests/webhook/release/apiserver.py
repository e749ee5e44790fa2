"""The model's objects as Kubernetes' JSON, and the API server's answers to requests for them."""

import json
from functools import lru_cache
from math import inf

from tests.webhook.release import model

GPU, GATE, TERM = "nvidia.com/gpu", "gpugate.io/queue", "gpugate.io/term"
NAMESPACE = "gpugate-system"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
# Any other collection is empty, and stays so.
KINDS = {
    "/api/v1/pods": "pods",
    "/api/v1/nodes": "nodes",
    "/api/v1/namespaces": "namespaces",
    CONFIG_MAPS: "configmaps",
}


def kind_of(path: str, params: dict) -> str | None:
    """No pod of the model ever Succeeds, so the selection of those is empty too."""
    return None if "labelSelector" in params else KINDS.get(path)


# An HTTP status, and the object or the message that comes with it.
Answer = tuple[int, object]
NOT_FOUND = 404, "not found"
CONFLICT = 409, "the object has been modified"


@lru_cache(64)
def _node(node: model.Node) -> dict:
    gpu = {"memory": "15360" if node.product == model.T4 else "23028", "count": str(node.gpus)}
    labels = node.labels | {f"nvidia.com/gpu.{key}": text for key, text in gpu.items()}
    amounts = {"cpu": "64", "memory": "512Gi", "pods": "250", GPU: str(node.gpus)}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "metadata": {"name": node.name, "labels": labels},
        "status": {"capacity": amounts, "allocatable": amounts, "conditions": ready},
    }


def pool(node: model.Node) -> dict:
    """An entry of `nodePools`."""
    made = _node(node)
    labels = {k: v for k, v in made["metadata"]["labels"].items() if v != node.name}
    return {"name": node.name, "labels": labels, "capacity": made["status"]["capacity"]}


def _namespace(queue: model.Queue) -> dict:
    settings = {"scheduling": "strict_fifo" if queue.strict else "greedy_capacity"}
    settings |= {} if queue.name == model.PARENT else {"parent": model.PARENT}
    settings |= {"priority": queue.priority, "when-full": "wait", "namespaces": "*"}
    settings |= {"max-gpus": str(queue.gpus)} if queue.gpus < inf else {}
    settings |= {"max-accelerators": f"L4={queue.l4}"} if queue.l4 < inf else {}
    settings |= queue.annotations
    annotations = {f"gpugate.io/{key}": text for key, text in settings.items() if text}
    if queue.g1 < inf:
        limits = {"g1": {GPU: str(queue.g1)}}
        annotations["volcano.sh/nodegroup-resource-limits"] = json.dumps(limits)
    return {"metadata": {"name": queue.name, "annotations": annotations}}


def _pod(pod: model.Pod) -> dict:
    """It is not in the Namespace that is its queue, so it outlives that when it is deleted."""
    metadata = {
        "name": f"pod-{pod.number:04}",
        "namespace": f"{pod.team}-jobs",
        "uid": str(pod.number),
        "resourceVersion": str(pod.version),
        "creationTimestamp": f"2030-01-01T00:00:{pod.number // 3:02}Z",
        "labels": {"gpugate.io/queue": pod.team},
        "annotations": {"gpugate.io/charged-to": f"Namespace/{pod.team}"},
    }
    if pod.gang:
        metadata["labels"]["gpugate.io/gang"] = pod.gang[0]
        metadata["annotations"]["gpugate.io/gang-size"] = str(pod.gang[1])
    if pod.topology:
        metadata["annotations"]["gpugate.io/gang-topology"] = pod.topology
    if pod.term:
        metadata["annotations"][TERM] = pod.term
    if pod.deleting:
        metadata["deletionTimestamp"] = "2031-01-01T00:00:00Z"
    amounts = {GPU: str(pod.gpus)}
    gates = [GATE] * pod.gated + ["example.com/other"] * pod.other_gate
    spec = {
        "containers": [{"name": "main", "resources": {"limits": amounts, "requests": amounts}}],
        "schedulingGates": [{"name": gate} for gate in gates],
        "nodeName": pod.node.name if pod.node else "",
    }
    if pod.terms:
        written = list(map(_term, pod.terms))
        required = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": written}
        }
        spec["affinity"] = {"nodeAffinity": required}
    return pod.amend({"metadata": metadata, "spec": spec})


def _term(term: tuple[model.Requirement, ...]) -> dict:
    written = {"matchExpressions": [], "matchFields": []}
    for key, operator, values in term:
        part = "matchFields" if key == "metadata.name" else "matchExpressions"
        written[part].append({"key": key, "operator": operator, "values": values})
    return written


def manifest(kind: str, obj) -> dict:
    return {"pods": _pod, "nodes": _node, "namespaces": _namespace, "configmaps": dict}[kind](obj)


def event(kind: str, change: model.Change) -> dict:
    made = manifest(kind, change.object)
    made = made | {"metadata": made["metadata"] | {"resourceVersion": str(change.revision)}}
    if kind == "pods" and change.deleted and not change.object.failed:
        made["metadata"]["deletionTimestamp"] = "2031-01-01T00:00:00Z"
    return {"type": "DELETED" if change.deleted else "MODIFIED", "object": made}


def review(pod: model.Pod) -> bytes:
    request = {"uid": "review", "namespace": f"{pod.team}-jobs", "object": _pod(pod)}
    return json.dumps({"request": request}).encode()


def pod_number(path: str) -> int | None:
    """The pod that a path names, if it names one."""
    _, found, number = path.rpartition("/pods/pod-")
    return int(number.removesuffix("/eviction")) if found else None


def terms(spec: dict) -> model.Terms:
    if "affinity" not in spec:
        return ()
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    written = (
        (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        for term in required["nodeSelectorTerms"]
    )
    return tuple(tuple((r["key"], r["operator"], tuple(r["values"])) for r in t) for t in written)


class ApiServer:
    def __init__(self, cluster: model.Cluster) -> None:
        self.cluster = cluster
        self.lease: dict | None = None
        self.events: list[dict] = []

    @property
    def lease_holder(self) -> str:
        return self.lease["spec"]["holderIdentity"] if self.lease else ""

    def answer(self, method: str, path: str, body: dict | None) -> Answer:
        """For any request but a list, a watch or the patch of a pod."""
        if "/leases" in path:
            return self._lease(method, body)
        if path.startswith(CONFIG_MAPS):
            name = body["metadata"]["name"]
            if (method == "PATCH") != (name in self.cluster.config_maps):
                return NOT_FOUND if method == "PATCH" else CONFLICT
            body["metadata"]["namespace"] = NAMESPACE
            self.cluster.write("configmaps", name, body)
        else:
            assert (method, path.rpartition("/")[2]) == ("POST", "events"), f"{method} {path}"
            self.events.append(body)
        return 200, body

    def patch_pod(self, number: int, patch: dict, judged_from: int) -> Answer:
        pod, metadata = self.cluster.pods.get(number), patch.get("metadata", {})
        if pod is None:
            return NOT_FOUND
        if int(metadata.get("resourceVersion", pod.version)) != pod.version:
            return CONFLICT
        if spec := patch.get("spec"):
            assert spec["schedulingGates"] == [{"name": GATE, "$patch": "delete"}]
            self.cluster.lift(pod, terms(spec), judged_from)
        elif (term := metadata["annotations"][TERM]) != pod.term:  # Or the version stays.
            self.cluster.update(pod, term=term)
        return 200, {}

    def _lease(self, method: str, body: dict | None) -> Answer:
        if method == "GET":
            return (200, self.lease) if self.lease else NOT_FOUND
        version = self.lease["metadata"]["resourceVersion"] if self.lease else None
        if body["metadata"].get("resourceVersion") != version:
            return CONFLICT
        body["metadata"]["resourceVersion"] = str(int(version or 0) + 1)
        self.lease = body
        return 200, body
