"""A gang from its first member to its last: ends, retries, reused names, depth and restarts."""

from itertools import permutations

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import custom
from tests.webhook.policy.build import gpus
from tests.webhook.policy.live import OTHER_GATE, Live, capped, member, nodes, owned
from tests.webhook.policy.rig import table

ONE = gpus()


def of_job(name, size=2, body=ONE):
    return member("g", size, body, job=name)


def job(size, status=None, name="app", **spec):
    made = b.workload("Job", member("g", size, ONE), {"name": name, "uid": name}, **spec)
    return made | {"status": status or {}}


def test_a_job_of_six_with_a_gang_of_four_ends():
    live = Live(*nodes(1), capped(4))
    live.submit("a", of_job("app", 4), 3)
    live.shows(a="gang_incomplete")
    live.submit("a", of_job("app", 4))
    live.succeed("a")
    assert live.submit("tail", of_job("app", 4)).outcome == "admit"
    live.shows(tail="runs")
    live.succeed("tail")
    live.submit("last", of_job("app", 4))
    live.shows(last="runs")


FINISHED = {
    "succeeded": {"succeeded": 3},
    "with indexes that have failed for good": {"succeeded": 1, "failedIndexes": "0-1"},
}


@table("status", FINISHED)
@pytest.mark.parametrize("told", ["before", "after"])
def test_a_jobs_own_count_outlasts_its_pods(status, told):
    live = Live(*nodes(1), job(4, status if told == "before" else None))
    live.submit("tail", of_job("app", 4))
    if told == "after":
        live.shows(tail="gang_incomplete")
        live.change(job(4, status))
    live.shows(tail="runs")


def test_a_jobs_last_pod_is_not_told_that_it_waits():
    live = Live(*nodes(1), job(4, {"succeeded": 5}))
    assert live.submit("tail", of_job("app", 4)).outcome == "admit"


def test_a_pod_that_has_succeeded_counts_once():
    live = Live(*nodes(1), job(3))
    live.submit("a", of_job("app", 3), 3)
    live.succeed("a-0")
    live.change(job(3, {"succeeded": 1}))
    live.remove("a-1", "a-2")
    live.submit("retry", of_job("app", 3))
    live.shows(retry="gang_incomplete")
    live.submit("retry", of_job("app", 3))
    live.shows(retry="runs")


def test_the_count_of_an_earlier_job_of_that_name_is_not_used():
    earlier = job(2, {"succeeded": 2})
    earlier["metadata"]["uid"] = "earlier"
    live = Live(*nodes(1), earlier)
    live.submit("a", of_job("app"))
    live.shows(a="gang_incomplete")


def test_bare_pods_that_have_succeeded_count_while_they_exist():
    live = Live(*nodes(1))
    live.submit("a", member("g", 2, ONE), 2)
    live.succeed("a")
    live.submit("more", member("g", 2, ONE))
    live.shows(more="runs")
    live.remove("a", "more")
    live.submit("anew", member("g", 2, ONE))
    live.shows(anew="gang_incomplete")


def at_a_full_cap(**settings):
    live = Live(*nodes(1), capped(2, **settings), job(2))
    live.submit("a", of_job("app"), 2)
    return live


@pytest.mark.parametrize("scheduling", ["strict_fifo", "greedy_capacity"])
def test_the_place_of_a_member_that_fails_is_kept_for_its_replacement(scheduling):
    live = at_a_full_cap(scheduling=scheduling)
    live.submit("other", ONE)
    live.fail("a-0")
    live.pass_time(59)
    live.shows(other="queue_full")
    assert live.submit("a", of_job("app")).outcome == "admit"
    live.pass_time(10)
    live.shows(a="runs", other="queue_full")


def test_a_kept_place_counts_where_a_full_cap_refuses():
    live = at_a_full_cap(when_full="reject")
    live.fail("a-0")
    assert live.submit("other", ONE).reason == "queue_full"
    live.submit("a", of_job("app"))
    live.shows(a="runs")


GIVEN_UP = {
    "a minute passes": lambda live: live.pass_time(60),
    "the Job fails": lambda live: live.change(
        job(2, {"conditions": [{"type": "Failed", "status": "True"}]})
    ),
    "the Job is deleted": lambda live: (live.delete(job(2)), live.settle()),
}


@table("event", GIVEN_UP)
def test_a_kept_place_is_given_up(event):
    live = at_a_full_cap()
    live.submit("other", ONE)
    live.fail("a-0")
    live.shows(other="queue_full")
    event(live)
    live.shows(other="runs")


@table("end", {"succeeds": Live.succeed, "is deleted": Live.remove})
def test_no_place_is_kept_for_a_member_that(end):
    live = at_a_full_cap()
    live.submit("other", ONE)
    end(live, "a-0")
    live.shows(other="runs")


def test_a_late_replacement_goes_before_older_pods():
    live = at_a_full_cap()
    live.submit("other", ONE, 2)
    live.fail("a-0")
    live.pass_time(61)
    live.submit("a", of_job("app"))
    live.remove("other-0")
    live.shows(a="runs", other="queue_full")


