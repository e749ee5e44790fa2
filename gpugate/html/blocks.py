"""What a page is made of. Every string here is text, never markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Table:
    """The first `names` columns are set to the left, and the rest, the figures, to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1


@dataclass(frozen=True)
class Use:
    """GPUs in use over time: value `i` of a queue holds from `times[i]` to `times[i + 1]`."""

    title: str
    times: Sequence[float]
    by_queue: Mapping[str, Sequence[float]]
    capacity: float | None = None
    gaps: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class UsePlot:
    """Panels side by side, with the same scales and colours.

    Times are seconds: since 1970 with `dates`, else since the start of a run.
    """

    panels: Sequence[Use]
    dates: bool = False


@dataclass(frozen=True)
class Waits:
    """Each queue's waits in seconds, one for each of the plot's `measures`. Infinite: not known."""

    title: str
    by_queue: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class WaitsPlot:
    """Panels side by side, with the same scale and queues."""

    panels: Sequence[Waits]
    measures: Sequence[str] = ("median", "95th percentile", "longest")


Block = Heading | Note | Table | UsePlot | WaitsPlot


def wait_text(seconds: float) -> str:
    """Such as `45s` or `2.5h`."""
    units = ("d", 86400), ("h", 3600), ("m", 60)
    unit, size = next(((unit, size) for unit, size in units if seconds >= size), ("s", 1))
    return f"{round(seconds / size, 1):g}{unit}"
