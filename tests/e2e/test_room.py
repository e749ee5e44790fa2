"""What the nodes have free decides when a gang goes, and which offer a fraction gets."""

from collections import Counter

from tests.e2e import build
from tests.e2e.team import Team, member_of


def test_a_gang_waits_for_nodes_unless_it_may_preempt_the_pods_on_them(sandbox):
    urgent = build.resource("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    sandbox.add(urgent, build.node("h100-1", "h100"), build.node("h100-2", "h100"))
    team = Team.new(sandbox)
    team.submit("low-1", "low-2", gpus=5)
    team.runs("low-1", "low-2")

    pool = build.deployment(team.name, "pool", replicas=2, gpus=8, **member_of("pool", 2))
    team.api.create(pool)
    # A ReplicaSet stands between the pods and the object that the user looks at.
    event = team.event("pool", "NodesFull", 'gang "pool" needs 2 places of 8 nvidia.com/gpu')
    assert event["involvedObject"]["uid"] == team.api.get(pool)["metadata"]["uid"]
    team.runs("low-1", "low-2")

    team.submit("a", "b", gpus=8, priorityClassName="urgent", **member_of("urgent", 2))
    team.runs("a", "b")
    team.finish("a", "b")
    assert all(name.startswith("pool-") for name in team.runs_any(2))


def test_a_burst_of_fractions_spills_to_the_next_offer_and_all_run(sandbox):
    """Seven partitions are the smallest offer, and five replicas the next. None is to spare."""
    sandbox.add(build.node("mig", "a100-mig"), build.node("rtx", "rtx-sliced"))
    team = Team.new(sandbox)
    asked = {"gpu-memory": "4Gi"}
    team.api.create(build.deployment(team.name, "notebook", replicas=12, annotations=asked))
    assert Counter(team.runs_any(12).values()) == {"mig": 7, "rtx": 5}
