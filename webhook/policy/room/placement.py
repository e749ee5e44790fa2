"""Whether the nodes have room for a gang now, and what keeps its members within that room."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import NamedTuple

from webhook.policy.model.refusals import NodesFull, Shortfall
from webhook.policy.nodes import shapes
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.shapes import Shape
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room import certainty, packing
from webhook.policy.room.certainty import Pods
from webhook.policy.room.free import Room
from webhook.policy.room.unbound import Unbound

# Bounds the work. With more shapes than this in the way, a pod waits for some of them to be bound.
MAX_RIVALS = 16
# How many values of a topology label are tried, of those that have places enough.
MAX_DOMAINS = 8


class Wanted(NamedTuple):
    """The members of a gang that are to go together."""

    gang: str
    members: Mapping[PodRequest, int]
    # The label that they must share, and its value if members that are out have fixed it.
    topology: str = ""
    domain: str = ""
    # Give each member a node of its own, even if the scheduler would find them all one.
    pinned: bool = False

    def no_room(self, shortfall: Shortfall | None = None, *, contested: bool = False) -> NodesFull:
        pods = sum(self.members.values())
        return NodesFull(self.gang, pods, shortfall, self.topology, contested)


class Placement(NamedTuple):
    domain: str = ""
    # A node for each member, where the scheduler might not find the places by itself.
    nodes: Mapping[PodRequest, list[str]] = {}


class _Space(NamedTuple):
    nodes: NodeIndex
    # What the members can count on.
    free: NodeAmounts
    # What others may find by the time they are bound, as running pods can end.
    idle: NodeAmounts


def _space(room: Room, free: NodeAmounts) -> _Space:
    return _Space(room.nodes, free, room.idle)


def place(room: Room, wanted: Wanted, unbound: Unbound) -> Placement | NodesFull:
    """In the free room if that is enough, or else in what the gang may preempt."""
    found = _place(_space(room, room.free), wanted, unbound)
    if isinstance(found, NodesFull):
        weakest = min(wanted.members, key=lambda request: (request.preempts, request.priority))
        if (larger := room.after_preemption(weakest)) is not room.free:
            return _place(_space(room, larger), wanted, unbound)
    return found


def fits_when_idle(room: Room, wanted: Wanted) -> bool:
    """Whether it is enough to wait for pods to end. It is not if the nodes are cordoned."""
    return isinstance(_place(_space(room, room.idle), wanted, Unbound()), Placement)


def never_packs(nodes: NodeIndex, wanted: Wanted) -> bool:
    """For members that differ: whether we find no way to fit them on empty and healthy nodes."""
    for request in wanted.members:
        demand, possible = shapes.shape_ever(nodes, request)
        if nodes.capacity.holding(demand, possible & nodes.absent):
            return False
    empty = _Space(nodes, nodes.capacity, nodes.capacity)
    return isinstance(_place(empty, wanted, Unbound(), shapes.shape_ever), NodesFull)


def any_in_the_way(room: Room, members: Iterable[PodRequest], others: Iterable[PodRequest]) -> bool:
    mine, theirs = ({shapes.shape_now(room.nodes, r) for r in each} for each in (members, others))
    return any(certainty.in_the_way(room.free, room.idle, a, b) for a, b in product(mine, theirs))


def has_places(room: Room, request: PodRequest, count: int) -> bool:
    """A quick test, which leaves out the other members and the pods that are unbound."""
    demand, usable = shapes.shape_now(room.nodes, request)
    return room.after_preemption(request).places(demand, usable, count) >= count


def roomiest_domain(room: Room, wanted: Wanted) -> str:
    """For a gang that nodes will be added for: a node pool's value, or the one with most room."""
    nodes, domains = room.nodes, room.nodes.by_value(wanted.topology)
    request = max(wanted.members, key=lambda each: bool(each.gpus))
    pools, shape = shapes.pools_for(nodes, request), shapes.shape_now(nodes, request)
    levels = list(room.free.levels(shape.demand, shape.nodes))
    usable = [value for value, bits in sorted(domains.items()) if bits & (pools | shape.nodes)]

    def promise(value: str) -> tuple[bool, int]:
        return bool(domains[value] & pools), shapes.places_in(levels, domains[value])

    return max(usable, key=promise, default="")


def gang_in_the_way(room: Room, request: PodRequest, unbound: Unbound) -> str | None:
    """A released gang that might not get its nodes if this single pod went now."""
    if not unbound.spoken_for:
        return None
    pod = {shapes.shape_now(room.nodes, request): 1}
    gang = _endangered(_space(room, room.free), pod, unbound)
    # It may also preempt the very pods that a gang is still waiting to be rid of.
    if gang is None and (larger := room.after_preemption(request)) is not room.free:
        return _endangered(_space(room, larger), pod, unbound)
    return gang


