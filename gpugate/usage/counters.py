"""Turns the counters of several replicas, which come and go, into one amount for each step.

In each step, the growth of a counter is summed over the replicas, and so is the growth of
`gpugate_counted_seconds_total`. Their ratio is the rate in that step, however many replicas saw
it. That rate then counts for the part of the step that has data.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpugate.usage.prometheus import Labels, Pieces, Prometheus
from gpugate.usage.spans import Coverage, Span, coverage

COUNTED = "gpugate_counted_seconds_total"
# Gaps are found to the minute in a month. The query for that reads one series of each replica.
COVERAGE_STEPS = 50_000
SEVERAL_LEADERS = (
    "Several replicas lead at once. If they belong to several installations, these figures are "
    "their mean: choose one with --match."
)


def scrape_interval(prometheus: Prometheus, span: Span) -> float:
    """In seconds, or 0 with no data. If it was changed, the longer; but not that of an outage."""
    counted = f"{prometheus.select(COUNTED)}[1h]"
    found = prometheus.over(f"min(idelta({counted}) / irate({counted}))", span.steps())
    intervals = sorted(value for _, points in found for value in points.values())
    return intervals[len(intervals) * 9 // 10] if intervals else 0


def counting(prometheus: Prometheus, span: Span, interval: float) -> Coverage:
    """When some replica was ready and was being scraped."""
    if not interval:
        return Coverage([])
    # A plain selector would have a result for 5 minutes after Prometheus itself had stopped.
    counted, window = prometheus.select(COUNTED), round(2 * interval) + 1
    query = f"count(idelta({counted}[{window}s]) > 0 and {counted})"
    return coverage(prometheus, query, span, COVERAGE_STEPS)


class Counters:
    def __init__(self, prometheus: Prometheus, covered: Coverage, interval: float) -> None:
        self._prometheus, self._interval = prometheus, interval
        # Each step should hold a scrape. The interval is measured, so it may be a little over.
        self.times = covered.extent.steps(shortest=0.9 * interval)
        self._covered = covered.seconds_in(self.times)
        self._counted: dict[int, float] = {}
        for _, points in self._growth(COUNTED, ()):
            self._counted |= points

    def gpu_seconds(self, metric: str, by: Sequence[str]) -> Pieces:
        """A step in which no growth was measured has the rate of the nearest in which it was."""
        measured, stands_for = sorted(self._counted), defaultdict(list)
        for i, seconds in enumerate(self._covered):
            if seconds and measured:
                nearest = _nearest(measured, i)
                stands_for[nearest].append((i, seconds / self._counted[nearest]))
        for labels, grown in self._growth(metric, by):
            yield labels, {i: grown[j] * part for j in grown for i, part in stands_for[j]}

    def events(self, metric: str, by: Sequence[str]) -> Iterator[tuple[Labels, float]]:
        """Each counts once. They are divided by a whole number of replicas, and never estimated."""
        replicas = {
            i: max(1, round(counted / self._covered[i]))
            for i, counted in self._counted.items()
            if self._covered[i]
        }
        for labels, grown in self._growth(metric, by):
            yield labels, sum(grown[i] / replicas[i] for i in grown if i in replicas)

    def doubts(self) -> list[str]:
        """Notes on why the figures may be wrong."""
        if not self._counted:
            return ["Nothing was measured: the period holds too few scrapes. Give a longer one."]
        query = f"sum({self._prometheus.select('gpugate_leader')}) > 1"
        steps = sum(len(points) for _, points in self._prometheus.over(query, self.times))
        return [SEVERAL_LEADERS] if steps > len(self._counted) / 2 else []

    def _growth(self, metric: str, by: Sequence[str]) -> Pieces:
        """`increase` would miss a series' first value, which is often a queue's only wait."""
        step, series, counted = self.times.step, *map(self._prometheus.select, (metric, COUNTED))
        during = f"[{step}s]"
        # Long enough to pass over a scrape or two that failed.
        before = f"[{round(3 * self._interval) + 1}s] offset {step}s"
        last = f"last_over_time({series}{during})"
        # A series that is new, or has fallen with a restart, has grown from zero.
        grown = f"({last} - last_over_time({series}{before}) >= 0 or {last})"
        # That is not so for a replica which was running, and not scraped, as the step began.
        young = f"last_over_time({counted}{during}) <= {step}"
        known = f"(last_over_time({counted}{before}) or {young})"
        query = f"sum by ({', '.join(by)}) ({grown} and on (instance) {known}) > 0"
        return self._prometheus.over(query, self.times)


def _nearest(ordered: list[int], i: int) -> int:
    after = bisect_left(ordered, i)
    return min(ordered[max(0, after - 1) : after + 1], key=lambda each: abs(each - i))
