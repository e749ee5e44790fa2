"""The words for `no_node_fits`: one sentence of facts, and one of advice, for each cause."""

import math
from functools import partial

from webhook.policy.convert.candidates import most_replicas
from webhook.policy.messages import claims
from webhook.policy.messages.wording import asks, plural, some
from webhook.policy.model import keys, quantity
from webhook.policy.model.flavor import Offer
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.model.refusals import NoNodeFits
from webhook.policy.model.requests import Share
from webhook.policy.model.value import quote
from webhook.policy.nodes.assignments import plugin_refuses
from webhook.policy.nodes.constraints import units_of_type
from webhook.policy.request import cardtypes

_some = partial(some, most=8)


def explain(unfit: NoNodeFits) -> str:
    facts, advice = _CAUSES[unfit.cause](unfit)
    default = f" The type is its queue's default; {keys.GPU_TYPE} on the pod overrides it."
    return f"{asks(unfit.gpus)}; {facts}. {advice}.{default if unfit.default_type else ''}"


def _offers(unfit: NoNodeFits) -> list[Offer]:
    """What the nodes that came closest offer, of the vendors that the pod asks for."""
    vendors = unfit.gpus.vendors()
    return [o for flavor, _ in unfit.flavors for o in flavor.offers if o.vendor in vendors]


def _model(offer: Offer) -> str:
    names = dict.fromkeys(card.product or offer.cloud_model or "unlabelled" for card in offer.cards)
    name = " + ".join(each if each.isprintable() else quote(each) for each in names)
    return f"{name}/{offer.profile}" if offer.profile else name


def _where(unfit: NoNodeFits, offer: Offer) -> str:
    """The offer's model, and how many nodes have one like it."""

    def key(each: Offer) -> tuple[object, ...]:
        sizes = [card.memory for card in each.cards]
        return _model(each), sizes, each.replicas, each.units if unfit.cause == "count" else 0

    alike = [each for each in _offers(unfit) if key(each) == key(offer)]
    nodes = sum(n for flavor, n in unfit.flavors for each in flavor.offers if each in alike)
    return f"({_model(offer)}, {plural(nodes, 'node') if nodes else 'scaled to zero'})"


def _claim(unfit: NoNodeFits) -> tuple[str, str]:
    return claims.unfit(unfit.gpus.claims, [flavor for flavor, _ in unfit.flavors])


def _resource(unfit: NoNodeFits) -> tuple[str, str]:
    offered = _some(
        offer.resource
        + (" as partitions" if offer.profile and offer.prefix == keys.GPU else "")
        + (" through a resource claim (DRA)" if offer.claim_only else "")
        for flavor, _ in unfit.flavors
        for offer in flavor.offers
    )
    advice = "Ask for one of those" + ("" if unfit.gpus.shares else ", or for GPU memory")
    return f"no node offers that, only {offered}", advice


def _type(unfit: NoNodeFits) -> tuple[str, str]:
    models = _some(map(_model, _offers(unfit)))
    key = cardtypes.USE if unfit.gpus.constraints.cards else keys.GPU_TYPE
    advice = f"Name one of those in {key}"
    partitions = [o for o in _offers(unfit) if o.profile and o.prefix != keys.GPU]
    if partitions and unfit.gpus.plain:
        advice += f", or ask for a partition's own resource, such as {partitions[0].resource}"
    return f"the types here are {models}", advice


def _mode(unfit: NoNodeFits) -> tuple[str, str]:
    modes = _some(flavor.mode or "unknown" for flavor, _ in unfit.flavors)
    return f"the GPUs that would do are in {modes} mode", f"Remove {keys.GPU_MODE}, or change it"


def _cuda(unfit: NoNodeFits) -> tuple[str, str]:
    major, minor = max(flavor.cuda or (0, 0) for flavor, _ in unfit.flavors)
    return (
        f"the drivers of the nodes that would do support CUDA {major}.{minor} at most",
        f"Use an image for CUDA {major}.{minor} or older, or have the driver upgraded",
    )


def _share(unfit: NoNodeFits) -> tuple[str, str]:
    share = max(unfit.gpus.shares, key=lambda s: (s.whole, s.memory or 0, s.fraction or 0))
    offers = _offers(unfit)
    largest = max(offers, key=lambda offer: _largest_share(offer, share, unfit.multi_replica))
    where = _where(unfit, largest)
    if (share.whole or share.devices > 1) and not largest.whole:
        return f"every GPU that would do is shared or partitioned {where}", "Ask for a share of one"
    size = _largest_share(largest, share, unfit.multi_replica)
    shown = quantity.show_mib(math.floor(size)) if share.memory else _floor(size)
    if not largest.whole:
        whole = "every whole GPU is smaller" if any(o.whole for o in offers) else "no GPU is whole"
        return (
            f"the largest share of one GPU here is {shown} {where}, and {whole}",
            f"Ask for {shown} or less",
        )
    several = math.ceil((share.memory or 0) / size) if size else 0
    more = f", or for {several} whole GPUs" if 1 < several <= (largest.units or 0) else ""
    return f"the largest here has {shown} {where}", f"Ask for {shown} or less{more}"


