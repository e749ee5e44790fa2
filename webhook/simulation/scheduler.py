"""A simple scheduler: of the nodes that take a pod, the most preferred, and of those the fullest.

Pods without room wait, by priority and then in the order in which they came. None blocks another,
and none preempts. Thousands may wait, so those that need the same are tried as one.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from sortedcontainers import SortedKeyList

from webhook.policy.model.claims import AllocatedDevice
from webhook.policy.model.objects import Preference
from webhook.policy.model.requests import Amounts
from webhook.policy.nodes.matching import select
from webhook.policy.nodes.shapes import shape_now
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import NodeConstraints, PodRequest
from webhook.policy.state import State
from webhook.simulation.devices import Devices, Need

_Rank = tuple[int, int]


class Binding(NamedTuple):
    uid: str
    node: str
    # For its resource claim, if it has one.
    allocated: tuple[AllocatedDevice, ...] = ()


class _Gpus(NamedTuple):
    """The GPUs that a pod waits for."""

    counted: Amounts
    # The nodes that it may use, by what it needs of the devices there.
    nodes: tuple[tuple[Need | None, int], ...]


@dataclass(eq=False, slots=True)
class _Line:
    """The pods of one request. If the first has no room, none has."""

    request: PodRequest
    gpus: _Gpus
    demand: Amounts
    # Each pod's number in the order of arrival, and its preferences, by uid.
    pods: OrderedDict[str, tuple[int, Sequence[Preference]]] = field(default_factory=OrderedDict)

    @property
    def rank(self) -> _Rank:
        return -self.request.priority, next(iter(self.pods.values()))[0]


class Scheduler:
    def __init__(self, state: State) -> None:
        self._nodes, self._free = state.cluster.nodes, state.room(state.cluster).free
        self._devices = Devices(state)
        self._lines: dict[PodRequest, _Line] = {}
        self._line_of: dict[str, _Line] = {}
        self._by_gpus: dict[_Gpus, SortedKeyList[_Line, _Rank]] = {}
        self._numbers = count()
        # The nodes that pods have left since the waiting ones were last tried.
        self._freed = 0

    def schedule(self, pod: PodInfo, preferences: Sequence[Preference]) -> Binding | None:
        """The node for a new pod, which the caller must bind it to. Without one, it waits."""
        line = self._lines.get(pod.as_scheduled) or self._new_line(pod.as_scheduled)
        if not line.pods and (holding := self._holding(line, self._nodes.all)):
            return self._choose(pod.uid, line, self._most_preferred(holding, preferences))
        line.pods[pod.uid] = next(self._numbers), preferences
        self._line_of[pod.uid] = line
        if len(line.pods) == 1:
            self._add(line)
        return None

    def remove(self, pod: PodInfo) -> None:
        """Call `retry` before the next `schedule`."""
        if pod.node:
            self._freed |= 1 << self._nodes.by_name[pod.node].slot
            self._devices.give_back(pod.uid)
        elif pod.uid in self._line_of:
            self._leave(pod.uid)

    def retry(self) -> Iterator[Binding]:
        """The waiting pods that have room now. Bind each before taking the next."""
        freed, self._freed = self._freed, 0
        wanted = list(self._by_gpus) if freed else []
        while lines := [line for gpus in wanted if (line := self._first_with_room(gpus, freed))]:
            line, wanted = min(lines, key=attrgetter("rank")), [each.gpus for each in lines]
            uid, (_, preferences) = next(iter(line.pods.items()))
            self._leave(uid)
            among = self._most_preferred(self._holding(line, freed), preferences)
            yield self._choose(uid, line, among)

    def could_ever_run(self, uid: str) -> bool:
        """Whether some node would take a waiting pod, were it empty."""
        return bool(self._line_of[uid].gpus.nodes)

    def _new_line(self, request: PodRequest) -> _Line:
        demand, usable = shape_now(self._nodes, request)
        nodes: dict[Need | None, int] = {}
        for flavor, members in self._nodes.flavors.items():
            if bits := usable & members.bits:
                for need in self._devices.needs(request.gpus, flavor):
                    nodes[need] = nodes.get(need, 0) | bits
        return _Line(request, _Gpus(request.gpus.demand(), tuple(nodes.items())), demand)

    def _add(self, line: _Line) -> None:
        self._lines[line.request] = line
        self._by_gpus.setdefault(line.gpus, SortedKeyList(key=attrgetter("rank"))).add(line)

    def _leave(self, uid: str) -> None:
        """The rank of its line may change, so the line is taken out first."""
        line = self._line_of.pop(uid)
        alike = self._by_gpus[line.gpus]
        alike.remove(line)
        del line.pods[uid]
        if line.pods:
            alike.add(line)
            return
        del self._lines[line.request]
        if not alike:
            del self._by_gpus[line.gpus]

    def _first_with_room(self, gpus: _Gpus, among: int) -> _Line | None:
        lines = self._by_gpus.get(gpus, ()) if (among := self._with_gpus(gpus, among)) else ()
        return next((line for line in lines if self._free.holding(line.demand, among)), None)

    def _holding(self, line: _Line, among: int) -> int:
        return self._free.holding(line.demand, self._with_gpus(line.gpus, among))

    def _with_gpus(self, gpus: _Gpus, among: int) -> int:
        found = 0
        for need, nodes in gpus.nodes:
            found |= self._devices.holding(need, nodes & among)
        return self._free.holding(gpus.counted, found)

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

    def _choose(self, uid: str, line: _Line, among: int) -> Binding:
        """The fullest of these nodes, and the pod's devices there."""
        if any(need for need, _ in line.gpus.nodes):
            node = self._nodes.at(self._devices.fullest(among))
        else:
            node = self._nodes.at(next(self._free.fullest_first(line.demand[0][0], among)))
        for need, nodes in line.gpus.nodes:
            if need and self._devices.holding(need, nodes & 1 << node.slot):
                return Binding(uid, node.name, self._devices.take(uid, node, need))
        return Binding(uid, node.name)
