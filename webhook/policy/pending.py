"""The pods that wait at our gate.

Pods share a lane, oldest first, if none of them can go while its head cannot. A round looks only at
the heads, so releasing costs the same however many wait.
"""

from operator import attrgetter

from sortedcontainers import SortedKeyList

from webhook.policy.quota.charge import Row
from webhook.policy.quota.podinfo import Gang, PodInfo, QueueAccount

# For a pod under a cap: the needs of each landing, and the caps that it can be steered clear of.
EquivalenceClass = tuple[QueueAccount, tuple[Row, ...], frozenset[int]] | tuple[QueueAccount] | Gang


class Line:
    def __init__(self) -> None:
        self.lanes: dict[EquivalenceClass, SortedKeyList[PodInfo, tuple[str, str, str]]] = {}
        # Every waiting pod. One that is stuck has no lane.
        self.waiting: dict[PodInfo, EquivalenceClass | None] = {}

    def add(self, entry: PodInfo) -> None:
        lane: EquivalenceClass | None = None
        if not entry.stuck:
            lane = _lane(entry)
            if lane not in self.lanes:
                self.lanes[lane] = SortedKeyList(key=attrgetter("order"))
            self.lanes[lane].add(entry)
        self.waiting[entry] = lane

    def discard(self, entry: PodInfo) -> None:
        if lane := self.waiting.pop(entry, None):
            self.lanes[lane].remove(entry)
            if not self.lanes[lane]:
                del self.lanes[lane]


def _lane(entry: PodInfo) -> EquivalenceClass:
    account, price = entry.account, entry.price
    if not entry.capped:
        return (account,)
    if entry.gang:
        return entry.gang
    # A head that waits for a strict cap blocks all who add to it, so there the amount is no matter:
    # only whether it is nothing, something, or more than the whole cap.
    held = [(i, account.path.caps[i]) for i in account.path.holding]
    needs = [
        tuple([(row[i] > 0) + (row[i] > cap.limit) if cap.strict else row[i] for i, cap in held])
        for row in price.rows
    ]
    return account, tuple(needs), price.avoidable
