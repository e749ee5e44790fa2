"""A gang goes when the nodes have room for all of its members, and that room is then its own."""

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import GPU, gpus
from tests.webhook.policy.live import AUTOSCALER, Live, capped, member, nodes, owned
from tests.webhook.policy.rig import Case, admit, table, too_large, unfit, wait

PAIR, TRIO = member("g", 2), member("g", 3)
CLIQUE = "nvidia.com/gpu.clique"
DAEMON = owned(b.pod({"cpu": 8}, ns="system"), "DaemonSet")


def using(node, limits=None, **more):
    return b.running(b.pod(limits or {GPU: 1}, ns="other", **more), node)


def pool(card, **labels):
    product, mib = b.CARDS[card]
    labels |= {b.PRODUCT: product, f"{GPU}.memory": str(mib)}
    return {"name": card, "labels": labels, "capacity": {"cpu": "64", "memory": "1Ti", GPU: "8"}}


def cliques(**sizes):
    return [n for v, count in sizes.items() for n in nodes(count, prefix=v, labels={CLIQUE: v})]


def pair_that(last, objects, body=PAIR, **config):
    first = wait(body, "gang_incomplete")
    return Case(
        objects, first, wait(body, "nodes_full") if last == "waits" else admit(body), **config
    )


BUSY = [*nodes(2), using("n0")]
VOLCANO = member("g", 2, gpus(8, schedulerName="volcano"))
URGENT = member("g", 2, gpus(8, priority=10))
HUNGRY = member("g", 2, gpus(1, requests={"cpu": 60}))

WHEN = {
    "with no cap it is gated all the same": pair_that("goes", nodes(2)),
    "one GPU in use spoils a node": Case(
        BUSY, wait(PAIR), wait(PAIR, "nodes_full", "2 places of 8 nvidia.com/gpu", "1 free")
    ),
    "room in the cap is not enough": pair_that("waits", [*BUSY, capped(16)]),
    "it waits also where a full cap refuses": pair_that(
        "waits", [*BUSY, capped(16, when_full="reject")]
    ),
    "CPU counts": pair_that("waits", [*nodes(2), using("n0", {"cpu": 5})], HUNGRY),
    "just enough CPU": pair_that("goes", [*nodes(2), using("n0", {"cpu": 4})], HUNGRY),
    "a gang with no GPUs": pair_that(
        "waits", [*nodes(2), using("n0", {"cpu": 5})], member("g", 2, b.pod({"cpu": 60}))
    ),
    "members that ask for nothing": pair_that("goes", BUSY, member("g", 2, b.pod())),
    "members that ask for 0 of things": pair_that(
        "goes", BUSY, member("g", 2, b.pod({GPU: 0, "cpu": 0, "example.com/nic": 0}))
    ),
    "another extended resource counts": pair_that(
        "waits",
        [*nodes(2, capacity={"rdma/hca": 1}), using("n0", {"rdma/hca": 1})],
        member("g", 2, b.pod({GPU: 1, "rdma/hca": 1})),
    ),
    "a cordoned node": pair_that("waits", [*nodes(1), *nodes(1, 8, "c", unschedulable=True)]),
    "a node that is not ready": pair_that("waits", [*nodes(1), *nodes(1, 8, "c", ready="Unknown")]),
    "a pod that is being deleted still has its GPUs": pair_that(
        "waits", [*nodes(2), b.running(gpus(), "n0", deletionTimestamp="2099-01-01T00:00:00Z")]
    ),
    "another scheduler's gang is not gated without a cap": Case(
        BUSY, admit(VOLCANO, has={"schedulingGates": None})
    ),
    "under a cap it is, and only the cap counts": pair_that("goes", [*BUSY, capped(16)], VOLCANO),
    "an autoscaler": pair_that("goes", [*BUSY, AUTOSCALER]),
    "infeasible: warn counts as an autoscaler": pair_that("goes", BUSY, infeasible="warn"),
    "a node pool that fits": pair_that("goes", BUSY, nodePools=[pool("h100")]),
    "a node pool of another type": pair_that(
        "waits", BUSY, member("g", 2, gpus(8, "H100")), nodePools=[pool("l4")]
    ),
    "pods that it may preempt are room": pair_that("goes", BUSY, URGENT),
    "pods of its own priority are not": pair_that(
        "waits", [*nodes(2), using("n0", priority=10)], URGENT
    ),
    "nor any, if it never preempts": pair_that(
        "waits", BUSY, member("g", 2, gpus(8, priority=10, preemptionPolicy="Never"))
    ),
    "pods below priority 0 are room for all": pair_that(
        "goes", [*nodes(2), using("n0", priority=-1)]
    ),
    "a DaemonSet's pod would come back": pair_that(
        "waits",
        [*nodes(2), b.running(DAEMON, "n0")],
        member("g", 2, gpus(1, requests={"cpu": 60}, priority=10)),
    ),
    "in warn mode nothing is gated": Case(
        BUSY, admit(PAIR, has={"schedulingGates": None}, times=2), enforcement="warn"
    ),
}
FIVES = member("g", 3, gpus(5))
IN_ONE_CLIQUE = member("g", 3, topology=CLIQUE)
NEVER = {
    "the member that makes it too large is refused, and earlier ones are warned": Case(
        nodes(2),
        wait(TRIO, warns="no_node_fits", times=2),
        unfit(TRIO, "3 places", "2 when empty"),
    ),
    "before the last, if it is too large by then": Case(
        nodes(1), wait(member("g", 9)), unfit(member("g", 9))
    ),
    "GPUs enough, but on the wrong nodes": Case(nodes(2), wait(FIVES, times=2), unfit(FIVES)),
    "a small last member may yet fit": Case(
        [*nodes(2), b.node("cpu")], wait(TRIO, times=2), admit(member("g", 3, b.pod()))
    ),
    "members that differ": Case(nodes(2), wait(TRIO, times=2), unfit(member("g", 3, gpus(1)))),
    "no one clique is large enough": Case(
        cliques(a=2, b=2), wait(IN_ONE_CLIQUE, warns=CLIQUE, times=2), unfit(IN_ONE_CLIQUE, CLIQUE)
    ),
    "no node has the label": Case(nodes(3), unfit(IN_ONE_CLIQUE, CLIQUE)),
    "a cap that is too small": Case(
        [*nodes(3), capped(16)], wait(TRIO, warns="exceeds_cap", times=2), too_large(TRIO)
    ),
    "an autoscaler may bring the rest": Case(
        [*nodes(2), AUTOSCALER], wait(TRIO, warns=False, times=2), admit(TRIO)
    ),
    "so may a node pool": Case(
        nodes(2), wait(TRIO, warns=False, times=2), admit(TRIO), nodePools=[pool("h100")]
    ),
}


