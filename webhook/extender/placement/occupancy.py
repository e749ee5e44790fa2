"""What each node holds now: the ledger's bound pods, and those that are about to be bound.

A scheduler goes on to its next pod before the last is bound, and never says which node it chose.
So a pod counts on the node that we ranked first until the watch shows where it went.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from webhook.extender.placement import facts
from webhook.extender.placement.facts import Footprint, IncomingPod, NodeUsage
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State

ASSUMED_SECONDS = 5.0
# How long a pod that we placed is estimated, and not yet taken to show in a node's average.
UNMEASURED_SECONDS = 300.0
MOST_ASSUMED = 1024
MOST_UNMEASURED = 4096


class _Assumed(NamedTuple):
    pod: IncomingPod
    node: str
    at: float
    # The ledger had the pod, so if it does not now, the pod is gone.
    known: bool


class _Counted(NamedTuple):
    node: NodeInfo
    described: tuple[object, object]
    pods: tuple[PodInfo, ...]
    usage: NodeUsage


class Occupancy:
    def __init__(self, state: State) -> None:
        self._state = state
        self._counted: dict[str, _Counted] = {}
        self._assumed: dict[str, _Assumed] = {}
        self._bound: deque[_Assumed] = deque(maxlen=MOST_UNMEASURED)

    def assume(self, pod: IncomingPod, node: str, now: float) -> None:
        if pod.uid and len(self._assumed) < MOST_ASSUMED:
            known = pod.uid in self._state.pods.by_uid
            self._assumed[pod.uid] = _Assumed(pod, node, now, known)

    def settle(self, now: float, retried: str = "") -> None:
        """Stop assuming pods that are bound, gone or timed out, and the one being retried."""
        pods, by_name = self._state.pods.by_uid, self._state.cluster.nodes.by_name
        self._assumed.pop(retried, None)
        for uid, assumed in list(self._assumed.items()):
            pod = pods.get(uid)
            if pod and pod.node:
                self._bound.append(assumed._replace(node=pod.node))
            elif (pod or not assumed.known) and now - assumed.at < ASSUMED_SECONDS:
                continue
            del self._assumed[uid]
        while self._bound and now - self._bound[0].at >= UNMEASURED_SECONDS:
            self._bound.popleft()
        if len(self._counted) > len(by_name):
            self._counted = {n: each for n, each in self._counted.items() if n in by_name}

    def nodes(self, names: Iterable[str]) -> dict[str, NodeUsage]:
        """The usage of each known node. A node's pods are added up only when they change."""
        cluster, on_node = self._state.cluster, self._state.pods.on_node
        by_name, found = cluster.nodes.by_name, {}
        for name in names:
            node = by_name.get(name)
            if node is None:
                continue
            now = node, (node.flavor, node.others), tuple(on_node(cluster, name))
            counted = self._counted.get(name)
            if counted is None or counted[:3] != now:
                counted = self._counted[name] = _Counted(*now, facts.usage(node, now[2]))
            found[name] = counted.usage
        for assumed in self._assumed.values():
            if assumed.node in found:
                found[assumed.node] = found[assumed.node].plus([assumed.pod.request])
        return found

    def unmeasured(self) -> dict[str, list[Footprint]]:
        """The pods that we placed lately, by node."""
        pods = self._state.pods.by_uid
        alive = [each for each in self._bound if each.pod.uid in pods]
        found: dict[str, list[Footprint]] = {}
        for each in (*alive, *self._assumed.values()):
            found.setdefault(each.node, []).append(each.pod.footprint)
        return found
