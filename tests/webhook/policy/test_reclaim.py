"""Whom `reclaim: evict` takes, and whom it leaves."""

from collections import Counter
from itertools import combinations
from random import Random

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.live import member, nodes
from tests.webhook.policy.org import PREEMPTIBLE, Org, evicting, job, pool, team
from webhook.policy import query

HALVES = team("a", 4), team("b", 4)


def borrowed(*sizes, queues=(), **settings) -> Org:
    """`b` runs pods of these sizes, oldest first, under a cap that they fill."""
    org = Org(*nodes(1), evicting(sum(sizes), **settings), *(queues or HALVES))
    for size in sizes:
        org.submit("b", job("b", size))
    return org


def test_a_team_gets_its_whole_share_back_at_once_from_the_newest_pods():
    org = borrowed(*[1] * 8)
    org.submit("a", job("a"), 6)
    assert org.evict() == ["b-4", "b-5", "b-6", "b-7"]
    assert "1 pod evicted for it" in org.says("a-0")
    org.shows(a="queue_full")
    assert org.evict() == []
    org.remove("b-4", "b-5", "b-6", "b-7")
    assert (org.running(), org.evict()) == ({"a": 4, "b": 4}, [])


@pytest.mark.parametrize(
    ("sizes", "needs", "victims"),
    [
        ((4, 1, 1, 1, 1), 4, ["b-0"]),
        ((2, 2, 2, 1, 1), 2, ["b-2"]),
        ((3, 1, 2, 2), 4, ["b-2", "b-3"]),
        ((3, 2, 1, 1, 1), 4, ["b-0", "b-4"]),
        # The newest would take its queue below what it deserves, and need not.
        ((1, 1, 6), 2, ["b-0", "b-1"]),
        ((8,), 1, ["b-0"]),
    ],
)
def test_the_fewest_victims_and_then_the_newest(sizes, needs, victims):
    org = borrowed(*sizes)
    org.submit("a", job("a", needs))
    assert org.evict() == victims


def test_a_victim_is_spared_if_a_later_claimants_leaves_room_for_both():
    org = borrowed(4, 3, 1)
    org.submit("a", job("a", 1))
    org.submit("a", job("a", 2))
    claims = org.claims()
    assert [[pod.name for pod in claim.victims] for claim in claims] == [[], ["b-1"]]
    for claim in claims:
        org.record(claim.pod.name, *(pod.uid for pod in claim.victims))
    assert org.evict() == ["b-1"]
    org.remove("b-1")
    org.shows(a="runs")


def test_the_lowest_priority_goes_before_the_newest():
    org = Org(*nodes(1), evicting(), *HALVES)
    org.submit("low", job("b", priority=-5))
    org.submit("b", job("b"), 7)
    org.submit("a", job("a"))
    assert org.evict() == ["low-0"]


