"""A simple scheduler: of the nodes that take a pod, the most preferred, and of those the fullest.

Pods without room wait, by priority and then in the order in which they came. None blocks another,
and none preempts.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import count

from webhook.policy.convert.modes import TARGETS
from webhook.policy.model.objects import Preference
from webhook.policy.model.requests import Amounts
from webhook.policy.nodes.assignments import Fit, assign, fit_of
from webhook.policy.nodes.matching import select
from webhook.policy.nodes.shapes import shape_now
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import NodeConstraints, PodRequest
from webhook.policy.state import State
from webhook.simulation.cards import Cards, Need, need_of


@dataclass(eq=False, slots=True)
class _Alike:
    """The pods of one request. If the first has no room, none has."""

    priority: int
    demand: Amounts
    # The nodes that they may use, by what they need of the cards there.
    nodes: dict[Need | None, int]
    # Each pod's number in the order of arrival, and its preferences, by uid.
    pods: OrderedDict[str, tuple[int, Sequence[Preference]]] = field(default_factory=OrderedDict)

    @property
    def rank(self) -> tuple[int, int]:
        return -self.priority, next(iter(self.pods.values()))[0]


class Scheduler:
    def __init__(self, state: State) -> None:
        self._nodes, self._free = state.cluster.nodes, state.room(state.cluster).free
        packs_shares = not TARGETS[state.config.mode].uses_shared_devices
        self._cards = Cards(self._nodes) if packs_shares else None
        self._waiting: dict[PodRequest, _Alike] = {}
        self._numbers = count()
        # The nodes that pods have left since the waiting ones were last tried.
        self._freed = 0

    def schedule(self, pod: PodInfo, preferences: Sequence[Preference]) -> str | None:
        """The node for a new pod, which the caller must bind it to. Without one, it waits."""
        request = pod.as_scheduled
        alike = self._waiting.get(request) or self._alike(request)
        if not alike.pods and (holding := self._holding(alike, self._nodes.all)):
            return self._choose(pod.uid, alike, holding, preferences)
        self._waiting[request] = alike
        alike.pods[pod.uid] = next(self._numbers), preferences
        return None

    def remove(self, pod: PodInfo) -> None:
        """Call `retry` before the next `schedule`."""
        if pod.node:
            self._freed |= 1 << self._nodes.by_name[pod.node].slot
            if self._cards:
                self._cards.give_back(pod.uid)
        elif alike := self._waiting.get(pod.request):
            alike.pods.pop(pod.uid, None)
            if not alike.pods:
                del self._waiting[pod.request]

    def retry(self) -> Iterator[tuple[str, str]]:
        """The uid and node of each waiting pod that has room now. Bind each before the next."""
        freed, self._freed = self._freed, 0
        if not freed:
            return
        line = [(a.rank, r, a) for r, a in self._waiting.items() if self._holding(a, freed)]
        heapify(line)
        while line:
            _, request, alike = heappop(line)
            if holding := self._holding(alike, freed):
                uid, (_, preferences) = alike.pods.popitem(last=False)
                yield uid, self._choose(uid, alike, holding, preferences)
                if alike.pods:
                    heappush(line, (alike.rank, request, alike))
                else:
                    del self._waiting[request]

    def _alike(self, request: PodRequest) -> _Alike:
        demand, usable = shape_now(self._nodes, request)
        if not self._cards:
            return _Alike(request.priority, demand, {None: usable})
        nodes: dict[Need | None, int] = {}
        for flavor, members in self._nodes.flavors.items():
            if (bits := usable & members.bits) and fit_of(flavor, request.gpus) < Fit.NEVER:
                need = need_of(request.gpus, assign(flavor, request.gpus))
                nodes[need] = nodes.get(need, 0) | bits
        return _Alike(request.priority, demand, nodes)

    def _holding(self, alike: _Alike, among: int) -> int:
        holding = 0
        for need, nodes in alike.nodes.items():
            usable = nodes & among
            holding |= self._cards.holding(need, usable) if need and self._cards else usable
        return holding and self._free.holding(alike.demand, holding)

    def _choose(
        self, uid: str, alike: _Alike, holding: int, preferences: Sequence[Preference]
    ) -> str:
        among = self._most_preferred(holding, preferences)
        if not (self._cards and any(alike.nodes)):
            return self._nodes.at(next(self._free.fullest_first(alike.demand[0][0], among))).name
        node = self._nodes.at(self._cards.fullest(among))
        for need, nodes in alike.nodes.items():
            if need and nodes >> node.slot & 1:
                self._cards.take(uid, node, need)
        return node.name

    def _most_preferred(self, among: int, preferences: Sequence[Preference]) -> int:
        """The nodes with the highest sum of weights."""
        by_score = {0: among}
        for each in preferences:
            liked = select(self._nodes, NodeConstraints(terms=(each.preference,))).sure
            before, by_score = by_score, {}
            for score, nodes in before.items():
                for total, part in (score + each.weight, nodes & liked), (score, nodes & ~liked):
                    if part:
                        by_score[total] = by_score.get(total, 0) | part
        return by_score[max(by_score)]
