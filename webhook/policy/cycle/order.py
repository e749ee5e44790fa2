"""The order of the line. Under fair_share it changes with every pod that starts or ends.

So a line is a tree of the queues that have pods in it, with each queue's children in order. A
change in a queue's use moves one branch at each level, however many queues wait. Where no cap is
divided, the tree is a single list in the order of `Rank`.

Whether a queue stays within what it deserves depends on which of its pods is asked about. So three
pods can each be ahead of the next in a ring, and the first of a line is not always ahead of all
the others. The waitlist therefore also looks at the first within a pod's own queues.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from webhook.policy.cycle.turns import Turn
from webhook.policy.model.caps import PRIORITIES, QueueShare
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.model.refusals import Rule
from webhook.policy.quota.ledger import NEVER_SERVED, Served, Snapshot
from webhook.policy.quota.podinfo import PodInfo

T = TypeVar("T", bound=Hashable)
Shares = tuple[QueueShare, ...]


class Key(NamedTuple):
    """A place among siblings. The lowest goes first. Each field is one `Rule`, in that order."""

    not_begun: bool
    borrows: bool
    priority: int
    borrowed: Number
    served: Served
    own_priority: int
    pod_priority: int
    age: tuple[str, str, str]


_RULES: tuple[Rule, ...] = (
    *("begun", "deserved", "priority", "borrowed"),
    *("served", "priority", "pod_priority", "age"),
)


class Place(NamedTuple, Generic[T]):
    """Something in a line, and the shares that lead down to its queue."""

    item: T
    turn: Turn
    shares: Shares

    def key(self, level: int, usage: Snapshot) -> Key:
        """The place of its queue at this level of the tree; or below the last, its own."""
        not_begun, own_priority, pod_priority, age = self.turn.rank
        if level == len(self.shares):
            return Key(not_begun, True, 0, 0, NEVER_SERVED, own_priority, pod_priority, age)
        share = self.shares[level]
        # Where borrowers are evicted, none may start ahead of a pod that would then evict it.
        deserved = (share.fair or share.evicts) and self.turn.is_deserved(share, usage)
        if not share.fair:
            return Key(not_begun, not deserved, 0, 0, NEVER_SERVED, own_priority, 0, age)
        borrowed = ratio(max(0, -usage.unused(share.measure)), share.weight)
        priority, served = -PRIORITIES.index(share.priority), usage.last_served(share)
        return Key(not_begun, not deserved, priority, borrowed, served, own_priority, 0, age)


def _keys(one: Place[Any], other: Place[Any], usage: Snapshot) -> tuple[Key, Key]:
    """At the level where their ways down the tree part."""
    level = 0
    for mine, theirs in zip(one.shares, other.shares, strict=False):
        if mine.key != theirs.key:
            break
        level += 1
    return one.key(level, usage), other.key(level, usage)


def is_ahead(one: Place[Any], other: Place[Any], usage: Snapshot) -> bool:
    mine, theirs = _keys(one, other, usage)
    return mine < theirs


def outranks_above(one: Place[Any], other: Place[Any], usage: Snapshot) -> bool:
    """Whether it would give a queue that both are in a better place than the other does.

    A small pod may be deserved where the large one ahead of it is not. A pod of a third queue can
    then be ahead of the large one and behind the small one.
    """
    pairs = zip(one.shares, other.shares, strict=False)
    common = takewhile(lambda both: both[0].key == both[1].key, pairs)
    return any(one.key(level, usage) < other.key(level, usage) for level, _ in enumerate(common))


def deciding_rule(one: Place[Any], other: Place[Any], usage: Snapshot) -> Rule:
    fields = zip(_RULES, *_keys(one, other, usage), strict=True)
    return next((rule for rule, mine, theirs in fields if mine != theirs), "age")


def shares_in_line(pod: PodInfo) -> Shares:
    """For the line of all pods: its shares of its highest divided cap, under that cap's queue."""
    path = pod.account.path
    divided = (cap for cap in path.holding if cap.shares and pod.charge.most[cap.resource])
    if not path.shares or not (cap := max(divided, key=lambda c: len(c.shares), default=None)):
        return ()
    return QueueShare(cap.queue, cap.queue, (), cap), *cap.shares


