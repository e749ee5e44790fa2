"""How long a large gang holds the event loop, as it comes, is released, and is deleted."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from benchmarks import latency, machine, pods, reviews
from benchmarks.filled import Filled
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Outcome
from gpugate.demo.replica import Replica

MEMBERS = 512
_ASK = Ask(2000, 8192, units=1)
_CAPS = {"gpugate.io/max-gpus": "1000", "gpugate.io/when-full": "wait", "gpugate.io/depth": "0"}
# The annotations of each gang, besides its size.
GANGS = {
    "on any nodes": {},
    "in one zone": {"gpugate.io/gang-topology": "topology.kubernetes.io/zone"},
}


def _live(cluster: Filled, replica: Replica, queue: str, size: int, notes: dict[str, str]) -> None:
    """Create the members through the API server, see them all released, and delete them."""
    members = [pods.bare(_ASK, queue, f"member-{i}") for i in range(size)]
    lifted = replica.metric("gpugate_lifts_total", outcome="lifted")
    for pod in members:
        pod["metadata"]["labels"] = {"gpugate.io/gang": "job"}
        pod["metadata"]["annotations"] |= notes | {"gpugate.io/gang-size": str(size)}
        cluster.api.create(pod)
    path = f"/api/v1/namespaces/{queue}/pods"
    replica.process.wait_until(
        lambda: replica.metric("gpugate_lifts_total", outcome="lifted") >= lifted + size, 300
    )
    cluster.api.request("DELETE", path)


def measure(cluster: Filled, options: Options) -> Outcome:
    # A small cluster has too few GPUs free in one zone.
    size = min(MEMBERS, options.nodes // 8)
    work = latency.requests(itertools.cycle(reviews.take(cluster.content, "varied", 4000)))
    replica, figures = cluster.leading(), []
    for process in cluster.apiserver, cluster.etcd:
        machine.pin(process.pid, machine.CLIENT_CORE)
    for number, (name, notes) in enumerate(GANGS.items()):
        cluster.create_namespace(queue := f"gang-{number}", annotations=_CAPS)
        replica.process.wait_until(lambda: queue in replica.get("/metrics")[1])
        with machine.on_core(machine.CLIENT_CORE), ThreadPoolExecutor(1) as pool:
            life = pool.submit(_live, cluster, replica, queue, size, notes)
            with machine.real_time():
                timings = latency.paced(replica, work, life.done)
            life.result()
        slowest = 1000 * max(timing.seconds for timing in timings)
        figures.append(Figure(f"Slowest answer, gang {name}", slowest, "ms", goal=50))
    return Outcome(f"A gang of {size} at {options.nodes:,} nodes", figures)
