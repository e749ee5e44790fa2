"""Prints a report as JSON or as text. Text is coloured and wrapped only on a terminal."""

import math
import os
import sys
from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.text import Text

from gpugate.options import echo_json
from gpugate.terminal import plain
from webhook.policy.query import Report

Line = Text


def line(*parts: str | Text | tuple[str, str]) -> Line:
    """Join words, or pairs of words and a style. Nothing in them is markup or a control code."""
    made = Text()
    for part in parts:
        if isinstance(part, Text):
            made.append_text(part)
        elif isinstance(part, str):
            made.append(plain(part))
        else:
            made.append(plain(part[0]), part[1])
    return made


def table(rows: Sequence[Sequence[str | Text]], indent: str = "", wrap: bool = False) -> list[Line]:
    """Columns as wide as their widest cell. `wrap` folds the last to fit a terminal."""
    cells = [[line(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        for i, cell in enumerate(row[:-1]):
            widths[i] = max(widths.get(i, 0), cell.cell_len)
    if wrap and (spare := width() - len(indent) - sum(widths.values()) - 2 * len(widths)) >= 30:
        cells = [
            [*([Text()] * (len(row) - 1) if i else row[:-1]), part]
            for row in cells
            for i, part in enumerate(row[-1].wrap(console(), spare))
        ]
    lines = []
    for row in cells:
        made = line(indent)
        for i, cell in enumerate(row):
            made.append_text(cell).append(" " * (widths.get(i, 0) + 2 - cell.cell_len))
        made.rstrip()
        lines.append(made)
    return lines


def width() -> int:
    """The terminal's width in columns; unlimited in a pipe."""
    return console().width if sys.stdout.isatty() else sys.maxsize


def fits(lines: Iterable[Line]) -> bool:
    return max((each.cell_len for each in lines), default=0) <= width()


def header(*names: str) -> list[Text]:
    return [line((name, "bold")) for name in names]


def glyphs(fancy: str, ascii_only: str) -> str:
    try:
        fancy.encode(sys.stdout.encoding or "ascii")
    except UnicodeError:
        return ascii_only
    return fancy


def bar(used: float, limit: float, size: int = 20) -> Line:
    """A bar of usage, rounded so that it is empty only at 0 and full only at the limit."""
    if used >= limit:
        filled, colour = size, "red"
    else:
        filled = min(size - 1, math.ceil(size * used / limit))
        colour = "yellow" if used >= 0.8 * limit else "green"
    full, empty = glyphs("█ ░", "# .").split()
    return line((full * filled, colour), (empty * (size - filled), "dim"))


def notes(texts: Iterable[str]) -> list[Line]:
    return [line(("note: ", "yellow"), text) for text in texts]


def console() -> Console:
    # Rich's own handling of NO_COLOR would keep bold and dim.
    return Console(color_system=None if os.environ.get("NO_COLOR") else "auto")


def write(lines: Iterable[Line]) -> None:
    out = console()
    text = Text("\n").join(lines)
    text.plain = text.plain.encode(out.encoding, "replace").decode(out.encoding)
    with out.capture() as captured:
        out.print(text, soft_wrap=not sys.stdout.isatty())
    # Click, unlike Rich, leaves a closed pipe to the caller, which may be inside a task.
    click.echo(captured.get(), nl=False, color=True)


def show(output: str, report: Report, lines: Iterable[Line]) -> None:
    if output == "json":
        echo_json(report)
    else:
        write(lines)
