"""What a demand gets on a node of a given kind: the basis of every charge."""

from enum import IntEnum

from webhook.policy.model import keys
from webhook.policy.model.flavor import Kind, Offer, label_prefix
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.model.requests import Demand, Share, peak
from webhook.policy.model.value import Value
from webhook.policy.nodes import cards, offers
from webhook.policy.request.styles import hami, volcano


class Doubt(IntEnum):
    NONE = 0
    # A label is missing or stale, or the node's cards differ.
    UNKNOWN = 1
    # The labels say no, but they are stale.
    CONTRARY = 2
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

    @property
    def untyped(self) -> bool:
        return not (self.models or self.types)

    def may_be(self, wanted: GpuType) -> bool:
        if wanted.profile and wanted.profile != self.profile and not self.any_profile:
            return False
        if self.models:
            return any(map(wanted.covers, self.models))
        if wanted.vendor != self.vendor:
            return False
        if self.types:
            return any(
                wanted.overlaps(named)
                and (not self.any_profile or wanted.profile in (None, named.profile))
                for named in self.types
            )
        return not any(map(wanted.covers, self.excluded))


class Landing(Value, frozen=True):
    """`kind` is None for a node that does not exist yet, or that we know nothing of."""

    kind: Kind | None
    group: str | None
    devices: tuple[Device, ...] = ()
    # Thousandths of each accelerator resource; a share counts as that much `nvidia.com/gpu`.
    resources: tuple[tuple[str, Number], ...] = ()


def verdict(answers: list[bool | None], kind: Kind) -> Doubt:
    """Fold the answers for a node's models, one of which the pod will get. None is unknown."""
    if all(answers):
        return Doubt.UNKNOWN if kind.stale else Doubt.NONE
    if any(answer is not False for answer in answers):
        return Doubt.UNKNOWN
    return Doubt.CONTRARY if kind.stale else Doubt.NEVER


def share_offer(kind: Kind, share: Share) -> Offer | None:
    """The cards that KAI, HAMi or Volcano would cut a share from."""
    offer = kind.offer(keys.VGPU) if share.style == volcano.STYLE else None
    offer = offer or kind.offer(keys.GPU)
    return offer if offer and offer.profile is None else None


def unregistered(kind: Kind, share: Share) -> bool:
    """Whether the node lacks the annotation by which the share's scheduler knows its cards."""
    register = {hami.STYLE: cards.HAMI, volcano.STYLE: cards.VOLCANO}.get(share.style)
    offer = share_offer(kind, share)
    return bool(register and offer and offer.register != register)


def fit(kind: Kind, demand: Demand) -> Doubt:
    """Whether an empty node of this kind has the accelerators. Narrowing is not weighed."""
    doubt = Doubt.NONE
    for resource, units in demand.units():
        offer = kind.offer(resource)
        if offer is None and not (kind.blank and keys.vendor_of(resource) == "nvidia"):
            return Doubt.NEVER
        if offer is None or offer.units is None:
            doubt = Doubt.UNKNOWN
        elif units > offer.units:
            return Doubt.NEVER
    for share in demand.shares:
        doubt = max(doubt, _share_fit(kind, share))
    if len(demand.shares) + len(demand.plain) > 1 and demand.shares and doubt < Doubt.NEVER:
        offer = share_offer(kind, demand.shares[0])
        if offer and offer.units is not None and _least(demand, offer) > offer.units:
            return Doubt.NEVER
    return doubt


def _share_fit(kind: Kind, share: Share) -> Doubt:
    offer = share_offer(kind, share)
    if offer is None:
        return Doubt.NEVER
    if offer.units is None:
        return Doubt.UNKNOWN
    if share.devices > offer.units:
        return Doubt.NEVER
    doubt = Doubt.UNKNOWN if unregistered(kind, share) else Doubt.NONE
    if not share.memory:
        return doubt
    # These schedulers choose the cards, so enough large ones make it sure.
    large = [card for card in offer.cards if card.memory is None or card.memory >= share.memory]
    enough = sum(card.count or 0 for card in large) * offer.replicas >= share.devices
    answer = enough and (all(card.memory for card in large) or None)
    return max(doubt, verdict([answer], kind))


def _least(demand: Demand, offer: Offer) -> Number:
    """The fewest cards that all containers together take."""
    largest = max(card.memory or 2**40 for card in offer.cards)
    held = [(s.box.role, s.devices * _part(s, largest)) for s in demand.shares]
    return peak(held) + dict(demand.units()).get(offer.resource, 0)


def _part(share: Share, card_mib: int | None) -> Number:
    if share.fraction:
        return share.fraction
    return min(1, ratio(share.memory or 0, card_mib)) if card_mib else 1


def land(kind: Kind | None, demand: Demand, excluded: tuple[str, ...] = ()) -> Landing:
    """The most that the demand costs there. What is not known is priced as a whole GPU."""
    types = demand.narrowing.types
    devices = []
    resources: dict[str, Number] = {}
    for resource, units in demand.units():
        resources[resource] = units * 1000
        if offer := kind.offer(resource) if kind else None:
            count = ratio(units, offer.replicas)
            devices.append(_device(offer, count * offer.cost, count, types))
            continue
        prefix = label_prefix(resource)
        profile = prefix.removeprefix(keys.MIG) if prefix.startswith(keys.MIG) else None
        gpus = units * (offers.partition_shares(profile)[0] if profile else 1)
        vendor = keys.vendor_of(resource) or "nvidia"
        unknown = prefix == keys.GPU
        devices.append(Device(vendor, gpus, units, (), types, excluded, profile, unknown))
    if demand.shares:
        offer = share_offer(kind, demand.shares[0]) if kind else None
        gpus = peak((s.box.role, s.devices * _part(s, _smallest(offer, s))) for s in demand.shares)
        resources[keys.GPU] = resources.get(keys.GPU, 0) + gpus * 1000
        devices.append(
            _device(offer, gpus, gpus, types)
            if offer
            else Device("nvidia", gpus, gpus, (), types, excluded)
        )
    return Landing(kind, kind.group if kind else None, tuple(devices), tuple(resources.items()))


def _smallest(offer: Offer | None, share: Share) -> int | None:
    sizes = [card.memory or 0 for card in offer.cards] if offer else []
    return min((size for size in sizes if size >= (share.memory or 0)), default=None)


def _device(offer: Offer, gpus: Number, count: Number, types: tuple[GpuType, ...]) -> Device:
    models = tuple(model for card in offer.cards if (model := offer.model(card)))
    return Device(offer.vendor, gpus, count, models, () if models else types, (), offer.profile)
