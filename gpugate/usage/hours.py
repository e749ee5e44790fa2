"""Adds up GPU-hours and waits for each queue, namespace or type."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, MutableSequence, Sequence, Sized
from dataclasses import dataclass, field
from itertools import pairwise
from operator import truediv
from typing import NamedTuple, TypeVar

from gpugate.usage import dcgm
from gpugate.usage.counters import COUNTED, Counters, counting, scrape_interval
from gpugate.usage.dcgm import Holder
from gpugate.usage.prometheus import Labels, Prometheus
from gpugate.usage.report import Period, Row, UsageReport
from gpugate.usage.spans import Span
from webhook.usage.totals import Key

K = TypeVar("K")
# An amount for each step.
Steps = MutableSequence[float]

# What a report can be grouped by, and the label of each.
LABELS = {"queue": "queue", "namespace": "pod_namespace", "type": "type"}


class History(NamedTuple):
    """The mean GPUs of each queue in each step, for the plots."""

    edges: list[float]
    asked: dict[str, Steps]
    charged: dict[str, Steps]
    gaps: list[Span]


@dataclass
class Sums:
    """In GPU-seconds, but for the waits."""

    asked: float = 0
    charged: float = 0
    idle: float = 0
    # The part of `charged` of which dcgm-exporter tells whether it was idle.
    observed: float = 0
    waited_seconds: float = 0
    # How many pods waited at most so many seconds.
    waits: defaultdict[float, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: "Sums") -> None:
        self.asked += other.asked
        self.charged += other.charged
        self.idle += other.idle
        self.observed += other.observed
        self.waited_seconds += other.waited_seconds
        for bound, pods in other.waits.items():
            self.waits[bound] += pods

    def row(self, **names: str) -> Row:
        pods = self.waits[math.inf]
        return Row(
            **names,
            asked_gpu_hours=_hours(self.asked),
            charged_gpu_hours=_hours(self.charged),
            idle_gpu_hours=_hours(self.idle) if self.observed else None,
            pods_started=round(pods),
            wait_mean_seconds=round(self.waited_seconds / pods, 1) if round(pods) else None,
            wait_median_at_most_seconds=self._bound(0.5) if round(pods) else None,
            wait_p95_at_most_seconds=self._bound(0.95) if round(pods) else None,
        )

    def _bound(self, quantile: float) -> float | None:
        # The counts are means over replicas, so they are only nearly whole.
        rank = math.ceil(quantile * round(self.waits[math.inf]))
        bound = min(bound for bound, pods in self.waits.items() if round(pods) >= rank)
        return bound if math.isfinite(bound) else None


def measure(prometheus: Prometheus, span: Span, by: Sequence[str]) -> tuple[UsageReport, History]:
    interval = scrape_interval(prometheus, span)
    covered = counting(prometheus, span, interval)
    gaps = covered.gaps(span)
    sums: defaultdict[Key, Sums] = defaultdict(Sums)
    if covered.spans:
        counters = Counters(prometheus, covered, interval)
        times = counters.times
        asked, charged = (_gpu_seconds(counters, name) for name in ("asked", "charged"))
        for key, steps in charged.items():
            sums[key] = Sums(sum(asked.get(key, ())), sum(steps))
        _add_idle(sums, charged, prometheus, times)
        _add_waits(sums, counters)
        edges = [covered.extent.start, *times[:-1], covered.extent.end]
        history = History(edges, _mean_gpus(asked, edges), _mean_gpus(charged, edges), gaps)
        notes = counters.doubts()
    else:
        history = History([*span], {}, {}, gaps)
        notes = [f"{prometheus.url} has no {COUNTED} in this period. Does it scrape gpugate?"]

    groups: defaultdict[tuple[str, ...], Sums] = defaultdict(Sums)
    total = Sums()
    for key, each in sums.items():
        groups[tuple(getattr(key, name) for name in by)].add(each)
        total.add(each)
    ordered = sorted(groups, key=lambda names: (-groups[names].charged, names))
    rows = [groups[names].row(**dict(zip(by, names, strict=True))) for names in ordered]
    periods, notes = [*map(Period.of, gaps)], [*notes, *_unobserved(total), *prometheus.warnings]
    return UsageReport(Period.of(span), list(by), rows, total.row(), periods, notes), history


def _gpu_seconds(counters: Counters, name: str) -> dict[Key, Steps]:
    found = counters.gpu_seconds(f"gpugate_{name}_gpu_seconds_total", [*LABELS.values()])
    return _joined(((_key(labels), points.items()) for labels, points in found), counters.times)


def _add_waits(sums: defaultdict[Key, Sums], counters: Counters) -> None:
    for labels, pods in counters.events("gpugate_wait_seconds_bucket", [*LABELS.values(), "le"]):
        sums[_key(labels)].waits[float(labels["le"])] += pods
    for labels, seconds in counters.events("gpugate_wait_seconds_sum", [*LABELS.values()]):
        sums[_key(labels)].waited_seconds += seconds


def _add_idle(
    sums: dict[Key, Sums], charged: dict[Key, Steps], prometheus: Prometheus, times: range
) -> None:
    """dcgm-exporter knows neither queues nor shares, but only whose devices were idle.

    So in each step, the part of a namespace's devices of a type that was idle is applied to what
    it was charged for that type.
    """

    def read(*, idle: bool) -> dict[Holder, Steps]:
        found = dcgm.device_seconds(prometheus, times, idle=idle)
        return _joined(((holder, points.items()) for holder, points in found), times)

    if not (held := read(idle=False)):
        return
    # A node without GFD's labels has the cloud's name for its type. Such types are taken together.
    agreed = {holder.type for holder in held} & {key.type for key in charged}

    def pool(of: Key | Holder) -> Holder:
        return Holder(of.namespace, of.type if of.type in agreed else "")

    def pooled(series: dict[Key, Steps] | dict[Holder, Steps]) -> dict[Holder, Steps]:
        return _joined(((pool(key), enumerate(steps)) for key, steps in series.items()), times)

    held, idle, all_charged = pooled(held), pooled(read(idle=True)), pooled(charged)
    for key, steps in charged.items():
        if (holder := pool(key)) in held:
            for i, gpu_seconds in enumerate(steps):
                if gpu_seconds and (devices := held[holder][i]):
                    # With fewer devices than were charged, some nodes have no exporter.
                    observed = gpu_seconds * min(1, devices / all_charged[holder][i])
                    sums[key].observed += observed
                    sums[key].idle += observed * idle[holder][i] / devices if holder in idle else 0


def _unobserved(total: Sums) -> list[str]:
    """A note if idle hours are missing."""
    if total.observed >= 0.95 * total.charged:
        return []
    if not total.observed:
        return ["Idle hours are not known: no series of dcgm-exporter names these pods."]
    part = total.observed / total.charged
    return [f"dcgm-exporter saw {part:.0%} of the charged hours. The rest may have been idle too."]


def _mean_gpus(gpu_seconds: dict[Key, Steps], edges: list[float]) -> dict[str, Steps]:
    lengths = [end - start for start, end in pairwise(edges)]
    means = ((k.queue, enumerate(map(truediv, steps, lengths))) for k, steps in gpu_seconds.items())
    return _joined(means, lengths)


def _joined(
    pieces: Iterable[tuple[K, Iterable[tuple[int, float]]]], times: Sized
) -> dict[K, Steps]:
    """Add up the pieces that have one key. Arrays keep thousands of series small."""
    found: dict[K, Steps] = {}
    for key, points in pieces:
        steps = found.setdefault(key, array("d", [0]) * len(times))
        for i, amount in points:
            steps[i] += amount
    return found


def _key(labels: Labels) -> Key:
    return Key(*(labels.get(label, "") for label in LABELS.values()))


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 7)
