"""The ways to serve a demand on each kind of node, best first.

They depend on the demand and the kinds of node alone, never on present use, so twins get the same.
"""

import math
from itertools import islice, product

from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Fraction, Number, ratio
from webhook.policy.model.requests import GpuConstraints, GpuRequest, Share
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes.assignments import Assignment, Fit, assign, fit_from, fit_of, share_offer
from webhook.policy.nodes.index import NodeIndex

# Bounds the work for a pod with a share in each of many containers.
MAX_COMBINATIONS = 64
# In place of `multiReplica`, in the modes that take no replicas or partitions for a share.
WHOLE_ONLY = "whole"


class ConversionRequest(Value, frozen=True):
    """`kept` goes to the scheduler as it is; `picked` must become device-plugin resources."""

    kept: GpuRequest
    converted: tuple[Share, ...]
    multi_replica: str
    # Another vendor's resource that the pod asks for without naming a type.
    untyped_other: str | None = None


class DeviceRequest(Value, frozen=True):
    resource: str
    count: int
    shared: bool


class Option(Value, frozen=True):
    device_request: DeviceRequest
    fit: Fit
    # What it gives, in the share's own measure: MiB, or a part of a card.
    size: Number


class Candidate(Value, frozen=True):
    flavor: Flavor
    device_requests: tuple[DeviceRequest, ...]
    fit: Fit
    size: Number
    gpus: GpuRequest
    assignment: Assignment

    def rank(self) -> tuple[object, ...]:
        device_requests = self.device_requests
        whole = sum(not device_request.shared for device_request in device_requests)
        return (
            self.fit,
            whole,
            self.size,
            [(p.resource, p.count) for p in device_requests],
            self.flavor.labels,
        )


def candidates(nodes: NodeIndex, wanted: ConversionRequest) -> tuple[Candidate, ...]:
    """Call it through `fleet.kind_memo`."""
    found = []
    for flavor in nodes.flavors:
        if not flavor.offers or (base := constraints_fit(flavor, wanted.kept)) is Fit.NEVER:
            continue
        each = [options(flavor, share, wanted) for share in wanted.converted]
        for chosen in islice(product(*each), MAX_COMBINATIONS):
            device_requests = tuple([option.device_request for option in chosen])
            gpus = served(wanted, device_requests)
            if fitting := nodes.flavor_memo(_fitting)[flavor, gpus]:
                fit = max([base, fitting[0], *(option.fit for option in chosen)])
                size = sum(option.size for option in chosen)
                found.append(Candidate(flavor, device_requests, fit, size, gpus, fitting[1]))
    return tuple(sorted(found, key=Candidate.rank))


def _fitting(nodes: NodeIndex, key: tuple[Flavor, GpuRequest]) -> tuple[Fit, Assignment] | None:
    fit = fit_of(*key)
    return None if fit is Fit.NEVER else (fit, assign(*key))


@cached(2048)
def served(wanted: ConversionRequest, device_requests: tuple[DeviceRequest, ...]) -> GpuRequest:
    """What the scheduler sees once the picks stand in for the shares."""
    kept = wanted.kept
    given = tuple(
        (share.container.bare(), ((device_request.resource, device_request.count),))
        for share, device_request in zip(wanted.converted, device_requests, strict=True)
    )
    return GpuRequest(kept.plain + given, kept.shares, GpuConstraints(kept.constraints.types))


def suffices(
    device_requests: tuple[DeviceRequest, ...], candidate: Candidate, wanted: ConversionRequest
) -> bool:
    """Whether these picks serve on the candidate's kind too, perhaps with replicas to spare."""
    for device_request, least in zip(device_requests, candidate.device_requests, strict=True):
        offer = candidate.flavor.offer(device_request.resource)
        alike = (
            offer
            and device_request.shared
            and least.shared
            and device_request.resource == least.resource
        )
        most = most_replicas(offer, wanted.multi_replica) if offer and alike else 0
        if device_request != least and not least.count <= device_request.count <= most:
            return False
    return True


def whole_gpus(wanted: ConversionRequest) -> tuple[DeviceRequest, ...]:
    return tuple(DeviceRequest(keys.GPU, share.devices, shared=False) for share in wanted.converted)


def kept_offers(flavor: Flavor, gpus: GpuRequest) -> list[Offer | None]:
    return [flavor.offer(name) for name, _ in gpus.units()] + [
        share_offer(flavor, share) for share in gpus.shares
    ]


def constraints_fit(flavor: Flavor, gpus: GpuRequest) -> Fit:
    constraints = gpus.constraints
    doubts = [mode_fit(flavor, constraints), cuda_fit(flavor, constraints)]
    if constraints.types:
        doubts += [
            type_fit(flavor, offer, constraints.types, plain=True) if offer else Fit.MAYBE
            for offer in kept_offers(flavor, gpus)
        ]
        for name, units in gpus.units():
            offer = flavor.offer(name)
            if (
                offer
                and len(offer.cards) > 1
                and units > (units_of_type(offer, constraints.types) or 0)
            ):
                doubts.append(fit_from([False], flavor))
    return max(doubts)


