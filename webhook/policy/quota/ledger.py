"""How much of each cap is in use, as running totals. One event loop owns the ledger."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

from webhook.policy.model.caps import Cap, CapKey, QueueId
from webhook.policy.model.quantity import Number
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.podinfo import CHARGED, Phase, PodInfo

K = TypeVar("K", bound=Hashable)
N = TypeVar("N", int, Number)


class Charged(NamedTuple):
    """A pod is now charged. `before` is the same pod if it was charged already, for another sum."""

    pod: PodInfo
    before: PodInfo | None


class Ended(NamedTuple):
    """A pod is no longer charged: it has finished or is gone, or its lift was called off."""

    pod: PodInfo


class Snapshot:
    """The use of every cap, with further pods charged on trial. Dropping it undoes them.

    It is a layer over the totals that it was taken from, so it costs nothing to take, and is good
    until those change.
    """

    def __init__(self, base: "Snapshot | None" = None) -> None:
        self._base = base
        self._charged: dict[CapKey, Number] = {}
        self._uncertain: dict[CapKey, Number] = {}

    def snapshot(self) -> "Snapshot":
        return Snapshot(self)

    def used(self, cap: Cap) -> Number:
        return self._charged.get(cap.key, 0) + (self._base.used(cap) if self._base else 0)

    def uncertain(self, cap: Cap) -> Number:
        """The part of `used` that is freed if unbound pods land on their cheapest assignment."""
        return self._uncertain.get(cap.key, 0) + (self._base.uncertain(cap) if self._base else 0)

    def available(self, cap: Cap) -> Number:
        """What may still be charged to a cap. Every question of room comes here."""
        return cap.limit - self.used(cap)

    def short_of(self, caps: Iterable[Cap], usage: Usage) -> list[Cap]:
        """The caps that this usage adds to, and that have no room for it."""
        return [cap for cap in caps if (need := usage[cap.resource]) and need > self.available(cap)]

    def charge(self, pod: PodInfo, times: int = 1) -> None:
        """A negative number of times takes the charge back."""
        most, least = pod.charge.most, pod.charge.least
        for cap in pod.account.path.caps:
            add(self._charged, cap.key, times * most[cap.resource])
            add(self._uncertain, cap.key, times * (most[cap.resource] - least[cap.resource]))


class Ledger(Snapshot):
    """The real totals, and what waits for each cap. Only the state changes them, by `update`."""

    def __init__(self) -> None:
        super().__init__()
        self.listeners: list[Callable[[Charged | Ended], None]] = []
        self._waiting: dict[CapKey, Number] = {}
        self._depths: dict[QueueId, Number] = {}

    def waiting(self, cap: Cap) -> Number:
        """What the pods in the line would add to a cap."""
        return self._waiting.get(cap.key, 0)

    def snapshot_with_waiting(self, caps: Iterable[Cap]) -> Snapshot:
        """A snapshot in which the pods that wait for these caps are charged too."""
        snapshot = self.snapshot()
        snapshot._charged.update((cap.key, self.waiting(cap)) for cap in caps)
        return snapshot

    def depth(self, queue: QueueId) -> Number:
        """How many pods under a cap the queue holds, running or waiting."""
        return self._depths.get(queue, 0)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        """Take a pod's old record out of the totals, put its new one in, and tell the listeners."""
        if old:
            self._post(old, -1)
        if new:
            self._post(new, 1)
        before = old if old and old.phase in CHARGED else None
        if new and new.phase in CHARGED:
            if not before or (before.account, before.charge) != (new.account, new.charge):
                self._tell(Charged(new, before))
        elif before:
            self._tell(Ended(before))

    def _post(self, pod: PodInfo, sign: int) -> None:
        path = pod.account.path
        if pod.phase in CHARGED:
            self.charge(pod, sign)
        elif pod.phase is Phase.WAITING:
            for cap in path.caps:
                add(self._waiting, cap.key, sign * pod.charge.most[cap.resource])
        if pod.phase not in (Phase.HELD, Phase.LOST) and pod.under_cap:
            for queue in path.queues:
                add(self._depths, queue.id, sign)

    def _tell(self, event: Charged | Ended) -> None:
        for listener in self.listeners:
            listener(event)


def add(totals: dict[K, N], key: K, amount: N) -> None:
    """Add to a running total. One that comes to 0 is dropped, so deleted queues leave nothing."""
    if amount:
        if total := totals.get(key, 0) + amount:
            totals[key] = total
        else:
            del totals[key]