@table("case", WHEN | NEVER)
def test_a_gang_and_the_nodes(case):
    case.run()


WAKES = {
    "the pod in its way is deleted": lambda live: live.remove("busy"),
    "it fails": lambda live: live.fail("busy"),
    "it succeeds": lambda live: live.succeed("busy"),
    "a node is added": lambda live: live.change(*nodes(1, 8, "new", labels={"zone": "a"})),
    "a node is uncordoned": lambda live: live.change(*nodes(1, 8, "off", labels={"zone": "a"})),
    "a node becomes ready": lambda live: live.change(*nodes(1, 8, "down", labels={"zone": "a"})),
    "a taint goes": lambda live: live.change(*nodes(1, 8, "tainted", labels={"zone": "a"})),
    "a node gets the label": lambda live: live.change(*nodes(1, 8, "far", labels={"zone": "a"})),
    "a GPU recovers": lambda live: live.change(*nodes(1, 8, "sick", labels={"zone": "a"})),
}


def waiting_for_a_second_node():
    here = {"labels": {"zone": "a"}}
    live = Live(
        *nodes(2, **here),
        *nodes(1, 8, "off", unschedulable=True, **here),
        *nodes(1, 8, "down", ready="False", **here),
        *nodes(1, 8, "tainted", taints=[b.taint("repair")], **here),
        *nodes(1, 8, "far", labels={"zone": "b"}),
        *nodes(1, 8, "sick", allocatable={GPU: 7}, **here),
    )
    live.occupy("busy", gpus(), "n0")
    live.submit("g", member("g", 2, gpus(8, nodeSelector={"zone": "a"})), 2)
    live.pass_time(10)
    live.shows(g="nodes_full")
    return live


@table("event", WAKES)
def test_what_wakes_a_gang(event):
    live = waiting_for_a_second_node()
    event(live)
    live.shows(g="runs")


COMES = {
    "an autoscaler": lambda live: live.put(AUTOSCALER),
    "a node pool": lambda live: live.configure(nodePools=[pool("h100", zone="a")]),
    "infeasible: warn": lambda live: live.configure(infeasible="warn"),
}


@table("event", COMES)
def test_a_gang_goes_once_nodes_can_be_added(event):
    live = waiting_for_a_second_node()
    event(live)
    live.settle()
    live.shows(g="runs pending")


