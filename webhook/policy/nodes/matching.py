"""Which flavors a pod's selectors, affinity, tolerations and size leave it.

The result names no single node, so it stays the same while nodes of known flavors come and go.
"""

from collections.abc import Iterable
from typing import NamedTuple

from webhook.policy.model.flavor import Flavor
from webhook.policy.model.requests import Size
from webhook.policy.model.value import Value
from webhook.policy.nodes.index import NodeIndex, until_a_node_changes
from webhook.policy.request.scheduling import NODE_KEYS, NodeConstraints


class FlavorMatch(Value, frozen=True):
    """The nodes of one flavor that a pod's selectors accept."""

    flavor: Flavor
    tolerated: bool
    # False if they match only on the chance that a missing or stale label turns out right.
    sure: bool
    # False if none of them exists now.
    present: bool
    # They are all gone, and belong to no node pool.
    remembered: bool


class FlavorMatches(Value, frozen=True):
    each: tuple[FlavorMatch, ...]
    # The constraints to charge the pod by on flavors not seen yet. None if it names its nodes.
    future: NodeConstraints | None


class SelectorMatch(NamedTuple):
    """The flavors that one set of constraints accepts, each with the sizes of its largest nodes."""

    sizes: dict[FlavorMatch, tuple[Size, ...]]
    # All of those flavors, and a size of pod that each of them holds. Most pods are no larger.
    every: FlavorMatches
    held_by_all: Size
    # The nodes without a lasting taint in its way that match now, and those that may come to.
    sure: int
    possible: int


def matching_flavors(nodes: NodeIndex, constraints: NodeConstraints, size: Size) -> FlavorMatches:
    """The flavors with a node that the pod accepts, and that is large enough when empty."""
    sizes, every, held_by_all, _, _ = select(nodes, constraints)
    if _covers((held_by_all,), size):
        return every
    large_enough = [match for match, largest in sizes.items() if _covers(largest, size)]
    return FlavorMatches(tuple(large_enough), every.future)


@until_a_node_changes
def select(nodes: NodeIndex, constraints: NodeConstraints) -> SelectorMatch:
    sure = possible = 0
    for alternative in constraints.alternatives():
        now = in_time = nodes.all
        for requirement in alternative:
            matching = nodes.matching(requirement)
            now &= matching
            in_time &= matching | nodes.might_match(requirement.key)
        sure |= now
        possible |= in_time
    sizes, barred = {}, 0
    for flavor, members in nodes.flavors.items():
        if accepted := members.bits & possible:
            tolerated = constraints.untolerated(flavor.taints) is None
            barred |= 0 if tolerated else members.bits
            for alike, is_sure in (accepted & sure, True), (accepted & ~sure, False):
                for bits, gone in (
                    (alike & ~nodes.remembered, False),
                    (alike & nodes.remembered, True),
                ):
                    if bits:
                        present = bool(bits & ~nodes.absent)
                        match = FlavorMatch(flavor, tolerated, is_sure, present, gone)
                        sizes[match] = _largest(nodes, flavor, bits)
    future = None if constraints.pins(NODE_KEYS) else constraints
    cpu, memory, storage = (min((s[0][i] for s in sizes.values()), default=0) for i in range(3))
    every = FlavorMatches(tuple(sizes), future)
    return SelectorMatch(sizes, every, (cpu, memory, storage), sure & ~barred, possible & ~barred)


def _largest(nodes: NodeIndex, flavor: Flavor, bits: int) -> tuple[Size, ...]:
    """The sizes of these nodes, less those that another size covers in every resource."""
    by_size = nodes.flavors[flavor].by_size
    if bits.bit_count() <= len(by_size):
        sizes = [node.size for node in nodes.each(bits)]
    else:
        sizes = [size for size, having in by_size.items() if having & bits]
    largest: list[Size] = []
    for size in sorted(sizes, reverse=True):
        if not _covers(largest, size):
            largest.append(size)
    return tuple(largest)


def _covers(sizes: Iterable[Size], size: Size) -> bool:
    """Whether one of the sizes is at least this large in every resource."""
    for cpu, memory, storage in sizes:
        if cpu >= size[0] and memory >= size[1] and storage >= size[2]:
            return True
    return False
