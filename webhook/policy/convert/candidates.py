"""The ways to serve a GPU request on each flavor, best first.

They depend on the request and the flavors alone, never on present use, so equal pods get the same.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, product

from msgspec.structs import replace

from webhook.policy.convert import claims
from webhook.policy.convert.claims import ClaimContext
from webhook.policy.dra.own import OwnTemplate
from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.quantity import Fraction, Number, ratio
from webhook.policy.model.requests import GpuConstraints, GpuRequest, Share
from webhook.policy.model.value import Value
from webhook.policy.nodes import devices
from webhook.policy.nodes.assignments import Assignment, Fit, assign, fit_from, fit_of
from webhook.policy.nodes.constraints import cards_fit, constraints_fit, type_fit
from webhook.policy.nodes.index import NodeIndex, until_a_flavor_changes
from webhook.policy.request.styles import volcano

# Bounds the work for a pod with a share in each of many containers.
MAX_COMBINATIONS = 64
# In place of `multiReplica`, in the modes that take no replicas or partitions for a share.
WHOLE_ONLY = "whole"


class DeviceRequest(Value, frozen=True):
    """So many units of one of a device plugin's resources, given in place of a share."""

    resource: str
    count: int
    # False if the units are whole GPUs.
    shared: bool
    # For a vGPU that is no whole card: the blocks of each card's memory.
    blocks: int | None = None
    # In mode DRA: the template of the claim that asks for them.
    template: OwnTemplate | None = None

    def __str__(self) -> str:
        if self.template:
            return f"a claim for {self.template}"
        memory = f", {volcano.MEMORY}={self.blocks}" if self.blocks else ""
        return f"{self.resource}={self.count}{memory}"

    def as_vgpu(self, asked: Share) -> Share:
        """The share that Volcano reads from these units."""
        container, fraction = asked.container.unnamed(), None if self.blocks else 1
        return Share(container, volcano.STYLE, fraction, self.blocks, self.count, cores=asked.cores)


class ConversionRequest(Value, frozen=True):
    """A pod's GPU request in two parts: what the scheduler takes, and shares to be converted."""

    kept: GpuRequest
    converted: tuple[Share, ...]
    multi_replica: str
    # The shares become Volcano's vGPUs, and not the resources of NVIDIA's plugin.
    to_vgpus: bool = False
    # Or claims, which then need this.
    to_claims: ClaimContext | None = None

    def served_by(self, given: tuple[DeviceRequest, ...]) -> GpuRequest:
        """What the scheduler sees once these devices stand in for the converted shares."""
        kept, pairs = self.kept, zip(self.converted, given, strict=True)
        types = GpuConstraints(kept.constraints.types)
        if self.to_vgpus:
            vgpus = tuple(device.as_vgpu(share) for share, device in pairs)
            return GpuRequest(kept.plain, kept.shares + vgpus, types, kept.claims)
        if self.to_claims:
            made = map(self.to_claims.claim, dict(self.entries(given).values()).values())
            return GpuRequest(kept.plain, (), types, (*kept.claims, *made))
        units = tuple(
            (share.container.unnamed(), ((device.resource, device.count),))
            for share, device in pairs
        )
        return GpuRequest(kept.plain + units, kept.shares, types, kept.claims)

    def entries(self, given: Sequence[DeviceRequest]) -> claims.Entries:
        return claims.entries(self.converted, [each.template for each in given])

    def whole_gpus(self) -> tuple[DeviceRequest, ...]:
        if context := self.to_claims:
            return tuple(_claimed(share, context.whole(share), False) for share in self.converted)
        resource = keys.VGPU if self.to_vgpus else keys.GPU
        return tuple(DeviceRequest(resource, each.devices, shared=False) for each in self.converted)

    def offers(self, flavor: Flavor) -> list[Offer]:
        """The offers of a flavor that a share can be converted to."""
        if self.to_vgpus:
            offer = flavor.offer(keys.VGPU) or flavor.offer(keys.GPU)
            return [offer] if offer and not offer.profile else []
        if self.to_claims:
            return [offer for offer in flavor.offers if offer.dra]
        nvidia = (offer for offer in flavor.offers if offer.vendor == "nvidia")
        return [offer for offer in nvidia if offer.resource != keys.VGPU and not offer.claim_only]