def test_a_gang_that_has_lost_its_nodes_goes_when_they_are_back():
    live = Live(*nodes(2), capped(16))
    live.occupy("busy", gpus(ns="other"), "n0")
    live.submit("g", PAIR, 2)
    live.delete(nodes(2)[1])
    live.remove("busy")
    live.submit("later", gpus())
    live.shows(g="no_node_fits", later="runs")
    live.remove("later")
    live.change(*nodes(2))
    live.shows(g="runs")


def test_of_two_gangs_that_come_in_turns_one_starts_whole():
    live = Live(*nodes(3))
    live.scheduling = False
    for name in "abab":
        live.submit(name, member(name, 2))
    live.shows(a="pending", b="nodes_full")
    live.scheduling = True
    live.settle()
    live.shows(a="runs", b="nodes_full")
    live.succeed("a-0")
    live.shows(b="runs")


def test_one_cycle_does_not_give_the_same_room_twice():
    live = Live(*nodes(3))
    live.occupy("busy", gpus(), "n0", "n1")
    live.submit("a", member("a", 2), 2)
    live.submit("b", member("b", 2), 2)
    live.remove("busy")
    live.shows(a="runs", b="nodes_full")


def test_two_gangs_do_not_count_on_the_same_victims():
    live = Live(*nodes(2))
    live.occupy("victim", gpus(8), "n0", "n1")
    for name in "ab":
        live.submit(name, member(name, 2, gpus(8, priority=10)), 2)
    live.shows(a="pending", b="nodes_full")


def test_room_that_is_spoken_for_binds_only_gated_pods():
    live = Live(*nodes(2), b.whole("t4"), capped(8, "other"))
    live.scheduling = False
    live.submit("g", PAIR, 2)
    live.submit("gated", gpus(1, "H100", ns="other"))
    live.submit("elsewhere", gpus(1, "T4", ns="other"))
    live.submit("free", gpus(1, "T4"))
    live.shows(g="pending", gated="nodes_full", elsewhere="pending", free="pending")
    assert "'g'" in live.says("gated-0").replace('"', "'")
    live.scheduling = True
    live.settle()
    live.shows(g="runs", gated="pending")


def test_a_pod_goes_beside_a_released_gang_if_both_are_sure_to_fit():
    live = Live(*nodes(3), capped(8, "other"))
    live.scheduling = False
    live.submit("g", PAIR, 2)
    live.submit("small", gpus(ns="other"), 2)
    live.shows(small="pending nodes_full")


def test_a_pod_that_the_scheduler_has_counts_until_it_is_bound():
    live = Live(*nodes(2))
    live.scheduling = False
    live.submit("small", gpus())
    live.submit("g", PAIR, 2)
    live.pass_time(100)
    live.shows(g="nodes_full")
    live.remove("small")
    live.shows(g="pending")


def test_a_pod_that_is_unschedulable_counts_for_a_minute():
    """We do not see why the scheduler refuses it: perhaps its volume is missing."""
    live = Live(*nodes(2))
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    stuck = b.running(gpus(), creationTimestamp=live.store.clock.ago(0))
    live.put(stuck | {"status": {"phase": "Pending", "conditions": [refused]}})
    live.submit("g", PAIR, 2)
    live.pass_time(59)
    live.shows(g="nodes_full")
    live.pass_time(2)
    live.pass_time(5)
    live.shows(g="runs")


def three_gpus_free():
    live = Live(*nodes(1), capped(8, "other"))
    live.occupy("busy", gpus(5), "n0")
    return live


def test_a_gang_waits_for_a_pod_that_would_take_its_node_if_another_ended():
    live = three_gpus_free()
    live.submit("large", gpus(8, ns="other"))
    live.scheduling = False
    live.submit("g", member("g", 3, gpus(1)), 3)
    live.shows(large="pending", g="nodes_full")
    live.pass_time(61)
    live.shows(large="pending", g="pending")


def test_a_pod_that_would_take_a_gangs_node_if_another_ended_waits_until_it_is_bound():
    live = three_gpus_free()
    live.scheduling = False
    live.submit("g", member("g", 3, gpus(1)), 3)
    live.submit("large", gpus(8, ns="other"))
    live.shows(g="pending", large="nodes_full")
    live.scheduling = True
    live.settle()
    live.shows(g="runs", large="pending")


def test_a_gang_passes_a_pod_without_room_if_it_can_spare_a_node():
    live = Live(*nodes(2), capped(8, "other"))
    live.occupy("busy", gpus(5), "n0", "n1")
    live.submit("large", gpus(8, ns="other"))
    live.submit("g", member("g", 3, gpus(1)), 3)
    live.shows(large="pending", g="runs")


