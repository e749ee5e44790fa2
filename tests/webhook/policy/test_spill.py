"""Which offer a share gets, by the room that the nodes and its caps have."""

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import GPU, SHARED, fraction, memory, mig
from tests.webhook.policy.live import OTHER_GATE, Live, capped, member
from tests.webhook.policy.rig import Case, Cluster, admit, full, table, wait


def halves(gpus=1, name="halves", **more):
    """Each unit is charged 0.5, so a whole GPU costs just twice as much."""
    return b.sliced("t4", gpus, 2, name, renamed=True, **more)


def using(node, limits, **more):
    return b.running(b.pod(limits, ns="other", **more), node)


def quota(used, hard):
    key = f"requests.{next(iter(hard))}"
    return b.quota({key: next(iter(hard.values()))}) | {"status": {"used": {key: str(used)}}}


HALF, WHOLE = fraction("0.5"), b.whole("l4", 4)
TAKEN = [halves(), using("halves", {SHARED: 2})]
QUARTERS_TAKEN = [b.sliced("t4", 1, 4, "quarters", renamed=True), using("quarters", {SHARED: 4})]
STAYS = admit(HALF, gets={SHARED: 1}, warns=False)
SPILLS = admit(HALF, gets={GPU: 1}, lands="l4", warns="too little room")
POOL = {
    "name": "halves",
    "labels": {k: v for k, v in halves()["metadata"]["labels"].items() if "nvidia" in k},
    "capacity": {"cpu": "64", "memory": "512Gi", SHARED: "2"},
}
ORG = b.namespace("org", spill=0, namespaces="*")

NEAR = {
    "the smallest offer while it has room, and then the next": Case(
        [halves(), WHOLE], STAYS, STAYS, SPILLS
    ),
    "with no room anywhere, the smallest": Case([*TAKEN, WHOLE, using("l4", {GPU: 4})], STAYS),
    "four times the charge is not near": Case(
        [*QUARTERS_TAKEN, WHOLE], admit(fraction("0.25"), gets={SHARED: 1})
    ),
    "unless spill says so": Case(
        [*QUARTERS_TAKEN, WHOLE], admit(fraction("0.25"), gets={GPU: 1}), spill=4
    ),
    "just under twice": Case([*TAKEN, WHOLE], STAYS, spill="1.99"),
    "spill 0 always takes the first": Case([*TAKEN, WHOLE], STAYS, spill=0),
    "spill 1 takes another offer of the same charge": Case(
        [*TAKEN, b.sliced("h100", 1, 2), WHOLE],
        admit(memory(4096), gets={GPU: 1}, lands="h100-sliced", times=2),
        admit(memory(4096), gets={SHARED: 1}),
        spill=1,
    ),
    "near offers are taken in order, and measured against the first": Case(
        [b.mig_mixed("a100", {"1g.5gb": 1, "2g.10gb": 1, "3g.20gb": 1})],
        admit(memory(4096), gets={mig("1g.5gb"): 1}, warns=False),
        admit(memory(4096), gets={mig("2g.10gb"): 1}, warns="mig-1g.5gb"),
        admit(memory(4096), gets={mig("1g.5gb"): 1}, warns=False),
    ),
    "an offer that is too small is never near": Case(
        [b.sliced("h100", 1, 2), using("h100-sliced", {GPU: 2}), halves(), b.whole("t4")],
        admit(memory("20Gi"), lands="h100-sliced"),
    ),
    "whole GPUs are not converted": Case(
        [WHOLE, using("l4", {GPU: 4}), halves()], admit(b.gpus(), gets={GPU: 1}, warns=False)
    ),
    "a queue turns it off": Case([*TAKEN, WHOLE, b.namespace(spill=0)], STAYS),
    "a queue turns it on": Case([*TAKEN, WHOLE, b.namespace(spill=2)], SPILLS, spill=0),
    "it is inherited": Case([*TAKEN, WHOLE, ORG, b.namespace(parent="org")], STAYS),
    "the nearest queue wins": Case(
        [*TAKEN, WHOLE, ORG, b.namespace(parent="org", spill=2)], SPILLS
    ),
}

