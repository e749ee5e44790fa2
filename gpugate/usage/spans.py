"""Spans of time, the steps that they are queried in, and which parts of them have data."""

import math
from typing import NamedTuple

from gpugate.usage.prometheus import Prometheus

# In seconds. From 60 on they are multiples of the usual scrape intervals.
STEPS = (1, 2, 10, 30, 60, 120, 300, 600, 1800, 3600)
# A month in steps of an hour.
MOST_STEPS = 750


class Span(NamedTuple):
    """In Unix time."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def steps(self, most: int = MOST_STEPS, shortest: float = 0) -> range:
        """The time at which each step ends. They are round, as Thanos would make them anyway."""
        wanted = max(self.seconds / most, shortest)
        step = next((each for each in STEPS if each >= wanted), STEPS[-1])
        first, last = math.floor(self.start / step) + 1, math.ceil(self.end / step)
        return range(first * step, last * step + 1, step)


class Coverage(NamedTuple):
    """The spans in which a query has a result, in order."""

    spans: list[Span]

    @property
    def extent(self) -> Span:
        return Span(self.spans[0].start, self.spans[-1].end)

    def gaps(self, whole: Span) -> list[Span]:
        edges = [whole.start, *(edge for span in self.spans for edge in span), whole.end]
        between = map(Span, edges[::2], edges[1::2])
        return [gap for gap in between if gap.seconds > 0]

    def seconds_in(self, times: range) -> list[float]:
        """How much of each step is covered."""
        seconds, origin = [0.0] * len(times), times.start - times.step
        for span in self.spans:
            first = int((span.start - origin) // times.step)
            for i in range(first, math.ceil((span.end - origin) / times.step)):
                seconds[i] += min(span.end, times[i]) - max(span.start, times[i] - times.step)
        return seconds


def coverage(prometheus: Prometheus, query: str, span: Span, most_steps: int) -> Coverage:
    """Where the query, which gives one series, has a result."""
    times = span.steps(most_steps)
    # The last step may end in the future, so it is asked at the end of the span.
    present = {len(times) - 1} if prometheus.instant(query, span.end) else set()
    for _, points in prometheus.over(query, times[:-1], at_once=10_000):
        present.update(points)
    spans: list[Span] = []
    for i in sorted(present):
        start = spans.pop().start if i - 1 in present else max(span.start, times[i] - times.step)
        spans.append(Span(start, min(span.end, times[i])))
    found = Coverage(spans)
    if spans:
        # Data that fills only a small part of the span is looked at again in finer steps.
        closer = Span(found.extent.start, min(span.end, found.extent.end + times.step))
        if closer.steps(most_steps).step < times.step:
            return coverage(prometheus, query, closer, most_steps)
    return found
