"""What release cycles remember, so that each looks only at what has changed since the last.

As in kube-scheduler's queue, a class of waiting pods is either active, and a cycle will try it, or
on hold. A held class becomes active when its first pods change, when its delay is over, or when a
cap that it waits for may have room. Such a cap wakes one class at a time, in the order of the line,
and stops when the room is used up. So a pod's end costs the same however many queues wait. A gang
that waits for nodes becomes active when those have places for it.
"""

from collections.abc import Iterator
from functools import cache

from sortedcontainers import SortedKeyList

from webhook.policy.cycle.holds import RANK, Hold, HoldsByCap, Turn
from webhook.policy.model.caps import Cap
from webhook.policy.pending import EquivalenceClass, Rank
from webhook.policy.quota.ledger import Charged, Ended, Snapshot
from webhook.policy.room import placement
from webhook.policy.room.free import Revisions, Room
from webhook.policy.state import State


class Waitlist:
    """At first every class is active. To use it for more than one cycle, call `follow`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._active: SortedKeyList[Turn, Rank] = SortedKeyList(key=RANK)
        self._turns: dict[EquivalenceClass, Turn] = {}
        self._holds: dict[EquivalenceClass, Hold] = {}
        self._waiting, self._blocking = HoldsByCap(), HoldsByCap()
        self._claiming = HoldsByCap()
        self._charged: set[Cap] = set()
        self._for_room: dict[Room, dict[EquivalenceClass, Hold]] = {}
        self._revisions: dict[Room, Revisions] = {}
        self._behind: dict[Hold, dict[EquivalenceClass, None]] = {}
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

    def claims(self, cap: Cap, before: Rank) -> Iterator[Hold]:
        """The gangs that wait for nodes under a strict cap, and are ahead of this place."""
        return (hold for hold in self._claiming.each(cap) if hold.rank < before)

    @property
    def next_delay_ends(self) -> float | None:
        return min(self._delayed.values(), default=None)

    def wake_all(self) -> None:
        for waiting in self._state.pending.classes.values():
            self.wake(waiting)

    def wake_delayed(self, now: float) -> None:
        for waiting in [each for each, until in self._delayed.items() if until <= now]:
            self.wake(waiting)

    def wake_for_room(self) -> None:
        """Wake the classes that wait for nodes, where those have changed and may suffice."""
        before, self._revisions = self._revisions, {room: room.revisions for room in self._for_room}
        while self._charged:  # A gang whose cap has filled meanwhile now waits for that instead.
            available = self._state.ledger.available(cap := self._charged.pop())
            for hold in [each for each in self._claiming.each(cap) if each.claims[cap] > available]:
                self.wake(hold.turn.waiting)
        has_places = cache(placement.has_places)
        for room, holds in list(self._for_room.items()):
            if before[room] == room.revisions:
                continue
            other_nodes = before[room].nodes != room.revisions.nodes
            for hold in list(holds.values()):
                least = hold.room and hold.room.least
                if other_nodes or not least or has_places(room, *least):
                    self.wake(hold.turn.waiting)

    def wake(self, waiting: EquivalenceClass, start: int = 0) -> None:
        """Make a class active, from this position on. If it has no pod there, forget it."""
        self._activate(waiting, start)
        self._pass_on(waiting)

    def hold(self, hold: Hold) -> None:
        self._holds[hold.turn.waiting] = hold
        self._waiting.add(hold, hold.waits_for)
        self._blocking.add(hold, hold.blocks)
        self._claiming.add(hold, hold.claims)
        if hold.room:
            room = hold.room.room
            self._for_room.setdefault(room, {})[hold.turn.waiting] = hold
            self._revisions.setdefault(room, room.revisions)
        if hold.behind:
            self._behind.setdefault(hold.behind, {})[hold.turn.waiting] = None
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
            self._end(hold)
        if start < len(waiting.pods):
            self._turns[waiting] = Turn(waiting, start, waiting.rank(start), waiting.pods[start])
            self._active.add(self._turns[waiting])

    def _end(self, hold: Hold) -> None:
        waiting = hold.turn.waiting
        self._waiting.remove(hold, hold.waits_for)
        self._blocking.remove(hold, hold.blocks)
        self._claiming.remove(hold, hold.claims)
        self._delayed.pop(waiting, None)
        self._woken[waiting] = hold
        if hold.room:
            del self._for_room[room := hold.room.room][waiting]
            if not self._for_room[room]:
                del self._for_room[room]
        if hold.behind in self._behind:
            del self._behind[hold.behind][waiting]
        for later in self._behind.pop(hold, ()):
            self._activate(later, 0)

    def _pass_on(self, waiting: EquivalenceClass) -> None:
        """Offer the caps that a woken class waited for, or blocked, to the classes behind it."""
        if hold := self._woken.pop(waiting, None):
            for cap in *hold.waits_for, *hold.blocks:
                after = self._offers.get(cap, hold.rank)
                self._offers[cap] = after and min(after, hold.rank)

    def _on_ledger(self, event: Charged | Ended) -> None:
        if self._for_room and isinstance(event, Charged):
            self._charged.update(
                cap for cap in event.pod.account.path.caps if cap in self._claiming
            )
        if freed := event.before if isinstance(event, Charged) else event.pod:
            self._offers |= {cap: None for cap in freed.account.path.caps if cap in self._waiting}
