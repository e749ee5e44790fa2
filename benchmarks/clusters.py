"""Seeded clusters: nodes, ten running pods on each, and 200 capped queues."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from random import Random
from typing import NamedTuple

import msgspec

from benchmarks import hardware, pods
from benchmarks.hardware import Node
from benchmarks.pods import Ask
from gpugate.demo.api import Object
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config
from webhook.policy.state import State

PODS_PER_NODE = 10
QUEUES = tuple(f"team-{i:03}" for i in range(200))
FULL, ROOMY = QUEUES[:10], QUEUES[10:]
# Far more than the admissions of two seconds reserve, so that speed cannot change a verdict.
ROOM_GPUS = 5000
CONFIG = {"priorityClasses": True}
RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "nvidia"},
    "handler": "nvidia",
}


class Resident(NamedTuple):
    """A running pod."""

    name: str
    uid: str
    queue: str
    node: Node
    ask: Ask

    def manifest(self) -> Object:
        pod = pods.bare(self.ask, self.queue, self.name)
        pod["metadata"]["uid"] = self.uid
        return pod | {"status": {"phase": "Running"}}


# A cap is named "gpus", "cpu" (in thousandths), "memory" (in MiB), or by a GPU type.
Amounts = dict[str, Fraction | int]


@dataclass(frozen=True)
class Cluster:
    nodes: list[Node]
    residents: list[Resident]
    caps: dict[str, dict[str, int]]

    def namespaces(self) -> Iterator[Object]:
        for name, caps in self.caps.items():
            notes = {"gpugate.io/max-gpus": str(caps["gpus"])}
            if types := [f"{key}={limit}" for key, limit in caps.items() if key.isupper()]:
                notes["gpugate.io/max-accelerators"] = ", ".join(types)
            if "cpu" in caps:
                notes["gpugate.io/max-resources"] = f"cpu={caps['cpu']}m, memory={caps['memory']}Mi"
            metadata = {"name": name, "annotations": notes}
            yield {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    def objects(self, *, with_pods: bool = True) -> Iterator[Object]:
        yield RUNTIME_CLASS
        yield from self.namespaces()
        yield from map(hardware.manifest, self.nodes)
        if with_pods:
            yield from (resident.manifest() for resident in self.residents)

    def encoded(self, *, with_pods: bool = True) -> list[tuple[str, bytes]]:
        """The kind and the JSON of each object."""
        return [(o["kind"], msgspec.json.encode(o)) for o in self.objects(with_pods=with_pods)]

    def store(self, *, with_pods: bool = True) -> Store:
        return store_of(self.encoded(with_pods=with_pods))


def store_of(objects: list[tuple[str, bytes]], **config: str) -> Store:
    """The state that a webhook would hold."""
    store = Store(State(msgspec.convert(CONFIG | config, Config)), Clock())
    known = sources.RUNTIME_CLASSES, sources.NAMESPACES, sources.NODES, sources.PODS
    by_kind = {source.kind: source for source in (*known, *sources.DRA)}
    for kind, data in objects:
        store.put(by_kind[kind], msgspec.json.decode(data, type=by_kind[kind].type))
    store.tick()
    return store


def uid(random: Random) -> str:
    return str(uuid.UUID(int=random.getrandbits(128), version=4))


def charge(ask: Ask, node: Node) -> Amounts:
    """What a plain request costs on a node."""
    amounts: Amounts = {"cpu": ask.millicpus, "memory": ask.mib}
    for offer in node.model.offers:
        if ask.units and offer.resource == ask.resource:
            amounts["gpus"] = amounts[node.model.type] = ask.units * offer.charge
    return amounts


def usage(residents: list[Resident]) -> dict[str, Amounts]:
    totals = {queue: Counter() for queue in QUEUES}
    for resident in residents:
        totals[resident.queue].update(charge(resident.ask, resident.node))
    return totals


def _asks(node: Node, random: Random) -> Iterator[Ask]:
    """Up to seven pods share three quarters of the GPUs; the others have none."""
    free = {offer.resource: offer.units * 3 // 4 for offer in node.model.offers}
    for slot in range(PODS_PER_NODE):
        millicpus = random.choice((100, 250, 500, 750, 1000, 1500, 2000, 3000))
        mib = random.choice((256, 512, 1024, 2048, 3072, 4096, 6144, 8192))
        ask = Ask(millicpus, mib, node=node.name)
        if slot < 7 and (left := [resource for resource, units in free.items() if units]):
            resource = random.choice(left)
            whole = node.model.replicas == 1 and not node.model.partitions
            units = min(free[resource], random.choice((1, 1, 2, 4)) if whole else 1)
            free[resource] -= units
            ask = ask._replace(units=units, resource=resource)
        yield ask


@cache
def generate(size: int, seed: int = 0) -> Cluster:
    random = Random(seed)
    nodes = hardware.nodes(size, random)
    # Even in the smallest cluster, each full queue must hold a GPU.
    unserved = list(FULL)
    residents = []
    for node in nodes:
        for ask in _asks(node, random):
            first = unserved and charge(ask, node).get("gpus", 0) >= 1
            queue = unserved.pop() if first else random.choice(QUEUES)
            name = f"worker-{len(residents):07}"
            residents.append(Resident(name, uid(random), queue, node, ask))
    caps = {}
    for i, (queue, used) in enumerate(usage(residents).items()):
        room = 0 if queue in FULL else ROOM_GPUS
        caps[queue] = {"gpus": int(used["gpus"]) + room}
        if queue in FULL:
            caps[queue]["H100"] = 4
        elif i % 3 == 0:
            caps[queue] |= {key: int(used[key]) + room for key in ("H100", "A100")}
        if queue in ROOMY and i % 4 == 0:
            caps[queue]["cpu"] = used["cpu"] + room * 32_000
            caps[queue]["memory"] = used["memory"] + room * 2**17
    return Cluster(nodes, residents, caps)
