"""A class of waiting pods has its turn in a cycle, and goes or is put on hold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.policy.cycle.order import Line, Order, Place, is_ahead
from webhook.policy.cycle.turns import Turn
from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import Refusal
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room.free import Room


class ForRoom(NamedTuple):
    """A wait for room on the nodes."""

    room: Room
    # While the nodes have no places for this many such pods, it is no use trying again.
    least: tuple[PodRequest, int] | None = None
    # The least that the gang needs of each cap. Under a strict one, no later pod may take the
    # nodes that these members could use.
    claims: Mapping[Cap, Number] = {}
    members: tuple[PodRequest, ...] = ()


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
    room: ForRoom | None = None
    # The head of their queue, or a gang whose nodes they could take. They are woken with it.
    behind: "Hold | None" = None
    # Like `waits_for`, for the caps at which a guarantee puts them behind no waiting pod.
    guaranteed: Mapping[Cap, Number] = field(default_factory=dict)
    # Their need of each share that they must stay within. Once that is full they block nobody.
    own_share: Mapping[Cap, Number] = field(default_factory=dict)

    @property
    def claims(self) -> Mapping[Cap, Number]:
        return self.room.claims if self.room else {}


class HoldsByCap:
    """Holds by cap and amount, so that the first with a suitable amount is found with no search."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._holds: dict[CapKey, dict[Number, Line[Hold]]] = {}

    def __contains__(self, cap: Cap) -> bool:
        return cap.key in self._holds

    def add(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            by_amount = self._holds.setdefault(cap.key, {})
            if amount not in by_amount:
                by_amount[amount] = Line(self._order)
            by_amount[amount].discard(hold)  # Members of a gang can meet one cap in two ways.
            by_amount[amount].add(Place(hold, hold.turn, cap.shares))

    def remove(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            if line := self._holds.get(cap.key, {}).get(amount):
                line.discard(hold)
                if not line:
                    del self._holds[cap.key][amount]
                if not self._holds[cap.key]:
                    del self._holds[cap.key]

    def each(self, cap: Cap) -> Iterator[tuple[Place[Hold], Number]]:
        lines = self._holds.get(cap.key, {})
        return ((place, amount) for amount, line in lines.items() for place in line)

    def firsts_in_queue(self, cap: Cap) -> list[Place[Hold]]:
        """Of each amount, in the queue whose pods meet the cap in this way."""
        lines = self._holds.get(cap.key, {}).values()
        return [place for line in lines if (place := line.first_in(cap.shares))]

    def passing(
        self, head: Place[Hold], cap: Cap, suits: Callable[[Number], bool], usage: Snapshot
    ) -> Place[Hold] | None:
        """One in a queue above `head` that is ahead of it, though the first of all is not."""
        lines = self._lines(cap, suits)
        above = [head.shares[:level] for level in range(1, len(head.shares))]
        places = filter(None, (line.first_in(shares) for line in lines for shares in above))
        return next((place for place in places if is_ahead(place, head, usage)), None)

    def in_own_queue(
        self, own: Place[None], cap: Cap, suits: Callable[[Number], bool], usage: Snapshot
    ) -> Place[Hold] | None:
        """The first in the queue of this place, if it is ahead of it."""
        found = None
        for line in self._lines(cap, suits):
            place = line.first_in(own.shares)
            if place and is_ahead(place, found or own, usage):
                found = place
        return found

    def first(
        self, cap: Cap, suits: Callable[[Number], bool], usage: Snapshot
    ) -> Place[Hold] | None:
        found = None
        for line in self._lines(cap, suits):
            if place := line.first():
                found = found if found and is_ahead(found, place, usage) else place
        return found

    def _lines(self, cap: Cap, suits: Callable[[Number], bool]) -> list[Line[Hold]]:
        return [line for amount, line in self._holds.get(cap.key, {}).items() if suits(amount)]
