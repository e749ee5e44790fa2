"""Keep a pod that is being released off the nodes whose caps have no room for it.

Kubernetes lets the patch that lifts a gate append to each required term, and add terms only where
there were none. So steering is one conjunction, unless the pod has no affinity yet.
"""

from collections.abc import Collection, Sequence

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, OfType
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Term
from webhook.policy.nodes import affinity, cloud
from webhook.policy.nodes.affinity import Requirements
from webhook.policy.nodes.assignments import Assignment, share_offer
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge, amount_of
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.request.scheduling import PodRequest


def steer(
    account: QueueAccount,
    request: PodRequest,
    reach: Feasible,
    price: Charge,
    allowed: Sequence[int],
    full: Collection[int],
) -> PodRequest:
    """Narrow a pod to the `allowed` landings, and to no more than it is charged there."""
    caps, holding = account.path.caps, account.path.holding
    charged = {i: max(price.rows[row][i] for row in allowed) for i in holding}
    # Caps that some other node, known or yet to come, would add more to.
    exposed = [caps[i] for i in holding if max(price.most[i], price.latent[i]) > charged[i]]
    exposed += [caps[i] for i in price.avoidable if i in full]
    if not exposed and len(allowed) == len(price.rows):
        return request

    def dearer(assignment: Assignment) -> bool:
        return any(
            amount_of(caps[i].resource, request.requests, assignment) > charged[i] for i in holding
        )

    good = [flavor for row in allowed if (flavor := reach.assignments[row].flavor)]
    others = [*reach.assignments, *filter(dearer, reach.latent)]
    bad = [each.flavor for each in others if each.flavor and each.flavor not in good]
    terms = _cover(account, request, good, bad, exposed)
    if request.constraints.terms:
        terms = terms[:1]
    if Term() in terms:
        return request
    return PodRequest(request.gpus, request.requests, request.constraints.narrowed(terms))


def _cover(
    account: QueueAccount,
    request: PodRequest,
    good: list[Flavor],
    bad: list[Flavor],
    exposed: list[Cap],
) -> list[Term]:
    """Terms that together admit the good kinds, the first of them as many as it can."""

    def conjunction(flavors: list[Flavor]) -> tuple[Requirements, list[Flavor]]:
        return affinity.excluding(_fence(request, flavors, exposed), flavors, bad)

    def key(flavor: Flavor) -> tuple[int, object]:
        return -account.cluster.nodes.count(flavor), flavor.labels

    parts = [good]
    if conjunction(good)[1] and len(good) > 1:
        parts = []
        for flavor in sorted(good, key=key):
            part = next((each for each in parts if not conjunction([*each, flavor])[1]), None)
            if part is None:
                parts.append([flavor])
            else:
                part.append(flavor)
    return [
        affinity.term(requirements, affinity.by_name(account.cluster.nodes, alike))
        for requirements, alike in map(conjunction, parts)
    ]


def _fence(request: PodRequest, good: list[Flavor], exposed: list[Cap]) -> Requirements:
    """What keeps the pod off nodes that do not exist yet."""
    fence = []
    groups = {cap.group for cap in exposed if cap.group} - {flavor.group for flavor in good}
    if groups:
        fence.append(affinity.none_of(keys.GROUP, groups))
    others = [cap for cap in exposed if not cap.group]
    if not others:
        return tuple(fence)
    for key in _type_keys(request, good):
        values = [dict(flavor.labels).get(key) for flavor in good]
        if all(values):
            return (*fence, affinity.one_of(key, filter(None, values)))
    # No one label names the type of all these nodes, so the capped types are named instead.
    banned: dict[str, set[str]] = {}
    for cap in others:
        if isinstance(cap.resource, OfType):
            for key, spellings in cloud.spellings(cap.resource.type.words).items():
                in_use = {dict(flavor.labels).get(key) for flavor in good}
                banned.setdefault(key, set()).update(s for s in spellings if s not in in_use)
    return (*fence, *(affinity.none_of(key, values) for key, values in banned.items() if values))


def _type_keys(request: PodRequest, good: list[Flavor]) -> list[str]:
    found: dict[str, None] = {}
    for flavor in good:
        offers = [flavor.offer(name) for name, _ in request.gpus.units()]
        offers += [share_offer(flavor, share) for share in request.gpus.shares]
        for offer in filter(None, offers):
            # The cloud's label does not say how a card is shared; GFD's product does.
            found[
                affinity.type_key(flavor, offer) if offer.whole else f"{offer.prefix}.product"
            ] = None
    return [*found, keys.PRODUCT, *sorted(cloud.ALL_TYPE_LABELS)] if good else []
