"""The figures of one replay. Its structs are the command's JSON, and its times are seconds."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct

from webhook.simulation.history import Attempt, History

# Use over time is given as the means of so many equal spans.
STEPS = 200
HOUR = 3600


class PodReport(Struct):
    name: str
    namespace: str
    queue: str
    submit: float
    # These four are of its last run, and None if it never ran.
    start: float | None
    end: float | None
    node: str | None
    charged: float | None
    asked: float
    # Before all of its runs together.
    waited: float | None
    evictions: int
    # Why it was refused, or still waited in the end.
    reason: str | None
    message: str | None


class Waits(Struct):
    median: float
    p95: float
    longest: float


class Totals(Struct):
    pods: int
    started: int
    refused: int
    # Admitted, but without a start.
    never_started: int
    evictions: int
    # Of the pods that started.
    waits: Waits | None
    gpu_hours_asked: float
    gpu_hours_given: float


class QueueReport(Totals):
    name: str
    kind: str
    # The mean of the GPUs that it was given, between each two of the cluster's `times`.
    use: list[float]


class ClusterReport(Totals):
    gpus: float
    gpu_hours_idle_while_pods_waited: float
    times: list[float]
    use: list[float]


class Report(Struct):
    pods: list[PodReport]
    queues: list[QueueReport]
    cluster: ClusterReport


class _Span(NamedTuple):
    start: float
    end: float
    gpus: float = 0


def report(histories: Sequence[History], capacity: float) -> Report:
    """The replay ends with the last thing that happens. What runs or waits then is cut off."""
    attempts = [attempt for each in histories for attempt in each.attempts]
    submits = [each.traced.submit for each in histories]
    first, last = min(submits), max(submits + [a.end or a.start or 0 for a in attempts])
    times = [first + (last - first) * i / STEPS for i in range(STEPS + 1 if last > first else 1)]
    by_queue = defaultdict(list)
    for each in histories:
        by_queue[each.queue].append(each)
    queues = [
        QueueReport(
            *_totals(own, last),
            name=queue.partition("/")[2],
            kind=queue.partition("/")[0],
            use=_use(_runs(own, last), times),
        )
        for queue, own in sorted(by_queue.items())
    ]
    runs, waits = _runs(histories, last), [_wait(each, last) for each in attempts]
    cluster = ClusterReport(
        *_totals(histories, last),
        gpus=_rounded(capacity),
        gpu_hours_idle_while_pods_waited=_rounded(_idle(runs, waits, capacity) / HOUR),
        times=[_rounded(each) for each in times],
        use=_use(runs, times),
    )
    return Report([_pod(each, last) for each in histories], queues, cluster)


def _rounded(value: float) -> float:
    """Without the noise of floats, and as an int if it is whole."""
    value = round(value, 6)
    return int(value) if value == int(value) else value


def _end(attempt: Attempt, last: float) -> float:
    return last if attempt.end is None else attempt.end


def _wait(attempt: Attempt, last: float) -> _Span:
    return _Span(attempt.created, _end(attempt, last) if attempt.start is None else attempt.start)


def _waited(history: History, last: float) -> float:
    waits = (_wait(attempt, last) for attempt in history.attempts)
    return sum(each.end - each.start for each in waits)


def _runs(histories: Iterable[History], last: float) -> list[_Span]:
    attempts = (attempt for each in histories for attempt in each.attempts)
    return [_Span(a.start, _end(a, last), a.charged) for a in attempts if a.start is not None]


def _pod(history: History, last: float) -> PodReport:
    meta, reason = history.traced.pod.metadata, history.reason
    run = history.runs[-1] if history.runs else None
    return PodReport(
        name=meta.name,
        namespace=meta.namespace,
        queue=history.queue.partition("/")[2],
        submit=_rounded(history.traced.submit),
        start=_rounded(run.start or 0) if run else None,
        end=_rounded(_end(run, last)) if run else None,
        node=run.node if run else None,
        charged=_rounded(run.charged) if run else None,
        asked=_rounded(history.asked),
        waited=_rounded(_waited(history, last)) if run else None,
        evictions=history.evictions,
        reason=reason.code if reason else None,
        message=reason.message if reason else None,
    )


def _totals(
    histories: Sequence[History], last: float
) -> tuple[int, int, int, int, int, Waits | None, float, float]:
    """The fields of `Totals`."""
    waits = sorted(_waited(each, last) for each in histories if each.runs)
    asked = sum(each.asked * _wanted_seconds(each, last) for each in histories)
    given = sum((run.end - run.start) * run.gpus for run in _runs(histories, last))
    return (
        len(histories),
        len(waits),
        sum(each.refused for each in histories),
        sum(not (each.refused or each.runs) for each in histories),
        sum(each.evictions for each in histories),
        _summary(waits) if waits else None,
        _rounded(asked / HOUR),
        _rounded(given / HOUR),
    )


def _wanted_seconds(history: History, last: float) -> float:
    traced = history.traced
    if traced.duration is not None:
        return traced.duration
    return (last if traced.deleted is None else traced.deleted) - traced.submit


def _summary(ascending: list[float]) -> Waits:
    """The percentile is the nearest rank: the least wait that 95% do not exceed."""
    p95 = ascending[math.ceil(len(ascending) * 95 / 100) - 1]
    return Waits(*map(_rounded, (statistics.median(ascending), p95, ascending[-1])))


def _use(runs: Iterable[_Span], times: Sequence[float]) -> list[float]:
    """A start or an end changes the mean of its own span in part, and of later ones in full."""
    if len(times) == 1:
        return []
    changes = [0.0] * (STEPS + 2)
    for run in runs:
        for time, gpus in (run.start, run.gpus), (run.end, -run.gpus):
            step, passed = divmod((time - times[0]) / (times[-1] - times[0]) * STEPS, 1)
            changes[int(step)] += gpus * (1 - passed)
            changes[int(step) + 1] += gpus * passed
    return [_rounded(each) for each in accumulate(changes[:STEPS])]


def _idle(runs: Iterable[_Span], waits: Iterable[_Span], capacity: float) -> float:
    """The GPU-seconds that no pod held while some pod waited, at the gate or for a node."""
    taken: dict[float, float] = defaultdict(float)
    arrived: Counter[float] = Counter()
    for run in runs:
        taken[run.start] += run.gpus
        taken[run.end] -= run.gpus
    for wait in waits:
        arrived[wait.start] += 1
        arrived[wait.end] -= 1
    idle, free, waiting = 0.0, capacity, 0
    for time, following in pairwise(sorted({*taken, *arrived})):
        free, waiting = free - taken[time], waiting + arrived[time]
        if waiting:
            idle += max(0, free) * (following - time)
    return idle
