"""Who goes next under fair_share, and how guarantees and `all` wake the pods that wait."""

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy.live import AUTOSCALER, member, nodes
from tests.webhook.policy.org import Org, job, pool, team
from tests.webhook.policy.rig import table
from webhook.policy import query
from webhook.policy.cycle.order import Place


def filled(*queues, gpus=8) -> Org:
    """The pool is full of the pods `held-0` and so on, of a team that deserves nothing."""
    org = Org(*nodes(4), *queues, team("held"))
    org.submit("held", job("held"), gpus)
    return org


def test_use_settles_in_the_ratio_of_the_weights():
    org = filled(pool(16), team("a"), team("b"), team("c", weight=2), gpus=16)
    for name in "abc":
        org.submit(name, job(name), 16)
    org.remove("held")
    assert org.running() == {"a": 4, "b": 4, "c": 8}
    org.remove("c-0", "c-1", "a-0")
    assert org.running() == {"a": 4, "b": 4, "c": 8}


def test_what_is_deserved_comes_first_and_the_rest_is_shared():
    org = filled(pool(8), team("a", 4), team("b"))
    org.submit("b", job("b"), 8)
    org.submit("a", job("a"), 8)
    org.remove("held")
    assert org.running() == {"a": 6, "b": 2}


def test_each_level_is_divided_by_itself():
    teams = team("x", parent="many"), team("y", parent="many", weight=3), team("z", parent="one")
    org = filled(pool(8), team("many"), team("one"), *teams)
    for name in "xyz":
        org.submit(name, job(name), 8)
    org.remove("held")
    assert org.running() == {"x": 1, "y": 3, "z": 4}


def test_a_department_can_keep_strict_fifo_for_its_teams():
    teams = team("x", parent="lab"), team("y", parent="lab")
    org = filled(pool(8), team("lab", scheduling="strict_fifo"), team("z"), *teams)
    for name in "xyz":
        org.submit(name, job(name), 8)
    org.remove("held")
    assert org.running() == {"x": 4, "z": 4}


