"""Node affinity that keeps a pod which is being released off nodes whose caps have no room for it.

Kubernetes lets the patch that lifts a gate append to each required term, and add terms only where
there were none. So steering is a single term, unless the pod has no required affinity yet.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, OfType
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Term
from webhook.policy.model.requests import GpuRequest
from webhook.policy.nodes import cloud, requirements
from webhook.policy.nodes.assignments import Assignment, offers_used
from webhook.policy.nodes.requirements import Requirements, none_of, one_of
from webhook.policy.quota.charge import amount_of
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest


def steer(pod: PodInfo, allowed: Sequence[Assignment], avoid: Collection[Cap]) -> PodRequest:
    """Narrow a pod to the `allowed` assignments, and to nodes that cost no more than those.

    `avoid` holds the full caps that the pod is charged for only because no node is known.
    """
    caps, charge, request = pod.account.path.holding, pod.charge, pod.request
    paid = {cap: max(charge.on[each][cap.resource] for each in allowed) for cap in caps}
    # The caps that some other node, known or yet to come, would add more to.
    exposed = [c for c in caps if max(charge.most[c.resource], charge.latent[c.resource]) > paid[c]]
    exposed += avoid
    if not exposed and len(allowed) == len(charge.on):
        return request

    def dearer(other: Assignment) -> bool:
        return any(amount_of(cap.resource, request.requests, other) > paid[cap] for cap in caps)

    good = [each.flavor for each in allowed if each.flavor]
    others = [*charge.on, *filter(dearer, pod.feasible.latent)]
    bad = [each.flavor for each in others if each.flavor and each.flavor not in good]
    terms = _terms(pod, good, bad, exposed)
    if request.constraints.terms:
        terms = terms[:1]
    if Term() in terms:
        return request
    return replace(request, constraints=request.constraints.narrowed(terms))


def _terms(pod: PodInfo, good: list[Flavor], bad: list[Flavor], exposed: list[Cap]) -> list[Term]:
    """Terms that together admit the good flavors. The first admits as many nodes as it can."""
    nodes = pod.account.cluster.nodes

    def admitting(flavors: list[Flavor]) -> tuple[Requirements, list[Flavor]]:
        return requirements.excluding(
            _for_new_nodes(pod.request.gpus, flavors, exposed), flavors, bad
        )

    def one_term_serves(flavors: list[Flavor]) -> bool:
        return not admitting(flavors)[1]

    groups = [good]
    if len(good) > 1 and not one_term_serves(good):
        groups = []
        for flavor in sorted(good, key=lambda each: (-nodes.count(each), each.labels)):
            if group := next((each for each in groups if one_term_serves([*each, flavor])), None):
                group.append(flavor)
            else:
                groups.append([flavor])
    return [requirements.term(nodes, *admitting(group)) for group in groups]


def _for_new_nodes(gpus: GpuRequest, good: list[Flavor], exposed: list[Cap]) -> Requirements:
    """What keeps the pod off nodes that do not exist yet, and that would add to an exposed cap."""
    groups = {cap.group for cap in exposed if cap.group} - {flavor.group for flavor in good}
    by_group = (none_of(keys.GROUP, groups),) if groups else ()
    others = [cap for cap in exposed if not cap.group]
    if not others:
        return by_group
    for key in _type_keys(gpus, good):
        values = [dict(flavor.labels).get(key) for flavor in good]
        if all(values):
            return (*by_group, one_of(key, filter(None, values)))
    # No one label names the type of all the good flavors, so the capped types are named instead.
    banned: dict[str, set[str]] = {}
    for cap in others:
        if isinstance(cap.resource, OfType):
            for key, spellings in cloud.spellings(cap.resource.type.words).items():
                in_use = {dict(flavor.labels).get(key) for flavor in good}
                banned.setdefault(key, set()).update(s for s in spellings if s not in in_use)
    return (*by_group, *(none_of(key, values) for key, values in banned.items() if values))


def _type_keys(gpus: GpuRequest, good: list[Flavor]) -> list[str]:
    """The labels that might name the type of these flavors, best first."""
    found = [
        # The cloud's label does not say how a card is shared; GFD's product does.
        requirements.type_key(flavor, offer) if offer.whole else f"{offer.prefix}.product"
        for flavor in good
        for offer in filter(None, offers_used(flavor, gpus))
    ]
    return [*found, keys.PRODUCT, *sorted(cloud.ALL_TYPE_LABELS)] if good else []
