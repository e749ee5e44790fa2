"""Keep a pod that is being released off the nodes whose caps have no room for it.

Kubernetes lets the patch that lifts a gate append to each required term, and add terms only where
there were none. So steering is one conjunction, unless the pod has no affinity yet.
"""

from collections.abc import Collection, Sequence

from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, OfType
from webhook.policy.model.flavor import Kind
from webhook.policy.model.objects import Term
from webhook.policy.nodes import affinity, cloud
from webhook.policy.nodes.affinity import Requirements
from webhook.policy.nodes.assignments import Landing, share_offer
from webhook.policy.nodes.feasibility import Reach
from webhook.policy.quota.charge import Price, amount_of
from webhook.policy.quota.podinfo import Book
from webhook.policy.request.scheduling import Ask


def steer(
    book: Book, ask: Ask, reach: Reach, price: Price, allowed: Sequence[int], full: Collection[int]
) -> Ask:
    """Narrow a pod to the `allowed` landings, and to no more than it is charged there."""
    caps, holding = book.route.caps, book.route.holding
    charged = {i: max(price.rows[row][i] for row in allowed) for i in holding}
    # Caps that some other node, known or yet to come, would add more to.
    exposed = [caps[i] for i in holding if max(price.most[i], price.latent[i]) > charged[i]]
    exposed += [caps[i] for i in price.avoidable if i in full]
    if not exposed and len(allowed) == len(price.rows):
        return ask

    def dearer(landing: Landing) -> bool:
        return any(amount_of(caps[i].meter, ask.host, landing) > charged[i] for i in holding)

    good = [kind for row in allowed if (kind := reach.landings[row].kind)]
    others = [*reach.landings, *filter(dearer, reach.latent)]
    bad = [each.kind for each in others if each.kind and each.kind not in good]
    terms = _cover(book, ask, good, bad, exposed)
    if ask.selection.terms:
        terms = terms[:1]
    if Term() in terms:
        return ask
    return Ask(ask.demand, ask.host, ask.selection.narrowed(terms))


def _cover(
    book: Book, ask: Ask, good: list[Kind], bad: list[Kind], exposed: list[Cap]
) -> list[Term]:
    """Terms that together admit the good kinds, the first of them as many as it can."""

    def conjunction(kinds: list[Kind]) -> tuple[Requirements, list[Kind]]:
        return affinity.excluding(_fence(ask, kinds, exposed), kinds, bad)

    def key(kind: Kind) -> tuple[int, object]:
        return -book.site.fleet.count(kind), kind.labels

    parts = [good]
    if conjunction(good)[1] and len(good) > 1:
        parts = []
        for kind in sorted(good, key=key):
            part = next((each for each in parts if not conjunction([*each, kind])[1]), None)
            if part is None:
                parts.append([kind])
            else:
                part.append(kind)
    return [
        affinity.term(requirements, affinity.by_name(book.site.fleet, alike))
        for requirements, alike in map(conjunction, parts)
    ]


def _fence(ask: Ask, good: list[Kind], exposed: list[Cap]) -> Requirements:
    """What keeps the pod off nodes that do not exist yet."""
    fence = []
    groups = {cap.group for cap in exposed if cap.group} - {kind.group for kind in good}
    if groups:
        fence.append(affinity.none_of(keys.GROUP, groups))
    others = [cap for cap in exposed if not cap.group]
    if not others:
        return tuple(fence)
    for key in _type_keys(ask, good):
        values = [dict(kind.labels).get(key) for kind in good]
        if all(values):
            return (*fence, affinity.one_of(key, filter(None, values)))
    # No one label names the type of all these nodes, so the capped types are named instead.
    banned: dict[str, set[str]] = {}
    for cap in others:
        if isinstance(cap.meter, OfType):
            for key, spellings in cloud.spellings(cap.meter.type.words).items():
                in_use = {dict(kind.labels).get(key) for kind in good}
                banned.setdefault(key, set()).update(s for s in spellings if s not in in_use)
    return (*fence, *(affinity.none_of(key, values) for key, values in banned.items() if values))


def _type_keys(ask: Ask, good: list[Kind]) -> list[str]:
    found: dict[str, None] = {}
    for kind in good:
        offers = [kind.offer(name) for name, _ in ask.demand.units()]
        offers += [share_offer(kind, share) for share in ask.demand.shares]
        for offer in filter(None, offers):
            # The cloud's label does not say how a card is shared; GFD's product does.
            found[affinity.type_key(kind, offer) if offer.whole else f"{offer.prefix}.product"] = (
                None
            )
    return [*found, keys.PRODUCT, *sorted(cloud.ALL_TYPE_LABELS)] if good else []
