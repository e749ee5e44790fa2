"""Keeps a site's fleet true: nodes that exist, pools that can appear, and kinds that are gone."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from webhook.policy.cluster import Site
from webhook.policy.model import config, keys
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Kind
from webhook.policy.model.objects import Metadata, Node, NodeSpec, NodeStatus, Slim
from webhook.policy.model.value import cached
from webhook.policy.nodes import cards, flavors
from webhook.policy.nodes.index import Machine
from webhook.policy.quota.ledger import Ledger

log = logging.getLogger(__name__)

T = TypeVar("T")

CONFIG_MAP = "gpugate-nodes"
KEY = "nodes.json"
MAX_REMEMBERED = 128
# How finely the time is stored at which a present node was last seen.
STAMP_SECONDS = 3600
_FRACTIONS_READY = ("gpu-fractioning.nvidia.com/Ready", "gpu-sharing.nvidia.com/Ready")


class Sketch(Slim, frozen=True):
    """One node that stands for all that differ from it only in their names."""

    node: Node
    # When such a node was last known to exist, in Unix seconds.
    seen: int


class Memory(Slim, frozen=True):
    version: int
    nodes: tuple[Sketch, ...] = ()


class Roster:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self._site = site
        self._ledger = ledger
        # A node's likeness is the same for all of its pool.
        self._likeness: dict[str, int] = {}
        self._alike: dict[int, tuple[Node, set[str]]] = {}
        self._gone: dict[int, Sketch] = {}
        self._recalled = False

    def put(self, node: Node, now: float) -> None:
        site, name = self._site, node.metadata.name
        revision = site.fleet.revision
        machine = site.fleet.put(node, stale_before=self._stale_before(now))
        conditions = node.status.conditions
        if any(c.type in _FRACTIONS_READY and c.status == "True" for c in conditions):
            site.fraction_nodes.add(name)
        else:
            site.fraction_nodes.discard(name)
        if revision == site.fleet.revision:
            return
        self._unlist(name)
        if not machine.kind.blank:
            self._list(node, machine)
        # A node that loses its labels has the same cards as before.
        old = site.charged_as.get(name)
        if old != machine.kind and (old is None or _telling(machine.kind) or not _telling(old)):
            site.charged_as[machine.name] = machine.kind
            self._ledger.reprice(self._ledger.on_node(site, name))

    def remove(self, name: str, now: float) -> None:
        site = self._site
        site.fleet.remove(name)
        site.fraction_nodes.discard(name)
        if last := self._unlist(name):
            self._remember(last[0], Sketch(_named(last[1], name), int(now)), now)

    def _list(self, node: Node, machine: Machine) -> None:
        likeness = self._likeness[machine.name] = _likeness(
            machine.name, machine.labels, machine.kind
        )
        if likeness not in self._alike:
            self._alike[likeness] = _outline(node, machine), set()
        self._alike[likeness][1].add(machine.name)
        if self._gone.pop(likeness, None):
            self._site.fleet.remove(f"gone/{likeness}")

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

    def _remember(self, likeness: int, sketch: Sketch, now: float) -> None:
        if sketch.seen > now - config.seconds(self._ledger.config.remember_nodes_for):
            self._gone[likeness] = sketch
            self._site.fleet.put(_named(sketch.node, f"gone/{likeness}"), present=False)

    def _kind(self, name: str) -> Kind:
        return self._site.fleet.machines[name].kind

    def _stale_before(self, now: float) -> float | None:
        age = self._ledger.config.max_label_age
        return None if age is None else now - config.seconds(age)

    def tick(self, now: float) -> None:
        """Let labels grow stale, and forget kinds that have been gone for long."""
        site, fleet = self._site, self._site.fleet
        horizon = now - config.seconds(self._ledger.config.remember_nodes_for)
        gone = ((each, self._kind(f"gone/{each}"), s.seen) for each, s in self._gone.items())
        for rank, likeness in enumerate(_by_worth(gone)):
            if self._gone[likeness].seen <= horizon or rank >= MAX_REMEMBERED:
                del self._gone[likeness]
                fleet.remove(f"gone/{likeness}")
        if len(site.charged_as) > len(self._likeness):
            for name in site.charged_as.keys() - fleet.machines.keys():
                if not self._ledger.on_node(site, name):
                    del site.charged_as[name]
        before = self._stale_before(now)
        if before is None and not any(kind.stale for kind in fleet.kinds):
            return
        for machine in list(fleet.machines.values()):
            stamp, kind = machine.labelled_at, machine.kind
            stale = bool(before and stamp is not None and stamp < before and kind.offers)
            if stale != kind.stale:
                fleet.restate(machine, replace(kind, stale=stale))

    def set_pools(self, settings: Config) -> None:
        fleet = self._site.fleet
        pools = {f"pool/{pool.name}": pool for pool in settings.node_pools}
        for name in [name for name in fleet.machines if name.startswith("pool/")]:
            if name not in pools:
                fleet.remove(name)
        for name, pool in pools.items():
            spec = NodeSpec(tuple(taint.taint() for taint in pool.taints))
            node = Node(Metadata(name, labels=pool.labels), spec, NodeStatus(pool.capacity))
            fleet.put(node, present=False)

    def memory(self, now: float) -> str:
        """What a later process needs to know which kinds have gone. It changes hourly at most."""
        hour = int(now) // STAMP_SECONDS * STAMP_SECONDS
        found = [
            ((s.node.metadata.name, s.node, s.seen), self._kind(f"gone/{each}"), s.seen)
            for each, s in self._gone.items()
        ]
        for outline, names in self._alike.values():
            name = min(names)
            found.append(((name, outline, hour), self._kind(name), hour))
        best = _by_worth(sorted(found, key=lambda each: each[0][0]))[: 3 * MAX_REMEMBERED]
        sketches = [Sketch(_named(node, name), seen) for name, node, seen in best]
        # A ConfigMap holds 1 MiB.
        while len(text := msgspec.json.encode(Memory(1, tuple(sketches)))) > 900_000:
            del sketches[len(sketches) * 3 // 4 :]
        return text.decode()

    def recall(self, text: str, now: float) -> None:
        """Take what an earlier process stored. Call it once the nodes that exist are known."""
        if self._recalled:
            return
        self._recalled = True
        try:
            sketches = msgspec.json.decode(text, type=Memory).nodes
        except (ValueError, RecursionError) as error:
            log.warning("ignoring the ConfigMap %s: %s", CONFIG_MAP, error)
            return
        for sketch in sketches:
            meta = sketch.node.metadata
            likeness = _likeness(meta.name, meta.labels, flavors.kind_of(sketch.node))
            if meta.name not in self._site.fleet.machines and likeness not in self._alike:
                self._remember(likeness, sketch, now)


def _by_worth(nodes: Iterable[tuple[T, Kind, int]]) -> list[T]:
    """The latest seen of each kind first, so that one pool's churn cannot push another out."""
    turns: Counter[Kind] = Counter()
    ranked = []
    for node, kind, _ in sorted(nodes, key=lambda each: -each[2]):
        turns[kind] += 1
        ranked.append(((turns[kind], not kind.offers), node))
    return [node for _, node in sorted(ranked, key=lambda each: each[0])]