class Option(Value, frozen=True):
    """One way to serve one share on one flavor."""

    device: DeviceRequest
    fit: Fit
    # What it gives, in the share's own measure: MiB, or a part of a card.
    size: Number


class Candidate(Value, frozen=True):
    """One way to serve the whole pod on one flavor: an option for each converted share."""

    flavor: Flavor
    given: tuple[DeviceRequest, ...]
    fit: Fit
    size: Number
    assignment: Assignment

    @property
    def gpus(self) -> Number:
        """What it is charged."""
        return sum(device.gpus for device in self.assignment.devices)

    def rank(self) -> tuple[object, ...]:
        """A sure fit first, then shared before whole, then the smallest. Names break ties."""
        whole = sum(not device.shared for device in self.given)
        resources = [(device.resource, device.count) for device in self.given]
        return self.fit, whole, self.size, resources, self.flavor.labels

    def is_served_by(self, given: tuple[DeviceRequest, ...], multi_replica: str) -> bool:
        """Whether these devices suffice on this flavor too, perhaps with replicas to spare."""
        for device, least in zip(given, self.given, strict=True):
            offer = self.flavor.offer(device.resource)
            same = device == replace(least, count=device.count, shared=device.shared)
            alike = same and device.shared and least.shared
            most = most_replicas(offer, multi_replica) if offer and alike else 0
            if device != least and not least.count <= device.count <= most:
                return False
        return True


@until_a_flavor_changes
def candidates(nodes: NodeIndex, wanted: ConversionRequest) -> tuple[Candidate, ...]:
    found = []
    for flavor in nodes.flavors:
        if not flavor.offers or (base := constraints_fit(flavor, wanted.kept)) is Fit.NEVER:
            continue
        each = [options(flavor, share, wanted) for share in wanted.converted]
        for chosen in islice(product(*each), MAX_COMBINATIONS):
            given = tuple(option.device for option in chosen)
            gpus = wanted.served_by(given)
            fit = max(base, fit_of(flavor, gpus), *(option.fit for option in chosen))
            if fit is not Fit.NEVER:
                size = sum(option.size for option in chosen)
                found.append(Candidate(flavor, given, fit, size, assign(flavor, gpus)))
    return tuple(sorted(found, key=Candidate.rank))


def options(flavor: Flavor, share: Share, wanted: ConversionRequest) -> list[Option]:
    """Each of a flavor's offers that suffices for a share, best first."""
    found = []
    for offer, option in _by_offer(flavor, share, wanted):
        if option:
            typed = type_fit(flavor, offer, wanted.kept.constraints.types, plain=share.whole)
            if cards := wanted.kept.constraints.cards:
                typed = max(typed, cards_fit(flavor, offer, cards))
            if (fit := max(option.fit, typed)) is not Fit.NEVER:
                found.append(Option(option.device, fit, option.size))
    return sorted(found, key=lambda option: (option.fit, not option.device.shared, option.size))


def _by_offer(
    flavor: Flavor, share: Share, wanted: ConversionRequest
) -> Iterator[tuple[Offer, Option | None]]:
    if context := wanted.to_claims:
        for group in flavor.devices:
            offer = devices.offer_on(flavor, group.kind)
            if found := context.smallest(share, group, offer):
                template, size = found
                device = _claimed(share, template, bool(template.share or template.profile))
                yield offer, Option(device, Fit.SURE, size)
        return
    for offer in wanted.offers(flavor):
        serve = _vgpu if wanted.to_vgpus else _whole if offer.whole else _shared
        yield offer, serve(flavor, offer, share, wanted.multi_replica)


