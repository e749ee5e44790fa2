"""The local control plane with gpugate installed from its shipped manifests.

No container runs here. Webhook replicas are local processes under the shipped ServiceAccount's
token, and the Service leads to them through a balancer on 127.0.0.1.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from gpugate.demo import shipped
from gpugate.demo.api import Object, Watch
from gpugate.demo.balancer import Balancer
from gpugate.demo.controlplane import ControlPlane
from gpugate.demo.kubelet import Kubelet
from gpugate.demo.processes import free_port
from gpugate.demo.replica import Replica

NAMESPACE = "gpugate-system"
GPUGATE = (sys.executable, "-m", "gpugate")

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
WEBHOOK_CONFIGURATIONS = (
    f"{_ADMISSION}/mutatingwebhookconfigurations/00-gpugate",
    f"{_ADMISSION}/validatingwebhookconfigurations/gpugate",
)
_CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_GPU_POD = {
    "metadata": {"name": "probe"},
    "spec": {
        "containers": [
            {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        ]
    },
}


class Cluster(ControlPlane):
    """A ControlPlane with a scheduler, controllers, a fake kubelet, gpugate and no nodes.

    `config` holds the keys that differ from the shipped configuration.
    """

    def __init__(
        self,
        *,
        replicas: int = 1,
        config: Object | None = None,
        webhook_flags: Sequence[object] = (),
        scheduler: bool | Object = True,
        controllers: bool = True,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        super().__init__(
            scheduler=scheduler, controllers=controllers, apiserver_flags=apiserver_flags
        )
        self.replicas: list[Replica] = []
        self._initial_replicas, self._initial_config = replicas, config
        self._webhook_flags = webhook_flags

    def _start(self) -> None:
        super()._start()
        self.kubelet = self._stack.enter_context(Kubelet(self.api))
        self.balancer = self._stack.enter_context(Balancer(free_port()))
        self.install()
        self.webhook_account = self.service_account(NAMESPACE, "gpugate-webhook")
        self.config_file = self.folder / "config.yaml"
        self._stack.enter_context(
            Watch(self.api, _CONFIG_MAPS, self._mount, fieldSelector="metadata.name=gpugate-config")
        )
        self.shipped_config: Object = yaml.safe_load(self.config_file.read_text()) or {}
        if self._initial_config:
            self.set_config(self._initial_config)
        if self._initial_replicas:
            self.start_replicas(self._initial_replicas)

    def install(self) -> None:
        """Apply the shipped manifests, with the right to evict."""
        overlay = (self.folder / "overlay").resolve()
        overlay.mkdir(exist_ok=True)
        # kustomize takes no absolute path.
        manifests = os.path.relpath(shipped.MANIFESTS.resolve(), overlay)
        parts = {"resources": [manifests], "components": [f"{manifests}/reclaim"]}
        (overlay / "kustomization.yaml").write_text(yaml.safe_dump(parts))
        # To validate, kubectl would download the whole OpenAPI schema, and take twice the CPU.
        self.kubectl("apply", "-k", overlay, "--validate=false")
        self.route(self.balancer.port)
        # The Deployment's pods stand for the local processes, so they take no room on any node.
        self.api.patch(
            f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpugate-webhook",
            {"spec": {"template": {"spec": {"nodeName": "localhost"}}}},
        )

    def route(self, port: int) -> None:
        """Lead the API server's calls to this local port: the balancer's, or one replica's."""
        for path in WEBHOOK_CONFIGURATIONS:
            patch = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/service/port", "value": port}
                for index in range(len(self.api.get(path)["webhooks"]))
            ]
            self.api.patch(path, patch)
        self.api.patch(
            f"/api/v1/namespaces/{NAMESPACE}/services/gpugate-webhook",
            {"spec": {"type": "ExternalName", "externalName": "localhost"}},
        )

    def _mount(self, event: str, config_map: Object) -> None:
        """Keep the file equal to the ConfigMap, as a kubelet keeps a volume."""
        if event in ("ADDED", "MODIFIED"):
            draft = self.config_file.with_suffix(".new")
            draft.write_bytes(config_map.get("data", {}).get("config.yaml", "").encode())
            draft.replace(self.config_file)

    def set_config(self, config: Object | str) -> None:
        """Write the ConfigMap and so the file: keys over the shipped ones, or the whole text.

        Replicas reload it in their own time.
        """
        if not isinstance(config, str):
            config = yaml.safe_dump(self.shipped_config | config)
        self.api.patch(f"{_CONFIG_MAPS}/gpugate-config", {"data": {"config.yaml": config}})
        self.apiserver.wait_until(lambda: self.config_file.read_bytes() == config.encode())

    def start_replica(self, *flags: object, kubeconfig: Path | None = None) -> Replica:
        """Start one more replica, and do not wait for it."""
        name = f"gpugate-webhook-{next(self._serial):03}"
        port, metrics_port = free_port(), free_port()
        argv = [
            *GPUGATE,
            "webhook",
            "--host=127.0.0.1",
            f"--port={port}",
            f"--metrics-port={metrics_port}",
            f"--config={self.config_file}",
            f"--kubeconfig={kubeconfig or self.webhook_account.kubeconfig}",
            *self._webhook_flags,
            *flags,
        ]
        env = {"POD_NAME": name, "POD_NAMESPACE": NAMESPACE}
        process = self.processes.start(name, argv, env)
        self.replicas.append(Replica(process, port, metrics_port, self.balancer))
        return self.replicas[-1]

    def start_replicas(self, count: int, *flags: object) -> list[Replica]:
        """Start replicas, and wait until the API server gets answers from them."""
        started = [self.start_replica(*flags) for _ in range(count)]
        for replica in started:
            replica.wait_ready()
        started[0].process.wait_until(self.is_admitting)
        return started

    def is_admitting(self) -> bool:
        """Whether the API server can reach the webhook, and trusts it."""
        path = "/api/v1/namespaces/default/pods"
        return self.api.request("POST", path, _GPU_POD, dryRun="All").status < 500

    def leader(self) -> Replica | None:
        """The replica that says it holds the Lease. Frozen ones are not asked."""
        awake = (replica for replica in self.replicas if not replica.frozen)
        return next((replica for replica in awake if replica.metric("gpugate_leader")), None)

    def show(self, *args: str) -> int:
        """Run a gpugate command on this process's own output, and return its exit status."""
        return subprocess.call([*GPUGATE, *args, f"--kubeconfig={self.kubeconfig}"])
