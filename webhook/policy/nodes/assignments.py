"""What a pod gets on a node of a given flavor. Every charge is computed from that."""

from collections.abc import Callable
from enum import IntEnum

from webhook.policy.model import keys
from webhook.policy.model.claims import Claim
from webhook.policy.model.flavor import Flavor, Offer, label_prefix
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.model.requests import UNLIMITED, Amounts, GpuRequest, Share, peak
from webhook.policy.model.value import Value
from webhook.policy.nodes import claims, mig
from webhook.policy.nodes.claims import Choice
from webhook.policy.request.styles import hami, volcano

_REGISTERS = {hami.STYLE: keys.HAMI_REGISTER, volcano.STYLE: keys.VOLCANO_REGISTER}


class Fit(IntEnum):
    """How sure it is that a node could take a pod. The `max` of several is the worst."""

    SURE = 0
    # A label is missing or stale, or the node's cards differ.
    MAYBE = 1
    # The labels say no, but they are stale.
    UNLIKELY = 2
    NEVER = 3


class Device(Value, frozen=True):
    """What a pod holds of one resource."""

    vendor: str
    # In GPUs, and in devices (a partition counts as one).
    gpus: Number
    count: Number
    # The models that it may be. With none known, the types that the pod named; or else any,
    # but for the products that the pod's affinity excludes.
    models: tuple[str, ...] = ()
    types: tuple[GpuType, ...] = ()
    excluded: tuple[str, ...] = ()
    profile: str | None = None
    # Nothing is known of the node, so this may be a partition of any profile.
    any_profile: bool = False
    # For a claim's request, which may get any of these. `gpus` is then for the dearest.
    choices: tuple[Choice, ...] = ()

    @property
    def untyped(self) -> bool:
        return not (self.models or self.types)

    def amount(self, wanted: GpuType) -> Number:
        """The most that it adds to a cap on this type."""
        if self.choices:
            return _largest(
                self.choices, lambda offer: _device(offer, offer.cost, 1).amount(wanted)
            )
        return (self.count if wanted.profile else self.gpus) if self.may_be(wanted) else 0

    def may_be(self, wanted: GpuType) -> bool:
        if wanted.profile and wanted.profile != self.profile and not self.any_profile:
            return False
        if self.models:
            return any(map(wanted.could_cover, self.models))
        if wanted.vendor != self.vendor:
            return False
        if self.types:
            return any(
                wanted.overlaps(named)
                and (not self.any_profile or wanted.profile in (None, named.profile))
                for named in self.types
            )
        return not any(map(wanted.covers, self.excluded))


class Assignment(Value, frozen=True):
    """The devices that a pod would hold on one flavor."""

    # None for a node that does not exist yet, or that we know nothing of.
    flavor: Flavor | None
    group: str | None
    devices: tuple[Device, ...] = ()
    # Thousandths of each accelerator resource; a share counts as that much `nvidia.com/gpu`.
    resources: tuple[tuple[str, Number], ...] = ()
    # The thousandths of that `nvidia.com/gpu` which are Volcano's vGPUs.
    vgpus: Number = 0
    # The claims among all that which other pods may use too, each with its own part.
    shared: tuple[tuple[Claim, "Assignment"], ...] = ()

    @property
    def untyped(self) -> bool:
        return all(device.untyped for device in self.devices)


def fit_from(answers: list[bool | None], flavor: Flavor) -> Fit:
    """The fit, from a yes, no or None (unknown) for each model of card that the pod could get."""
    if all(answers):
        return Fit.MAYBE if flavor.stale else Fit.SURE
    if any(answer is not False for answer in answers):
        return Fit.MAYBE
    return Fit.UNLIKELY if flavor.stale else Fit.NEVER


def share_offer(flavor: Flavor, share: Share) -> Offer | None:
    """The cards that KAI, HAMi or Volcano would cut a share from."""
    offer = flavor.offer(keys.VGPU) if share.style == volcano.STYLE else None
    offer = offer or flavor.offer(keys.GPU)
    return offer if offer and offer.profile is None else None


def share_mib(offer: Offer | None, share: Share) -> Number:
    """The memory that a share takes of each card; 0 for a fraction."""
    if offer and share.style in _REGISTERS:
        return share.blocks * offer.memory_factor
    return share.memory or 0


