"""Each node's average CPU and memory use, from metrics-server's API or from Prometheus."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from datetime import datetime
from statistics import fmean

import aiohttp
import msgspec

from common.logs import LogOnce
from webhook.clock import Clock
from webhook.extender.placement.facts import Load
from webhook.extender.placement.settings import Source
from webhook.kube.api import Api, ApiError
from webhook.policy.model import quantity
from webhook.policy.model.objects import Named
from webhook.policy.nodes.index import NodeIndex

log = logging.getLogger(__name__)

WINDOW_SECONDS = 600
MOST_SAMPLES = 60
TIMEOUT_SECONDS = 10
NODE_METRICS = "/apis/metrics.k8s.io/v1beta1/nodes"

_IDLE = 'node_cpu_seconds_total{mode="idle"}'
# `rate` would divide by the whole window, and so take a node that is minutes old for a busy one.
# An instant selector has no sample older than 5 minutes, which drops exporters that have stopped.
CPU_QUERY = (
    f"1 - avg by (instance, node) (deriv({_IDLE}[10m]) and {_IDLE} unless resets({_IDLE}[10m]) > 0)"
)
MEMORY_QUERY = (
    "max by (instance, node) "
    "(1 - avg_over_time(node_memory_MemAvailable_bytes[10m]) / node_memory_MemTotal_bytes)"
)
NAMES_QUERY = "max by (instance, nodename) (node_uname_info)"


class Unreadable(Exception):
    """The source gave no metrics; the message says why."""


class _NodeMetrics(msgspec.Struct):
    metadata: Named
    timestamp: datetime
    usage: dict[str, str]


class _List(msgspec.Struct):
    items: list[msgspec.Raw] | None


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(msgspec.Struct):
    result: list[_Sample]


class _Answer(msgspec.Struct):
    data: _Vector


class Loads:
    """Polls node metrics. While the source fails, `by_node` keeps its last readings."""

    def __init__(self, api: Api | None, nodes: NodeIndex, clock: Clock) -> None:
        self.by_node: dict[str, Load] = {}
        self._api, self._nodes, self._clock = api, nodes, clock
        self._samples: dict[str, deque[Load]] = {}

    async def follow(self, wanted: Callable[[], Source | None]) -> None:
        """Read whichever source is wanted at its interval, until cancelled."""
        source, problem, due = None, LogOnce(log.warning), 0.0
        while True:
            if source != (source := wanted()):
                self.by_node, self._samples, due = {}, {}, 0
            if source and self._clock.monotonic() >= due:
                due = self._clock.monotonic() + source.interval
                try:
                    await self.read(source)
                    if not self.by_node:
                        raise Unreadable("the source has none for any of our nodes")
                    problem.reset()
                except Exception as error:  # Admission must outlive any fault in placement.
                    cause = str(error) if isinstance(error, Unreadable) else repr(error)
                    problem.log(f"no fresh node metrics for the plugin usage: {cause}")
            await asyncio.sleep(min(source.interval, 1) if source else 1)

    async def read(self, source: Source) -> None:
        """Raises Unreadable."""
        try:
            reading = self._prometheus(source) if source.address else self._metrics_server()
            self.by_node = await reading
        except aiohttp.ClientResponseError as error:
            raise Unreadable(f"Prometheus answers with status {error.status}") from None
        except aiohttp.InvalidURL:  # Its text would show the password in the address.
            raise Unreadable("Prometheus's address is not a valid URL") from None
        except (ApiError, aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            name = "Prometheus" if source.address else "metrics-server"
            raise Unreadable(f"{name}: {str(error) or 'timed out'}") from None

    async def _metrics_server(self) -> dict[str, Load]:
        """metrics-server knows only the present, so the average is of our own readings."""
        if self._api is None:
            raise Unreadable("a snapshot has no metrics-server")
        body = await self._api.request("GET", NODE_METRICS, timeout=TIMEOUT_SECONDS)
        samples, loads = {}, {}
        for index, item in enumerate(msgspec.json.decode(body, type=_List).items or ()):
            if index % 100 == 99:
                await asyncio.sleep(0)  # Reviews are waiting.
            if not (found := self._sample(item)):
                continue
            name, new = found
            kept = samples[name] = self._samples.get(name) or deque(maxlen=MOST_SAMPLES)
            if not kept or new.at > kept[-1].at:
                kept.append(new)
            while kept[0].at < new.at - WINDOW_SECONDS:
                kept.popleft()
            cpu, memory = fmean([s.cpu for s in kept]), fmean([s.memory for s in kept])
            loads[name] = Load(cpu, memory, new.at)
        self._samples = samples
        return loads

    def _sample(self, item: msgspec.Raw) -> tuple[str, Load] | None:
        try:
            node = msgspec.json.decode(item, type=_NodeMetrics)
            size = self._nodes.by_name[node.metadata.name].size
            cpu, memory = (quantity.milli(node.usage[name]) for name in ("cpu", "memory"))
            load = Load(_clamp(cpu / size[0]), _clamp(memory / size[1]), node.timestamp.timestamp())
        except (ValueError, KeyError, OverflowError):
            return None
        return node.metadata.name, load

    async def _prometheus(self, source: Source) -> dict[str, Load]:
        timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:

            async def query(text: str) -> list[_Sample]:
                url = f"{source.address}/api/v1/query"
                async with session.get(url, params={"query": text}, ssl=source.verify) as response:
                    return msgspec.json.decode(await response.read(), type=_Answer).data.result

            node_names = {
                sample.metric.get("instance", ""): sample.metric.get("nodename", "")
                for sample in await query(NAMES_QUERY)
            }
            cpu = self._by_node(await query(CPU_QUERY), node_names)
            memory = self._by_node(await query(MEMORY_QUERY), node_names)
        now = self._clock.now()
        return {name: Load(cpu[name], memory[name], now) for name in cpu.keys() & memory.keys()}

    def _by_node(self, samples: list[_Sample], node_names: dict[str, str]) -> dict[str, float]:
        found = {}
        for sample in samples:
            instance, value = sample.metric.get("instance", ""), float(sample.value[1])
            names = sample.metric.get("node"), instance.partition(":")[0], node_names.get(instance)
            name = next((each for each in names if each in self._nodes.by_name), None)
            if name and math.isfinite(value):
                found[name] = _clamp(value)
        return found


def _clamp(fraction: float) -> float:
    return min(max(fraction, 0), 1)
