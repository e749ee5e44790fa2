"""For each safeguard of a change of leader, an order of events in which only it keeps the cap.

In each, the cap has room for one pod, and the two leaders choose different ones.
"""

from math import inf

import pytest

from tests.webhook.release import model
from tests.webhook.release.model import PARENT, Pod
from tests.webhook.release.replica import LEASE_SECONDS
from tests.webhook.release.simulation import NODES, World
from webhook.cache.informers import Informers
from webhook.release import lifts
from webhook.release.releaser import Releaser

RUNNING, ORDINARY, URGENT = Pod(0, "blue", 1), Pod(1, "blue", 1), Pod(2, "red", 1)
TAKEOVER_SECONDS = 2 * LEASE_SECONDS


def start_two_replicas(world):
    """Gives the leader and the follower."""
    world.cluster.write("nodes", NODES[0].name, NODES[0])
    for queue in model.Queue(PARENT, 1), model.Queue("blue"), model.Queue("red", priority="max"):
        world.cluster.write("namespaces", queue.name, queue)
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


def a_lift_arrives_during_the_fence_and_the_watch_is_late(world):
    lift, follower = kill_the_leader_with_a_lift_in_flight(world)
    world.timeline.run(TAKEOVER_SECONDS)
    stamps = {patch.number: patch for patch in world.network.held if not patch.lifts}
    world.network.holding = False
    world.network.deliver(stamps[URGENT.number])
    world.timeline.run(0.1)
    world.stall(follower, "pods", inf)
    world.network.deliver(lift)
    world.network.deliver(stamps[ORDINARY.number])
    return ORDINARY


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

    patch.setattr(lifts, "fence", nothing)


def no_relist(patch):
    async def nothing(_):
        pass

    patch.setattr(Informers, "relist_pods", nothing)


def no_lease_check(patch):
    patch.setattr(Releaser, "_may_lift", lambda _: True)
    # The model would object to the very sending. Let the lift arrive, to show the harm.
    patch.setattr("tests.webhook.release.invariants.check_sender", lambda *_: None)


STORIES = {
    a_lift_arrives_after_the_takeover: no_fence,
    a_lift_arrives_during_the_fence_and_the_watch_is_late: no_relist,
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
