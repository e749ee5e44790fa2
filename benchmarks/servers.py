"""The servers whose CPU is compared, each started from files on the servers' core."""

import socket
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks import clusters, floor, hardware, machine
from benchmarks.clusters import Amounts, Cluster
from gpugate.demo import tools
from gpugate.demo.api import Object
from gpugate.demo.cluster import GPUGATE
from gpugate.demo.pki import Authority
from gpugate.demo.processes import Process, Processes, free_port

GATE, FLOOR = "gpugate", "floor"
TOTALS, RAW = "OPA over totals", "OPA over raw objects"

_REGO = Path(__file__).with_name("rego")
_PARTS = 840
_OWN_LABELS = (hardware.HOSTNAME, "example.com/rack", "nvidia.com/gfd.timestamp")


class Server(NamedTuple):
    name: str
    cluster: Cluster
    process: Process
    port: int

    @property
    def is_opa(self) -> bool:
        return self.name in (TOTALS, RAW)

    def path(self, route: str) -> str:
        return "/v0/data/admission/review" if self.is_opa else f"/{route}"

    def wait_ready(self) -> None:
        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.process.wait_until(listening, timeout=300)


class Servers:
    def __init__(self, processes: Processes) -> None:
        self._processes, self._folder = processes, processes.folder
        self._certificate, self._key = Authority(self._folder).issue(self._folder / "tls", "bench")

    def _start(self, name: str, cluster: Cluster, port: int, argv: Sequence[object]) -> Server:
        with machine.on_core(machine.SERVER_CORE):
            process = self._processes.start(f"{name} {len(cluster.nodes)}", argv)
        return Server(name, cluster, process, port)

    def _write(self, name: str, content: object) -> Path:
        file = self._folder / f"{name}.json"
        file.write_bytes(msgspec.json.encode(content))
        return file

    def floor(self, cluster: Cluster) -> Server:
        port = free_port()
        # -P keeps this folder's modules from shadowing others.
        argv = [sys.executable, "-P", floor.__file__, port, self._certificate, self._key]
        return self._start(FLOOR, cluster, port, argv)

    def gpugate(self, cluster: Cluster) -> Server:
        port = free_port()
        objects = {"apiVersion": "v1", "kind": "List", "items": list(cluster.objects())}
        flags = {
            "host": "127.0.0.1",
            "port": port,
            "metrics-port": free_port(),
            "cluster": self._write(f"cluster-{port}", objects),
            "config": self._write(f"config-{port}", clusters.CONFIG),
            "tls-cert": self._certificate,
            "tls-key": self._key,
        }
        argv = [*GPUGATE, "webhook", *(f"--{key}={value}" for key, value in flags.items())]
        return self._start(GATE, cluster, port, argv)

    def opa(self, name: str, cluster: Cluster) -> Server:
        port = free_port()
        rules, data = ("raw", _raw(cluster)) if name == RAW else ("totals", _totals(cluster))
        argv = [
            tools.fetch("opa") / "opa",
            "run",
            "--server",
            f"--addr=127.0.0.1:{port}",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            "--skip-version-check",
            "--log-level=error",
            "--optimize-store-for-read-speed",
            _REGO / "admission.rego",
            _REGO / f"{rules}.rego",
            self._write(f"data-{port}", data),
        ]
        return self._start(name, cluster, port, argv)


def _raw(cluster: Cluster) -> Object:
    pods = defaultdict(dict)
    for resident in cluster.residents:
        pods[resident.queue][resident.name] = resident.manifest()
    return {
        "nodes": {node.name: hardware.manifest(node) for node in cluster.nodes},
        "namespaces": {each["metadata"]["name"]: each for each in cluster.namespaces()},
        "pods": pods,
    }


def _in_policy_units(amounts: Amounts) -> dict[str, float]:
    def convert(cap: str) -> float:
        if cap == "cpu":
            return amounts[cap] / 1000
        return int(amounts[cap] * (2**20 if cap == "memory" else _PARTS))

    return {cap: convert(cap) for cap in amounts}


def _shape(node: hardware.Node) -> Object:
    labels = hardware.manifest(node)["metadata"]["labels"]
    offers = {
        offer.resource: {
            "units": offer.units,
            "mib": offer.mib,
            "parts": int(offer.charge * _PARTS),
            "type": node.model.type,
        }
        for offer in node.model.offers
    }
    return {
        "metadata": {"labels": {key: labels[key] for key in labels.keys() - _OWN_LABELS}},
        "offers": offers,
        "cpu": node.millicpus / 1000,
        "memory": node.kib * 1024,
    }


def _totals(cluster: Cluster) -> Object:
    one_of_each = {node.model.name: node for node in cluster.nodes}
    used = clusters.usage(cluster.residents)
    return {
        "shapes": {name: _shape(node) for name, node in one_of_each.items()},
        "shape_of": {node.name: node.model.name for node in cluster.nodes},
        "caps": {queue: _in_policy_units(caps) for queue, caps in cluster.caps.items()},
        "used": {queue: _in_policy_units(amounts) for queue, amounts in used.items()},
    }
