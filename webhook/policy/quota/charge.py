"""What a pod adds to the caps of its queues, on each flavor that it could land on."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from webhook.policy.model.cache import cached
from webhook.policy.model.caps import Cap, Gpus, OfType, QuotaResource, Resource
from webhook.policy.model.gputype import NVIDIA
from webhook.policy.model.keys import GPU
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Requests
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.nodes.feasibility import ANY_GROUP, Feasible

# An amount, perhaps 0, of each resource that some cap of the pod limits.
Usage = Mapping[QuotaResource, Number]
_NOTHING = Requests()


class Charge(Struct, frozen=True, gc=False):
    """Until a pod is bound we do not know which assignment it gets, so it is charged `most`."""

    on: Mapping[Assignment, Usage]
    most: Usage
    least: Usage
    # The most on any latent assignment.
    latent: Usage
    # Types that it is charged for only because no node is known. It can be steered clear of them.
    avoidable: frozenset[QuotaResource]
    # The resources that it uses on some assignment, latent ones included.
    uses: frozenset[QuotaResource]
    # By uid, the part of `most` that is for each claim which other pods may use too.
    shared: Mapping[str, Usage] = {}

    @property
    def first(self) -> Usage:
        return next(iter(self.on.values()))

    def varies(self, cap: Cap) -> bool:
        """Whether what the pod adds to a cap depends on where it lands."""
        return self.most[cap.resource] != self.least[cap.resource]

    def least_each(self, resource: QuotaResource) -> Number:
        """The least that each of many such pods adds. A claim that they share counts only once."""
        return max(0, self.least[resource] - sum(each[resource] for each in self.shared.values()))

    def smallest(self, cap: Cap) -> Number:
        """The least that it adds to a cap, on the assignments where it adds anything."""
        return min(filter(None, (each[cap.resource] for each in self.on.values())), default=0)

    def exceeded(self, caps: Iterable[Cap], usage: Usage) -> list[Cap]:
        """The caps that are too small for this usage even when they are empty."""
        over = (cap for cap in caps if usage[cap.resource] > cap.ceiling)
        return [cap for cap in over if cap.resource not in self.avoidable]

    def fits_empty(self, caps: tuple[Cap, ...]) -> bool:
        """Whether some assignment is within all of these caps, were they empty."""
        return any(not self.exceeded(caps, usage) for usage in self.on.values())


def charge_for(
    resources: tuple[QuotaResource, ...], requests: Requests, feasible: Feasible
) -> Charge:
    # Pods that differ only in CPU or memory share one Charge, unless a cap counts those.
    counted = Resource in map(type, resources)
    return _charge(resources, requests if counted else _NOTHING, feasible)


@cached
def _charge(resources: tuple[QuotaResource, ...], requests: Requests, feasible: Feasible) -> Charge:
    def usage(assignment: Assignment) -> Usage:
        return {resource: amount_of(resource, requests, assignment) for resource in resources}

    on = {assignment: usage(assignment) for assignment in feasible.assignments}
    latent = [usage(assignment) for assignment in feasible.latent]
    unknown = not feasible.present and all(a.flavor is None and a.untyped for a in on)
    most, shared = _most_with_shared(resources, on)
    return Charge(
        on,
        most,
        least={r: min((each[r] for each in on.values()), default=0) for r in resources},
        latent={r: max((each[r] for each in latent), default=0) for r in resources},
        avoidable=frozenset(r for r in resources if unknown and isinstance(r, OfType)),
        uses=frozenset(r for r in resources if any(each[r] for each in (*on.values(), *latent))),
        shared=shared,
    )


def _most_with_shared(
    resources: tuple[QuotaResource, ...], on: Mapping[Assignment, Usage]
) -> tuple[Usage, Mapping[str, Usage]]:
    """Each shared claim counts at its own most, so that the ledger can take it out again."""
    shared: dict[str, dict[QuotaResource, Number]] = {}
    own: dict[QuotaResource, Number] = dict.fromkeys(resources, 0)
    for assignment, usage in on.items():
        for resource in resources:
            rest = usage[resource]
            for claim, part in assignment.shared:
                amount, most = _of_claim(resource, part), shared.setdefault(claim.shared, {})
                most[resource], rest = max(amount, most.get(resource, 0)), rest - amount
            own[resource] = max(own[resource], rest)
    return {r: own[r] + sum(each[r] for each in shared.values()) for r in resources}, shared


def _of_claim(resource: QuotaResource, part: Assignment) -> Number:
    is_pods = isinstance(resource, Resource) and resource.name == "pods"
    return 0 if is_pods else amount_of(resource, _NOTHING, part)


def most_of(resource: QuotaResource, feasible: Feasible) -> Number:
    """The GPUs, or devices of a type, that a pod is charged. A sum has each shared claim once."""
    charge = _charge((resource,), _NOTHING, feasible)
    if not charge.shared:
        return charge.most[resource]
    elsewhere = (c.shared for c, _ in feasible.assignments[0].shared if c.counted_elsewhere)
    return charge.most[resource] - sum(charge.shared[uid][resource] for uid in elsewhere)


def amount_of(resource: QuotaResource, requests: Requests, assignment: Assignment) -> Number:
    """How much of a capped resource a pod uses, if it gets this assignment."""
    devices = assignment.devices
    if isinstance(resource, Gpus):
        return sum(device.gpus for device in devices if device.vendor == NVIDIA)
    if isinstance(resource, OfType):
        return sum(device.amount(resource.type) for device in devices)
    if resource.group is not None and assignment.group not in (resource.group, ANY_GROUP):
        return 0
    if resource.name == "pods":
        return 1000
    amount = dict(assignment.resources).get(resource.name) or requests.get(resource.name)
    return amount if resource.counts_vgpus or resource.name != GPU else amount - assignment.vgpus
