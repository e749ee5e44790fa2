"""Each formula against values worked by hand. A node has 64 cores and 512Gi unless told."""

import json

import pytest

from tests.e2e.build import node, resource
from tests.webhook.extender.placement.worlds import BINPACK, FIT, GPU, SPREAD, cluster, pod, typed
from webhook.extender.placement import facts, formulas, settings
from webhook.extender.placement.facts import Footprint, Load
from webhook.extender.placement.occupancy import Occupancy
from webhook.extender.placement.scoring import Scorer, ranks
from webhook.policy.model.config import Mode

NOW = 1000
MIG = "nvidia.com/mig-1g.5gb"
GIB = 2**30 * 1000
H100, SLICED = node("n", "h100"), node("n", "t4-sliced")


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


def judged(placement, asking, *objects, load=None, unmeasured=(), **config):
    """The terms of the node `n`, and the objection to it."""
    state = cluster(placement, *objects, **config).state
    request = facts.incoming(state, typed(asking))
    scorer = Scorer(settings.read(placement), request, {"n": load} if load else {}, NOW)
    nodes = Occupancy(state).nodes(state.cluster.nodes.by_name)
    terms = {key: term["n"] for key, term in scorer.terms(nodes, {"n": unmeasured}).items()}
    return terms, scorer.filtered("n", nodes["n"])


def most(weight=1):
    return {"type": "MostAllocated", "weight": weight}


def own(scoring, weights):
    written = {facts.SCORING_TYPE: scoring, facts.SCORING_WEIGHTS: weights}
    return pod(gpus=2, cpu=16, annotations={k: v for k, v in written.items() if v})


# The node holds 2 of 8 GPUs, 16 of 64 cores, 128 of 512Gi, and 1 of 4 of example.com/nic.
STRATEGY = {
    "by default, the least of cpu and memory": ({}, pod(cpu=16, memory="256Gi"), 375),
    "only what is requested counts": ({}, pod(cpu=16), 500),
    "nothing that is configured": ({}, pod(gpus=1), 0),
    "weights": ({"resources": {GPU: most(3), "cpu": {}}}, pod(gpus=4, cpu=32), 625),
    "the plugin's weight": ({"resourceStrategyFitWeight": 2}, pod(cpu=16), 100),
    "exactly full": ({"resources": {GPU: most()}}, pod(gpus=6), 1000),
    "one resource over": ({"resources": {GPU: most(), "cpu": {}}}, pod(gpus=7, cpu=1), 0),
    "a lacking resource still weighs": (
        {"resources": {"amd.com/gpu": most(3), "cpu": {}}},
        pod(cpu=16, limits={"amd.com/gpu": 1}),
        125,
    ),
    "any extended resource": (
        {"resources": {"example.com/*": most()}},
        pod(limits={"example.com/nic": 2}),
        750,
    ),
    "the longest prefix": ({"resources": {"nv*": {}, "nvidia.com/*": most()}}, pod(gpus=4), 750),
    "an exact name first": ({"resources": {GPU + "*": most(), GPU: {}}}, pod(gpus=4), 250),
    "the pod's own table": ({}, own("MostAllocated", json.dumps({GPU: 1})), 500),
    "its type without weights": ({}, own("MostAllocated", None), 0),
    "its weights are nonsense": ({}, own("MostAllocated", "{"), 0),
    "its weights alone": ({}, own(None, json.dumps({"memory": 1})), 500),
}


@cases(STRATEGY)
def test_resource_strategy_fit(case):
    arguments, asking, want = case
    held = pod("old", on="n", gpus=2, cpu=16, memory="128Gi", limits={"example.com/nic": 1})
    machine = node("n", "h100", capacity={"example.com/nic": 4})
    assert judged({FIT: arguments}, asking, machine, held)[0] == {FIT: pytest.approx(want)}


SRA = {
    "neither scarce resource": (node("n"), pod(cpu=1), 200),
    "the lighter one": (node("n", "a100-mig"), pod(cpu=1), 150),
    "the heavier one": (H100, pod(cpu=1), 50),
    "whether or not the pod wants it": (H100, pod(gpus=1), 50),
    "it lacks what is asked": (node("n"), pod(gpus=1), 0),
}


