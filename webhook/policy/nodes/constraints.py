"""Whether a flavor has the GPU type, mode and CUDA version that a pod's annotations ask for."""

from webhook.policy.model import keys
from webhook.policy.model.flavor import Card, Flavor, Offer
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.requests import CardTypes, GpuConstraints, GpuRequest
from webhook.policy.nodes.assignments import Fit, fit_from, offers_used


def constraints_fit(flavor: Flavor, gpus: GpuRequest) -> Fit:
    """The worst fit among all of the request's constraints."""
    types = gpus.constraints.types
    fits = [mode_fit(flavor, gpus.constraints), cuda_fit(flavor, gpus.constraints)]
    if wanted := gpus.constraints.cards:
        fits += [cards_fit(flavor, offer, wanted) for offer in offers_used(flavor, gpus) if offer]
    if types:
        fits += [
            type_fit(flavor, offer, types, plain=True) if offer else Fit.MAYBE
            for offer in offers_used(flavor, gpus)
        ]
        for name, units in gpus.units():
            offer = flavor.offer(name)
            if offer and len(offer.cards) > 1 and units > (units_of_type(offer, types) or 0):
                fits.append(fit_from([False], flavor))
    return max(fits)


def units_of_type(offer: Offer, types: tuple[GpuType, ...]) -> int | None:
    """On a node with different cards, only some units are of the types that a pod names."""
    if not types or len(offer.cards) == 1:
        return offer.units
    cards = [card for card in offer.cards if any(t.could_cover(offer.model(card)) for t in types)]
    return sum(card.count or 0 for card in cards) * offer.replicas


def mode_fit(flavor: Flavor, wanted: GpuConstraints) -> Fit:
    if not wanted.mode:
        return Fit.SURE
    return fit_from([None if flavor.mode is None else flavor.mode == wanted.mode], flavor)


def cuda_fit(flavor: Flavor, wanted: GpuConstraints) -> Fit:
    if not wanted.cuda:
        return Fit.SURE
    return fit_from([None if flavor.cuda is None else flavor.cuda >= wanted.cuda], flavor)


def cards_fit(flavor: Flavor, offer: Offer, wanted: CardTypes) -> Fit:
    """HAMi and Volcano choose among a node's cards, so one that they may take makes it sure."""

    def allowed(card: Card) -> bool | None:
        if offer.register:
            return wanted.allow(card.product)
        # A label has dashes where the driver's name has blanks, and we cannot tell which they were.
        names = card.product, card.product.replace("-", " ")
        return None if not card.product or any(map(wanted.allow, names)) else False

    answers = set(map(allowed, offer.cards))
    return fit_from([True] if True in answers else list(answers), flavor)


def type_fit(flavor: Flavor, offer: Offer, types: tuple[GpuType, ...], *, plain: bool) -> Fit:
    """A `plain` request for `nvidia.com/gpu` means a card, unless its type names a partition."""
    if not types:
        return Fit.SURE

    def could_name(each: GpuType) -> bool:
        if each.profile:
            return each.profile == offer.profile or offer.units is None
        return not (plain and offer.profile is not None and offer.prefix == keys.GPU)

    usable = list(filter(could_name, types))

    def is_named(model: str) -> bool | None:
        if not model:
            return None if any(each.vendor == offer.vendor for each in usable) else False
        if any(each.covers(model) for each in usable):
            return True
        return None if any(each.could_cover(model) for each in usable) else False

    return fit_from([is_named(offer.model(card)) for card in offer.cards], flavor)
