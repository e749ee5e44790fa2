"""What a waiting gang holds up, and what it is told, as the leader's cycles follow one another."""

from tests.webhook.release import invariants
from tests.webhook.release.model import L4, PARENT, PRODUCT, T4, Node, Pod, Queue
from tests.webhook.release.simulation import World
from webhook.policy.cycle.caps import BIND_SECONDS
from webhook.release.sender import LARGE_GANG_IN_FLIGHT

T4_NODE, L4_NODE = Node("t4", T4, "g2"), Node("l4", L4, "g2")
GANG = "train", 3


def world_of(queues, pods):
    world = World(seed=0)
    for node in T4_NODE, L4_NODE:
        world.cluster.write("nodes", node.name, node)
    for queue in queues:
        world.cluster.write("namespaces", queue.name, queue)
    for pod in pods:
        world.cluster.update(pod)
    return world


def test_room_that_is_freed_bit_by_bit_is_kept_for_the_gang():
    running = [Pod(number, "red", 1, gated=False, node=T4_NODE) for number in (0, 1, 2)]
    gang = [Pod(number, "red", 1, gang=GANG) for number in (3, 4, 5)]
    world = world_of([Queue(PARENT), Queue("red", 3)], [*running, *gang, Pod(6, "red", 1)])
    with world.running():
        world.start_replica()
        for pod in running:
            world.timeline.run(1)
            assert not world.cluster.released
            world.cluster.write("pods", pod.number, None)
        world.timeline.run(1)
    assert sorted(world.cluster.released) == [3, 4, 5]


def test_a_gang_whose_first_members_exceed_a_cap_blocks_nobody():
    only_l4 = (((PRODUCT, "In", (L4,)),),)
    gang = [Pod(n, "blue", 1, terms, GANG) for n, terms in ((1, only_l4), (2, only_l4), (3, ()))]
    pods = [Pod(0, "red", 2, gated=False, node=T4_NODE), *gang, Pod(4, "red", 1)]
    world = world_of([Queue(PARENT, 3), Queue("red"), Queue("blue", l4=1)], pods)
    with world.running():
        world.start_replica()
        world.timeline.run(1)
    assert list(world.cluster.released) == [4]


def test_a_gang_keeps_its_place_while_an_older_pod_waits_for_others_to_bind():
    unbound = Pod(0, "red", 1)
    gang = [Pod(number, "red", 1, (((PRODUCT, "In", (T4,)),),), GANG) for number in (2, 3, 4)]
    world = world_of([Queue(PARENT), Queue("red", 3, l4=1)], [unbound])
    with world.running():
        world.start_replica()
        world.timeline.run(1)
        for pod in Pod(1, "red", 1), *gang, Pod(5, "red", 1):
            world.cluster.update(pod)
        world.timeline.run(2 * BIND_SECONDS)
    assert list(world.cluster.released) == [0, 1]


def test_a_gang_that_stays_partly_bound_gets_one_warning_after_five_minutes():
    gang = [Pod(n, "red", 1, gang=GANG, gated=False, node=T4_NODE if n else None) for n in range(3)]
    world = world_of([Queue(PARENT), Queue("red", 3)], gang)
    events, world.timeline.now = world.network.server.events, 0.0  # When the pods were created.
    with world.running():
        world.start_replica()
        world.timeline.run(295)
        assert events == []
        world.timeline.run(20)
    (event,) = events
    assert (event["type"], event["reason"]) == ("Warning", "GangPartlyBound")
    assert event["involvedObject"]["name"] == "pod-0000"
    assert "only 2 of its 3 pods" in event["message"]


def test_a_large_gang_is_charged_at_once_and_lifted_a_few_at_a_time(monkeypatch):
    # The model takes the lifts of one instant for a cycle's, and so this gang for a split one.
    monkeypatch.setattr(invariants, "check_lifts", lambda *_: None)
    gang = [Pod(number, "red", 1, gang=("large", 100)) for number in range(100)]
    world = world_of([Queue(PARENT), Queue("red", 100)], [])
    with world.running():
        world.start_replica()
        world.timeline.run(1)
        world.network.holding = True
        for pod in *gang, Pod(100, "red", 1):
            world.cluster.update(pod)
        world.timeline.run(0.8)
        assert len(world.network.held) == LARGE_GANG_IN_FLIGHT
        world.network.holding = False
        while world.network.held:
            world.network.deliver(world.network.held[0])
        world.timeline.run(5)
    assert sorted(world.cluster.released) == list(range(100))
