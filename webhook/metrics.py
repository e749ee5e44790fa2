"""The Prometheus metrics, read from the live state when they are scraped."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, islice, tee
from types import SimpleNamespace
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from webhook.cache.informers import Informers
from webhook.clock import Clock, age
from webhook.kube.budget import SLICE_SECONDS, TimeBudget
from webhook.policy import query
from webhook.policy.gangs import partly_bound
from webhook.policy.model.caps import Cap, Fault, QueueId
from webhook.policy.model.quantity import Number
from webhook.policy.quota.settings import Queue
from webhook.policy.quota.tree import CYCLE
from webhook.policy.state import State
from webhook.usage.totals import WAIT_BUCKETS, Usage

# A value of None gives no series, but counts towards its part, since finding that out took time.
Samples = Iterable[tuple[tuple[str, ...], float | None]]

# With thousands of queues, a scrape takes too long for reviews to wait. So a family is collected
# and formatted in parts of this many samples, and reviews get a turn between them.
PART_SAMPLES = 10
# Not `namespace`: the Prometheus Operator gives that label to the replica's own, and renames ours.
USAGE_LABELS = ("queue", "pod_namespace", "type")


class Replica(NamedTuple):
    """The status of this replica at the time of a scrape."""

    ready: bool
    leader: bool
    config_valid: bool
    certificate_expiry: float | None
    informers: list[Informers]
    lifts: Counter[str]
    evictions: Counter[str]


def registry(state: State, clock: Clock, status: Callable[[], Replica]) -> CollectorRegistry:
    made = CollectorRegistry()
    ProcessCollector(registry=made)
    made.register(_Collector(state, clock, status))
    return made


async def scrape(registry: CollectorRegistry) -> bytes:
    """The text that Prometheus reads, with the parts of each family joined again."""
    texts: list[bytes] = []
    begun: set[str] = set()

    def add(part: Metric) -> None:
        alone: Any = SimpleNamespace(collect=lambda: [part])
        text = generate_latest(alone)
        # The first two lines are HELP and TYPE, which a family may have only once.
        texts.append(text.split(b"\n", 2)[2] if part.name in begun else text)
        begun.add(part.name)

    await TimeBudget().each(add, registry.collect(), SLICE_SECONDS)
    return b"".join(texts)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    labels: tuple[str, ...],
    samples: Samples,
) -> Iterator[Metric]:
    """A family, in one or more parts."""
    rest = iter(samples)
    while True:
        part = kind(f"gpugate_{name}", text, labels=labels)
        taken = list(islice(rest, PART_SAMPLES))
        for values, value in taken:
            if value is not None:
                part.add_metric(values, value)
        yield part
        if len(taken) < PART_SAMPLES:
            return


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)


def _sample(cap: Cap, amount: Number) -> tuple[tuple[str, str], float]:
    return (str(cap.queue), cap.name), float(cap.natural(amount))


class _Collector(Collector):
    def __init__(self, state: State, clock: Clock, status: Callable[[], Replica]) -> None:
        self._state, self._clock, self._status = state, clock, status
        self._started = self._clock.monotonic()
        self._usage = Usage(state, clock)

    def collect(self) -> Iterator[Metric]:
        replica = self._status()
        self._usage.set_ready(replica.ready)
        self._usage.drop_unused()
        yield from self._gpus()
        yield from self._waits()
        yield from self._queues()
        yield from self._shares()
        yield from self._gangs()
        yield from self._replica(replica)

    def _gpus(self) -> Iterator[Metric]:
        usage, totals = self._usage, list(self._usage.totals.items())
        text = "Time for which this replica has counted GPU-seconds and waits."
        yield from _counter("counted_seconds", text, (), [((), usage.counted_seconds)])
        for name, words in ("asked", "asked for"), ("charged", "are charged"):
            amounts = [(key, getattr(total, name)) for key, total in totals]
            gpus = ((key, float(amount.gpus)) for key, amount in amounts)
            yield from _gauge(f"{name}_gpus", f"GPUs that bound pods {words}.", USAGE_LABELS, gpus)
            seconds = ((key, amount.gpu_seconds(usage.counted_seconds)) for key, amount in amounts)
            text = f"GPUs that bound pods {words}, summed over time."
            yield from _counter(f"{name}_gpu_seconds", text, USAGE_LABELS, seconds)

    def _waits(self) -> Iterator[Metric]:
        text = "Time from a GPU pod's creation until it is bound."
        part = partial(HistogramMetricFamily, "gpugate_wait_seconds", text, labels=USAGE_LABELS)
        bounds = [*(str(float(bound)) for bound in WAIT_BUCKETS), "+Inf"]
        yield part()
        for key, total in list(self._usage.totals.items()):
            if any(total.waits):
                buckets = list(zip(bounds, accumulate(total.waits), strict=True))
                (histogram := part()).add_metric(key, buckets, total.waited_seconds)
                yield histogram

    def _queues(self) -> Iterator[Metric]:
        ledger, queues = self._state.ledger, list(self._state.queues.by_id.values())
        caps, labels = [cap for queue in queues for cap in queue.caps], ("queue", "cap")
        limits = (_sample(cap, ledger.limit(cap)) for cap in caps)
        yield from _gauge("cap_limit", "A cap, in GPUs, cores or bytes.", labels, limits)
        used = (_sample(cap, ledger.used(cap)) for cap in caps)
        yield from _gauge("cap_used", "What is charged to a cap.", labels, used)
        faults = (((str(queue.id),), len(self._faults(queue)) or None) for queue in queues)
        yield from _gauge("queue_faults", "Malformed settings on a queue.", ("queue",), faults)

        waiting = dict.fromkeys((queue.id for queue in queues if queue.caps), 0)
        oldest: dict[QueueId, str] = {}
        for pod in self._state.pods.queued.values():
            queue = pod.account.path.queue.id
            waiting[queue] = waiting.get(queue, 0) + 1
            if pod.created and (queue not in oldest or pod.created < oldest[queue]):
                oldest[queue] = pod.created
        pods = (((str(queue),), count) for queue, count in waiting.items())
        yield from _gauge("waiting_pods", "Pods that wait at the gate.", ("queue",), pods)
        now = self._clock.now()
        ages = (((str(queue),), age(oldest.get(queue), now) or 0) for queue in waiting)
        text = "Age of the oldest waiting pod."
        yield from _gauge("oldest_wait_seconds", text, ("queue",), ages)

    def _shares(self) -> Iterator[Metric]:
        texts = {
            "guaranteed": "What is kept for a queue, of its parent's caps.",
            "deserved": "What a queue deserves of its parent's caps.",
            "used": "What a queue uses of its parent's caps.",
            "borrowed": "What a queue uses beyond what it deserves.",
        }
        copies = tee(query.all_share_uses(self._state), len(texts))
        for (field, text), shares in zip(texts.items(), copies, strict=True):
            samples = (((str(q), share.resource), getattr(share, field)) for q, share in shares)
            yield from _gauge(f"share_{field}", text, ("queue", "resource"), samples)

    def _gangs(self) -> Iterator[Metric]:
        state, before = self._state, self._clock.ago(partly_bound.SECONDS)
        found = partly_bound.find(state.gangs, state.pods, before)
        by_queue = Counter((str(each.pod.account.path.queue.id),) for each in found)
        text = "Gangs that have had nodes for only some members for 5 minutes."
        yield from _gauge("partly_bound_gangs", text, ("queue",), by_queue.items())

    def _faults(self, queue: Queue) -> list[Fault]:
        linked = queue.parent or queue.own_parent
        links = self._state.queues.lineage(queue)[1] if linked else []
        looping = (fault for fault in links if fault.problem.startswith(CYCLE))
        own = (fault for fault in links if fault.queue == queue.id)
        return [
            *queue.faults,
            *self._state.queues.field_faults(queue),
            *dict.fromkeys((*own, *looping)),
        ]

    def _replica(self, replica: Replica) -> Iterator[Metric]:
        cluster = self._state.cluster
        for name, text, value in (
            ("ready", "1 if this replica answers from a fresh cache.", replica.ready),
            ("leader", "1 if this replica holds the Lease.", replica.leader),
            ("config_valid", "0 if the configuration file was refused.", replica.config_valid),
        ):
            yield from _gauge(name, text, (), [((), value)])
        if expiry := replica.certificate_expiry:
            text = "When the serving certificate expires."
            yield from _gauge("certificate_expiry_timestamp_seconds", text, (), [((), expiry)])
        ages = {
            (informers.store.cluster.name, source.name): watch.age
            for informers in replica.informers
            for source, watch in informers.watches.items()
        }
        for member in self._state.config.clusters:  # One without a readable kubeconfig has none.
            ages.setdefault((member.name, "pods"), self._clock.monotonic() - self._started)
        text = "Time since the API server last confirmed a cache."
        yield from _gauge("cache_age_seconds", text, ("cluster", "resource"), ages.items())
        lifts = (((each,), replica.lifts[each]) for each in ("lifted", "conflict", "failed"))
        yield from _counter("lifts", "Attempts to lift a gate.", ("outcome",), lifts)
        evictions = (((each,), replica.evictions[each]) for each in ("evicted", "refused"))
        text = "Attempts to evict a pod that borrows."
        yield from _counter("evictions", text, ("outcome",), evictions)
        features = [(("cdi",), cluster.cdi), (("nri",), cluster.nri)]
        text = "1 if the ClusterPolicy has it on."
        yield from _gauge("gpu_operator_feature", text, ("feature",), features)
