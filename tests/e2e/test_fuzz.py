"""Nonsense through a real replica: in reviews, and in the objects that it watches."""

import json
from collections import Counter

from gpugate.demo.api import collection_path
from gpugate.demo.cluster import WEBHOOK_CONFIGURATIONS
from tests.e2e import build
from tests.e2e.direct import Direct, ask
from tests.e2e.nonsense import Nonsense, review
from tests.e2e.wait import eventually

ROUNDS, REVIEWS, OBJECTS = 25, 400, 8
NODES = [f"odd-{n}" for n in range(OBJECTS)]
QUEUES = [f"odd-{n}" for n in range(OBJECTS)]
CAPS = {"gpugate.io/max-gpus": "1000", "gpugate.io/max-resources": "cpu=1000"}
SOUND = {"pool": "sound"}


def witness(replica):
    """What a sound queue's pods, held to a sound node, are told."""
    answers = []
    for asked in {"annotations": {"gpu-fraction": "0.25"}}, {"gpus": 4}, {"gpus": 12}, {"gpus": 99}:
        gates = [{"name": build.GATE}]
        pod = build.pod("sound", nodeSelector=SOUND, schedulingGates=gates, **asked)
        response = ask(replica, "/validate", pod)
        answers.append(response.get("status", {}).get("message", "admit").split(":")[0])
    return answers, replica.metric("gpugate_cap_used", queue="Namespace/sound")


def replace_objects(api, nonsense, stored):
    for name in NODES:
        node = nonsense.node(name)
        api.delete(node)
        stored["Node"] += api.request("POST", collection_path(node), node).status == 201
    for name in QUEUES:
        annotations = nonsense.queue_annotations()
        patch = [{"op": "add", "path": "/metadata/annotations", "value": annotations}]
        api.patch(f"/api/v1/namespaces/{name}", patch)
        stored["Namespace"] += 1
    for name in QUEUES:
        pod = nonsense.pod(nonsense.choice((name, "target")), storable=True)
        stored["Pod"] += api.request("POST", collection_path(pod), pod).status == 201


def test_10_000_malformed_inputs_break_nothing_and_leave_no_charge(make_cluster):
    cluster = make_cluster(scheduler=False, controllers=False, config={"rememberNodesFor": "0s"})
    api, (replica,) = cluster.api, cluster.replicas
    # Without these, whatever the API server itself takes gets in.
    for path in WEBHOOK_CONFIGURATIONS:
        api.delete(path)
    for name in QUEUES:
        cluster.create_namespace(name)
    cluster.create_namespace("target", annotations=CAPS)
    cluster.create_namespace("sound", annotations={"gpugate.io/max-gpus": "1"})
    api.create(build.node("sound", "t4-sliced", labels=SOUND))
    api.create(build.pod("sound", gpus=1, nodeName="sound"))
    sound = ["admit", "queue_full", "INFEASIBLE exceeds_cap", "INFEASIBLE no_node_fits"], 0.25
    eventually(lambda: witness(replica) == sound)

    nonsense = Nonsense(6, QUEUES, NODES)
    outcomes, stored, charged = Counter(), Counter(), 0
    with Direct(replica.port) as direct:
        for _ in range(ROUNDS):
            replace_objects(api, nonsense, stored)
            for _ in range(REVIEWS):
                body = nonsense.body(nonsense.choice(("target", nonsense.choice(QUEUES))))
                status, answer = direct.post(nonsense.choice(("/mutate", "/validate")), body)
                allowed = json.loads(answer)["response"]["allowed"] if status == 200 else None
                outcomes[status, allowed] += 1
            charged += replica.metric("gpugate_cap_used", queue="Namespace/target")
            assert witness(replica) == sound
            for name in *QUEUES, "target":
                api.delete(f"/api/v1/namespaces/{name}/pods", gracePeriodSeconds=0)
        assert direct.post("/validate", review(build.pod("default")))[0] == 200

    assert {entry["exception"] for entry in replica.logs() if "exception" in entry} == set()
    assert outcomes.keys() == {(200, True), (200, False), (400, None)}
    assert min(outcomes.values()) > 500, outcomes
    assert min(stored.values()) > 100, stored
    assert charged > 0
    eventually(lambda: replica.metric("gpugate_cap_used") == 0.25)
    assert replica.metric("gpugate_waiting_pods") == 0
    assert replica.get("/readyz") == (200, "ok\n")
