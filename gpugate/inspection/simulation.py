"""The report of `gpugate simulate`, as text and as a page. Both take each run by its title."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpugate.html.blocks import Block, Heading, Note, Table, Use, UsePlot, Waits, WaitsPlot
from gpugate.inspection import screen
from gpugate.inspection.screen import Line, line
from webhook.simulation.report import QueueReport, Report, Totals

Runs = Mapping[str, Report]

BASE = "as it is"
_COUNTS = ("pods", "refused", "never started", "evictions")
_WAITS = ("median wait", "p95 wait", "longest wait")
_HOURS = ("GPU-h asked", "GPU-h given")
# Each character of the line of use stands for so many of the report's steps.
_STEPS_IN_ONE = 4


def lines(runs: Runs) -> Iterator[Line]:
    queues = _queues(runs)
    # In two rows, the header leaves the table narrow enough for a terminal.
    above, _, below = zip(*(name.upper().rpartition(" ") for name in queues.header), strict=True)
    yield from screen.table([screen.header(*above), screen.header(*below), *queues.rows])
    yield line()
    yield from _as_text(_cluster(runs))
    yield line()
    peak = max((max(run.cluster.use, default=0) for run in runs.values()), default=0)
    if peak:
        yield line((f"GPUs in use over time, from 0 to {_figure(peak)}", "bold"))
        charts = [[title, _chart(run.cluster.use, peak)] for title, run in runs.items()]
        yield from screen.table([each[len(runs) == 1 :] for each in charts])
    if (reasons := _reasons(runs)).rows:
        yield line()
        yield from _as_text(reasons, wrap=True)


def blocks(runs: Runs, warnings: Sequence[str]) -> Iterator[Block]:
    yield from (Note(text, warning=True) for text in warnings)
    yield Heading("Cluster")
    yield _cluster(runs)
    yield Heading("GPUs in use")
    yield UsePlot([_use(title if len(runs) > 1 else "", run) for title, run in runs.items()])
    yield Heading("Waits")
    yield WaitsPlot([_waits(title if len(runs) > 1 else "", run) for title, run in runs.items()])
    yield Heading("Queues")
    yield _queues(runs)
    if (reasons := _reasons(runs)).rows:
        yield Heading("Pods that were refused or left waiting")
        yield reasons


def _as_text(table: Table, *, wrap: bool = False) -> list[Line]:
    return screen.table([screen.header(*map(str.upper, table.header)), *table.rows], wrap=wrap)


def _queues(runs: Runs) -> Table:
    """A queue's runs stand one below the other."""
    queues = [(_name(q), title, q) for title, run in runs.items() for q in run.queues]
    whole = [("(all)", title, run.cluster) for title, run in runs.items()]
    found = *sorted(queues, key=lambda each: each[0]), *whole
    names = 1 if len(runs) == 1 else 2
    rows = [[*(name, title)[:names], *_cells(totals)] for name, title, totals in found]
    return Table([*("queue", "run")[:names], *_COUNTS, *_WAITS, *_HOURS], rows, names)


def _cells(totals: Totals) -> list[str]:
    counts = totals.pods, totals.refused, totals.never_started, totals.evictions
    waits = totals.waits
    return [
        *map(_figure, counts),
        *(map(_time, (waits.median, waits.p95, waits.longest)) if waits else "---"),
        *map(_figure, (totals.gpu_hours_asked, totals.gpu_hours_given)),
    ]


def _cluster(runs: Runs) -> Table:
    columns = []
    for cluster in (run.cluster for run in runs.values()):
        seconds = cluster.times[-1] - cluster.times[0]
        mean = cluster.gpu_hours_given * 3600 / seconds if seconds else 0
        percent = f" ({mean / cluster.gpus:.0%})" if cluster.gpus else ""
        idle = cluster.gpu_hours_idle_while_pods_waited
        columns.append(
            [_figure(cluster.gpus), _time(seconds), _figure(mean) + percent, _figure(idle)]
        )
    names = "GPUs", "Length of the run", "Mean GPUs in use", "GPU-hours idle while pods waited"
    header = ["cluster", *(runs if len(runs) > 1 else [""])]
    return Table(header, list(zip(names, *columns, strict=True)))


def _reasons(runs: Runs) -> Table:
    """How many pods have each reason, and the first of them."""
    rows = []
    for title, run in runs.items():
        counts = Counter(pod.reason for pod in run.pods if pod.reason)
        firsts = {pod.reason: pod for pod in reversed(run.pods)}
        for reason, count in counts.most_common():
            pod = firsts[reason]
            example = f"{pod.namespace}/{pod.name}: {(pod.message or '').partition(': ')[2]}"
            rows.append([title, reason, _figure(count), example][len(runs) == 1 :])
    header = ["run", "reason", "pods", "for example"][len(runs) == 1 :]
    return Table(header, rows, len(header))


def _use(title: str, run: Report) -> Use:
    cluster = run.cluster
    times = [each - cluster.times[0] for each in cluster.times]
    # On a cluster that stays nearly empty, the line would press the use flat.
    capacity = cluster.gpus if 4 * max(cluster.use, default=0) >= cluster.gpus else None
    return Use(title, times, {_name(queue): queue.use for queue in run.queues}, capacity)


def _waits(title: str, run: Report) -> Waits:
    found = {_name(queue): queue.waits for queue in run.queues}
    return Waits(title, {name: (w.median, w.p95, w.longest) for name, w in found.items() if w})


def _chart(use: Sequence[float], peak: float) -> str:
    levels = screen.glyphs(" ▁▂▃▄▅▆▇█", " ..::||##")
    highest = (max(use[i : i + _STEPS_IN_ONE]) for i in range(0, len(use), _STEPS_IN_ONE))
    return "".join(levels[math.ceil(each / peak * (len(levels) - 1))] for each in highest)


def _name(queue: QueueReport) -> str:
    return queue.name if queue.kind == "Namespace" else f"{queue.kind}/{queue.name}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 2):.3g}"


def _time(seconds: float) -> str:
    """Finer than `terminal.duration`, so that two runs can be told apart."""
    for unit, size in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * size:
            return _figure(round(seconds / size, 1)) + unit
    return _figure(seconds) + "s"
