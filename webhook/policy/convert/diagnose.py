"""Find the condition that leaves a pod with no node, for the message that says what to change."""

from collections.abc import Callable
from functools import partial
from typing import Any

from webhook.policy.convert import choice
from webhook.policy.convert.choice import ConversionRequest
from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.objects import Term
from webhook.policy.model.refusals import Cause, NoNodeFits
from webhook.policy.model.requests import SIZED, GpuRequest, Share, Size
from webhook.policy.nodes.assignments import Fit, fit_of, share_offer
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.request.scheduling import NodeConstraints


def diagnose(
    nodes: NodeIndex,
    wanted: ConversionRequest,
    size: Size,
    constraints: NodeConstraints,
    groups: Term | None,
) -> NoNodeFits:
    left, found = nodes.memo(_by_accelerators)[wanted]
    if found:
        return found

    refusal = partial(_refusal, nodes, wanted)
    own = constraints.without(groups) if groups else constraints
    view = nodes.view(own.narrowed([groups]) if groups else own)
    matches = [match for match in nodes.view(own).matches.each if match.flavor in left]
    if not matches:
        listed = (
            " ".join((r.key, r.operator, ",".join(r.values))).strip()
            for alternative in own.alternatives()
            for r in alternative
        )
        return refusal("selector", left, names=tuple(dict.fromkeys(listed))[:4])
    if groups:
        left = [match.flavor for match in matches]
        matches = [match for match in view.matches.each if match.flavor in left]
        if not matches:
            rules = groups.match_expressions
            lenient = len(rules) == 1 and rules[0].operator == "DoesNotExist"
            return refusal("groups", left, names=None if lenient else rules[0].values)
    tolerated = [match for match in matches if match.tolerated]
    if not tolerated:
        return refusal(
            "taint",
            [s.flavor for s in matches],
            taint=constraints.blocker(matches[0].flavor.taints),
        )
    sizes = [each for match in tolerated for each in view.sizes[view.matches.each.index(match)]]
    for i, name in enumerate(SIZED):
        most = max(each[i] for each in sizes)
        if most < size[i]:
            return refusal("size", [s.flavor for s in tolerated], shortfall=(name, size[i], most))
        sizes = [each for each in sizes if each[i] >= size[i]]
    return refusal("count", left)


def _refusal(
    nodes: NodeIndex, wanted: ConversionRequest, cause: Cause, flavors: list[Flavor], **facts: Any
) -> NoNodeFits:
    counted = tuple((flavor, nodes.count(flavor)) for flavor in dict.fromkeys(flavors))
    return NoNodeFits(cause, _shown(wanted), counted, multi_replica=wanted.multi_replica, **facts)


def _shown(wanted: ConversionRequest) -> GpuRequest:
    kept = wanted.kept
    return GpuRequest(kept.plain, kept.shares + wanted.converted, kept.constraints)


def _by_accelerators(
    nodes: NodeIndex, wanted: ConversionRequest
) -> tuple[list[Flavor], NoNodeFits | None]:
    """The kinds that pass each test in turn, and the refusal if none passes one."""
    gpus, constraints = _shown(wanted), wanted.kept.constraints
    if not gpus:
        return list(nodes.flavors), None
    suiting = {candidate.flavor for candidate in nodes.flavor_memo(choice.candidates)[wanted]}

    def offered(flavor: Flavor) -> bool:
        has = all(choice.kept_offers(flavor, wanted.kept)) and (
            not wanted.converted or bool(nvidia(flavor))
        )
        return has or flavor in suiting

    def nvidia(flavor: Flavor) -> list[Offer]:
        return [o for o in flavor.offers if o.vendor == "nvidia" and o.resource != keys.VGPU]

    def typed(flavor: Flavor) -> bool:
        def suits(offer: Offer | None, *, plain: bool) -> bool:
            types = constraints.types
            return not offer or choice.type_fit(flavor, offer, types, plain=plain) < Fit.NEVER

        return all(
            suits(offer, plain=True) for offer in choice.kept_offers(flavor, wanted.kept)
        ) and (not wanted.converted or any(suits(offer, plain=False) for offer in nvidia(flavor)))

    def large(flavor: Flavor) -> bool:
        def alone(share: Share) -> bool:
            one = Share(share.container, share.style, share.fraction, share.memory)
            return (
                bool(share_offer(flavor, one))
                and fit_of(flavor, GpuRequest((), (one,))) < Fit.NEVER
            )

        return all(map(alone, wanted.kept.shares)) and all(
            choice.options(flavor, share, wanted) for share in wanted.converted
        )

    tests: list[tuple[Cause, Callable[[Flavor], bool]]] = [
        ("resource", offered),
        ("type", typed),
        ("mode", lambda flavor: choice.mode_fit(flavor, constraints) < Fit.NEVER),
        ("cuda", lambda flavor: choice.cuda_fit(flavor, constraints) < Fit.NEVER),
        ("share", large),
        ("count", lambda flavor: flavor in suiting),
    ]
    left = [flavor for flavor in nodes.flavors if flavor.offers]
    for cause, passes in tests:
        passing = list(filter(passes, left))
        if not passing:
            return left, _refusal(nodes, wanted, cause, left)
        left = passing
    return left, None