def _holds(offer: Offer, card_mib: int, share: Share) -> bool:
    """KAI rounds a card's memory down to hundreds of MiB before it fits a share to it."""
    usable = card_mib if share.style in _REGISTERS else card_mib // 100 * 100
    return share_mib(offer, share) <= usable


def offers_used(flavor: Flavor, gpus: GpuRequest) -> list[Offer | None]:
    """The offer for each resource and share of a request; None where the flavor has none."""
    plain = [flavor.offer(name) for name, _ in gpus.units()]
    return plain + [share_offer(flavor, share) for share in gpus.shares]


def unregistered(flavor: Flavor, share: Share) -> bool:
    """Whether the node lacks the annotation by which the share's scheduler knows its cards."""
    register = _REGISTERS.get(share.style)
    offer = share_offer(flavor, share)
    return bool(register and offer and offer.register != register)


def fit_of(flavor: Flavor, gpus: GpuRequest) -> Fit:
    """Whether an empty node of this flavor has the accelerators, of whatever type and mode."""
    fit = Fit.SURE
    if gpus.claims:
        if (answer := claims.fits(flavor, gpus.claims)) is False:
            return Fit.NEVER
        fit = Fit.SURE if answer else Fit.MAYBE
    for resource, units in gpus.units():
        offer = flavor.offer(resource)
        if offer is None and not (flavor.blank and keys.vendor_of(resource) == "nvidia"):
            return Fit.NEVER
        if offer is None or offer.units is None:
            fit = Fit.MAYBE
        elif units > offer.units or plugin_refuses(offer, gpus):
            return Fit.NEVER
    for share in gpus.shares:
        fit = max(fit, _share_fit(flavor, share))
    if len(gpus.shares) + len(gpus.plain) > 1 and gpus.shares and fit < Fit.NEVER:
        offer = share_offer(flavor, gpus.shares[0])
        if offer and offer.units is not None and _fewest_cards(gpus, offer) > offer.units:
            return Fit.NEVER
    return fit


def plugin_refuses(offer: Offer, gpus: GpuRequest) -> bool:
    """GKE's plugin fails a container that asks for two time-shared replicas.

    Its older releases allow them on a node with one GPU, so there they only get a warning.
    """
    if offer.strategy != "time-sharing" or offer.devices == 1:
        return False
    return any(dict(units).get(offer.resource, 0) > 1 for _, units in gpus.plain)


def _share_fit(flavor: Flavor, share: Share) -> Fit:
    offer = share_offer(flavor, share)
    if offer is None:
        return Fit.NEVER
    if offer.units is None:
        return Fit.MAYBE
    if share.devices > offer.units:
        return Fit.NEVER
    fit = Fit.MAYBE if unregistered(flavor, share) else Fit.SURE
    if not share.memory:
        return fit
    # These schedulers choose the cards, so enough large ones make it sure.
    large = [card for card in offer.cards if not card.memory or _holds(offer, card.memory, share)]
    enough = sum(card.count or 0 for card in large) * offer.replicas >= share.devices
    answer = enough and (all(card.memory for card in large) or None)
    return max(fit, fit_from([answer], flavor))


def _fewest_cards(gpus: GpuRequest, offer: Offer) -> Number:
    """The fewest cards that all containers together take."""
    largest = max(card.memory or 2**40 for card in offer.cards)
    # Shares of cores and of memory may complement each other, but all the cores leave nothing.
    held = [
        (s.container.role, s.devices * (1 if s.cores == 100 else _part(offer, s, largest)))
        for s in gpus.shares
    ]
    return peak(held) + dict(gpus.units()).get(offer.resource, 0)


def _part(offer: Offer | None, share: Share, card_mib: int | None) -> Number:
    """The part of one card's memory that a share takes."""
    if share.fraction:
        return share.fraction
    return min(1, ratio(share_mib(offer, share), card_mib)) if card_mib else 1