def test_a_kept_place_is_kept_on_its_node_too():
    live = Live(*nodes(2), capped(8, "other"))
    live.submit("a", member("g", 2, job="app"), 2)
    live.fail("a-0")
    live.submit("other", gpus(ns="other"))
    live.shows(other="nodes_full")
    live.submit("a", member("g", 2, job="app"))
    live.shows(a="runs")


def test_a_kept_place_holds_nobody_while_the_nodes_have_room_for_both():
    live = Live(*nodes(3), capped(8, "other"))
    live.submit("a", member("g", 2, job="app"), 2)
    live.fail("a-0")
    live.submit("other", gpus(ns="other"))
    live.shows(other="runs")


def test_members_that_all_fail_come_back_together():
    live = at_a_full_cap()
    live.submit("other", ONE)
    live.fail("a")
    live.submit("a", of_job("app"))
    live.shows(a="gang_incomplete", other="queue_full")
    live.submit("a", of_job("app"))
    live.shows(a="runs", other="queue_full")


def test_a_larger_replacement_does_not_pass_the_cap():
    live = at_a_full_cap()
    live.change(capped(3))
    live.submit("other", ONE)
    live.fail("a-0")
    live.submit("large", of_job("app", body=gpus(2)))
    live.shows(large="queue_full")


@pytest.mark.parametrize("first", ["runs", "done"])
def test_another_workload_under_the_name_of_a_gang_that_is_out_starts_a_new_one(first):
    live = Live(*nodes(1))
    live.submit("a", of_job("monday"), 2)
    if first == "done":
        live.succeed("a")
    live.submit("b", of_job("tuesday"))
    live.shows(a=first, b="gang_incomplete")
    live.submit("b", of_job("tuesday"))
    live.shows(b="runs")


def test_workloads_that_share_a_name_before_it_is_out_are_one_gang():
    live = Live(*nodes(1))
    live.submit("leader", of_job("leader", 3))
    live.submit("worker", of_job("workers", 3), 2)
    live.shows(leader="runs", worker="runs")
    live.remove("leader")
    live.submit("leader", of_job("leader", 3))
    live.shows(leader="runs")


def test_two_runs_that_both_wait_go_each_as_a_whole():
    live = Live(*nodes(1), capped(3))
    live.occupy("busy", gpus(3), "n0")
    live.submit("a", of_job("monday"), 2)
    live.submit("b", of_job("tuesday"), 2)
    live.remove("busy")
    live.shows(a="runs", b="queue_full")
    live.succeed("a-0")
    live.shows(b="runs")


def test_a_name_is_its_namespaces_own():
    live = Live(*nodes(1))
    live.submit("a", member("g", 2, ONE))
    live.submit("b", member("g", 2, gpus(ns="other")))
    live.shows(a="gang_incomplete", b="gang_incomplete")


def test_a_deployment_is_one_workload_through_its_rollouts():
    def replica(version):
        labels = {"pod-template-hash": version}
        return owned(member("g", 2, ONE), "ReplicaSet", f"web-{version}", labels)

    live = Live(*nodes(1))
    live.submit("old", replica("v1"), 2)
    for number in range(2):
        live.submit("new", replica("v2"))
        live.shows(new="runs")
        live.remove(f"old-{number}")


def test_a_gang_waits_for_a_member_that_another_gate_holds():
    live = Live(*nodes(1), capped(2))
    live.submit("a", member("g", 2, ONE))
    live.submit("held", member("g", 2, gpus(schedulingGates=OTHER_GATE)))
    live.submit("other", ONE)
    live.shows(a="gang_incomplete", other="runs")
    live.lift_other_gates("held")
    live.shows(a="queue_full", held="queue_full")
    live.remove("other")
    live.shows(a="runs", held="runs")


def deep(depth):
    return Live(*nodes(1), capped(8, depth=depth))


def test_depth_never_leaves_two_gangs_both_incomplete():
    live = deep(4)
    answers = [live.submit(name, member(name, 3, ONE)).reason for name in "abab"]
    assert answers == ["admit", "queue_depth"] * 2
    assert [live.submit("single", ONE).reason for _ in range(2)] == ["admit", "queue_depth"]
    live.submit("a", member("a", 3, ONE))
    live.shows(a="runs")


def test_the_places_of_a_gang_that_is_deleted_are_free_again():
    live = deep(3)
    live.submit("a", member("a", 3, ONE))
    live.remove("a")
    live.submit("b", member("b", 3, ONE), 3)
    live.shows(b="runs")


def test_a_gang_larger_than_the_depth_is_refused_at_once():
    assert deep(2).submit("a", member("a", 3, ONE)).reason == "queue_depth"


def test_a_jobs_last_pods_do_not_pass_the_depth():
    live = deep(2)
    live.submit("a", of_job("app"), 2)
    live.succeed("a")
    live.submit("single", ONE, 2)
    assert live.submit("tail", of_job("app")).reason == "queue_depth"


