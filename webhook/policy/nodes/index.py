"""A cluster's nodes, grouped into flavors, with an index of their labels.

A set of nodes is an integer with one bit for each node, called `bits` here. So matching a selector
takes a few bitwise operations, however many nodes there are.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

from webhook.policy.dra.classes import DeviceClasses
from webhook.policy.model import keys, quantity
from webhook.policy.model.cache import Cache, shared
from webhook.policy.model.devices import Devices
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Node, Requirement, Taint
from webhook.policy.model.requests import SIZED, UNLIMITED, Amounts, Size
from webhook.policy.nodes import devices, flavors
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.request.scheduling import NAME_FIELD, NODE_KEYS, NodeConstraints, holds

K = TypeVar("K", bound=Hashable)
F = TypeVar("F", bound=Callable[..., Any])

_GFD_PREFIXES = ("nvidia.com/gpu.", "nvidia.com/mig", "nvidia.com/cuda.", "nvidia.com/gfd.")


@dataclass(slots=True)
class NodeInfo:
    """What decisions read of one node."""

    name: str
    labels: dict[str, str]
    flavor: Flavor
    # What its Node alone says, without the DRA driver's devices.
    own_flavor: Flavor
    size: Size
    # False for one that stands for a node pool, or for nodes that are gone and remembered.
    present: bool
    # It stands for nodes that are gone.
    remembered: bool = False
    ready: bool = True
    cordoned: bool = False
    labelled_at: int | None = None
    # What is allocatable of the resources that `size` leaves out.
    others: Amounts = ()
    # The position of its bit in a set of nodes.
    slot: int = 0
    # Whether the scheduler puts pods on it now, and the passing taints that they must tolerate.
    schedulable: bool = False
    taints: tuple[Taint, ...] = ()

    @property
    def supply(self) -> tuple[object, ...]:
        """All that its room depends on, besides its pods."""
        return self.slot, self.size, self.others, self.schedulable, self.taints, self.flavor.devices

    def allocatable(self) -> dict[str, int]:
        sized = {"pods": UNLIMITED} | dict(zip(SIZED, self.size, strict=True))
        return sized | dict(self.others) | self._claimable()

    def capacity(self) -> dict[str, int]:
        """What it holds when it is empty and healthy. What it does not say is no limit."""
        offers = self.flavor.offers
        units = {o.resource: UNLIMITED if o.units is None else o.units * 1000 for o in offers}
        return dict(zip(SIZED, self.size, strict=True)) | units | self._claimable()

    def _claimable(self) -> dict[str, int]:
        """Where both the DRA driver and the device plugin run, they give out the same cards."""
        room = devices.room_of(self.flavor) if self.flavor.devices else {}
        return {name: max(amount, dict(self.others).get(name, 0)) for name, amount in room.items()}


@dataclass(slots=True)
class FlavorNodes:
    """The nodes of one flavor: all of them, and those of each size."""

    flavor: Flavor
    bits: int = 0
    by_size: dict[Size, int] = field(default_factory=dict)


class NodeIndex:
    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.flavors: dict[Flavor, FlavorNodes] = {}
        # Rises when a node comes, goes, or changes its labels, flavor or size. Not on a heartbeat.
        self.revision = 0
        # The configuration's `memoryFactor`, by which nodes are read.
        self.memory_factor = 1
        # The DRA driver's devices by node, also for a node that we have yet to see.
        self.devices: dict[str, Devices] = {}
        self.classes = DeviceClasses()
        self.node_results, self.flavor_results = Cache(), Cache()
        self.all = self.absent = self.remembered = self._unlabelled = self._stale = 0
        self.capacity = NodeAmounts()
        # These three follow passing states, and change without a new revision. The second is the
        # nodes whose status has `nvidia.com/gpu`.
        self.schedulable = self.with_plugin = 0
        self.tainted: dict[Taint, int] = {}
        self._slots: list[NodeInfo | None] = []
        self._free_slots: list[int] = []
        self._with_key: dict[str, int] = {}
        self._with_label: dict[str, dict[str, int]] = {}

    def put(
        self,
        node: Node,
        *,
        present: bool = True,
        remembered: bool = False,
        stale_before: float | None = None,
    ) -> NodeInfo:
        """Add or update a node. Its labels are stale if they date from before `stale_before`."""
        labels = {sys.intern(k): sys.intern(v) for k, v in node.metadata.labels.items()}
        # The labeler can move the timestamp on every pass, so it is kept out of the index.
        stamp = quantity.label_number(labels.pop(keys.TIMESTAMP, None))
        stale = stale_before is not None and stamp is not None and stamp < stale_before
        own = flavors.flavor_of(node, stale=stale, memory_factor=self.memory_factor)
        name, size = sys.intern(node.metadata.name), flavors.size(node)
        others = shared(flavors.other_resources(node))
        info, flavor = self.by_name.get(name), self._with_devices(name, own, others)
        if not info or (info.labels, info.flavor, info.size) != (labels, flavor, size):
            self.remove(name)
            info = self._add(NodeInfo(name, labels, flavor, own, size, present, remembered))
        info.ready = any(c.type == "Ready" and c.status == "True" for c in node.status.conditions)
        info.cordoned, info.labelled_at = node.spec.unschedulable, stamp
        info.own_flavor = own if flavor.devices else info.flavor
        # Only a node that was written by hand has no condition at all.
        usable = present and not info.cordoned and (info.ready or not node.status.conditions)
        now = usable, flavors.passing_taints(node), others
        if (info.schedulable, info.taints, info.others) != now:
            self._toggle_state(info)
            info.schedulable, info.taints, info.others = now
            self._toggle_state(info)
        return info

    def set_flavor(self, node: NodeInfo, own: Flavor) -> bool:
        """Call it also when the node's devices or the classes have changed. True if it has, too."""
        node.own_flavor, flavor = own, self._with_devices(node.name, own, node.others)
        if changed := flavor != node.flavor:
            self.remove(node.name)
            node.flavor = flavor
            self._add(node)
        return changed

    def _with_devices(self, name: str, own: Flavor, others: Amounts) -> Flavor:
        if not (found := self.devices.get(name)):
            return own
        serving, selectors = self.classes.serving, self.classes.selectors
        served = tuple((r, selectors[serving[r]]) for r in sorted(serving) if devices.is_nvidia(r))
        status = tuple(each for each in others if devices.is_nvidia(each[0]))
        return devices.with_devices(own, found, served, status)

    def classes_changed(self) -> None:
        self.revision += 1
        self.node_results.clear()
        self.flavor_results.clear()

    @property
    def has_devices(self) -> bool:
        return any(flavor.devices for flavor in self.flavors)

    def remove(self, name: str) -> None:
        if node := self.by_name.pop(name, None):
            self._toggle(node)
            self._slots[node.slot] = None
            self._free_slots.append(node.slot)

    def _add(self, node: NodeInfo) -> NodeInfo:
        if not self._free_slots:
            self._free_slots.append(len(self._slots))
            self._slots.append(None)
        node.slot = self._free_slots.pop()
        self._slots[node.slot] = self.by_name[node.name] = node
        self._toggle(node)
        self.capacity.put(node.slot, node.capacity())
        return node

    def _toggle_state(self, node: NodeInfo) -> None:
        self.schedulable ^= node.schedulable << node.slot
        self.with_plugin ^= bool(dict(node.others).get(keys.GPU)) << node.slot
        for taint in node.taints:
            _flip(self.tainted, taint, 1 << node.slot)

    def _toggle(self, node: NodeInfo) -> None:
        """Put a node in every set that it belongs to, or take it out again."""
        members = self.flavors.setdefault(node.flavor, FlavorNodes(node.flavor))
        flavor = node.flavor = members.flavor  # Its nodes share one copy.
        bit = 1 << node.slot
        self._toggle_state(node)
        self.all ^= bit
        self.absent ^= 0 if node.present else bit
        self.remembered ^= bit if node.remembered else 0
        self._stale ^= bit if flavor.stale else 0
        self._unlabelled ^= bit if flavor.offers and keys.PRODUCT not in node.labels else 0
        for key, value in node.labels.items():
            _flip(self._with_key, key, bit)
            _flip(self._with_label.setdefault(key, {}), value, bit)
            if key not in self._with_key:
                del self._with_label[key]
        first_or_last = members.bits in (0, bit)
        members.bits ^= bit
        _flip(members.by_size, node.size, bit)
        if not members.bits:
            del self.flavors[flavor]
        self.revision += 1
        self.node_results.clear()
        if first_or_last or self._is_ambiguous(flavor):
            self.flavor_results.clear()

    def _is_ambiguous(self, flavor: Flavor) -> bool:
        """Whether labels cannot tell what its nodes offer, so that affinity has to name them."""
        return bool(flavor.offers) and (
            not flavor.labels
            or any(
                o.labels == flavor.labels
                and (o.offers, o.devices) != (flavor.offers, flavor.devices)
                for o in self.flavors
            )
        )

    def each(self, bits: int) -> Iterator[NodeInfo]:
        while bits:
            slot = bits.bit_length() - 1
            bits ^= 1 << slot
            if node := self._slots[slot]:
                yield node

    def at(self, slot: int) -> NodeInfo:
        node = self._slots[slot]
        assert node
        return node

    def by_value(self, key: str) -> Mapping[str, int]:
        """The nodes that have each value of a label."""
        return self._with_label.get(key, {})

    def present(self, flavor: Flavor) -> int:
        """The nodes of a flavor that exist now."""
        return self.flavors[flavor].bits & ~self.absent

    def count(self, flavor: Flavor) -> int:
        return self.present(flavor).bit_count()

    def unseen_name(self, constraints: NodeConstraints) -> str | None:
        """A node that the pod asks for by name, and that we have not seen. It may be joining."""
        for alternative in constraints.alternatives():
            for requirement in alternative:
                if requirement.key in NODE_KEYS and requirement.operator == "In":
                    hosts = self._with_label.get(requirement.key, ())
                    for name in requirement.values:
                        if name not in self.by_name and name not in hosts:
                            return name
        return None

    def matching(self, requirement: Requirement) -> int:
        """The nodes that meet a requirement now."""
        key, operator = requirement.key, requirement.operator
        if key == keys.TIMESTAMP:
            return self.all
        values = self._with_label.get(key, {})
        bits = 0
        if operator in ("Exists", "DoesNotExist"):
            bits = self._with_key.get(key, 0)
        elif operator not in ("In", "NotIn"):
            for value, having in values.items():
                bits |= having if holds(requirement, value) else 0
        else:
            for value in requirement.values:
                if key != NAME_FIELD:
                    bits |= values.get(value, 0)
                elif node := self.by_name.get(value):
                    bits |= 1 << node.slot
        return self.all & ~bits if operator in ("NotIn", "DoesNotExist") else bits

    def might_match(self, key: str) -> int:
        """The nodes that may come to meet any requirement on a label: it is missing, or stale."""
        if key in NODE_KEYS or key == keys.GROUP:
            return 0
        from_gfd = key.startswith(_GFD_PREFIXES)
        unfinished = self.absent | (self._unlabelled if from_gfd else 0)
        return unfinished & ~self._with_key.get(key, 0) | (self._stale if from_gfd else 0)


def _flip(sets: dict[K, int], key: K, bit: int) -> None:
    if bits := sets.get(key, 0) ^ bit:
        sets[key] = bits
    else:
        del sets[key]


def until_a_node_changes(function: F) -> F:
    """Cache a function whose first argument is a NodeIndex, for one revision of that index."""

    @wraps(function)
    def lookup(nodes: NodeIndex, *arguments: Hashable) -> Any:
        return nodes.node_results.get(function, nodes, arguments)

    return cast("F", lookup)


def until_a_flavor_changes(function: F) -> F:
    """The same until a flavor comes or goes, so the result outlasts an autoscaler's work.

    The function may read the flavors, but single nodes only of a flavor that is ambiguous.
    """

    @wraps(function)
    def lookup(nodes: NodeIndex, *arguments: Hashable) -> Any:
        return nodes.flavor_results.get(function, nodes, arguments)

    return cast("F", lookup)
