"""For each safeguard of an eviction, an order of events in which only it prevents the harm.

In each, red has borrowed the whole cap, and blue asks for what it deserves.
"""

from collections import Counter

import pytest

from tests.webhook.release.model import NODES, PARENT
from tests.webhook.release.replica import LEASE_SECONDS
from tests.webhook.release.shares.evictions import Evictions
from tests.webhook.release.shares.model import GREEDY, Queue
from tests.webhook.release.shares.world import World
from webhook.policy.cycle.turns import Turn
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.reclaim.changes import Changes
from webhook.policy.reclaim.claims import Plan
from webhook.policy.reclaim.trial import Trial
from webhook.release import lifts

TAKEOVER_SECONDS = 2 * LEASE_SECONDS
CAP = 3


def start(world, *, min_runtime=0):
    """Gives the leader."""
    world.cluster.write("nodes", NODES[0].name, NODES[0])
    world.put_queue(Queue(PARENT, CAP, evicts=True))
    world.put_queue(Queue("red", min_runtime=min_runtime))
    world.put_queue(Queue("blue", deserved=2))
    leader = world.start_replica()
    world.timeline.run(1)
    world.start_replica()
    return leader


def borrow_with_one_young_pod(world):
    """Gives the leader, and the pod that it prefers. The next leader will prefer the young one."""
    leader = start(world, min_runtime=15)
    world.submit("red", 1, priority=5)
    (older,) = world.submit("red", 1)
    world.settle(quiet=14)
    world.submit("red", 1)
    world.settle(quiet=13)
    return leader, older


def hold_evictions_for_a_claimant(world, gpus=1):
    world.network.holding_evictions = True
    world.submit("blue", gpus)
    deadline = world.timeline.now + TAKEOVER_SECONDS
    while not world.network.held:
        assert world.timeline.now < deadline, "nobody is evicted"
        world.timeline.run(0.1)
    world.network.holding_evictions = False
    return world.network.held[0]


def an_eviction_arrives_after_the_takeover(world):
    leader, older = borrow_with_one_young_pod(world)
    eviction = hold_evictions_for_a_claimant(world)
    world.remove_replica(leader, kill=True)
    world.timeline.run(2 * TAKEOVER_SECONDS)
    world.network.deliver(eviction)
    return [older]


def the_leader_dies_in_the_middle_of_a_gang(world):
    leader, gang = start(world), world.submit("red", 1, size=CAP, grace=20)
    world.settle()
    eviction = hold_evictions_for_a_claimant(world)
    world.remove_replica(leader, kill=True)
    world.network.deliver(eviction)
    world.timeline.run(2 * TAKEOVER_SECONDS)
    return gang


def an_eviction_is_repeated_after_its_pod_was_replaced(world):
    start(world)
    victim = world.submit("red", CAP, job=1)
    world.settle()
    eviction = hold_evictions_for_a_claimant(world)
    world.settle(quiet=5)
    world.network.deliver(eviction)
    return victim


def the_leader_freezes_and_one_member_is_gone_at_once(world):
    """So the next leader can release the claimant in its first cycle."""
    leader, gang = start(world), world.submit("red", 1, size=CAP)
    world.settle()
    eviction = hold_evictions_for_a_claimant(world)
    world.network.deliver(eviction)
    world.timeline.run(0)
    leader.loop.frozen = True
    world.timeline.run(2 * TAKEOVER_SECONDS)
    leader.loop.wake()
    return gang


def a_budget_allows_only_some_of_the_victims(world):
    start(world)
    world.cluster.budgets["red"] = CAP - 1
    for _ in range(CAP):
        world.submit("red", 1, guarded=True)
    world.settle()
    world.submit("blue", 2)
    return []


