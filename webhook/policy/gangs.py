"""Gangs: pods that are released together. Their counts are running totals, as a cap's use is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from webhook.policy.model.caps import CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap, GangIncomplete
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, QUEUED, Phase, PodInfo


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

    @property
    def size(self) -> int:
        return max(self.sizes, default=0)

    @property
    def complete(self) -> bool:
        return self.members >= self.size

    def incomplete(self, in_line: int) -> GangIncomplete:
        return GangIncomplete(self.name, self.out + in_line, self.size)

    def count(self, pod: PodInfo, size: int, sign: int) -> None:
        """Add a member to the counts, or with a negative sign take it out."""
        self.members += sign
        add(self.sizes, size, sign)
        for key, amount in least_of([pod]).items():
            add(self.least, key, sign * amount)
        released = pod.phase in CHARGED and not pod.reserved
        if released or not (pod.capped or pod.phase is Phase.INADMISSIBLE):
            self.out += sign
            self.released += sign * pod.capped
        elif pod.phase in QUEUED and pod.phase is not Phase.INADMISSIBLE:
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
        if old and (key := _key(old)) and not self._by_name[key].members:
            del self._by_name[key]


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


def too_large_together(members: list[PodInfo]) -> ExceedsCap | None:
    least = least_of(members)
    return next(filter(None, (too_large(pod, least, copies=0) for pod in members)), None)
