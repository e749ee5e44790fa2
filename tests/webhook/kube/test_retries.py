"""Requests and watches that the server tells to come back later."""

import asyncio

import pytest

from tests.common.busy import CASES, busy_server
from webhook.kube.api import Api, ApiError


@pytest.fixture
async def pauses(monkeypatch):
    """A sleep moves the loop's clock on at once, so a timeout that spans it still runs out."""
    made, loop = [], asyncio.get_running_loop()
    real_time, real_sleep = loop.time, asyncio.sleep

    async def sleep(seconds):
        if asyncio.get_running_loop() is not loop:  # A thread of a shared test cluster.
            return await real_sleep(seconds)
        if seconds:
            made.append(seconds)
        return await real_sleep(0)

    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(made))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return made


@pytest.mark.parametrize(("refusals", "method", "want", "status"), CASES.values(), ids=CASES)
async def test_retry_after(tmp_path, pauses, refusals, method, want, status):
    with busy_server(tmp_path, refusals) as (kubeconfig, paths):
        async with await Api.connect(kubeconfig, None) as api:
            try:
                await api.request(method, "/api")
                got = 200
            except ApiError as error:
                got = error.status
    assert (pauses, got, len(paths)) == (want, status, len(refusals) + (status == 200))


async def test_a_watch_waits_for_longer_than_it_may_be_silent(tmp_path, pauses, caplog):
    with busy_server(tmp_path, [(429, "1"), (429, "32")]) as (kubeconfig, _):
        async with (
            await Api.connect(kubeconfig, None) as api,
            api.stream("/api", {"watch": "true"}, silence=30) as chunks,
        ):
            assert b"metadata" in b"".join([chunk async for chunk in chunks])
    assert pauses == [1, 32]
    warning = "waiting 32s, as the API server asks: GET /api: 429 Too many requests"
    assert caplog.messages == [warning]
