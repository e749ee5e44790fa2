"""The node affinity of a converted pod: it admits the flavors that suffice, and no others."""

from collections.abc import Iterator, Sequence

from webhook.policy.convert.candidates import ConversionRequest, DeviceRequest
from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.objects import Preference, Requirement, Term
from webhook.policy.nodes import cloud, flavors, requirements
from webhook.policy.nodes.assignments import Fit, fit_of, offers_used
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.requirements import Requirements, as_is, none_of, one_of, type_key
from webhook.policy.quota.settings import Groups

Given = tuple[DeviceRequest, ...]

# What keeps a whole GPU away from shared and partitioned nodes, those yet to come included.
_UNSHARED = (
    none_of("nvidia.com/gpu.sharing-strategy", ["mps", "time-slicing"]),
    Requirement("nvidia.com/gpu.slices.gi", "DoesNotExist"),
)
_UNSHARED_ON_GKE = (
    Requirement(cloud.GKE_SHARING, "DoesNotExist"),
    Requirement(cloud.GKE_PARTITION, "DoesNotExist"),
)


def required(
    nodes: NodeIndex, good: Sequence[Flavor], wanted: ConversionRequest, given: Given
) -> tuple[Term, ...]:
    """Terms that admit the good flavors, and no other that has the resources given to the pod."""
    if wanted.to_claims and not wanted.kept.plain:
        # A claim has selectors for all else, but no device says which mode its card is in.
        return requirements.merge(
            Term(_mode(f, wanted.kept.constraints.mode)) for f in good or (None,)
        )
    gpus, same = wanted.served_by(given), set(map(_as_selected, good))
    bad = [f for f in nodes.flavors if fit_of(f, gpus) < Fit.NEVER and _as_selected(f) not in same]
    terms = []
    for flavor in good or (None,):
        base = _device_labels(flavor, wanted, given) + _mode(flavor, wanted.kept.constraints.mode)
        for cuda in _cuda(flavor, wanted.kept.constraints.cuda):
            # Bans that spare every good flavor give terms that can be merged.
            rules, alike = requirements.excluding(base + cuda, good, bad)
            if alike and flavor:
                rules, alike = requirements.excluding(base + cuda, [flavor], bad)
            terms.append(requirements.term(nodes, rules, [f for f in alike if not f.blank]))
    return requirements.merge(terms)


def _as_selected(flavor: Flavor) -> tuple[object, ...]:
    """Flavors that differ only in group, taints, age or number of cards serve a pod alike."""
    labels = tuple(label for label in flavor.labels if label[0] != keys.GROUP)
    return labels, tuple(
        (offer.resource, offer.replicas, tuple((card.product, card.memory) for card in offer.cards))
        for offer in flavor.offers
    )


def _device_labels(flavor: Flavor | None, wanted: ConversionRequest, given: Given) -> Requirements:
    """What a node's labels must say to have devices like this flavor's. None: no flavor fits."""
    guards: Requirements = _UNSHARED if any(not device.shared for device in given) else ()
    if flavor is None:
        return guards
    if guards and cloud.GKE_TYPE in dict(flavor.labels):
        guards += _UNSHARED_ON_GKE
    by_memory = any(share.memory for share in wanted.converted)
    labels = [
        key
        for device in given
        if not wanted.to_vgpus and (offer := flavor.offer(device.resource))
        for key in _deciding_labels(flavor, offer, device, by_memory=by_memory)
    ]
    types, cards = wanted.kept.constraints.types, wanted.kept.constraints.cards
    if types or (cards and cards.use) or (given and wanted.to_vgpus):
        used = list(filter(None, offers_used(flavor, wanted.served_by(given))))
        labels += [type_key(flavor, offer) for offer in used]
        if wanted.to_vgpus or any(each.size for each in types):
            labels += [key for offer in used for key in _size_labels(flavor, offer)]
        if any(each.profile for each in types):
            labels += [
                k for o in used if o.profile for k in (f"{o.prefix}.product", cloud.GKE_PARTITION)
            ]
    return (*as_is(flavor, labels), *(g for g in guards if requirements.matches([g], flavor)))


