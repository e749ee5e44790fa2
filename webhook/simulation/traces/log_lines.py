"""The line that the leader logs as a GPU pod ends, and a log of such lines as a trace."""

import re
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook.errors import InputError
from webhook.policy.model.objects import Pod
from webhook.simulation.traces.trace import (
    MAX_DURATION,
    Trace,
    TracePod,
    from_zero,
    with_gang_sizes,
)

MESSAGE = "pod ended"
VERSION = 1
# Within a JSON string the quotes would be escaped, so no user's text can look like this.
MARK = re.compile(rf'"message"\s*:\s*"{MESSAGE}"')

_Time = Annotated[datetime, Meta(tz=True)]


class PodEnded(Struct, frozen=True):
    time: _Time
    level: str
    message: str
    v: int
    namespace: Annotated[str, Meta(min_length=1)]
    name: str
    uid: str
    queue: str
    submit: _Time
    # The seconds for which it had a node. None if it never had one.
    duration: Annotated[float, Meta(ge=0, le=MAX_DURATION)] | None
    node: str | None
    charged: float | None
    # What a replay submits in its place.
    pod: Pod


class _Versioned(Struct):
    v: int


def parse(text: str, source: str) -> Trace:
    """Other lines are skipped, and so is what `kubectl logs` puts in front of a line."""
    by_uid: dict[str, PodEnded] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if MARK.search(line):
            ended = _decode(line[max(0, line.find("{")) :], f"{source}:{number}")
            by_uid.setdefault(ended.uid, ended)  # A new leader repeats the last lines.
    if not by_uid:
        raise InputError(
            f'{source}: no line has "message":"{MESSAGE}". Only the leader logs those, and with '
            "a selector, `kubectl logs` gives only the last 10 lines unless it has --tail=-1."
        )
    # The log is in the order of their ends. The line at the gate goes by creation, then by name.
    in_order = sorted(by_uid.values(), key=lambda each: (each.submit, each.name, each.namespace))
    return Trace(with_gang_sizes(from_zero([_traced(each) for each in in_order])))


def _decode(text: str, where: str) -> PodEnded:
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).v) == VERSION:
            return msgspec.json.decode(text, type=PodEnded)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: the line is cut off or changed: {error}") from None
    raise InputError(f"{where}: the line is of version {version}. Use a newer gpugate to read it.")


def _traced(ended: PodEnded) -> TracePod:
    meta = replace(ended.pod.metadata, name=ended.name, namespace=ended.namespace)
    deleted = max(ended.submit, ended.time).timestamp() if ended.duration is None else None
    # No leader writes these, and the replay alone decides where and when a pod runs.
    pod = Pod(meta, replace(ended.pod.spec, node_name="", scheduling_gates=(), resource_claims=()))
    return TracePod(pod, ended.submit.timestamp(), ended.duration, deleted)
