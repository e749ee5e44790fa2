"""The caps, nodes and disruption budgets as they will be, once the evicted pods are gone."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import islice

from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.turns import Landing
from webhook.policy.nodes import shapes
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.shapes import Shape
from webhook.policy.quota.podinfo import CHARGED, PodInfo
from webhook.policy.reclaim.victims import Choice, Obstacles, Victim, cost
from webhook.policy.room import certainty, packing
from webhook.policy.room.placement import MAX_RIVALS
from webhook.policy.state import State

# How many pods of each shape need a place.
Members = Mapping[Shape, int]


class Trial:
    def __init__(self, state: State, obstacles: Obstacles, leaving: Iterable[PodInfo]) -> None:
        self.usage = state.ledger.snapshot()
        self._taken: set[str] = set()
        self._state, self._obstacles = state, obstacles
        self._disrupted: Counter[Hashable] = Counter()
        self._free: dict[ClusterState, NodeAmounts] = {}
        self._rivals: dict[ClusterState, Counter[Shape]] = {}
        self._leaving = list(leaving)
        for pod in self._leaving:
            if pod.phase in CHARGED:
                self.usage.charge(pod, -1)

    def free(self, cluster: ClusterState) -> NodeAmounts:
        """Without the room that released pods are about to take."""
        if cluster not in self._free:
            room = self._state.room(cluster)
            self._free[cluster] = free = room.free.copy()
            self._rivals[cluster] = rivals = Counter[Shape]()
            for request, count in room.unbound.stalled.items():
                shape = shapes.shape_now(room.nodes, request)
                # One that has room and stays unbound lacks something else.
                rivals[shape] += 0 if free.holding(*shape) else count
            for pod in self._leaving:
                if pod.account.cluster is cluster and pod.node:
                    self._count_on_nodes(pod, -1)
            for request, count in room.unbound.released.items():
                shape = shapes.shape_now(room.nodes, request)
                rivals[shape] += count - len(occupy(free, {shape: count}))
        return self._free[cluster]

    def rivals(self, cluster: ClusterState) -> Counter[Shape]:
        """The released pods that have no room. The scheduler tries them as soon as a pod ends."""
        self.free(cluster)
        return Counter(dict(islice((+self._rivals[cluster]).items(), MAX_RIVALS)))

    def has_room(self, cluster: ClusterState, members: Members) -> bool:
        free = self.free(cluster)
        if not fits(free, members):
            return False
        rivals = self.rivals(cluster)
        beside = ((shape, rivals + Counter({shape: count})) for shape, count in members.items())
        # Rivals count only where they have room: nobody is evicted because a pod might end.
        return not rivals or all(certainty.is_sure(free, free, *each) for each in beside)

    def _count(self, pod: PodInfo, sign: int) -> None:
        self.usage.charge(pod, sign)
        self._count_on_nodes(pod, sign)

    def _count_on_nodes(self, pod: PodInfo, sign: int) -> None:
        cluster = pod.account.cluster
        free = self.free(cluster)
        if not pod.node:
            self._rivals[cluster][shapes.shape_now(cluster.nodes, pod.request)] += sign
        elif node := cluster.nodes.by_name.get(pod.node):
            free.add(node.slot, shapes.demand_of(pod.request), -sign)

    def _budgets(self, victim: Victim) -> Counter[Hashable]:
        """The API server evicts a pod that has not started, whatever its budget allows."""
        found = (self._obstacles.budget_of.get(pod.uid) for pod in victim.pods if pod.node)
        return Counter(filter(None, found))

    def allows(self, victim: Victim) -> bool:
        if victim.pods[0].uid in self._taken:
            return False
        asked = self._budgets(victim).items() if self._obstacles.budget_of else ()
        allowed = self._obstacles.allowed
        return all(self._disrupted[budget] + pods <= allowed[budget] for budget, pods in asked)

    def take(self, victim: Victim) -> None:
        self._taken.add(victim.pods[0].uid)
        self._disrupted.update(self._budgets(victim))
        for pod in victim.pods:
            self._count(pod, -1)

    def put_back(self, victim: Victim) -> None:
        self._taken.remove(victim.pods[0].uid)
        self._disrupted.subtract(self._budgets(victim))
        for pod in victim.pods:
            self._count(pod, 1)

    def take_until(self, done: Callable[[], bool], order: Iterable[Victim]) -> Choice:
        taken: Choice = []
        for victim in () if done() else order:
            self.take(victim)
            taken.append(victim)
            if done():
                break
        return taken

    def needed(self, taken: Choice, done: Callable[[], bool]) -> Choice | None:
        """Those of the victims that are needed, if they are enough. All are put back."""
        enough, kept = done(), []
        for victim in sorted(taken, key=lambda each: cost([each]), reverse=True):
            self.put_back(victim)
            if enough and not done():
                self.take(victim)
                kept.append(victim)
        for victim in kept:
            self.put_back(victim)
        return kept if enough else None


def members_by_domain(state: State, batch: Sequence[PodInfo], landing: Landing) -> list[Members]:
    """The places that a batch needs, for each value of its topology label that it may take."""
    head, members = batch[0], Counter[Shape]()
    cluster, nodes = head.account.cluster, head.account.cluster.nodes
    of_flavors = sum(nodes.flavors[each].bits for each in landing.flavors if each in nodes.flavors)
    for request, count in Counter(pod.request for pod in batch).items():
        if not cluster.can_add_nodes(request, state.config):
            demand, usable = shapes.shape_now(nodes, request)
            members[Shape(demand, usable & of_flavors or usable)] += count
    gang, topology = state.gangs.counting(head.uid), head.gang.topology if head.gang else ""
    if not (gang and topology and members):
        return [members]
    domains = nodes.by_value(topology)
    return [
        Counter(s._replace(nodes=s.nodes & domains.get(value, 0)) for s in members.elements())
        for value in ([gang.domain] if gang.domain else sorted(domains))
    ]


def fits(free: NodeAmounts, members: Members) -> bool:
    if shapes.shortfall(members, lambda s, enough: free.places(s.demand, s.nodes, enough)):
        return False
    return len(members) < 2 or packing.pack(free, members) is not None


def occupy(free: NodeAmounts, members: Members) -> list[tuple[int, Shape]]:
    """Put each pod that has room on the fullest node, and say where."""
    placed = []
    for shape, count in members.items():
        for _ in range(count):
            if not (holding := free.holding(shape.demand, shape.nodes)):
                break
            slot = next(free.fullest_first(shape.demand[0][0], holding))
            free.add(slot, shape.demand, -1)
            placed.append((slot, shape))
    return placed
