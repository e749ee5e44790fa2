"""A release cycle looks only at what has changed. Its work is counted here, not timed."""

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.live import Live, capped, nodes
from tests.webhook.policy.rig import Cluster, table
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait

NODE = b.whole("t4", 8)


def gated(name, count=1, **more):
    body = b.gpus(count, schedulingGates=[{"name": b.GATE}], **more)
    return b.running(body, name=name, uid=name, creationTimestamp="2026-01-01T00:00:00Z")


def on_node(name, ns):
    return b.running(b.gpus(ns=ns), "t4", name=name, uid=name)


def following(cluster):
    cycles = Cycles(cluster.state)
    cycles.waitlist.follow()
    assert cycles.run().lifts == []
    return cycles


@pytest.fixture
def tried(monkeypatch):
    """The first pod of each batch that a cycle has tried."""
    names, original = [], Cycles._try

    def counting(self, turn, *rest):
        names.append(turn.head.name)
        return original(self, turn, *rest)

    monkeypatch.setattr(Cycles, "_try", counting)
    return names


@table(
    "scheduling, classes, lifted",
    {"strict": ("strict_fifo", 1, ["p0"]), "greedy": ("greedy_capacity", 4, ["p0", "p2"])},
)
def test_sizes_part_a_class_only_under_a_greedy_cap(scheduling, classes, lifted):
    sizes = {"p0": 3, "p1": 4, "p2": 1, "p3": 2}
    queue = b.namespace(max_resources={"cpu": "4"}, when_full="wait", scheduling=scheduling)
    pods = (gated(name, requests={"cpu": cores}) for name, cores in sizes.items())
    state = Cluster(NODE, queue, *pods).state
    assert len(state.pending.classes) == classes
    cycles = Cycles(state)
    outcome = cycles.run()
    assert [pod.name for pod in outcome.lifts] == lifted
    for name in sizes.keys() - lifted:
        reason = reason_to_wait(cycles, state.pods.by_uid[name], outcome.usage)
        assert reason.needed == 1000 * sizes[name]


def test_a_pods_end_wakes_only_its_own_queue(tried):
    teams = [f"team-{i:02}" for i in range(50)]
    cluster = Cluster(
        NODE,
        *(b.namespace(team, max_gpus=1, when_full="wait") for team in teams),
        *(on_node(f"runs-{team}", team) for team in teams),
        *(gated(f"waits-{team}", ns=team) for team in teams),
    )
    cycles = following(cluster)
    tried.clear()
    assert cycles.run().lifts == tried == []
    cluster.delete(on_node("runs-team-07", "team-07"))
    assert [pod.name for pod in cycles.run().lifts] == tried == ["waits-team-07"]


@pytest.mark.parametrize("scheduling", ["strict_fifo", "greedy_capacity"])
def test_a_shared_cap_wakes_only_as_many_as_it_has_room_for(tried, scheduling):
    teams = [f"team-{i:02}" for i in range(50)]
    cluster = Cluster(
        NODE,
        b.namespace("org", max_gpus=1, when_full="wait", scheduling=scheduling, namespaces="*"),
        *(b.namespace(team, parent="org") for team in teams),
        on_node("runs", "team-49"),
        *(gated(f"waits-{team}", ns=team) for team in teams),
    )
    cycles = following(cluster)
    tried.clear()
    cluster.delete(on_node("runs", "team-49"))
    assert [pod.name for pod in cycles.run().lifts] == tried == ["waits-team-00"]


def test_a_gang_is_tried_once_its_last_member_has_come(tried):
    cluster = Cluster(b.whole("t4", 30), b.namespace(max_gpus=30, when_full="wait"))
    cycles = following(cluster)
    member = {"labels": {"gpugate.io/gang": "job"}, "notes": {"gpugate.io/gang-size": 30}}
    released = []
    for number in range(30):
        cluster.put(gated(f"m{number:02}", **member))
        released.append(len(cycles.run().lifts))
    assert (released, tried) == ([0] * 29 + [30], ["m00"])


def test_a_pod_behind_the_head_of_its_own_queue_holds_up_no_other_queue():
    teams = capped(2, "red", parent="org"), b.namespace("blue", parent="org")
    live = Live(*nodes(1), capped(4, "org", namespaces="*"), *teams)
    live.submit("red", b.gpus(1, ns="red"), 3)
    live.submit("blue", b.gpus(1, ns="blue"))
    live.submit("large", b.gpus(2, ns="red"))
    live.submit("blue", b.gpus(1, ns="blue"))
    live.shows(red="runs queue_full", large="queue_full", blue="runs")
    live.submit("late", b.gpus(1, ns="blue"))
    live.remove("red-0")
    live.remove("blue-0")
    live.shows(red="runs", large="queue_full", late="queue_full")
