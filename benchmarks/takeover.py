"""From a new leader's taking the Lease to its first lift, in a large cluster."""

import time
from contextlib import closing
from datetime import datetime

from benchmarks import machine
from benchmarks.filled import WAITING_ASKS, Filled
from benchmarks.options import Options
from benchmarks.release import SHORT, Line
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.cluster import NAMESPACE
from webhook.release import lease

_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{lease.NAME}"


def _first_lift(cluster: Filled, waiting: int) -> tuple[float, float]:
    """The leader is killed, and a pod ends. Gives the seconds, and the new leader's memory."""
    with closing(Line(cluster, cluster.leading(), 1, WAITING_ASKS[:1])) as line:
        line.grow(waiting)
        follower, _ = cluster.timed_start()
        cluster.route(follower.port)
        cluster.replicas.pop(0).kill()
        killed_at = time.time()
        line.replica = follower
        line.release_one()
        lifted_at = time.time()
        taken_at = datetime.fromisoformat(cluster.api.get(_LEASE)["spec"]["acquireTime"])
        if taken_at.timestamp() < killed_at:
            raise Invalid("the Lease had changed hands before the leader was killed")
        return lifted_at - taken_at.timestamp(), machine.mebibytes(follower.process.pid, "VmHWM")


def measure(cluster: Filled, options: Options) -> Outcome:
    short, peak = _first_lift(cluster, SHORT)
    many = max(SHORT, options.waiting // 5)
    long, _ = _first_lift(cluster, many)
    return Outcome(
        f"A new leader at {options.nodes:,} nodes",
        [
            Figure(f"From the Lease to its first lift, {SHORT} waiting", short, "s", goal=3),
            Figure(f"The same, {many:,} waiting", long, "s", goal=3),
            Figure(f"Its peak memory, {SHORT} waiting", peak, "MiB", goal=150),
        ],
    )
