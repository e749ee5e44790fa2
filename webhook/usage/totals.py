"""GPUs, GPU-seconds and waits for each queue, namespace and type.

Every replica counts from its own watch, whether or not it leads, so a change of leader changes
nothing. Each also counts the seconds for which it has counted. `gpugate usage` divides by those,
so that time which two replicas saw counts once.
"""

from bisect import bisect_left
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from webhook.clock import Clock, age
from webhook.policy.model.quantity import Number
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State
from webhook.usage.holdings import holdings, holds_gpus

# The upper bounds of the buckets of waits, in seconds.
WAIT_BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 48 * 3600)
# A total without pods is kept this long, so that Prometheus sees its last value and a daily job
# continues its series. Only so many are kept, for clusters that make a namespace for each job.
UNUSED_SECONDS = 86400
MAX_UNUSED = 1000


class Key(NamedTuple):
    queue: str
    namespace: str
    type: str


@dataclass(slots=True)
class Integral:
    """A number of GPUs, and its sum over time."""

    gpus: Number = 0
    _seconds: float = 0
    _changed_at: float = 0

    def add(self, gpus: Number, now: float) -> None:
        self._seconds, self._changed_at = self.gpu_seconds(now), now
        self.gpus += gpus

    def gpu_seconds(self, now: float) -> float:
        return self._seconds + float(self.gpus) * (now - self._changed_at)


@dataclass(slots=True)
class Total:
    asked: Integral = field(default_factory=Integral)
    charged: Integral = field(default_factory=Integral)
    # How many pods' waits fell in each bucket, and beyond the last.
    waits: list[int] = field(default_factory=lambda: [0] * (len(WAIT_BUCKETS) + 1))
    waited_seconds: float = 0


class Usage:
    def __init__(self, state: State, clock: Clock) -> None:
        self.totals: dict[Key, Total] = {}
        self._clock = clock
        # Since when each total has had no pod, the oldest first.
        self._unused: OrderedDict[Key, float] = OrderedDict()
        self._counted = 0.0
        self._counting_since: float | None = None
        for pod in state.pods.by_uid.values():
            self._on_change(None, pod)
        state.listeners.append(self._on_change)

    @property
    def counted_seconds(self) -> float:
        """The time by which GPU-seconds grow. It stands still while the replica is not ready."""
        since = self._counting_since
        return self._counted + (0 if since is None else self._clock.monotonic() - since)

    def set_ready(self, ready: bool) -> None:
        """A cache that is loading or stale must not be counted from."""
        self._counted = self.counted_seconds
        self._counting_since = self._clock.monotonic() if ready else None

    def drop_unused(self) -> None:
        oldest_kept = self._clock.monotonic() - UNUSED_SECONDS
        while self._unused:
            key, since = next(iter(self._unused.items()))
            if since >= oldest_kept and len(self._unused) <= MAX_UNUSED:
                return
            del self._unused[key], self.totals[key]

    def _on_change(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if new and holds_gpus(new):
            totals = self._post(new, 1)
            # A pod that was first seen with its node has not waited, or not before our eyes.
            if old and not old.node and self._counting_since is not None:
                _count_wait(totals[0], new)
        if old and holds_gpus(old):
            self._post(old, -1)
            self.drop_unused()

    def _post(self, pod: PodInfo, sign: int) -> list[Total]:
        now, changed = self.counted_seconds, []
        for holding in holdings(pod):
            key = Key(str(pod.account.path.queue.id), pod.namespace, holding.type)
            if (total := self.totals.get(key)) is None:
                total = self.totals[key] = Total()
            total.asked.add(sign * holding.asked, now)
            total.charged.add(sign * holding.charged, now)
            self._unused.pop(key, None)
            if not total.charged.gpus:
                self._unused[key] = self._clock.monotonic()
            changed.append(total)
        return changed


def _count_wait(total: Total, pod: PodInfo) -> None:
    """From its creation to its binding, by the API server's timestamps: alike on all replicas."""
    with suppress(ValueError):
        wait = age(pod.created, datetime.fromisoformat(pod.started).timestamp()) or 0
        total.waits[bisect_left(WAIT_BUCKETS, wait)] += 1
        total.waited_seconds += wait
