"""The node affinity that goes with a choice: it admits the kinds that suffice, and no others."""

from collections.abc import Iterator, Sequence

from webhook.policy.convert.choice import DeviceRequest, kept_offers
from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.objects import Preference, Requirement, Term
from webhook.policy.model.requests import GpuConstraints, GpuRequest
from webhook.policy.model.value import Value
from webhook.policy.nodes import affinity, cloud, feasibility, flavors
from webhook.policy.nodes.affinity import Requirements, as_is, none_of, one_of
from webhook.policy.nodes.index import NodeIndex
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


class AffinityRequest(Value, frozen=True):
    good: tuple[Flavor, ...]
    # What the scheduler will see, and what the user's annotations narrow it to.
    gpus: GpuRequest
    constraints: GpuConstraints
    device_requests: tuple[DeviceRequest, ...]
    by_memory: bool


def required(nodes: NodeIndex, pinning: AffinityRequest) -> tuple[Term, ...]:
    """Call it through `fleet.kind_memo`."""
    good = pinning.good
    # Kinds that differ only in taints, in age or in number are one to a label selector.
    same = {_essence(flavor) for flavor in good}
    bad = [k for k in nodes.flavor_memo(feasibility.fits)[pinning.gpus] if _essence(k) not in same]
    terms = []
    for flavor in good or (None,):
        for requirements in _describe(flavor, pinning):
            # Bans that spare every good kind give terms that can be merged.
            banned, alike = affinity.excluding(requirements, good, bad)
            if alike and flavor:
                banned, alike = affinity.excluding(requirements, [flavor], bad)
            alike = [other for other in alike if not other.blank]
            terms.append(affinity.term(banned, affinity.by_name(nodes, alike)))
    return affinity.merge(terms)


def _essence(flavor: Flavor) -> tuple[object, ...]:
    labels = tuple(label for label in flavor.labels if label[0] != keys.GROUP)
    return labels, tuple(
        (offer.resource, offer.replicas, tuple((card.product, card.memory) for card in offer.cards))
        for offer in flavor.offers
    )


def _describe(flavor: Flavor | None, pinning: AffinityRequest) -> Iterator[Requirements]:
    """Alternatives that a node must meet to be as good as this kind. None: no known kind fits."""
    constraints = pinning.constraints
    wanted: list[str] = []
    more: list[Requirement] = []
    if any(not device_request.shared for device_request in pinning.device_requests):
        on_gke = flavor is not None and cloud.GKE_TYPE in dict(flavor.labels)
        guards = _UNSHARED + (_UNSHARED_ON_GKE if on_gke else ())
        more += [guard for guard in guards if flavor is None or affinity.matches([guard], flavor)]
    if flavor:
        for device_request in pinning.device_requests:
            if offer := flavor.offer(device_request.resource):
                wanted += _keys(flavor, offer, device_request, pinning)
        if constraints.types:
            wanted += [affinity.type_key(flavor, o) for o in kept_offers(flavor, pinning.gpus) if o]
            partitions = [o for o in kept_offers(flavor, pinning.gpus) if o and o.profile]
            if any(each.profile for each in constraints.types):
                wanted += [
                    k for o in partitions for k in (f"{o.prefix}.product", cloud.GKE_PARTITION)
                ]
        if constraints.mode and flavor.mode != constraints.mode:
            opposite = {"graphics": "compute", "compute": "graphics"}[constraints.mode]
            more += [] if flavor.mode else [none_of(keys.MODE, [opposite])]
    if constraints.mode and (flavor is None or flavor.mode == constraints.mode):
        more.append(one_of(keys.MODE, [constraints.mode]))
    base = (*(as_is(flavor, wanted) if flavor else ()), *more)
    prefix = flavors.cuda_prefix(dict(flavor.labels)) if flavor else keys.CUDA_PREFIXES[0]
    if (
        not constraints.cuda
        or not prefix
        or (flavor and (flavor.cuda or (0, 0)) < constraints.cuda)
    ):
        yield base
        return
    major, minor = constraints.cuda
    recent = Requirement(f"{prefix}.major", "Gt", (str(major - 1),))
    if minor:
        yield *base, Requirement(f"{prefix}.major", "Gt", (str(major),))
        yield *base, recent, Requirement(f"{prefix}.minor", "Gt", (str(minor - 1),))
    else:
        yield *base, recent


def _keys(
    flavor: Flavor, offer: Offer, device_request: DeviceRequest, pinning: AffinityRequest
) -> list[str]:
    """The labels that made this offer sufficient."""
    if not device_request.shared:
        return [affinity.type_key(flavor, offer)] if pinning.by_memory else []
    labels = dict(flavor.labels)
    if offer.type_label and (cloud.GKE_CLIENTS in labels or cloud.GKE_PARTITION in labels):
        return [offer.type_label, cloud.GKE_CLIENTS, cloud.GKE_PARTITION]
    suffixes = ["product", "replicas"]
    suffixes += ["memory"] if pinning.by_memory else []
    if device_request.count > 1:
        suffixes += ["sharing-strategy", "count"]
    found = [f"{offer.prefix}.{suffix}" for suffix in suffixes]
    return found if found[0] in labels else [affinity.type_key(flavor, offer), *found]


def favouring(
    smallest: Sequence[Flavor], device_requests: Sequence[DeviceRequest]
) -> tuple[Preference, ...]:
    """Prefer the kinds whose offer wastes least."""
    terms = []
    for flavor in smallest:
        offers = filter(
            None, (flavor.offer(device_request.resource) for device_request in device_requests)
        )
        wanted = [k for o in offers for k in (affinity.type_key(flavor, o), f"{o.prefix}.replicas")]
        terms.append(Term(as_is(flavor, wanted)))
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
