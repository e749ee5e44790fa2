"""A trace in CSV, as a person writes it or a spreadsheet saves it."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from webhook.errors import InputError
from webhook.policy.model import gputype, keys, spelling
from webhook.policy.model.objects import Container, Metadata, Pod, PodSpec, Resources, Toleration
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.request.styles import kai
from webhook.policy.request.values import read_value
from webhook.simulation.gpus import request as gpu_request
from webhook.simulation.traces import cells
from webhook.simulation.traces.trace import Trace, TracePod, from_zero, with_gang_sizes

T = TypeVar("T")

REQUIRED = ("name", "namespace", "submit", "duration", "gpus")
OPTIONAL = ("gpu_memory", "gpu_type", "cpu", "memory", "gang")
# The header may stand below a title, within so many rows.
HEADER_ROWS = 20

_COLUMNS = {spelling.letters(name): name for name in (*REQUIRED, *OPTIONAL)}
# What the API server's ExtendedResourceToleration would add.
_GPU_TOLERATIONS = tuple(Toleration(key, "Exists") for key in (keys.GPU, f"{keys.GPU}.shared"))


class _Header(NamedTuple):
    delimiter: str
    line: int
    written: list[str]

    @property
    def columns(self) -> list[str | None]:
        """Our name for each of its cells. `GPU Type` is `gpu_type`."""
        return [_COLUMNS.get(spelling.letters(each)) for each in self.written]

    @property
    def missing(self) -> list[str]:
        columns = self.columns
        return [name for name in REQUIRED if name not in columns]


def parse(text: str, source: str) -> Trace:
    header = _find_header(text, source)
    warnings = list(_check_header(header, source))
    columns, pods, kinds = header.columns, [], dict[str, int]()
    for line, row in _rows(text, header.delimiter, source):
        if line <= header.line or row == header.written:  # Joined files repeat their header.
            continue
        try:
            if len(row) > len(columns):
                raise Invalid(
                    f"the row has {len(row)} cells, and the header {len(columns)}. "
                    f"Put quotes around a value that holds {quote(header.delimiter)}."
                )
            values = {name: cell for name, cell in zip(columns, row, strict=False) if name and cell}
            traced, kind = _Row(values, header.delimiter).traced()
            if (first := next(iter(kinds), kind)) != kind:
                raise Invalid(f"submit is {kind}, but on line {kinds[first]} it is {first}.")
        except Invalid as error:
            raise InputError(f"{source}:{line}: {error}") from None
        kinds.setdefault(kind, line)
        pods.append(traced)
    if not pods:
        raise InputError(f"{source}:{header.line}: no pod follows the header")
    return Trace(with_gang_sizes(pods if cells.SECONDS in kinds else from_zero(pods)), warnings)


def _rows(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    lines = io.StringIO(text.replace("\ufeff", ""), newline="")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}:{line}: not CSV: {error}. Is a quote left open?") from None


def _find_header(text: str, source: str) -> _Header:
    """The row that has most of the columns, with the delimiter that gives it those."""
    found = []
    for delimiter in ",;\t|":
        with suppress(InputError):  # With the right delimiter, the error comes again.
            for line, row in islice(_rows(text, delimiter, source), HEADER_ROWS):
                found.append(_Header(delimiter, line, row))
    header = min(found, key=lambda each: len(each.missing), default=None)
    if header is None or len(header.missing) == len(REQUIRED):
        raise InputError(
            f"{source}:1: not a trace: it has neither a header with the columns "
            f"{', '.join(REQUIRED)}, nor a line that the leader logs as a pod ends"
        )
    return header


def _check_header(header: _Header, source: str) -> Iterator[str]:
    """Raises InputError, or gives the warnings."""
    where, columns = f"{source}:{header.line}", header.columns
    absent = [name for name in _COLUMNS.values() if name not in columns]
    others = [each for each, name in zip(header.written, columns, strict=True) if each and not name]
    for written in others:
        if meant := spelling.misspelt(written, absent, 0.8):
            raise InputError(f"{where}: unknown column {quote(written)}. Did you mean {meant}?")
    if header.missing:
        raise InputError(f"{where}: the header has no column {', '.join(header.missing)}")
    if twice := [name for name in _COLUMNS.values() if columns.count(name) > 1]:
        raise InputError(f"{where}: the header has the column {twice[0]} twice")
    if others:
        yield f"{where}: these columns are not read: {', '.join(map(quote, others[:10]))}"


class _Row(NamedTuple):
    """The cells that are not empty, by column. The methods raise Invalid."""

    values: dict[str, str]
    delimiter: str

    def traced(self) -> tuple[TracePod, str]:
        """And in which way its time is written."""
        for column in REQUIRED:
            if column not in self.values and not (column == "gpus" and "gpu_memory" in self.values):
                first = next(iter(self.values.values()), "")
                raise Invalid(f"{column} is empty in the row that starts with {quote(first)}.")
        submit, kind = self._read("submit", cells.moment)
        return TracePod(self._pod(), submit, self._read("duration", cells.duration)), kind

    def _read(self, column: str, read: Callable[[str], T]) -> T:
        return read_value(
            column, self.values[column], lambda text: read(cells.with_point(text, self.delimiter))
        )

    def _pod(self) -> Pod:
        values = self.values
        limits, annotations = self._gpus()
        readers = {"cpu": cells.cpu, "memory": cells.memory}
        requests = {name: self._read(name, readers[name]) for name in readers if name in values}
        if "gpu_type" in values:
            read_value("gpu_type", values["gpu_type"], gputype.parse_list)
            annotations[keys.GPU_TYPE] = values["gpu_type"]
        # It stands for a Job's pod, which may borrow, and is created again if it is evicted.
        annotations[keys.PREEMPTIBLE] = "true"
        labels = {keys.GANG: values["gang"]} if "gang" in values else {}
        name, namespace = values["name"], cells.namespace(values["namespace"])
        container = Container("main", Resources(requests, limits))
        pod = Pod(
            Metadata(name, namespace=namespace, labels=labels, annotations=annotations),
            PodSpec((container,), tolerations=_GPU_TOLERATIONS),
        )
        gpu_request(pod)  # To name the line of a malformed gpu_memory.
        return pod

    def _gpus(self) -> tuple[dict[str, str], dict[str, str]]:
        """The limits and the annotations that ask for them."""
        gpus = self._read("gpus", cells.gpus) if "gpus" in self.values else "0"
        is_fraction = not gpus.isdigit()
        if "gpu_memory" not in self.values:
            if is_fraction:
                return {}, {kai.FRACTION: gpus}
            return {keys.GPU: gpus} if int(gpus) else {}, {}
        if is_fraction:
            raise Invalid("gpus is a fraction, and gpu_memory is set too. Keep one of them.")
        devices = {kai.DEVICES: gpus} if int(gpus) > 1 else {}
        return {}, {kai.MEMORY: self._read("gpu_memory", str), **devices}
