"""Pods as the scheduler fits them: what each asks of a node, and which nodes it may use."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

from webhook.policy.model import keys
from webhook.policy.model.refusals import Shortfall
from webhook.policy.model.requests import Amounts
from webhook.policy.nodes import claims
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.matching import select
from webhook.policy.request.scheduling import PodRequest

# Bounds the work for a gang whose members all differ. A part that cannot fit is proof enough.
MAX_SHAPES = 8
# A count of places that no cluster reaches.
UNBOUNDED = 10**9
_ONE_POD = (("pods", 1000),)


class Shape(NamedTuple):
    demand: Amounts
    nodes: int

    @property
    def accelerators(self) -> set[str]:
        return {name for name, _ in self.demand if keys.vendor_of(name)}

    def competes_with(self, other: "Shape") -> bool:
        """Whether the two want the same room. Different GPU resources of one node are not that."""
        if not self.nodes & other.nodes:
            return False
        mine, theirs = self.accelerators, other.accelerators
        return not (mine and theirs) or bool(mine & theirs)


def demand_of(request: PodRequest) -> Amounts:
    """Thousandths of each resource, accelerators first."""
    return (*request.gpus.demand(), *request.requests.amounts, *_ONE_POD)


def with_devices(nodes: NodeIndex, request: PodRequest) -> int:
    """The nodes whose devices could serve the pod's claims."""
    if not (wanted := request.gpus.claims):
        return nodes.all
    return sum(n.bits for f, n in nodes.flavors.items() if claims.fits(f, wanted) is not False)


def shape_now(nodes: NodeIndex, request: PodRequest) -> Shape:
    """With the nodes that would take the pod now, if they were empty."""
    demand, constraints = demand_of(request), request.constraints
    accepted = select(nodes, constraints).sure & with_devices(nodes, request)
    usable = nodes.capacity.holding(demand, accepted & nodes.schedulable)
    for_gpus = 0
    for taint, having in nodes.tainted.items():
        if usable & having and constraints.untolerated((taint,)):
            if request.gpus and keys.vendor_of(taint.key):
                for_gpus |= having
            else:
                usable &= ~having
    # Many API servers add the toleration of a GPU taint, which a pod in a file does not have yet.
    return Shape(demand, usable & ~for_gpus or usable)


def shape_ever(nodes: NodeIndex, request: PodRequest) -> Shape:
    """With every node that may come to take the pod."""
    possible = select(nodes, request.constraints).possible
    return Shape(demand_of(request), possible & with_devices(nodes, request))


def pools_for(nodes: NodeIndex, request: PodRequest) -> int:
    """The entries of `nodePools` whose nodes could take the pod."""
    if not (pools := nodes.absent & ~nodes.remembered):
        return 0
    possible = select(nodes, request.constraints).possible
    return nodes.capacity.holding(demand_of(request), possible & pools)


def shortfall(
    members: Mapping[Shape, int], places: Callable[[Shape, int], int]
) -> Shortfall | None:
    """Proof that the members cannot all be placed. Members of one shape can be, if there is none.

    `places` tells how many pods of a shape there is room for, and may stop at the number given.
    """
    shapes = [
        (Shape(tuple(each for each in shape.demand if each[0] != "pods"), shape.nodes), count)
        for shape, count in islice(members.items(), MAX_SHAPES)
    ]
    for shape, count in islice(members.items(), MAX_SHAPES):
        if (found := places(shape, count)) < count:
            return Shortfall(shape.demand, count, found)
    # A larger member that has no other nodes takes the places of smaller ones, or of single GPUs.
    for shape, _ in shapes if len(shapes) > 1 else ():
        for unit in shape.demand, *(((name, 1000),) for name in shape.accelerators):
            within = (each for each in shapes if unit and not each[0].nodes & ~shape.nodes)
            needed = sum(count * _times(other.demand, unit) for other, count in within)
            if (found := places(Shape(unit, shape.nodes), needed)) < needed:
                return Shortfall(unit, needed, found)
    return None


def _times(demand: Amounts, unit: Amounts) -> int:
    amounts = dict(demand)
    return min(amounts.get(name, 0) // amount for name, amount in unit)


def never_holds(
    nodes: NodeIndex, members: Mapping[PodRequest, int], topology: str
) -> Shortfall | None:
    """Why the nodes could not hold the members together, even were they all empty and healthy."""
    shapes: dict[Shape, int] = {}
    for request, count in islice(members.items(), MAX_SHAPES):
        shape = shape_ever(nodes, request)
        shapes[shape] = shapes.get(shape, 0) + count
    return shortfall(shapes, lambda shape, enough: _places_ever(nodes, shape, topology, enough))


def _places_ever(nodes: NodeIndex, shape: Shape, topology: str, enough: int) -> int:
    """With a topology label, on the best of its values. Nodes that can appear have no bound."""
    if nodes.capacity.holding(shape.demand, shape.nodes & nodes.absent):
        return UNBOUNDED
    if not topology:
        return nodes.capacity.places(shape.demand, shape.nodes, enough)
    levels = list(nodes.capacity.levels(shape.demand, shape.nodes))
    most = 0
    for domain in nodes.by_value(topology).values():
        if (most := max(most, places_in(levels, domain))) >= enough:
            break
    return most


def places_in(levels: list[tuple[int, int]], domain: int) -> int:
    """The places that `NodeAmounts.levels` has found, on some of the nodes."""
    total = 0
    for bits, pods in levels:
        if not (within := bits & domain):
            break
        total += within.bit_count() * pods
    return total
