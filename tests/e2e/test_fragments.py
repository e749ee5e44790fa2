"""Gangs start whole, and all get their turn, on nodes that the real scheduler has fragmented."""

import itertools
import random

import pytest

from gpugate.demo import kubelet
from tests.e2e import build, mix
from tests.e2e.observer import Observer, Pod
from tests.e2e.team import Team
from tests.e2e.wait import eventually

# So large that it only puts pods behind the gate.
CAP = 10_000


class Marker:
    """Sends a pod through the gate and the scheduler, to a node that no other pod can use.

    Once it is bound, both have seen all that happened to pods before it.
    """

    def __init__(self, sandbox, observer: Observer) -> None:
        taint = {"key": "marker", "effect": "NoSchedule"}
        sandbox.add(build.node("marker", taints=[taint], capacity={"pods": CAP}))
        self._team, self._observer = Team.new(sandbox, max_resources=f"cpu={CAP}"), observer
        self._fields = {
            "nodeSelector": {"kubernetes.io/hostname": "marker"},
            "tolerations": [taint],
        }
        self._numbers = itertools.count()

    def catch_up(self) -> None:
        name = f"marker-{next(self._numbers)}"
        self._team.submit(name, gpus=None, limits={"cpu": "1m"}, **self._fields)
        eventually(lambda: name in self._observer.names(self._team.name, "bound"), interval=0.005)


class Run:
    def __init__(self, api, observer: Observer, works: list[mix.Work]) -> None:
        self._api, self._observer, self._works = api, observer, works
        self._namespaces = {work.namespace for work in works}
        self._ended: set[str] = set()
        # The gangs that have been seen to wait with all their members there.
        self.waited: set[str] = set()

    @property
    def over(self) -> bool:
        return len(self._ended) == sum(len(work.sizes) for work in self._works)

    def pods(self) -> dict[str, Pod]:
        return {pod.name: pod for pod in self._observer.pods(self._namespaces)}

    def running(self) -> list[Pod]:
        """Wait until each gang is wholly gated or wholly bound. No pod ends meanwhile."""
        return eventually(lambda: [self._running()], interval=0.01)[0]

    def _running(self) -> list[Pod]:
        pods = self.pods()
        for work in [each for each in self._works if len(each.sizes) > 1]:
            members = [pods[name] for name in work.names if name in pods]
            states = {pod.state for pod in members}
            assert states <= {"gated"} or states <= {"bound", "ended"}, (
                f"partly bound: {work}, {[pod.node or pod.state for pod in members]}"
            )
            if states == {"gated"} and len(members) == len(work.sizes):
                self.waited.add(work.name)
        return [
            p for _, p in sorted(pods.items()) if p.state == "bound" and p.name not in self._ended
        ]

    def something_running(self) -> list[Pod]:
        def check() -> list[Pod]:
            running, left = self._running(), self.pods().keys() - self._ended
            assert running, f"the nodes are empty, yet these wait: {sorted(left)}"
            return running

        return eventually(check, interval=0.01)

    def end(self, pod: Pod, *, delete: bool) -> None:
        self._ended.add(pod.name)
        if delete:
            self._api.delete(build.pod(pod.namespace, pod.name), gracePeriodSeconds=0)
        else:
            kubelet.finish(self._api, build.pod(pod.namespace, pod.name))


@pytest.mark.parametrize(("seed", "node_count", "count"), [(1, 4, 24)])
def test_no_gang_is_left_partly_bound_and_each_runs_in_the_end(sandbox, seed, node_count, count):
    chance, nodes = random.Random(seed), mix.nodes(node_count)
    sandbox.add(*nodes)
    orders = "strict_fifo", "greedy_capacity"
    capped = [Team.new(sandbox, max_gpus=CAP, scheduling=order).name for order in orders]
    works = list(mix.generate(chance, count, node_count, capped, uncapped=sandbox.namespace()))
    # In order, but for some overlap, so that gangs are incomplete side by side.
    spread = [(n + 4 * chance.random(), pod) for n, work in enumerate(works) for pod in work.pods()]
    to_come = [pod for _, pod in sorted(spread, key=lambda each: each[0])]

    with Observer(sandbox.api) as observer:
        marker, run = Marker(sandbox, observer), Run(sandbox.api, observer, works)
        while not run.over:
            # Pods come faster than they end, so a line builds up.
            for pod in to_come[:4]:
                sandbox.api.create(pod)
            del to_come[:4]
            marker.catch_up()
            if running := run.running() if to_come else run.something_running():
                run.end(chance.choice(running), delete=chance.random() < 0.3)

    assert run.waited, "no gang had to wait for nodes"
    pods = run.pods()
    cliques = {node["metadata"]["name"]: node["metadata"]["labels"][mix.CLIQUE] for node in nodes}
    for work in works:
        if work.one_clique:
            assert len({cliques[pods[name].node] for name in work.names}) == 1, work
