"""Self-managed certificates, judged by a real API server that calls through the Service's name."""

import asyncio
import base64
import logging
import time
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from cryptography import x509

from certs.managed import Managed, Timing
from certs.store import CONFIGURATIONS
from gpugate.demo.api import collection_path
from gpugate.demo.processes import free_port
from tests.certs.tls import until
from tests.e2e import build
from tests.e2e.wait import eventually
from tests.manifests import rendered
from webhook.kube.api import Api

OURS = "gpugate-system"
SECRET = f"/api/v1/namespaces/{OURS}/secrets/gpugate-webhook-tls"
QUICK = Timing(interval=0.1, settle=1, retain=2.5)
GPU_POD = build.pod("default", gpus=1)


class Replicas:
    """Servers that allow everything. They share a port once ready, as behind a Service."""

    def __init__(self, plane, kubeconfig, stack):
        self.api, self._kubeconfig, self._stack = plane.api, kubeconfig, stack
        self.port = free_port()
        self.sources = []
        self.answered = set()

    def configure(self):
        for configuration in rendered.base("admission"):
            for hook in configuration["webhooks"]:
                hook["clientConfig"]["service"]["port"] = self.port
            self.api.create(configuration)

    async def begin(self, timing=QUICK):
        api = await self._stack.enter_async_context(await Api.connect(self._kubeconfig, None))
        source = Managed(api, OURS, None, timing=timing)
        self._stack.callback(asyncio.create_task(source.run()).cancel)
        return source

    async def start(self, count=1, timing=QUICK):
        await asyncio.gather(*(self._start(timing) for _ in range(count)))

    async def _start(self, timing):
        async def allow(request):
            review = await request.json()
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
            self.answered.add(source)
            response = web.json_response(review)
            response.force_close()  # So that every call checks the certificate anew.
            return response

        source = await self.begin(timing)
        await until(source.ready.is_set)
        app = web.Application()
        app.router.add_post("/{path}", allow)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(
            runner, "127.0.0.1", self.port, ssl_context=source.context, reuse_port=True
        ).start()
        self.sources.append(source)

    async def create(self):
        path = collection_path(GPU_POD)
        return await asyncio.to_thread(self.api.request, "POST", path, GPU_POD, dryRun="All")

    async def admitting(self):
        async with asyncio.timeout(60):
            while (await self.create()).status != 201:
                await asyncio.sleep(0.05)

    @asynccontextmanager
    async def under_load(self):
        """Create GPU pods throughout. None may fail, and every replica must have had a share."""

        async def load():
            while not (done.is_set() and self.answered == set(self.sources)):
                (await self.create()).checked()
                await asyncio.sleep(0.01)

        await self.admitting()
        done = asyncio.Event()
        async with asyncio.timeout(120), asyncio.TaskGroup() as group:
            group.create_task(load())
            yield
            self.answered.clear()
            done.set()

    def stored_ca(self):
        secret = self.api.find(SECRET)
        return secret and secret["data"].get("ca.crt")

    def bundles(self):
        hooks = [hook for path in CONFIGURATIONS for hook in self.api.get(path)["webhooks"]]
        return {hook["clientConfig"].get("caBundle") for hook in hooks}

    async def settled(self, but_not_on=None):
        """Wait until the Secret's CA is the only one trusted, and return it."""

        def check():
            ca = self.stored_ca()
            return ca != but_not_on and self.bundles() == {ca} and ca

        return await asyncio.to_thread(eventually, check, interval=0.1)


@pytest.fixture(scope="module")
def kubeconfig(plane):
    rendered.install(plane.api, "webhook-rbac")
    spec = {"type": "ExternalName", "externalName": "localhost"}
    plane.api.create(build.resource("v1", "Service", "gpugate-webhook", namespace=OURS, spec=spec))
    return str(plane.service_account(OURS, "gpugate-webhook").kubeconfig)


@pytest.fixture
async def replicas(plane, kubeconfig, caplog):
    caplog.set_level(logging.INFO, "certs")
    for path in SECRET, *CONFIGURATIONS:
        plane.api.delete(path)
    async with AsyncExitStack() as stack:
        made = Replicas(plane, kubeconfig, stack)
        made.configure()
        yield made


async def test_replicas_that_start_together_agree(replicas, caplog):
    await replicas.start(5)
    async with replicas.under_load():
        assert replicas.bundles() == {replicas.stored_ca()}
    assert caplog.text.count("wrote a new CA") == 1
    secret = replicas.api.get(SECRET)
    assert sorted(secret["data"]) == ["ca.crt", "tls.crt", "tls.key"]
    leaf = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
    assert {each.expires_at for each in replicas.sources} == {leaf.not_valid_after_utc.timestamp()}


async def test_deleting_the_secret_rotates_with_no_failed_request(replicas):
    await replicas.start(2)
    await replicas.start(timing=QUICK._replace(interval=0.5))
    old = replicas.stored_ca()
    async with replicas.under_load():
        replicas.api.delete(SECRET)
        await replicas.start()  # It has never seen the old certificate.
        await replicas.settled(but_not_on=old)


async def test_an_old_certificate_is_renewed_with_no_failed_request(replicas, monkeypatch):
    # Only the first is short-lived: it is issued by a replica that then looks no more.
    first = await replicas.begin(QUICK._replace(interval=3600, lifetime=3000))
    await until(first.ready.is_set)
    old = replicas.stored_ca()
    await replicas.start(2)
    async with replicas.under_load():
        assert replicas.stored_ca() == old
        later = SimpleNamespace(time=lambda: time.time() + 2001, monotonic=time.monotonic)
        monkeypatch.setattr("certs.managed.time", later)
        await replicas.settled(but_not_on=old)
    assert all(each.expires_at > first.expires_at + 86400 for each in replicas.sources)


async def test_a_spoilt_secret_is_replaced_with_no_failed_request(replicas, caplog):
    await replicas.start(2)
    old = replicas.stored_ca()
    async with replicas.under_load():
        replicas.api.patch(SECRET, {"data": {"tls.key": base64.b64encode(b"junk").decode()}})
        await replicas.settled(but_not_on=old)
    assert "because tls.key holds no valid PEM private key" in caplog.text


async def test_ca_bundle_heals_and_nothing_else_is_written(replicas):
    await replicas.start(2)
    ca = await replicas.settled()
    before = [replicas.api.get(path)["webhooks"] for path in CONFIGURATIONS]
    for value in "", base64.b64encode(b"junk").decode():
        for path in CONFIGURATIONS:
            change = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}
            replicas.api.patch(path, [change])
        assert await replicas.settled() == ca
    assert [replicas.api.get(path)["webhooks"] for path in CONFIGURATIONS] == before
    await replicas.admitting()


async def test_configurations_may_be_absent_and_come_later(replicas):
    for path in CONFIGURATIONS:
        replicas.api.delete(path)
    await replicas.start()
    assert not any(map(replicas.api.find, CONFIGURATIONS))
    replicas.configure()
    await replicas.settled()
    await replicas.admitting()


async def test_missing_rights_are_logged_once_and_outlived(replicas, caplog):
    (binding,) = (o for o in rendered.base("webhook-rbac") if o["kind"] == "ClusterRoleBinding")
    replicas.api.delete(binding)
    try:
        source = await replicas.begin()
        await until(lambda: "is forbidden" in caplog.text)
    finally:
        replicas.api.create(binding)
    await until(source.ready.is_set)
    await replicas.settled()
    assert caplog.text.count("00-gpugate: 403") == 1
