"""Whether pods are sure to get a node, whatever order and nodes the scheduler picks.

The stock scheduler binds one pod at a time, and spreads them. Eight pods of one GPU can so spoil
eight empty nodes for a pod of eight. That some placement exists is therefore not enough.

A running pod may end at any moment. So the pods that are to be sure of a node can count only on
what is `free` now, but their rivals may land on any node that would hold them when `idle`.
"""

from collections.abc import Mapping

from webhook.policy.model import keys
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.shapes import Shape

# How many pods have each shape.
Pods = Mapping[Shape, int]


def is_sure(free: NodeAmounts, idle: NodeAmounts, shape: Shape, pods: Pods) -> bool:
    """Whether all of the pods of one shape are bound, wherever the others have landed before."""
    demand, needed = shape.demand, pods[shape]
    holding = free.holding(demand, shape.nodes)
    rivals = {
        other: min(count, idle.places(other.demand, shared, count))
        for other, count in pods.items()
        if other != shape and (shared := idle.holding(other.demand, other.nodes & holding))
    }
    if not rivals:
        return free.places(demand, holding, needed) >= needed
    most = free.most_on_one(demand, holding)

    def with_those_lost(resources: dict[str, int]) -> int:
        """The places needed, and those that the rivals can spoil by taking these resources."""
        spoiled = (n * min(most, _spoils(other, resources)) for other, n in rivals.items())
        return needed + sum(spoiled)

    enough = with_those_lost(dict(demand))
    if free.places(demand, holding, enough) >= enough:
        return True
    # A small pod seldom spoils a place. So count the nodes that have CPU and memory to spare for
    # all rivals at once, and then only their GPUs can.
    spare: dict[str, int] = {}
    for other, count in rivals.items():
        for name, amount in other.demand:
            if not keys.vendor_of(name):
                spare[name] = spare.get(name, 0) + amount * count
    enough = with_those_lost({name: each for name, each in demand if keys.vendor_of(name)})
    return free.places(demand, holding, enough, spare) >= enough


def _spoils(rival: Shape, resources: dict[str, int]) -> int:
    """The most places that one rival takes from pods that need these amounts."""
    shared = ((amount, resources[name]) for name, amount in rival.demand if name in resources)
    return max((-(-amount // each) for amount, each in shared), default=0)


def in_the_way(free: NodeAmounts, idle: NodeAmounts, shape: Shape, other: Shape) -> bool:
    """Whether a pod of the other shape may land on a node that has room for this one now."""
    return bool(idle.holding(other.demand, other.nodes & free.holding(shape.demand, shape.nodes)))
