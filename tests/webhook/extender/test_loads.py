"""Reading the nodes' use: from a real Prometheus, and from answers in metrics-server's form."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tests.e2e.build import node
from tests.webhook.background import running, until
from tests.webhook.extender.placement.worlds import cluster
from tests.webhook.extender.prometheus import prometheus
from webhook.clock import Clock
from webhook.extender.loads import NODE_METRICS, Loads, Unreadable
from webhook.extender.placement.facts import Load
from webhook.extender.placement.settings import Source
from webhook.kube.api import ApiError


def fleet(*names):
    return cluster({}, *map(node, names)).cluster.nodes


async def test_prometheus_by_each_way_of_naming_a_node(caplog):
    exporters = {
        "host-1": ({"instance": "a"}, 0.9, 0.1),
        "host-2": ({"instance": "b:9100"}, 0.2, 0.5),
        "host-3": ({"instance": "127.0.0.3:9100", "node": "c"}, 0, 0.25),
        "d": ({"instance": "127.0.0.4:9100"}, 0.5, 0.75),
        "stranger": ({"instance": "stranger"}, 1, 1),
    }
    loads = Loads(None, fleet(*"abcde"), Clock())
    with prometheus(exporters) as address:
        async with asyncio.timeout(60):
            while len(loads.by_node) < 4:
                await asyncio.sleep(0.1)
                with suppress(Unreadable):
                    await loads.read(Source(address))
        with pytest.raises(Unreadable, match="status 404"):
            await loads.read(Source(f"{address}/wrong"))
    found = {name: (round(x.cpu, 2), round(x.memory, 2)) for name, x in loads.by_node.items()}
    assert found == {"a": (0.9, 0.1), "b": (0.2, 0.5), "c": (0, 0.25), "d": (0.5, 0.75)}

    async with running(loads.follow(lambda: Source(address, 0.1))):
        await until(lambda: "no fresh node metrics" in caplog.text)
    assert loads.by_node == {}


class MetricsServer:
    """Stands for the API client, since metrics-server needs real kubelets."""

    def __init__(self):
        self.items = []

    async def request(self, method, path, **_):
        assert (method, path) == ("GET", NODE_METRICS)
        if self.items is None:
            raise ApiError(503, "service unavailable")
        return json.dumps({"kind": "NodeMetricsList", "items": self.items}).encode()


def item(name, at, cpu, memory="268435456Ki"):
    stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"metadata": {"name": name}, "timestamp": stamp, "usage": {"cpu": cpu, "memory": memory}}


async def test_metrics_server_is_averaged_over_ten_minutes():
    server = MetricsServer()
    loads = Loads(server, fleet("a", "b"), Clock())
    # The time of a sample and its CPU, of 64 cores; then the average.
    for at, cpu, want in (
        (0, "16000000000n", 0.25),
        (300, "48", 0.5),
        (300, "48", 0.5),
        (601, "64", 0.875),
    ):
        server.items = [item("b", at, "nonsense"), item("stranger", at, "1"), 3, item("a", at, cpu)]
        await loads.read(Source())
        assert loads.by_node == {"a": Load(want, 0.5, at)}
    server.items = None
    with pytest.raises(Unreadable, match="metrics-server: service unavailable"):
        await loads.read(Source())
    assert loads.by_node == {"a": Load(0.875, 0.5, 601)}
