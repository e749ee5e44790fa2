"""A cluster's nodes, folded into kinds, with a label index for selectors.

A set of nodes is an integer with one bit for each, so a selector costs a few bitwise operations
whatever the size of the cluster.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

from webhook.policy.model import keys, quantity
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Node, Requirement
from webhook.policy.model.requests import SIZED, UNLIMITED, Amounts, Size, Written
from webhook.policy.model.value import Memo
from webhook.policy.nodes import flavors, offers
from webhook.policy.nodes.matching import FlavorMatch, FlavorMatches, SelectorMatch
from webhook.policy.request.scheduling import NAME_FIELD, NODE_KEYS, NodeConstraints, holds

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_Memos = dict[Callable[..., Any], Memo[Any, Any]]
_GFD_PREFIXES = ("nvidia.com/gpu.", "nvidia.com/mig", "nvidia.com/cuda.", "nvidia.com/gfd.")


@dataclass(slots=True)
class NodeInfo:
    name: str
    slot: int
    labels: dict[str, str]
    flavor: Flavor
    size: Size
    # False for a pool, or for a kind of node that is remembered.
    present: bool
    ready: bool = True
    labelled_at: int | None = None
    # What is allocatable of the resources that `size` leaves out.
    others: Amounts = ()


@dataclass(slots=True)
class Members:
    bits: int = 0
    sizes: dict[Size, int] = field(default_factory=dict)


class NodeIndex:
    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.flavors: dict[Flavor, Members] = {}
        # Rises whenever an answer could change.
        self.revision = 0
        self._slots: list[NodeInfo | None] = []
        self._free: list[int] = []
        self._interned: dict[Flavor, Flavor] = {}
        self._index: dict[str, dict[str, int]] = {}
        self._all = self._absent = self._unlabelled = self._stale = 0
        self._memos: _Memos = {}
        self._flavor_memos: _Memos = {}
        # The kinds whose nodes an answer of `kind_memo` may name.
        self._named: set[Flavor] = set()

    def put(
        self, node: Node, *, present: bool = True, stale_before: float | None = None
    ) -> NodeInfo:
        labels = {sys.intern(k): sys.intern(v) for k, v in node.metadata.labels.items()}
        # The timestamp can move on every pass; it is kept out of the index.
        stamp = offers.number(labels.pop(keys.TIMESTAMP, None))
        stale = stale_before is not None and stamp is not None and stamp < stale_before
        flavor, size = flavors.flavor_of(node, stale=stale), flavors.size(node)
        name = sys.intern(node.metadata.name)
        info = self.by_name.get(name)
        if not info or (info.labels, info.flavor, info.size) != (labels, flavor, size):
            self.remove(name)
            info = self._add(NodeInfo(name, 0, labels, flavor, size, present))
        info.ready = any(c.type == "Ready" and c.status == "True" for c in node.status.conditions)
        info.labelled_at = stamp
        info.others = _others(
            tuple(i for i in node.status.allocatable.items() if i[0] not in SIZED)
        )
        return info

    def restate(self, node: NodeInfo, flavor: Flavor) -> None:
        self.remove(node.name)
        node.flavor = flavor
        self._add(node)

    def remove(self, name: str) -> NodeInfo | None:
        node = self.by_name.pop(name, None)
        if node:
            self._toggle(node)
            self._slots[node.slot] = None
            self._free.append(node.slot)
        return node

    def _add(self, node: NodeInfo) -> NodeInfo:
        if not self._free:
            self._free.append(len(self._slots))
            self._slots.append(None)
        node.slot = self._free.pop()
        node.flavor = self._interned.setdefault(node.flavor, node.flavor)
        self._slots[node.slot] = self.by_name[node.name] = node
        self._toggle(node)
        return node

    def _toggle(self, node: NodeInfo) -> None:
        """Enter a machine in every set that it belongs to, or take it out again."""
        bit, flavor = 1 << node.slot, node.flavor
        self._all ^= bit
        self._absent ^= 0 if node.present else bit
        self._stale ^= bit if flavor.stale else 0
        self._unlabelled ^= bit if flavor.offers and keys.PRODUCT not in node.labels else 0
        for key, value in node.labels.items():
            values = self._index.setdefault(key, {})
            _flip(values, value, bit)
            if not values:
                del self._index[key]
        members = self.flavors.setdefault(flavor, Members())
        if members.bits in (0, bit) or flavor in self._named:
            self._flavor_memos.clear()
            self._named.clear()
        members.bits ^= bit
        _flip(members.sizes, node.size, bit)
        if not members.bits:
            del self.flavors[flavor], self._interned[flavor]
        self.revision += 1
        self._memos.clear()

    def memo(self, compute: Callable[["NodeIndex", K], V]) -> Memo[K, V]:
        """The answers of `compute`, kept until a node changes."""
        return self._memos.get(compute) or self._start(self._memos, compute)

    def flavor_memo(self, compute: Callable[["NodeIndex", K], V]) -> Memo[K, V]:
        """The same until a kind comes or goes, so it outlasts an autoscaler's work.

        `compute` may learn of single nodes only through its key, and through `members`.
        """
        return self._flavor_memos.get(compute) or self._start(self._flavor_memos, compute)

    def _start(self, memos: _Memos, compute: Callable[["NodeIndex", K], V]) -> Memo[K, V]:
        return memos.setdefault(compute, Memo(partial(compute, self)))

    def members(self, flavor: Flavor) -> Iterator[NodeInfo]:
        self._named.add(flavor)
        return self.each(self.flavors[flavor].bits)

    def view(self, constraints: NodeConstraints) -> SelectorMatch:
        return self.memo(NodeIndex._view)[constraints]

    def each(self, bits: int) -> Iterator[NodeInfo]:
        while bits:
            slot = bits.bit_length() - 1
            bits ^= 1 << slot
            if node := self._slots[slot]:
                yield node

    def count(self, flavor: Flavor) -> int:
        """How many nodes of a kind exist now."""
        return (self.flavors[flavor].bits & ~self._absent).bit_count()

    def values(self, key: str) -> list[str]:
        return sorted(self._index.get(key, ()))

    def unseen_name(self, constraints: NodeConstraints) -> str | None:
        """A node that the pod would accept by name, and that may be joining."""
        for alternative in constraints.alternatives():
            for requirement in alternative:
                if requirement.key in NODE_KEYS and requirement.operator == "In":
                    hosts = self._index.get(requirement.key, ())
                    for name in requirement.values:
                        if name not in self.by_name and name not in hosts:
                            return name
        return None

    def _view(self, constraints: NodeConstraints) -> SelectorMatch:
        sure = maybe = 0
        named = True
        for alternative in constraints.alternatives():
            matching = possible = self._all
            names = False
            for requirement in alternative:
                bits = self._matching(requirement)
                matching &= bits
                possible &= bits | self._doubtful(requirement)
                names = names or (requirement.key in NODE_KEYS and requirement.operator == "In")
            sure |= matching
            maybe |= possible
            named = named and names
        outlook = None if named else constraints
        if maybe and (node := self._slots[maybe.bit_length() - 1]) and maybe == 1 << node.slot:
            match = FlavorMatch(
                node.flavor,
                constraints.blocker(node.flavor.taints) is None,
                bool(sure),
                node.present,
            )
            return SelectorMatch(FlavorMatches((match,), outlook), ((node.size,),), node.size)
        matches, sizes = [], []
        for flavor, members in self.flavors.items():
            if not members.bits & maybe:
                continue
            tolerated = constraints.blocker(flavor.taints) is None
            for bits, is_sure in (
                (members.bits & sure, True),
                (members.bits & maybe & ~sure, False),
            ):
                if bits:
                    matches.append(
                        FlavorMatch(flavor, tolerated, is_sure, bool(bits & ~self._absent))
                    )
                    sizes.append(self.memo(NodeIndex._largest)[flavor, bits])
        cpu, memory, storage = (min((s[0][i] for s in sizes), default=UNLIMITED) for i in range(3))
        return SelectorMatch(
            FlavorMatches(tuple(matches), outlook), tuple(sizes), (cpu, memory, storage)
        )

    def _matching(self, requirement: Requirement) -> int:
        key, operator = requirement.key, requirement.operator
        if key == keys.TIMESTAMP:
            return self._all
        values = self._index.get(key, {})
        bits = 0
        if operator in ("In", "NotIn"):
            for value in requirement.values:
                if key != NAME_FIELD:
                    bits |= values.get(value, 0)
                elif node := self.by_name.get(value):
                    bits |= 1 << node.slot
            return bits if operator == "In" else self._all & ~bits
        if operator in ("Exists", "DoesNotExist"):
            bits = self.memo(NodeIndex._having)[key]
            return bits if operator == "Exists" else self._all & ~bits
        for value, having in values.items():
            bits |= having if holds(requirement, value) else 0
        return bits

    def _doubtful(self, requirement: Requirement) -> int:
        """Nodes that may come to meet a requirement: their label is missing, or is stale."""
        key = requirement.key
        if key in NODE_KEYS or key == keys.GROUP:
            return 0
        gfd = key.startswith(_GFD_PREFIXES)
        lacking = self._absent | (self._unlabelled if gfd else 0)
        if lacking:
            lacking &= ~self.memo(NodeIndex._having)[key]
        return lacking | (self._stale if gfd else 0)

    def _having(self, key: str) -> int:
        bits = 0
        for having in self._index.get(key, {}).values():
            bits |= having
        return bits

    def _largest(self, among: tuple[Flavor, int]) -> tuple[Size, ...]:
        flavor, bits = among
        if bits.bit_count() <= 8:
            sizes = [node.size for node in self.each(bits)]
        else:
            sizes = [size for size, having in self.flavors[flavor].sizes.items() if having & bits]
        largest: list[Size] = []
        for size in sorted(sizes, reverse=True):
            if not any(size[1] <= other[1] and size[2] <= other[2] for other in largest):
                largest.append(size)
        return tuple(largest)


@lru_cache(maxsize=256)
def _others(written: Written) -> Amounts:
    amounts = []
    for name, text in written:
        with suppress(quantity.BadValue):
            amounts.append((name, max(0, quantity.milli(text))))
    return tuple(amounts)


def _flip(sets: dict[K, int], key: K, bit: int) -> None:
    if bits := sets.get(key, 0) ^ bit:
        sets[key] = bits
    else:
        del sets[key]
