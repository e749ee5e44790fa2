"""Whether a gang is too large for its caps, even when they are empty."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap
from webhook.policy.quota.charge import Charge
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import PodInfo


class Alike(NamedTuple):
    """The queued members that have the same charge."""

    caps: tuple[Cap, ...]
    charge: Charge
    members: int


def least_of(pods: Iterable[PodInfo]) -> dict[CapKey, Number]:
    """What these pods together add to each cap, wherever they land."""
    totals: dict[CapKey, Number] = {}
    for pod in pods:
        for cap in pod.account.path.caps:
            add(totals, cap.key, pod.charge.least_each(cap.resource))
    return totals


def too_large(pod: PodInfo, others: Mapping[CapKey, Number], copies: int = 1) -> ExceedsCap | None:
    """A cap that is too small for `copies` of a member beside what the other members add."""
    for cap in pod.account.path.caps:
        own = pod.charge.least_each(cap.resource)
        total = others.get(cap.key, 0) + own * copies
        if own and total > cap.ceiling and cap.resource not in pod.charge.avoidable:
            return ExceedsCap(cap, total, pod.gang.gang if pod.gang else None)
    return None


def exceeded(alike: list[Alike], needed: int) -> tuple[Cap, Number] | None:
    """A cap that this many of the members cannot all be within, and what they need of it."""
    return _over_one_cap(alike, needed) or _over_all_caps(alike, needed)


def _over_one_cap(alike: list[Alike], needed: int) -> tuple[Cap, Number] | None:
    """A cap that is too small even for the cheapest members, wherever they land."""

    def least(group: Alike, cap: Cap) -> Number:
        counted = cap in group.caps and cap.resource not in group.charge.avoidable
        return group.charge.least_each(cap.resource) if counted else 0

    for cap in dict.fromkeys(cap for group in alike for cap in group.caps):
        total: Number = 0
        left: Number = needed
        for amount, members in sorted((least(group, cap), group.members) for group in alike):
            total += amount * min(left, members)
            left -= min(left, members)
        if total > cap.ceiling:
            return cap, total
    return None


def _over_all_caps(alike: list[Alike], needed: int) -> tuple[Cap, Number] | None:
    """For members with a choice of types or node groups, whose caps together are too small.

    It errs towards a fit, since a gang that is wrongly held here would wait for ever.
    """
    places: Number = 0
    found = None
    for caps, charge, members in alike:
        # On each assignment, the cap that holds the fewest of these members, and what one takes.
        tightest: dict[Cap, Number] = {}
        for usage in charge.on.values():
            limiting = [c for c in caps if usage[c.resource] and c.resource not in charge.avoidable]
            if not limiting or charge.shared:
                places += members
                break
            cap = min(limiting, key=lambda each: each.ceiling // usage[each.resource])
            tightest[cap] = min(usage[cap.resource], tightest.get(cap, usage[cap.resource]))
        else:
            room = sum(cap.ceiling // amount for cap, amount in tightest.items())
            places += min(members, room)
            if room < members:
                cap = max(tightest, key=lambda each: each.ceiling // tightest[each])
                found = cap, tightest[cap] * min(members, needed)
    return found if places < needed else None