@cases(SRA)
def test_sra(case):
    machine, asking, want = case
    sra = {"enable": True, "resources": f"{GPU}, {MIG}", "weight": 2, "resourceWeight": {GPU: 3}}
    assert judged({FIT: {"sra": sra}}, asking, machine)[0]["sra"] == want


# 6 GPUs are idle, so 24 of the 56 idle cores and 48 of the 100 GB are kept.
PROPORTIONAL = {
    "exactly enough is left": (pod(cpu=32, memory="52G"), None),
    "a millicore too many": (pod(cpu="32001m"), f"proportional: cpu 24 is kept for 6 idle {GPU}"),
    "a byte too many": (
        pod(memory="52000000001"),
        f"proportional: memory 48G is kept for 6 idle {GPU}",
    ),
    "a GPU pod passes": (pod(gpus=1, cpu=56), None),
}


@cases(PROPORTIONAL)
def test_proportional(case):
    asking, want = case
    ratios = {f"{GPU}.cpu": 4, f"{GPU}.memory": 8}
    keep = {"enable": True, "resources": [GPU], "resourceProportion": ratios}
    objects = node("n", "h100", capacity={"memory": "100G"}), pod("old", on="n", gpus=2, cpu=8)
    objection = judged({FIT: {"proportional": keep}}, asking, *objects)[1]
    assert objection == (want and (want, True))


DEVICE_SHARE = {
    "binpack counts the pod": (BINPACK, pod(gpus=1), [SLICED, pod("a", on="n", gpus=3)], 25),
    "on one card": (BINPACK, pod(gpus=1), [node("n", "rtx-sliced"), pod("a", on="n", gpus=2)], 60),
    "partitions": (BINPACK, pod(limits={MIG: 1}), [node("n", "a100-mig")], 100 / 7),
    "spread, an empty node": (SPREAD, pod(gpus=1), [SLICED], 100),
    "spread, a used one": (SPREAD, pod(gpus=1), [SLICED, pod("a", on="n", gpus=4)], 75),
    "no usage": (BINPACK, pod(gpus=1), [SLICED, pod("a", on="n", gpus=16)], 0),
    "whole GPUs": (BINPACK, pod(gpus=1), [H100], 0),
    "whole GPUs beside slices": (BINPACK, pod(gpus=1), [H100, node("m", "t4-sliced")], 12.5),
    "no GPU": (BINPACK, pod(cpu=1), [SLICED], 0),
}


@cases(DEVICE_SHARE)
def test_deviceshare(case):
    placement, asking, objects, want = case
    assert judged(placement, asking, *objects)[0] == {"deviceshare": pytest.approx(want)}


def test_deviceshare_counts_memory_of_each_card_where_status_counts_slots():
    cards = json.dumps([{"type": "NVIDIA-T4", "devmem": 16000}] * 2)
    machine = node("n", annotations={"hami.io/node-nvidia-register": cards}, capacity={GPU: 20})
    hami = {"schedulerName": "hami-scheduler"}
    held = pod("old", on="n", gpus=1, limits={"nvidia.com/gpumem": 8000}, **hami)
    asking = pod(gpus=2, limits={"nvidia.com/gpumem": 4000}, **hami)
    # Two cards, each half full on average.
    assert judged(BINPACK, asking, machine, held, mode=Mode.HAMI)[0] == {"deviceshare": 100}


