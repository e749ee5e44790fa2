"""A node for each member of a gang whose members differ so much that they can block each other."""

from collections.abc import Iterator

from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.shapes import UNBOUNDED, Shape
from webhook.policy.room.certainty import Pods

# Bin packing has no fast solution, so the search gives up after this many dead ends.
MAX_DEAD_ENDS = 128


def pack(free: NodeAmounts, members: Pods, avoid: int = 0) -> dict[Shape, list[int]] | None:
    """The slots of the nodes for each shape. Best fit; or if that finds no way, spread out."""
    return _search(free, members, avoid, spread=False) or _search(free, members, avoid, spread=True)


def _search(
    free: NodeAmounts, members: Pods, avoid: int, *, spread: bool
) -> dict[Shape, list[int]] | None:
    """Depth first, from the members that are hardest to place."""
    free = free.copy()
    hardest = sorted(members, key=lambda s: free.places(s.demand, s.nodes & ~avoid, UNBOUNDED))
    pods = [shape for shape in hardest for _ in range(members[shape])]
    chosen: list[int] = []
    untried: list[Iterator[int]] = []
    dead_ends = 0
    while len(chosen) < len(pods):
        demand, nodes = pods[len(chosen)]
        if len(untried) == len(chosen):
            slots = free.fullest_first(demand[0][0], free.holding(demand, nodes & ~avoid))
            untried.append(reversed(list(slots)) if spread else slots)
        if (slot := next(untried[-1], None)) is not None:
            free.add(slot, demand, -1)
            chosen.append(slot)
            continue
        dead_ends += 1
        if not chosen or dead_ends > MAX_DEAD_ENDS:
            return None
        untried.pop()
        slot = chosen.pop()
        free.add(slot, pods[len(chosen)].demand, 1)
    found: dict[Shape, list[int]] = {shape: [] for shape in members}
    for shape, slot in zip(pods, chosen, strict=True):
        found[shape].append(slot)
    return found
