"""The reports as text, as CSV and as a page."""

import csv
import io
import math
from collections.abc import Iterator, Sequence

import msgspec

from gpugate.html.blocks import (
    Block,
    Heading,
    Note,
    Table,
    Use,
    UsePlot,
    Waits,
    WaitsPlot,
    wait_text,
)
from gpugate.inspection import screen
from gpugate.terminal import duration, plain
from gpugate.usage.hours import LABELS, History
from gpugate.usage.report import IdlePod, IdleReport, Row, UsageReport
from webhook.usage.totals import WAIT_BUCKETS

MOST_GAPS = 10


def text(report: UsageReport | IdleReport) -> list[screen.Line]:
    if isinstance(report, UsageReport):
        title, table = f"GPU-hours and waits {report.period}", _usage_table(report)
    else:
        title, table = f"Pods that hold unused GPUs at {report.period.end}", _idle_table(report)
    header = [name.upper() for name in table.header]
    widths = [max(map(len, column)) for column in zip(header, *table.rows, strict=True)]

    def aligned(row: Sequence[str]) -> list[str]:
        return [cell if i < table.names else cell.rjust(widths[i]) for i, cell in enumerate(row)]

    lines = screen.table([screen.header(*aligned(header)), *map(aligned, table.rows)])
    body = lines if table.rows else [screen.line("None.")]
    return [screen.line(title), screen.line(), *body, *screen.notes(remarks(report))]


def as_csv(report: UsageReport | IdleReport) -> str:
    """The rows alone, with the names and values of the JSON."""
    rows: Sequence[Row | IdlePod]
    if isinstance(report, UsageReport):
        figures = [name for name in Row.__struct_encode_fields__ if name not in LABELS]
        columns, rows = [*report.by, *figures], report.rows
    else:
        columns, rows = [*IdlePod.__struct_encode_fields__], report.pods
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[name]) for name in columns] for row in msgspec.to_builtins(rows))
    return out.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    # Where the separator is a semicolon, what follows one begins a cell too.
    parts = plain(value).split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith((*"=+-@",)) else p for p in parts)


def remarks(report: UsageReport | IdleReport) -> list[str]:
    gaps = [f"No data {gap}." for gap in report.gaps[:MOST_GAPS]]
    if more := report.gaps[MOST_GAPS:]:
        gaps.append(f"No data in {len(more)} more spans, which -o json lists.")
    return gaps + report.notes


def usage_page(report: UsageReport, history: History) -> Iterator[Block]:
    yield Note(f"The period {report.period}.")
    yield from (Note(remark, warning=True) for remark in remarks(report))
    if not report.rows:
        yield Note("No pod held a GPU in the time that has data.")
        return
    yield Heading("Use over time, by queue")
    start, end = history.edges[0], history.edges[-1]
    gaps = [gap for gap in history.gaps if start < gap.start < end]
    uses = ("Asked", history.asked), ("Charged", history.charged)
    yield UsePlot([Use(title, history.edges, gpus, gaps=gaps) for title, gpus in uses], dates=True)
    waits = {
        " · ".join(_names(row, report.by)): [
            row.wait_mean_seconds,
            row.wait_median_at_most_seconds or math.inf,
            row.wait_p95_at_most_seconds or math.inf,
        ]
        for row in report.rows
        if row.wait_mean_seconds is not None
    }
    if waits:
        yield Heading("Waits")
        measures = "mean", "median, at most", "95th percentile, at most"
        yield WaitsPlot([Waits("", waits)], measures)
    yield Heading("GPU-hours and waits")
    yield _usage_table(report)
    yield Note(
        "A pod counts while it is bound to a node. It is charged more than it asked for when its "
        "share was rounded up. Idle hours are those of the charged in which the GPU was under 1% "
        "busy. A wait lasts from a pod's creation until it is bound."
    )


def idle_page(report: IdleReport) -> Iterator[Block]:
    yield Note(f"At {report.period.end}, looking back to {report.period.start}.")
    yield from (Note(remark, warning=True) for remark in remarks(report))
    yield _idle_table(report) if report.pods else Note("No pod holds a GPU that it does not use.")


def _usage_table(report: UsageReport) -> Table:
    # Enough decimals to tell the rows apart, whether the period is a minute or a year.
    total = report.total.charged_gpu_hours
    decimals = 1 if total >= 100 else 2 if total >= 1 else 4

    def figures(row: Row) -> list[str]:
        hours = row.asked_gpu_hours, row.charged_gpu_hours, row.idle_gpu_hours
        shown = ["-" if each is None else f"{each:,.{decimals}f}" for each in hours]
        if row.wait_mean_seconds is None:
            return [*shown, "0", "-", "-", "-"]
        bounds = map(_at_most, (row.wait_median_at_most_seconds, row.wait_p95_at_most_seconds))
        return [*shown, f"{row.pods_started:,}", wait_text(row.wait_mean_seconds), *bounds]

    rows = [[*_names(row, report.by), *figures(row)] for row in report.rows]
    if len(rows) > 1:
        rows.append(["total", *[""] * (len(report.by) - 1), *figures(report.total)])
    header = "Asked", "Charged", "Idle", "Started", "Mean wait", "Median", "P95"
    return Table([*map(str.capitalize, report.by), *header], rows, len(report.by))


def _idle_table(report: IdleReport) -> Table:
    rows = [
        [p.namespace, p.pod, p.type, f"{p.idle_gpus} of {p.gpus}", duration(p.idle_seconds)]
        for p in report.pods
    ]
    return Table(["Namespace", "Pod", "Type", "Idle GPUs", "Idle for"], rows, names=3)


def _names(row: Row, by: Sequence[str]) -> list[str]:
    return [getattr(row, name) for name in by]


def _at_most(bound: float | None) -> str:
    return f"<={wait_text(bound)}" if bound else f">{wait_text(WAIT_BUCKETS[-1])}"
