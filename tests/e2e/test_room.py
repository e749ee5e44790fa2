"""What the nodes have free decides when a gang goes, and which offer a fraction gets."""

from collections import Counter

from gpugate.demo import kubelet
from tests.e2e import build
from tests.e2e.team import Team, member_of
from tests.e2e.wait import eventually

URGENT = {"priorityClassName": "urgent"}


def on_two_busy_nodes(sandbox, **fields) -> Team:
    """A team with no cap, whose pods of low priority leave three GPUs on each node."""
    urgent = build.resource("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    sandbox.add(urgent, build.node("h100-1", "h100"), build.node("h100-2", "h100"))
    team = Team.new(sandbox)
    team.submit("low-1", "low-2", gpus=5, **fields)
    team.runs("low-1", "low-2")
    return team


def test_a_gang_waits_for_nodes_unless_it_may_preempt_the_pods_on_them(sandbox):
    team = on_two_busy_nodes(sandbox)
    pool = build.deployment(team.name, "pool", replicas=2, gpus=8, **member_of("pool", 2))
    team.api.create(pool)
    # A ReplicaSet stands between the pods and the object that the user looks at.
    event = team.event("pool", "NodesFull", 'gang "pool" needs 2 places of 8 nvidia.com/gpu')
    assert event["involvedObject"]["uid"] == team.api.get(pool)["metadata"]["uid"]
    team.runs("low-1", "low-2")

    team.submit("a", "b", gpus=8, **URGENT, **member_of("urgent", 2))
    team.runs("a", "b")
    team.finish("a", "b")
    assert all(name.startswith("pool-") for name in team.runs_any(2))


def test_the_room_that_a_gang_is_still_preempting_is_spoken_for(sandbox):
    """The single pod could preempt the same pods, and so take a node from the gang."""
    low = on_two_busy_nodes(sandbox, labels={kubelet.HANDS_OFF: ""})  # They are slow to end.
    team = Team.new(sandbox, max_gpus=100)
    team.submit("a", "b", gpus=8, **URGENT, **member_of("pair", 2))
    eventually(lambda: team.placed().keys() == {"a", "b"})
    team.submit("single", gpus=4, **URGENT)
    team.event("single", "NodesFull", 'kept for gang "pair"')
    for name in "low-1", "low-2":
        low.api.delete(low.pod(name), gracePeriodSeconds=0)
    eventually(lambda: team.placed()["a"] and team.placed()["b"])


def test_a_burst_of_fractions_spills_to_the_next_offer_and_all_run(sandbox):
    """Seven partitions are the smallest offer, and five replicas the next. None is to spare."""
    sandbox.add(build.node("mig", "a100-mig"), build.node("rtx", "rtx-sliced"))
    team = Team.new(sandbox)
    asked = {"gpu-memory": "4Gi"}
    team.api.create(build.deployment(team.name, "notebook", replicas=12, annotations=asked))
    assert Counter(team.runs_any(12).values()) == {"mig": 7, "rtx": 5}
