"""What a pod adds to each cap of its route, on each landing that it could get."""

from collections.abc import Sequence
from operator import le

from msgspec.structs import replace

from webhook.policy.model.caps import Cap, Gpus, Meter, OfType, Resource
from webhook.policy.model.gputype import NVIDIA
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Host
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes.assignments import Landing
from webhook.policy.nodes.feasibility import ANY_GROUP, Reach

# One amount for each cap.
Row = tuple[Number, ...]

NO_HOST = Host()
# One meter's amount on each landing; the most and the least of them; the most on a latent one.
_Column = tuple[Row, Number, Number, Number]
_NONE: frozenset[int] = frozenset()


class Price(Value, frozen=True):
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

    meters: tuple[Meter, ...]
    holding: tuple[int, ...]
    by_host: bool


@cached(1024)
def tariff(meters: tuple[Meter, ...], holding: tuple[int, ...]) -> Tariff:
    return Tariff(meters, holding, any(isinstance(meter, Resource) for meter in meters))


def price(tariff: Tariff, limits: Row, host: Host, reach: Reach) -> Price:
    found = _unlimited(tariff, host if tariff.by_host else NO_HOST, reach)
    if all(map(le, found.most, limits)):
        return found
    within = (
        all(row[i] <= limit or i in found.avoidable for i, limit in enumerate(limits))
        for row in found.rows
    )
    return found if any(within) else replace(found, possible=False)


@cached(8192)
def _unlimited(tariff: Tariff, host: Host, reach: Reach) -> Price:
    meters, possible = tariff.meters, bool(reach.landings)
    if not meters:
        return Price(((),) * len(reach.landings), (), (), (), False, possible, _NONE)
    amounts, most, least, latent = zip(*[_column(m, host, reach) for m in meters], strict=True)
    avoidable = _NONE
    if not reach.present and all(
        x.kind is None and all(d.untyped for d in x.devices) for x in reach.landings
    ):
        avoidable = frozenset(i for i, meter in enumerate(meters) if isinstance(meter, OfType))
    capped = bool([i for i in tariff.holding if most[i] or latent[i]])
    return Price(
        tuple(zip(*amounts, strict=True)), most, least, latent, capped, possible, avoidable
    )


def _column(meter: Meter, host: Host, reach: Reach) -> _Column:
    if not isinstance(meter, Resource) or not (amount := host.get(meter.name)):
        return _measure(meter, NO_HOST, reach)
    if meter.group is None and reach.landings:
        return ((amount,) * len(reach.landings), amount, amount, amount if reach.latent else 0)
    return _measure(meter, host, reach)


@cached(4096)
def _measure(meter: Meter, host: Host, reach: Reach) -> _Column:
    amounts = tuple(amount_of(meter, host, landing) for landing in reach.landings)
    latent = max((amount_of(meter, host, landing) for landing in reach.latent), default=0)
    return (amounts, max(amounts, default=0), min(amounts, default=0), latent)


def excess(caps: Sequence[Cap], amounts: Row, avoidable: frozenset[int] = frozenset()) -> list[int]:
    """The caps that these amounts alone are larger than."""
    return [i for i, cap in enumerate(caps) if amounts[i] > cap.limit and i not in avoidable]


def amount_of(meter: Meter, host: Host, landing: Landing) -> Number:
    if isinstance(meter, Gpus):
        return sum(device.gpus for device in landing.devices if device.vendor == NVIDIA)
    if isinstance(meter, OfType):
        wanted = meter.type
        return sum(
            d.count if wanted.profile else d.gpus for d in landing.devices if d.may_be(wanted)
        )
    if meter.group is not None and landing.group not in (meter.group, ANY_GROUP):
        return 0
    if meter.name == "pods":
        return 1000
    return dict(landing.resources).get(meter.name, host.get(meter.name))
