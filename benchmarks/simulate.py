"""How the CPU time of `gpugate simulate` grows with the pods of a trace."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks import hardware
from benchmarks.options import Options
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.api import Object
from webhook.files import snapshot
from webhook.policy.model.cache import caches
from webhook.policy.model.config import Config
from webhook.policy.state import OWN_NAMESPACE
from webhook.simulation.cluster import Cluster
from webhook.simulation.replay import Replay
from webhook.simulation.report import report
from webhook.simulation.traces import table

PODS = 1000
TEAMS = tuple(f"team-{i}" for i in range(4))
WAIT = {"gpugate.io/max-gpus": "8", "gpugate.io/when-full": "wait"}
# The number of nodes, each team's annotations, and whether the line grows with the trace.
CASES = {
    "room for all": (1000, {}, False),
    "most pods wait for a cap": (1000, WAIT, True),
    "most pods wait for a node": (8, {}, True),
}


def trace(pods: int) -> str:
    """On average a pod comes every 30 s and runs for an hour. 40% are fractions, 30% typed."""
    random, submit = Random(0), 0.0
    lines = ["name,namespace,submit,duration,gpus,gpu_type,cpu,memory"]
    for number in range(pods):
        submit += random.expovariate(1 / 30)
        gpus = random.choice((0.1, 0.25, 0.5, 0.8, 1, 1, 1, 1, 2, 4))
        kind = random.choice(("H100", "A100", "T4")) if random.random() < 0.3 else ""
        size = f"{random.randint(1, 8)},{4 * random.randint(1, 8)}Gi"
        times = f"{submit:.0f},{random.expovariate(1 / 3600):.0f}"
        lines.append(f"pod-{number:07},{random.choice(TEAMS)},{times},{gpus},{kind},{size}")
    return "\n".join(lines)


def _objects(nodes: int, annotations: dict[str, str]) -> Iterator[Object]:
    yield from map(hardware.manifest, hardware.nodes(nodes, Random(0)))
    for name in TEAMS:
        metadata = {"name": name, "annotations": annotations}
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _cpu_seconds(file: Path, pods: int, *, crowded: bool) -> float:
    """From reading the trace to the report. Reading the cluster would flatter the ratio."""
    cluster = Cluster([snapshot.read([str(file)], OWN_NAMESPACE)], Config(), OWN_NAMESPACE)
    text = trace(pods)
    caches.clear()
    began = time.process_time()
    histories = Replay(cluster, table.parse(text, "trace").pods).run(lambda _: None)
    totals = report(histories, cluster.capacity).cluster
    took = time.process_time() - began
    if totals.started < pods * 0.7 or not totals.waits or crowded != bool(totals.waits.median):
        raise Invalid(f"of {pods} pods, {totals.started} started, with {totals.waits}")
    return took


def measure(_: Options) -> Outcome:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for what, (nodes, annotations, crowded) in CASES.items():
            file = Path(folder, "cluster.json")
            file.write_text(json.dumps(list(_objects(nodes, annotations))))
            # A short run is at the mercy of the machine's speed, so several surround the long one.
            sizes = *[PODS] * 3, 10 * PODS, *[PODS] * 3
            took = [_cpu_seconds(file, pods, crowded=crowded) for pods in sizes]
            many, few = took.pop(3), statistics.mean(took)
            label = f"{10 * PODS:,} pods on {nodes:,} nodes, {what}"
            figures.append(Figure(label, many, "s", f"{PODS:,} pods", few, goal=12))
    return Outcome("CPU of `gpugate simulate`", figures)