def test_two_gangs_that_start_again_are_not_both_left_incomplete_by_depth():
    """Each has a member that has Succeeded, so each needs two more."""
    live = deep(3)
    for name in "ab":
        live.submit(name, member(name, 3, ONE, job=name), 3)
        live.succeed(f"{name}-0")
        live.remove(f"{name}-1", f"{name}-2")
    for name in "abab":
        live.submit(name, member(name, 3, ONE, job=name))
    live.shows(a="done runs")
    assert sum(live.status(name) != "done" for name in live.pods) <= 3


def pytorch(workers, *objects):
    made = custom.kubeflow(gpus(), gpus(), replicas=workers)
    return Live(*objects, made | {"metadata": made["metadata"] | {"uid": "app"}})


def trainer(role, body=ONE):
    return owned(body, "PyTorchJob", labels={"training.kubeflow.org/replica-type": role})


GIVES_WAY = {
    "the cap": ([*nodes(1), capped(2)], "runs queue_full"),
    "the nodes": ([*nodes(1, 2), capped(8)], "runs pending"),
}


@table("objects, workers", GIVES_WAY)
def test_a_gang_by_default_that_can_never_fit_is_warned_of_and_goes_singly(objects, workers):
    live = pytorch(2, *objects)
    answer = live.submit("master", trainer("master"))
    answer.warnings += live.submit("worker", trainer("worker"), 2).warnings
    assert any("one by one" in warning for warning in answer.warnings)
    live.shows(master="runs", worker=workers)


def test_a_gang_by_default_whose_members_cannot_be_packed_goes_singly():
    """The nodes have GPUs enough, but each worker needs a node for its CPU."""
    live = pytorch(2, *nodes(2), capped(16))
    live.submit("master", trainer("master", gpus(8)))
    live.submit("worker", trainer("worker", gpus(4, requests={"cpu": 60})), 2)
    live.pass_time(600)
    live.shows(master="runs", worker="runs pending")


def test_a_gang_by_default_that_is_larger_than_the_depth_goes_singly():
    live = pytorch(2, *nodes(1), capped(8, depth=2))
    live.submit("master", trainer("master"))
    live.shows(master="runs")


def test_only_a_gang_by_default_stops_waiting_for_members_that_never_come():
    live = pytorch(2, *nodes(1), capped(8))
    live.submit("master", trainer("master"))
    live.submit("asked", member("g", 2, ONE))
    live.pass_time(299)
    live.shows(master="gang_incomplete")
    live.pass_time(2)
    live.shows(master="runs", asked="gang_incomplete")


def test_pods_from_before_the_upgrade_join_no_gang():
    live = pytorch(2, *nodes(1), capped(8))
    live.occupy("master", trainer("master"), "n0")
    old = trainer("worker", gpus(schedulingGates=[{"name": b.GATE}]))
    live.put(b.running(old, name="old", uid="old"))
    assert [pod.name for pod in live.cycles.run().lifts] == ["old"]


def two_runs(first, waiting):
    """One run of a gang of 2 is out, and some pods of the next run wait."""
    objects = [*nodes(1), capped(3)]
    live = Live(*objects)
    live.submit("a", of_job("monday"), 2)
    if first == "done":
        live.succeed("a")
    live.submit("b", of_job("tuesday"), waiting)
    return live, objects


RESTARTS = {
    "the next run waits for its cap": ("runs", 2, "queue_full"),
    "the next run is incomplete": ("runs", 1, "gang_incomplete"),
    "the first run is over": ("done", 1, "gang_incomplete"),
}


@table("first, waiting, status", RESTARTS)
def test_a_restart_finds_the_same_gangs_in_any_order(first, waiting, status):
    live, objects = two_runs(first, waiting)
    live.shows(b=status)
    wrong = [
        order
        for order in permutations(live.pods)
        if live.restarted(objects, order).status("b-0") != status
    ]
    assert wrong == []


def test_after_a_restart_a_gang_of_two_workloads_still_takes_a_replacement():
    live = Live(*nodes(1))
    live.submit("leader", of_job("leader", 3))
    live.submit("worker", of_job("workers", 3), 2)
    live.remove("leader")
    live.occupy("busy", gpus(6), "n0")
    live.change(capped(8))
    live.submit("leader", of_job("leader", 3))
    live.shows(leader="queue_full")
    del live.pods["busy-0"]
    for order in permutations(live.pods):
        assert live.restarted(nodes(1), order).status("leader-1") == "runs", order


def test_after_a_restart_a_gang_that_was_partly_released_is_finished_first():
    objects = [*nodes(1), capped(2)]
    live = Live(*objects)
    live.occupy("busy", gpus(2), "n0")
    live.submit("older", ONE)
    live.submit("a", of_job("app"), 2)
    del live.pods["busy-0"], live.pods["a-0"]["spec"]["schedulingGates"]
    for order in permutations(live.pods):
        live.restarted(objects, order).shows(a="runs", older="queue_full")