@pytest.mark.parametrize("seed", range(60))
def test_no_smaller_set_of_victims_would_do(seed):
    random, names = Random(seed), ["n0", "n1", "n2"]
    deserved, members, spare = (
        random.choice((0, 4, 10)),
        random.choice((1, 2)),
        random.choice((0, 1)),
    )
    org, pods = Org(*nodes(3), evicting(24), team("a", 16), team("b", deserved)), {}
    for node in names:
        while (left := 8 - sum(n for on, n in pods.values() if on == node)) > random.choice((0, 1)):
            pods[f"b-{len(pods)}"] = node, (size := random.randint(1, min(left, 5)))
            org.occupy("b", job("b", size), node)
    needs, used = random.randint(2, 8), sum(n for _, n in pods.values())
    org.change(evicting(used + spare))
    org.submit("a", member("a", members, job("a", needs)), members)

    def serves(victims, *, may_overshoot: bool) -> bool:
        sizes = [pods[name][1] for name in victims]
        left = used - sum(sizes)
        fair = left >= deserved or (may_overshoot and left + max(sizes) > deserved)
        staying = [pod for name, pod in pods.items() if name not in victims]
        places = sum((8 - sum(n for on, n in staying if on == node)) // needs for node in names)
        return fair and spare + sum(sizes) >= members * needs and places >= members

    sets = [each for size in range(1, len(pods) + 1) for each in combinations(pods, size)]
    serving = ([s for s in sets if serves(s, may_overshoot=may)] for may in (False, True))
    best = next(filter(None, serving), [()])
    fewest = [sorted(each) for each in best if len(each) == len(best[0])]
    assert org.evict() in fewest


def test_nobody_is_evicted_if_no_node_can_be_cleared():
    org = Org(*nodes(2), evicting(14), team("a", 8), team("b"))
    org.occupy("outside", b.gpus(1, ns="outside"), "n0", "n1")
    org.submit("b", job("b"), 14)
    org.submit("a", job("a", 8))
    assert org.evict() == []
    org.remove("outside-1")
    # The cap lacks one GPU more than that node has to give.
    assert Counter(org.pods[name]["spec"]["nodeName"] for name in org.evict()) == {"n1": 7, "n0": 1}


def test_the_node_is_kept_for_the_claimant_while_its_victims_end():
    org = Org(*nodes(2), evicting(16), team("a", 8), team("b"))
    org.occupy("b", job("b", 4), "n0", "n0")
    org.occupy("spread", job("b", 1), *["n1"] * 8)
    org.submit("small", job("b"), 4)
    org.submit("a", job("a", 8))
    assert org.evict() == ["b-0", "b-1"]
    org.remove("b-0", *(f"spread-{n}" for n in range(6)))
    org.shows(a="nodes_full", small="queue_full")
    org.remove("b-1")
    org.shows(a="runs", small="runs")
    assert org.nodes_of("a") == ["n0"]


@pytest.mark.parametrize("padding", [0, 20], ids=["few candidates", "many"])
@pytest.mark.parametrize("pending", ["b", "outside"])
def test_a_pod_that_waits_for_a_node_does_not_get_the_claimants(pending, padding):
    cap = 12 + padding + 4 * (pending == "b")
    singles = nodes(padding, 1, "single")
    org = Org(*nodes(2), *singles, evicting(cap), team("a", 4), team("b"))
    org.occupy("padding", job("b"), *(each["metadata"]["name"] for each in singles))
    org.occupy("b", job("b", 3), "n0", "n0", "n1", "n1")
    org.submit("pending", job(pending, 4))
    org.submit("a", job("a", 4))
    org.shows(pending="pending", a="queue_full")
    victims = org.evict()
    assert len(victims) == 2
    org.remove(*victims)
    org.shows(a="runs")


def test_a_gang_is_found_where_single_pods_would_leave_too_little_to_take():
    org = Org(*nodes(3), evicting(22), team("a", 2), team("b", 21))
    org.submit("gang", member("gang", 2, job("b")), 2)
    org.submit("b", job("b"), 20)
    org.submit("a", job("a", 2))
    assert org.evict() == ["gang-0", "gang-1"]


@pytest.mark.parametrize("order", ["fair_share", "strict_fifo", "greedy_capacity"])
def test_the_room_is_kept_under_any_order(order):
    org = borrowed(2, 2, 2, 2, scheduling=order)
    org.submit("older", job("b"), 4)
    org.submit("a", job("a", 4))
    assert org.evict() == ["b-2", "b-3"]
    org.remove("b-2")
    org.remove("b-3")
    org.shows(a="runs", older="queue_full")


def test_a_pod_beyond_what_it_deserves_evicts_nobody():
    org = borrowed(*[1] * 8)
    org.submit("a", job("a", 5))
    assert org.evict() == []


def test_a_claimant_must_be_within_every_amount_that_is_named():
    org = borrowed(*[1] * 8, queues=(team("a", "gpus=4, cpu=2"), team("b", 4)))
    org.submit("greedy", job("a", requests={"cpu": 3}))
    assert org.evict() == []
    org.remove("greedy")
    org.submit("a", job("a", requests={"cpu": 2}))
    assert org.evict() == ["b-7"]


NOBODY = {
    "without reclaim": [pool(), *HALVES],
    "a sibling within its share": [evicting(), team("a", 8), team("b", 8)],
    "a claimant that its own cap holds": [evicting(), team("a", 4, max_gpus=0), team("b")],
    "a share that is malformed": [evicting(), team("a", 4), team("b", "gpus=many")],
    "a namespace in warn mode": [evicting(), team("a", 4), team("b", enforcement="warn")],
    "no share at all": [evicting(), team("a"), team("b")],
    "reclaim further up only": [
        *(evicting(), team("lab", 8), team("a", 4, parent="lab"), team("b", 4, parent="lab")),
    ],
}


@pytest.mark.parametrize("queues", NOBODY.values(), ids=NOBODY)
def test_nobody_is_evicted(queues):
    org = borrowed(*[1] * 8)
    org.submit("a", job("a"))
    assert len(org.claims()) == 1
    org.change(*queues)
    assert org.evict() == []


def test_a_deleted_queue_does_not_count_as_deserving_nothing():
    org = borrowed(*[1] * 8)
    org.submit("a", job("a"))
    org.delete(team("b"))
    assert org.evict() == []


def test_pods_that_are_not_preemptible_stay():
    org = Org(*nodes(1), evicting(), *HALVES)
    org.submit("b", job("b"), 4)
    org.submit("bare", b.gpus(2, ns="b"))
    org.submit("fixed", job("b", 2, notes={PREEMPTIBLE: "false"}))
    org.submit("a", job("a", 2))
    assert org.evict() == ["b-2", "b-3"]


def test_min_runtime_is_inherited_and_is_ten_minutes_by_default():
    for queues, seconds in (HALVES, 600), ((team("a", 4), team("b", 4, min_runtime="1h")), 3600):
        org = borrowed(8, queues=queues, min_runtime=None)
        org.submit("a", job("a"))
        org.pass_time(seconds - 1)
        assert org.evict() == []
        org.pass_time(3)
        assert org.evict() == ["b-0"]


def test_the_time_at_the_gate_is_no_runtime():
    org = Org(*nodes(1), evicting(min_runtime="1m"), *HALVES)
    org.scheduling = False
    org.submit("b", job("b", 8))
    org.submit("a", job("a"))
    org.shows(b="pending")
    assert org.evict() == []


def test_between_departments_only_a_team_above_its_own_share_loses_pods():
    teams = team("thrifty", 2, parent="lab"), team("b", 2, parent="lab")
    org = Org(*nodes(1), evicting(), team("a", 4), team("lab", 4), *teams)
    org.submit("b", job("b"), 6)
    org.submit("thrifty", job("thrifty"), 2)
    org.submit("a", job("a"), 4)
    assert org.evict() == ["b-2", "b-3", "b-4", "b-5"]


def test_teams_reclaim_at_a_cap_further_up():
    lab = team("lab", reclaim="evict", min_runtime=0)
    org = Org(*nodes(1), pool(), lab, team("a", 4, parent="lab"), team("b", 4, parent="lab"))
    org.submit("b", job("b"), 8)
    org.submit("a", job("a"))
    assert org.evict() == ["b-7"]


def test_a_share_of_one_type_is_taken_back_in_that_type():
    queues = evicting(None, max_accelerators="H100=all, T4=all"), team("a", "H100=4, T4=0")
    org = Org(*nodes(1), b.whole("t4", 8), *queues, team("b"))
    org.submit("h100", job("b", 4, of="H100"), 2)
    org.submit("t4", job("b", 4, of="T4"), 2)
    org.submit("a", job("a", 4))
    assert org.evict() == ["h100-1"]
    org.remove("h100-1")
    assert org.nodes_of("a") == ["n0"]


def with_a_gang() -> Org:
    org = Org(*nodes(1), evicting(), *HALVES)
    org.submit("gang", member("gang", 3, job("b", 2)), 3)
    org.submit("b", job("b"), 2)
    return org


def test_a_gang_goes_whole_and_only_if_single_pods_will_not_do():
    org = with_a_gang()
    org.submit("a", job("a", 2))
    assert [pod.name for pod in org.claims()[0].victims] in (["b-0", "b-1"], ["b-1", "b-0"])
    org.remove("a")
    org.submit("a", job("a", 4))
    assert org.evict() == ["gang-0", "gang-1", "gang-2"]


@pytest.mark.parametrize(("allowed", "victims"), [(2, 0), (3, 3)])
def test_a_budget_must_allow_every_member(allowed, victims):
    org = with_a_gang()
    org.submit("a", job("a", 4))
    budget_of = {f"gang-{n}": "budget" for n in range(3)}
    assert len(org.evict(budget_of=budget_of, allowed={"budget": allowed})) == victims


def test_one_member_that_must_stay_keeps_its_gang():
    org = with_a_gang()
    org.submit("a", job("a", 4))
    assert org.evict(refuses=lambda pod: pod.name == "gang-1") == []


def test_claimants_share_a_budget():
    org = borrowed(*[1] * 8)
    org.submit("a", job("a"), 4)
    budget_of = {f"b-{n}": "budget" for n in range(1, 8)}
    assert org.evict(budget_of=budget_of, allowed={"budget": 2}) == ["b-0", "b-6", "b-7"]


def test_a_gang_clears_nodes_within_one_value_of_its_topology():
    zones = [b.whole("h100", 8, f"n{n}", labels={"zone": "xy"[n % 2]}) for n in range(4)]
    org = Org(*zones, evicting(32), team("a", 16), team("b"))
    org.occupy("b", job("b", 8), "n0", "n1", "n2")
    org.occupy("small", job("b", 4), "n3", "n3")
    org.submit("a", member("a", 2, job("a", 8), topology="zone"), 2)
    assert org.evict() == ["b-0", "b-2"]
    org.remove("b-0", "b-2")
    assert org.nodes_of("a") == ["n0", "n2"]


def test_pods_that_are_ending_anyway_are_waited_for_unless_they_are_stuck():
    org = borrowed(*[1] * 8)
    org.terminate("b-0")
    org.submit("a", job("a"))
    assert org.evict() == []
    org.pass_time(62)
    assert org.evict() == ["b-7"]
    org.pass_time(62)
    assert org.evict() == []


def test_a_new_leader_goes_on_with_the_victims_on_record():
    org = borrowed(*[1] * 8)
    org.submit("a", job("a", 2))
    org.record("a-0", "b-2", "b-3")
    org.terminate("b-2")
    assert org.evict() == ["b-3"]


def test_a_new_leader_finishes_a_gang_though_the_claimant_has_room():
    org = with_a_gang()
    org.submit("a", job("a", 4))
    org.record("a-0", "gang-0", "gang-1", "gang-2")
    org.terminate("gang-0", "gang-1")
    assert org.evict() == ["gang-2"]


def test_a_forged_record_evicts_nobody_else_and_passes_nobody():
    org = Org(*nodes(1), evicting(), team("a", 2), team("b", 2), team("c", 4))
    org.submit("c", job("c"), 4)
    org.submit("b", job("b"), 4)
    org.submit("a", job("a"))
    org.submit("forger", job("b"))
    org.record("a-0", "c-0")
    org.record("forger-0", "c-1")
    assert org.evict() == ["b-3"]
    org.remove("b-3")
    org.shows(a="runs", forger="queue_full")


def test_why_tells_a_borrower_and_a_victim():
    org = borrowed(4, 4, min_runtime="90s")
    org.submit("a", job("a"))
    code, message = query.standing(org.state, "b-0").eviction
    assert code == "can_be_evicted"
    assert message.startswith('queue "b" deserves gpus=4 and uses 8.')
    assert message.endswith("once it has run for 90s.")
    org.pass_time(92)
    assert org.evict() == ["b-1"]
    assert query.standing(org.state, "b-1").eviction[1].startswith("It is evicted for pod a/a-0")
    org.remove("b-1")
    assert query.standing(org.state, "b-0").eviction is None