def _claimed(share: Share, template: OwnTemplate, shared: bool) -> DeviceRequest:
    resource = keys.MIG + template.profile if template.profile else keys.GPU
    return DeviceRequest(resource, share.devices, shared and not share.whole, template=template)


def most_replicas(offer: Offer, multi_replica: str) -> int:
    """Several replicas make one share only where they are sure to lie on one device."""
    on_one = multi_replica == "single-gpu-nodes" and offer.devices == 1
    together = offer.strategy == "time-slicing" and (on_one or multi_replica == "always")
    return offer.replicas if together else 1


def _whole(flavor: Flavor, offer: Offer, share: Share, _multi_replica: str) -> Option | None:
    # Without labels a node may as well be time-sliced.
    known = all(map(offer.model, offer.cards)) and offer.resource == keys.GPU
    fit = Fit.SURE if known else Fit.MAYBE
    size: Number = 1
    if share.memory:
        fit = max(fit, _memory_fit(flavor, offer, share))
        size = min(card.memory or 0 for card in offer.cards)
    return Option(DeviceRequest(offer.resource, share.devices, shared=False), fit, size)


def _vgpu(flavor: Flavor, offer: Offer, share: Share, _multi_replica: str) -> Option | None:
    """A fraction of the largest card as memory, since Volcano may pick any card of the node.

    It is rounded down, as Volcano rounds a percentage, so that four quarters fit one card.
    """
    largest = max(card.memory or 0 for card in offer.cards)
    if share.fraction and largest:
        blocks = max(1, share.fraction * largest // offer.memory_factor)
        device = DeviceRequest(keys.VGPU, share.devices, shared=True, blocks=blocks)
        return Option(device, Fit.SURE, blocks * offer.memory_factor)
    fit = _memory_fit(flavor, offer, share)
    return Option(DeviceRequest(keys.VGPU, share.devices, shared=False), fit, largest)


def _memory_fit(flavor: Flavor, offer: Offer, share: Share) -> Fit:
    """Whether whole cards have a share's memory. The pod may get any of the node's cards."""
    answers = [card.memory >= (share.memory or 0) if card.memory else None for card in offer.cards]
    large = (card for card, answer in zip(offer.cards, answers, strict=True) if answer is not False)
    if False in answers and sum(card.count or 0 for card in large) < share.devices:
        answers = [False]
    return fit_from(answers, flavor)


def _shared(flavor: Flavor, offer: Offer, share: Share, multi_replica: str) -> Option | None:
    """The fewest replicas of a card or partition that cover the share, if they can be had."""
    if share.whole or share.devices > 1 or multi_replica == WHOLE_ONLY:
        return None

    def option(count: int, fit: Fit, size: Number = 0) -> Option:
        return Option(DeviceRequest(offer.resource, count, shared=True), fit, size)

    most = most_replicas(offer, multi_replica)
    sure = Fit.MAYBE if flavor.stale else Fit.SURE
    memories = sorted(card.memory or 0 for card in offer.cards)
    if share.fraction:
        sizes: list[tuple[Number, Fit]] = [(offer.portion, sure)]
    elif all(memories):
        # Of different cards the pod may get any, so only the smallest is sure.
        sizes = [(memories[0], sure), (memories[-1], Fit.MAYBE)]
    else:
        return option(1, Fit.MAYBE)
    for device, fit in sizes:
        if (count := _replicas(share, device, offer.replicas)) <= most:
            return option(count, fit, ratio(count * device, offer.replicas))
    return option(most, Fit.UNLIKELY) if flavor.stale else None


def _replicas(share: Share, device: Number, replicas: int) -> int:
    """How many replicas of a device of this size cover the share."""
    amount = share.fraction or share.memory or 0
    if share.rounded:
        return math.floor((amount - Fraction(1, 1000)) * replicas / device) + 1
    return -(-amount * replicas // device)
