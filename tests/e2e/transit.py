"""An HTTPS proxy between the replicas and the API server, which delays chosen requests.

Unlike `proxy`, it reads the requests, so it can hold up one lift while the Lease is still renewed.
"""

import asyncio
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web

from gpugate.demo.cluster import Cluster
from gpugate.demo.processes import free_port


class Call(NamedTuple):
    method: str
    path: str
    body: bytes


Match = Callable[[Call], bool]


def lift_of(namespace: str, name: str) -> Match:
    path = f"/api/v1/namespaces/{namespace}/pods/{name}"
    return lambda call: call[:2] == ("PATCH", path) and b"schedulingGates" in call.body


class Held:
    """Requests that were sent, and that arrive when the test says so, even if the sender died."""

    def __init__(self) -> None:
        self.statuses: list[Future[int]] = []
        self.delivered: Future[None] = Future()

    def deliver(self) -> list[int]:
        """Let them arrive, and return the API server's answers."""
        self.delivered.set_result(None)
        return [status.result(60) for status in self.statuses]


class Transit:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._port = cluster, free_port()
        self._held: dict[Match, Held] = {}
        # While this is set, watches of pods bring no events. Lists are answered as usual.
        self.pod_watches_lag = False
        config = json.loads(cluster.webhook_account.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = cluster.folder / "transit-kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))

    def hold(self, match: Match) -> Held:
        self._held = self._held | {match: Held()}
        return self._held[match]

    async def serve(self, started: Future[None], stop: Future[None]) -> None:
        authority = self._cluster.authority
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue(self._cluster.folder / "transit", "transit"))
        trust = ssl.create_default_context(cafile=authority.file)
        connector = aiohttp.TCPConnector(ssl=trust, limit=0)
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.01)
        async with aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout()
        ) as self._session:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=context).start()
            started.set_result(None)
            await asyncio.wrap_future(stop)
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        response, status = web.StreamResponse(), Future[int]()
        with suppress(ConnectionError):  # The replica has hung up.
            call = Call(request.method, request.path, await request.read())
            for match, held in self._held.items():
                if match(call):
                    held.statuses.append(status)
                    await asyncio.shield(asyncio.wrap_future(held.delivered))
            names = "Accept", "Accept-Encoding", "Authorization", "Content-Type"
            headers = {name: request.headers[name] for name in names if name in request.headers}
            url = self._cluster.url + request.raw_path
            async with self._session.request(
                call.method, url, headers=headers, data=call.body or None
            ) as answer:
                status.set_result(answer.status)
                response.set_status(answer.status)
                await response.prepare(request)
                is_pod_watch = call.path == "/api/v1/pods" and "watch" in request.query
                async for chunk in answer.content.iter_any():
                    while is_pod_watch and self.pod_watches_lag:
                        await asyncio.sleep(0.05)
                    await response.write(chunk)
        return response


@contextmanager
def replicas_behind_proxy(cluster: Cluster, count: int, *flags: str) -> Iterator[Transit]:
    """Start replicas whose every request to the API server goes through the proxy."""
    transit, started, stop = Transit(cluster), Future[None](), Future[None]()
    thread = threading.Thread(target=lambda: asyncio.run(transit.serve(started, stop)), daemon=True)
    thread.start()
    try:
        started.result(60)
        cluster.start_replicas(count, f"--kubeconfig={transit.kubeconfig}", *flags)
        yield transit
    finally:
        stop.set_result(None)
        thread.join(60)
