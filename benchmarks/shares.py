"""The leader's CPU to release one pod under fair_share, with many queues waiting against few."""

import time
from contextlib import closing

from benchmarks.filled import WAITING_ASKS, Filled
from benchmarks.options import Options
from benchmarks.release import Line
from benchmarks.results import Figure, Outcome
from gpugate.demo.replica import Replica

FEW = 20
DEPARTMENTS = 4
TREES = {"teams under one parent": 0, f"teams in {DEPARTMENTS} departments": DEPARTMENTS}
_POOL = {"max-gpus": "1", "scheduling": "fair_share", "reclaim": "evict"}
_UNLABELLED = "!gpugate.io/skip-cpu-pods"


class FairLine(Line):
    """Queues that take turns at one GPU. Each deserves it, so each has a claimant waiting."""

    def __init__(self, cluster: Filled, replica: Replica, queues: int, departments: int) -> None:
        self._departments = departments
        super().__init__(cluster, replica, queues, WAITING_ASKS[:1])

    def _queue(self, name: str, settings: dict[str, str]) -> str:
        settings = settings | {"namespaces": "*", "depth": "0"}
        notes = {f"gpugate.io/{key}": text for key, text in settings.items()}
        self._cluster.create_namespace(name, annotations=notes)
        return name

    def _start(self) -> None:
        self._running = next(self._turns)
        pool = self._queue(f"{self._running}-pool", _POOL)
        share = {"deserved": "gpus=1", "reclaim": "evict"}
        parents = [
            self._queue(f"{pool}-{number}", share | {"parent": pool})
            for number in range(self._departments)
        ] or [pool]
        for number, queue in enumerate(self._pods):
            self._queue(queue, {"deserved": "gpus=1", "parent": parents[number % len(parents)]})
        replica = self.replica
        replica.process.wait_until(lambda: queue in replica.get("/metrics")[1])
        self._add(self._running)
        self._await_lift(self._running)
        for queue in list(self._pods)[1:]:
            self._add(queue)
        waiting = len(self._pods) - 1
        replica.process.wait_until(lambda: replica.metric("gpugate_waiting_pods") == waiting)
        # The leader labels each new namespace once, which is no part of a release.
        replica.process.wait_until(self._all_labelled, 300)

    def _all_labelled(self) -> bool:
        time.sleep(1)
        unlabelled = self._cluster.api.items("/api/v1/namespaces", labelSelector=_UNLABELLED)
        return not any(each["metadata"]["name"] in self._pods for each in unlabelled)

    def release_one(self) -> None:
        """The fair order is a round robin here, and any other fails the run."""
        ended, self._running = self._running, next(self._turns)
        self._add(ended)
        self._etcd.delete(self._pods[ended].popleft())
        self._await_lift(self._running)


def measure(options: Options) -> Outcome:
    """On a cluster of its own, since its thousands of queues would weigh on other parts."""
    with Filled(options.nodes) as cluster:
        return _measure(cluster, options)


def _measure(cluster: Filled, options: Options) -> Outcome:
    replica, many = cluster.leading(), options.waiting_queues // DEPARTMENTS * DEPARTMENTS
    costs = {}
    for queues in FEW, many:  # The few come first, since a Namespace here is never deleted.
        for name, departments in TREES.items():
            with closing(FairLine(cluster, replica, queues, departments)) as line:
                line.release(1)
                costs[name, queues] = line.release(options.seconds / 3)
    figures = [
        Figure(f"CPU, {name}", costs[name, many], "µs", f"{FEW} queues", costs[name, FEW], 1.5)
        for name in TREES
    ]
    return Outcome(f"Releasing one pod, with {many:,} queues waiting", figures)