@dataclass(eq=False, slots=True)
class _Node(Generic[T]):
    """A queue's branch, or an item. `first` is the item that goes first in it."""

    first: Place[T]
    parent: "_Node[T] | None" = None
    level: int = -1
    # As of when it was last sorted among its siblings.
    key: tuple[Any, ...] = ()
    children: "list[_Node[T]]" = field(default_factory=list)
    branches: "dict[Hashable, _Node[T]]" = field(default_factory=dict)


_KEY = attrgetter("key")


class Order:
    """Keeps any number of lines sorted by one snapshot's use."""

    def __init__(self, usage: Snapshot) -> None:
        self._usage = usage
        self._branches: dict[Hashable, dict[_Node[Any], None]] = {}
        self._changed: dict[Hashable, None] = {}

    def use_changed(self, pod: PodInfo) -> None:
        for share in pod.account.path.shares:
            self._changed[share.key] = None

    def refresh(self, usage: Snapshot) -> None:
        self._usage = usage
        while self._changed:
            for branch in self._branches.get(self._changed.popitem()[0], ()):
                self._sort(branch)

    def add(self, root: _Node[Any], place: Place[Any]) -> _Node[Any]:
        node = root
        for level, share in enumerate(place.shares):
            if (branch := node.branches.get(share.key)) is None:
                branch = node.branches[share.key] = _Node(place, node, level)
                self._branches.setdefault(share.key, {})[branch] = None
            node = branch
        self._sort(leaf := _Node(place, node, len(place.shares)))
        return leaf

    def remove(self, node: _Node[Any]) -> None:
        while parent := node.parent:
            _take_out(node, parent)
            if node.level < len(shares := node.first.shares):
                key = shares[node.level].key
                del parent.branches[key], self._branches[key][node]
                if not self._branches[key]:
                    del self._branches[key]
            if parent.children:
                self._sort(parent)
                return
            node = parent

    def _sort(self, node: _Node[Any]) -> None:
        """Put it in its place among its siblings, and then each queue above it."""
        while True:
            node.first = node.children[0].first if node.children else node.first
            if (parent := node.parent) is None:
                return
            if node.key:
                _take_out(node, parent)
            node.key = node.first.key(node.level, self._usage)
            insort(parent.children, node, key=_KEY)
            node = parent


def _take_out(node: _Node[Any], parent: _Node[Any]) -> None:
    siblings = parent.children
    del siblings[siblings.index(node, bisect_left(siblings, node.key, key=_KEY))]


class Line(Generic[T]):
    def __init__(self, order: Order) -> None:
        self._order = order
        self._root: _Node[Any] | None = None
        self._leaves: dict[T, _Node[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._leaves)

    def __iter__(self) -> Iterator[Place[T]]:
        """In no order."""
        return (leaf.first for leaf in self._leaves.values())

    def first(self) -> Place[T] | None:
        return self._root.first if self._root and self._leaves else None

    def first_in(self, shares: Shares) -> Place[T] | None:
        """In the queue that these shares lead to."""
        node = self._root if self._leaves else None
        for share in shares:
            node = node and node.branches.get(share.key)
        return node.first if node else None

    def place_of(self, item: T) -> Place[T] | None:
        return leaf.first if (leaf := self._leaves.get(item)) else None

    def add(self, place: Place[T]) -> None:
        self._root = self._root or _Node(place)
        self._leaves[place.item] = self._order.add(self._root, place)

    def discard(self, item: T) -> None:
        if leaf := self._leaves.pop(item, None):
            self._order.remove(leaf)
