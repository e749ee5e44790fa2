"""Caps, gangs, shares, fractions and types behave in a replay as they do on a cluster."""

import random
from collections import Counter

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.build import namespace, sliced, whole
from tests.webhook.simulation.rig import row
from webhook.simulation import replay

H100 = whole("h100", 8)
WAITS = {"max_gpus": 4, "when_full": "wait"}
LARGE_THEN_SMALL = [row("a", gpus=3), row("b", 1, gpus=2), row("c", 2)]


def pool(**settings):
    """Two teams that each deserve half of four GPUs."""
    org = namespace("org", max_gpus=4, scheduling="fair_share", namespaces="*", **settings)
    return [H100, org, *(namespace(n, parent="org", deserved="gpus=2") for n in ("team", "other"))]


CASES = {
    "without a cap, a small pod passes one that has no node": (
        [whole("t4", 4)],
        LARGE_THEN_SMALL,
        {"a": 0, "b": 100, "c": 2},
    ),
    "strict_fifo keeps the room for the first": (
        [H100, namespace(**WAITS)],
        LARGE_THEN_SMALL,
        {"a": 0, "b": 100, "c": 100},
    ),
    "greedy_capacity lets later pods go": (
        [H100, namespace(**WAITS, scheduling="greedy_capacity")],
        LARGE_THEN_SMALL,
        {"a": 0, "b": 100, "c": 2},
    ),
    "a full cap refuses, and has room again as a pod ends": (
        [H100, namespace(max_gpus=4, when_full="reject")],
        [row("a", gpus=4), row("b", 99), row("c", 100)],
        {"a": 0, "b": "queue_full", "c": 100},
    ),
    "what can never run is refused": (
        [H100, namespace(**WAITS)],
        [row("cap", gpus=5), row("type", gpu_type="T4"), row("cpu", cpu=65)],
        {"cap": "exceeds_cap", "type": "no_node_fits", "cpu": "no_node_fits"},
    ),
    "a line has a depth": (
        [H100, namespace(max_gpus=1, when_full="wait", depth=2)],
        [row("a"), row("b"), row("c")],
        {"a": 0, "b": 100, "c": "queue_depth"},
    ),
    "pods of one second wait by name": (
        [H100, namespace(max_gpus=1, when_full="wait")],
        [row("first"), row("z", 1.2), row("y", 1.7)],
        {"first": 0, "y": 100, "z": 200},
    ),
    "rows need not be in order": ([whole("t4", 1)], [row("b", 5), row("a")], {"a": 0, "b": 100}),
    "CPU and memory count on the node": (
        [H100],
        [row("a", cpu=60), row("b", cpu=8), row("c", memory="500Gi"), row("d", memory="20Gi")],
        {"a": 0, "b": 100, "c": 0, "d": 100},
    ),
    "a DaemonSet's pod keeps its room": (
        [H100, b.running(b.pod(requests={"cpu": 10}), "h100", name="agent")],
        [row("a", cpu=54), row("b", cpu=55)],
        {"a": 0, "b": "nodes_full"},
    ),
    "a cordoned node takes nothing": (
        [whole("t4", unschedulable=True), H100],
        [row("a", gpu_type="T4")],
        {"a": "no_node_fits"},
    ),
    "the GPU taint is tolerated": (
        [whole("t4", 1, taints=[b.taint(b.GPU)]), whole("l4", 1)],
        [row("a"), row("b")],
        {"a": 0, "b": 0},
    ),
    "fractions share a sliced card": (
        [sliced("t4", 1, 4)],
        [row(name, gpus=0.5) for name in "abc"],
        {"a": 0, "b": 0, "c": 100},
    ),
    "a gang starts when its last member has come": (
        [H100],
        [row("a", gang="g"), row("b", 30, gang="g")],
        {"a": 30, "b": 30},
    ),
    "a gang waits for nodes for all members": (
        [H100],
        [row("a", gpus=4), row("b", 1, gpus=4, gang="g"), row("c", 1, gpus=4, gang="g")],
        {"a": 0, "b": 100, "c": 100},
    ),
    "a gang waits for its cap, also under reject": (
        [H100, namespace(max_gpus=2)],
        [row("a"), row("b", 1, gang="g"), row("c", 1, gang="g")],
        {"a": 0, "b": 100, "c": 100},
    ),
    "a gang that loses a member to its cap never starts": (
        [H100, namespace(max_gpus=1)],
        [row("a", gang="g"), row("b", gang="g")],
        {"a": "gang_incomplete", "b": "exceeds_cap"},
    ),
    "gangs of one name in two namespaces are two": (
        [H100],
        [row("a", gang="g"), row("b", 30, gang="g", namespace="other")],
        {"a": 0, "b": 30},
    ),
    "a pod that has had no node for 60 s no longer counts against `all`": (
        [whole("t4", 4), namespace(max_gpus="all")],
        [row("a", 0, 500, 2), row("large", gpus=4, namespace="other"), row("b", 1)],
        {"a": 0, "large": 500, "b": 61},
    ),
    "the fair order serves the team that has less": (
        pool(),
        [row("a", gpus=3), row("b", 0, 50), row("c", 1), row("x", 2, namespace="other")],
        {"a": 0, "b": 0, "x": 50, "c": 100},
    ),
}


@pytest.mark.parametrize(("objects", "rows", "expected"), CASES.values(), ids=CASES.keys())
def test_starts(simulator, objects, rows, expected):
    assert simulator.starts(rows, objects) == expected


