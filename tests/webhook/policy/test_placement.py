"""When a gang is said to have room, every way of scheduling it is tried."""

from collections import Counter
from functools import cache
from random import Random

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.live import Live, member
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.shapes import Shape
from webhook.policy.room import certainty

# Below, a node is (GPUs, CPUs) that are free, and a pod is (GPUs, CPUs, nodes that it may use).
EMPTY_NODE = 8, 16


def with_room(free, pod):
    gpus, cpus, allowed = pod
    return [at for at in allowed if free[at][0] >= gpus and free[at][1] >= cpus]


def bound(free, pod, at):
    """What the nodes have left. If this one lacks room, running pods end to make just enough."""
    left = max(free[at][0] - pod[0], 0), max(free[at][1] - pod[1], 0)
    return (*free[:at], left, *free[at + 1 :])


def without(pods, pod):
    at = pods.index(pod)
    return pods[:at] + pods[at + 1 :]


def can_strand(free, members, others=()):
    """Whether some order, choice of nodes and end of running pods leaves a member without one."""

    @cache
    def search(free, idle, members, others):
        if not all(with_room(free, pod) for pod in members):
            return True
        steps = [(pod, without(members, pod), others) for pod in set(members)]
        steps += [(pod, members, without(others, pod)) for pod in set(others)]
        return bool(members) and any(
            search(bound(free, pod, at), bound(idle, pod, at), *rest)
            for pod, *rest in steps
            for at in with_room(idle, pod)
        )

    return search(tuple(free), (EMPTY_NODE,) * len(free), tuple(members), tuple(others))


def can_pack(free, pods):
    if not pods:
        return True
    outcomes = {bound(free, pods[0], at) for at in with_room(free, pods[0])}
    return any(can_pack(each, pods[1:]) for each in outcomes)


def shape(pod):
    gpus, cpus, allowed = pod
    demand = tuple((name, 1000 * n) for name, n in ((b.GPU, gpus), ("cpu", cpus)) if n)
    return Shape(demand, sum(1 << at for at in allowed))


def some_pod(random, count):
    allowed = [at for at in range(count) if random.random() < 0.85] or [0]
    return random.choice((0, 1, 1, 2, 3, 4, 8)), random.choice((1, 1, 2, 5, 8)), tuple(allowed)


def amounts(free):
    made = NodeAmounts()
    for slot, (gpus, cpus) in enumerate(free):
        made.put(slot, {b.GPU: 1000 * gpus, "cpu": 1000 * cpus})
    return made


def test_pods_that_are_sure_of_a_node_get_one():
    random, answers = Random(0), Counter()
    for _ in range(1500):
        free = [(random.randint(0, 8), random.randint(1, 16)) for _ in range(random.randint(1, 4))]
        own, *rest = (some_pod(random, len(free)) for _ in range(random.randint(1, 3)))
        members = [own] * random.randint(1, 3)
        others = [pod for pod in rest if pod != own for _ in range(random.randint(1, 2))]
        idle, pods = amounts([EMPTY_NODE] * len(free)), Counter(map(shape, members + others))
        sure = certainty.is_sure(amounts(free), idle, shape(own), pods)
        if sure or not others:
            assert can_strand(free, members, others) != sure, (free, members, others)
        answers[sure, bool(others)] += 1
    assert min(answers[sure, True] for sure in (False, True)) > 100


def cluster_of(free):
    made = [b.whole("h100", 8, f"n{at}", capacity={"cpu": 16}) for at in range(len(free))]
    live = Live(*made, b.namespace(max_gpus=999, scheduling="greedy_capacity"))
    live.scheduling = False
    for at, (gpus, cpus) in enumerate(free):
        live.occupy("busy", b.pod({b.GPU: 8 - gpus, "cpu": 16 - cpus}), f"n{at}")
    return live


def released(live, group):
    """Those of a group's pods that the scheduler has, with the nodes that they are steered to."""
    found = []
    for name, pod in live.pods.items():
        if name.startswith(group) and live.status(name) == "pending":
            limits = pod["spec"]["containers"][0]["resources"]["limits"]
            allowed = tuple(sorted(int(node[1:]) for node in live.lands(pod)))
            found.append((int(limits[b.GPU]), int(limits["cpu"]), allowed))
    return found


def body(gpus, cpus):
    return b.pod({b.GPU: gpus, "cpu": cpus})


@pytest.mark.parametrize("seed", range(2))
def test_no_scheduler_can_leave_a_released_gang_partly_bound(seed):
    random, gangs_released = Random(seed), 0
    for _ in range(25):
        free = [(random.choice((3, 6, 8, 8)), random.choice((6, 16, 16))) for _ in range(3)]
        live = cluster_of(free)
        for group in random.sample(["a", "b", "x", "y"], 4):
            if group in "xy":
                live.submit(group, body(random.choice((1, 2, 4)), random.choice((1, 4))))
                continue
            kinds = [(random.choice((0, 1, 2, 3, 4, 8)), random.choice((1, 5))) for _ in range(2)]
            sizes = random.choices(kinds, k=random.randint(2, 3))
            for size in sizes:
                live.submit(group, member(group, len(sizes), body(*size)))
            assert len(released(live, group)) in (0, len(sizes))
        members = released(live, "a") + released(live, "b")
        singles = released(live, "x") + released(live, "y")
        assert not can_strand(free, members, singles), (free, members, singles)
        gangs_released += bool(members)
    assert gangs_released > 15


def tight_gang(random):
    """Members of several sizes that need most of the GPUs of some idle nodes."""
    count, sizes = random.randint(2, 3), []
    while sum(gpus for gpus, _ in sizes) < 8 * count - 3:
        sizes.append((random.randint(2, 6), random.choice((1, 4, 8))))
    return [EMPTY_NODE] * count, sizes


def test_a_gang_goes_on_idle_nodes_if_and_only_if_it_can_be_packed():
    random, answers = Random(0), Counter()
    for _ in range(30):
        free, sizes = tight_gang(random)
        live = cluster_of(free)
        for size in sizes:
            live.submit("g", member("g", len(sizes), body(*size)))
        packs = can_pack(free, [(*size, range(len(free))) for size in sorted(sizes, reverse=True)])
        assert bool(released(live, "g")) == packs, sizes
        answers[packs] += 1
    assert min(answers[True], answers[False]) > 5
