"""One trace on the real control plane and through `simulate`; and the leader's log as a trace.

The test keeps the trace's time. At each moment it submits and finishes what is due, and goes on
only when just the pods that the replay has running are bound.
"""

import json
from collections import defaultdict
from functools import partial

import pytest

from gpugate.demo import kubelet
from gpugate.demo.api import Watch, collection_path
from tests.e2e import build
from tests.e2e.pool import EVICTING, Pool
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually
from tests.webhook.simulation.rig import Simulator, as_csv, row
from webhook.files import snapshot
from webhook.policy.model.config import Config
from webhook.simulation.cluster import Cluster
from webhook.simulation.replay import Replay
from webhook.simulation.traces import table


def trace(vision: str, speech: str, fifo: str, free: str):
    """Pods of one real second go by name, so the names are in the order of submission."""
    return [
        # A fair order. The gang borrows, is evicted for the owner, and starts again.
        row("a", 0, 1000, 2, vision, gpu_type="H100"),
        row("b0", 1, 300, 2, vision, gpu_type="H100", gang="b"),
        row("b1", 2, 310, 2, vision, gpu_type="H100", gang="b"),
        row("c", 3, 50, 1, vision, gpu_type="H100"),
        row("d", 10, 100, 3, speech, gpu_type="H100"),
        row("e", 11, 500, 7, speech, gpu_type="H100"),
        # A strict line of fractions, each charged for the slices that it gets.
        row("f", 20, 200, 0.5, fifo),
        row("g", 21, 40, 0.7, fifo),
        row("h", 22, 20, 0.2, fifo),
        row("i", 23, 30, 0.3, fifo),
        # No cap: the scheduler lets a small pod pass a large one.
        row("j", 30, 120, 3, free, gpu_type="L4"),
        row("k", 31, 25, 2, free, gpu_type="L4"),
        row("l", 32, 400, 1, free, gpu_type="L4"),
    ]


def manifest(written, name):
    share = written["gpus"] < 1
    notes = settings(preemptible="true") | ({"gpu-fraction": str(written["gpus"])} if share else {})
    notes |= settings(gpu_type=written["gpu_type"]) if "gpu_type" in written else {}
    notes |= settings(gang_size=2) if "gang" in written else {}
    labels = settings(gang=written["gang"]) if "gang" in written else {}
    gpus = None if share else written["gpus"]
    return build.pod(written["namespace"], name, gpus=gpus, annotations=notes, labels=labels)


class Driver:
    def __init__(self, api, rows, histories):
        self.api, self.order, self.refused = api, [], set()
        self.namespaces = {written["namespace"] for written in rows}
        # The replay's start and end of each real pod. A victim's replacement is a pod of its own.
        self.runs, self.victims = {}, set()
        self.finishing, self.coming, self.replacing = (defaultdict(list) for _ in range(3))
        for written, history in zip(rows, histories, strict=True):
            self.coming[written["submit"]].append(pod := manifest(written, name := written["name"]))
            if history.evictions:
                evicted, _ = history.attempts
                self.runs[name] = evicted.start, evicted.end
                self.victims.add(name)
                self.replacing[evicted.end].append(
                    pod := manifest(written, name := f"{name}-again")
                )
            for last in history.attempts[-1:]:
                self.runs[name] = last.start, last.end
                self.finishing[last.end].append(pod)

    def _play(self, time):
        for pod in self.finishing[time]:
            kubelet.finish(self.api, pod)
        for pod in self.coming[time]:
            if self.api.request("POST", collection_path(pod), pod).status == 403:
                self.refused.add(pod["metadata"]["name"])
        for pod in self.replacing[time]:
            eventually(lambda: not self.victims & self._bound())
            self.api.create(pod)

    def _bound(self):
        placed = (Team(self.api, name).placed() for name in self.namespaces)
        return {name for each in placed for name, node in each.items() if node}

    def _see(self, event, pod):
        if event != "LISTED" and pod["metadata"]["namespace"] in self.namespaces:
            self.order += {pod["metadata"]["name"]} - set(self.order)

    def _has_come_to(self, time):
        assert self._bound() == {n for n, (start, end) in self.runs.items() if start <= time < end}
        return True

    def run(self):
        with Watch(self.api, "/api/v1/pods", self._see, fieldSelector="spec.nodeName!="):
            for time in sorted({*self.coming, *self.finishing}):
                self._play(time)
                eventually(partial(self._has_come_to, time))
            eventually(lambda: len(self.order) == len(self.runs))


@pytest.fixture
def simulator(tmp_path):
    return Simulator(tmp_path)


def ended(*replicas):
    return [line for each in replicas for line in each.logs() if line["message"] == "pod ended"]


def test_a_trace_starts_its_pods_in_the_same_order_as_on_a_real_cluster(sandbox, simulator):
    sandbox.add(*(build.node(kind, kind) for kind in ("h100", "l4", "rtx-sliced")))
    pool = Pool.new(sandbox, max_gpus=6, **EVICTING)
    teams = [pool.team(deserved="gpus=3").name for _ in range(2)]
    teams += [sandbox.namespace(settings(max_gpus=1, when_full="wait")), sandbox.namespace()]
    rows = trace(*teams)
    exported = sandbox.kubectl("get", "nodes,namespaces", "-o", "yaml").stdout

    objects = snapshot.read([simulator.write("exported.yaml", exported)], "gpugate-system")
    cluster = Cluster([objects], Config(), "gpugate-system")
    histories = Replay(cluster, table.parse(as_csv(rows), "").pods).run(lambda _: None)
    driver = Driver(sandbox.api, rows, histories)
    driver.run()

    starts = [driver.runs[name][0] for name in driver.order]
    assert starts == sorted(starts)
    assert driver.order != sorted(driver.order)
    assert (driver.refused, driver.victims) == ({"e"}, {"b0", "b1"})
    reported = simulator.pods(rows, exported)
    last_starts = {name.removesuffix("-again"): driver.runs[name][0] for name in driver.order}
    assert {name: pod["start"] for name, pod in reported.items()} == last_starts | {"e": None}

    def logged():
        lines = [line for line in ended(sandbox.replica) if line["namespace"] in teams]
        assert sorted(line["name"] for line in lines) == sorted(driver.order)
        return lines

    lines = eventually(logged)
    again = simulator.pods("".join(json.dumps(line) + "\n" for line in lines), exported)
    for line in lines:
        real, simulated = (line["node"], line["charged"]), reported[line["name"].split("-")[0]]
        assert real == (simulated["node"], simulated["charged"])
        assert again[line["name"]]["asked"] == simulated["asked"]


def test_pods_that_end_while_the_leader_changes_are_all_in_the_trace(make_cluster, simulator):
    cluster = make_cluster(replicas=2, controllers=False, webhook_flags=["--lease-seconds=3"])
    cluster.api.create(node := build.node("l4", "l4"))
    team, leader = Team(cluster.api, "default"), eventually(cluster.leader)
    team.submit("before", "between", nodeName="l4")
    team.submit("never-ran", gpus=4)
    team.finish("before")
    eventually(lambda: ended(leader))
    assert len(ended(*cluster.replicas)) == 1

    leader.kill()
    cluster.api.delete(team.pod("never-ran"))
    team.finish("between")
    eventually(lambda: len({line["name"] for line in ended(*cluster.replicas)}) == 3)
    log = "".join(replica.process.log() for replica in cluster.replicas)
    names = [pod["name"] for pod in simulator.report(log, [node])["pods"]]
    assert names == ["before", "between", "never-ran"]
    assert {line["name"] for line in ended(*cluster.replicas) if not line["node"]} == {"never-ran"}
