"""Node selector requirements that admit some flavors, and keep a pod off others."""

from collections.abc import Iterable, Sequence

from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.objects import Requirement, Term
from webhook.policy.nodes import cloud
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.request.scheduling import NAME_FIELD, holds

Requirements = tuple[Requirement, ...]


def one_of(key: str, values: Iterable[str]) -> Requirement:
    return Requirement(key, "In", tuple(sorted(set(values))))


def none_of(key: str, values: Iterable[str]) -> Requirement:
    return Requirement(key, "NotIn", tuple(sorted(set(values))))


def as_is(flavor: Flavor, wanted: Iterable[str]) -> Requirements:
    """Require these labels to be what they are on this flavor, where it has them."""
    labels = dict(flavor.labels)
    return tuple(one_of(key, [labels[key]]) for key in dict.fromkeys(wanted) if key in labels)


def type_key(flavor: Flavor, offer: Offer) -> str:
    """The cloud's label comes first: an autoscaler knows it before the node exists."""
    product = f"{offer.prefix}.product"
    return offer.type_label or (product if product in dict(flavor.labels) else keys.PRODUCT)


def matches(requirements: Iterable[Requirement], flavor: Flavor) -> bool:
    labels = dict(flavor.labels)
    return all(holds(each, labels.get(each.key)) for each in requirements)


def excluding(
    requirements: Requirements, good: Sequence[Flavor], bad: Iterable[Flavor]
) -> tuple[Requirements, list[Flavor]]:
    """Add requirements that rule out only the bad flavors. Also return those they cannot."""
    good_labels = [dict(flavor.labels) for flavor in good]
    in_every_good = set.intersection(*map(set, good_labels)) if good_labels else set()
    banned: dict[str, list[str]] = {}
    alike = []
    for flavor in bad:
        if not matches((*requirements, *(none_of(*ban) for ban in banned.items())), flavor):
            continue
        labels = dict(flavor.labels)
        # A ban is preferred: a node that lacks the label, as one yet to be made does, passes it.
        only_bad = [k for k, v in labels.items() if all(g.get(k) != v for g in good_labels)]
        only_good = [k for k in in_every_good if k not in labels]
        if only_bad:
            key = min(only_bad, key=_preference)
            banned.setdefault(key, []).append(labels[key])
        elif only_good:
            key = min(only_good, key=_preference)
            requirements += (one_of(key, (each[key] for each in good_labels)),)
        else:
            alike.append(flavor)
    return (*requirements, *(none_of(*ban) for ban in sorted(banned.items()))), alike


def _preference(key: str) -> tuple[int, str]:
    """A sort key: first the labels that best tell flavors apart, and that change least."""
    if key in cloud.ALL_TYPE_LABELS:
        return 0, key
    for rank, suffix in enumerate((".product", keys.GROUP, ".replicas", ".memory"), 1):
        if key.endswith(suffix):
            return rank, key
    return 9, key


def term(nodes: NodeIndex, requirements: Requirements, alike: Iterable[Flavor]) -> Term:
    """The requirements, and as a last resort a ban by name on nodes that no label rules out."""
    banned = [node for flavor in alike for node in nodes.each(nodes.present(flavor))]
    hostnames = [node.labels[keys.HOSTNAME] for node in banned if keys.HOSTNAME in node.labels]
    names = sorted(node.name for node in banned if keys.HOSTNAME not in node.labels)
    return Term(
        (*requirements, none_of(keys.HOSTNAME, hostnames)) if hostnames else requirements,
        tuple(none_of(NAME_FIELD, [name]) for name in names),
    )


def merge(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Fold alternatives that differ only in the values of one label. They admit the same nodes."""
    merged: list[Term] = []
    for new in sorted(set(terms), key=lambda each: (each.match_expressions, each.match_fields)):
        for i, old in enumerate(merged):
            if union := _union(old, new):
                merged[i] = union
                break
        else:
            merged.append(new)
    # A term with no requirement admits every node, though Kubernetes would read it as none.
    return () if Term() in merged else tuple(merged)


def _union(old: Term, new: Term) -> Term | None:
    mine, theirs = old.match_expressions, new.match_expressions
    if len(mine) != len(theirs) or old.match_fields != new.match_fields:
        return None
    differing = [(a, b) for a, b in zip(mine, theirs, strict=True) if a != b]
    if len(differing) != 1:
        return None
    a, b = differing[0]
    if a.key != b.key or not a.operator == b.operator == "In":
        return None
    both = one_of(a.key, a.values + b.values)
    return Term(tuple(both if each is a else each for each in mine), old.match_fields)
