"""What one bound pod holds: the type of its GPUs, what it asked for, and what it is charged."""

import re
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.model import keys, quantity
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.gputype import NVIDIA
from webhook.policy.model.quantity import MIB, BadValue, Number, ratio
from webhook.policy.nodes import mig
from webhook.policy.nodes.assignments import Assignment, Device
from webhook.policy.quota.podinfo import Phase, PodInfo

UNKNOWN_TYPE = "unknown"

# The amounts in `PodInfo.asked`, as `wording.brief` writes them. Running pods keep this wording
# across an upgrade, so it must stay readable.
_SHARE = re.compile(r"(\S+) of (?:one GPU|each of ([0-9]+) GPUs)")
_WHOLE = re.compile(r"(?:a|([0-9]+)) (?:whole GPUs?|(nvidia\.com/\S+))")


class Holding(NamedTuple):
    type: str
    asked: Number
    charged: Number


def holds_gpus(pod: PodInfo) -> bool:
    """Only the watch's word counts: reservations and lifts differ between replicas."""
    bound = bool(pod.node) and pod.phase is Phase.RELEASED and not pod.reserved
    return bound and any(each.devices for each in pod.feasible.assignments)


def holdings(pod: PodInfo) -> list[Holding]:
    """One for each kind of device. A pod is never said to have asked for more than it got."""
    assignment = pod.feasible.assignments[0]
    offers = [(device, _offer(assignment.flavor, device)) for device in _own(assignment)]
    charged = sum(device.gpus for device, _ in offers if device.vendor == NVIDIA)
    card_mib = max((_card_mib(offer) for _, offer in offers if offer), default=0)
    asked = _asked(pod.asked, card_mib)
    part = ratio(asked, charged) if asked is not None and asked < charged else 1
    return [
        Holding(_type(offer), device.gpus * (part if device.vendor == NVIDIA else 1), device.gpus)
        for device, offer in offers
    ]


def _own(assignment: Assignment) -> list[Device]:
    """A claim that several pods use is charged to the first of them, and is free for the rest."""
    devices = list(assignment.devices)
    for claim, part in assignment.shared:
        for device in part.devices if claim.counted_elsewhere else ():
            devices[devices.index(device)] = replace(device, gpus=0)
    return devices


def _offer(flavor: Flavor | None, device: Device) -> Offer | None:
    if device.choices:  # Those of a claim, which has only one once it is allocated.
        return next((option.offer for each in device.choices for option in each.options), None)
    offers = flavor.offers if flavor else ()
    alike = (o for o in offers if (o.vendor, o.profile) == (device.vendor, device.profile))
    return next(alike, None)


def _card_mib(offer: Offer) -> int:
    if offer.profile:
        return offer.card_memory or 0
    return min((card.memory or 0 for card in offer.cards), default=0)


def _type(offer: Offer | None) -> str:
    """The product as GFD writes it, with a partition's profile: `NVIDIA-A30/1g.6gb`."""
    if offer is None:
        return UNKNOWN_TYPE
    products = "+".join(sorted({card.product for card in offer.cards if card.product}))
    model = (products or offer.cloud_model or UNKNOWN_TYPE).replace(" ", "-")
    return f"{model}/{offer.profile}" if offer.profile else model


def _asked(words: str, card_mib: int) -> Number | None:
    """The GPUs in the words of a request. None if they name no share, or cannot be read."""
    shares: list[Number] = []
    rest: Number = 0
    for amount in words.split(", "):
        if share := _SHARE.fullmatch(amount):
            if (part := _part_of_card(share[1], card_mib)) is None:
                return None
            shares.append(part * int(share[2] or 1))
        elif whole := _WHOLE.fullmatch(amount):
            profile = (whole[2] or "").removeprefix(keys.MIG)
            rest += int(whole[1] or 1) * mig.partition_shares(profile)[0]
    return sum(shares) + rest if shares else None


def _part_of_card(text: str, card_mib: int) -> Number | None:
    """Of a fraction such as `0.3`, or of memory such as `10Gi`."""
    with suppress(BadValue):
        amount = quantity.parse(text)
        if amount > 0 and not quantity.unit_of(text):
            return amount
        if amount > 0 and card_mib:
            return ratio(amount, card_mib * MIB)
    return None
