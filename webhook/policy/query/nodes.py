"""Each flavor of GPU node: what it offers, how much of that is taken, and its labels' age."""

from collections import defaultdict
from contextlib import suppress

from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.flavor import Card, Flavor, Offer
from webhook.policy.model.quantity import BadValue, Number
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.query.report import Report, number
from webhook.policy.state import State

_SOURCES = ("nodes", "pool", "remembered")
_TOTAL_CARDS = "gpugate.io/gpu.total"


class Device(Report):
    product: str | None
    type: str | None
    memory_mib: int | None


class OfferUse(Report):
    resource: str
    devices: list[Device]
    partition: str | None
    sharing: str
    replicas: int
    per_node: int | None
    used: float
    total: int | None
    # Of the units that are not used: those that a new pod could get, and those that it could not.
    free: float | None
    unavailable: float | None
    # The DRA driver publishes the devices; and no DeviceClass serves the resource.
    dra: bool = False
    claim_only: bool = False


class FlavorUse(Report):
    source: str
    pool: str | None
    nodes: list[str]
    ready: int
    cordoned: int
    lost_gpus: int
    mode: str | None
    cuda: str | None
    group: str | None
    taints: list[str]
    label_age_seconds: int | None
    stale: bool
    offers: list[OfferUse]


def flavors(state: State) -> list[Flavor]:
    """Every flavor, those of node pools and of remembered nodes included."""
    return list(state.cluster.nodes.flavors)


def node_flavors(state: State) -> dict[str, Flavor]:
    """The flavor of each node that exists."""
    return {name: node.flavor for name, node in state.cluster.nodes.by_name.items() if node.present}


def flavor_uses(state: State, now: float) -> list[FlavorUse]:
    groups: dict[tuple[Flavor, str, str | None], list[NodeInfo]] = defaultdict(list)
    for node in state.cluster.nodes.by_name.values():
        if not node.flavor.offers:
            continue
        if node.present:
            groups[node.flavor, "nodes", None].append(node)
        elif node.name.startswith("pool/"):
            groups[node.flavor, "pool", node.name.removeprefix("pool/")] = []
        else:
            groups[node.flavor, "remembered", None] = []
    uses = [_use(state, *key, nodes, now) for key, nodes in groups.items()]
    return sorted(
        uses, key=lambda u: (_SOURCES.index(u.source), u.offers[0].devices[0].type or "~", u.nodes)
    )


def _use(
    state: State, flavor: Flavor, source: str, pool: str | None, nodes: list[NodeInfo], now: float
) -> FlavorUse:
    used = {node.name: _used(state, node) for node in nodes}
    stamps = [node.labelled_at for node in nodes if node.labelled_at is not None]
    return FlavorUse(
        source=source,
        pool=pool,
        nodes=sorted(node.name for node in nodes),
        ready=sum(node.ready for node in nodes),
        cordoned=sum(node.cordoned for node in nodes),
        lost_gpus=sum(_label(node, keys.LOST) for node in nodes),
        mode=flavor.mode,
        cuda="{}.{}".format(*flavor.cuda) if flavor.cuda else None,
        group=flavor.group,
        taints=[f"{t.key}{'=' if t.value else ''}{t.value}:{t.effect}" for t in flavor.taints],
        label_age_seconds=max(0, int(now) - min(stamps)) if stamps else None,
        stale=flavor.stale,
        offers=[_offer(offer, nodes, used) for offer in flavor.offers],
    )


def _used(state: State, node: NodeInfo) -> dict[str, Number]:
    """The units of each resource that the node's pods hold."""
    used: dict[str, Number] = defaultdict(int)
    only_vgpu = node.flavor.offer(keys.VGPU) and not node.flavor.offer(keys.GPU)
    for pod in state.pods.on_node(state.cluster, node.name):
        assignment = pod.feasible.assignments[0]
        repeated = (part for claim, part in assignment.shared if claim.counted_elsewhere)
        again = [(name, -amount) for part in repeated for name, amount in part.resources]
        for resource, thousandths in (*assignment.resources, *again):
            # A share is charged as nvidia.com/gpu, also where Volcano advertises the cards.
            moved = resource == keys.GPU and only_vgpu
            used[keys.VGPU if moved else resource] += quantity.ratio(thousandths, 1000)
    return used


def _label(node: NodeInfo, key: str) -> int:
    return quantity.label_number(node.labels.get(key)) or 0


def _usable(node: NodeInfo, offer: Offer) -> int:
    """The units that would take a new pod if the node were empty."""
    if node.cordoned or not node.ready:
        return 0
    units = offer.units or 0
    # The kubelet leaves unhealthy devices out of allocatable. A snapshot may give no status at all.
    if node.others and not offer.dra:
        units = min(units, dict(node.others).get(offer.resource, 0) // 1000)
    # The labeler can find a card lost before the device plugin does, or after.
    if (lost := _label(node, keys.LOST)) and offer.vendor == gputype.NVIDIA and not offer.profile:
        cards = _label(node, _TOTAL_CARDS) or _label(node, f"{keys.GPU}.count") + lost
        units = min(units, max(0, cards - lost) * offer.replicas)
    return units


def _offer(offer: Offer, nodes: list[NodeInfo], held: dict[str, dict[str, Number]]) -> OfferUse:
    """`held` is by node and then by resource."""
    on = [(node, held[node.name][offer.resource]) for node in nodes]
    used = sum(units for _, units in on)
    idle = sum(max(0, (offer.units or 0) - units) for _, units in on)
    free = sum(max(0, _usable(node, offer) - units) for node, units in on)
    return OfferUse(
        resource=offer.resource,
        devices=[_device(offer, card) for card in offer.cards],
        partition=offer.profile,
        sharing="slots" if offer.register else "memory" if offer.shareable else offer.strategy,
        replicas=offer.replicas,
        per_node=offer.units,
        used=number(used),
        total=None if offer.units is None else offer.units * len(nodes),
        free=None if offer.units is None else number(free),
        unavailable=None if offer.units is None else number(idle - free),
        dra=offer.dra,
        claim_only=offer.claim_only,
    )


def _device(offer: Offer, card: Card) -> Device:
    product, name = card.product or offer.cloud_model or None, None
    with suppress(BadValue):
        name = str(
            gputype.parse(product or "")._replace(vendor=offer.vendor, profile=offer.profile)
        )
    return Device(product=product, type=name, memory_mib=card.memory)