ROOM = {
    "no CPU is left beside the free units": Case(
        [halves(), WHOLE, using("halves", {"cpu": 63})],
        admit(fraction("0.5", requests={"cpu": 2}), gets={GPU: 1}),
        admit(fraction("0.5", requests={"cpu": 1}), gets={SHARED: 1}),
    ),
    "no memory is left": Case(
        [halves(), WHOLE, using("halves", {"memory": "511Gi"})],
        admit(fraction("0.5", requests={"memory": "1025Mi"}), gets={GPU: 1}),
        admit(fraction("0.5", requests={"memory": "1Gi"}), gets={SHARED: 1}),
    ),
    "the node has all the pods that it may": Case(
        [halves(capacity={"pods": 1}), WHOLE], STAYS, SPILLS
    ),
    "a request of nothing": Case(
        [halves(), WHOLE, using("halves", {"cpu": 64})],
        admit(fraction("0.5", requests={"cpu": 0, "memory": "0"}), gets={SHARED: 1}),
    ),
    "cordoned": Case([halves(unschedulable=True), WHOLE], SPILLS),
    "not ready": Case([halves(ready="False"), WHOLE], SPILLS),
    "a passing taint, unless it is tolerated": Case(
        [halves(taints=[b.taint("node.kubernetes.io/disk-pressure")]), WHOLE],
        SPILLS,
        admit(fraction("0.5", tolerations=[{"operator": "Exists"}]), gets={SHARED: 1}),
    ),
    "the GPU taint is tolerated for it": Case([halves(taints=[b.taint(GPU)]), WHOLE], STAYS),
    "a later offer with the GPU taint": Case(
        [*TAKEN, b.whole("l4", taints=[b.taint(GPU)])], SPILLS
    ),
    "a later offer that is cordoned": Case([*TAKEN, b.whole("l4", unschedulable=True)], STAYS),
    "room that its selector rules out": Case(
        [
            halves(labels={"zone": "a"}),
            TAKEN[1],
            halves(name="b"),
            b.whole("l4", labels={"zone": "a"}),
        ],
        admit(fraction("0.5", nodeSelector={"zone": "a"}), gets={GPU: 1}),
        STAYS,
    ),
    "a pod that has finished takes none": Case(
        [halves(), WHOLE, b.running(b.pod({SHARED: 2}), "halves", "Succeeded")], STAYS
    ),
}

CAPS = {
    "the cap of the first offer's type is full": Case(
        [halves(), WHOLE, b.namespace(max_accelerators="T4=0.5,L4=1")],
        STAYS,
        SPILLS,
        full(HALF, "nvidia-t4"),
    ),
    "a cap has room for the first offer only": Case([*TAKEN, WHOLE, capped("0.5")], STAYS),
    "a cap would have room for the later offer, but not now": Case(
        [*TAKEN, WHOLE, capped("1.5")], SPILLS, STAYS, wait(HALF, gets={SHARED: 1})
    ),
    "a ResourceQuota has no room for the later offer": Case(
        [*TAKEN, WHOLE, quota(2, {GPU: 2})], STAYS
    ),
    "a ResourceQuota has just the room": Case([*TAKEN, WHOLE, quota(1, {GPU: 2})], SPILLS),
    "a ResourceQuota has no room for the first offer": Case(
        [halves(), WHOLE, quota(2, {SHARED: 2})], SPILLS
    ),
}


def all_busy(gpus):
    """Two places for the first offer, and this many for the next."""
    return [*TAKEN, b.whole("l4", gpus), using("l4", {GPU: gpus})]


WORTH_WAITING_FOR = {
    "a tenth of the places is enough": Case(all_busy(20), STAYS),
    "less is too scarce": Case(all_busy(21), SPILLS),
    "a scarce offer that has room is taken": Case([halves(), b.whole("l4", 21)], STAYS),
    "a node pool can add the scarce one": Case(all_busy(21), STAYS, nodePools=[POOL]),
    "room now comes before a node pool": Case([*TAKEN, WHOLE], SPILLS, nodePools=[POOL]),
    "places are pods of this size, CPU included": Case(
        [
            halves(8),
            using("halves", {SHARED: 16}),
            b.whole("l4", 11, capacity={"cpu": 704}),
            using("l4", {GPU: 11}),
        ],
        admit(fraction("0.5", requests={"cpu": 64}), gets={GPU: 1}),
        STAYS,
    ),
    "the plentiful one needs room in the caps now": Case(
        [*all_busy(21), capped("1.5")], SPILLS, STAYS
    ),
    "spill 0 takes even a scarce one": Case(all_busy(21), STAYS, spill=0),
    "a gang's members ignore present use": Case(
        [*TAKEN, WHOLE], wait(member("g", 2, HALF), gets={SHARED: 1}, times=2)
    ),
    "a gang's members pass over a scarce offer, though it is free": Case(
        [halves(), b.whole("l4", 21)],
        wait(member("g", 2, HALF), gets={GPU: 1}),
        admit(member("g", 2, HALF), gets={GPU: 1}),
    ),
    "a gang passes over an offer that could never hold it": Case(
        [halves(), WHOLE],
        wait(member("g", 3, HALF), gets={GPU: 1}, times=2),
        admit(member("g", 3, HALF), gets={GPU: 1}),
    ),
}


