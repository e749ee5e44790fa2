"""What release cycles remember, so that each looks only at what has changed since the last.

As in kube-scheduler's queue, a class of waiting pods is either active, and a cycle will try it, or
on hold. A held class becomes active when its first pods change, when its delay is over, or when a
cap that it waits for may have room. Such a cap wakes one class at a time, in the order of the line,
and stops when the room is used up. So a pod's end costs the same however many queues wait. A gang
that waits for nodes becomes active when those have places for it.
"""

from collections.abc import Iterator
from functools import cache

from webhook.policy.cycle.holds import Hold, HoldsByCap
from webhook.policy.cycle.order import Line, Order, Place, is_ahead, outranks_above, shares_in_line
from webhook.policy.cycle.turns import Turn, turn_of
from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.ledger import Charged, Ended, Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.room import placement
from webhook.policy.room.free import Revisions, Room
from webhook.policy.state import State


class Waitlist:
    """At first every class is active. To use it for more than one cycle, call `follow`."""

    def __init__(self, state: State) -> None:
        self._state, self._order = state, Order(state.ledger)
        self._active: Line[EquivalenceClass] = Line(self._order)
        # Active classes that have yet to be put in order, each with its next position.
        self._unsorted: dict[EquivalenceClass, int] = {}
        self._holds: dict[EquivalenceClass, Hold] = {}
        self._waiting, self._guaranteed = HoldsByCap(self._order), HoldsByCap(self._order)
        self._blocking, self._claiming = HoldsByCap(self._order), HoldsByCap(self._order)
        self._own_share = HoldsByCap(self._order)
        # The held classes with a record of victims. It counts only while they may reclaim.
        self._on_record: dict[EquivalenceClass, Turn] = {}
        # The holds and the lifts of the present cycle. No cap wakes a class twice in one.
        self._new_holds: dict[Hold, None] = {}
        self._chosen: list[PodInfo] = []
        # The caps that gangs claim, and whose use has grown, or whose order has changed.
        self._charged: set[Cap] = set()
        self._reordered: dict[CapKey, Cap] = {}
        self._for_room: dict[Room, dict[EquivalenceClass, Hold]] = {}
        self._revisions: dict[Room, Revisions] = {}
        # The caps of `all` that classes wait for.
        self._following_nodes: dict[CapKey, Cap] = {}
        self._behind: dict[Hold, dict[EquivalenceClass, None]] = {}
        self._delayed: dict[EquivalenceClass, float] = {}
        # The last hold of each class that a cap has woken, until the class has had its turn.
        self._woken: dict[EquivalenceClass, Hold] = {}
        # Caps that may have room.
        self._offers: dict[CapKey, Cap] = {}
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

    def blocker(self, cap: Cap, usage: Snapshot, before: Turn | None = None) -> Place[Hold] | None:
        """The head of a strict cap's line, if it has no room and is ahead of this turn."""
        if cap not in self._blocking:
            return None
        room = max(0, usage.unreserved(cap))
        first = self._blocking.first(cap, lambda need: need > room, usage)
        if first and before and cap.shares:
            # A small pod can be ahead of the first of all, and yet behind its own queue's first.
            own = Place(None, before, cap.shares)
            found = self._blocking.in_own_queue(own, cap, lambda _: True, usage)
            if not (found and is_ahead(first, found, usage)):
                found = self._blocking.in_own_queue(own, cap, lambda need: need > room, usage)
            if found:
                return found
        if first and before and not is_ahead(first, Place(None, before, cap.shares), usage):
            return None
        return first

    def claims(self, cap: Cap, usage: Snapshot, before: Turn) -> Iterator[Hold]:
        """The gangs that wait for nodes under a strict cap, and are ahead of this turn."""
        own = Place(None, before, cap.shares)
        return (each.item for each, _ in self._claiming.each(cap) if is_ahead(each, own, usage))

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
        before, self._revisions = self._revisions, self._state.revisions()
        while self._charged:  # A gang whose cap has filled meanwhile now waits for that instead.
            available = self._state.ledger.available(cap := self._charged.pop())
            holds = (*self._claiming.each(cap), *self._own_share.each(cap))
            for place in [each for each, need in holds if need > available]:
                self.wake(place.turn.waiting)
        for waiting, turn in list(self._on_record.items()):
            if turn.may_reclaim(self._state.ledger) != turn.has_claim:
                self.wake(waiting)
        while self._reordered:  # A pod that waits behind a gang may be ahead of it now.
            gangs = self._claiming.each(self._reordered.popitem()[1])
            for later in [later for each, _ in gangs for later in self._behind.get(each.item, ())]:
                self.wake(later)
        has_places = cache(placement.has_places)
        for room, revisions in self._revisions.items():
            if (old := before.get(room, Revisions())) == revisions:
                continue
            other_nodes = old.nodes != revisions.nodes
            for hold in list(self._for_room.get(room, {}).values()):
                least = hold.room and hold.room.least
                if other_nodes or not least or has_places(room, *least):
                    self.wake(hold.turn.waiting)
            self._offer_nodes(other_nodes=other_nodes)

    def _offer_nodes(self, *, other_nodes: bool) -> None:
        """Any pod's end gives room to `all`. With an autoscaler it no longer holds anyone."""
        for key, cap in list(self._following_nodes.items()):
            self._offers[key] = cap
            for place, _ in list(self._waiting.each(cap)) if other_nodes else ():
                self.wake(place.turn.waiting)
            if cap not in self._waiting and cap not in self._guaranteed:
                del self._following_nodes[key]

    def wake(self, waiting: EquivalenceClass, start: int = 0) -> None:
        """Make a class active, from this position on. If it has no pod there, forget it."""
        self._activate(waiting, start)
        self._pass_on(waiting)

    def _wake_former_heads(self, hold: Hold) -> None:
        """A later pod of its queue may have blocked in its place, while it waited for nodes."""
        for cap in [each for each in hold.blocks if each.shares and not hold.behind]:
            own = Place(hold, hold.turn, cap.shares)
            for later in self._blocking.firsts_in_queue(cap):
                stale = not later.item.behind and later.item not in self._new_holds
                if stale and is_ahead(own, later, self._state.ledger):
                    self.wake(later.turn.waiting)

    def hold(self, hold: Hold) -> None:
        self._wake_former_heads(hold)
        self._holds[hold.turn.waiting] = hold
        self._new_holds[hold] = None
        self._blocking.add(hold, hold.blocks)
        self._claiming.add(hold, hold.claims)
        self._own_share.add(hold, hold.own_share)
        if hold.room:
            self._for_room.setdefault(hold.room.room, {})[hold.turn.waiting] = hold
        if hold.turn.head.victims is not None:
            self._on_record[hold.turn.waiting] = hold.turn
        if hold.behind:
            self._behind.setdefault(hold.behind, {})[hold.turn.waiting] = None
        if hold.until is not None:
            self._delayed[hold.turn.waiting] = hold.until

    def chosen(self, pod: PodInfo) -> None:
        """The cycle has charged a pod to its snapshot, which moves the pod's queue in the order."""
        self._order.use_changed(pod)
        self._chosen.append(pod)

    def end_cycle(self) -> None:
        for hold in self._new_holds:
            self._waiting.add(hold, hold.waits_for)
            self._guaranteed.add(hold, hold.guaranteed)
            caps = (*hold.waits_for, *hold.guaranteed)
            self._following_nodes.update((cap.key, cap) for cap in caps if cap.follows_nodes)
        self._new_holds.clear()
        while self._chosen:  # Their lifts may yet be called off.
            self._order.use_changed(self._chosen.pop())

    def next_turn(self, usage: Snapshot) -> Turn | None:
        """The first active class in the line. The caller must `hold` it or `wake` it again."""
        self._order.refresh(usage)
        while self._offers:
            self._offer(self._offers.popitem()[1], usage)
        for waiting, start in self._unsorted.items():
            turn = turn_of(waiting, start, usage)
            self._active.add(Place(waiting, turn, shares_in_line(turn.head)))
        self._unsorted.clear()
        if (first := self._active.first()) is None:
            return None
        self._active.discard(first.item)
        self._pass_on(first.item)
        return first.turn

    def _offer(self, cap: Cap, usage: Snapshot) -> None:
        """Wake the first class for which a cap now has room, unless an earlier one blocks it."""
        room, unused = max(0, usage.unreserved(cap)), usage.unused(cap)
        if first := self._waiting.first(cap, lambda least: least <= room, usage):
            head = self.blocker(cap, usage)
            blocked = head and is_ahead(head, first, usage)
            # Usually all others are then blocked too. If not, its turn passes the cap on to them.
            if not blocked or (head and outranks_above(first, head, usage)):
                self._activate(first.turn.waiting, 0)
            elif head and (other := self._waiting.passing(head, cap, lambda n: n <= room, usage)):
                self._activate(other.turn.waiting, 0)
        if first := self._guaranteed.first(cap, lambda least: least <= unused, usage):
            self._activate(first.turn.waiting, 0)

    def _activate(self, waiting: EquivalenceClass, start: int) -> None:
        self._active.discard(waiting)
        self._unsorted.pop(waiting, None)
        if hold := self._holds.pop(waiting, None):
            self._end(hold)
        if start < len(waiting.pods):
            self._unsorted[waiting] = start

    def _end(self, hold: Hold) -> None:
        waiting = hold.turn.waiting
        self._new_holds.pop(hold, None)
        self._waiting.remove(hold, hold.waits_for)
        self._guaranteed.remove(hold, hold.guaranteed)
        self._blocking.remove(hold, hold.blocks)
        self._claiming.remove(hold, hold.claims)
        self._own_share.remove(hold, hold.own_share)
        self._delayed.pop(waiting, None)
        self._on_record.pop(waiting, None)
        self._woken[waiting] = hold
        if hold.room:
            del self._for_room[room := hold.room.room][waiting]
            if not self._for_room[room]:
                del self._for_room[room]
        if hold.behind in self._behind:
            del self._behind[hold.behind][waiting]
        for later in self._behind.pop(hold, ()):
            # If it has had a turn in this cycle, its first pods may be chosen already.
            own = self._holds[later]
            self._activate(later, own.turn.start if own in self._new_holds else 0)

    def _pass_on(self, waiting: EquivalenceClass) -> None:
        """Offer the caps that a woken class waited for, or blocked, to the other classes."""
        if hold := self._woken.pop(waiting, None):
            caps = (*hold.waits_for, *hold.guaranteed, *hold.blocks)
            self._offers.update((cap.key, cap) for cap in caps)

    def _on_ledger(self, event: Charged | Ended) -> None:
        pod, caps = event.pod, event.pod.account.path.caps
        if isinstance(event, Charged) and (self._for_room or not pod.account.ref.preemptible):
            self._charged.update(c for c in caps if c in self._claiming or c in self._own_share)
        if freed := event.before if isinstance(event, Charged) else pod:
            self._use_changed(freed)
        if freed is not pod and pod.account.path.shares:
            self._use_changed(pod)
        if isinstance(event, Charged) and pod.charge.shared:
            # The other pods that name its claims need no room for them any more.
            for other in self._state.pods.sharing_claims_with(pod):
                if waiting := self._state.pending.class_of(other):
                    self.wake(waiting)

    def _use_changed(self, pod: PodInfo) -> None:
        """Its caps have more room, or its queue has fallen back and no longer blocks them."""
        self._order.use_changed(pod)
        for cap in pod.account.path.caps:
            for each in cap, *cap.guarantees:
                if each in self._waiting or each in self._guaranteed:
                    self._offers[each.key] = each
            if cap.shares and cap in self._claiming:
                self._reordered[cap.key] = cap
