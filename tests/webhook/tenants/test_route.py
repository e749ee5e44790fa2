"""`/view`: what questions may cost the webhook, and that they change nothing in it."""

import asyncio
import base64
import json
import os
import time
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tests.webhook.policy import build as b
from tests.webhook.policy.live import Live, capped, nodes
from webhook.files.documents import Document
from webhook.tenants import forked, protocol, route, turns
from webhook.tenants.answers import Answers
from webhook.tenants.protocol import Conditions, Question
from webhook.tenants.route import TenantView
from webhook.tenants.turns import Asked, Turns


def review(topic, namespace="team", dry_run=True, **fields):
    question = protocol.pack_question(Question(protocol.VERSION, **fields))
    carrier = {
        "metadata": {"labels": {protocol.LABEL: topic}},
        "binaryData": {"question": question},
    }
    request = {"uid": "1", "kind": {"kind": "ConfigMap"}, "namespace": namespace, "object": carrier}
    return msgspec.json.encode({"request": request | {"dryRun": dry_run}})


@asynccontextmanager
async def serving(live, *, synced=True, enabled=True, client_certs=False):
    view = TenantView(
        live.store, Conditions, lambda: synced, enabled=enabled, client_certs=client_certs
    )
    app = web.Application()
    app.add_routes(view.routes())
    running = asyncio.create_task(view.run())
    async with TestClient(TestServer(app)) as client:
        yield client
    running.cancel()


async def ask(client, *args, **fields):
    reply = await (await client.post("/view", data=review(*args, **fields))).json()
    (step,) = json.loads(base64.b64decode(reply["response"]["patch"]))
    return protocol.unpack_answer(base64.b64decode(step["value"]["answer"]), object)


@pytest.fixture
def live():
    return Live(*nodes(1), capped(2))


async def test_a_check_charges_nothing(live):
    pod = b.gpus(2, ns="team") | {"metadata": {"name": "new"}}
    async with serving(live) as client:
        for _ in range(2):
            answer = await ask(client, "check", documents=[Document(pod, "new.yaml", 1)])
            assert answer.found["results"][0]["verdict"] == "admit"
    assert live.state.pods.by_uid == {}


async def test_many_namespaces_share_the_work_of_a_few_children(live, monkeypatch):
    fork, forks = os.fork, []
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    monkeypatch.setattr(route, "REST_SECONDS", 0.5)
    async with serving(live) as client:
        answers = await asyncio.gather(*(ask(client, "nodes", f"team-{n}") for n in range(50)))
    assert all(each.found["kinds"] for each in answers)
    assert len(forks) <= 5


FAULTS = {
    "endless work": (lambda: time.sleep(60), "takes more than 1 s"),
    "an exception": (lambda: 1 / 0, "its log says why"),
    "a child that dies": (lambda: os._exit(3), "its log says why"),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
async def test_a_child_that_fails_costs_one_answer(live, monkeypatch, fault, cause):
    async with serving(live) as client:
        with monkeypatch.context() as patch:
            patch.setattr(route, "WORK_SECONDS", 1 if "takes" in cause else 60)
            patch.setattr(Answers, "_why", lambda *_: fault())
            assert cause in (await ask(client, "why")).error
        assert (await ask(client, "why")).found == []


async def test_a_child_holds_none_of_the_parents_connections():
    reading, writing = os.pipe()
    kept = os.dup(writing)
    try:
        with pytest.raises(forked.ChildFailed, match="Bad file descriptor"):
            await forked.run(lambda: [bytes(os.write(kept, b"x"))], 60)
    finally:
        for each in reading, writing, kept:
            os.close(each)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"enabled": False}, "turned off"), ({"synced": False}, "not read")]
)
async def test_a_replica_says_why_it_does_not_answer(live, settings, cause):
    async with serving(live, **settings) as client:
        assert cause in (await ask(client, "nodes")).error


REFUSED = {
    "no review": ({}, b"[", 400),
    "no dry run": ({}, review("nodes", dry_run=False), 400),
    "no namespace": ({}, review("nodes", ""), 400),
    "an unknown topic": ({}, review("pods"), 400),
    "too large": ({}, review("nodes") + b" " * route.MAX_BODY, 413),
    "no client certificate": ({"client_certs": True}, review("nodes"), 403),
}


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(("settings", "body", "status"), REFUSED.values(), ids=REFUSED)
async def test_what_is_no_question_is_refused(live, settings, body, status):
    async with serving(live, **settings) as client:
        assert (await client.post("/view", data=body)).status == status


LIMITS = {
    "in one namespace": (lambda n: Asked("why", "team", b""), turns.MAX_WAITING_IN_NAMESPACE),
    "of 5,000 namespaces": (lambda n: Asked("why", f"team-{n}", b""), turns.MAX_WAITING),
    "in bytes": (lambda n, data=bytes(2**19): Asked("check", f"team-{n}", data), 64),
}


@pytest.mark.parametrize(("asked", "most"), LIMITS.values(), ids=LIMITS)
async def test_the_waiting_questions_are_bounded(asked, most):
    line = Turns()
    assert sum(line.join(asked(n)) for n in range(5000)) == most


async def test_a_namespace_with_many_questions_gets_one_turn_in_each_round():
    line, order = Turns(), []
    for namespace in "aaabbc":
        line.join(Asked("check", namespace, b""))
    for _ in range(6):
        (asked,) = batch = await line.next()
        order.append(asked.namespace)
        line.served(batch)
    assert "".join(order) == "abcaba"
