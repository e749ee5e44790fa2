"""For each safeguard of a change of leader, an order of events in which only it keeps the cap.

In each, the cap has room for one pod, and the two leaders choose different ones.
"""

from itertools import cycle
from math import inf

import pytest

from tests.webhook.release import model
from tests.webhook.release.model import PARENT, Pod
from tests.webhook.release.replica import LEASE_SECONDS
from tests.webhook.release.simulation import NODES, World
from webhook.release import takeover
from webhook.release.releaser import Releaser

RUNNING, ORDINARY, URGENT = Pod(0, "blue", 1), Pod(1, "blue", 1), Pod(2, "red", 1)
# A new leader writes to these to catch up. A write to the others would fence them by chance.
BYSTANDERS = Pod(3, "blue", 1, other_gate=True), Pod(4, "blue", 1, other_gate=True)
TAKEOVER_SECONDS = 2 * LEASE_SECONDS


def start_two_replicas(world):
    """Gives the leader and the follower."""
    world.cluster.write("nodes", NODES[0].name, NODES[0])
    for queue in model.Queue(PARENT, 1), model.Queue("blue"), model.Queue("red", priority="max"):
        world.cluster.write("namespaces", queue.name, queue)
    for pod in BYSTANDERS:
        world.cluster.update(pod)
    leader = world.start_replica()
    world.timeline.run(1)
    return leader, world.start_replica()


def kill_the_leader_with_a_lift_in_flight(world):
    """Gives that lift, and the follower. An urgent pod has come since."""
    leader, follower = start_two_replicas(world)
    world.network.holding = True
    world.cluster.update(ORDINARY)
    world.timeline.run(1)
    (lift,) = world.network.held
    world.remove_replica(leader, kill=True)
    world.cluster.update(URGENT)
    return lift, follower


def a_lift_arrives_after_the_takeover(world):
    lift, _ = kill_the_leader_with_a_lift_in_flight(world)
    world.network.holding = False
    world.timeline.run(TAKEOVER_SECONDS)
    world.network.deliver(lift)
    return URGENT


def stamps_in_flight(world):
    """Waits until the new leader has sent some, and gives them by their pods."""
    while not (held := {patch.number: patch for patch in world.network.held if not patch.lifts}):
        world.timeline.run(0.1)
    return held


def a_lift_arrives_during_the_fence_and_the_watch_is_late(world):
    lift, follower = kill_the_leader_with_a_lift_in_flight(world)
    (to_catch_up,) = stamps_in_flight(world).values()
    world.network.deliver(to_catch_up)
    stamps = stamps_in_flight(world)
    world.network.holding = False
    for pod in *BYSTANDERS, URGENT:
        world.network.deliver(stamps[pod.number])
    world.timeline.run(0.1)
    world.stall(follower, "pods", 1)
    world.network.deliver(lift)
    world.network.deliver(stamps[ORDINARY.number])
    world.timeline.run(2)
    return ORDINARY


def the_new_leader_has_not_seen_the_pod_of_a_lift_in_flight(world):
    leader, follower = start_two_replicas(world)
    world.timeline.run(1)
    world.stall(follower, "pods", inf)
    world.network.holding = True
    world.cluster.update(ORDINARY)
    world.timeline.run(1)
    (lift,) = world.network.held
    world.network.holding = False
    world.remove_replica(leader, kill=True)
    world.cluster.update(URGENT)
    while world.leader is not follower:
        world.timeline.run(0.1)
    world.stall(follower, "pods", 1)
    world.timeline.run(2)
    world.network.deliver(lift)
    return URGENT


def a_frozen_leader_wakes_and_reads_the_fenced_versions(world):
    leader, follower = start_two_replicas(world)
    world.cluster.update(RUNNING, gated=False, node=NODES[0])
    world.cluster.update(ORDINARY)
    world.timeline.run(1)
    leader.loop.frozen = True
    world.timeline.run(TAKEOVER_SECONDS)
    # The old leader is sent the news of the free GPU, and not that of the urgent pod.
    world.stall(follower, "pods", inf)
    world.cluster.write("pods", RUNNING.number, None)
    world.timeline.run(0.1)
    world.stall(leader, "pods", inf)
    world.cluster.update(URGENT)
    follower.loop.create_task(follower.clusters.home.relist_pods())
    world.timeline.run(1)
    leader.loop.wake()
    return URGENT


def no_fence(patch):
    async def nothing(*_):
        return {}

    patch.setattr(takeover, "fence", nothing)


def without_catching_up(patch, skipped):
    """Leave out the first or the second time of each takeover."""
    catch_up, calls = takeover.catch_up_on_pods, cycle(("before", "after"))

    async def unless_skipped(*args):
        if next(calls) != skipped:
            await catch_up(*args)

    patch.setattr(takeover, "catch_up_on_pods", unless_skipped)


def no_catching_up_before_the_fence(patch):
    without_catching_up(patch, "before")


def no_catching_up_after_the_fence(patch):
    without_catching_up(patch, "after")


def no_lease_check(patch):
    patch.setattr(Releaser, "_may_lift", lambda _: True)
    # The model would object to the very sending. Let the lift arrive, to show the harm.
    patch.setattr("tests.webhook.release.invariants.check_sender", lambda *_: None)


STORIES = {
    a_lift_arrives_after_the_takeover: no_fence,
    a_lift_arrives_during_the_fence_and_the_watch_is_late: no_catching_up_after_the_fence,
    the_new_leader_has_not_seen_the_pod_of_a_lift_in_flight: no_catching_up_before_the_fence,
    a_frozen_leader_wakes_and_reads_the_fenced_versions: no_lease_check,
}


def play(story):
    world = World(seed=0)
    with world.running():
        winner = story(world)
        world.timeline.run(1)
    assert list(world.cluster.released) == [winner.number]


@pytest.mark.parametrize("story", STORIES)
def test_only_one_pod_is_released(story):
    play(story)


@pytest.mark.parametrize(("story", "breaks"), STORIES.items())
def test_the_cap_is_exceeded_without_the_safeguard(monkeypatch, story, breaks):
    breaks(monkeypatch)
    with pytest.raises(AssertionError, match="cap exceeded"):
        play(story)


def lists_of_pods(world, replica):
    wanted = replica.api.identity, "GET", "/api/v1/pods"
    return sum(request[1:] == wanted for request in world.network.history)


@pytest.mark.parametrize(("stall", "lists"), [(0, 0), (inf, 2)], ids=["prompt", "stuck"])
def test_a_new_leader_lists_the_pods_only_if_its_watch_is_stuck(stall, lists):
    world = World(seed=0)
    with world.running():
        _, follower = kill_the_leader_with_a_lift_in_flight(world)
        world.network.holding = False
        world.timeline.run(0.1)
        before = lists_of_pods(world, follower)
        world.stall(follower, "pods", stall)
        world.timeline.run(TAKEOVER_SECONDS + 2 * takeover.PATIENCE_SECONDS)
        assert lists_of_pods(world, follower) - before == lists
    assert list(world.cluster.released) == [URGENT.number]