def _telling(kind: Kind) -> bool:
    offers = kind.offers
    return bool(offers) and not kind.blank and all(o.model(c) for o in offers for c in o.cards)


def _common(name: str, labels: dict[str, str]) -> dict[str, str]:
    own = (keys.HOSTNAME, keys.TIMESTAMP)
    return {key: value for key, value in labels.items() if key not in own and value != name}


def _likeness(name: str, labels: dict[str, str], kind: Kind) -> int:
    return hash((frozenset(_common(name, labels).items()), kind.offers, kind.taints))


def _outline(node: Node, machine: Machine) -> Node:
    """Thousands may be kept, so it shares what it can with the machine and with its like."""
    meta, status = node.metadata, node.status
    capacity, allocatable = (
        _shared(tuple(d.items())) for d in (status.capacity, status.allocatable)
    )
    annotations = _shared(cards.notes(meta.annotations))
    return Node(
        Metadata(machine.name, labels=machine.labels, annotations=annotations),
        NodeSpec(node.spec.taints),
        NodeStatus(capacity, allocatable),
    )


@cached(256)
def _shared(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return dict(items)


def _named(node: Node, name: str) -> Node:
    """Under another name, and without the labels that were its own."""
    meta = node.metadata
    return replace(node, metadata=replace(meta, name=name, labels=_common(meta.name, meta.labels)))
