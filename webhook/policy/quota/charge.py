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

    @property
    def first(self) -> Usage:
        return next(iter(self.on.values()))

    def varies(self, cap: Cap) -> bool:
        """Whether what the pod adds to a cap depends on where it lands."""
        return self.most[cap.resource] != self.least[cap.resource]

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
    return Charge(
        on,
        most={r: max((each[r] for each in on.values()), default=0) for r in resources},
        least={r: min((each[r] for each in on.values()), default=0) for r in resources},
        latent={r: max((each[r] for each in latent), default=0) for r in resources},
        avoidable=frozenset(r for r in resources if unknown and isinstance(r, OfType)),
        uses=frozenset(r for r in resources if any(each[r] for each in (*on.values(), *latent))),
    )


def most_of(resource: QuotaResource, feasible: Feasible) -> Number:
    """How many GPUs, or devices of a type, a pod is charged."""
    return _charge((resource,), _NOTHING, feasible).most[resource]


def amount_of(resource: QuotaResource, requests: Requests, assignment: Assignment) -> Number:
    """How much of a capped resource a pod uses, if it gets this assignment."""
    devices = assignment.devices
    if isinstance(resource, Gpus):
        return sum(device.gpus for device in devices if device.vendor == NVIDIA)
    if isinstance(resource, OfType):
        wanted = resource.type
        return sum(d.count if wanted.profile else d.gpus for d in devices if d.may_be(wanted))
    if resource.group is not None and assignment.group not in (resource.group, ANY_GROUP):
        return 0
    if resource.name == "pods":
        return 1000
    amount = dict(assignment.resources).get(resource.name) or requests.get(resource.name)
    return amount if resource.counts_vgpus or resource.name != GPU else amount - assignment.vgpus
