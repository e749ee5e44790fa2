"""Keeps a cluster's node index up to date: real nodes, configured pools, and remembered nodes.

A pool that scales to zero must still admit pods. So when the last of a set of identical nodes is
deleted, a template of it stays in the index for `rememberNodesFor`, and is stored in a ConfigMap.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.dra import slices
from webhook.policy.dra.objects import Device
from webhook.policy.model import config, keys
from webhook.policy.model.cache import shared
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import ApiObject, Metadata, Node, NodeSpec, NodeStatus
from webhook.policy.nodes import cards, flavors
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.state import State

log = logging.getLogger(__name__)

T = TypeVar("T")

CONFIG_MAP = "gpugate-nodes"
KEY = "nodes.json"
MAX_REMEMBERED = 128
# How finely the time is stored at which a present node was last seen.
STAMP_SECONDS = 3600
_FRACTIONS_READY = ("gpu-fractioning.nvidia.com/Ready", "gpu-sharing.nvidia.com/Ready")


class NodeTemplate(ApiObject, frozen=True):
    """One node that stands for all that differ from it only in their names."""

    node: Node
    # When such a node was last known to exist, in Unix seconds.
    seen: int
    # What the DRA driver published for it.
    devices: tuple[Device, ...] = ()


class StoredNodes(ApiObject, frozen=True):
    version: int
    nodes: tuple[NodeTemplate, ...] = ()


class NodeCache:
    def __init__(self, state: State, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._state = state
        # Nodes that differ only in their names have one key: see `_template_key`.
        self._keys: dict[str, int] = {}
        self._present: dict[int, tuple[Node, set[str]]] = {}
        self._gone: dict[int, NodeTemplate] = {}
        self._restored = False
        self._apply_memory_factor()

    def put(self, node: Node, now: float) -> None:
        cluster, name = self._cluster, node.metadata.name
        revision, known = cluster.nodes.revision, cluster.nodes.by_name.get(name)
        before = known and known.supply
        info = cluster.nodes.put(node, stale_before=self._stale_before(now))
        if info.supply != before:
            self._state.room(cluster).recount(name)
        if info.supply != before or revision != cluster.nodes.revision:
            self._state.room(cluster).gpus.node_changed(name)
        conditions = node.status.conditions
        if any(c.type in _FRACTIONS_READY and c.status == "True" for c in conditions):
            cluster.fraction_nodes.add(name)
        else:
            cluster.fraction_nodes.discard(name)
        if revision == cluster.nodes.revision:
            return
        self._untrack(name)
        self._track(node, info)
        self._recharge(info)

    def devices_changed(self, name: str) -> None:
        """Call this when a node's DRA devices have changed, or the classes that serve them."""
        nodes = self._cluster.nodes
        if (
            (info := nodes.by_name.get(name))
            and nodes.set_flavor(info, info.own_flavor)
            and info.present
        ):
            room = self._state.room(self._cluster)
            room.recount(name)
            room.gpus.node_changed(name)
            self._recharge(info)
            if info.flavor.devices and self._keys.get(name) in self._gone:
                self._forget(self._keys[name])

    def _recharge(self, info: NodeInfo) -> None:
        """Charge a node's pods by its new flavor, unless it has merely lost its labels."""
        cluster = self._cluster
        old = cluster.charged_as.get(info.name)
        lost_labels = old and _names_its_models(old) and not _names_its_models(info.flavor)
        if old != info.flavor and not lost_labels:
            cluster.charged_as[info.name] = info.flavor
            self._state.recharge(self._state.pods.on_node(cluster, info.name))

    def remove(self, name: str, now: float) -> None:
        cluster, info = self._cluster, self._cluster.nodes.by_name.get(name)
        cluster.nodes.remove(name)
        self._state.room(cluster).gpus.node_changed(name)
        cluster.fraction_nodes.discard(name)
        if (last := self._untrack(name)) and info and not info.flavor.blank:
            key, node = last
            devices = slices.write(info.flavor.devices)
            self._remember(key, NodeTemplate(_renamed(node, name), int(now), devices), now)

    def _track(self, node: Node, info: NodeInfo) -> None:
        key = self._keys[info.name] = _template_key(node)
        if key not in self._present:
            self._present[key] = _template(node, info), set()
        self._present[key][1].add(info.name)
        if key in self._gone and (info.flavor.devices or not self._gone[key].devices):
            self._forget(key)

    def _forget(self, key: int) -> None:
        del self._gone[key]
        self._cluster.nodes.remove(f"gone/{key}")
        self._cluster.nodes.devices.pop(f"gone/{key}", None)

    def _untrack(self, name: str) -> tuple[int, Node] | None:
        """Return the node's key and template, if it was the last node with that key."""
        if (key := self._keys.pop(name, None)) is None:
            return None
        names = self._present[key][1]
        names.discard(name)
        return None if names else (key, self._present.pop(key)[0])

    def _remember(self, key: int, template: NodeTemplate, now: float) -> None:
        if template.seen > now - config.seconds(self._state.config.remember_nodes_for):
            self._gone[key] = template
            self._index_gone(key)

    def _index_gone(self, key: int) -> None:
        node = _renamed(self._gone[key].node, f"gone/{key}")
        if devices := self._gone[key].devices:
            self._cluster.nodes.devices[node.metadata.name] = slices.read(devices)
        self._cluster.nodes.put(node, present=False, remembered=True)

    def _flavor(self, name: str) -> Flavor:
        return self._cluster.nodes.by_name[name].flavor

    def _stale_before(self, now: float) -> float | None:
        age = self._state.config.max_label_age
        return None if age is None else now - config.seconds(age)

    def _apply_memory_factor(self) -> None:
        """Read the nodes again from their templates if `memoryFactor` has changed."""
        nodes, factor = self._cluster.nodes, config.factor(self._state.config.memory_factor)
        if nodes.memory_factor == factor:
            return
        nodes.memory_factor = factor
        for node, names in self._present.values():
            for name in names:
                info = nodes.by_name[name]
                flavor = flavors.flavor_of(node, stale=info.flavor.stale, memory_factor=factor)
                nodes.set_flavor(info, flavor)
                self._recharge(info)
        for key in self._gone:
            self._index_gone(key)

    def tick(self, now: float) -> None:
        """Mark flavors whose labels are too old, and forget nodes that have been gone too long."""
        self._apply_memory_factor()
        cluster, nodes = self._cluster, self._cluster.nodes
        cutoff = now - config.seconds(self._state.config.remember_nodes_for)
        gone = ((each, self._flavor(f"gone/{each}"), s.seen) for each, s in self._gone.items())
        for rank, key in enumerate(_by_priority(gone)):
            if self._gone[key].seen <= cutoff or rank >= MAX_REMEMBERED:
                self._forget(key)
        if len(cluster.charged_as) > len(self._keys):
            for name in cluster.charged_as.keys() - nodes.by_name.keys():
                if not self._state.pods.on_node(cluster, name):
                    del cluster.charged_as[name]
        before = self._stale_before(now)
        if before is None and not any(flavor.stale for flavor in nodes.flavors):
            return
        for node in list(nodes.by_name.values()):
            stamp, flavor = node.labelled_at, node.own_flavor
            stale = bool(before and stamp is not None and stamp < before and flavor.offers)
            if stale != flavor.stale:
                nodes.set_flavor(node, replace(flavor, stale=stale))

    def set_pools(self, settings: Config) -> None:
        self._apply_memory_factor()
        nodes = self._cluster.nodes
        pools = {f"pool/{pool.name}": pool for pool in settings.node_pools}
        for name in [name for name in nodes.by_name if name.startswith("pool/")]:
            if name not in pools:
                nodes.remove(name)
        for name, pool in pools.items():
            spec = NodeSpec(tuple(taint.taint() for taint in pool.taints))
            node = Node(Metadata(name, labels=pool.labels), spec, NodeStatus(pool.capacity))
            nodes.put(node, present=False)

    def dump(self, now: float) -> str:
        """The templates as JSON, for `restore`. Times are rounded to the hour, to save writes."""
        hour = int(now) // STAMP_SECONDS * STAMP_SECONDS
        gone = ((each, self._flavor(f"gone/{key}")) for key, each in self._gone.items())
        found = [((t.node.metadata.name, t.node, t.seen, f), f, t.seen) for t, f in gone]
        for node, names in self._present.values():
            name = min(names, key=lambda each: (not self._flavor(each).devices, each))
            if not (flavor := self._flavor(name)).blank:
                found.append(((name, node, hour, flavor), flavor, hour))
        best = _by_priority(sorted(found, key=lambda each: each[0][0]))[: 3 * MAX_REMEMBERED]
        templates = [
            NodeTemplate(_renamed(node, name), seen, slices.write(flavor.devices))
            for name, node, seen, flavor in best
        ]
        # A ConfigMap holds 1 MiB.
        while len(text := msgspec.json.encode(StoredNodes(1, tuple(templates)))) > 900_000:
            del templates[len(templates) * 3 // 4 :]
        return text.decode()

    def restore(self, text: str, now: float) -> None:
        """Remember what an earlier process stored. Call it once the real nodes are known."""
        if self._restored:
            return
        self._restored = True
        try:
            templates = msgspec.json.decode(text, type=StoredNodes).nodes
        except (ValueError, RecursionError) as error:
            log.warning("ignoring the ConfigMap %s: %s", CONFIG_MAP, error)
            return
        for template in templates:
            meta = template.node.metadata
            key = _template_key(template.node)
            if meta.name not in self._cluster.nodes.by_name and key not in self._present:
                self._remember(key, template, now)


def _by_priority(nodes: Iterable[tuple[T, Flavor, int]]) -> list[T]:
    """Order by last seen, with flavors taking turns, so that one pool cannot evict another."""
    turns: Counter[Flavor] = Counter()
    ranked = []
    for node, flavor, _ in sorted(nodes, key=lambda each: -each[2]):
        turns[flavor] += 1
        ranked.append(((turns[flavor], not flavor.offers), node))
    return [node for _, node in sorted(ranked, key=lambda each: each[0])]


def _names_its_models(flavor: Flavor) -> bool:
    offers = flavor.offers
    return bool(offers) and not flavor.blank and all(o.model(c) for o in offers for c in o.cards)


def _pool_labels(name: str, labels: dict[str, str]) -> dict[str, str]:
    own = (keys.HOSTNAME, keys.TIMESTAMP)
    return {key: value for key, value in labels.items() if key not in own and value != name}


def _template_key(node: Node) -> int:
    """It depends on the node alone, so that it outlasts a change of the configuration."""
    labels, flavor = _pool_labels(node.metadata.name, node.metadata.labels), flavors.flavor_of(node)
    return hash((frozenset(labels.items()), flavor.offers, flavor.taints))


def _template(node: Node, info: NodeInfo) -> Node:
    """The node without what decisions do not read. Thousands may be kept, so values are shared."""
    meta, status = node.metadata, node.status
    capacity, allocatable = (
        dict(shared(tuple(d.items()))) for d in (status.capacity, status.allocatable)
    )
    annotations = dict(shared(cards.notes(meta.annotations)))
    return Node(
        Metadata(info.name, labels=info.labels, annotations=annotations),
        NodeSpec(node.spec.taints),
        NodeStatus(capacity, allocatable),
    )


def _renamed(node: Node, name: str) -> Node:
    """The node under another name, without the labels that were particular to it."""
    meta = node.metadata
    return replace(
        node, metadata=replace(meta, name=name, labels=_pool_labels(meta.name, meta.labels))
    )
