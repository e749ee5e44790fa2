"""The ways to serve a demand on each kind of node, best first.

They depend on the demand and the kinds of node alone, never on present use, so twins get the same.
"""

import math
from itertools import islice, product

from webhook.policy.model import keys
from webhook.policy.model.flavor import Kind, Offer
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.quantity import Fraction, Number, ratio
from webhook.policy.model.requests import Demand, Narrowing, Share
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes.assignments import Doubt, Landing, fit, land, share_offer, verdict
from webhook.policy.nodes.index import Fleet

# Bounds the work for a pod with a share in each of many containers.
MAX_COMBINATIONS = 64
# In place of `multiReplica`, in the modes that take no replicas or partitions for a share.
WHOLE_ONLY = "whole"


class Want(Value, frozen=True):
    """`kept` goes to the scheduler as it is; `picked` must become device-plugin resources."""

    kept: Demand
    picked: tuple[Share, ...]
    multi_replica: str
    # Another vendor's resource that the pod asks for without naming a type.
    untyped_other: str | None = None


class Pick(Value, frozen=True):
    resource: str
    count: int
    shared: bool


class Option(Value, frozen=True):
    pick: Pick
    doubt: Doubt
    # What it gives, in the share's own measure: MiB, or a part of a card.
    size: Number


class Candidate(Value, frozen=True):
    kind: Kind
    picks: tuple[Pick, ...]
    doubt: Doubt
    size: Number
    demand: Demand
    landing: Landing

    def rank(self) -> tuple[object, ...]:
        picks = self.picks
        whole = sum(not pick.shared for pick in picks)
        return (
            self.doubt,
            whole,
            self.size,
            [(p.resource, p.count) for p in picks],
            self.kind.labels,
        )


def candidates(fleet: Fleet, want: Want) -> tuple[Candidate, ...]:
    """Call it through `fleet.kind_memo`."""
    found = []
    for kind in fleet.kinds:
        if not kind.offers or (base := narrowing_doubt(kind, want.kept)) is Doubt.NEVER:
            continue
        each = [options(kind, share, want) for share in want.picked]
        for chosen in islice(product(*each), MAX_COMBINATIONS):
            picks = tuple([option.pick for option in chosen])
            demand = served(want, picks)
            if fitting := fleet.kind_memo(_fitting)[kind, demand]:
                doubt = max([base, fitting[0], *(option.doubt for option in chosen)])
                size = sum(option.size for option in chosen)
                found.append(Candidate(kind, picks, doubt, size, demand, fitting[1]))
    return tuple(sorted(found, key=Candidate.rank))


def _fitting(fleet: Fleet, key: tuple[Kind, Demand]) -> tuple[Doubt, Landing] | None:
    doubt = fit(*key)
    return None if doubt is Doubt.NEVER else (doubt, land(*key))


@cached(2048)
def served(want: Want, picks: tuple[Pick, ...]) -> Demand:
    """What the scheduler sees once the picks stand in for the shares."""
    kept = want.kept
    given = tuple(
        (share.box.bare(), ((pick.resource, pick.count),))
        for share, pick in zip(want.picked, picks, strict=True)
    )
    return Demand(kept.plain + given, kept.shares, Narrowing(kept.narrowing.types))


def suffices(picks: tuple[Pick, ...], candidate: Candidate, want: Want) -> bool:
    """Whether these picks serve on the candidate's kind too, perhaps with replicas to spare."""
    for pick, least in zip(picks, candidate.picks, strict=True):
        offer = candidate.kind.offer(pick.resource)
        alike = offer and pick.shared and least.shared and pick.resource == least.resource
        most = most_replicas(offer, want.multi_replica) if offer and alike else 0
        if pick != least and not least.count <= pick.count <= most:
            return False
    return True


def whole_picks(want: Want) -> tuple[Pick, ...]:
    return tuple(Pick(keys.GPU, share.devices, shared=False) for share in want.picked)


def kept_offers(kind: Kind, demand: Demand) -> list[Offer | None]:
    return [kind.offer(name) for name, _ in demand.units()] + [
        share_offer(kind, share) for share in demand.shares
    ]


def narrowing_doubt(kind: Kind, demand: Demand) -> Doubt:
    narrowing = demand.narrowing
    doubts = [mode_doubt(kind, narrowing), cuda_doubt(kind, narrowing)]
    if narrowing.types:
        doubts += [
            type_doubt(kind, offer, narrowing.types, plain=True) if offer else Doubt.UNKNOWN
            for offer in kept_offers(kind, demand)
        ]
        for name, units in demand.units():
            offer = kind.offer(name)
            if (
                offer
                and len(offer.cards) > 1
                and units > (units_of_type(offer, narrowing.types) or 0)
            ):
                doubts.append(verdict([False], kind))
    return max(doubts)


