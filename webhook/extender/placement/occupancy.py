"""What each node holds now: the ledger's bound pods, and those that are about to be bound.

A scheduler goes on to its next pod before the last is bound, and never says which node it chose.
So a pod counts on the node that we ranked first until the watch shows where it went.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from webhook.extender.placement import facts
from webhook.extender.placement.facts import Footprint, NodeUsage, Request
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State

ASSUMED_SECONDS = 5.0
# How long a pod that we placed is estimated, and not yet taken to show in a node's average.
UNMEASURED_SECONDS = 300.0
MOST_ASSUMED = 1024
MOST_UNMEASURED = 4096


class _Assumed(NamedTuple):
    request: Request
    node: str
    at: float
    # The ledger had the pod, so if it does not now, the pod is gone.
    known: bool


class _Counted(NamedTuple):
    node: NodeInfo
    described: tuple[object, object]
    pods: tuple[PodInfo, ...]
    room: NodeUsage


class Occupancy:
    def __init__(self, state: State) -> None:
        self._state = state
        self._counted: dict[str, _Counted] = {}
        self._assumed: dict[str, _Assumed] = {}
        self._bound: deque[_Assumed] = deque(maxlen=MOST_UNMEASURED)

    def assume(self, request: Request, node: str, now: float) -> None:
        if request.uid and len(self._assumed) < MOST_ASSUMED:
            known = request.uid in self._state.pods.by_uid
            self._assumed[request.uid] = _Assumed(request, node, now, known)

    def settle(self, now: float, retried: str = "") -> None:
        """Drop what the watch has shown, what has lapsed, and the pod that is being tried again."""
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

    def rooms(self, names: Iterable[str]) -> dict[str, NodeUsage]:
        """Those of the nodes that we know. A node's pods are added up only when they change."""
        cluster, on_node = self._state.cluster, self._state.pods.on_node
        by_name, rooms = cluster.nodes.by_name, {}
        for name in names:
            node = by_name.get(name)
            if node is None:
                continue
            now = node, (node.flavor, node.others), tuple(on_node(cluster, name))
            counted = self._counted.get(name)
            if counted is None or counted[:3] != now:
                room = facts.empty(node).plus(pod.request for pod in now[2])
                counted = self._counted[name] = _Counted(*now, room)
            rooms[name] = counted.room
        for assumed in self._assumed.values():
            if assumed.node in rooms:
                rooms[assumed.node] = rooms[assumed.node].plus([assumed.request.request])
        return rooms

    def unmeasured(self) -> dict[str, list[Footprint]]:
        """The pods that we placed lately, by node."""
        pods = self._state.pods.by_uid
        alive = [each for each in self._bound if each.request.uid in pods]
        found: dict[str, list[Footprint]] = {}
        for each in (*alive, *self._assumed.values()):
            found.setdefault(each.node, []).append(each.request.footprint)
        return found