RULES = {
    "deserved": ([team("a", priority="max"), team("b", 2)], 1),
    "priority": ([team("a"), team("b", priority="max")], 1),
    "borrowed": ([team("a"), team("b", weight=2)], 1),
    "served": ([team("a"), team("b")], 1),
    "age": ([team("a"), team("b")], 0),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_rules_in_turn(rule):
    """The pod of `a` is the older, and `a` was served last."""
    queues, running = RULES[rule]
    org = Org(*nodes(1), pool(4), *queues, team("held"))
    for name in "ba" * running:
        org.submit(f"running-{name}", job(name))
    org.submit("held", job("held"), 4 - 2 * running)
    org.submit("a", job("a"))
    org.submit("b", job("b"))
    first, second = ("a", "b") if rule == "age" else ("b", "a")
    place = query.standing(org.state, f"{second}-0").place
    assert (place.position, place.behind.name, place.rule) == (2, f"{first}-0", rule)
    assert f"behind {first}/{first}-0" in org.says(f"{second}-0")
    org.remove("held-0")
    org.shows(**{first: "runs", second: "queue_full"})


def test_a_team_that_uses_nothing_stands_first_behind_a_sweep():
    org = filled(pool(8), team("a"))
    org.submit("sweep", job("held"), 24)
    org.submit("a", job("a"))
    place = query.standing(org.state, "a-0").place
    assert (place.position, place.length, place.scheduling) == (1, 25, "fair_share")


@table(("order", "first"), {"fair": ("fair_share", "urgent"), "strict": ("strict_fifo", "old")})
def test_pod_priority_counts_only_within_a_queue_under_fair_share(order, first):
    org = filled(pool(8, scheduling=order), team("a"))
    org.submit("old", job("a"))
    org.submit("urgent", job("a", priority=1000, preemptionPolicy="Never"))
    org.remove("held-0")
    org.shows(**{"old": "queue_full", "urgent": "queue_full"} | {first: "runs"})


def test_pod_priority_does_not_pass_a_sibling():
    org = filled(pool(8), team("a"), team("b"))
    org.submit("a", job("a"))
    org.submit("b", job("b", priority=1000, preemptionPolicy="Never"))
    org.remove("held-0")
    org.shows(a="runs", b="queue_full")


def test_a_head_that_does_not_fit_keeps_the_room_that_is_freed():
    org = filled(pool(8), team("a"))
    org.submit("large", job("a", 3))
    org.submit("small", job("held"))
    org.remove("held-0", "held-1")
    org.shows(large="queue_full", small="queue_full")
    org.remove("held-2")
    org.shows(large="runs", small="queue_full")


def test_a_head_that_falls_back_no_longer_blocks():
    org = Org(*nodes(1), b.whole("t4", 8), pool(None, max_accelerators="H100=4"))
    org.change(team("a", "gpus=0"), team("b"))
    org.submit("running", job("b", 3, of="H100"))
    org.submit("large", job("a", 4, of="H100"))
    org.submit("small", job("b", 1, of="H100"))
    org.shows(large="queue_full", small="queue_full")
    org.submit("elsewhere", job("a", 4, of="T4"))
    org.shows(large="queue_full", small="runs")


def test_a_gang_counts_whole_against_what_is_deserved():
    org = filled(pool(8), team("a", 2), team("b", 3))
    org.submit("a", member("a", 3, job("a")), 3)
    org.submit("b", member("b", 3, job("b")), 3)
    org.remove("held-0", "held-1", "held-2")
    org.shows(a="queue_full", b="runs")


@pytest.mark.parametrize("order", ["strict_fifo", "fair_share"])
def test_a_pod_goes_once_it_is_within_its_guarantee_again(order):
    org = filled(pool(8, scheduling=order), team("a", guaranteed="gpus=2"), gpus=6)
    org.submit("large", job("held", 4))
    org.submit("a", job("a"), 3)
    org.shows(a="runs queue_full")
    org.remove("a-0")
    org.shows(a="runs", large="queue_full")


def test_a_pod_can_need_its_guarantee_and_more():
    org = filled(pool(8), team("a", guaranteed="gpus=2"), gpus=6)
    org.submit("a", job("a", 4))
    org.remove("held-0")
    org.shows(a="queue_full")
    org.remove("held-1")
    org.shows(a="runs")


def test_a_gang_beyond_its_guarantee_keeps_its_place_in_the_line():
    org = filled(pool(8, scheduling="strict_fifo"), team("a", guaranteed="gpus=2"), gpus=4)
    org.submit("large", job("held", 4))
    org.submit("a", member("a", 3, job("a")), 3)
    org.shows(a="queue_full")


def test_teams_keep_their_order_within_a_departments_guarantee():
    teams = team("x", parent="lab"), team("y", parent="lab")
    lab = team("lab", guaranteed="gpus=4", scheduling="strict_fifo")
    org = filled(pool(8), lab, *teams, gpus=4)
    org.submit("running", job("y"), 4)
    org.submit("large", job("x", 2))
    org.submit("small", job("y"))
    org.remove("running-0")
    org.shows(large="queue_full", small="queue_full")
    org.remove("running-1")
    org.shows(large="runs", small="queue_full")


def test_a_new_guarantee_is_filled_as_pods_end_and_one_that_is_dropped_is_lent():
    org = filled(pool(8, scheduling="strict_fifo"), team("a"))
    org.submit("more", job("held"), 3)
    org.change(team("a", guaranteed="gpus=2"))
    org.submit("a", job("a"))
    org.remove("held-0", "held-1")
    assert org.running() == {"held": 6, "a": 1}
    org.change(team("a", guaranteed="gpus=1"))
    assert org.running() == {"held": 7, "a": 1}
    org.remove("a")
    org.delete(team("a"))
    org.settle()
    assert org.running() == {"held": 8}


def test_all_follows_other_queues_pods_and_the_nodes():
    org = Org(*nodes(1), b.namespace(max_gpus="all"))
    org.occupy("outside", b.gpus(6, ns="outside"), "n0")
    org.submit("a", b.gpus(4), 5)
    org.shows(a="queue_full")
    org.remove("outside")
    assert org.running() == {"team": 8}
    org.change(b.whole("h100", 4, "new", unschedulable=True))
    org.shows(a="runs queue_full")
    org.change(b.whole("h100", 4, "new"))
    assert org.running() == {"team": 12}
    org.change(AUTOSCALER)
    org.shows(a="runs pending")


def test_a_pod_that_only_cordoned_nodes_could_take_does_not_stop_its_queue():
    org = Org(b.whole("h100", 4, "small"), *nodes(1, unschedulable=True), pool("all"), team("a"))
    org.submit("large", job("a", 8))
    org.submit("small", job("a"))
    org.shows(large="queue_full", small="runs")


def test_nor_does_one_that_would_need_a_siblings_guarantee():
    org = Org(*nodes(1), pool("all"), team("a"), team("b", guaranteed="gpus=3"))
    org.submit("large", job("a", 8))
    org.submit("small", job("a"))
    org.shows(large="queue_full", small="runs")


@pytest.mark.parametrize("departments", [0, 3])
def test_a_release_does_the_same_work_however_many_queues_wait(monkeypatch, departments):
    def keys_made(queues: int) -> int:
        labs = [team(f"lab{n}") for n in range(departments)]
        parents = [f"lab{n % departments}" if labs else "org" for n in range(queues)]
        org = filled(pool(8), *labs, *(team(f"t{n}", parent=p) for n, p in enumerate(parents)))
        for number in range(queues):
            org.submit(f"t{number}", job(f"t{number}"))
        made, key = [], Place.key
        with monkeypatch.context() as patch:
            patch.setattr(Place, "key", lambda *args: made.append(1) or key(*args))
            org.remove("held-0")
        org.shows(t0="runs", t1="queue_full")
        return len(made)

    assert keys_made(12) == keys_made(120)