def units_of_type(offer: Offer, types: tuple[GpuType, ...]) -> int | None:
    """On a node with different cards, only some units are of the types that a pod names."""
    if not types or len(offer.cards) == 1:
        return offer.units
    cards = [card for card in offer.cards if any(t.covers(offer.model(card)) for t in types)]
    return sum(card.count or 0 for card in cards) * offer.replicas


def mode_doubt(kind: Kind, narrowing: Narrowing) -> Doubt:
    if not narrowing.mode:
        return Doubt.NONE
    return verdict([None if kind.mode is None else kind.mode == narrowing.mode], kind)


def cuda_doubt(kind: Kind, narrowing: Narrowing) -> Doubt:
    if not narrowing.cuda:
        return Doubt.NONE
    return verdict([None if kind.cuda is None else kind.cuda >= narrowing.cuda], kind)


def type_doubt(kind: Kind, offer: Offer, types: tuple[GpuType, ...], *, plain: bool) -> Doubt:
    """A plain `nvidia.com/gpu` means a card, unless the type names a partition."""
    if not types:
        return Doubt.NONE
    card_meant = plain and offer.profile is not None and offer.prefix == keys.GPU
    usable = [
        each
        for each in types
        if (
            each.profile == offer.profile or offer.units is None if each.profile else not card_meant
        )
    ]
    answers = [
        any(each.covers(model) for each in usable)
        if (model := offer.model(card))
        else (None if any(each.vendor == offer.vendor for each in usable) else False)
        for card in offer.cards
    ]
    return verdict(answers, kind)


def options(kind: Kind, share: Share, want: Want) -> list[Option]:
    found = []
    for offer in kind.offers:
        if offer.vendor != "nvidia" or offer.resource == keys.VGPU:
            continue
        option = _whole(kind, offer, share) if offer.whole else _shared(kind, offer, share, want)
        if option:
            typed = type_doubt(kind, offer, want.kept.narrowing.types, plain=share.whole)
            if (doubt := max(option.doubt, typed)) is not Doubt.NEVER:
                found.append(Option(option.pick, doubt, option.size))
    return sorted(found, key=lambda option: (option.doubt, not option.pick.shared, option.size))


def _whole(kind: Kind, offer: Offer, share: Share) -> Option:
    # Without labels a node may as well be time-sliced.
    known = all(map(offer.model, offer.cards)) and offer.resource == keys.GPU
    doubt = Doubt.NONE if known else Doubt.UNKNOWN
    size: Number = 1
    if share.memory:
        sizes = [card.memory for card in offer.cards]
        answers = [None if mib is None else mib >= share.memory for mib in sizes]
        doubt, size = max(doubt, verdict(answers, kind)), min(mib or 0 for mib in sizes)
    return Option(Pick(offer.resource, share.devices, shared=False), doubt, size)


def most_replicas(offer: Offer, multi_replica: str) -> int:
    """Several replicas make one share only where they are sure to lie on one device."""
    on_one = multi_replica == "single-gpu-nodes" and offer.devices == 1
    together = offer.strategy == "time-slicing" and (on_one or multi_replica == "always")
    return offer.replicas if together else 1


def _shared(kind: Kind, offer: Offer, share: Share, want: Want) -> Option | None:
    if share.whole or share.devices > 1 or want.multi_replica == WHOLE_ONLY:
        return None
    most = most_replicas(offer, want.multi_replica)
    sure = Doubt.UNKNOWN if kind.stale else Doubt.NONE
    if share.fraction:
        devices: list[tuple[Number, Doubt]] = [(offer.portion, sure)]
    else:
        sizes = [card.memory for card in offer.cards]
        if not all(sizes):
            return Option(Pick(offer.resource, 1, shared=True), Doubt.UNKNOWN, 0)
        known = sorted(filter(None, sizes))
        devices = [(known[0], sure), (known[-1], Doubt.UNKNOWN)]
    for device, doubt in devices:
        count = _replicas(share, device, offer.replicas)
        if count <= most:
            size = ratio(count * device, offer.replicas)
            return Option(Pick(offer.resource, count, shared=True), doubt, size)
    return (
        Option(Pick(offer.resource, most, shared=True), Doubt.CONTRARY, 0) if kind.stale else None
    )


def _replicas(share: Share, device: Number, replicas: int) -> int:
    """How many replicas of a device of this size cover the share."""
    amount = share.fraction or share.memory or 0
    if share.rounded:
        return math.floor((amount - Fraction(1, 1000)) * replicas / device) + 1
    return -(-amount * replicas // device)
