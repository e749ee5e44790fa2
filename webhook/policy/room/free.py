"""What a cluster's nodes have free, as running totals. The state changes them, by `update`."""

from math import inf
from typing import NamedTuple

from webhook.policy.cluster import ClusterState
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.shapes import demand_of
from webhook.policy.pods import PodIndex
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room.expected import Expected
from webhook.policy.room.gpus import GpusLeft
from webhook.policy.room.unbound import Unbound

# For how many priorities at a time the room is kept that preemption would make.
MAX_PRIORITIES = 4


class Revisions(NamedTuple):
    """Each rises with a change that may let a waiting gang go."""

    # A node has come, gone or changed, or a DaemonSet's pod or an autoscaler has.
    nodes: int = 0
    # A pod has left its node, or no longer waits for one.
    pods: int = 0


class Room:
    def __init__(self, cluster: ClusterState, pods: PodIndex) -> None:
        self.nodes = cluster.nodes
        self.free = NodeAmounts()
        # What would be free if only the DaemonSets ran.
        self.idle = NodeAmounts()
        self.unbound = Unbound()
        self.expected = Expected(self.nodes, self.free)
        self.gpus = GpusLeft(cluster, pods)
        self.revisions = Revisions()
        self._cluster, self._pods = cluster, pods
        # Priority -> what is free once the pods below that priority are gone.
        self._above: dict[float, NodeAmounts] = {-inf: self.free, inf: self.idle}
        self._bound_by_priority: dict[int, int] = {}

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.gpus.update(old, new)
        if old and new and old.node and _use(old) == _use(new):
            return
        if new and not old:
            self.expected.arrived(new)
        for pod, sign in (old, -1), (new, 1):
            if pod is None:
                continue
            if pod.node or pod.assumed_node:
                self._count_bound(pod, sign)
            else:
                self.unbound.count(pod, sign)
                self.expected.count(pod, sign)
        if old and (old.node or old.assumed_node or Unbound.counts(old)):
            self.revisions = Revisions(self.revisions.nodes, self.revisions.pods + 1)

    def nodes_changed(self) -> None:
        self.revisions = Revisions(self.revisions.nodes + 1, self.revisions.pods)

    def recount(self, name: str) -> None:
        """Call this when a node is new, or has changed its resources or its state."""
        node, pods = self.nodes.by_name[name], self._pods.on_node(self._cluster, name)
        for priority, amounts in self._above.items():
            amounts.put(node.slot, node.allocatable())
            for pod in pods:
                if _stays(pod, priority):
                    amounts.add(node.slot, demand_of(pod.request), -1)
        self.nodes_changed()

    def after_preemption(self, request: PodRequest) -> NodeAmounts:
        """What would be free if such a pod preempted all that it may."""
        priority = request.priority
        if not request.preempts or priority <= min(self._bound_by_priority, default=priority):
            return self.free
        if priority not in self._above:
            if len(self._above) == MAX_PRIORITIES + 2:
                del self._above[list(self._above)[2]]
            self._above[priority] = self._count_above(priority)
        return self._above[priority]

    def _count_above(self, priority: int) -> NodeAmounts:
        """It starts from the end that leaves fewer pods to add up."""
        counts = self._bound_by_priority
        below = sum(pods for each, pods in counts.items() if each < priority)
        few_below = 2 * below < sum(counts.values())
        amounts = (self.free if few_below else self.idle).copy()
        for pod in self._pods.by_uid.values():
            if (pod.request.priority < priority) == few_below and not pod.never_held:
                node = self.nodes.by_name.get(pod.node or pod.assumed_node)
                if node and pod.account.cluster is self._cluster:
                    amounts.add(node.slot, demand_of(pod.request), 1 if few_below else -1)
        return amounts

    def _count_bound(self, pod: PodInfo, sign: int) -> None:
        if not pod.never_held:
            add(self._bound_by_priority, pod.request.priority, sign)
        if node := self.nodes.by_name.get(pod.node or pod.assumed_node):
            demand = demand_of(pod.request)
            for priority, amounts in self._above.items():
                if _stays(pod, priority):
                    amounts.add(node.slot, demand, -sign)
            if pod.never_held:
                self.nodes_changed()


def _use(pod: PodInfo) -> tuple[object, ...]:
    return pod.node, pod.request, pod.never_held


def _stays(pod: PodInfo, priority: float) -> bool:
    """A DaemonSet's pod that is preempted comes back at once."""
    return pod.never_held or pod.request.priority >= priority