def _place(
    space: _Space,
    wanted: Wanted,
    unbound: Unbound,
    shape: Callable[[NodeIndex, PodRequest], Shape] = shapes.shape_now,
) -> Placement | NodesFull:
    shape_of = {request: shape(space.nodes, request) for request in wanted.members}
    refusals = []
    for domain, bits in _domains(space.nodes, space.free, wanted, shape_of):
        within = {r: Shape(each.demand, each.nodes & bits) for r, each in shape_of.items()}
        found = _within(space, wanted, within, unbound)
        if isinstance(found, Placement):
            return found._replace(domain=domain)
        refusals.append(found)
    return refusals[0]


def _domains(
    nodes: NodeIndex, free: NodeAmounts, wanted: Wanted, shape_of: Mapping[PodRequest, Shape]
) -> list[tuple[str, int]]:
    """The sets of nodes to try: those with places enough, least first, or the one with most."""
    if not wanted.topology:
        return [("", nodes.all)]
    domains = nodes.by_value(wanted.topology)
    if wanted.domain or not domains:
        return [(wanted.domain, domains.get(wanted.domain, 0))]
    # How many places a domain has to spare is judged by the members that it has fewest for.
    spare = dict.fromkeys(domains, shapes.UNBOUNDED)
    for request, (demand, usable) in list(shape_of.items())[: shapes.MAX_SHAPES]:
        levels = list(free.levels(demand, usable))
        for value, bits in domains.items():
            places = shapes.places_in(levels, bits)
            spare[value] = min(spare[value], places - wanted.members[request])
    ranked = sorted(spare, key=lambda value: (spare[value], value))
    enough = [value for value in ranked if spare[value] >= 0]
    # The roomiest is among those tried, in case members that differ fit none of the tightest.
    tried = dict.fromkeys((*enough[: MAX_DOMAINS - 1], ranked[-1]))
    return [(value, domains[value]) for value in tried]


def _within(
    space: _Space, wanted: Wanted, shape_of: Mapping[PodRequest, Shape], unbound: Unbound
) -> Placement | NodesFull:
    nodes, free, idle = space
    members: Counter[Shape] = Counter()
    for request, count in wanted.members.items():
        members[shape_of[request]] += count
    if short := shapes.shortfall(members, lambda s, enough: free.places(s.demand, s.nodes, enough)):
        return wanted.no_room(short)
    rivals = _rivals(space, members, unbound.released)
    if (
        not wanted.pinned
        and len(members) <= shapes.MAX_SHAPES
        and _all_sure(space, members, members)
    ):
        sure = len(rivals) <= MAX_RIVALS and _all_sure(space, members, members + rivals)
        if sure and not _endangered(space, members, unbound):
            return Placement()
        return wanted.no_room(contested=True)
    contested = 0
    for demand, usable in rivals:
        contested |= idle.holding(demand, usable)
    if (slots := packing.pack(free, members, contested)) is None:
        return wanted.no_room(contested=bool(contested))
    names = {
        request: [nodes.at(slots[shape_of[request]].pop()).name for _ in range(count)]
        for request, count in wanted.members.items()
    }
    return Placement(nodes=names)


def _all_sure(space: _Space, members: Pods, everyone: Pods) -> bool:
    return all(certainty.is_sure(space.free, space.idle, shape, everyone) for shape in members)


def _rivals(space: _Space, members: Pods, released: Mapping[PodRequest, int]) -> Counter[Shape]:
    """The released pods that may land on a node where one of the members has room."""
    nodes, free, idle = space
    holding = 0
    for demand, usable in members:
        holding |= free.holding(demand, usable)
    rivals: Counter[Shape] = Counter()
    for request, count in released.items():
        demand, usable = shape = shapes.shape_now(nodes, request)
        if idle.holding(demand, usable & holding):
            rivals[shape] += count
    return rivals


def _endangered(space: _Space, new: Pods, unbound: Unbound) -> str | None:
    """A gang whose released members would not be sure of their nodes beside these pods."""
    nodes, free, idle = space
    exposed: dict[Shape, str] = {}
    for request, gang in unbound.spoken_for:
        shape = shapes.shape_now(nodes, request)
        if any(certainty.in_the_way(free, idle, shape, other) for other in new):
            exposed[shape] = gang
            if len(exposed) > MAX_RIVALS:
                return gang
    if not exposed:
        return None
    everyone = _rivals(space, dict.fromkeys(exposed, 1), unbound.released) + Counter(new)
    unsure = (
        gang
        for shape, gang in exposed.items()
        if len(everyone) > 2 * MAX_RIVALS or not certainty.is_sure(free, idle, shape, everyone)
    )
    return next(unsure, None)
