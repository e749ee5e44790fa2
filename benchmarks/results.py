"""What a part has measured, and the file in which the parts' figures gather."""

import platform
from pathlib import Path

import msgspec

from benchmarks import machine

FILE = Path(__file__).with_name("results.json")


class Invalid(Exception):
    """A run whose figures would mean nothing."""


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Figure(msgspec.Struct, frozen=True):
    """The goal is an upper bound: on the ratio if there is a base, else on the value."""

    what: str
    value: float
    unit: str
    against: str = ""
    base: float | None = None
    goal: float | None = None

    def cells(self) -> tuple[str, ...]:
        judged = self.value / self.base if self.base else self.value
        unit = "x" if self.base else self.unit
        missed = self.goal is not None and judged > self.goal
        return (
            self.what,
            f"{number(self.value)} {self.unit}",
            f"{self.against}: {number(self.base)} {self.unit}" if self.base else "",
            f"{number(judged)} x" if self.base else "",
            f"{self.goal:g} {unit}: {'missed' if missed else 'met'}"
            if self.goal is not None
            else "",
        )


class Outcome(msgspec.Struct, frozen=True):
    title: str
    figures: list[Figure]
    # For the plot: each server's CPU by number of nodes.
    curves: dict[str, dict[int, float]] = {}
    curves_title: str = ""
    machine: str = f"{machine.description()}, Python {platform.python_version()}"

    def table(self) -> str:
        """Markdown, aligned so that it also reads well in a terminal."""
        rows = [(self.title, "Measured", "Against", "Ratio", "Goal, at most")]
        for i, figure in enumerate(self.figures):
            repeated = i and figure.what == self.figures[i - 1].what
            rows.append(("", "", *figure.cells()[2:]) if repeated else figure.cells())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, tuple("-" * width for width in widths))
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def read(file: Path) -> dict[str, Outcome]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, Outcome])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise Invalid(f"{file} holds no results: {error}. Delete it, or name another.") from None


def merge(file: Path, part: str, outcome: Outcome) -> None:
    file.write_bytes(msgspec.json.format(msgspec.json.encode(read(file) | {part: outcome})))
