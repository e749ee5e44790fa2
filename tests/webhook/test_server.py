import asyncio
import socket
import ssl
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.http_parser import HttpRequestParserPy
from prometheus_client import CollectorRegistry, Counter

from gpugate.demo.pki import Authority
from gpugate.demo.processes import free_port
from tests.webhook.background import running, until
from webhook.errors import InputError
from webhook.server import serve


async def echo(request):
    return web.Response(body=await request.read())


async def verb(request):
    return web.Response(text=request.match_info["verb"])


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
async def server(tmp_path):
    authority = Authority(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue(tmp_path / "server", "server"))
    made = SimpleNamespace(reason=None, port=free_port(), plain=free_port(), stop=asyncio.Event())
    made.trust = ssl.create_default_context(cafile=authority.file)
    made.tls, made.http = f"https://127.0.0.1:{made.port}", f"http://127.0.0.1:{made.plain}"
    Counter("seen", "", registry=(registry := CollectorRegistry())).inc()
    made.options = {
        "routes": [web.post("/echo", echo), web.post("/v/{verb}", verb)],
        **{"host": "127.0.0.1", "port": made.port, "metrics_port": made.plain},
        **{"context": context, "not_ready": lambda: made.reason, "registry": registry},
        **{"stop": made.stop, "drain_seconds": 1, "max_body": 100},
    }
    client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=made.trust))

    async def ask(url, data=None, **options):
        method = "GET" if data is None else "POST"
        async with client.request(method, url, data=data, **options) as response:
            made.connection = response.headers.get("Connection")
            return response.status, await response.text()

    made.request = ask
    async with running(serve(**made.options)) as made.task, client:
        await until(lambda: listening(made.plain))
        yield made


async def test_routes(server):
    assert await server.request(f"{server.tls}/echo?timeout=5s", b"a") == (200, "a")
    assert await server.request(f"{server.tls}/echo", b"a", expect100=True) == (200, "a")
    assert await server.request(f"{server.tls}/v/b", b"") == (200, "b")
    assert (await server.request(f"{server.tls}/echo", b"a" * 101))[0] == 413
    assert (await server.request(f"{server.tls}/echo"))[0] == 405
    assert (await server.request(f"{server.http}/echo", b"a"))[0] == 404


async def test_probes(server):
    assert await server.request(f"{server.http}/readyz") == (200, "ok\n")
    server.reason = "pods are stale"
    assert await server.request(f"{server.http}/readyz") == (503, "pods are stale\n")
    assert await server.request(f"{server.http}/healthz") == (200, "ok\n")
    assert "seen_total 1.0" in (await server.request(f"{server.http}/metrics"))[1]


async def test_connections_are_closed_for_as_long_as_it_is_not_ready(server):
    for reason, header in ("pods are stale", "close"), (None, None):
        server.reason = reason
        assert await server.request(f"{server.tls}/echo", b"a") == (200, "a")
        assert server.connection == header


async def test_a_drain_answers_and_closes_each_connection(server):
    await server.request(f"{server.tls}/echo", b"a")
    assert server.connection is None
    server.stop.set()
    assert await server.request(f"{server.tls}/echo", b"a") == (200, "a")
    assert server.connection == "close"
    assert await server.request(f"{server.http}/readyz") == (503, "shutting down\n")
    await server.task
    assert not listening(server.port)


@pytest.mark.parametrize("taken", ["port", "metrics_port"])
async def test_a_port_in_use(server, taken):
    ports = {"port": free_port(), "metrics_port": free_port(), taken: server.port}
    with pytest.raises(InputError, match=f"127.0.0.1:{server.port}: Address already in use"):
        await serve(**server.options | ports)


async def test_garbage_logs_nothing(server, caplog):
    post = b"POST /echo HTTP/1.1\r\nHost: a\r\n"
    for garbage in (
        b"\x00\xff\r\n\r\n",
        post + b"Content-Length: x\r\n\r\n",
        post + b"Content-Length: 50\r\n\r\ncut",
        post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        post + b"A: " + b"a" * 10_000 + b"\r\n\r\n",
    ):
        for port, trust in (server.port, server.trust), (server.port, None), (server.plain, None):
            _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
            writer.write(garbage)
            assert await server.request(f"{server.tls}/echo", b"a") == (200, "a")
            writer.close()
            with suppress(OSError):
                await writer.wait_closed()
    assert caplog.records == []


async def test_a_body_that_is_not_http_gets_400_and_a_closed_connection(server, monkeypatch):
    # Of aiohttp's two parsers, this is the one that hands a bad chunk's error to the handler.
    monkeypatch.setattr("aiohttp.web_protocol.HttpRequestParser", HttpRequestParserPy)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port, ssl=server.trust)
    head = b"POST /echo HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
    writer.write(head + b"Transfer-Encoding: chunked\r\n\r\n")
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b"zz\r\n")
    answer = await reader.read()
    writer.close()
    assert answer.split()[1] == b"400"
    assert answer.endswith(b"the body is not valid HTTP\n")
