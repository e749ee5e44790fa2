"""What a node offers through the DRA driver, in the same terms as through a device plugin."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from webhook.policy.dra import selectors
from webhook.policy.model import keys
from webhook.policy.model.cache import cached
from webhook.policy.model.claims import SHARED_MEMORY
from webhook.policy.model.devices import MEMORY, DeviceGroup, DeviceKind, Devices
from webhook.policy.model.flavor import Card, Flavor, Offer
from webhook.policy.model.quantity import MIB
from webhook.policy.model.requests import Amounts
from webhook.policy.nodes import mig

# Each of NVIDIA's resources that a DeviceClass serves, with the selectors of that class.
Served = tuple[tuple[str, tuple[str, ...]], ...]


def offer_of(kind: DeviceKind, labelled: str = "") -> Offer:
    """One device, under the name that the device plugin gives it. `labelled` is GFD's product."""
    product = kind.text("productName").replace(" ", "-") or labelled
    memory = kind.capacity(MEMORY)
    card = Card(product, int(memory.value // MIB) if memory else None, 1)
    offer = Offer(
        keys.GPU, "nvidia", 1, (card,), dra=True, claim_only=True, shareable=kind.shareable
    )
    if not (profile := kind.text("profile").replace("+", ".")):
        return offer
    parent = mig.card_of(product)
    cost, portion = mig.partition_shares(profile, parent)
    return replace(
        offer,
        resource=keys.MIG + profile,
        profile=profile,
        cost=cost,
        portion=portion,
        card_memory=parent.memory,
    )


def offer_on(flavor: Flavor, kind: DeviceKind) -> Offer:
    return offer_of(
        kind, "" if kind.text("productName") else dict(flavor.labels).get(keys.PRODUCT, "")
    )


@cached
def with_devices(flavor: Flavor, devices: Devices, served: Served, status: Amounts) -> Flavor:
    """The flavor of a node with these devices. `status` is NVIDIA's resources in the node's status.

    Offers that only labels have promised give way to the devices. A resource that the status lists
    is the device plugin's, even at 0.
    """
    listed = dict(status)
    offers = {
        o.resource: o for o in flavor.offers if o.vendor != "nvidia" or listed.get(o.resource)
    }
    rest = _distinct(devices)
    for resource, class_selectors in served:
        groups = [g for g in rest if selectors.select(class_selectors, g.kind).matches is not False]
        if groups and resource not in listed:
            offers[resource] = replace(_offer(flavor, groups), resource=resource, claim_only=False)
            rest = [group for group in rest if group not in groups]
    for resource, groups in _by_resource(rest).items():
        offers.setdefault(resource, _offer(flavor, groups))
    found = _with_overlaps(offers, devices)
    return replace(flavor, offers=found, devices=devices, cuda=_cuda(devices) or flavor.cuda)


def _distinct(devices: Devices) -> list[DeviceGroup]:
    """With passthrough, the driver lists each card a second time, as `vfio`."""
    return [group for group in devices if group.kind.text("type") != "vfio"] or list(devices)


def _by_resource(groups: Iterable[DeviceGroup]) -> dict[str, list[DeviceGroup]]:
    found: dict[str, list[DeviceGroup]] = {}
    for group in groups:
        found.setdefault(offer_of(group.kind).resource, []).append(group)
    return found


def _offer(flavor: Flavor, groups: list[DeviceGroup]) -> Offer:
    """These devices together. Where they differ, each costs as much as the dearest."""
    counts: dict[Card, int] = {}
    singles = [offer_on(flavor, group.kind) for group in groups]
    for single, group in zip(singles, groups, strict=True):
        counts[single.cards[0]] = counts.get(single.cards[0], 0) + len(group.names)
    cards = tuple(replace(card, count=count) for card, count in counts.items())
    return replace(
        max(singles, key=lambda each: each.cost), units=sum(counts.values()), cards=cards
    )


def _with_overlaps(offers: Mapping[str, Offer], devices: Devices) -> tuple[Offer, ...]:
    """Dynamic MIG lists every partition that a card could have. The largest stands for the card."""
    names = _by_resource(group for group in devices if group.kind.overlaps).keys() & offers.keys()
    largest = max(sorted(names), key=lambda name: offers[name].cost, default="")
    return tuple(
        replace(offers[name], overlaps=name in names and name != largest) for name in sorted(offers)
    )


def _cuda(devices: Devices) -> tuple[int, int] | None:
    found = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", devices[0].kind.text("cudaDriverVersion"))
    return (int(found[1]), int(found[2])) if found else None


def is_nvidia(resource: str) -> bool:
    return keys.vendor_of(resource) == "nvidia" or resource == keys.VGPU


def room_of(flavor: Flavor) -> dict[str, int]:
    """What claims and served resources can take of an empty node, in the units of a demand."""
    room = {o.resource: (o.units or 0) * 1000 for o in flavor.offers if o.dra}
    for resource, groups in _by_resource(_distinct(flavor.devices)).items():
        room[resource] = sum(len(group.names) for group in groups) * 1000
    for group in flavor.devices:
        if group.kind.shareable and (memory := group.kind.capacity(MEMORY)):
            room[SHARED_MEMORY] = room.get(SHARED_MEMORY, 0) + int(memory.value) * len(group.names)
    return room
