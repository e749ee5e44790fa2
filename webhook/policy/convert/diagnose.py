"""Find the condition that leaves a pod with no node, for the message that says what to change."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from webhook.policy.convert.blocks import in_mib
from webhook.policy.convert.candidates import ConversionRequest, candidates, options
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Term
from webhook.policy.model.refusals import Cause, NoNodeFits
from webhook.policy.model.requests import SIZED, GpuRequest
from webhook.policy.nodes import claims
from webhook.policy.nodes.assignments import Fit, fit_of, offers_used
from webhook.policy.nodes.constraints import cards_fit, cuda_fit, mode_fit, type_fit
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.matching import select
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.request.styles import hami, volcano


def diagnose_scheduled(nodes: NodeIndex, request: PodRequest, config: Config) -> NoNodeFits:
    """For a pod that exists, and so has nothing left to convert."""
    gpus = in_mib(nodes, request.gpus, hami.STYLE, volcano.STYLE)
    return diagnose(nodes, ConversionRequest(gpus, (), config.multi_replica), request, None)


def diagnose(
    nodes: NodeIndex, wanted: ConversionRequest, request: PodRequest, groups: Term | None
) -> NoNodeFits:
    """Apply each condition in turn to the flavors that are left, until none is."""

    def refusal(cause: Cause, flavors: Iterable[Flavor], **facts: Any) -> NoNodeFits:
        gpus = replace(wanted.kept, shares=wanted.kept.shares + wanted.converted)
        counted = tuple((flavor, nodes.count(flavor)) for flavor in dict.fromkeys(flavors))
        return NoNodeFits(cause, gpus, counted, multi_replica=wanted.multi_replica, **facts)

    left, cause = _by_accelerators(nodes, wanted)
    if cause:
        return refusal(cause, left)

    own = request.constraints.without(groups) if groups else request.constraints
    matches = {m: sizes for m, sizes in select(nodes, own).sizes.items() if m.flavor in left}
    if not matches:
        rules = (r for alternative in own.alternatives() for r in alternative)
        listed = (" ".join((r.key, r.operator, ",".join(r.values))).strip() for r in rules)
        return refusal("selector", left, names=tuple(dict.fromkeys(listed))[:4])

    if groups:
        left, in_groups = [m.flavor for m in matches], select(nodes, own.narrowed([groups]))
        matches = {m: sizes for m, sizes in in_groups.sizes.items() if m.flavor in left}
        if not matches:
            first, *rest = groups.match_expressions
            ungrouped_only = not rest and first.operator == "DoesNotExist"
            return refusal("groups", left, names=None if ungrouped_only else first.values)

    tolerated = [match for match in matches if match.tolerated]
    if not tolerated:
        flavors = [match.flavor for match in matches]
        return refusal("taint", flavors, taint=own.untolerated(flavors[0].taints))

    sizes = [size for match in tolerated for size in matches[match]]
    for i, (name, asked) in enumerate(zip(SIZED, request.requests.size, strict=True)):
        if (most := max(size[i] for size in sizes)) < asked:
            return refusal("size", (m.flavor for m in tolerated), shortfall=(name, asked, most))
        sizes = [size for size in sizes if size[i] >= asked]
    return refusal("count", left)


def _by_accelerators(
    nodes: NodeIndex, wanted: ConversionRequest
) -> tuple[list[Flavor], Cause | None]:
    """The flavors whose accelerators suffice; or else the last ones left, and what they fail."""
    kept, converted, types = wanted.kept, wanted.converted, wanted.kept.constraints.types
    if not kept and not converted:
        return list(nodes.flavors), None
    sufficient = {candidate.flavor for candidate in candidates(nodes, wanted)}

    def has_resources(flavor: Flavor) -> bool:
        has = all(offers_used(flavor, kept)) and (not converted or bool(wanted.offers(flavor)))
        return has or flavor in sufficient

    def has_type(flavor: Flavor) -> bool:
        used = (type_fit(flavor, o, types, plain=True) for o in offers_used(flavor, kept) if o)
        usable = (type_fit(flavor, o, types, plain=False) for o in wanted.offers(flavor))
        if cards := kept.constraints.cards:
            offers = wanted.offers(flavor) if converted else offers_used(flavor, kept)
            if all(cards_fit(flavor, o, cards) is Fit.NEVER for o in offers if o):
                return False
        return Fit.NEVER not in used and (not converted or any(fit < Fit.NEVER for fit in usable))

    def holds_each_share(flavor: Flavor) -> bool:
        singly = (replace(share, devices=1) for share in kept.shares)
        large = all(fit_of(flavor, GpuRequest(shares=(share,))) < Fit.NEVER for share in singly)
        return large and all(options(flavor, share, wanted) for share in converted)

    tests: list[tuple[Cause, Callable[[Flavor], bool]]] = [
        ("claim", lambda flavor: claims.fits(flavor, kept.claims) is not False),
        ("resource", has_resources),
        ("type", has_type),
        ("mode", lambda flavor: mode_fit(flavor, kept.constraints) < Fit.NEVER),
        ("cuda", lambda flavor: cuda_fit(flavor, kept.constraints) < Fit.NEVER),
        ("share", holds_each_share),
        ("count", lambda flavor: flavor in sufficient),
    ]
    left = [flavor for flavor in nodes.flavors if flavor.offers]
    for cause, passes in tests if kept.claims else tests[1:]:
        if not (passing := list(filter(passes, left))):
            return left, cause
        left = passing
    return left, None
