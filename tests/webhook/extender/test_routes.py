"""The wire formats of kube-scheduler and Volcano, over HTTP."""

import copy
from contextlib import AsyncExitStack
from random import Random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.e2e.build import node, resource
from tests.webhook.extender.placement.worlds import BINPACK, FIT, GPU, SPREAD, cluster, pod
from webhook.extender.routes import Extender
from webhook.policy.model.config import Config

KEEP = {"enable": True, "resources": GPU, "resourceProportion": {f"{GPU}.cpu": 4}}
PLACEMENT = {FIT: {"resources": {GPU: {"type": "MostAllocated"}}, "proportional": KEEP}}
KEPT = f"proportional: cpu 32 is kept for 8 idle {GPU}"
NODES = [node("a", "h100"), node("b", "h100"), node("cpu")]
HELD = pod("old", on="b", gpus=4)


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:

        async def start(store, *, synced=True, client_certs=False):
            # The API is used only for metrics; having one says that pods will be bound.
            extender = Extender(store, object(), lambda: synced, client_certs=client_certs)
            app = web.Application(client_max_size=2**20)
            app.add_routes(extender.routes())
            client = await stack.enter_async_context(TestClient(TestServer(app)))

            async def post(path, body):
                how = "data" if isinstance(body, bytes) else "json"
                response = await client.post(path, **{how: body})
                if response.status == 200:
                    return await response.json()
                return response.status, await response.text()

            return post

        yield start


def info(made, gpus_used):
    """Volcano's NodeInfo."""
    has = {"MilliCPU": 64000, "Memory": 2**39, "ScalarResources": {GPU: 8000, "pods": 250}}
    scalars = {GPU: gpus_used * 1000} if gpus_used else None
    used = {"MilliCPU": 0, "Memory": 0, "ScalarResources": scalars}
    return {"Name": made["metadata"]["name"], "Node": made, "Allocatable": has, "Used": used}


def filtered(**fields):
    empty = {"FailedNodes": {}, "FailedAndUnresolvableNodes": {}, "Error": ""}
    return {"Nodes": None, "NodeNames": None, **empty, **fields}


def hosts(**scores):
    return [{"Host": name, "Score": score} for name, score in scores.items()]


CASES = {
    "filter by name; a node that we have not seen passes": (
        "/scheduler/filter",
        {"Pod": pod(cpu=40), "Nodes": None, "NodeNames": ["a", "b", "new"]},
        filtered(NodeNames=["b", "new"], FailedNodes={"a": KEPT}),
    ),
    "filter by object, in lower case": (
        "/scheduler/filter",
        {"pod": pod(cpu=40), "nodes": {"items": [*NODES, node("new", "h100")]}, "nodenames": None},
        filtered(Nodes={"items": NODES[1:]}, FailedNodes={"a": KEPT, "new": KEPT}),
    ),
    "prioritize": (
        "/scheduler/prioritize",
        {"Pod": pod(gpus=1), "NodeNames": ["a", "b", "new"]},
        hosts(a=0, b=10, new=0),
    ),
    "prioritize no nodes": ("/scheduler/prioritize", {"Pod": pod(), "NodeNames": []}, []),
    "predicate fails": (
        "/volcano/predicate",
        {"task": {"Pod": pod(cpu=40)}, "node": info(NODES[0], 0)},
        {"status": KEPT, "code": 2},
    ),
    "predicate counts what Volcano has placed in this cycle": (
        "/volcano/predicate",
        {"task": {"Pod": pod(cpu=40)}, "node": info(NODES[0], 2)},
        {"status": "", "code": 0},
    ),
    "Volcano's scores are not scaled": (
        "/volcano/prioritize",
        {"task": {"Pod": pod(gpus=1)}, "nodes": [info(NODES[0], 6), {"Name": "b"}, {"Name": "x"}]},
        {"nodeScore": {"a": 875, "b": 625, "x": 0}, "errorMessage": ""},
    ),
    "a task with only its request": (
        "/volcano/prioritize",
        {"task": {"Resreq": {"ScalarResources": {GPU: 2000}}}, "nodes": [{"Name": "b"}]},
        {"nodeScore": {"b": 750}, "errorMessage": ""},
    ),
    "Volcano's scores are never null": (
        "/volcano/prioritize",
        {"task": {"Pod": pod()}, "nodes": None},
        {"nodeScore": {}, "errorMessage": ""},
    ),
    "no pod": ("/scheduler/filter", {"NodeNames": []}, (400, "the body has no Pod\n")),
    "no nodes": (
        "/scheduler/filter",
        {"Pod": pod()},
        (400, "the body has neither Nodes nor NodeNames\n"),
    ),
    "too large": (
        "/volcano/predicate",
        b" " * (2**20 + 1),
        (413, "the body is larger than 1 MiB\n"),
    ),
}


@pytest.mark.parametrize(("path", "body", "want"), CASES.values(), ids=CASES.keys())
async def test_answers(serve, path, body, want):
    post = await serve(cluster(PLACEMENT, *NODES, HELD))
    assert await post(path, body) == want


def job(least, queue="research", name="job"):
    group = {"metadata": {"name": name}, "spec": {"minResources": least}, "Version": "v1beta1"}
    return {"job": {"Name": name, "Namespace": "team", "Queue": queue, "PodGroup": group}}


def queue(name, annotations=None, **fields):
    return resource(
        "scheduling.volcano.sh/v1beta1", "Queue", name, annotations=annotations, **fields
    )


