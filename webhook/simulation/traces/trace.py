"""A trace: pods, when each was submitted, and how long each runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from webhook.policy.model import keys, quantity
from webhook.policy.model.objects import Pod

# About 30 years. With it, every simulated time can still be written as a timestamp.
MAX_DURATION = 10**9


class TracePod(Struct, frozen=True):
    """Times are seconds."""

    # As its author wrote it, before any webhook.
    pod: Pod
    submit: float
    # None if that is not known. It then runs until it is deleted, or for good.
    duration: float | None
    deleted: float | None = None

    @property
    def gang(self) -> tuple[str, str] | None:
        meta = self.pod.metadata
        return (meta.namespace, name) if (name := meta.labels.get(keys.GANG)) else None


class Trace(NamedTuple):
    pods: Sequence[TracePod]
    warnings: Sequence[str] = ()


def from_zero(pods: Sequence[TracePod]) -> list[TracePod]:
    """Count the times from the whole second in which the first pod was submitted."""
    zero = min(each.submit for each in pods) // 1
    return [
        replace(each, submit=round(each.submit - zero, 6), deleted=_less(each.deleted, zero))
        for each in pods
    ]


def _less(time: float | None, zero: float) -> float | None:
    return None if time is None else time - zero


def with_gang_sizes(pods: Sequence[TracePod]) -> list[TracePod]:
    """Make no gang wait for more members than the trace has.

    A CSV file gives no size, and the log lacks the members that have no GPU or still run.
    """
    members = Counter(each.gang for each in pods)
    return [_sized(each, members[each.gang]) if each.gang else each for each in pods]


def _sized(traced: TracePod, members: int) -> TracePod:
    meta = traced.pod.metadata
    size = min(members, quantity.label_number(meta.annotations.get(keys.GANG_SIZE)) or members)
    meta = replace(meta, annotations=meta.annotations | {keys.GANG_SIZE: str(size)})
    return replace(traced, pod=replace(traced.pod, metadata=meta))


def namespaces(pods: Iterable[TracePod]) -> set[str]:
    return {each.pod.metadata.namespace for each in pods}
