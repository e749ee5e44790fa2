"""What a node offers of each accelerator resource, read from its labels and its status."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.flavor import Card, Offer, label_prefix
from webhook.policy.model.quantity import MIB, BadValue, Fraction, Number, label_number
from webhook.policy.nodes import cards, cloud

_FOUR_SLICES = (gputype.parse("A30"), gputype.parse("RTX-PRO-6000"))


def _mib(text: str | None) -> int | None:
    value = label_number(text)
    # Old releases of GFD wrote bytes.
    return (value // MIB if value >= 2**24 else value) if value else None


def _units(text: str) -> int:
    try:
        return max(0, int(quantity.parse(text)))
    except BadValue:
        return 0


def read(
    labels: Mapping[str, str], annotations: Mapping[str, str], capacity: Mapping[str, str]
) -> tuple[Offer, ...]:
    counted = {n: _units(t) for n, t in capacity.items() if keys.vendor_of(n) or n == keys.VGPU}
    offers = [
        _other(name, vendor, counted.pop(name), labels)
        for name, vendor in keys.OTHER_VENDORS.items()
        if name in counted
    ]
    registered = [
        _registered(resource, key, found, labels)
        for resource, key in ((keys.GPU, keys.HAMI_REGISTER), (keys.VGPU, keys.VOLCANO_REGISTER))
        if (found := cards.registered(annotations, key))
    ]
    advertised: dict[str, int | None] = {name: n for name, n in counted.items() if n}
    if not advertised and not registered:
        advertised = _expected(labels, counted)
    for offer in registered:
        advertised.pop(offer.resource, None)
    offers += registered + [_nvidia(name, n, labels, annotations) for name, n in advertised.items()]
    return tuple(sorted(offers, key=lambda offer: offer.resource))


def _expected(labels: Mapping[str, str], status: Mapping[str, int]) -> dict[str, int | None]:
    """What a node that advertises nothing will advertise once its driver is up."""
    expected: dict[str, int | None] = {}
    for key, text in labels.items():
        prefix, _, suffix = key.rpartition(".")
        count = label_number(text)
        if not count or suffix != "count" or keys.vendor_of(prefix) != "nvidia":
            continue
        replicas = label_number(labels.get(f"{prefix}.replicas"))
        product = labels.get(f"{prefix}.product")
        if replicas == 0 and any(key.startswith(keys.MIG) for key in labels):
            continue  # Every card is partitioned.
        renamed = (replicas or 1) > 1 and product and not product.endswith("-SHARED")
        expected[f"{prefix}.shared" if renamed else prefix] = count * (replicas or 1)
    if not expected and (status or keys.PRODUCT in labels or cloud.expects_nvidia(labels)):
        count = next(filter(None, map(label_number, map(labels.get, cloud.COUNT_LABELS))), None)
        cut = cloud.GKE_SHARING in labels or cloud.GKE_PARTITION in labels
        expected = dict.fromkeys(status or [keys.GPU], None if cut else count)
    return expected


def _other(resource: str, vendor: str, units: int, labels: Mapping[str, str]) -> Offer:
    key, model = cloud.model(labels, vendor) or (None, "")
    card = Card("", None, units or None)
    return Offer(resource, vendor, units or None, (card,), type_label=key, cloud_model=model)


def _cloud_model(labels: Mapping[str, str]) -> tuple[str | None, str]:
    """The cloud's label and model. An instance type also fixes a size, so GFD's label wins."""
    key, model = cloud.model(labels, "nvidia") or (None, "")
    return (None, "") if key == cloud.INSTANCE_TYPE and keys.PRODUCT in labels else (key, model)


def _registered(
    resource: str, key: str, found: tuple[Card, ...], labels: Mapping[str, str]
) -> Offer:
    label, model = _cloud_model(labels)
    total = sum(card.count or 0 for card in found)
    return Offer(
        resource, "nvidia", total, found, type_label=label, cloud_model=model, register=key
    )


def _nvidia(
    resource: str, units: int | None, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Offer:
    prefix = label_prefix(resource)
    named = labels.get(f"{prefix}.product") or labels.get(keys.PRODUCT, "")
    product, _, profile = named.removesuffix("-SHARED").partition("-MIG-")
    if prefix != keys.GPU:
        profile = prefix.removeprefix(keys.MIG)
    elif not gputype.PROFILE.fullmatch(profile):
        profile = labels.get(cloud.GKE_PARTITION, "")
    count = label_number(labels.get(f"{prefix}.count")) or None
    memory = _mib(labels.get(f"{prefix}.memory"))
    if not profile:
        memory = memory or next(filter(None, map(_mib, map(labels.get, cloud.MEMORY_LABELS))), None)
    elif prefix == keys.GPU and "-MIG-" not in named:
        count = memory = None  # GKE cut the cards; GFD's labels describe them whole.

    found: tuple[Card, ...] = ()
    if not profile:
        found = cards.listed(annotations, with_mig=labels.get("nvidia.com/mig.strategy") != "mixed")
    if len(found) > 1:
        count = sum(card.count or 0 for card in found)
    if count and (lost := label_number(labels.get(keys.LOST))):
        # Status still counts what the labeler could not read, so it says nothing of sharing.
        count = None if profile else count + lost
    if resource == keys.VGPU:
        units = count  # Status counts slots.
    replicas, strategy = _sharing(labels, prefix, units, count)
    if len(found) < 2:
        found = (Card(product, memory, units and max(1, units // replicas)),)

    label, model = _cloud_model(labels)
    offer = Offer(resource, "nvidia", units, found, replicas, strategy)
    if profile:
        cost, portion = _partition(profile, found[0], prefix, labels, model)
        offer = replace(offer, profile=profile, cost=cost, portion=portion)
    return replace(offer, type_label=label, cloud_model=model)


def _sharing(
    labels: Mapping[str, str], prefix: str, units: int | None, count: int | None
) -> tuple[int, str]:
    replicas = max(
        label_number(labels.get(f"{prefix}.replicas")) or 1,
        label_number(labels.get(cloud.GKE_CLIENTS)) or 1,
    )
    # Status overrides labels. Too few units may mean a lost card, unless there is one per card.
    some_cut = prefix == keys.GPU and any(key.startswith(keys.MIG) for key in labels)
    if units and count and (units > count * replicas or (units == count and not some_cut)):
        replicas = units // count
    if replicas == 1:
        return 1, "none"
    strategies = labels.get(f"{prefix}.sharing-strategy"), labels.get(cloud.GKE_SHARING)
    if "mps" in strategies:
        return replicas, "mps"
    # GKE's plugin gives a container one replica at most, so its name for sharing is kept apart.
    return replicas, "time-sharing" if strategies[1] else "time-slicing"


def _partition(
    profile: str, card: Card, prefix: str, labels: Mapping[str, str], cloud_model: str
) -> tuple[Number, Number]:
    model = f"{card.product} {cloud_model}"
    parent = _mib(labels.get(f"{keys.GPU}.memory")) if prefix != keys.GPU else None
    if not parent and (size := re.search(r"\b([1-9][0-9]{0,3})gb\b", model.lower())):
        parent = int(size[1]) * 1024
    return partition_shares(profile, model, card.memory, parent)


def partition_shares(
    profile: str, model: str = "", memory: int | None = None, parent: int | None = None
) -> tuple[Number, Number]:
    """A partition's cost in GPUs, and its share of the card's memory."""
    match = gputype.PROFILE.fullmatch(profile)
    if not match:
        return 1, 1
    total = 4 if any(each.covers(model) for each in _FOUR_SLICES) else 7
    compute = min(Fraction(max(1, int(match[1] or match[2])), total), Fraction(1))
    if not parent:
        return quantity.exact(compute), quantity.exact(compute)
    if memory:
        eighths = -(-8 * memory // parent)
    else:
        eighths = round(Fraction(8 * 1024 * int(match[3]), parent))  # The name is itself rounded.
    portion = Fraction(min(8, max(1, eighths)), 8)
    return quantity.exact(max(compute, portion)), quantity.exact(portion)