def test_a_fraction_is_charged_for_the_offer_that_it_gets(simulator):
    rows = [row("part", gpus=0.2), row("memory", gpu_memory="3Gi"), row("large", gpus=0.6)]
    pods = simulator.pods(rows, [sliced("t4", 2, 4, "t4"), H100])
    assert {name: (p["node"], p["asked"], p["charged"]) for name, p in pods.items()} == {
        "part": ("t4", 0.2, 0.25),
        "memory": ("t4", 0.2, 0.25),
        "large": ("h100", 0.6, 1),
    }


def test_an_untyped_pod_is_steered_off_a_type_whose_cap_is_full(simulator):
    objects = [H100, whole("l4"), namespace(max_accelerators="L4=1,H100=1", when_full="wait")]
    pods = simulator.pods([row("a", gpu_type="L4"), row("b"), row("c")], objects)
    assert [(p["start"], p["node"]) for p in pods.values()][:2] == [(0, "l4"), (0, "h100")]
    assert pods["c"]["start"] == 100


def test_a_preferred_node_group_is_filled_first(simulator):
    nodes = [whole("t4", size, g, labels={b.GROUP: g}) for g, size in (("own", 2), ("spare", 1))]
    team = namespace(nodegroup_affinity=b.groups(required=["own", "spare"], preferred=["own"]))
    pods = simulator.pods([row("a"), row("b"), row("c")], [*nodes, team])
    assert [pod["node"] for pod in pods.values()] == ["own", "own", "spare"]


@pytest.mark.parametrize(
    ("mode", "node"),
    [
        ("NonMemoryEnforced", whole("t4", 2)),
        ("NvFractions", whole("t4", 2)),
        ("Hami", b.hami_node("t4", "t4")),
        ("VolcanoVgpu", b.volcano_node("t4", "t4")),
    ],
)
def test_shares_are_packed_card_by_card(simulator, mode, node):
    """The node has 0.8 left, but no card has 0.6."""
    rows = [row(name, gpus=0.6) for name in "abc"] + [row("d", 1, gpus=0.4)]
    assert simulator.starts(rows, [node], mode=mode) == {"a": 0, "b": 0, "c": 100, "d": 1}


def test_a_whole_gpu_needs_a_card_that_holds_no_share(simulator):
    rows = [row("a", gpus=0.1), row("b", gpus=0.1), row("c"), row("d", 1)]
    starts = simulator.starts(rows, [whole("t4", 2)], mode="NonMemoryEnforced")
    assert starts == {"a": 0, "b": 0, "c": 0, "d": 100}


def test_a_share_is_taken_back_after_min_runtime_and_the_victim_starts_again(simulator):
    rows = [row("a", 0, 5000, 2), row("b", 0, 1000, 2), row("x", 20, 100, 2, "other")]
    kept, victim, claimant = simulator.report(rows, pool(reclaim="evict"))["pods"]
    assert (kept["evictions"], kept["end"], claimant["start"]) == (0, 5000, 601)
    assert [victim[key] for key in ("evictions", "start", "end", "waited")] == [1, 701, 1701, 100]


def test_a_gang_is_evicted_whole_but_for_members_that_have_finished(simulator):
    gang = [row("a", 0, 5, gang="g"), *(row(name, 0, 1000, gang="g") for name in "bcd")]
    objects = pool(reclaim="evict", min_runtime="0s")
    pods = simulator.pods([*gang, row("x", 20, 100, 2, "other")], objects)
    assert {name: (p["evictions"], p["start"]) for name, p in pods.items()} == {
        "a": (0, 0),
        **dict.fromkeys("bcd", (1, 120)),
        "x": (0, 20),
    }


def test_a_pod_that_is_evicted_again_and_again_is_given_up(simulator, monkeypatch):
    monkeypatch.setattr(replay, "MAX_EVICTIONS", 2)
    claimants = [row(f"x{at}", at, 10, 2, "other") for at in (20, 40, 60)]
    objects = pool(reclaim="evict", min_runtime="0s")
    pod = simulator.pods([row("a", gpus=4), *claimants], objects)["a"]
    assert (pod["evictions"], pod["end"], pod["reason"]) == (2, 40, "evicted")


@pytest.mark.parametrize("seed", range(4))
def test_no_cap_or_node_is_ever_overfilled_and_every_pod_runs(simulator, seed):
    choose = random.Random(seed).choice
    rows = []
    for n in range(120):
        times = choose(range(3000)), choose(range(1, 300))
        fields = (*times, choose([0.25, 0.5, 1, 1, 2]), choose(["team", "other"]))
        members = choose([1, 1, 1, 2])
        rows += [row(f"p{n}-{i}", *fields, gang=f"g{n}" * (members - 1)) for i in range(members)]
    nodes = [whole("h100", 2, "a"), whole("h100", 2, "b"), sliced("t4", 1, 4, "c", renamed=True)]
    objects = [*nodes, *pool(reclaim="evict", min_runtime="30s")[1:]]
    report = simulator.report(rows, objects)
    assert report["cluster"]["evictions"]
    for written, pod in zip(rows, report["pods"], strict=True):
        assert pod["start"] >= written["submit"]
        assert pod["end"] - pod["start"] == written["duration"]
        used = Counter()
        for other in report["pods"]:
            if other["start"] <= pod["start"] < other["end"]:
                used[other["node"]] += other["charged"]
        assert used <= Counter(a=2, b=2, c=1)
        assert used.total() <= 4
