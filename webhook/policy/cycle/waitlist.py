"""What release cycles remember, so that each looks only at what has changed since the last.

As in kube-scheduler's queue, a class of waiting pods is either active, and a cycle will try it, or
on hold. A held class becomes active when its first pods change, when its delay is over, or when a
cap that it waits for may have room. Such a cap wakes one class at a time, in the order of the line,
and stops when the room is used up. So a pod's end costs the same however many queues wait.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from sortedcontainers import SortedKeyList

from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import Refusal
from webhook.policy.pending import EquivalenceClass, Rank
from webhook.policy.quota.ledger import Charged, Ended, Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State

_RANK = attrgetter("rank")


class Turn(NamedTuple):
    """A batch for the cycle to try: the pods of a class from position `start` on."""

    waiting: EquivalenceClass
    start: int
    rank: Rank
    head: PodInfo


@dataclass(eq=False, frozen=True, slots=True)
class Hold:
    """Why a class's next pods cannot go, and what is to wake them."""

    turn: Turn
    # None if they wait only for a moment to pass, or for a cluster to answer.
    reason: Refusal | None = None
    # Each cap that they wait for, and the least room in it that could be enough.
    waits_for: Mapping[Cap, Number] = field(default_factory=dict)
    # Each strict cap, and their need. While it has less room than that, no later pod may add to it.
    blocks: Mapping[Cap, Number] = field(default_factory=dict)
    until: float | None = None

    @property
    def rank(self) -> Rank:
        return self.turn.rank


class _HoldsByCap:
    """Holds by cap and amount, so that the first with a suitable amount is found with no search."""

    def __init__(self) -> None:
        self._holds: dict[CapKey, dict[Number, list[Hold]]] = {}

    def __contains__(self, cap: Cap) -> bool:
        return cap.key in self._holds

    def add(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            insort(self._holds.setdefault(cap.key, {}).setdefault(amount, []), hold, key=_RANK)

    def remove(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            by_amount = self._holds[cap.key]
            holds = by_amount[amount]
            del holds[holds.index(hold, bisect_left(holds, hold.rank, key=_RANK))]
            if not holds:
                del by_amount[amount]
            if not by_amount:
                del self._holds[cap.key]

    def first(self, cap: Cap, suits: Callable[[Number], bool], after: Rank | None) -> Hold | None:
        firsts = [
            holds[at]
            for amount, holds in self._holds.get(cap.key, {}).items()
            if suits(amount)
            if (at := bisect_right(holds, after, key=_RANK) if after else 0) < len(holds)
        ]
        return min(firsts, key=_RANK, default=None)


class Waitlist:
    """At first every class is active. To use it for more than one cycle, call `follow`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._active: SortedKeyList[Turn, Rank] = SortedKeyList(key=_RANK)
        self._turns: dict[EquivalenceClass, Turn] = {}
        self._holds: dict[EquivalenceClass, Hold] = {}
        self._waiting, self._blocking = _HoldsByCap(), _HoldsByCap()
        self._delayed: dict[EquivalenceClass, float] = {}
        # The last hold of each class that a cap has woken, until the class has had its turn.
        self._woken: dict[EquivalenceClass, Hold] = {}
        # Caps that may have room, each with the place in line after which to offer it.
        self._offers: dict[Cap, Rank | None] = {}
        self.wake_all()

    def follow(self) -> None:
        """From now on, changes to the state wake the classes that they concern."""
        self._state.pending.listeners.append(self.wake)
        self._state.ledger.listeners.append(self._on_ledger)

    def unfollow(self) -> None:
        self._state.pending.listeners.remove(self.wake)
        self._state.ledger.listeners.remove(self._on_ledger)

    def hold_of(self, waiting: EquivalenceClass) -> Hold | None:
        return self._holds.get(waiting)

    def blocker(self, cap: Cap, usage: Snapshot, before: Rank | None = None) -> Hold | None:
        """The head of a strict cap's line, if it has no room and is ahead of this place."""
        if cap not in self._blocking:
            return None
        room = usage.available(cap)
        first = self._blocking.first(cap, lambda need: need > room, None)
        return first if first and (before is None or first.rank < before) else None

    @property
    def next_delay_ends(self) -> float | None:
        return min(self._delayed.values(), default=None)

    def wake_all(self) -> None:
        for waiting in self._state.pending.classes.values():
            self.wake(waiting)

    def wake_delayed(self, now: float) -> None:
        for waiting in [each for each, until in self._delayed.items() if until <= now]:
            self.wake(waiting)

    def wake(self, waiting: EquivalenceClass, start: int = 0) -> None:
        """Make a class active, from this position on. If it has no pod there, forget it."""
        self._activate(waiting, start)
        self._pass_on(waiting)

    def hold(self, hold: Hold) -> None:
        self._holds[hold.turn.waiting] = hold
        self._waiting.add(hold, hold.waits_for)
        self._blocking.add(hold, hold.blocks)
        if hold.until is not None:
            self._delayed[hold.turn.waiting] = hold.until

    def next_turn(self, usage: Snapshot) -> Turn | None:
        """The first active class in the line. The caller must `hold` it or `wake` it again."""
        while self._offers:
            self._offer(*self._offers.popitem(), usage)
        if not self._active:
            return None
        turn = self._active.pop(0)
        del self._turns[turn.waiting]
        self._pass_on(turn.waiting)
        return turn

    def _offer(self, cap: Cap, after: Rank | None, usage: Snapshot) -> None:
        """Wake the first class for which a cap now has room, unless an earlier one blocks it."""
        room = usage.available(cap)
        first = self._waiting.first(cap, lambda least: least <= room, after)
        if first and not self.blocker(cap, usage, first.rank):
            self._activate(first.turn.waiting, 0)

    def _activate(self, waiting: EquivalenceClass, start: int) -> None:
        if turn := self._turns.pop(waiting, None):
            self._active.remove(turn)
        if hold := self._holds.pop(waiting, None):
            self._waiting.remove(hold, hold.waits_for)
            self._blocking.remove(hold, hold.blocks)
            self._delayed.pop(waiting, None)
            self._woken[waiting] = hold
        if start < len(waiting.pods):
            self._turns[waiting] = Turn(waiting, start, waiting.rank(start), waiting.pods[start])
            self._active.add(self._turns[waiting])

    def _pass_on(self, waiting: EquivalenceClass) -> None:
        """Offer the caps that a woken class waited for, or blocked, to the classes behind it."""
        if hold := self._woken.pop(waiting, None):
            for cap in *hold.waits_for, *hold.blocks:
                after = self._offers.get(cap, hold.rank)
                self._offers[cap] = after and min(after, hold.rank)

    def _on_ledger(self, event: Charged | Ended) -> None:
        if freed := event.before if isinstance(event, Charged) else event.pod:
            self._offers |= {cap: None for cap in freed.account.path.caps if cap in self._waiting}
