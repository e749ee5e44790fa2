"""The node affinity that goes with a choice: it admits the kinds that suffice, and no others."""

from collections.abc import Iterator, Sequence

from webhook.policy.convert.choice import Pick, kept_offers
from webhook.policy.model import keys
from webhook.policy.model.flavor import Kind, Offer
from webhook.policy.model.objects import Preference, Requirement, Term
from webhook.policy.model.requests import Demand, Narrowing
from webhook.policy.model.value import Value
from webhook.policy.nodes import affinity, cloud, feasibility, flavors
from webhook.policy.nodes.affinity import Requirements, as_is, none_of, one_of
from webhook.policy.nodes.index import Fleet
from webhook.policy.quota.settings import Groups

# What keeps a whole GPU away from shared and partitioned nodes, those yet to come included.
_UNSHARED = (
    none_of("nvidia.com/gpu.sharing-strategy", ["mps", "time-slicing"]),
    Requirement("nvidia.com/gpu.slices.gi", "DoesNotExist"),
)
_UNSHARED_ON_GKE = (
    Requirement(cloud.GKE_SHARING, "DoesNotExist"),
    Requirement(cloud.GKE_PARTITION, "DoesNotExist"),
)


class Pinning(Value, frozen=True):
    good: tuple[Kind, ...]
    # What the scheduler will see, and what the user's annotations narrow it to.
    demand: Demand
    narrowing: Narrowing
    picks: tuple[Pick, ...]
    by_memory: bool


def required(fleet: Fleet, pinning: Pinning) -> tuple[Term, ...]:
    """Call it through `fleet.kind_memo`."""
    good = pinning.good
    # Kinds that differ only in taints, in age or in number are one to a label selector.
    same = {_essence(kind) for kind in good}
    bad = [k for k in fleet.kind_memo(feasibility.fits)[pinning.demand] if _essence(k) not in same]
    terms = []
    for kind in good or (None,):
        for requirements in _describe(kind, pinning):
            # Bans that spare every good kind give terms that can be merged.
            banned, alike = affinity.excluding(requirements, good, bad)
            if alike and kind:
                banned, alike = affinity.excluding(requirements, [kind], bad)
            alike = [other for other in alike if not other.blank]
            terms.append(affinity.term(banned, affinity.by_name(fleet, alike)))
    return affinity.merge(terms)


def _essence(kind: Kind) -> tuple[object, ...]:
    labels = tuple(label for label in kind.labels if label[0] != keys.GROUP)
    return labels, tuple(
        (offer.resource, offer.replicas, tuple((card.product, card.memory) for card in offer.cards))
        for offer in kind.offers
    )


def _describe(kind: Kind | None, pinning: Pinning) -> Iterator[Requirements]:
    """Alternatives that a node must meet to be as good as this kind. None: no known kind fits."""
    narrowing = pinning.narrowing
    wanted: list[str] = []
    more: list[Requirement] = []
    if any(not pick.shared for pick in pinning.picks):
        on_gke = kind is not None and cloud.GKE_TYPE in dict(kind.labels)
        guards = _UNSHARED + (_UNSHARED_ON_GKE if on_gke else ())
        more += [guard for guard in guards if kind is None or affinity.matches([guard], kind)]
    if kind:
        for pick in pinning.picks:
            if offer := kind.offer(pick.resource):
                wanted += _keys(kind, offer, pick, pinning)
        if narrowing.types:
            wanted += [affinity.type_key(kind, o) for o in kept_offers(kind, pinning.demand) if o]
            partitions = [o for o in kept_offers(kind, pinning.demand) if o and o.profile]
            if any(each.profile for each in narrowing.types):
                wanted += [
                    k for o in partitions for k in (f"{o.prefix}.product", cloud.GKE_PARTITION)
                ]
        if narrowing.mode and kind.mode != narrowing.mode:
            opposite = {"graphics": "compute", "compute": "graphics"}[narrowing.mode]
            more += [] if kind.mode else [none_of(keys.MODE, [opposite])]
    if narrowing.mode and (kind is None or kind.mode == narrowing.mode):
        more.append(one_of(keys.MODE, [narrowing.mode]))
    base = (*(as_is(kind, wanted) if kind else ()), *more)
    prefix = flavors.cuda_prefix(dict(kind.labels)) if kind else keys.CUDA_PREFIXES[0]
    if not narrowing.cuda or not prefix or (kind and (kind.cuda or (0, 0)) < narrowing.cuda):
        yield base
        return
    major, minor = narrowing.cuda
    recent = Requirement(f"{prefix}.major", "Gt", (str(major - 1),))
    if minor:
        yield *base, Requirement(f"{prefix}.major", "Gt", (str(major),))
        yield *base, recent, Requirement(f"{prefix}.minor", "Gt", (str(minor - 1),))
    else:
        yield *base, recent


def _keys(kind: Kind, offer: Offer, pick: Pick, pinning: Pinning) -> list[str]:
    """The labels that made this offer sufficient."""
    if not pick.shared:
        return [affinity.type_key(kind, offer)] if pinning.by_memory else []
    labels = dict(kind.labels)
    if offer.type_label and (cloud.GKE_CLIENTS in labels or cloud.GKE_PARTITION in labels):
        return [offer.type_label, cloud.GKE_CLIENTS, cloud.GKE_PARTITION]
    suffixes = ["product", "replicas"]
    suffixes += ["memory"] if pinning.by_memory else []
    if pick.count > 1:
        suffixes += ["sharing-strategy", "count"]
    found = [f"{offer.prefix}.{suffix}" for suffix in suffixes]
    return found if found[0] in labels else [affinity.type_key(kind, offer), *found]


def favouring(smallest: Sequence[Kind], picks: Sequence[Pick]) -> tuple[Preference, ...]:
    """Prefer the kinds whose offer wastes least."""
    terms = []
    for kind in smallest:
        offers = filter(None, (kind.offer(pick.resource) for pick in picks))
        wanted = [k for o in offers for k in (affinity.type_key(kind, o), f"{o.prefix}.replicas")]
        terms.append(Term(as_is(kind, wanted)))
    return tuple(Preference(50, term) for term in affinity.merge(terms))


def group_term(groups: Groups | None, isolation: str) -> Term | None:
    """The requirement that keeps a pod within its queue's node groups."""
    if groups is None and isolation == "off":
        return None
    if groups and groups.allowed:
        return Term((one_of(keys.GROUP, groups.allowed),))
    ungrouped = Requirement(keys.GROUP, "DoesNotExist")
    if groups is None and isolation == "lenient":
        return Term((ungrouped,))
    return Term((ungrouped, Requirement(keys.GROUP, "Exists")))


def group_preferences(groups: Groups) -> tuple[Preference, ...]:
    preferred = [g for g in groups.preferred if g in groups.allowed and g not in groups.avoided]
    avoided = [g for g in groups.avoided if g in groups.allowed]
    return (
        *([Preference(100, Term((one_of(keys.GROUP, preferred),)))] if preferred else []),
        *([Preference(100, Term((none_of(keys.GROUP, avoided),)))] if avoided else []),
    )