def _floor(fraction: Number) -> str:
    return quantity.decimal(ratio(math.floor(fraction * 1000), 1000))


def _largest_share(offer: Offer, share: Share, multi_replica: str) -> Number:
    """The most that one container can get of one device."""
    device = max(card.memory or 0 for card in offer.cards) if share.memory else offer.portion
    return ratio(device * most_replicas(offer, multi_replica), offer.replicas)


def _count(unfit: NoNodeFits) -> tuple[str, str]:
    offers = _offers(unfit)
    refusing = [offer for offer in offers if plugin_refuses(offer, unfit.gpus)]
    offers = [offer for offer in offers if offer not in refusing]
    if refusing and not offers:
        return (
            f"GKE's time-sharing gives a container one replica {_where(unfit, refusing[0])}",
            "Ask for 1, or use a node pool that does not share its GPUs",
        )
    short = [
        name
        for name, units in unfit.gpus.units()
        if all(
            (units_of_type(offer, unfit.gpus.constraints.types) or 0) < units
            for offer in offers
            if offer.resource == name
        )
    ]
    offers = [offer for offer in offers if offer.resource in short] or offers
    if not offers:
        return "no node has all of that at once", "Ask for less"
    most = max(offers, key=lambda offer: offer.units or 0)
    shares, where = unfit.gpus.shares, _where(unfit, most)
    if shares and not short and max(share.devices for share in shares) <= (most.units or 0):
        sizes = " and ".join(
            f"{card.count} of {quantity.show_mib(card.memory) if card.memory else 'unknown size'}"
            for card in most.cards
        )
        return (
            f"no node's GPUs can hold all of that at once; the largest has {sizes} {where}",
            "Ask for smaller shares, or for fewer",
        )
    types = unfit.gpus.constraints.types
    of_type = f" of {' or '.join(map(str, types))}" if types else ""
    units = units_of_type(most, types)
    replicas = f" replicas, {most.replicas} to a GPU" if most.strategy != "none" else ""
    return (
        f"the most{of_type if len(most.cards) > 1 else ''} on one node that would do is "
        f"{units}{replicas} {where}",
        f"Ask for {units} or fewer, or spread the work over several pods",
    )


def _groups(unfit: NoNodeFits) -> tuple[str, str]:
    groups = _some(flavor.group or "no group" for flavor, _ in unfit.flavors)
    nothing = "no node group (by its affinity, or by nodeGroupIsolation: strict)"
    allowed = "only nodes without a group" if unfit.names is None else _some(unfit.names)
    return (
        f"the nodes that fit are in {groups}, and its queue may use {allowed or nothing}",
        f"Use another queue, or have the queue's {keys.GROUP_AFFINITY} changed",
    )


def _selector(unfit: NoNodeFits) -> tuple[str, str]:
    listed = ", ".join(map(quote, unfit.names or ())) or "an empty term"
    return (
        f"{_fitting(unfit)} would do, but none matches its nodeName, nodeSelector and "
        f"required affinity ({listed})",
        "Loosen those (a RuntimeClass may have added some), or ask for what those nodes have",
    )


def _taint(unfit: NoNodeFits) -> tuple[str, str]:
    taint = unfit.taint
    assert taint
    return (
        f"{_fitting(unfit)} would do, but for the taint "
        + quote(f"{taint.key}{taint.value and '='}{taint.value}:{taint.effect}"),
        "Add a toleration for it, if the pod is meant to run there",
    )


def _size(unfit: NoNodeFits) -> tuple[str, str]:
    assert unfit.shortfall
    name, asked, most = unfit.shortfall
    shown = quantity.show_resource(name, most)
    return (
        f"it needs {quantity.show_resource(name, asked)} {name} in all, and the most on a node "
        f"that meets its other needs is {shown}",
        f"Ask for {shown} {name} or less",
    )


def _fitting(unfit: NoNodeFits) -> str:
    models = _some(map(_model, _offers(unfit)))
    count = sum(nodes for _, nodes in unfit.flavors)
    nodes = plural(count, "node") if count else "a pool that is scaled to zero"
    return f"{nodes} ({models})" if models else nodes


_CAUSES = {
    "claim": _claim,
    "resource": _resource,
    "type": _type,
    "mode": _mode,
    "cuda": _cuda,
    "share": _share,
    "count": _count,
    "groups": _groups,
    "selector": _selector,
    "taint": _taint,
    "size": _size,
}