def units_of_type(offer: Offer, types: tuple[GpuType, ...]) -> int | None:
    """On a node with different cards, only some units are of the types that a pod names."""
    if not types or len(offer.cards) == 1:
        return offer.units
    cards = [card for card in offer.cards if any(t.covers(offer.model(card)) for t in types)]
    return sum(card.count or 0 for card in cards) * offer.replicas


def mode_fit(flavor: Flavor, constraints: GpuConstraints) -> Fit:
    if not constraints.mode:
        return Fit.SURE
    return fit_from([None if flavor.mode is None else flavor.mode == constraints.mode], flavor)


def cuda_fit(flavor: Flavor, constraints: GpuConstraints) -> Fit:
    if not constraints.cuda:
        return Fit.SURE
    return fit_from([None if flavor.cuda is None else flavor.cuda >= constraints.cuda], flavor)


def type_fit(flavor: Flavor, offer: Offer, types: tuple[GpuType, ...], *, plain: bool) -> Fit:
    """A plain `nvidia.com/gpu` means a card, unless the type names a partition."""
    if not types:
        return Fit.SURE
    card_meant = plain and offer.profile is not None and offer.prefix == keys.GPU
    usable = [
        each
        for each in types
        if (
            each.profile == offer.profile or offer.units is None if each.profile else not card_meant
        )
    ]
    answers = [
        any(each.covers(model) for each in usable)
        if (model := offer.model(card))
        else (None if any(each.vendor == offer.vendor for each in usable) else False)
        for card in offer.cards
    ]
    return fit_from(answers, flavor)


def options(flavor: Flavor, share: Share, wanted: ConversionRequest) -> list[Option]:
    found = []
    for offer in flavor.offers:
        if offer.vendor != "nvidia" or offer.resource == keys.VGPU:
            continue
        option = (
            _whole(flavor, offer, share) if offer.whole else _shared(flavor, offer, share, wanted)
        )
        if option:
            typed = type_fit(flavor, offer, wanted.kept.constraints.types, plain=share.whole)
            if (fit := max(option.fit, typed)) is not Fit.NEVER:
                found.append(Option(option.device_request, fit, option.size))
    return sorted(
        found, key=lambda option: (option.fit, not option.device_request.shared, option.size)
    )


def _whole(flavor: Flavor, offer: Offer, share: Share) -> Option:
    # Without labels a node may as well be time-sliced.
    known = all(map(offer.model, offer.cards)) and offer.resource == keys.GPU
    fit = Fit.SURE if known else Fit.MAYBE
    size: Number = 1
    if share.memory:
        sizes = [card.memory for card in offer.cards]
        answers = [None if mib is None else mib >= share.memory for mib in sizes]
        fit, size = max(fit, fit_from(answers, flavor)), min(mib or 0 for mib in sizes)
    return Option(DeviceRequest(offer.resource, share.devices, shared=False), fit, size)


def most_replicas(offer: Offer, multi_replica: str) -> int:
    """Several replicas make one share only where they are sure to lie on one device."""
    on_one = multi_replica == "single-gpu-nodes" and offer.devices == 1
    together = offer.strategy == "time-slicing" and (on_one or multi_replica == "always")
    return offer.replicas if together else 1


def _shared(flavor: Flavor, offer: Offer, share: Share, wanted: ConversionRequest) -> Option | None:
    if share.whole or share.devices > 1 or wanted.multi_replica == WHOLE_ONLY:
        return None
    most = most_replicas(offer, wanted.multi_replica)
    sure = Fit.MAYBE if flavor.stale else Fit.SURE
    if share.fraction:
        devices: list[tuple[Number, Fit]] = [(offer.portion, sure)]
    else:
        sizes = [card.memory for card in offer.cards]
        if not all(sizes):
            return Option(DeviceRequest(offer.resource, 1, shared=True), Fit.MAYBE, 0)
        known = sorted(filter(None, sizes))
        devices = [(known[0], sure), (known[-1], Fit.MAYBE)]
    for device, fit in devices:
        count = _replicas(share, device, offer.replicas)
        if count <= most:
            size = ratio(count * device, offer.replicas)
            return Option(DeviceRequest(offer.resource, count, shared=True), fit, size)
    return (
        Option(DeviceRequest(offer.resource, most, shared=True), Fit.UNLIKELY, 0)
        if flavor.stale
        else None
    )


def _replicas(share: Share, device: Number, replicas: int) -> int:
    """How many replicas of a device of this size cover the share."""
    amount = share.fraction or share.memory or 0
    if share.rounded:
        return math.floor((amount - Fraction(1, 1000)) * replicas / device) + 1
    return -(-amount * replicas // device)
