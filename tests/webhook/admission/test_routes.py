"""What `/mutate` and `/validate` answer at and beyond each stated limit."""

import io
import json
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import CollectorRegistry

from tests.e2e import build
from tests.e2e.nonsense import review
from webhook import logs
from webhook.admission.counts import Counts
from webhook.admission.routes import MAX_BODY, Admission
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config
from webhook.policy.state import State


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(logs, "record", lambda _: None)
    state = State(Config(), "gpugate-system")
    Store(state, Clock()).put(
        sources.NODES, msgspec.convert(build.node("t4", "t4"), sources.NODES.type)
    )
    made = SimpleNamespace(synced=True, registry=CollectorRegistry())
    made.counts = Counts(made.registry)
    app = web.Application(client_max_size=MAX_BODY)
    app.add_routes(
        Admission(state, Clock(), made.counts, lambda: made.synced, client_certs=False).routes()
    )

    async def post(body, path="/validate"):
        response = await client.post(path, data=io.BytesIO(body))
        text = await response.text()
        if response.status != 200:
            return response.status, text
        answer = json.loads(text)["response"]
        return 200, "allowed" if answer["allowed"] else answer["status"]["message"]

    async with TestClient(TestServer(app)) as client:
        made.post = post
        yield made


def encoded(obj, **options):
    return json.dumps(review(obj, **options)).encode()


def pod(**fields):
    return encoded(build.pod("team", **fields))


def nested(depth):
    return pod(gpus=1, extra="here").replace(b'"here"', b"[" * depth + b"]" * depth)


def capped(text):
    annotations = {"gpugate.io/max-accelerators": text}
    return encoded(build.resource("v1", "Namespace", "team", annotations=annotations))


def largest_update():
    large = build.pod("team", "a", gpus=1, hostname="x" * 3 * 2**20)
    return encoded(large, old=large)


ANSWERS = {
    "no JSON": (lambda: b"<xml/>", 400, "not an AdmissionReview"),
    "no request": (lambda: b"{}", 400, "`request`"),
    "a pod of the wrong shape": (lambda: pod(containers=7), 400, "spec.containers"),
    "two objects of the API server's largest size": (largest_update, 200, "allowed"),
    "a body beyond the limit": (lambda: b" " * (MAX_BODY + 1), 413, "larger than 16 MiB"),
    "the API server's deepest nesting": (lambda: nested(10_000), 200, "allowed"),
    "deep nesting that never closes": (lambda: b'{"a":' + b"[" * 100_000, 400, "AdmissionReview"),
    "the longest annotation": (lambda: pod(annotations={"a": "x" * 2**18}), 200, "allowed"),
    "a vast exponent": (
        lambda: pod(annotations={"gpu-memory": "1e999999999"}),
        200,
        "exponent beyond 64",
    ),
    "a vast resource": (lambda: pod(gpus="1e999999999"), 200, "exponent beyond 64"),
    "a long number": (
        lambda: pod(annotations={"gpu-fraction": "0." + "1" * 2**17}),
        200,
        "longer than 64 characters",
    ),
    "a long cap": (lambda: capped("H100=1," * 3000), 200, "longer than 16384 characters"),
    "a deep cap": (lambda: capped("{a: " * 9 + "1" + "}" * 9), 200, "nested too deeply"),
}


@pytest.mark.parametrize(("body", "status", "said"), ANSWERS.values(), ids=ANSWERS)
async def test_limits(rig, body, status, said):
    got, text = await rig.post(body())
    assert (got, said in text) == (status, True), text
    assert len(text) < 1000
    assert rig.registry.get_sample_value("gpugate_bad_requests_total") == (status != 200)


@pytest.mark.parametrize("path", ["/mutate", "/validate"])
async def test_nothing_is_decided_before_the_cluster_is_read(rig, path):
    rig.synced = False
    assert await rig.post(pod(gpus=1), path) == (503, "gpugate has not read the cluster yet\n")
