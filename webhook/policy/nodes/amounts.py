"""An amount of each resource on each node, and the set of nodes that have enough.

Each amount is also kept by its binary digits: for each digit, the set of nodes on which it is 1.
Comparing all nodes with a number then takes one bitwise operation for each digit, however many
nodes there are. Databases call this a bit-sliced index.
"""

from array import array
from collections.abc import Iterator, Mapping

from webhook.policy.model import keys
from webhook.policy.model.requests import Amounts

# Larger amounts are stored as this one, so that each fits 64 bits.
_MOST = 2**61
_Spare = Mapping[str, int]
_NONE: _Spare = {}


class _Column:
    """One resource. A node's amount can fall below 0, and then counts as 0."""

    def __init__(self) -> None:
        self.by_slot = array("q")
        self.digits: list[int] = []

    def get(self, slot: int) -> int:
        return self.by_slot[slot] if slot < len(self.by_slot) else 0

    def set(self, slot: int, amount: int) -> None:
        if slot >= len(self.by_slot):
            self.by_slot.extend([0] * (slot + 1 - len(self.by_slot)))
        old, new = self.by_slot[slot], max(-_MOST, min(amount, _MOST))
        self.by_slot[slot] = new
        changed, bit, digits = max(old, 0) ^ max(new, 0), 1 << slot, self.digits
        digits += [0] * (changed.bit_length() - len(digits))
        while changed:
            place = changed.bit_length() - 1
            changed ^= 1 << place
            digits[place] ^= bit

    def at_least(self, amount: int, among: int) -> int:
        if amount.bit_length() > len(self.digits):
            return 0
        # From the highest digit down, for as long as some nodes have had the same digits.
        more, same, place = 0, among, len(self.digits)
        while same and amount:
            place -= 1
            having = same & self.digits[place]
            if amount >> place:
                same, amount = having, amount - (1 << place)
            else:
                more, same = more | having, same ^ having
        return more | same

    def least(self, among: int) -> int:
        for having in reversed(self.digits):
            among = among & ~having or among
        return among


class NodeAmounts:
    """Nodes are named by their slots, and sets of them are bits, as in the `NodeIndex`."""

    def __init__(self) -> None:
        self._columns: dict[str, _Column] = {}

    def copy(self) -> "NodeAmounts":
        made = NodeAmounts()
        for name, column in self._columns.items():
            made._columns[name] = twin = _Column()
            twin.by_slot, twin.digits = column.by_slot[:], column.digits[:]
        return made

    def put(self, slot: int, amounts: Mapping[str, int]) -> None:
        """Replace all of a node's amounts."""
        for name in amounts.keys() - self._columns.keys():
            self._columns[name] = _Column()
        for name, column in self._columns.items():
            column.set(slot, amounts.get(name, 0))

    def add(self, slot: int, amounts: Amounts, times: int) -> None:
        for name, amount in amounts:
            if column := self._columns.get(name):
                column.set(slot, column.get(slot) + amount * times)

    def on(self, slot: int, resource: str) -> int:
        return column.get(slot) if (column := self._columns.get(resource)) else 0

    def total(self, resource: str, among: int) -> int:
        digits = column.digits if (column := self._columns.get(resource)) else []
        return sum((having & among).bit_count() << place for place, having in enumerate(digits))

    def holding(self, demand: Amounts, among: int, times: int = 1, spare: _Spare = _NONE) -> int:
        """Those of the nodes that have room for this many pods, and these amounts to spare.

        A resource that no node reports is left out, unless it is an accelerator: the scheduler
        may have been told to ignore it.
        """
        for name, amount in demand:
            if column := self._columns.get(name):
                among = among and column.at_least(amount * times + spare.get(name, 0), among)
            elif keys.vendor_of(name):
                return 0
        return among

    def levels(
        self, demand: Amounts, among: int, spare: _Spare = _NONE
    ) -> Iterator[tuple[int, int]]:
        """Ever smaller sets of nodes, each with the number of further pods that those hold."""
        held, step = 0, 1
        while among and held < _MOST:
            holding = self.holding(demand, among, held + step, spare)
            if holding != among and step > 1:
                step = 1
                continue
            yield holding, step
            # While no node drops out, take longer steps: a node may hold thousands.
            held, step, among = held + step, 2 * step if holding == among else 1, holding

    def places(self, demand: Amounts, among: int, enough: int, spare: _Spare = _NONE) -> int:
        """How many such pods the nodes hold together. It stops counting at `enough`."""
        total = 0
        for bits, pods in self.levels(demand, among, spare):
            total += bits.bit_count() * pods
            if total >= enough:
                break
        return total

    def most_on_one(self, demand: Amounts, among: int) -> int:
        return sum(pods for bits, pods in self.levels(demand, among) if bits)

    def fullest_first(self, resource: str, among: int) -> Iterator[int]:
        """The slot of one node for each amount of the resource that is left, least first."""
        column = self._columns.get(resource)
        while among:
            alike = column.least(among) if column else among
            yield alike.bit_length() - 1
            among &= ~alike
