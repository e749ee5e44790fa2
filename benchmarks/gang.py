"""How long a large gang holds the event loop, as it comes, is released, and is deleted."""

import itertools
import multiprocessing
import time
from multiprocessing.process import BaseProcess

from benchmarks import latency, machine, pods, reviews
from benchmarks.filled import Filled
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.replica import Replica

MEMBERS = 512
RELEASE_SECONDS = 300
_ASK = Ask(2000, 8192, units=1)
_CAPS = {"gpugate.io/max-gpus": "1000", "gpugate.io/when-full": "wait", "gpugate.io/depth": "0"}
# The annotations of each gang, besides its size.
GANGS = {
    "on any nodes": {},
    "in one zone": {"gpugate.io/gang-topology": "topology.kubernetes.io/zone"},
}


def _live(cluster: Filled, queue: str, size: int, notes: dict[str, str]) -> None:
    """Create the members through the API server, see them all released, and delete them."""
    api = cluster.api
    api.close()  # The connections that this process has inherited are its parent's.
    members = [pods.bare(_ASK, queue, f"member-{i}") for i in range(size)]
    for pod in members:
        pod["metadata"]["labels"] = {"gpugate.io/gang": "job"}
        pod["metadata"]["annotations"] |= notes | {"gpugate.io/gang-size": str(size)}
        api.create(pod)
    deadline = time.monotonic() + RELEASE_SECONDS
    for pod in members:
        while api.get(pod)["spec"].get("schedulingGates"):
            if time.monotonic() > deadline:
                raise Invalid(f"the gang was not released within {RELEASE_SECONDS} s")
            time.sleep(0.05)
    api.delete(f"/api/v1/namespaces/{queue}/pods")
    time.sleep(1)  # For the webhook to see the last of that.


def _slowest(replica: Replica, work: latency.Requests, life: BaseProcess) -> float:
    """Milliseconds. The gang lives in another process, so that the client never waits for it."""
    with machine.on_core(machine.CLIENT_CORE), machine.real_time():
        latency.paced(replica, work, latency.after(1))
        life.start()
        timings = latency.paced(replica, work, lambda: not life.is_alive())
    if life.exitcode:
        raise Invalid("the gang could not be created and released")
    return 1000 * max(timing.seconds for timing in timings)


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
        arguments = cluster, queue, size, notes
        life = multiprocessing.get_context("fork").Process(target=_live, args=arguments)
        slowest = _slowest(replica, work, life)
        figures.append(Figure(f"Slowest answer, gang {name}", slowest, "ms", goal=50))
    return Outcome(f"A gang of {size} at {options.nodes:,} nodes", figures)