def test_a_long_unschedulable_pod_does_not_split_a_gang_when_room_comes():
    live = Live(*nodes(2))
    live.occupy("busy", gpus(8), "n0", "n1")
    live.submit("small", gpus())
    live.submit("g", PAIR, 2)
    live.pass_time(100)
    live.remove("busy")
    live.shows(small="runs", g="nodes_full")


def behind_a_waiting_gang(*objects, body=PAIR, cap=20, **settings):
    live = Live(*objects, b.whole("t4"), capped(cap, **settings), capped(8, "other"))
    live.occupy("busy", gpus(ns="other"), "n0")
    live.submit("g", body, 2)
    live.submit("same", gpus(1, "H100"))
    live.submit("t4", gpus(1, "T4"))
    live.submit("stranger", gpus(1, "H100", ns="other"))
    return live


def test_a_strict_cap_blocks_only_later_pods_that_could_take_the_room():
    live = behind_a_waiting_gang(*nodes(2))
    live.shows(g="nodes_full", same="nodes_full", t4="runs", stranger="runs")
    live.remove("busy", "stranger")
    live.shows(g="runs", same="pending")


def test_a_greedy_cap_blocks_nobody_and_the_gang_is_not_charged():
    live = behind_a_waiting_gang(*nodes(2), cap=16, scheduling="greedy_capacity")
    live.shows(same="runs", t4="runs", stranger="runs")


def test_pods_behind_a_gang_go_when_it_is_deleted():
    live = behind_a_waiting_gang(*nodes(2))
    live.remove("g-1")
    live.shows(g="gang_incomplete", same="runs")


def test_an_earlier_pod_is_not_blocked():
    live = Live(*nodes(2), capped(17))
    live.occupy("busy", gpus(ns="other"), "n0")
    live.submit("early", gpus(schedulingGates=[{"name": "example.com/hold"}]))
    live.submit("g", PAIR, 2)
    live.lift_other_gates("early")
    live.shows(early="runs", g="nodes_full")


LARGE = member("g", 2, gpus(8, requests={"cpu": 60}))
IN_VAIN = {
    "a cordon": lambda live: live.change(*nodes(1, unschedulable=True)),
    "a node that is not ready": lambda live: live.change(*nodes(1, ready="False")),
    "a GPU that has failed": lambda live: live.change(*nodes(1, allocatable={GPU: 7})),
    "a DaemonSet": lambda live: live.occupy("daemon", DAEMON, "n0", "n1"),
}


@table("event", IN_VAIN)
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_gang_that_waits_in_vain_does_not_stop_its_queue(event, when):
    live = Live(*nodes(2), capped(20))
    live.occupy("busy", gpus(ns="other"), "n0")
    if when == "before":
        event(live)
    live.submit("g", LARGE, 2)
    live.submit("later", gpus())
    if when == "after":
        live.shows(later="nodes_full")
        event(live)
    live.pass_time(10)
    live.shows(g="nodes_full", later="runs")


TOPOLOGIES = {
    "the least room that is enough": (cliques(a=4, b=2, c=3), [], "c"),
    "room, not size": (cliques(a=5, c=4), ["a0", "a1"], "a"),
    "a tight one that is spoilt": (cliques(a=3, c=4), ["a0"], "c"),
    "nodes without the label are no domain": ([*nodes(3), *cliques(a=4)], [], "a"),
    "among many": (cliques(**dict.fromkeys("abcdefghij", 4), k=3), [], "k"),
    "an autoscaler does not hide the room": ([*cliques(a=2, c=3), AUTOSCALER], [], "c"),
}


@table("objects, busy, chosen", TOPOLOGIES)
def test_all_members_are_steered_to_one_domain(objects, busy, chosen):
    live = Live(*objects)
    live.occupy("busy", gpus(), *busy)
    live.scheduling = False
    live.submit("g", IN_ONE_CLIQUE, 3)
    live.shows(g="pending")
    allowed = {node for number in range(3) for node in live.lands(live.pods[f"g-{number}"])}
    assert allowed == {name for name in live.nodes if name.startswith(chosen)}


def test_a_gang_waits_for_one_domain_and_its_replacements_follow_it():
    live = Live(*cliques(a=3, c=3))
    live.occupy("busy", gpus(), "a0", "c0")
    live.submit("g", IN_ONE_CLIQUE, 3)
    live.shows(g="nodes_full")
    assert CLIQUE in live.says("g-0")
    live.remove("busy-1")
    live.remove("busy-0", "g-0")
    live.submit("g", IN_ONE_CLIQUE)
    assert live.nodes_of("g") == ["c0", "c1", "c2"]


