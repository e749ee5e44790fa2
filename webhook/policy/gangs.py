"""Gangs: pods that are released together. Their counts are running totals, as a cap's use is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap, GangIncomplete
from webhook.policy.model.requests import Requests
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, QUEUED, Phase, PodInfo, QueueAccount

# All that a member's charge depends on. Most gangs have one or two.
Shape = tuple[QueueAccount, Requests, Feasible]
_PHASES = {
    GangIncomplete: Phase.GANG_INCOMPLETE,
    ExceedsCap: Phase.GANG_TOO_LARGE,
    type(None): Phase.WAITING,
}


class _Alike(NamedTuple):
    """The queued members of one shape."""

    caps: tuple[Cap, ...]
    charge: Charge
    members: Number


@dataclass(eq=False, slots=True)
class Gang:
    name: str
    # Its live members, and how many of them declare each size.
    members: int = 0
    sizes: dict[int, Number] = field(default_factory=dict)
    # Members that need no release, because they have had one or no cap holds them.
    out: int = 0
    released: int = 0
    # The uids of the members that wait for the rest or for room.
    queued: dict[str, None] = field(default_factory=dict)
    # What all members add to each cap, wherever they land.
    least: dict[CapKey, Number] = field(default_factory=dict)
    # How many of the queued members have each shape, and the phase that they are all in.
    shapes: dict[Shape, Number] = field(default_factory=dict)
    phase: Phase = Phase.GANG_INCOMPLETE

    @property
    def size(self) -> int:
        return max(self.sizes, default=0)

    def incomplete(self, in_line: int) -> GangIncomplete:
        held = self.members - self.out - len(self.queued)
        return GangIncomplete(self.name, self.out + in_line, self.size, held)

    def obstacle(self) -> GangIncomplete | ExceedsCap | None:
        """Why the queued members could not go even if their caps were empty."""
        needed = self.size - self.out
        if len(self.queued) < needed:
            return self.incomplete(len(self.queued))
        if needed < 2:
            return None  # They go singly, and each fits alone.
        alike = [
            _Alike(account.path.caps, account.charge(requests, feasible), count)
            for (account, requests, feasible), count in self.shapes.items()
        ]
        found = _over_one_cap(alike, needed) or _over_all_caps(alike, needed)
        return ExceedsCap(*found, gang=self.name) if found else None

    def count(self, pod: PodInfo, size: int, sign: int) -> None:
        """Add a member to the counts, or with a negative sign take it out."""
        self.members += sign
        add(self.sizes, size, sign)
        for key, amount in least_of([pod]).items():
            add(self.least, key, sign * amount)
        released = pod.phase in CHARGED and not pod.reserved
        # A pod that has no node or no queue adds to no cap, yet it will not go by itself.
        stuck = pod.phase is Phase.INADMISSIBLE or (pod.phase is Phase.HELD and not pod.charge.on)
        if released or not (pod.capped or stuck):
            self.out += sign
            self.released += sign * pod.capped
        elif pod.phase in QUEUED and pod.phase is not Phase.INADMISSIBLE:
            add(self.shapes, (pod.account, pod.request.requests, pod.feasible), sign)
            if sign > 0:
                self.queued[pod.uid] = None
            else:
                del self.queued[pod.uid]


class Gangs:
    """Every gang that has a live member. A pod that is being deleted is no member."""

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str, str], Gang] = {}

    def of(self, pod: PodInfo | None) -> Gang | None:
        return self._by_name.get(key) if pod and (key := _key(pod)) else None

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        for pod, sign in (old, -1), (new, 1):
            if pod and pod.gang and (key := _key(pod)):
                name, size = pod.gang
                self._by_name.setdefault(key, Gang(name)).count(pod, size, sign)
        for key in {_key(pod) for pod in (old, new) if pod}:
            if key and not (gang := self._by_name[key]).members:
                del self._by_name[key]
            elif key:
                gang.phase = _PHASES[type(gang.obstacle())]


def _key(pod: PodInfo) -> tuple[str, str, str] | None:
    if (gang := pod.gang) is None or pod.deleted:
        return None
    return pod.account.cluster.name, pod.namespace, gang[0]


def least_of(pods: Iterable[PodInfo]) -> dict[CapKey, Number]:
    """What these pods together add to each cap, wherever they land."""
    totals: dict[CapKey, Number] = {}
    for pod in pods:
        for cap in pod.account.path.caps:
            add(totals, cap.key, pod.charge.least[cap.resource])
    return totals


def too_large(pod: PodInfo, others: Mapping[CapKey, Number], copies: int = 1) -> ExceedsCap | None:
    """A cap that is too small for `copies` of a member beside what the other members add."""
    for cap in pod.account.path.caps:
        own = pod.charge.least[cap.resource]
        total = others.get(cap.key, 0) + own * copies
        if own and total > cap.limit and cap.resource not in pod.charge.avoidable:
            return ExceedsCap(cap, total, pod.gang[0] if pod.gang else None)
    return None


def _over_one_cap(alike: list[_Alike], needed: int) -> tuple[Cap, Number] | None:
    """A cap that is too small even for the cheapest members, wherever they land."""

    def least(group: _Alike, cap: Cap) -> Number:
        counted = cap in group.caps and cap.resource not in group.charge.avoidable
        return group.charge.least[cap.resource] if counted else 0

    for cap in dict.fromkeys(cap for group in alike for cap in group.caps):
        total: Number = 0
        left: Number = needed
        for amount, members in sorted((least(group, cap), group.members) for group in alike):
            total += amount * min(left, members)
            left -= min(left, members)
        if total > cap.limit:
            return cap, total
    return None


def _over_all_caps(alike: list[_Alike], needed: int) -> tuple[Cap, Number] | None:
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
            if not limiting:
                places += members
                break
            cap = min(limiting, key=lambda each: each.limit // usage[each.resource])
            tightest[cap] = min(usage[cap.resource], tightest.get(cap, usage[cap.resource]))
        else:
            room = sum(cap.limit // amount for cap, amount in tightest.items())
            places += min(members, room)
            if room < members:
                cap = max(tightest, key=lambda each: each.limit // tightest[each])
                found = cap, tightest[cap] * min(members, needed)
    return found if places < needed else None
