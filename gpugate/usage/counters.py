"""Turns the counters of several replicas, which come and go, into one amount for each step.

In each step, the growth of a counter is summed over the replicas, and so is the growth of
`gpugate_counted_seconds_total`. Their ratio is the rate in that step, however many replicas saw
it. That rate then counts for the part of the step that has data.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from gpugate.usage.prometheus import Labels, Prometheus
from gpugate.usage.spans import Coverage, Span, coverage

COUNTED = "gpugate_counted_seconds_total"
# Gaps are found to the minute in a month. The query for that reads one series of each replica.
COVERAGE_STEPS = 50_000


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
        self._prometheus = prometheus
        # Each step should hold a scrape. The interval is measured, so it may be a little over.
        self.times = covered.extent.steps(shortest=0.9 * interval)
        counted: dict[int, float] = {}
        for _, points in prometheus.over(self._growth(COUNTED, ()), self.times):
            counted |= points
        # A step in which no growth was measured takes the rate of the nearest one in which it was.
        self._shares: dict[int, list[tuple[int, float]]] = {i: [] for i in counted}
        measured = sorted(counted)
        for i, seconds in enumerate(covered.seconds_in(self.times)):
            if seconds and measured:
                source = _nearest(measured, i)
                self._shares[source].append((i, seconds / counted[source]))

    def amounts(self, metric: str, by: Sequence[str]) -> Iterator[tuple[Labels, dict[int, float]]]:
        """What was counted in each step, by the step's index. A series may come in pieces."""
        for labels, growths in self._prometheus.over(self._growth(metric, by), self.times):
            amounts = {
                i: growth * share
                for source, growth in growths.items()
                for i, share in self._shares.get(source, ())
            }
            yield labels, amounts

    def several_leaders(self) -> bool:
        """Whether the replicas seem to be those of several installations."""
        query = f"sum({self._prometheus.select('gpugate_leader')}) > 1"
        steps = sum(len(points) for _, points in self._prometheus.over(query, self.times))
        return steps > len(self._shares) / 2

    def _growth(self, metric: str, by: Sequence[str]) -> str:
        """`increase` would miss a series' first value, which is often a queue's only wait."""
        step, series, counted = self.times.step, *map(self._prometheus.select, (metric, COUNTED))
        last = f"last_over_time({series}[{step}s])"
        # A series that is new, or has fallen with a restart, has grown from zero.
        grown = f"({last} - {series} offset {step}s >= 0 or {last})"
        # That is not so for a replica which was running, and not scraped, as the step began.
        known = f"({counted} offset {step}s or last_over_time({counted}[{step}s]) <= {step})"
        return f"sum by ({', '.join(by)}) ({grown} and on (instance) {known}) > 0"


def _nearest(ordered: list[int], i: int) -> int:
    after = bisect_left(ordered, i)
    return min(ordered[max(0, after - 1) : after + 1], key=lambda each: abs(each - i))
