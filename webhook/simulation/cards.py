"""The part of each card that is free, in the modes where KAI, HAMi or Volcano packs shares."""

from typing import NamedTuple

from webhook.policy.model import keys
from webhook.policy.model.requests import GpuRequest
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.nodes.index import NodeIndex, NodeInfo

WHOLE = 10**6
_TOTAL = "total"


class Need(NamedTuple):
    """So many millionths of each of so many cards."""

    cards: int
    part: int


def need_of(gpus: GpuRequest, assignment: Assignment) -> Need | None:
    """None if it takes nothing that shares are cut from."""
    cards = dict(gpus.units()).get(keys.GPU, 0) + sum(share.devices for share in gpus.shares)
    thousandths = dict(assignment.resources).get(keys.GPU, 0)
    return Need(cards, thousandths * WHOLE // (1000 * cards)) if cards else None


class Cards:
    def __init__(self, nodes: NodeIndex) -> None:
        self._free: dict[int, list[int]] = {}
        self._taken: dict[str, tuple[NodeInfo, list[int], int]] = {}
        # For each node, under "1" what its emptiest card has free, under "2" the next, and so on.
        self._ranked = NodeAmounts()
        for node in nodes.each(nodes.schedulable):
            offer = node.flavor.offer(keys.VGPU) or node.flavor.offer(keys.GPU)
            self._free[node.slot] = [WHOLE] * ((offer and offer.units) or 0)
            self._rank(node)

    def holding(self, need: Need, among: int) -> int:
        return self._ranked.holding(((str(need.cards), need.part),), among)

    def fullest(self, among: int) -> int:
        return next(self._ranked.fullest_first(_TOTAL, among))

    def take(self, uid: str, node: NodeInfo, need: Need) -> None:
        """From the fullest cards that have enough."""
        free = self._free[node.slot]
        enough = sorted((part, card) for card, part in enumerate(free) if part >= need.part)
        self._taken[uid] = node, [card for _, card in enough[: need.cards]], need.part
        self._change(*self._taken[uid], sign=-1)

    def give_back(self, uid: str) -> None:
        if taken := self._taken.pop(uid, None):
            self._change(*taken, sign=1)

    def _change(self, node: NodeInfo, cards: list[int], part: int, *, sign: int) -> None:
        for card in cards:
            self._free[node.slot][card] += sign * part
        self._rank(node)

    def _rank(self, node: NodeInfo) -> None:
        free = sorted(self._free[node.slot], reverse=True)
        ranked = {str(rank): part for rank, part in enumerate(free, 1)}
        self._ranked.put(node.slot, ranked | {_TOTAL: sum(free)})
