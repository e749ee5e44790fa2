"""The line: the pods that wait at our gate, and the order in which they go.

Pods are grouped into equivalence classes. No pod of a class can go while an older one cannot, so a
release cycle looks only at the front of each, however many wait behind it.
"""

from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, NamedTuple

from sortedcontainers import SortedKeyList

from webhook.policy.gangs.gang import Gang
from webhook.policy.gangs.index import Gangs
from webhook.policy.model.caps import PRIORITIES, Cap
from webhook.policy.model.quantity import Number
from webhook.policy.quota.podinfo import Phase, PodInfo


class Rank(NamedTuple):
    """A place in the line. The lowest goes first, and no two are equal."""

    # The rest of a partly released gang goes before everyone else, as does a pod that others are
    # being evicted for.
    not_begun: bool
    priority: int
    # 0, except under fair_share.
    pod_priority: int
    age: tuple[str, str, str]


class EquivalenceClass:
    """Waiting pods, oldest first: those of one gang, or single pods with the same needs."""

    def __init__(self, key: Hashable, gang: Gang | None) -> None:
        self.key, self.gang = key, gang
        order = _leaders_first if gang else attrgetter("age")
        self.pods: SortedKeyList[PodInfo, Any] = SortedKeyList(key=order)

    def batch_size(self, start: int = 0) -> int:
        """How many pods go together from this position on: what a gang still lacks, or one."""
        return max(1, self.gang.needed) if self.gang and start == 0 else 1

    def batch(self, start: int = 0) -> list[PodInfo]:
        return list(self.pods.islice(start, start + self.batch_size(start)))

    def rank(self, start: int = 0) -> Rank:
        """The place of the batch at this position. A gang has that of its youngest member."""
        begun = bool(self.gang and start == 0 and self.gang.begun)
        last = self.pods[min(start + self.batch_size(start), len(self.pods)) - 1]
        path = last.account.path
        own = last.request.priority if path.by_pod_priority else 0
        return Rank(not begun, -PRIORITIES.index(path.queue.priority), -own, last.age)


class PendingQueue:
    def __init__(self, gangs: Gangs) -> None:
        self.classes: dict[Hashable, EquivalenceClass] = {}
        # Each is told of a class whose first batch has changed, or that has become empty.
        self.listeners: list[Callable[[EquivalenceClass], None]] = []
        self._gangs = gangs
        self._class_of: dict[str, EquivalenceClass] = {}

    def class_of(self, pod: PodInfo) -> EquivalenceClass | None:
        return self._class_of.get(pod.uid)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and (left := self._class_of.pop(old.uid, None)):
            at_front = left.pods.index(old) < left.batch_size()
            left.pods.remove(old)
            if not left.pods:
                del self.classes[left.key]
            if at_front:
                self._tell(left)
        if new and new.phase is Phase.WAITING and not new.reserved:
            gang = self._gangs.counting(new.uid)
            gang = gang if gang and new.uid in gang.queued else None
            key = gang or _needs(new)
            joined = self.classes.get(key) or EquivalenceClass(key, gang)
            self.classes[key] = self._class_of[new.uid] = joined
            joined.pods.add(new)
            if joined.pods.index(new) < joined.batch_size():
                self._tell(joined)

    def gang_changed(self, gang: Gang) -> None:
        """Call this when the number of members that a gang lacks has changed."""
        if waiting := self.classes.get(gang):
            self._tell(waiting)

    def _tell(self, changed: EquivalenceClass) -> None:
        for listener in self.listeners:
            listener(changed)


def _leaders_first(pod: PodInfo) -> tuple[bool, tuple[str, str, str]]:
    """An elastic job has more pods than its gang needs, and its master must be among those."""
    return not (pod.member and pod.member.leads), pod.age


def _needs(pod: PodInfo) -> Hashable:
    """What single pods must have in common to be one class."""
    if not pod.capped:
        return pod.account
    caps, charge = pod.account.path.holding, pod.charge
    needs = [tuple(_need(cap, each[cap.resource]) for cap in caps) for each in charge.on.values()]
    path = pod.account.path
    rank = pod.request.priority if path.by_pod_priority else 0, pod.victims is None
    awaits = bool(pod.awaited_claim)
    # A gang holds back only the pods that can use its nodes.
    nodes = pod.request.constraints, pod.feasible
    return pod.account, tuple(needs), charge.avoidable, nodes, rank, awaits


def _need(cap: Cap, amount: Number) -> Number:
    """Under a strict cap no pod passes an older one, so all amounts within the cap are alike."""
    return (amount > 0) + (amount > cap.ceiling) if cap.strict and not cap.guarantees else amount