def the_share_is_raised_between_two_evictions(world):
    start(world)
    pods = [pod for _ in range(CAP) for pod in world.submit("red", 1)]
    world.settle()
    eviction = hold_evictions_for_a_claimant(world, gpus=2)
    world.put_queue(Queue("red", deserved=CAP))
    world.timeline.run(0.5)
    world.network.deliver(eviction)
    world.timeline.run(0.5)
    world.finish(world.some(lambda pod: pod.team == "red" and pod.node))
    return [pod for pod in pods if pod.number == eviction.number]


def each_pod_is_larger_than_its_share(world):
    start(world)
    world.put_queue(Queue("red", deserved=2))
    world.submit("red", CAP)
    world.settle()
    world.submit("blue", CAP)
    world.settle_steadily()
    return []


def one_victim_leaves_long_before_the_other(world):
    """Its replacement would fit, and under greedy_capacity nothing else holds it."""
    start(world)
    world.put_queue(Queue(PARENT, CAP, order=GREEDY, evicts=True))
    world.submit("red", 1, priority=5)
    victims = [*world.submit("red", 1), *world.submit("red", 1, grace=10)]
    world.settle(quiet=12)
    world.submit("blue", 2)
    return victims


def the_room_is_not_kept_for_the_claimant(patch):
    patch.setattr(Turn, "blocks", lambda _, cap: cap.strict)


def an_outdated_plan_is_carried_out(patch):
    patch.setattr(Changes, "call_off", lambda *_: False)


def any_queue_below_its_share_claims(patch):
    patch.setattr(Snapshot, "is_deserved", lambda use, share, _: use.unused(share.measure) > 0)
    patch.setattr(Evictions, "_judge", lambda *_: None)  # It would object first. Let the harm come.


def the_record_is_not_read(patch):
    patch.setattr(Plan, "_recorded", lambda *_: [])


def a_torn_gang_is_left(patch):
    patch.setattr(Plan, "_torn_gangs", lambda *_: [])


def no_uid_precondition(patch):
    evict = lifts.evict

    class Careless:
        def __init__(self, api):
            self._api = api

        def request(self, method, path, *, body):
            del body["deleteOptions"]["preconditions"]
            return self._api.request(method, path, body=body)

    patch.setattr(lifts, "evict", lambda api, *args, **kw: evict(Careless(api), *args, **kw))


def budgets_are_left_to_the_api_server(patch):
    patch.setattr(Trial, "_budgets", lambda *_: Counter())


STORIES = {
    one_victim_leaves_long_before_the_other: (the_room_is_not_kept_for_the_claimant, "twice"),
    the_share_is_raised_between_two_evictions: (an_outdated_plan_is_carried_out, "within what red"),
    each_pod_is_larger_than_its_share: (any_queue_below_its_share_claims, "each other in turn"),
    an_eviction_arrives_after_the_takeover: (the_record_is_not_read, "evicted twice"),
    the_leader_dies_in_the_middle_of_a_gang: (a_torn_gang_is_left, "other pods were evicted"),
    an_eviction_is_repeated_after_its_pod_was_replaced: (no_uid_precondition, "of its name"),
    the_leader_freezes_and_one_member_is_gone_at_once: (a_torn_gang_is_left, "other pods"),
    a_budget_allows_only_some_of_the_victims: (budgets_are_left_to_the_api_server, "other pods"),
}


def play(story):
    world = World(seed=0)
    with world.running():
        victims = story(world)
        world.settle()
    assert world.evictions.done.keys() == {p.number for p in victims}, "other pods were evicted"
    assert any(pod.team == "blue" for pod in world.cluster.running) == bool(victims)


@pytest.mark.parametrize("story", STORIES)
def test_only_the_first_victims_are_evicted(story):
    play(story)


@pytest.mark.parametrize("story", STORIES)
def test_the_harm_is_done_without_the_safeguard(monkeypatch, story):
    breaks, noticed = STORIES[story]
    breaks(monkeypatch)
    with pytest.raises(AssertionError, match=noticed):
        play(story)
