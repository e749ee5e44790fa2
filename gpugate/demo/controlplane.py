"""A real Kubernetes control plane on 127.0.0.1, with its own ports, folder and credentials."""

import base64
import itertools
import json
import secrets
import ssl
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from gpugate.demo import tools
from gpugate.demo.api import UNREACHABLE, Api, Object
from gpugate.demo.pki import Authority
from gpugate.demo.processes import Closing, DemoError, Process, Processes, free_port

# No node lifecycle controller: with no kubelet to send heartbeats, it would evict every pod.
CONTROLLERS = (
    "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,garbagecollector,job,"
    "namespace,replicaset,resourceclaim-controller,resourcequota,serviceaccount,statefulset"
)
# Alpha in 1.34: shares of a device's memory, and `nvidia.com/gpu` served by a DeviceClass.
DRA_GATES = "DRAConsumableCapacity=true,DRAExtendedResource=true"
_QPS = 1000
_YEAR = 365 * 86400


class Identity(NamedTuple):
    kubeconfig: Path
    api: Api
    token: str | None


class ControlPlane(Closing):
    """etcd and kube-apiserver, and if asked kube-scheduler and kube-controller-manager.

    `scheduler` may be a dict: top-level keys of a KubeSchedulerConfiguration. `apiserver_flags`
    come last, so they win. Whatever is started through `processes` ends with the control plane.
    """

    def __init__(
        self,
        *,
        scheduler: bool | Object = False,
        controllers: bool = False,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        self._scheduler, self._controllers, self._flags = scheduler, controllers, apiserver_flags
        self._serial = itertools.count(1)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self.bin = tools.fetch(*tools.CONTROL_PLANE)
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        self._stack.close()

    def _start(self) -> None:
        self.processes = self._stack.enter_context(Processes())
        self.folder = self.processes.folder
        self.authority = Authority(self.folder)
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.kubeconfig, self.api, _ = self._identity("admin", token=self.token)
        self._start_etcd()
        self._start_apiserver()
        self.wait_ready()
        if self._scheduler:
            self.start_scheduler(self._scheduler if isinstance(self._scheduler, dict) else {})
        if self._controllers:
            self.controller_manager = self._start_controllers()
        self._create_default_account("default")

    def _start_etcd(self) -> None:
        self.etcd_url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.etcd = self.processes.start(
            "etcd",
            [
                self.bin / "etcd",
                f"--data-dir={self.folder / 'etcd'}",
                f"--quota-backend-bytes={8 * 2**30}",  # The soak outgrows the default.
                f"--listen-client-urls={self.etcd_url}",
                f"--advertise-client-urls={self.etcd_url}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
                "--heartbeat-interval=20",
                "--election-timeout=200",
                "--unsafe-no-fsync",
            ],
        )

    def _start_apiserver(self) -> None:
        certificate, key = self.authority.issue(self.folder / "apiserver", "kube-apiserver")
        _, signing_key = self.authority.issue(self.folder / "accounts", "service-accounts")
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        # Nothing here would lift a new node's not-ready taint, or make a namespace's account.
        unused = "TaintNodesByCondition" + ("" if self._controllers else ",ServiceAccount")
        self.apiserver = self.processes.start(
            "kube-apiserver",
            [
                self.bin / "kube-apiserver",
                f"--etcd-servers={self.etcd_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=127.96.0.0/24",
                f"--tls-cert-file={certificate}",
                f"--tls-private-key-file={key}",
                f"--client-ca-file={self.authority.file}",
                f"--token-auth-file={tokens}",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                f"--disable-admission-plugins={unused}",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={signing_key}",
                f"--service-account-signing-key-file={signing_key}",
                f"--feature-gates={DRA_GATES}",
                *self._flags,
            ],
            {"GOGC": "300"},  # Fewer collections: it starts sooner on a small machine.
        )

    def wait_ready(self) -> None:
        def ready() -> bool:
            if not self.etcd.running:
                raise self.etcd.failure("ended")
            try:
                return self.api.request("GET", "/readyz").status == 200 and all(
                    self.api.find(f"/api/v1/namespaces/{name}")
                    for name in ("default", "kube-system")
                )
            except UNREACHABLE:
                return False

        self.apiserver.wait_until(ready)

    def restart_apiserver(self) -> None:
        """Kill it and start it again, on the same port and data."""
        self.apiserver.kill()
        self.apiserver.start()
        self.wait_ready()

    def start_scheduler(self, config: Object) -> Process:
        """Start a kube-scheduler. For a second one, name it in the config's `profiles`."""
        name = f"kube-scheduler-{next(self._serial)}"
        file = self.folder / f"{name}.json"
        base = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "podMaxBackoffSeconds": 1,
        }
        rates = config.get("clientConnection", {"qps": _QPS, "burst": _QPS})
        local = {
            "clientConnection": rates | {"kubeconfig": str(self.kubeconfig)},
            "leaderElection": {"leaderElect": False},
        }
        file.write_text(json.dumps(base | config | local))
        argv = [self.bin / "kube-scheduler", f"--config={file}", "--secure-port=0"]
        return self.processes.start(name, [*argv, f"--feature-gates={DRA_GATES}"])

    def _start_controllers(self) -> Process:
        return self.processes.start(
            "kube-controller-manager",
            [
                self.bin / "kube-controller-manager",
                f"--kubeconfig={self.kubeconfig}",
                f"--controllers={CONTROLLERS}",
                f"--feature-gates={DRA_GATES}",
                f"--kube-api-qps={_QPS}",
                f"--kube-api-burst={_QPS}",
                "--leader-elect=false",
                "--secure-port=0",
            ],
        )

    def kubectl(
        self,
        *args: object,
        input: str | None = None,
        kubeconfig: Path | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator, or with another identity's kubeconfig."""
        words = [str(word) for word in args]
        done = subprocess.run(
            [
                self.bin / "kubectl",
                f"--kubeconfig={kubeconfig or self.kubeconfig}",
                f"--cache-dir={self.folder / 'kubectl'}",
                *words,
            ],
            input=input or "",
            env={"PATH": str(self.bin), "HOME": str(self.folder)},
            capture_output=True,
            text=True,
            check=False,
        )
        if check and done.returncode:
            raise DemoError(f"kubectl {' '.join(words)} failed: {done.stderr.strip()}")
        return done

    def create_namespace(self, name: str, **metadata: object) -> None:
        """Create a namespace that takes pods at once. Keywords: `annotations`, `labels`."""
        metadata = {"name": name, **metadata}
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self._create_default_account(name)

    def _create_default_account(self, namespace: str) -> None:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        reply = self.api.request("POST", path, {"metadata": {"name": "default"}})
        if reply.status != 409:  # The controller manager was quicker.
            reply.checked()

    def service_account(self, namespace: str, name: str, *, pod: str | None = None) -> Identity:
        """Act as an existing ServiceAccount. A token bound to a pod also names that pod's node."""
        spec: Object = {"expirationSeconds": _YEAR}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        token = self.api.request("POST", path, {"spec": spec}).checked()["status"]["token"]
        return self._identity(name, token=token)

    def user(self, name: str, groups: Sequence[str] = ()) -> Identity:
        """Act as a person, by client certificate. They have no rights until given a role."""
        stem = self.folder / f"user-{next(self._serial)}"
        return self._identity(name, pair=self.authority.issue(stem, name, groups))

    def _identity(
        self, name: str, *, token: str | None = None, pair: tuple[Path, Path] | None = None
    ) -> Identity:
        context = ssl.create_default_context(cafile=self.authority.file)
        user = {"token": token}
        if pair:
            context.load_cert_chain(*pair)
            user = {"client-certificate-data": _data(pair[0]), "client-key-data": _data(pair[1])}
        cluster = {"server": self.url, "certificate-authority-data": _data(self.authority.file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "gpugate", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "gpugate", "context": {"cluster": "gpugate", "user": name}}],
            "current-context": "gpugate",
        }
        file = self.folder / f"kubeconfig-{next(self._serial)}"
        file.write_text(json.dumps(config, indent=2))
        api = Api(self.port, context, token)
        self._stack.callback(api.close)
        return Identity(file, api, token)


def _data(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()