def _size_labels(flavor: Flavor, offer: Offer) -> tuple[str, ...]:
    """What tells a card's size where its type label does not: Karpenter calls both A100s `a100`."""
    if offer.type_label:
        return cloud.MEMORY_LABELS
    named = dict(flavor.labels).get(type_key(flavor, offer), "")
    return () if offer.profile or "GB" in named else (f"{offer.prefix}.memory",)


def _deciding_labels(
    flavor: Flavor, offer: Offer, device: DeviceRequest, *, by_memory: bool
) -> list[str]:
    """The labels that made this offer sufficient."""
    if not device.shared:
        return [type_key(flavor, offer)] if by_memory else []
    labels = dict(flavor.labels)
    if offer.type_label and (cloud.GKE_CLIENTS in labels or cloud.GKE_PARTITION in labels):
        return [offer.type_label, cloud.GKE_CLIENTS, cloud.GKE_PARTITION]
    suffixes = ["product", "replicas"]
    suffixes += ["memory"] if by_memory else []
    suffixes += ["sharing-strategy", "count"] if device.count > 1 else []
    found = [f"{offer.prefix}.{suffix}" for suffix in suffixes]
    return found if found[0] in labels else [type_key(flavor, offer), *found]


def _mode(flavor: Flavor | None, mode: str | None) -> Requirements:
    """A flavor without the label might be in the right mode, so there only the other is banned."""
    if mode and (flavor is None or flavor.mode == mode):
        return (one_of(keys.MODE, [mode]),)
    if mode and flavor and flavor.mode is None:
        return (none_of(keys.MODE, {"graphics", "compute"} - {mode}),)
    return ()


def _cuda(flavor: Flavor | None, least: tuple[int, int] | None) -> Iterator[Requirements]:
    """The alternatives by which a node has at least this version. A selector has only `Gt`."""
    prefix = flavors.cuda_prefix(dict(flavor.labels)) if flavor else keys.CUDA_PREFIXES[0]
    if not least or not prefix or (flavor and (flavor.cuda or (0, 0)) < least):
        yield ()
        return
    major, minor = least
    same_major = Requirement(f"{prefix}.major", "Gt", (str(major - 1),))
    if minor:
        yield (Requirement(f"{prefix}.major", "Gt", (str(major),)),)
        yield same_major, Requirement(f"{prefix}.minor", "Gt", (str(minor - 1),))
    else:
        yield (same_major,)


def preferred(smallest: Sequence[Flavor], given: Given) -> tuple[Preference, ...]:
    """Prefer the flavors whose offer wastes least."""
    terms = []
    for flavor in smallest:
        offers = filter(None, (flavor.offer(device.resource) for device in given))
        labels = [key for o in offers for key in (type_key(flavor, o), f"{o.prefix}.replicas")]
        terms.append(Term(as_is(flavor, labels)))
    return tuple(Preference(50, term) for term in requirements.merge(terms))


def group_term(groups: Groups | None, isolation: str) -> Term | None:
    """The requirement that keeps a pod within its queue's node groups."""
    if groups is None and isolation == "off":
        return None
    if groups and groups.allowed:
        return Term((one_of(keys.GROUP, groups.allowed),))
    ungrouped = Requirement(keys.GROUP, "DoesNotExist")
    if groups is None and isolation == "lenient":
        return Term((ungrouped,))
    return Term((ungrouped, Requirement(keys.GROUP, "Exists")))  # No node meets both.


def group_preferences(groups: Groups) -> tuple[Preference, ...]:
    liked = [g for g in groups.preferred if g in groups.allowed and g not in groups.avoided]
    avoided = [g for g in groups.avoided if g in groups.allowed]
    return (
        *([Preference(100, Term((one_of(keys.GROUP, liked),)))] if liked else []),
        *([Preference(100, Term((none_of(keys.GROUP, avoided),)))] if avoided else []),
    )
