"""The victims that clear nodes for a claimant's pods, one pod at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from webhook.policy.cluster import ClusterState
from webhook.policy.nodes.shapes import Shape, demand_of
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.trial import Members, Trial, occupy
from webhook.policy.reclaim.victims import Choice, Victim, cost

# These bound the work: how many nodes are tried, and how many that can be cleared are compared.
MAX_NODES, NODES_COMPARED = 256, 32


class Clearing:
    def __init__(
        self,
        trial: Trial,
        cluster: ClusterState,
        candidates: Sequence[Victim],
        may_evict: Callable[[Victim], bool],
    ) -> None:
        self._trial, self._free, self._may_evict = trial, trial.free(cluster), may_evict
        self._nodes = cluster.nodes
        found: dict[str, list[Victim]] = {}
        for victim in candidates:
            if victim.pods[0].account.cluster is cluster:
                for name in dict.fromkeys(pod.node for pod in victim.pods):
                    found.setdefault(name, []).append(victim)
        known = cluster.nodes.by_name
        names = sorted(filter(known.__contains__, found), key=lambda name: len(found[name]))
        # By slot. The nodes with the fewest victims come first, and then the most preferred.
        self._on_node = {known[name].slot: found[name] for name in names}

    def take_for(self, members: Members) -> Choice | None:
        """Take victims until each member has a place, the largest first. They stay taken."""
        taken, placed = [], []
        largest = sorted(members, key=lambda s: s.demand[0][1] * bool(s.accelerators), reverse=True)
        for shape in largest:
            choices = self._choices(shape, MAX_NODES + members[shape])
            # Each further member of a gang adds one node to those that are compared.
            compared: dict[int, Choice] = {}
            for _ in range(members[shape]):
                if not self._free.holding(shape.demand, shape.nodes):
                    compared.update(islice(choices, 1 if compared else NODES_COMPARED))
                    taken += self._take_cheapest(shape, compared)
                placed += occupy(self._free, {shape: 1})
        for slot, shape in placed:
            self._free.add(slot, shape.demand, 1)
        if len(placed) == sum(members.values()):
            return taken
        for victim in taken:
            self._trial.put_back(victim)
        return None

    def _choices(self, shape: Shape, tries: int) -> Iterator[tuple[int, Choice]]:
        usable = (slot for slot in self._on_node if shape.nodes >> slot & 1)
        for slot in islice((each for each in usable if self._could_hold(each, shape)), tries):
            if choice := self._clear(slot, shape):
                yield slot, choice

    def _take_cheapest(self, shape: Shape, compared: dict[int, Choice]) -> Choice:
        """A node's choice is made anew, since other victims may have been taken meanwhile."""
        for slot in sorted(compared, key=lambda each: cost(compared[each])):
            if choice := self._clear(slot, shape):
                for victim in choice:
                    self._trial.take(victim)
                return choice
            del compared[slot]
        return []

    def _could_hold(self, slot: int, shape: Shape) -> bool:
        """A quick test: whether the node would have the GPUs with all of its victims gone."""
        (main, needed), name = shape.demand[0], self._nodes.at(slot).name
        pods = (pod for victim in self._on_node[slot] for pod in victim.pods if pod.node == name)
        return self._free.on(slot, main) + sum(_asks(pod, main) for pod in pods) >= needed

    def _clear(self, slot: int, shape: Shape) -> Choice | None:
        """The better of two choices: by preference, and by size."""

        def has_room() -> bool:
            return bool(self._free.holding(shape.demand, 1 << slot))

        def size(victim: Victim) -> tuple[int, int]:
            return len(victim.pods), -_asks(victim.pods[0], shape.demand[0][0])

        there, trial = self._on_node[slot], self._trial
        orders = [there] if (largest := sorted(there, key=size)) == there else [there, largest]
        choices = (
            trial.needed(trial.take_until(has_room, filter(self._may_evict, order)), has_room)
            for order in orders
        )
        return min(filter(None, choices), key=cost, default=None)


def _asks(pod: PodInfo, resource: str) -> int:
    return dict(demand_of(pod.request)).get(resource, 0)
