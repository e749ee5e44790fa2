"""A class of waiting pods has its turn in a cycle, and goes or is put on hold."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import Refusal
from webhook.policy.pending import EquivalenceClass, Rank
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room.free import Room

RANK = attrgetter("rank")


class Turn(NamedTuple):
    """A batch for the cycle to try: the pods of a class from position `start` on."""

    waiting: EquivalenceClass
    start: int
    rank: Rank
    head: PodInfo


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

    @property
    def rank(self) -> Rank:
        return self.turn.rank

    @property
    def claims(self) -> Mapping[Cap, Number]:
        return self.room.claims if self.room else {}


class HoldsByCap:
    """Holds by cap and amount, so that the first with a suitable amount is found with no search."""

    def __init__(self) -> None:
        self._holds: dict[CapKey, dict[Number, list[Hold]]] = {}

    def __contains__(self, cap: Cap) -> bool:
        return cap.key in self._holds

    def add(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            insort(self._holds.setdefault(cap.key, {}).setdefault(amount, []), hold, key=RANK)

    def remove(self, hold: Hold, amounts: Mapping[Cap, Number]) -> None:
        for cap, amount in amounts.items():
            by_amount = self._holds[cap.key]
            holds = by_amount[amount]
            del holds[holds.index(hold, bisect_left(holds, hold.rank, key=RANK))]
            if not holds:
                del by_amount[amount]
            if not by_amount:
                del self._holds[cap.key]

    def each(self, cap: Cap) -> Iterator[Hold]:
        return (hold for holds in self._holds.get(cap.key, {}).values() for hold in holds)

    def first(self, cap: Cap, suits: Callable[[Number], bool], after: Rank | None) -> Hold | None:
        firsts = [
            holds[at]
            for amount, holds in self._holds.get(cap.key, {}).items()
            if suits(amount)
            if (at := bisect_right(holds, after, key=RANK) if after else 0) < len(holds)
        ]
        return min(firsts, key=RANK, default=None)
