"""The GPUs that are left on a cluster's nodes, as caps count them. This is the room of `all`."""

from functools import cache

from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import QuotaResource
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import Amounts, Requests
from webhook.policy.nodes.assignments import whole_node
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.pods import PodIndex
from webhook.policy.quota.charge import amount_of, most_of
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.room.unbound import Unbound


class GpusLeft:
    """A resource is counted from the first question about it, so other clusters pay nothing."""

    def __init__(self, cluster: ClusterState, pods: PodIndex) -> None:
        self._cluster, self._pods = cluster, pods
        self._on_node: dict[QuotaResource, dict[str, Number]] = {}
        self._totals: dict[QuotaResource, Number] = {}
        self._changed: set[str] = set()
        # The pods that the scheduler is about to bind.
        self._coming: dict[Feasible, int] = {}

    def left(self, resource: QuotaResource) -> Number:
        """On the nodes that take pods now, once the released pods are bound."""
        if self._changed:
            for each in self._totals:
                self._recount(each, self._changed)
            self._changed = set()
        if resource not in self._totals:
            self._on_node[resource], self._totals[resource] = {}, 0
            self._recount(resource, set(self._cluster.nodes.by_name))
        coming = sum(most_of(resource, where) * pods for where, pods in self._coming.items())
        return self._totals[resource] - coming

    def node_changed(self, name: str) -> None:
        if self._totals:
            self._changed.add(name)

    def update(self, old: PodInfo | None, new: PodInfo | None) -> None:
        for pod, sign in (old, -1), (new, 1):
            if pod is None or not pod.request.gpus:
                continue
            if node := pod.node or pod.assumed_node:
                self.node_changed(node)
            elif Unbound.counts(pod) and not pod.stalled:
                add(self._coming, pod.feasible, sign)

    def _recount(self, resource: QuotaResource, names: set[str]) -> None:
        @cache
        def supply(flavor: Flavor, allocatable: Amounts) -> Number:
            return amount_of(resource, Requests(), whole_node(flavor, allocatable))

        on_node = self._on_node[resource]
        for name in names:
            self._totals[resource] -= on_node.pop(name, 0)
            node = self._cluster.nodes.by_name.get(name)
            if node and node.schedulable and (left := supply(node.flavor, node.others)):
                pods = self._pods.on_node(self._cluster, name)
                left -= sum(most_of(resource, pod.feasible) for pod in pods if pod.request.gpus)
                on_node[name] = max(0, left)
                self._totals[resource] += on_node[name]
