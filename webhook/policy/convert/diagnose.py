"""Find the condition that leaves a pod with no node, for the message that says what to change."""

from collections.abc import Callable
from functools import partial
from typing import Any

from webhook.policy.convert import choice
from webhook.policy.convert.choice import Want
from webhook.policy.model import keys
from webhook.policy.model.flavor import Kind, Offer
from webhook.policy.model.objects import Term
from webhook.policy.model.refusals import Cause, NoNodeFits
from webhook.policy.model.requests import SIZED, Demand, Share, Size
from webhook.policy.nodes.assignments import Doubt, fit, share_offer
from webhook.policy.nodes.index import Fleet
from webhook.policy.request.scheduling import Selection


def diagnose(
    fleet: Fleet, want: Want, size: Size, selection: Selection, groups: Term | None
) -> NoNodeFits:
    left, found = fleet.memo(_by_accelerators)[want]
    if found:
        return found

    refusal = partial(_refusal, fleet, want)
    own = selection.without(groups) if groups else selection
    view = fleet.view(own.narrowed([groups]) if groups else own)
    spots = [spot for spot in fleet.view(own).spots.each if spot.kind in left]
    if not spots:
        listed = (
            " ".join((r.key, r.operator, ",".join(r.values))).strip()
            for alternative in own.alternatives()
            for r in alternative
        )
        return refusal("selector", left, names=tuple(dict.fromkeys(listed))[:4])
    if groups:
        left = [spot.kind for spot in spots]
        spots = [spot for spot in view.spots.each if spot.kind in left]
        if not spots:
            rules = groups.match_expressions
            lenient = len(rules) == 1 and rules[0].operator == "DoesNotExist"
            return refusal("groups", left, names=None if lenient else rules[0].values)
    tolerated = [spot for spot in spots if spot.tolerated]
    if not tolerated:
        return refusal(
            "taint", [s.kind for s in spots], taint=selection.blocker(spots[0].kind.taints)
        )
    sizes = [each for spot in tolerated for each in view.sizes[view.spots.each.index(spot)]]
    for i, name in enumerate(SIZED):
        most = max(each[i] for each in sizes)
        if most < size[i]:
            return refusal("size", [s.kind for s in tolerated], shortfall=(name, size[i], most))
        sizes = [each for each in sizes if each[i] >= size[i]]
    return refusal("count", left)


def _refusal(fleet: Fleet, want: Want, cause: Cause, kinds: list[Kind], **facts: Any) -> NoNodeFits:
    counted = tuple((kind, fleet.count(kind)) for kind in dict.fromkeys(kinds))
    return NoNodeFits(cause, _shown(want), counted, multi_replica=want.multi_replica, **facts)


def _shown(want: Want) -> Demand:
    kept = want.kept
    return Demand(kept.plain, kept.shares + want.picked, kept.narrowing)


def _by_accelerators(fleet: Fleet, want: Want) -> tuple[list[Kind], NoNodeFits | None]:
    """The kinds that pass each test in turn, and the refusal if none passes one."""
    demand, narrowing = _shown(want), want.kept.narrowing
    if not demand:
        return list(fleet.kinds), None
    suiting = {candidate.kind for candidate in fleet.kind_memo(choice.candidates)[want]}

    def offered(kind: Kind) -> bool:
        has = all(choice.kept_offers(kind, want.kept)) and (not want.picked or bool(nvidia(kind)))
        return has or kind in suiting

    def nvidia(kind: Kind) -> list[Offer]:
        return [o for o in kind.offers if o.vendor == "nvidia" and o.resource != keys.VGPU]

    def typed(kind: Kind) -> bool:
        def suits(offer: Offer | None, *, plain: bool) -> bool:
            types = narrowing.types
            return not offer or choice.type_doubt(kind, offer, types, plain=plain) < Doubt.NEVER

        return all(suits(offer, plain=True) for offer in choice.kept_offers(kind, want.kept)) and (
            not want.picked or any(suits(offer, plain=False) for offer in nvidia(kind))
        )

    def large(kind: Kind) -> bool:
        def alone(share: Share) -> bool:
            one = Share(share.box, share.style, share.fraction, share.memory)
            return bool(share_offer(kind, one)) and fit(kind, Demand((), (one,))) < Doubt.NEVER

        return all(map(alone, want.kept.shares)) and all(
            choice.options(kind, share, want) for share in want.picked
        )

    tests: list[tuple[Cause, Callable[[Kind], bool]]] = [
        ("resource", offered),
        ("type", typed),
        ("mode", lambda kind: choice.mode_doubt(kind, narrowing) < Doubt.NEVER),
        ("cuda", lambda kind: choice.cuda_doubt(kind, narrowing) < Doubt.NEVER),
        ("share", large),
        ("count", lambda kind: kind in suiting),
    ]
    left = [kind for kind in fleet.kinds if kind.offers]
    for cause, passes in tests:
        passing = list(filter(passes, left))
        if not passing:
            return left, _refusal(fleet, want, cause, left)
        left = passing
    return left, None