@table("case", NEAR | ROOM | CAPS | WORTH_WAITING_FOR)
def test_the_offer(case):
    case.run()


@pytest.mark.parametrize("value", ["0.5", "-1", "two", "2Gi"])
def test_a_queue_with_a_bad_factor_takes_no_gpu_pods(value):
    cluster = Cluster(halves(), b.namespace(spill=value))
    answer = cluster.create(HALF)
    assert (answer.reason, "gpugate.io/spill" in answer.message) == ("queue_misconfigured", True)
    assert cluster.create(b.pod()).reason == "admit"


def resource(answer):
    (name,) = rules.extended(answer.pod["spec"]["containers"][0])
    return name


def next_offer(live, **more):
    return resource(
        live.mutate(fraction("0.5", **more), now=live.store.clock.monotonic(), dryRun=True)
    )


@table("step", {"between the webhooks": Cluster.mutate, "after both": Cluster.create})
def test_a_pod_that_was_just_admitted_counts_once_and_for_two_seconds(step):
    live = Live(halves(), WHOLE)
    given = [resource(step(live, HALF, now=live.store.clock.monotonic())) for _ in range(3)]
    assert given == [SHARED, SHARED, GPU]
    live.pass_time(1)
    assert next_offer(live) == GPU
    live.pass_time(1.1)
    assert next_offer(live) == SHARED


def test_a_dry_run_takes_no_room():
    live = Live(halves(), WHOLE)
    assert [resource(live.create(HALF, dryRun=True)) for _ in range(3)] == [SHARED] * 3


def test_a_mutating_webhook_that_is_called_again_keeps_its_choice():
    live = Live(*TAKEN, WHOLE)
    first = live.mutate(HALF)
    assert (resource(first), live.mutate(first.pod).pod) == (GPU, first.pod)


def test_pods_that_wait_at_the_gate_count():
    live = Live(halves(), WHOLE, b.namespace("slow", max_resources={"cpu": "1"}, when_full="wait"))
    live.occupy("cpu", b.pod({"cpu": 1}, ns="slow"), "l4")
    live.submit("a", fraction("0.5", ns="slow", requests={"cpu": 1}), 2)
    live.pass_time(100)
    live.shows(a="queue_full")
    assert next_offer(live) == GPU
    live.remove("a-0")
    assert next_offer(live) == SHARED


def test_pods_that_another_gate_holds_do_not_count():
    live = Live(halves(), WHOLE)
    live.submit("a", b.pod({SHARED: 2}, schedulingGates=OTHER_GATE))
    assert next_offer(live) == SHARED
    live.scheduling = False
    live.lift_other_gates("a")
    assert next_offer(live) == GPU


def test_a_released_pod_counts_until_it_has_been_unschedulable_for_a_minute():
    live = Live(halves(), WHOLE)
    live.scheduling = False
    live.occupy("cpu", b.pod({"cpu": 1}), "halves")
    live.submit("a", b.pod({SHARED: 2, "cpu": 64}))
    live.pass_time(600)
    assert next_offer(live) == GPU
    live.schedule()
    live.pass_time(59)
    assert next_offer(live) == GPU
    live.pass_time(2)
    assert next_offer(live) == SHARED


def test_as_many_pods_run_as_the_near_offers_hold():
    live = Live(halves(2), WHOLE)
    live.scheduling = False
    live.submit("a", HALF, 8)
    live.scheduling = True
    live.settle()
    assert live.nodes_of("a") == ["halves"] * 4 + ["l4"] * 4


def test_the_members_of_a_gang_get_one_offer_while_their_cap_fills():
    live = Live(halves(2), b.whole("l4", 41), capped(4))
    first = live.submit("g", member("g", 4, HALF))
    live.occupy("other", b.gpus(4), "l4")
    assert resource(first) == GPU
    live.submit("g", member("g", 4, HALF), 3)
    live.remove("other")
    live.shows(g="runs")
