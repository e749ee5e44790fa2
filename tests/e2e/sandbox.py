"""One test's share of the shared cluster: whatever it adds through this is gone afterwards.

`namespace`, `set_config` and `add` (for nodes with GPUs) return once the webhook has seen it.
"""

import itertools
import json
from collections.abc import Mapping

from gpugate.demo.api import Api, Object, Reply, collection_path
from gpugate.demo.cluster import Cluster
from tests.e2e import build
from tests.e2e.direct import ask
from tests.e2e.wait import eventually
from webhook.files.config_file import load_config

# Remembered kinds of node would carry one test's nodes into the next.
BASE_CONFIG = {"rememberNodesFor": "0s"}

_CONTENTS = (
    "/apis/batch/v1/namespaces/{}/cronjobs",
    "/apis/batch/v1/namespaces/{}/jobs",
    "/apis/apps/v1/namespaces/{}/deployments",
    "/apis/apps/v1/namespaces/{}/replicasets",
    "/apis/apps/v1/namespaces/{}/statefulsets",
    "/apis/apps/v1/namespaces/{}/daemonsets",
    "/api/v1/namespaces/{}/pods",
)
_serial = itertools.count(1)


def dry_run(api: Api, pod: Object) -> Reply:
    """The answer to creating the pod. A 5xx is no verdict on the pod, so it raises."""
    reply = api.request("POST", collection_path(pod), pod, dryRun="All")
    if reply.status >= 500:
        reply.checked()
    return reply


class Sandbox:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.api, self.kubectl = cluster, cluster.api, cluster.kubectl
        self.replica = cluster.replicas[0]
        self._namespaces: list[str] = []
        self._objects: list[Object] = []
        self._configured = False

    def namespace(self, annotations: Mapping[str, str] | None = None, prefix: str = "team") -> str:
        """Create a namespace with a new name, and return that name."""
        name = f"{prefix}-{next(_serial)}"
        self.cluster.create_namespace(name, annotations=dict(annotations or {}))
        self._namespaces.append(name)
        probe = build.pod("default", "probe", gpus=1, labels={"gpugate.io/queue": name})
        eventually(lambda: "queue_not_found" not in self._answer(probe), interval=0.01)
        return name

    def add(self, *objects: Object) -> None:
        """Create nodes, queues or other objects outside the test's namespaces."""
        for obj in objects:
            self._objects.append(self.api.create(obj))
        if nodes := _gpu_nodes(objects):
            eventually(lambda: self._knows(nodes[-1]), interval=0.01)

    def set_config(self, config: Object) -> None:
        """Use these keys over the shipped ones. It costs about 4 s, with the change back."""
        self._configured = True
        file = self.cluster.config_file
        eventually(lambda: f"following {file}" in self.replica.process.log())
        before, reloads = load_config(str(file)), self._reloads()
        self.cluster.set_config(BASE_CONFIG | config)
        if load_config(str(file)) != before:
            eventually(lambda: self._reloads() > reloads)

    def _reloads(self) -> int:
        return self.replica.process.log().count(f"reloaded {self.cluster.config_file}")

    def told(self, pod: Object) -> tuple[int, str]:
        """The API server's answer to a dry run: its status, and its message and warnings."""
        reply = dry_run(self.api, pod)
        return reply.status, "\n".join(filter(None, [reply.body.get("message"), *reply.warnings]))

    def pods(self, namespace: str, **query: object) -> list[Object]:
        return self.api.items(f"/api/v1/namespaces/{namespace}/pods", **query)

    def running(self, pod: Object) -> Object:
        """Wait until the pod runs, and return it as it is then."""

        def check() -> Object:
            now = self.api.get(pod)
            assert now["status"]["phase"] == "Running", now["status"]
            return now

        return eventually(check)

    def close(self) -> None:
        for name in self._namespaces:
            self.api.delete(f"/api/v1/namespaces/{name}")
            for path in _CONTENTS:  # The namespace controller would take 5 s to begin.
                self.api.delete(
                    path.format(name), gracePeriodSeconds=0, propagationPolicy="Background"
                )
        for obj in reversed(self._objects):
            self.api.delete(obj)
        assert self.replica.process.running, self.replica.process.failure("has ended")
        if self._configured:
            self.set_config({})
        if nodes := _gpu_nodes(self._objects):
            eventually(lambda: not self._knows(nodes[0]), interval=0.01)

    def _answer(self, pod: Object) -> str:
        response = ask(self.replica, "/validate", pod)
        return json.dumps([response.get("status"), response.get("warnings")])

    def _knows(self, node: str) -> bool:
        """An impossible pod is refused only if it names a node that the webhook has seen."""
        return "no_node_fits" in self._answer(
            build.pod("default", "probe", gpus=10**6, nodeName=node)
        )


def _gpu_nodes(objects) -> list[str]:
    return [
        obj["metadata"]["name"]
        for obj in objects
        if obj["kind"] == "Node" and "nvidia.com/gpu.product" in obj["metadata"].get("labels", {})
    ]
