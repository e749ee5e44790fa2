"""Keeps a site's fleet true: nodes that exist, pools that can appear, and kinds that are gone."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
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


class StoredNodes(ApiObject, frozen=True):
    version: int
    nodes: tuple[NodeTemplate, ...] = ()


class NodeCache:
    def __init__(self, state: State, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._state = state
        # A node's likeness is the same for all of its pool.
        self._likeness: dict[str, int] = {}
        self._alike: dict[int, tuple[Node, set[str]]] = {}
        self._gone: dict[int, NodeTemplate] = {}
        self._recalled = False

    def put(self, node: Node, now: float) -> None:
        cluster, name = self._cluster, node.metadata.name
        revision = cluster.nodes.revision
        info = cluster.nodes.put(node, stale_before=self._stale_before(now))
        conditions = node.status.conditions
        if any(c.type in _FRACTIONS_READY and c.status == "True" for c in conditions):
            cluster.fraction_nodes.add(name)
        else:
            cluster.fraction_nodes.discard(name)
        if revision == cluster.nodes.revision:
            return
        self._unlist(name)
        if not info.flavor.blank:
            self._list(node, info)
        # A node that loses its labels has the same cards as before.
        old = cluster.charged_as.get(name)
        if old != info.flavor and (old is None or _telling(info.flavor) or not _telling(old)):
            cluster.charged_as[info.name] = info.flavor
            self._state.recharge(self._state.pods.on_node(cluster, name))

    def remove(self, name: str, now: float) -> None:
        cluster = self._cluster
        cluster.nodes.remove(name)
        cluster.fraction_nodes.discard(name)
        if last := self._unlist(name):
            self._remember(last[0], NodeTemplate(_named(last[1], name), int(now)), now)

    def _list(self, node: Node, info: NodeInfo) -> None:
        likeness = self._likeness[info.name] = _likeness(info.name, info.labels, info.flavor)
        if likeness not in self._alike:
            self._alike[likeness] = _outline(node, info), set()
        self._alike[likeness][1].add(info.name)
        if self._gone.pop(likeness, None):
            self._cluster.nodes.remove(f"gone/{likeness}")

    def _unlist(self, name: str) -> tuple[int, Node] | None:
        """Gives the likeness and its outline, if this was the last such node."""
        likeness = self._likeness.pop(name, None)
        if likeness is None:
            return None
        outline, names = self._alike[likeness]
        names.discard(name)
        if names:
            return None
        del self._alike[likeness]
        return likeness, outline

    def _remember(self, likeness: int, sketch: NodeTemplate, now: float) -> None:
        if sketch.seen > now - config.seconds(self._state.config.remember_nodes_for):
            self._gone[likeness] = sketch
            self._cluster.nodes.put(_named(sketch.node, f"gone/{likeness}"), present=False)

    def _flavor(self, name: str) -> Flavor:
        return self._cluster.nodes.by_name[name].flavor

    def _stale_before(self, now: float) -> float | None:
        age = self._state.config.max_label_age
        return None if age is None else now - config.seconds(age)

    def tick(self, now: float) -> None:
        """Let labels grow stale, and forget kinds that have been gone for long."""
        cluster, nodes = self._cluster, self._cluster.nodes
        horizon = now - config.seconds(self._state.config.remember_nodes_for)
        gone = ((each, self._flavor(f"gone/{each}"), s.seen) for each, s in self._gone.items())
        for rank, likeness in enumerate(_by_worth(gone)):
            if self._gone[likeness].seen <= horizon or rank >= MAX_REMEMBERED:
                del self._gone[likeness]
                nodes.remove(f"gone/{likeness}")
        if len(cluster.charged_as) > len(self._likeness):
            for name in cluster.charged_as.keys() - nodes.by_name.keys():
                if not self._state.pods.on_node(cluster, name):
                    del cluster.charged_as[name]
        before = self._stale_before(now)
        if before is None and not any(flavor.stale for flavor in nodes.flavors):
            return
        for node in list(nodes.by_name.values()):
            stamp, flavor = node.labelled_at, node.flavor
            stale = bool(before and stamp is not None and stamp < before and flavor.offers)
            if stale != flavor.stale:
                nodes.set_flavor(node, replace(flavor, stale=stale))

    def set_pools(self, settings: Config) -> None:
        nodes = self._cluster.nodes
        pools = {f"pool/{pool.name}": pool for pool in settings.node_pools}
        for name in [name for name in nodes.by_name if name.startswith("pool/")]:
            if name not in pools:
                nodes.remove(name)
        for name, pool in pools.items():
            spec = NodeSpec(tuple(taint.taint() for taint in pool.taints))
            node = Node(Metadata(name, labels=pool.labels), spec, NodeStatus(pool.capacity))
            nodes.put(node, present=False)

    def memory(self, now: float) -> str:
        """What a later process needs to know which kinds have gone. It changes hourly at most."""
        hour = int(now) // STAMP_SECONDS * STAMP_SECONDS
        found = [
            ((s.node.metadata.name, s.node, s.seen), self._flavor(f"gone/{each}"), s.seen)
            for each, s in self._gone.items()
        ]
        for outline, names in self._alike.values():
            name = min(names)
            found.append(((name, outline, hour), self._flavor(name), hour))
        best = _by_worth(sorted(found, key=lambda each: each[0][0]))[: 3 * MAX_REMEMBERED]
        sketches = [NodeTemplate(_named(node, name), seen) for name, node, seen in best]
        # A ConfigMap holds 1 MiB.
        while len(text := msgspec.json.encode(StoredNodes(1, tuple(sketches)))) > 900_000:
            del sketches[len(sketches) * 3 // 4 :]
        return text.decode()

    def recall(self, text: str, now: float) -> None:
        """Take what an earlier process stored. Call it once the nodes that exist are known."""
        if self._recalled:
            return
        self._recalled = True
        try:
            sketches = msgspec.json.decode(text, type=StoredNodes).nodes
        except (ValueError, RecursionError) as error:
            log.warning("ignoring the ConfigMap %s: %s", CONFIG_MAP, error)
            return
        for sketch in sketches:
            meta = sketch.node.metadata
            likeness = _likeness(meta.name, meta.labels, flavors.flavor_of(sketch.node))
            if meta.name not in self._cluster.nodes.by_name and likeness not in self._alike:
                self._remember(likeness, sketch, now)


def _by_worth(nodes: Iterable[tuple[T, Flavor, int]]) -> list[T]:
    """The latest seen of each kind first, so that one pool's churn cannot push another out."""
    turns: Counter[Flavor] = Counter()
    ranked = []
    for node, flavor, _ in sorted(nodes, key=lambda each: -each[2]):
        turns[flavor] += 1
        ranked.append(((turns[flavor], not flavor.offers), node))
    return [node for _, node in sorted(ranked, key=lambda each: each[0])]


def _telling(flavor: Flavor) -> bool:
    offers = flavor.offers
    return bool(offers) and not flavor.blank and all(o.model(c) for o in offers for c in o.cards)


def _common(name: str, labels: dict[str, str]) -> dict[str, str]:
    own = (keys.HOSTNAME, keys.TIMESTAMP)
    return {key: value for key, value in labels.items() if key not in own and value != name}


def _likeness(name: str, labels: dict[str, str], flavor: Flavor) -> int:
    return hash((frozenset(_common(name, labels).items()), flavor.offers, flavor.taints))


def _outline(node: Node, info: NodeInfo) -> Node:
    """Thousands may be kept, so it shares what it can with the machine and with its like."""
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


def _named(node: Node, name: str) -> Node:
    """Under another name, and without the labels that were its own."""
    meta = node.metadata
    return replace(node, metadata=replace(meta, name=name, labels=_common(meta.name, meta.labels)))
