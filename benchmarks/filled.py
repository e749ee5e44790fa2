"""A real API server that holds a generated cluster, with gpugate installed as it is shipped."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import clusters, machine, storage
from benchmarks.clusters import Resident
from benchmarks.pods import Ask
from benchmarks.results import Invalid
from benchmarks.storage import Etcd, Stored
from gpugate.demo.cluster import Cluster
from gpugate.demo.replica import Replica

# Pods that wait at the gate: one GPU each, in a hundred sizes.
WAITING_ASKS = [Ask(1000 * cpus, 4096 * n, units=1) for cpus in range(1, 11) for n in range(1, 11)]

_FROM_CACHE = {"resourceVersion": "0", "fieldSelector": "spec.nodeName=node-00000"}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [
        {
            "level": "Metadata",
            "users": ["system:serviceaccount:gpugate-system:gpugate-webhook"],
            "verbs": ["list", "watch"],
            "resources": [{"group": "", "resources": ["pods"]}],
        }
    ],
}


class Read(NamedTuple):
    verb: str
    at: float


def _shape(ask: Ask) -> Ask:
    return ask._replace(node="any")


class Filled(Cluster):
    """No scheduler, controllers or kubelet: they would only compete for the cores."""

    def __init__(self, nodes: int) -> None:
        # Relative to the control plane's folder.
        audit = ["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]
        super().__init__(
            replicas=0,
            config=clusters.CONFIG,
            scheduler=False,
            controllers=False,
            apiserver_flags=audit,
        )
        self.content = clusters.generate(nodes)
        self._reads: list[Read] = []
        self._audited = 0

    def _start_apiserver(self) -> None:
        (self.folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        super()._start_apiserver()

    def install(self) -> None:
        """Fill first, while no webhook is asked."""
        self.kubelet.close()
        self.create_namespace(storage.NAMESPACE)
        shapes = dict.fromkeys(_shape(resident.ask) for resident in self.content.residents)
        self.moulds = storage.moulds(self.api, self.etcd_url, [*shapes, *WAITING_ASKS])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.api.create, self.content.objects(with_pods=False)))
        self.apiserver.kill()
        with closing(Etcd(self.etcd_url)) as etcd:
            etcd.put_all(map(self.stored, self.content.residents))
        self.restart_apiserver()
        # A list that asks for any version is answered only from a filled cache.
        self.apiserver.wait_until(
            lambda: self.api.request("GET", "/api/v1/pods", **_FROM_CACHE).status == 200, 300
        )
        super().install()

    def stored(self, resident: Resident) -> Stored:
        name, uid, queue, node, ask = resident
        return self.moulds[_shape(ask)].cast(queue, name, uid, node.name)

    def stop_replicas(self) -> None:
        while self.replicas:
            self.replicas.pop().stop()

    def timed_start(self) -> tuple[Replica, float]:
        """A new replica, and the seconds from its start until it is ready."""
        began = time.perf_counter()
        replica = self.start_replica("--drain-seconds=0")
        replica.process.wait_until(lambda: replica.get("/readyz")[0] == 200, 600)
        return replica, time.perf_counter() - began

    def leading(self) -> Replica:
        """The replica, once it has taken the Lease, begun to release and counted every pod."""
        replica = self.replicas[0] if self.replicas else self.timed_start()[0]
        self.route(replica.port)
        replica.process.wait_until(lambda: '"releasing"' in replica.process.log(), 600)
        if not self.counted_by(replica):
            raise Invalid("gpugate's usage differs from a recount of the pods")
        machine.pin(replica.process.pid, machine.SERVER_CORE)
        return replica

    def counted_by(self, replica: Replica) -> bool:
        used = {
            sample.labels["queue"].rpartition("/")[2]: sample.value
            for family in text_string_to_metric_families(replica.get("/metrics")[1])
            for sample in family.samples
            if sample.name == "gpugate_cap_used" and sample.labels["cap"] == "max-gpus"
        }
        recount = clusters.usage(self.content.residents)
        return all(used.get(queue) == float(each["gpus"]) for queue, each in recount.items())

    def reads(self, since: float) -> list[Read]:
        """The webhook's requests to list and watch pods, from the API server's audit log."""
        with (self.folder / "audit.log").open("rb") as log:
            log.seek(self._audited)
            lines = log.read().split(b"\n")[:-1]
        self._audited += sum(len(line) + 1 for line in lines)
        self._reads += (
            Read(each["verb"], datetime.fromisoformat(each["requestReceivedTimestamp"]).timestamp())
            for each in map(json.loads, lines)
        )
        return [read for read in self._reads if read.at >= since]
