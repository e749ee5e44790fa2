"""The real store and ledger of one replica, fed from the model's logs."""

import json
from functools import cache
from math import inf

import msgspec

from tests.e2e import build
from tests.webhook.release import model
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model import objects
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Metadata
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.quota.settings import QueueObject
from webhook.policy.state import State

_KINDS = {model.T4: "t4", model.L4: "l4", model.A10G: "a10g"}


@cache
def _node(node: model.Node) -> objects.Node:
    made = build.node(node.name, _KINDS[node.product], labels=node.labels)
    return msgspec.convert(made, objects.Node)


def _queue(queue: model.Queue) -> QueueObject:
    settings = {"scheduling": "strict_fifo" if queue.strict else "greedy_capacity"}
    settings |= {"namespaces": "*"} if queue.name == model.PARENT else {"parent": model.PARENT}
    settings |= {"priority": queue.priority}
    settings |= {"max-gpus": str(queue.gpus)} if queue.gpus < inf else {}
    settings |= {"max-accelerators": f"L4={queue.l4}"} if queue.l4 < inf else {}
    annotations = {f"gpugate.io/{key}": text for key, text in settings.items()}
    if queue.g1 < inf:
        limits = {"g1": {build.GPU: str(queue.g1)}}
        annotations["volcano.sh/nodegroup-resource-limits"] = json.dumps(limits)
    return QueueObject(Metadata(queue.name, annotations=annotations))


@cache
def _spec(gpus: int, terms: model.Terms, gates: tuple[str, ...], node: str) -> objects.PodSpec:
    required = [objects.Term(tuple(objects.Requirement(*each) for each in term)) for term in terms]
    amounts = {build.GPU: str(gpus)}
    return objects.PodSpec(
        (objects.Container("main", objects.Resources(amounts, amounts)),),
        node_name=node,
        affinity=objects.Affinity(objects.NodeAffinity(objects.NodeSelector(tuple(required)))),
        scheduling_gates=tuple(map(objects.Named, gates)),
    )


def _pod(pod: model.Pod) -> objects.Pod:
    gates = (build.GATE,) * pod.gated + ("example.com/other",) * pod.other_gate
    meta = Metadata(
        f"pod-{pod.number:04}",
        namespace=pod.team,
        uid=str(pod.number),
        resource_version=str(pod.version),
        creation_timestamp=f"2030-01-01T00:00:{pod.number // 3:02}Z",
        deletion_timestamp="2031-01-01T00:00:00Z" if pod.deleting else None,
        labels={"gpugate.io/gang": pod.gang[0]} if pod.gang else {},
        annotations={"gpugate.io/gang-size": str(pod.gang[1])} if pod.gang else {},
    )
    return objects.Pod(meta, _spec(pod.gpus, pod.terms, gates, pod.node.name if pod.node else ""))


def steering(entry: PodInfo) -> model.Terms:
    terms = entry.steered.constraints.terms
    assert not any(term.match_fields for term in terms)
    return tuple(tuple((r.key, r.operator, r.values) for r in t.match_expressions) for t in terms)


class Replica:
    def __init__(self, server: model.Server) -> None:
        self.server = server
        self.store = Store(State(Config()), Clock())
        self.cluster, self.ledger = self.store.cluster, self.store.state.ledger
        self.at = dict.fromkeys(server.logs, 0)
        self.seen: dict[str, dict] = {kind: {} for kind in server.logs}

    def start(self, now: float) -> "Replica":
        """Reading the nodes' whole log stands for recalling the kinds that are gone."""
        self.read("nodes", now)
        self.read("queues", now)
        self.relist(now)
        return self

    def read(self, kind: str, now: float, count: int = 10**6) -> None:
        for key, obj in self.server.logs[kind][self.at[kind] :][:count]:
            self.at[kind] += 1
            self._take(kind, key, obj, now)

    def relist(self, now: float) -> None:
        self.store.epoch += 1
        self.at["pods"], self.seen["pods"] = len(self.server.logs["pods"]), {}
        for number, pod in self.server.pods.items():
            self._take("pods", number, pod, now)
        self.store.drop_unlisted_pods()

    def admit(self, pod: model.Pod, now: float) -> None:
        self.ledger.reserve(self.ledger.draft(self.cluster, _pod(pod), now))

    def _take(self, kind: str, key, obj, now: float) -> None:
        if obj is None:
            del self.seen[kind][key]
            source = sources.PODS if kind == "pods" else sources.NODES
            self.store.delete(source, Metadata(str(key), uid=str(key)))
            return
        self.seen[kind][key] = obj
        if kind == "pods":
            self.ledger.observe(self.cluster, _pod(obj), now, self.store.epoch)
        elif kind == "nodes":
            self.store.put(sources.NODES, _node(obj))
        else:
            self.store.put(sources.NAMESPACES, _queue(obj))

    def totals(self) -> dict:
        self.ledger.refresh(self.cluster)
        found = {}
        for book in self.ledger.accounts.values():
            names = [cap.key for cap in book.path.caps] + [q.id for q in book.path.accounts]
            for name, tally in zip(names, book.tallies + book.depths, strict=True):
                if any(amounts := (tally.charged, tally.waiting, tally.uncertain)):
                    found[name] = amounts
        return found | {"line": sorted(entry.uid for entry in self.ledger.line.waiting)}

    def recounted(self, now: float) -> "Replica":
        """A new ledger that is told only where this one has arrived, and not how."""
        fresh = Replica(self.server)
        fresh.read("nodes", now, self.at["nodes"])
        for kind in "queues", "pods":
            for key, obj in self.seen[kind].items():
                fresh._take(kind, key, obj, now)
        for uid, entry in self.ledger.entries.items():
            if entry.state is Phase.LIFTING:
                fresh.ledger.start_lift(fresh.ledger.entries[uid], entry.steered)
        return fresh