def test_further_members_follow_the_gang_to_its_domain():
    live = Live(*cliques(a=2, c=3))
    live.submit("g", member("g", 2, gpus(4), topology=CLIQUE), 4)
    assert live.nodes_of("g") == ["a0", "a0", "a1", "a1"]


def test_a_topology_that_is_no_label_is_refused():
    answer = Live(*nodes(2)).submit("g", member("g", 2, topology="not a label"))
    assert (answer.reason, "gang-topology" in answer.message) == ("invalid_request", True)


MIXED = {
    "small members could spoil every node for the large one": ([8, 1, 1], 2),
    "a full house": ([5, 3, 6, 2, 4, 4], 3),
    "best fit alone would fail": ([4, 3, 3, 2, 2, 2], 2),
    "more sizes than are compared": ([1, 2, 3, 4, 5, 6, 7, 8, 0], 5),
}


@table("sizes, count", MIXED)
def test_members_that_differ_are_all_bound_by_a_scheduler_that_spreads(sizes, count):
    live = Live(*nodes(count))
    for size in sizes:
        live.submit("g", member("g", len(sizes), gpus(size)))
    live.shows(g="runs")


def test_members_are_not_pinned_to_nodes_without_need():
    live = Live(*nodes(2))
    live.submit("g", member("g", 3, b.pod({"cpu": 2})))
    live.submit("g", member("g", 3, gpus(8, requests={"cpu": 32})), 2)
    live.shows(g="runs")
    assert [rules.node_affinity(pod) for pod in live.pods.values()] == [{}] * 3


def test_a_gang_goes_on_idle_nodes_where_best_fit_finds_no_way():
    """One of each on every node fits, but two of the first on a node waste its CPU."""
    live = Live(*nodes(4, capacity={"cpu": 16}))
    for count, cpu, times in (4, 1, 4), (2, 8, 4), (1, 1, 5):
        live.submit("g", member("g", 13, gpus(count, requests={"cpu": cpu})), times)
    live.shows(g="runs")


def test_a_gang_that_no_packing_fits_is_not_told_to_wait_for_room():
    """Each of the first two needs a node for its CPU, and the third needs a node's GPUs."""
    live = Live(*nodes(2))
    live.submit("g", member("g", 3, gpus(4, requests={"cpu": 60})), 2)
    last = live.submit("g", member("g", 3, gpus(8)))
    assert "no_node_fits" in (last.reason, live.status("g-0"))


def test_a_member_that_a_pool_could_take_does_not_spoil_the_nodes_of_the_others():
    cpu_pool = {"name": "cpu", "capacity": {"cpu": "16", "memory": "64Gi"}}
    live = Live(*nodes(2), nodePools=[cpu_pool])
    live.submit("launcher", member("g", 3, b.pod({"cpu": 8})))
    live.submit("worker", member("g", 3, gpus(8, requests={"cpu": 60})), 2)
    live.shows(worker="runs")


@pytest.mark.parametrize("caps", ["H100=24,L4=16", "H100=16,L4=24"])
def test_a_gang_is_split_over_types_as_both_the_caps_and_the_nodes_allow(caps):
    l4s = [b.whole("l4", 8, name) for name in ("l0", "l1")]
    live = Live(*nodes(2), *l4s, b.namespace(max_accelerators=caps, when_full="wait"))
    live.submit("g", member("g", 4), 4)
    live.shows(g="runs")


def test_each_of_many_priorities_preempts_only_what_is_below_it():
    live = Live(*nodes(6))
    for number in range(6):
        live.occupy("busy", gpus(8, priority=number), f"n{number}")
    for priority in 1, 2, 3, 4, 5, 1, 2:
        for size, status in (priority + 1, "nodes_full"), (priority, "pending"):
            live.submit("g", member("g", size, gpus(8, priority=priority)), size)
            live.shows(g=status)
            live.remove("g")


ODD = {
    "a size that no cluster reaches": member("g", 2**31 - 1, gpus()),
    "more memory than 64 bits count in thousandths": member("g", 2, b.pod({"memory": "7Ei"})),
    "a node selector that matches nothing": member("g", 2, b.pod(nodeSelector={"a": "b"})),
    "the least CPU there is": member("g", 2, b.pod({"cpu": "1m"}), topology="zone"),
}


@table("body", ODD)
def test_an_odd_gang_does_not_hold_up_others(body):
    live = Live(*nodes(2), capped(16))
    live.submit("odd", body, 2)
    live.submit("g", PAIR, 2)
    live.shows(g="runs")
