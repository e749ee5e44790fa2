"""The GPUs that pods without a node are going to take, for the choice of an offer.

These are pods that were just admitted, wait at the gate, or are with the scheduler. Nobody knows
where they will land, so each is taken to spread over its nodes as their free units are spread.
"""

from collections import deque
from itertools import islice

from webhook.policy.model.requests import Amounts
from webhook.policy.nodes.amounts import NodeAmounts
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.shapes import Shape
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, Phase, PodInfo

# How long a pod counts from /mutate on, if neither /validate nor the watch shows it.
PROMISE_SECONDS = 2.0
# Bounds a review's work. Pods beyond so many kinds are left out of the estimate.
MAX_KINDS = 32
_COMING = (*CHARGED, Phase.WAITING, Phase.GANG_INCOMPLETE)


class Expected:
    def __init__(self, nodes: NodeIndex, free: NodeAmounts) -> None:
        self._nodes, self._free = nodes, free
        # Resource -> where pods can land -> the thousandths that those pods ask.
        self._asked: dict[str, dict[Feasible, int]] = {}
        # Pods between the two webhooks. They have no uid yet, so they are known by their demand.
        self._promised: dict[Amounts, deque[PodInfo]] = {}

    def count(self, pod: PodInfo, sign: int) -> None:
        if pod.phase not in _COMING or pod.stalled or pod.deleted or pod.other_gates:
            return
        for resource, amount in pod.request.gpus.demand():
            asked = self._asked.setdefault(resource, {})
            add(asked, pod.feasible, sign * amount)
            if not asked:
                del self._asked[resource]

    def promise(self, pod: PodInfo) -> None:
        """Count a pod that has just been given an offer. A controller sends many at once."""
        self._promised.setdefault(pod.request.gpus.demand(), deque()).append(pod)
        self.count(pod, 1)

    def arrived(self, pod: PodInfo) -> None:
        if self._promised and (demand := pod.request.gpus.demand()) in self._promised:
            self._end_promise(demand)

    def expire(self, now: float) -> None:
        for demand, pods in list(self._promised.items()):
            while pods and pods[0].seen_at <= now - PROMISE_SECONDS:
                self._end_promise(demand)

    def _end_promise(self, demand: Amounts) -> None:
        self.count(self._promised[demand].popleft(), -1)
        if not self._promised[demand]:
            del self._promised[demand]

    def leave_room_for(self, shape: Shape) -> bool:
        """Whether a pod of this shape still has a place once these pods have theirs."""
        if not (holding := self._free.holding(shape.demand, shape.nodes)):
            return False
        asks = [(name, amount) for name, amount in shape.demand if name in self._asked]
        at_most = max((sum(self._asked[name].values()) // each for name, each in asks), default=0)
        if holding.bit_count() > at_most:
            return True
        taken = max(self._taken(name, holding) // each for name, each in asks)
        return self._free.places(shape.demand, holding, taken + 1) > taken

    def _taken(self, resource: str, among: int) -> int:
        taken, flavors = 0, self._nodes.flavors
        for feasible, asked in islice(self._asked[resource].items(), MAX_KINDS):
            theirs = 0
            for assignment in feasible.assignments:
                if assignment.flavor and assignment.flavor in flavors:
                    theirs |= flavors[assignment.flavor].bits & self._nodes.schedulable
            if not theirs & ~among:
                taken += asked if theirs else 0
            elif theirs & among:
                here = self._free.total(resource, theirs & among)
                taken += asked * here // self._free.total(resource, theirs)
        return taken
