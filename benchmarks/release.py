"""The leader's CPU to release one pod, with a long line against a short one."""

import itertools
import time
from collections import deque
from contextlib import closing
from random import Random

from benchmarks import clusters, machine
from benchmarks.filled import WAITING_ASKS, Filled
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Outcome
from benchmarks.storage import Etcd, Stored
from gpugate.demo.replica import Replica
from webhook.policy.model import keys

SHORT = 100
LIFT_SECONDS = 120
RELEASES_PER_SECOND = 20
# A line's queues, and the sizes of its pods.
LINES = {"alike, in one queue": (1, WAITING_ASKS[:1]), "varied, in 50 queues": (50, WAITING_ASKS)}
_CAPS = {
    "gpugate.io/max-gpus": "1",
    "gpugate.io/max-resources": "cpu=64, memory=512Gi",
    "gpugate.io/when-full": "wait",
    "gpugate.io/depth": "0",
}
_serial, _queue_numbers = itertools.count(), itertools.count()


class Line:
    """Queues with room for one pod each. The first pod of each is the one that is released."""

    def __init__(self, cluster: Filled, replica: Replica, queues: int, asks: list[Ask]) -> None:
        self._cluster, self.replica, self._asks = cluster, replica, asks
        self._etcd = Etcd(cluster.etcd_url)
        # Not a seed that a cluster has, or these pods would take the uids of its pods.
        self._random = Random(f"line {next(_serial)}")
        self._pods = {f"q-{next(_queue_numbers):06}": deque[Stored]() for _ in range(queues)}
        self._turns = itertools.cycle(self._pods)
        self._start()

    def _start(self) -> None:
        for queue in self._pods:
            self._cluster.create_namespace(queue, annotations=_CAPS)
        self.replica.process.wait_until(lambda: queue in self.replica.get("/metrics")[1])
        for queue in self._pods:
            self._add(queue)
            self._await_lift(queue)

    def close(self) -> None:
        for pods in self._pods.values():
            while pods:
                self._etcd.delete(pods.pop())
        self._etcd.close()

    def _add(self, queue: str) -> None:
        mould = self._cluster.moulds[self._random.choice(self._asks)]
        pod = mould.cast(queue, f"waiter-{next(_serial):07}", clusters.uid(self._random))
        self._etcd.put(pod)
        self._pods[queue].append(pod)

    def _await_lift(self, queue: str) -> None:
        head, deadline = self._pods[queue][0], time.monotonic() + LIFT_SECONDS
        while keys.GATE.encode() in self._etcd.get(queue, head.name):
            if time.monotonic() > deadline:
                raise self.replica.process.failure(f"did not release {queue}/{head.name}")
            time.sleep(0.005)

    def grow(self, waiting: int) -> None:
        for _ in range(waiting - sum(len(pods) - 1 for pods in self._pods.values())):
            self._add(next(self._turns))
        replica = self.replica
        replica.process.wait_until(lambda: replica.metric("gpugate_waiting_pods") == waiting)

    def release_one(self) -> None:
        queue = next(self._turns)
        self._add(queue)
        self._etcd.delete(self._pods[queue].popleft())
        self._await_lift(queue)

    def release(self, seconds: float) -> float:
        """A pod ends, the next is released, and a new one joins. Microseconds of CPU for each."""
        pid, count = self.replica.process.pid, 0
        before, started = machine.cpu_seconds(pid), time.monotonic()
        while time.monotonic() - started < seconds:
            count += 1
            self.release_one()
            time.sleep(max(0, started + count / RELEASES_PER_SECOND - time.monotonic()))
        return 1e6 * (machine.cpu_seconds(pid) - before) / count


def measure(cluster: Filled, options: Options) -> Outcome:
    figures = []
    replica = cluster.leading()
    for name, (queues, asks) in LINES.items():
        with closing(Line(cluster, replica, queues, asks)) as line:
            costs = []
            for waiting in SHORT, options.waiting:
                line.grow(waiting)
                line.release(1)
                costs.append(line.release(options.seconds / 3))
        against = f"{SHORT} waiting"
        figures.append(Figure(f"CPU, pods {name}", costs[1], "µs", against, costs[0], 1.5))
    return Outcome(f"Releasing one pod, with {options.waiting:,} waiting", figures)
