"""Draws the plots as SVG. Their legends are left to the page, which can wrap long names."""

import io
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpugate.html.blocks import Use, UsePlot, WaitsPlot, wait_text
from gpugate.terminal import plain

Floats = NDArray[np.float64]

# Okabe and Ito's palette, which stays distinct to the colour-blind, and one more.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288")
OTHER_COLOUR, GAP_COLOUR = "#999999", "#f6dede"
WAIT_COLOURS = ("#08519c", "#4292c6", "#9ecae1")
MOST_STEPS = 750
MOST_WAITING_QUEUES = 15
LONGEST_NAME = 36
WIDTH_INCHES = 11
DAY = 86400


class Drawing(NamedTuple):
    svg: str
    legend: list[tuple[str, str]]


def draw(plot: UsePlot | WaitsPlot) -> Drawing:
    style = {
        "svg.fonttype": "none",  # Names stay text, which the browser sets in its own fonts.
        "svg.hashsalt": "gpugate",  # The same report gives the same file.
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e4e4e4",
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(style)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from|.*does not support .* natively")
        return _use(plot) if isinstance(plot, UsePlot) else _waits(plot)


def _use(plot: UsePlot) -> Drawing:
    """Stack the queues that use most, from the bottom up, and put the rest on top as one."""
    totals: Counter[str] = Counter()
    for use in plot.panels:
        lengths = np.diff(use.times)
        totals.update({queue: lengths @ values for queue, values in use.by_queue.items()})
    queues = sorted(totals, key=lambda queue: (-totals[queue], queue))
    layers = [(queue, colour, [queue]) for queue, colour in zip(queues, COLOURS, strict=False)]
    if rest := queues[len(layers) :]:
        layers.append((rest[0] if len(rest) == 1 else f"other ({len(rest):,})", OTHER_COLOUR, rest))

    end = max((use.times[-1] for use in plot.panels if len(use.times)), default=0)
    unit, size = ("UTC", DAY) if plot.dates else _unit(end)  # Matplotlib counts dates in days.
    figure, panels = _panels([use.title for use in plot.panels], 3.8)
    for axes, use in zip(panels, plot.panels, strict=True):
        _stack(axes, use, [(colour, members) for _, colour, members in layers], size)
        axes.set_xlabel(unit)
        axes.margins(x=0)
        axes.grid(axis="y")
    panels[0].set_ylabel("GPUs")
    panels[0].set_ylim(bottom=0)
    if plot.dates:
        ticks = AutoDateLocator(UTC, minticks=3, maxticks=12 // len(panels))  # type: ignore[no-untyped-call]
        panels[0].xaxis.set_major_locator(ticks)
        panels[0].xaxis.set_major_formatter(ConciseDateFormatter(ticks, UTC))  # type: ignore[no-untyped-call]
    legend = [(name, colour) for name, colour, _ in layers]
    if any(use.gaps for use in plot.panels):
        legend.append(("no data", GAP_COLOUR))
    return Drawing(_svg(figure), legend)


def _stack(axes: Axes, use: Use, layers: list[tuple[str, list[str]]], size: float) -> None:
    times = np.asarray(use.times, dtype=float)
    if len(times) > 1:
        top = np.zeros(len(times) - 1)
        for colour, queues in layers:
            bottom = top
            top = sum((np.asarray(use.by_queue[q]) for q in queues if q in use.by_queue), bottom)
            edges, lower = _thinned(times, bottom)
            _, upper = _thinned(times, top)
            axes.stairs(upper, edges / size, baseline=lower, fill=True, color=colour, linewidth=0)
        axes.update_datalim([(times[0] / size, 0), (times[-1] / size, 1)])
        axes.autoscale_view()
    for start, end in use.gaps:
        axes.axvspan(start / size, end / size, color=GAP_COLOUR, linewidth=0, zorder=0)
    if use.capacity is not None:
        axes.axhline(use.capacity, color="#222222", linestyle="--", linewidth=1)
        where = axes.get_yaxis_transform()
        axes.text(1, use.capacity, "capacity", transform=where, ha="right", va="bottom")


def _thinned(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """At most MOST_STEPS steps, with the same area under them."""
    if len(values) <= MOST_STEPS or times[0] == times[-1]:
        return times, values
    edges = np.linspace(times[0], times[-1], MOST_STEPS + 1)
    area = np.concatenate(([0], np.cumsum(values * np.diff(times))))
    return edges, np.diff(np.interp(edges, times, area)) / np.diff(edges)


def _waits(plot: WaitsPlot) -> Drawing:
    """A group of bars for each of the queues that wait longest."""
    longest: dict[str, float] = {}
    for waits in plot.panels:
        for queue, values in waits.by_queue.items():
            longest[queue] = max(longest.get(queue, 0), 0, *filter(math.isfinite, values))
    queues = sorted(longest, key=lambda queue: (-longest[queue], queue))[:MOST_WAITING_QUEUES]
    legend = list(zip(plot.measures, WAIT_COLOURS, strict=False))

    unit, size = _unit(max(longest.values(), default=0))
    figure, panels = _panels([waits.title for waits in plot.panels], 1.2 + 0.5 * len(queues))
    thickness = 0.75 / len(legend)
    for axes, waits in zip(panels, plot.panels, strict=True):
        for i, (_, colour) in enumerate(legend):
            places = np.arange(len(queues)) + thickness * (i - (len(legend) - 1) / 2)
            seconds = [waits.by_queue[q][i] if q in waits.by_queue else math.inf for q in queues]
            lengths = [each / size if math.isfinite(each) else 0 for each in seconds]
            labels = [wait_text(each) if math.isfinite(each) else "-" for each in seconds]
            bars = axes.barh(places, lengths, thickness, color=colour)
            axes.bar_label(bars, labels, padding=3, fontsize=8, color="#555555")
        axes.set_xlabel(unit)
        axes.grid(axis="x")
        axes.tick_params(axis="y", length=0)
    panels[0].set_yticks(range(len(queues)), [_short(queue) for queue in queues])
    panels[0].set_xlim(0, 1.08 * max([1, *longest.values()]) / size)
    panels[0].invert_yaxis()
    if len(longest) > len(queues):
        panels[0].set_ylabel(f"the {len(queues)} of {len(longest):,} that wait longest")
    return Drawing(_svg(figure), legend)


def _panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    panels = list(figure.subplots(1, len(titles), sharex=True, sharey=True, squeeze=False)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(_short(title), loc="left", fontweight="bold", fontsize=11)
    return figure, panels


def _unit(seconds: float) -> tuple[str, float]:
    """The unit for an axis that reaches this far, and its size in seconds."""
    units = ("days", DAY), ("hours", 3600), ("minutes", 60)
    return next(((unit, size) for unit, size in units if seconds >= 3 * size), ("seconds", 1))


def _short(name: str) -> str:
    name, half = plain(name), LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _svg(figure: Figure) -> str:
    """The `svg` element alone, without the XML prologue or metadata."""
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = out.getvalue()
    return text[text.index("<svg") :]
