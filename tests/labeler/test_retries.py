"""Calls that the API server tells to come back later."""

import time
from types import SimpleNamespace

import pytest

from labeler.api import Api, ApiError
from labeler.daemon import Daemon
from tests.common.busy import CASES, busy_server


@pytest.mark.parametrize(("refusals", "method", "want", "status"), CASES.values(), ids=CASES)
def test_retry_after(tmp_path, refusals, method, want, status):
    pauses = []
    with busy_server(tmp_path, refusals) as (kubeconfig, paths):
        try:
            Api(kubeconfig, None, pauses.append).call(method, "/api")
            got = 200
        except ApiError as error:
            got = error.status
    assert (pauses, got, len(paths)) == (want, status, len(refusals) + (status == 200))


def test_a_labeler_that_is_told_to_wait_does_not_count_as_stuck(tmp_path, monkeypatch):
    pauses = []
    # Only the labeler gets this clock: the threads of a shared test cluster need the real one.
    clock = SimpleNamespace(
        sleep=pauses.append, monotonic=lambda: time.monotonic() + sum(pauses), time=time.time
    )
    monkeypatch.setattr("labeler.daemon.time", clock)
    monkeypatch.setattr("labeler.health.time", clock)
    with busy_server(tmp_path, [(429, "60")] * 10) as (kubeconfig, _):
        given = {"node_name": "a", "output_to": "node", "remove_labels": True}
        daemon = Daemon(given | {"kubeconfig": kubeconfig})
        daemon._loop()
    assert (sum(pauses), daemon._health.stuck) == (600, False)
