"""What a node offers of each accelerator resource, read from its labels and its status."""

from collections.abc import Mapping

from msgspec.structs import replace

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.flavor import Card, Offer, label_prefix
from webhook.policy.model.quantity import MIB, BadValue, label_number
from webhook.policy.nodes import cards, cloud, mig

# The GPU Operator gives the cards of such a node to virtual machines.
_WORKLOAD, _FOR_MACHINES = "nvidia.com/gpu.workload.config", ("vm-passthrough", "vm-vgpu")
_REGISTERS = {keys.GPU: keys.HAMI_REGISTER, keys.VGPU: keys.VOLCANO_REGISTER}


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
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    capacity: Mapping[str, str],
    memory_factor: int,
) -> tuple[Offer, ...]:
    """`memory_factor` is the configuration's."""
    counted = {n: _units(t) for n, t in capacity.items() if keys.vendor_of(n) or n == keys.VGPU}
    others = {name: counted.pop(name) for name in keys.OTHER_VENDORS if name in counted}
    offers = [_other(name, others, labels) for name in others]
    if any(counted.values()) or labels.get(_WORKLOAD) not in _FOR_MACHINES:
        offers += _of_nvidia(labels, annotations, counted, memory_factor)
    return tuple(sorted(offers, key=lambda offer: offer.resource))


def _of_nvidia(
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    status: Mapping[str, int],
    memory_factor: int,
) -> list[Offer]:
    advertised: dict[str, int | None] = {name: n for name, n in status.items() if n}
    registered = {}
    for resource, key in _REGISTERS.items():
        slots = status.get(resource, 0) if advertised else None
        if found := cards.registered(annotations, key, slots=slots):
            registered[resource] = _registered(resource, found, labels, memory_factor)
    if not advertised and not registered:
        advertised = _expected(labels, status)
    return [*registered.values()] + [
        replace(_nvidia(name, units, labels, annotations), memory_factor=memory_factor)
        for name, units in advertised.items()
        if name not in registered
    ]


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
        cut = cloud.GKE_SHARING in labels or cloud.GKE_PARTITION in labels
        expected = dict.fromkeys(status or [keys.GPU], None if cut else cloud.card_count(labels))
    return expected


def _other(resource: str, status: Mapping[str, int], labels: Mapping[str, str]) -> Offer:
    vendor, units, per_chip = keys.OTHER_VENDORS[resource], status[resource], 1
    chips = status.get(keys.NEURON) or status.get(keys.NEURON_DEVICE)
    if resource == keys.NEURON_CORE and chips:
        per_chip = max(1, units // chips)
    key, model = cloud.model(labels, vendor) or (None, "")
    card = Card("", None, units // per_chip or None)
    return Offer(
        resource, vendor, units or None, (card,), per_chip, type_label=key, cloud_model=model
    )


def _cloud_model(labels: Mapping[str, str]) -> tuple[str | None, str]:
    """The cloud's label and model. An instance type also fixes a size, so GFD's label wins."""
    key, model = cloud.model(labels, "nvidia") or (None, "")
    return (None, "") if key == cloud.INSTANCE_TYPE and keys.PRODUCT in labels else (key, model)


def _registered(
    resource: str, found: tuple[Card, ...], labels: Mapping[str, str], memory_factor: int
) -> Offer:
    labelled = _mib(labels.get(f"{keys.GPU}.memory"))
    if resource == keys.VGPU:
        found, memory_factor = _in_mib(found, labels.get(keys.PRODUCT, ""), labelled, memory_factor)
    label, model = _cloud_model(labels)
    return Offer(
        resource,
        "nvidia",
        sum(card.count or 0 for card in found),
        found,
        type_label=label,
        cloud_model=model,
        register=_REGISTERS[resource],
        card_memory=labelled if len(found) == 1 else None,
        memory_factor=memory_factor,
    )


def _in_mib(
    found: tuple[Card, ...], product: str, labelled: int | None, factor: int
) -> tuple[tuple[Card, ...], int]:
    """Volcano registers memory in blocks. The card that GFD describes tells how large they are."""
    described = (
        c for c in found if len(found) == 1 or c.product.replace(" ", "-").endswith(product)
    )
    blocks = next((card.memory for card in described), None)
    if labelled and blocks:
        factor = max(1, round(labelled / blocks))

    def mib(card: Card) -> int | None:
        # The division into blocks dropped a remainder, which a whole card still has.
        exact = labelled and labelled // factor == card.memory
        return labelled if exact else card.memory and card.memory * factor

    return tuple(replace(card, memory=mib(card)) for card in found), factor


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
    if replicas == 1 and units and not (count or profile):
        # Only the cloud counts the cards, and nothing says how they are shared.
        replicas = max(1, units // (cloud.card_count(labels) or units))
        strategy = "unknown" if replicas > 1 else strategy
    if len(found) < 2:
        found = (Card(product, memory, units and max(1, units // replicas)),)

    label, model = _cloud_model(labels)
    offer = Offer(
        resource, "nvidia", units, found, replicas, strategy, type_label=label, cloud_model=model
    )
    return _partitioned(offer, profile, labels) if profile else offer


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


def _partitioned(offer: Offer, profile: str, labels: Mapping[str, str]) -> Offer:
    (partition,) = offer.cards
    card = mig.card_of(f"{partition.product} {offer.cloud_model}")
    # Under the strategy `single`, gpu.memory is a partition's.
    if offer.prefix != keys.GPU and (labelled := _mib(labels.get(f"{keys.GPU}.memory"))):
        card = card._replace(memory=labelled)
    cost, portion = mig.partition_shares(profile, card)
    return replace(offer, profile=profile, cost=cost, portion=portion, card_memory=card.memory)
