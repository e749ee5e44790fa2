"""The client and list-and-watch against a real API server, through the faults they must outlive."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

import msgspec
import pytest

from tests.e2e import crds
from tests.e2e.proxy import proxied
from tests.webhook.background import running, until
from webhook.clock import Clock
from webhook.kube import listing
from webhook.kube import watch as module
from webhook.kube.api import Api, ApiError
from webhook.kube.listing import list_objects
from webhook.kube.watch import Watch
from webhook.policy.model.objects import ApiObject, Metadata


class Spec(ApiObject, frozen=True):
    weight: int = 0


class Thing(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: Spec = Spec()


class Names:
    def __init__(self):
        self.names, self.lists, self.begun = set(), 0, 0

    def begin(self):
        self.begun += 1
        self._listed = set()

    def put(self, obj):
        if obj.metadata.name == "raises":
            raise RuntimeError("a fault in the sink")
        self.names.add(obj.metadata.name)
        self._listed.add(obj.metadata.name)

    def delete(self, obj):
        self.names.discard(obj.metadata.name)

    def end(self):
        self.names &= self._listed
        self.lists += 1


@asynccontextmanager
async def watching(api, path, **options):
    sink = Names()
    watch = Watch(api, path, Thing, sink, Clock(), **options)
    assert not watch.fresh
    async with running(watch.run()):
        await until(watch.synced.is_set)
        yield watch, sink


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    monkeypatch.setattr(module, "RELIST_PAGE_SIZE", 2)
    for name in "HEAL_SECONDS", "MISSING_SECONDS", "MAX_BACKOFF_SECONDS":
        monkeypatch.setattr(module, name, 0.2)


@pytest.fixture
async def api(plane):
    async with await Api.connect(str(plane.kubeconfig), None) as made:
        yield made


@pytest.fixture
def path(plane):
    plane.create_namespace(name := f"watch-{secrets.token_hex(4)}")
    return f"/api/v1/namespaces/{name}/configmaps"


def add(plane, path, names):
    for name in names:
        plane.api.request("POST", path, {"metadata": {"name": name}}).checked()


async def test_pages_are_one_moment(plane, api, path):
    add(plane, path, "abcde")
    names = ""
    async for thing in list_objects(api, path, Thing):
        names += thing.metadata.name
        plane.api.delete(f"{path}/e")
    assert names == "abcde"


async def test_a_relist_that_outlasts_a_watch_keeps_the_cache_fresh(plane, api, path, monkeypatch):
    add(plane, path, "abcdef")
    async with watching(api, path, seconds=30) as (watch, sink):
        fresh, put = [], sink.put

        def slowly(obj):
            fresh.append(watch.fresh)
            put(obj)

        real = Clock.monotonic
        monkeypatch.setattr(Clock, "monotonic", lambda clock: real(clock) + 10 * len(fresh))
        sink.put = slowly
        await watch.relist()
        assert fresh == [True] * 6


async def test_events_outlive_one_watch_without_a_list(plane, api, path):
    add(plane, path, "abc")
    async with watching(api, path, seconds=1) as (watch, sink):
        assert sink.names == set("abc")
        await asyncio.sleep(1.2)
        big = {"metadata": {"name": "d"}, "data": {"a": "x" * 500_000}}
        await api.request("POST", path, body=big)
        await api.request("DELETE", f"{path}/a")
        await until(lambda: sink.names == set("bcd"))
        assert (sink.lists, watch.fresh, watch.error) == (1, True, None)


async def test_a_relist_starts_after_it_is_asked_for(plane, api, path):
    add(plane, path, "abcde")
    async with watching(api, path) as (watch, sink):
        first = asyncio.create_task(watch.relist())
        while sink.begun < 2:
            await asyncio.sleep(0)
        add(plane, path, "f")
        await asyncio.gather(watch.relist(), watch.relist(), first)
        assert (sink.names, sink.lists) == (set("abcdef"), 3)


async def test_an_expected_object_is_announced_with_all_that_came_before(plane, api, path):
    add(plane, path, "abc")
    async with watching(api, path) as (watch, sink):
        with watch.expecting(lambda obj: obj.metadata.name == "e") as shown:
            add(plane, path, "de")
            await shown.wait()
            assert (sink.names, sink.lists) == (set("abcde"), 1)
        # A list is in the order of names, so only its end says that all came before.
        with watch.expecting(lambda obj: obj.metadata.name == "a") as shown:
            early, put = [], sink.put
            sink.put = lambda obj: (early.append(shown.is_set()), put(obj))
            await watch.relist()
            assert (early, shown.is_set()) == ([False] * 5, True)


async def test_a_connection_is_used_again_unless_its_buffers_have_grown(plane, path, monkeypatch):
    monkeypatch.setattr("webhook.kube.api.IDLE_SECONDS", 600)
    async with proxied(plane) as (api, proxy):

        async def write(size):
            body = {"metadata": {"generateName": "a"}, "data": {"a": "x" * size}}
            await api.request("POST", path, body=body)
            return proxy.connections

        assert [await write(size) for size in (1, 1, 100_000, 1, 1)] == [1, 1, 1, 2, 2]
        async with api.stream(path, {"watch": "1", "timeoutSeconds": "1"}, silence=60) as chunks:
            assert [chunk async for chunk in chunks]
        assert await write(1) == 3


async def test_silence_is_noticed(plane, path, monkeypatch):
    monkeypatch.setattr(module, "OVERDUE_SECONDS", 0.5)
    async with proxied(plane) as (api, proxy), watching(api, path, seconds=1) as (watch, sink):
        proxy.mode = "silent"
        add(plane, path, "a")
        await until(lambda: watch.error and not watch.fresh)
        assert "timed out" in watch.error
        assert (sink.names, watch.age > 1) == (set(), True)
        proxy.mode = "open"
        await until(lambda: watch.fresh and sink.names == {"a"})
        assert watch.error is None


async def test_a_crd_comes_and_goes_and_odd_objects_spoil_nothing(plane, api):
    crd = crds.VOLCANO_QUEUE
    deep = json.loads('{"a":' * 200 + '"]"' + "}" * 200)
    async with watching(api, crd.path, missing_on=(404,)) as (watch, sink):
        assert (watch.fresh, watch.error, sink.names) == (True, None, set())
        await asyncio.to_thread(crds.install, plane.api, crd)
        for queue in crd("spoilt"), crd("odd", spec={"weight": "x"}), crd("raises"):
            plane.api.create(queue)
        plane.api.create(crd("good", spec={"unread": deep}))
        await until(lambda: sink.names == {"good", "spoilt"})
        plane.api.patch(crd("spoilt"), {"spec": {"weight": "x"}})
        plane.api.delete(crd("spoilt"))
        await until(lambda: sink.names == {"good"})

        text = json.dumps(crd("deep", spec="?")).replace('"?"', '{"a":' * 3000 + "1" + "}" * 3000)
        await api.request("POST", crd.path, body=msgspec.Raw(text))
        await until(lambda: sink.names == {"good", "deep"})
        await watch.relist()
        assert (sink.names, watch.error) == ({"good", "deep"}, None)

        plane.api.delete(crd.definition())
        await until(lambda: not sink.names and plane.api.find(crd.path) is None)
        await watch.relist()
        assert (watch.fresh, watch.error) == (True, None)


async def test_a_refused_list_is_not_synced_and_says_why(plane):
    async with await Api.connect(str(plane.user("nobody").kubeconfig), None) as api:
        watch = Watch(api, "/api/v1/pods", Thing, Names(), Clock(), missing_on=(404,))
        async with running(watch.run()):
            assert 'User "nobody" cannot list' in await until(lambda: watch.error)
            assert not watch.synced.is_set()


@pytest.mark.parametrize("field", ["token", "tokenFile"])
async def test_a_rotated_token_is_picked_up(plane, tmp_path, monkeypatch, field):
    def write(token):
        config = json.loads(plane.kubeconfig.read_text())
        config["users"][0]["user"] = {field: token if field == "token" else "token"}
        (tmp_path / "token").write_text(token)
        (tmp_path / "config").write_text(json.dumps(config))

    monkeypatch.setattr("webhook.kube.api.RENEW_GAP_SECONDS", 0)
    write("expired")
    async with await Api.connect(str(tmp_path / "config"), None) as api:
        with pytest.raises(ApiError, match="GET /api: 401 Unauthorized") as caught:
            await api.request("GET", "/api")
        assert caught.value.status == 401
        write(plane.token)
        answers = await asyncio.gather(*(api.request("GET", "/api") for _ in range(5)))
        assert all(b"APIVersions" in answer for answer in answers)


async def test_no_answer_is_status_0(plane):
    async with proxied(plane) as (api, proxy):
        proxy.mode = "silent"
        with pytest.raises(ApiError, match=f"no answer from {api.server}: timed out") as caught:
            await api.request("GET", "/api", timeout=0.1)
    assert caught.value.status == 0


async def test_a_restart_that_loses_our_place_ends_in_a_new_list(plane, path, caplog):
    caplog.set_level("INFO")
    add(plane, path, "ab")
    async with proxied(plane) as (api, proxy), watching(api, path) as (watch, sink):
        proxy.cut()
        await until(lambda: not watch.fresh, seconds=20)
        plane.api.delete(f"{path}/a")
        add(plane, path, "c")
        await asyncio.to_thread(plane.restart_apiserver)
        proxy.mode = "open"
        await until(lambda: watch.fresh and sink.names == set("bc"))
        assert "410 too old resource version" in caplog.text
        add(plane, path, "d")
        await until(lambda: sink.names == set("bcd"))
