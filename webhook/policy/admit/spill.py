"""Which offer a share gets when the smallest has no room. A pod's resources cannot change later."""

from collections.abc import Iterable
from itertools import compress

from webhook.policy.admit import full
from webhook.policy.admit.evaluate import Evaluation, converted_as
from webhook.policy.convert.candidates import Candidate
from webhook.policy.convert.conversion import Conversion, with_offer, within_caps
from webhook.policy.convert.modes import TARGETS
from webhook.policy.model import config
from webhook.policy.nodes import shapes
from webhook.policy.nodes.matching import select
from webhook.policy.quota.charge import amount_of
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.state import State

# An offer is too scarce to wait for if another has more than this many times its places.
SCARCE = 10


def near_offers(state: State, new: Evaluation) -> list[Candidate]:
    """The later offers that cost at most `spill` times as much as the first."""
    first, account = new.conversion.offer, new.info.account
    if not (first and first.given and TARGETS[state.config.mode].uses_shared_devices):
        return []
    spill = account.path.spill
    most = first.gpus * (config.spill_factor(state.config.spill) if spill is None else spill)
    near = {first.given: first}
    for each in new.conversion.accepted:
        if each.given not in near and each.fit <= first.fit and each.gpus <= most:
            near[each.given] = each
    return list(near.values())[1:]


def choose(state: State, first: Evaluation, near: list[Candidate]) -> Evaluation:
    """The first offer with room now; or else the first that is worth waiting for."""
    member = first.info.gang
    # The members of a gang should all get the same offer, so the nodes' present use does not count.
    if member and member.is_ganged:
        return _to_wait_for(state, first, near, member.alike or member.size)
    if _nodes_have_room(state, first.info.request) and _caps_have_room(state, first):
        return first
    later = (with_offer(first.conversion, each, state.cluster.nodes) for each in near)
    with_nodes = (each for each in later if _nodes_have_room(state, each.after))
    return _first_within_caps(state, first, with_nodes) or _to_wait_for(state, first, near, 1)


def _to_wait_for(state: State, first: Evaluation, near: list[Candidate], pods: int) -> Evaluation:
    request, account, smallest = first.info.request, first.info.account, first.conversion
    allowed = {each.given for each in smallest.accepted if within_caps(each, request, account)}
    nodes = state.cluster.nodes
    later = [with_offer(smallest, each, nodes) for each in near if each.given in allowed]
    requests = [request, *(each.after for each in later)]
    is_first_worth_it, *worth_it = _worth_waiting_for(state, requests, pods)
    if is_first_worth_it:
        return first
    return _first_within_caps(state, first, compress(later, worth_it)) or first


def _first_within_caps(
    state: State, first: Evaluation, later: Iterable[Conversion]
) -> Evaluation | None:
    evaluated = (converted_as(state, first, each) for each in later)
    return next((each for each in evaluated if _caps_have_room(state, each)), None)


def _nodes_have_room(state: State, request: PodRequest) -> bool:
    room = state.room(state.cluster)
    return room.expected.leave_room_for(shapes.shape_now(room.nodes, request))


def _worth_waiting_for(state: State, requests: list[PodRequest], pods: int) -> list[bool]:
    """Whether each offer can be added by a node pool, or is plentiful and holds this many pods."""
    nodes, can_grow = state.cluster.nodes, state.cluster.can_grow(state.config)
    places, grows = [], []
    for request in requests:
        demand, accepted = shapes.demand_of(request), select(nodes, request.constraints).sure
        accepted &= shapes.with_devices(nodes, request)
        places.append(nodes.capacity.places(demand, accepted & ~nodes.absent, shapes.UNBOUNDED))
        comes_back = can_grow and nodes.capacity.holding(demand, accepted & nodes.remembered)
        grows.append(bool(comes_back or shapes.pools_for(nodes, request)))
    return [
        can_be_added or (count >= pods and count * SCARCE >= max(places))
        for count, can_be_added in zip(places, grows, strict=True)
    ]


def _caps_have_room(state: State, new: Evaluation) -> bool:
    info = new.info
    for quota, used in state.cluster.quotas.get(info.namespace, {}).items():
        amounts = (amount_of(quota.resource, info.request.requests, a) for a in info.charge.on)
        if (needed := min(amounts, default=0)) and used + needed > quota.limit:
            return False
    return not info.under_cap or full.queue_full(state, info, new.pod) is None