CPU_BUSY = ("usage: average CPU use is above 80%", False)
SIXTEEN_CORES = Footprint((16000, 0), (32000, 0))
USAGE = {
    "the defaults": ({}, Load(0.2, 0.4, NOW), [], 350, None),
    "weights": ({"usage.weight": 1, "cpu.weight": 3}, Load(0.2, 0.4, NOW), [], 75, None),
    "at the threshold": ({"thresholds": {"cpu": 55}}, Load(0.55, 0.8, NOW), [], 162.5, None),
    "above it": ({}, Load(0.81, 0, NOW), [], 297.5, CPU_BUSY),
    "memory above its own": (
        {"thresholds": {"mem": 30}},
        Load(0.2, 0.4, NOW),
        [],
        350,
        ("usage: average memory use is above 30%", False),
    ),
    "no predicate": ({"enablePredicate": False}, Load(1, 0, NOW), [], 250, None),
    "five minutes old": ({}, Load(1, 0, NOW - 300), [], 250, CPU_BUSY),
    "older": ({}, Load(1, 0, NOW - 301), [], 0, None),
    "no metrics": ({}, None, [], 0, None),
    "a new pod adds 0.7 of its request": ({}, Load(0.2, 0.4, NOW), [SIXTEEN_CORES], 306.25, None),
    "and 0.84 on a loaded node": ({}, Load(0.6, 0.6, NOW), [SIXTEEN_CORES], 147.5, None),
    "estimates clamp, and never filter": ({}, Load(0.8, 0, NOW), [SIXTEEN_CORES] * 9, 250, None),
}


@cases(USAGE)
def test_usage(case):
    arguments, load, unmeasured, score, objection = case
    found = judged({"usage": arguments}, pod(), node("n"), load=load, unmeasured=unmeasured)
    assert found == ({"usage": pytest.approx(score)}, objection)


ESTIMATES = {
    "burst": ({"burst_ratio": 0.5}, Footprint((1000, GIB), (3000, GIB)), [2040, 0.84 * GIB]),
    "at most the request, with no limit": (
        {"request_ratio": 1},
        Footprint((1000, 0), (0, 0)),
        [1000, 0],
    ),
    "BestEffort": ({}, Footprint((0, 0), (0, 0)), [300, 240 * 2**20 * 1000]),
}


@cases(ESTIMATES)
def test_estimate_on_a_loaded_node(case):
    arguments, footprint, want = case
    estimator = settings.read({"usage": {"estimator": arguments}}).usage.estimator
    assert formulas.estimate(estimator, footprint, risky=True) == pytest.approx(want)


OUTSIDE = ("nodegroup: the node is in no group that the queue may use", False)
GROUPS = {
    "required": ({}, "r", 100, None),
    "preferred": ({}, "p", 50, None),
    "both": ({}, "rp", 150, None),
    "first in order": ({"enablePreferredOrder": True}, "rp", 150, None),
    "second of two": ({"enablePreferredOrder": True}, "p", 25, None),
    "avoided": ({}, "a", -1, None),
    "another": ({}, "x", 0, OUTSIDE),
    "none": ({}, None, 0, OUTSIDE),
}


@cases(GROUPS)
def test_nodegroup(case):
    arguments, group, score, objection = case
    required, preferred = (
        f"{w}DuringSchedulingIgnoredDuringExecution" for w in ("required", "preferred")
    )
    affinity = {
        "nodeGroupAffinity": {required: ["r", "rp"], preferred: ["rp", "p"]},
        "nodeGroupAntiAffinity": {preferred: ["a"]},
    }
    annotations = {"gpugate.io/nodegroup-affinity": json.dumps(affinity)}
    team = resource("v1", "Namespace", "team", annotations=annotations)
    machine = node("n", labels={"volcano.sh/nodegroup-name": group} if group else {})
    found = judged({"nodegroup": arguments}, pod(), team, machine)
    assert found == ({"nodegroup": score}, objection)


RANKS = {
    "scaled between the least and the most": ([-1, 49, 99], False, [0, 4, 10]),
    "the smallest lead is a clear one": ([0, 999.9, 1000], False, [0, 7, 10]),
    "a tie is left to the scheduler": ([5, 5, 1], False, [10, 10, 0]),
    "unless packing": ([5, 5, 1], True, [10, 8, 0]),
    "all alike": ([0, 0], False, [10, 10]),
    "no nodes": ([], True, []),
}


@cases(RANKS)
def test_ranks(case):
    scores, packing, want = case
    assert list(ranks(dict(zip("abc", scores, strict=False)), packing=packing).values()) == want
