"""Where a pod could land, and so what it must be charged for."""

from collections.abc import Callable

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import Value
from webhook.policy.nodes import cloud
from webhook.policy.nodes.assignments import Assignment, Fit, assign, fit_of
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.index import NodeIndex, until_a_flavor_changes
from webhook.policy.nodes.matching import FlavorMatches, matching_flavors
from webhook.policy.request.scheduling import NodeConstraints, PodRequest

# The node group of a node that we know nothing of. No label can have this value.
ANY_GROUP = "*"
Models = tuple[str, ...]


class Feasible(Value, frozen=True):
    """What a pod would get on each flavor that could take it. None at all: it can never fit."""

    assignments: tuple[Assignment, ...] = ()
    # Where it could land only after a change: a new flavor, or a toleration added to the pod.
    latent: tuple[Assignment, ...] = ()
    # The best fit among the assignments, and whether one of their nodes exists now.
    fit: Fit = Fit.SURE
    present: bool = True
    # The assignments that no existing node and no node pool gives. Only an autoscaler could.
    absent: tuple[Assignment, ...] = ()

    def without_absent(self) -> "Feasible":
        rest = tuple(each for each in self.assignments if each not in self.absent)
        return replace(self, assignments=rest, latent=self.latent + self.absent, absent=())


def on_known_nodes(nodes: NodeIndex, request: PodRequest) -> Feasible:
    """For an unbound pod, on the nodes that exist, are remembered, or belong to a node pool."""
    matches = matching_flavors(nodes, request.constraints, request.requests.size)
    return _on_flavors(nodes, request.gpus, matches)


def on_future_nodes(request: PodRequest) -> Feasible:
    """For a pod that fits no known node, in case one that fits should appear."""
    future = _future(request.gpus, request.constraints)
    return Feasible(future, fit=Fit.MAYBE, present=False, absent=future)


def on_its_node(flavor: Flavor | None, gpus: GpuRequest) -> Feasible:
    """For a bound pod. The flavor is None if the watch of pods is ahead of the watch of nodes."""
    assignment = assign(flavor, gpus)
    return Feasible((assignment if flavor else replace(assignment, group=ANY_GROUP),))


def too_little_known(nodes: NodeIndex, request: PodRequest) -> bool:
    """Whether the pod names a node that may be joining, or the cluster has no such node at all."""
    if nodes.unseen_name(request.constraints) is not None:
        return True
    if awaits_devices(nodes, request.gpus):
        return True
    return not any(flavor.offers or not request.gpus for flavor in nodes.flavors)


def awaits_devices(nodes: NodeIndex, gpus: GpuRequest) -> bool:
    """Whether DRA may serve the request with devices of which no ResourceSlice of ours tells."""
    if not (gpus.claims or any(name in nodes.classes.serving for name, _ in gpus.units())):
        return False
    pools = nodes.each(nodes.absent & ~nodes.remembered)
    # A node pool does not say what its nodes will publish.
    in_pools = any(node.flavor.offers for node in pools)
    return in_pools or not nodes.has_devices or any(claim.may_be_other for claim in gpus.claims)


@until_a_flavor_changes
def _on_flavors(nodes: NodeIndex, gpus: GpuRequest, matches: FlavorMatches) -> Feasible:
    fits = {match: fit_of(match.flavor, gpus) for match in matches.each}
    fitting = {match: assign(match.flavor, gpus) for match in fits if fits[match] < Fit.NEVER}
    usable = [match for match in fitting if match.tolerated]
    # A claim that is allocated keeps the pod on its node, but may be freed before the pod is bound.
    for flavor in filter(None, (claim.flavor for claim in gpus.claims)):
        usable = [match for match in usable if match.flavor == flavor] or usable
    if not usable:
        return Feasible()
    # A node that only might match counts only if no node surely does.
    chosen = [match for match in usable if match.sure] or usable
    latent = [assignment for match, assignment in fitting.items() if match not in chosen]
    if constraints := matches.future:
        future = _future(gpus, constraints)
        if gpus and constraints.pins(TYPE_KEYS):
            known = {value for match in fitting for _, value in match.flavor.labels}
            future = tuple(_of_new_types(each, constraints, known) for each in future)
        latent += future
    assignments = tuple(dict.fromkeys(fitting[match] for match in chosen))
    at_hand = {fitting[match] for match in chosen if not match.remembered}
    return Feasible(
        assignments,
        tuple(dict.fromkeys(latent)),
        min(max(fits[match], Fit.SURE if match.sure else Fit.MAYBE) for match in chosen),
        any(match.present for match in chosen),
        tuple(each for each in assignments if each not in at_hand),
    )


def _future(gpus: GpuRequest, constraints: NodeConstraints) -> tuple[Assignment, ...]:
    """The most that the pod could get on a flavor not seen yet, in each group that it accepts."""
    assignment = assign(None, gpus, tuple(sorted(constraints.banned(keys.PRODUCT))))
    # An instance type is no name of a model, so it leaves the type open.
    if constraints.pins(TYPE_KEYS) and not constraints.listed(cloud.INSTANCE_TYPE):
        models = tuple(sorted({value for key in TYPE_KEYS for value in constraints.listed(key)}))
        if models:
            assignment = _with_models(assignment, lambda _: models)
    groups: list[str | None] = [ANY_GROUP]
    if constraints.pins(frozenset({keys.GROUP})):
        groups = [*sorted(constraints.listed(keys.GROUP) - constraints.banned(keys.GROUP))]
    elif not constraints.permits(keys.GROUP, ANY_GROUP):
        groups = [None]
    return tuple(replace(assignment, group=group) for group in groups or [None])


def _of_new_types(future: Assignment, constraints: NodeConstraints, known: set[str]) -> Assignment:
    """A pod that lists its types can meet a new one only if it lists one that no node has yet."""
    listed = (constraints.listed(key) - constraints.banned(key) for key in TYPE_KEYS)
    new = set().union(*listed) - known
    return _with_models(future, lambda models: tuple(each for each in models if each in new))


def _with_models(assignment: Assignment, narrowed: Callable[[Models], Models]) -> Assignment:
    """A device that is left with no model is dropped."""
    devices = (replace(each, models=narrowed(each.models)) for each in assignment.devices)
    shared = tuple((claim, _with_models(own, narrowed)) for claim, own in assignment.shared)
    return replace(assignment, devices=tuple(d for d in devices if d.models), shared=shared)