JOBS = {
    "it fits beside the 4 in use, over two nodes": (job({GPU: "12", "pods": "2"}), 1),
    "it does not": (job({GPU: "13", f"requests.{GPU}": "13"}), -1),
    "its own pods are the ones in use": (job({GPU: "13"}, name="running"), 1),
    "no minResources": (job(None), 1),
    "Volcano's own limit is Volcano's to queue for": (job({"cpu": "10"}), 1),
    "but it can never pass that": (job({"cpu": "11"}), -1),
    "nor a ResourceQuota": (job({"memory": "2Gi"}), -1),
    "a closed queue": (job({}, "closed"), -1),
    "no such queue": (job({}, "missing"), -1),
}


@pytest.mark.parametrize(("body", "want"), JOBS.values(), ids=JOBS.keys())
@pytest.mark.parametrize("enforcement", ["enforce", "warn"])
async def test_job_enqueueable(serve, body, want, enforcement):
    group = {"scheduling.k8s.io/group-name": "running"}
    store = cluster(
        {},
        *NODES,
        queue("research", {"gpugate.io/max-gpus": "16"}, spec={"capability": {"cpu": "10"}}),
        queue("closed", status={"state": "Closed"}),
        resource("v1", "ResourceQuota", "q", namespace="team", spec={"hard": {"memory": "1Gi"}}),
        pod(
            "old", on="b", gpus=4, cpu=8, labels={"gpugate.io/queue": "research"}, annotations=group
        ),
        enforcement=enforcement,
    )
    answer = await (await serve(store))("/volcano/jobEnqueueable", body)
    assert answer["status"] == (want if enforcement == "enforce" else 1)


@pytest.mark.parametrize(("reclaim", "want"), [("never", -1), ("evict", 1)])
async def test_a_job_that_can_take_its_share_back_is_enqueued(serve, reclaim, want):
    store = cluster(
        {},
        *NODES,
        queue("org", {"gpugate.io/max-gpus": "4", "gpugate.io/reclaim": reclaim}),
        queue("research", {"gpugate.io/deserved": "gpus=2"}, spec={"parent": "org"}),
        queue("other", spec={"parent": "org"}),
        pod("old", on="b", gpus=4, labels={"gpugate.io/queue": "other"}),
    )
    answer = await (await serve(store))("/volcano/jobEnqueueable", job({GPU: "2"}))
    assert answer["status"] == want


BURSTS = {
    "binpack opens one node at a time": (BINPACK, False, "aaaaabb"),
    # Free, in percent: a has 80, 60, 40; b has 100, 87.5, 75, 62.5, 50.
    "spread takes turns": (SPREAD, False, "bbabbab"),
    "a caller without the required certificate leaves no trace": (SPREAD, True, "bbbbbbb"),
}


@pytest.mark.parametrize(("placement", "client_certs", "want"), BURSTS.values(), ids=BURSTS.keys())
async def test_a_burst_that_the_watch_has_not_shown(serve, placement, client_certs, want):
    nodes = node("a", "rtx-sliced"), node("b", "rtx-sliced", capacity={GPU: 8})
    held = [pod("old", on="a", gpus=1)] if placement is SPREAD else []
    post = await serve(cluster(placement, *nodes, *held), client_certs=client_certs)
    chosen = ""
    for index in range(len(want)):
        body = {"Pod": pod(f"pod-{index}", gpus=1), "NodeNames": ["b", "a"]}
        chosen += max(await post("/scheduler/prioritize", body), key=lambda h: h["Score"])["Host"]
    assert chosen == want


async def test_routes_follow_the_configuration(serve):
    store, body = cluster(None, *NODES), {"Pod": pod(), "NodeNames": ["a"]}
    post = await serve(store)
    off = 404, "the extender is off: the configuration has no placement section\n"
    for placement, want in (None, off), ({}, hosts(a=10)), (None, off):
        store.configure(Config(placement=placement))
        assert await post("/scheduler/prioritize", body) == want


async def test_no_answer_before_the_cluster_is_read(serve):
    post = await serve(cluster({}), synced=False)
    assert (await post("/scheduler/filter", {"Pod": pod(), "NodeNames": []}))[0] == 503


JUNK = [None, "", "x", "-1", "1e999999999", -1, 0, 1e308, 10**40, True, [], [None], {}, {"a": {}}]


def damaged(rng, body):
    body = place = copy.deepcopy(body)
    while True:
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (place[key] and isinstance(place[key], dict | list)) or rng.random() < 0.1:
            place[key] = rng.choice(JUNK)
            return body
        place = place[key]


async def test_malformed_bodies_are_answered_or_refused(serve):
    placement = PLACEMENT | BINPACK | {"usage": None, "nodegroup": None}
    post, rng = await serve(cluster(placement, *NODES, HELD, queue("research"))), Random(1)
    calls = [(path, body) for path, body, _ in CASES.values() if isinstance(body, dict)]
    calls.append(("/volcano/jobEnqueueable", job({GPU: "1", "cpu": "1"})))
    refused = 0
    for path, body in calls:
        for raw in b"", b"\xff", b"[]", b"null", b'{"Pod":' + b"[" * 100_000, b'{"\xff":1}':
            assert (await post(path, raw))[0] == 400
        for _ in range(80):
            answer = await post(path, sent := damaged(rng, body))
            if isinstance(answer, tuple):
                refused += 1
                assert answer[0] == 400, sent
    assert refused > 100
