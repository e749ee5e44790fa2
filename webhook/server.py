"""The two listeners: our routes over TLS, and health and metrics over HTTP."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry

from webhook.errors import InputError
from webhook.metrics import scrape

log = logging.getLogger(__name__)

BACKLOG = 2048
# Longer than the 90 s after which Go drops an idle connection: if we closed first, a request
# could be on its way.
IDLE_SECONDS = 300.0
LAST_CALL_SECONDS = 0.25
FINISH_SECONDS = 5.0


def _is_our_fault(record: logging.LogRecord) -> bool:
    """What a client sends, or its hanging up, is no fault of ours to log."""
    theirs = (HttpProcessingError, web.RequestPayloadError, ConnectionError, ssl.SSLError)
    return not (record.exc_info and isinstance(record.exc_info[1], theirs))


log.addFilter(_is_our_fault)


async def serve(
    *,
    routes: Iterable[web.RouteDef],
    host: str,
    port: int,
    metrics_port: int,
    context: ssl.SSLContext,
    not_ready: Callable[[], str | None],
    registry: CollectorRegistry,
    stop: asyncio.Event,
    drain_seconds: float,
    max_body: int,
) -> None:
    """Serve until `stop` is set and `drain_seconds` have passed."""

    def why_not_ready() -> str | None:
        return "shutting down" if stop.is_set() else not_ready()

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reason = why_not_ready()
        return web.Response(status=200 if reason is None else 503, text=f"{reason or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        body = await scrape(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def guard(handler: Handler, request: web.Request) -> web.StreamResponse:
        try:
            response, broken = await handler(request), False
        except (web.RequestPayloadError, HttpProcessingError):
            response, broken = web.Response(status=400, text="the body is not valid HTTP\n"), True
        # A Service leaves open connections alone, so only closing them sends callers elsewhere.
        if broken or why_not_ready():
            response.force_close()
        return response

    def guarded(plain: Iterable[Any]) -> list[web.RouteDef]:  # A middleware would cost more.
        return [web.route(each.method, each.path, partial(guard, each.handler)) for each in plain]

    probes = [web.get(f"/{handler.__name__}", handler) for handler in (healthz, readyz, metrics)]
    async with AsyncExitStack() as stack:
        # The TLS port first: /readyz must not answer before it does.
        runner = await _runner(stack, guarded(routes), max_body)
        site = await _listen(runner, host, port, context)
        runner = await _runner(stack, guarded(probes), max_body)
        await _listen(runner, host, metrics_port, None)
        log.info("listening", extra={"host": host, "port": port, "metricsPort": metrics_port})
        await stop.wait()
        log.info("draining", extra={"seconds": drain_seconds})
        await asyncio.sleep(drain_seconds)
        await site.stop()
        await asyncio.sleep(LAST_CALL_SECONDS)  # for connections still in their handshake


async def _runner(
    stack: AsyncExitStack, routes: Iterable[web.RouteDef], max_body: int
) -> web.AppRunner:
    app = web.Application(client_max_size=max_body)
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        keepalive_timeout=IDLE_SECONDS,
        shutdown_timeout=FINISH_SECONDS,
        auto_decompress=False,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    return runner


async def _listen(
    runner: web.AppRunner, host: str, port: int, context: ssl.SSLContext | None
) -> web.TCPSite:
    site = web.TCPSite(runner, host, port, ssl_context=context, backlog=BACKLOG)
    try:
        await site.start()
    except (OSError, OverflowError, UnicodeError) as error:
        number = None if isinstance(error, socket.gaierror) else getattr(error, "errno", None)
        cause = os.strerror(number) if number else error
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from None
    return site
