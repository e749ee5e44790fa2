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
from webhook.policy.model.flavor import Kind
from webhook.policy.model.objects import Node, Requirement
from webhook.policy.model.requests import SIZED, UNLIMITED, Amounts, Size, Written
from webhook.policy.model.value import Memo
from webhook.policy.nodes import flavors, offers
from webhook.policy.nodes.matching import Spot, Spots, View
from webhook.policy.request.scheduling import NAME_FIELD, NODE_KEYS, Selection, holds

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_Memos = dict[Callable[..., Any], Memo[Any, Any]]
_GFD_PREFIXES = ("nvidia.com/gpu.", "nvidia.com/mig", "nvidia.com/cuda.", "nvidia.com/gfd.")


@dataclass(slots=True)
class Machine:
    name: str
    slot: int
    labels: dict[str, str]
    kind: Kind
    size: Size
    # False for a pool, or for a kind of node that is remembered.
    present: bool
    ready: bool = True
    labelled_at: int | None = None
    # What is allocatable of the resources that `size` leaves out.
    others: Amounts = ()


@dataclass(slots=True)
class Members:
    nodes: int = 0
    sizes: dict[Size, int] = field(default_factory=dict)


class Fleet:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.kinds: dict[Kind, Members] = {}
        # Rises whenever an answer could change.
        self.revision = 0
        self._slots: list[Machine | None] = []
        self._free: list[int] = []
        self._interned: dict[Kind, Kind] = {}
        self._index: dict[str, dict[str, int]] = {}
        self._all = self._absent = self._unlabelled = self._stale = 0
        self._memos: _Memos = {}
        self._kind_memos: _Memos = {}
        # The kinds whose nodes an answer of `kind_memo` may name.
        self._named: set[Kind] = set()

    def put(
        self, node: Node, *, present: bool = True, stale_before: float | None = None
    ) -> Machine:
        labels = {sys.intern(k): sys.intern(v) for k, v in node.metadata.labels.items()}
        # The timestamp can move on every pass; it is kept out of the index.
        stamp = offers.number(labels.pop(keys.TIMESTAMP, None))
        stale = stale_before is not None and stamp is not None and stamp < stale_before
        kind, size = flavors.kind_of(node, stale=stale), flavors.size(node)
        name = sys.intern(node.metadata.name)
        machine = self.machines.get(name)
        if not machine or (machine.labels, machine.kind, machine.size) != (labels, kind, size):
            self.remove(name)
            machine = self._add(Machine(name, 0, labels, kind, size, present))
        machine.ready = any(
            c.type == "Ready" and c.status == "True" for c in node.status.conditions
        )
        machine.labelled_at = stamp
        machine.others = _others(
            tuple(i for i in node.status.allocatable.items() if i[0] not in SIZED)
        )
        return machine

    def restate(self, machine: Machine, kind: Kind) -> None:
        self.remove(machine.name)
        machine.kind = kind
        self._add(machine)

    def remove(self, name: str) -> Machine | None:
        machine = self.machines.pop(name, None)
        if machine:
            self._toggle(machine)
            self._slots[machine.slot] = None
            self._free.append(machine.slot)
        return machine

    def _add(self, machine: Machine) -> Machine:
        if not self._free:
            self._free.append(len(self._slots))
            self._slots.append(None)
        machine.slot = self._free.pop()
        machine.kind = self._interned.setdefault(machine.kind, machine.kind)
        self._slots[machine.slot] = self.machines[machine.name] = machine
        self._toggle(machine)
        return machine

    def _toggle(self, machine: Machine) -> None:
        """Enter a machine in every set that it belongs to, or take it out again."""
        bit, kind = 1 << machine.slot, machine.kind
        self._all ^= bit
        self._absent ^= 0 if machine.present else bit
        self._stale ^= bit if kind.stale else 0
        self._unlabelled ^= bit if kind.offers and keys.PRODUCT not in machine.labels else 0
        for key, value in machine.labels.items():
            values = self._index.setdefault(key, {})
            _flip(values, value, bit)
            if not values:
                del self._index[key]
        members = self.kinds.setdefault(kind, Members())
        if members.nodes in (0, bit) or kind in self._named:
            self._kind_memos.clear()
            self._named.clear()
        members.nodes ^= bit
        _flip(members.sizes, machine.size, bit)
        if not members.nodes:
            del self.kinds[kind], self._interned[kind]
        self.revision += 1
        self._memos.clear()

    def memo(self, compute: Callable[["Fleet", K], V]) -> Memo[K, V]:
        """The answers of `compute`, kept until a node changes."""
        return self._memos.get(compute) or self._start(self._memos, compute)

    def kind_memo(self, compute: Callable[["Fleet", K], V]) -> Memo[K, V]:
        """The same until a kind comes or goes, so it outlasts an autoscaler's work.

        `compute` may learn of single nodes only through its key, and through `members`.
        """
        return self._kind_memos.get(compute) or self._start(self._kind_memos, compute)

    def _start(self, memos: _Memos, compute: Callable[["Fleet", K], V]) -> Memo[K, V]:
        return memos.setdefault(compute, Memo(partial(compute, self)))

    def members(self, kind: Kind) -> Iterator[Machine]:
        self._named.add(kind)
        return self.each(self.kinds[kind].nodes)

    def view(self, selection: Selection) -> View:
        return self.memo(Fleet._view)[selection]

    def each(self, nodes: int) -> Iterator[Machine]:
        while nodes:
            slot = nodes.bit_length() - 1
            nodes ^= 1 << slot
            if machine := self._slots[slot]:
                yield machine

    def count(self, kind: Kind) -> int:
        """How many nodes of a kind exist now."""
        return (self.kinds[kind].nodes & ~self._absent).bit_count()

    def values(self, key: str) -> list[str]:
        return sorted(self._index.get(key, ()))

    def unseen_name(self, selection: Selection) -> str | None:
        """A node that the pod would accept by name, and that may be joining."""
        for alternative in selection.alternatives():
            for requirement in alternative:
                if requirement.key in NODE_KEYS and requirement.operator == "In":
                    hosts = self._index.get(requirement.key, ())
                    for name in requirement.values:
                        if name not in self.machines and name not in hosts:
                            return name
        return None

    def _view(self, selection: Selection) -> View:
        sure = maybe = 0
        named = True
        for alternative in selection.alternatives():
            matching = possible = self._all
            names = False
            for requirement in alternative:
                nodes = self._matching(requirement)
                matching &= nodes
                possible &= nodes | self._doubtful(requirement)
                names = names or (requirement.key in NODE_KEYS and requirement.operator == "In")
            sure |= matching
            maybe |= possible
            named = named and names
        outlook = None if named else selection
        if (
            maybe
            and (machine := self._slots[maybe.bit_length() - 1])
            and maybe == 1 << machine.slot
        ):
            spot = Spot(
                machine.kind,
                selection.blocker(machine.kind.taints) is None,
                bool(sure),
                machine.present,
            )
            return View(Spots((spot,), outlook), ((machine.size,),), machine.size)
        spots, sizes = [], []
        for kind, members in self.kinds.items():
            if not members.nodes & maybe:
                continue
            tolerated = selection.blocker(kind.taints) is None
            for nodes, is_sure in (
                (members.nodes & sure, True),
                (members.nodes & maybe & ~sure, False),
            ):
                if nodes:
                    spots.append(Spot(kind, tolerated, is_sure, bool(nodes & ~self._absent)))
                    sizes.append(self.memo(Fleet._largest)[kind, nodes])
        cpu, memory, storage = (min((s[0][i] for s in sizes), default=UNLIMITED) for i in range(3))
        return View(Spots(tuple(spots), outlook), tuple(sizes), (cpu, memory, storage))

    def _matching(self, requirement: Requirement) -> int:
        key, operator = requirement.key, requirement.operator
        if key == keys.TIMESTAMP:
            return self._all
        values = self._index.get(key, {})
        nodes = 0
        if operator in ("In", "NotIn"):
            for value in requirement.values:
                if key != NAME_FIELD:
                    nodes |= values.get(value, 0)
                elif machine := self.machines.get(value):
                    nodes |= 1 << machine.slot
            return nodes if operator == "In" else self._all & ~nodes
        if operator in ("Exists", "DoesNotExist"):
            nodes = self.memo(Fleet._having)[key]
            return nodes if operator == "Exists" else self._all & ~nodes
        for value, having in values.items():
            nodes |= having if holds(requirement, value) else 0
        return nodes

    def _doubtful(self, requirement: Requirement) -> int:
        """Nodes that may come to meet a requirement: their label is missing, or is stale."""
        key = requirement.key
        if key in NODE_KEYS or key == keys.GROUP:
            return 0
        gfd = key.startswith(_GFD_PREFIXES)
        lacking = self._absent | (self._unlabelled if gfd else 0)
        if lacking:
            lacking &= ~self.memo(Fleet._having)[key]
        return lacking | (self._stale if gfd else 0)

    def _having(self, key: str) -> int:
        nodes = 0
        for having in self._index.get(key, {}).values():
            nodes |= having
        return nodes

    def _largest(self, among: tuple[Kind, int]) -> tuple[Size, ...]:
        kind, nodes = among
        if nodes.bit_count() <= 8:
            sizes = [machine.size for machine in self.each(nodes)]
        else:
            sizes = [size for size, having in self.kinds[kind].sizes.items() if having & nodes]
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
    if nodes := sets.get(key, 0) ^ bit:
        sets[key] = nodes
    else:
        del sets[key]
