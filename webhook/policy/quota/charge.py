"""What a pod adds to each cap of its route, on each landing that it could get."""

from collections.abc import Sequence
from operator import le

from msgspec.structs import replace

from webhook.policy.model.caps import Cap, Gpus, OfType, QuotaResource, Resource
from webhook.policy.model.gputype import NVIDIA
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Requests
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.nodes.feasibility import ANY_GROUP, Feasible

# One amount for each cap.
Row = tuple[Number, ...]

NO_HOST = Requests()
# One meter's amount on each landing; the most and the least of them; the most on a latent one.
_Column = tuple[Row, Number, Number, Number]
_NONE: frozenset[int] = frozenset()


class Charge(Value, frozen=True):
    rows: tuple[Row, ...]
    # For each cap: the most and the least of the rows, and the most on any latent landing.
    most: Row
    least: Row
    latent: Row
    # Whether it adds, or could come to add, to a cap that holds it.
    capped: bool
    # Whether some landing is within every cap, were they all empty.
    possible: bool
    # Type caps that it adds to only because no node is known; it can be steered clear of them.
    avoidable: frozenset[int]


class Tariff(Value, frozen=True):
    """A route's caps without their limits. Queues that cap the same things share their prices."""

    resources: tuple[QuotaResource, ...]
    holding: tuple[int, ...]
    by_host: bool


@cached(1024)
def tariff(resources: tuple[QuotaResource, ...], holding: tuple[int, ...]) -> Tariff:
    return Tariff(resources, holding, any(isinstance(resource, Resource) for resource in resources))


def price(tariff: Tariff, limits: Row, requests: Requests, reach: Feasible) -> Charge:
    found = _unlimited(tariff, requests if tariff.by_host else NO_HOST, reach)
    if all(map(le, found.most, limits)):
        return found
    within = (
        all(row[i] <= limit or i in found.avoidable for i, limit in enumerate(limits))
        for row in found.rows
    )
    return found if any(within) else replace(found, possible=False)


@cached(8192)
def _unlimited(tariff: Tariff, requests: Requests, reach: Feasible) -> Charge:
    resources, possible = tariff.resources, bool(reach.assignments)
    if not resources:
        return Charge(((),) * len(reach.assignments), (), (), (), False, possible, _NONE)
    amounts, most, least, latent = zip(
        *[_column(m, requests, reach) for m in resources], strict=True
    )
    avoidable = _NONE
    if not reach.present and all(
        x.flavor is None and all(d.untyped for d in x.devices) for x in reach.assignments
    ):
        avoidable = frozenset(
            i for i, resource in enumerate(resources) if isinstance(resource, OfType)
        )
    capped = bool([i for i in tariff.holding if most[i] or latent[i]])
    return Charge(
        tuple(zip(*amounts, strict=True)), most, least, latent, capped, possible, avoidable
    )


def _column(resource: QuotaResource, requests: Requests, reach: Feasible) -> _Column:
    if not isinstance(resource, Resource) or not (amount := requests.get(resource.name)):
        return _measure(resource, NO_HOST, reach)
    if resource.group is None and reach.assignments:
        return ((amount,) * len(reach.assignments), amount, amount, amount if reach.latent else 0)
    return _measure(resource, requests, reach)


@cached(4096)
def _measure(resource: QuotaResource, requests: Requests, reach: Feasible) -> _Column:
    amounts = tuple(amount_of(resource, requests, assignment) for assignment in reach.assignments)
    latent = max(
        (amount_of(resource, requests, assignment) for assignment in reach.latent), default=0
    )
    return (amounts, max(amounts, default=0), min(amounts, default=0), latent)


def excess(caps: Sequence[Cap], amounts: Row, avoidable: frozenset[int] = frozenset()) -> list[int]:
    """The caps that these amounts alone are larger than."""
    return [i for i, cap in enumerate(caps) if amounts[i] > cap.limit and i not in avoidable]


def amount_of(resource: QuotaResource, requests: Requests, assignment: Assignment) -> Number:
    if isinstance(resource, Gpus):
        return sum(device.gpus for device in assignment.devices if device.vendor == NVIDIA)
    if isinstance(resource, OfType):
        wanted = resource.type
        return sum(
            d.count if wanted.profile else d.gpus for d in assignment.devices if d.may_be(wanted)
        )
    if resource.group is not None and assignment.group not in (resource.group, ANY_GROUP):
        return 0
    if resource.name == "pods":
        return 1000
    return dict(assignment.resources).get(resource.name, requests.get(resource.name))