def assign(flavor: Flavor | None, gpus: GpuRequest, excluded: tuple[str, ...] = ()) -> Assignment:
    """The most that a request takes on a flavor. What is not known counts as a whole GPU."""
    types = gpus.constraints.types
    devices = []
    resources: dict[str, Number] = {}
    vgpus: Number = 0
    for resource, at_once in gpus.units():
        offer = flavor.offer(resource) if flavor else None
        # Kubernetes 1.34 does not reuse the DRA devices of init containers.
        units = gpus.sum_of(resource) if offer and offer.dra else at_once
        resources[resource] = units * 1000
        if offer:
            count = ratio(units, offer.replicas)
            devices.append(_device(offer, count * offer.cost, count, types))
            continue
        prefix = label_prefix(resource)
        profile = prefix.removeprefix(keys.MIG) if prefix.startswith(keys.MIG) else None
        cost = units * (mig.partition_shares(profile)[0] if profile else 1)
        vendor = keys.vendor_of(resource) or "nvidia"
        unknown = prefix == keys.GPU
        devices.append(Device(vendor, cost, units, (), types, excluded, profile, unknown))
    if gpus.shares:
        offer = share_offer(flavor, gpus.shares[0]) if flavor else None
        costs = [(share, share.devices * _cost(offer, share)) for share in gpus.shares]
        cost = peak((share.container.role, each) for share, each in costs)
        vgpus = peak(
            (s.container.role, each * 1000) for s, each in costs if s.style == volcano.STYLE
        )
        resources[keys.GPU] = resources.get(keys.GPU, 0) + cost * 1000
        devices.append(
            _device(offer, cost, cost, types)
            if offer
            else Device("nvidia", cost, cost, (), types, excluded)
        )
    claimed = [(claim, _assign_claim(flavor, claim, excluded)) for claim in gpus.claims]
    for _, own in claimed:
        devices += own.devices
        resources |= {name: resources.get(name, 0) + amount for name, amount in own.resources}
    shared = tuple(each for each in claimed if each[0].shared)
    group = flavor.group if flavor else None
    return Assignment(flavor, group, tuple(devices), tuple(resources.items()), vgpus, shared)


def _assign_claim(flavor: Flavor | None, claim: Claim, excluded: tuple[str, ...]) -> Assignment:
    devices = []
    resources: dict[str, Number] = {}
    for choices in claims.choices(flavor, claim):
        offers = [option.offer for choice in choices for option in choice.options]
        for name in dict.fromkeys(offer.resource for offer in offers):
            most = _largest(choices, lambda offer, name=name: 1000 * (offer.resource == name))
            resources[name] = resources.get(name, 0) + most
        cost, count = _largest(choices, lambda offer: offer.cost), _largest(choices, lambda _: 1)
        if models := tuple(dict.fromkeys(m for o in offers if (m := o.model(o.cards[0])))):
            devices.append(Device("nvidia", cost, count, models, choices=choices))
        else:
            devices.append(Device("nvidia", cost, count, excluded=excluded, any_profile=True))
    return Assignment(
        flavor, flavor.group if flavor else None, tuple(devices), tuple(resources.items())
    )


def _largest(choices: tuple[Choice, ...], worth: Callable[..., Number]) -> Number:
    return max(choice.largest(worth) for choice in choices)


def whole_node(flavor: Flavor, allocatable: Amounts) -> Assignment:
    """All the accelerators of a node that are healthy. Some are advertised under two names."""
    healthy, devices = dict(allocatable), {}
    for offer in flavor.offers:
        reported = UNLIMITED if offer.dra else healthy.get(offer.resource, UNLIMITED)
        units = min(offer.units or 0, reported // 1000)
        count = ratio(units, offer.replicas)
        name = offer.vendor if offer.vendor != "nvidia" else offer.prefix
        if units and name not in devices:
            devices[name] = _device(offer, 0 if offer.overlaps else count * offer.cost, count)
    return Assignment(flavor, flavor.group, tuple(devices.values()))


def _cost(offer: Offer | None, share: Share) -> Number:
    """Its part of the smallest card that holds it, or its part of the cores if that is larger."""
    sizes = [card.memory or 0 for card in offer.cards] if offer else []
    smallest = min((size for size in sizes if size >= share_mib(offer, share)), default=None)
    return max(_part(offer, share, smallest), ratio(share.cores or 0, 100))


def _device(offer: Offer, cost: Number, count: Number, types: tuple[GpuType, ...] = ()) -> Device:
    models = tuple(model for card in offer.cards if (model := offer.model(card)))
    return Device(offer.vendor, cost, count, models, () if models else types, (), offer.profile)
