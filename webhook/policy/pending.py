"""The pods that wait at our gate.

Pods share a lane, oldest first, if none of them can go while its head cannot. A round looks only at
the heads, so releasing costs the same however many wait.
"""

from operator import attrgetter

from sortedcontainers import SortedKeyList

from webhook.policy.quota.charge import Row
from webhook.policy.quota.podinfo import Book, Entry, Gang

# For a pod under a cap: the needs of each landing, and the caps that it can be steered clear of.
Lane = tuple[Book, tuple[Row, ...], frozenset[int]] | tuple[Book] | Gang


class Line:
    def __init__(self) -> None:
        self.lanes: dict[Lane, SortedKeyList[Entry, tuple[str, str, str]]] = {}
        # Every waiting pod. One that is stuck has no lane.
        self.waiting: dict[Entry, Lane | None] = {}

    def add(self, entry: Entry) -> None:
        lane: Lane | None = None
        if not entry.stuck:
            lane = _lane(entry)
            if lane not in self.lanes:
                self.lanes[lane] = SortedKeyList(key=attrgetter("order"))
            self.lanes[lane].add(entry)
        self.waiting[entry] = lane

    def discard(self, entry: Entry) -> None:
        if lane := self.waiting.pop(entry, None):
            self.lanes[lane].remove(entry)
            if not self.lanes[lane]:
                del self.lanes[lane]


def _lane(entry: Entry) -> Lane:
    book, price = entry.book, entry.price
    if not entry.capped:
        return (book,)
    if entry.gang:
        return entry.gang
    # A head that waits for a strict cap blocks all who add to it, so there the amount is no matter:
    # only whether it is nothing, something, or more than the whole cap.
    held = [(i, book.route.caps[i]) for i in book.route.holding]
    needs = [
        tuple([(row[i] > 0) + (row[i] > cap.limit) if cap.strict else row[i] for i, cap in held])
        for row in price.rows
    ]
    return book, tuple(needs), price.avoidable
