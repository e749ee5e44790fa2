"""Where a pod that is not bound yet could land, and so what it must be charged for."""

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes import cloud
from webhook.policy.nodes.assignments import Assignment, Fit, assign, fit_of
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.matching import FlavorMatches
from webhook.policy.request.scheduling import NodeConstraints, PodRequest

# The group of a node that does not exist yet. No label can have this value.
ANY_GROUP = "*"


class Feasible(Value, frozen=True):
    assignments: tuple[Assignment, ...] = ()
    # Where it could land only after a change: a new kind of node, or a toleration added to it.
    latent: tuple[Assignment, ...] = ()
    # The least doubt among the landings, and whether one of their nodes exists now.
    fit: Fit = Fit.SURE
    present: bool = True


def reach(nodes: NodeIndex, request: PodRequest) -> Feasible:
    """The landings on nodes that are known; none if the pod fits no such node."""
    return nodes.flavor_memo(_reach)[
        request.gpus, nodes.view(request.constraints).holding(request.requests.size)
    ]


def unforeseen(request: PodRequest) -> Feasible:
    """The reach of a pod that fits no known node, if one that fits should appear."""
    return _unforeseen(request.gpus, request.constraints)


@cached(1024)
def _unforeseen(gpus: GpuRequest, constraints: NodeConstraints) -> Feasible:
    return Feasible(_future(gpus, constraints), fit=Fit.MAYBE, present=False)


def may_appear(nodes: NodeIndex, request: PodRequest) -> bool:
    """Whether too little is known of the cluster to say that the pod can never fit."""
    if nodes.unseen_name(request.constraints) is not None:
        return True
    return not nodes.flavor_memo(_has_nodes)[bool(request.gpus)]


def _has_nodes(nodes: NodeIndex, with_accelerators: bool) -> bool:
    return any(flavor.offers or not with_accelerators for flavor in nodes.flavors)


def fits(nodes: NodeIndex, gpus: GpuRequest) -> dict[Flavor, tuple[Fit, Assignment]]:
    """The kinds that have the accelerators. Call it through `fleet.kind_memo`."""
    doubts = {flavor: fit_of(flavor, gpus) for flavor in nodes.flavors}
    return {k: (fit, assign(k, gpus)) for k, fit in doubts.items() if fit < Fit.NEVER}


def _reach(nodes: NodeIndex, key: tuple[GpuRequest, FlavorMatches]) -> Feasible:
    gpus, constraints = key[0], key[1].outlook
    fitting = nodes.flavor_memo(fits)[gpus]
    matches = [match for match in key[1].each if match.flavor in fitting]
    usable = [match for match in matches if match.tolerated]
    if not usable:
        return Feasible()
    # A node that only might match is a landing only when no node surely does.
    chosen = [match for match in usable if match.sure] or usable
    assignments = dict.fromkeys(fitting[match.flavor][1] for match in chosen)
    latent = dict.fromkeys(fitting[match.flavor][1] for match in matches if match not in chosen)
    if constraints:
        future = _future(gpus, constraints)
        if gpus and constraints.pins(TYPE_KEYS):
            known = {value for match in matches for _, value in match.flavor.labels}
            future = tuple(_of_new_types(assignment, constraints, known) for assignment in future)
        latent.update(dict.fromkeys(future))
    fit = min(max(fitting[s.flavor][0], Fit.SURE if s.sure else Fit.MAYBE) for s in chosen)
    return Feasible(tuple(assignments), tuple(latent), fit, any(match.present for match in chosen))


def _of_new_types(
    assignment: Assignment, constraints: NodeConstraints, known: set[str]
) -> Assignment:
    """A pod that lists its types can meet a new one only if it lists one that no node has yet."""
    rules = {r for each in constraints.alternatives() for r in each if r.key in TYPE_KEYS}
    listed = {(r.key, value) for r in rules if r.operator == "In" for value in r.values}
    banned = _banned(constraints, {key for key, _ in listed})
    new = {value for key, value in listed - banned if value not in known}
    devices = (
        replace(d, models=tuple(m for m in d.models if m in new)) for d in assignment.devices
    )
    return replace(assignment, devices=tuple(device for device in devices if device.models))


def _banned(constraints: NodeConstraints, among: set[str]) -> set[tuple[str, str]]:
    """The labels, of these keys, that the pod rules out whichever term it goes by."""
    bans = [
        {(r.key, v) for r in each if r.key in among and r.operator == "NotIn" for v in r.values}
        for each in constraints.alternatives()
    ]
    return set.intersection(*bans) if bans else set()


def _future(gpus: GpuRequest, constraints: NodeConstraints) -> tuple[Assignment, ...]:
    alternatives = list(constraints.alternatives())

    def listed(key: str, operator: str) -> list[set[str]]:
        return [
            {v for r in each if r.key == key and r.operator == operator for v in r.values}
            for each in alternatives
        ]

    excluded = sorted(value for _, value in _banned(constraints, {keys.PRODUCT}))
    assignment = assign(None, gpus, tuple(excluded))
    if alternatives and constraints.pins(TYPE_KEYS):
        models = tuple(sorted({v for key in TYPE_KEYS for each in listed(key, "In") for v in each}))
        if models and not any(listed(cloud.INSTANCE_TYPE, "In")):
            devices = tuple(replace(device, models=models) for device in assignment.devices)
            assignment = replace(assignment, devices=devices)
    groups: list[str | None] = [ANY_GROUP]
    if constraints.pins(frozenset({keys.GROUP})):
        named = sorted({group for each in listed(keys.GROUP, "In") for group in each})
        banned = _banned(constraints, {keys.GROUP})
        groups = [group for group in named if (keys.GROUP, group) not in banned]
    elif not constraints.permits(keys.GROUP, ANY_GROUP):
        groups = [None]
    return tuple(replace(assignment, group=group) for group in groups or [None])
