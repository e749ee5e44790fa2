"""Caps hold when a queue is replaced, the nodes of a type go, or a gang's cap is lowered."""

import json

import pytest

from gpugate.demo.cluster import NAMESPACE
from tests.e2e import build, crds
from tests.e2e.command import gpugate
from tests.e2e.observer import Cap, Observer
from tests.e2e.sandbox import Sandbox
from tests.e2e.team import Team, member_of, settings
from tests.e2e.wait import eventually

UNLIMITED = {"resources": {name: {"limit": -1} for name in ("gpu", "cpu", "memory")}}


def in_queue(name):
    return {"labels": settings(queue=name)}


@pytest.fixture
def team(sandbox):
    crds.install(sandbox.api, crds.VOLCANO_QUEUE)
    sandbox.add(build.node("h100", "h100"))
    return Team.new(sandbox)


def test_replacing_a_queue_releases_none_of_its_waiting_pods(sandbox, team):
    queue = crds.VOLCANO_QUEUE("replaced", annotations=settings(max_gpus=2, when_full="wait"))
    sandbox.add(queue)
    team.is_told("exceeds_cap", gpus=3, **in_queue("replaced"))
    names = [f"pod-{number:02}" for number in range(20)]
    with Observer(sandbox.api) as observer:
        team.submit(*names, **in_queue("replaced"))
        team.runs(*names[:2])
        team.event(names[-1], "QueueFull")
        sandbox.kubectl("replace", "--force", "-f", "-", input=json.dumps(queue))
        team.finish(names[0])
        team.runs(*names[1:3])

        sandbox.api.delete(queue)
        team.event(names[3], "QueueNotFound", "was deleted")
        team.finish(names[1])
        team.event(names[-1], "QueueNotFound")
        team.runs(names[2])
        sandbox.api.create(queue)
        team.runs(*names[2:4])
    assert observer.peak(Cap(2, [team.name])) == 2


def test_a_deleted_childs_pods_stay_under_its_parents_cap_across_a_restart(make_cluster):
    cluster = make_cluster()
    api, (replica,), sandbox = cluster.api, cluster.replicas, Sandbox(cluster)
    crds.install(api, crds.VOLCANO_QUEUE)
    child, sibling = (crds.VOLCANO_QUEUE(name, spec={"parent": "org"}) for name in ("one", "two"))
    org = crds.VOLCANO_QUEUE("org", annotations=settings(max_gpus=2, when_full="wait"))
    sandbox.add(build.node("h100", "h100"), org, child, sibling)
    team = Team.new(sandbox)
    team.is_told("exceeds_cap", gpus=3, **in_queue("two"))
    with Observer(api) as observer:
        team.submit("a", "b", "c", **in_queue("one"))
        team.runs("a", "b")
        stored = f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpugate-queues"
        eventually(lambda: '"one"' in api.get(stored)["data"]["queues.json"])
        replica.stop()
        api.delete(child)
        replica.restart()
        eventually(cluster.is_admitting, outage=True)
        team.submit("d", "e", **in_queue("two"))
        team.event("d", "QueueFull", '"org" uses 2')
        assert "was deleted" in gpugate(cluster, "why", "c", "-n", team.name).stdout
        team.finish("a")
        team.runs("b", "d")
        api.create(child)
        team.event("c", "QueueFull")
        team.finish("b")
        team.runs("c", "d")
    assert observer.peak(Cap(2, [team.name])) == 2


def test_no_pod_is_released_towards_a_type_whose_last_node_is_gone(make_cluster):
    sandbox = Sandbox(make_cluster())
    sandbox.add(build.node("h100", "h100"), l4 := build.node("l4", "l4"))
    team = Team.new(sandbox, max_gpus=3, max_accelerators="H100=2", when_full="wait")
    team.submit("a", "b", annotations=settings(gpu_type="H100"))
    team.submit("c", annotations=settings(gpu_type="L4"))
    team.runs(*"abc")
    team.submit("d-typed", annotations=settings(gpu_type="L4"))
    team.submit("e-untyped")
    sandbox.api.delete(l4)
    team.event("d-typed", "NodesFull", "no node that fits exists now")
    team.finish("c")
    team.is_told("admitted")
    team.event("e-untyped", "QueueFull")
    team.runs("a", "b")
    team.finish("a")
    assert team.runs("b", "e-untyped")["e-untyped"] == "h100"
    sandbox.add(l4)
    assert team.runs("b", "d-typed", "e-untyped")["d-typed"] == "l4"


def test_a_gang_whose_cap_is_lowered_below_it_makes_no_queue_full(sandbox):
    sandbox.add(build.node("h100", "h100"))
    team = Team.new(sandbox, max_gpus=8)
    team.submit("a")
    team.submit(*"bcde", gpus=2, **member_of("four", 4))
    team.event("b", "QueueFull", 'gang "four" needs 8')
    team.annotate(max_gpus=6)
    team.event("b", "ExceedsCap", "max-gpus 6")
    team.finish("a")
    team.submit("f")
    team.runs("f")
    team.annotate(max_gpus=8)
    team.finish("f")
    team.runs(*"bcde")


def test_a_gang_with_a_member_behind_another_gate_makes_no_queue_full(sandbox):
    sandbox.add(build.node("h100", "h100"))
    team = Team.new(sandbox, max_gpus=8)
    team.submit(*"abc", gpus=2, **member_of("four", 4))
    team.submit(
        "d", gpus=2, schedulingGates=[{"name": "example.com/other"}], **member_of("four", 4)
    )
    team.event("a", "GangIncomplete")
    team.submit("e", gpus=4)
    team.runs("e")
    team.api.patch(team.pod("d"), {"spec": {"schedulingGates": [{"name": build.GATE}]}})
    team.finish("e")
    team.runs(*"abcd")


def test_a_kai_pod_waits_for_its_pod_group_and_is_held_by_that_queues_cap(make_cluster):
    """KAI's pod-grouper is played here: it makes the PodGroup, then names it on the pods."""
    cluster = make_cluster(replicas=0)
    crds.install(cluster.api, crds.KAI_QUEUE, crds.KAI_POD_GROUP)
    cluster.api.create(crds.KAI_QUEUE("lab", annotations=settings(max_gpus=2), spec=UNLIMITED))
    cluster.start_replicas(1)
    team = Team.new(Sandbox(cluster))
    cluster.api.create(
        build.job(team.name, "train", parallelism=3, gpus=1, schedulerName="kai-scheduler")
    )
    path = f"/api/v1/namespaces/{team.name}/pods"
    pods = eventually(lambda: len(found := cluster.api.items(path)) == 3 and found)
    team.event(pods[0]["metadata"]["name"], "GangIncomplete", "PodGroup")
    assert team.placed() == {}
    spec = {"queue": "lab", "minMember": 2}
    cluster.api.create(crds.KAI_POD_GROUP("pg-train", namespace=team.name, spec=spec))
    for pod in pods:
        patch = {"metadata": {"annotations": {"pod-group-name": "pg-train"}}}
        cluster.api.patch(team.pod(pod["metadata"]["name"]), patch)
    released = eventually(lambda: len(placed := team.placed()) == 2 and placed)
    (last,) = {pod["metadata"]["name"] for pod in pods} - released.keys()
    team.event(last, "QueueFull", '"lab" uses 2')
