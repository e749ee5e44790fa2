"""The extender's verbs: a decoded body in, the answer out. Nothing here waits."""

import time
from collections.abc import Iterable, Mapping

from msgspec import Raw

from webhook.extender import wire
from webhook.extender.placement import enqueue, facts
from webhook.extender.placement.facts import Load, NodeUsage
from webhook.extender.placement.occupancy import Occupancy
from webhook.extender.placement.scoring import Scorer, ranks, totals
from webhook.extender.placement.settings import Placement
from webhook.extender.wire import Fields, VolcanoNode
from webhook.policy.model import keys
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Node, Pod
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.state import State

UNSCHEDULABLE, UNRESOLVABLE = 2, 3
PERMIT, REJECT = 1, -1


class Call:
    """One request. With `assuming`, its pod counts on the best node until it is seen bound."""

    def __init__(
        self,
        state: State,
        settings: Placement,
        occupancy: Occupancy,
        loads: Mapping[str, Load],
        *,
        assuming: bool,
    ) -> None:
        self._state, self._settings = state, settings
        self._occupancy, self._loads, self._assuming = occupancy, loads, assuming

    def filter(self, body: Fields) -> object:
        offered = wire.offered(body)
        scorer = self._scorer(offered.pod)
        failed: dict[str, str] = {}
        hopeless: dict[str, str] = {}
        if scorer.filters:
            for name, room in self._offered_rooms(offered).items():
                if objection := scorer.objection(name, room):
                    (failed if objection.resolvable else hopeless)[name] = objection.reason
        kept = [name for name in offered.names if name not in failed and name not in hopeless]
        if len(kept) == 1:  # The scheduler will not ask for scores.
            self._assume(scorer, kept[0])
        objects = offered.objects
        return {
            "Nodes": None if objects is None else {"items": [objects[name][1] for name in kept]},
            "NodeNames": kept if objects is None else None,
            "FailedNodes": failed,
            "FailedAndUnresolvableNodes": hopeless,
            "Error": "",
        }

    def prioritize(self, body: Fields) -> object:
        offered = wire.offered(body)
        scorer = self._scorer(offered.pod)
        rooms = self._offered_rooms(offered)
        ranked = ranks(self._totals(scorer, rooms), packing=scorer.packs(rooms))
        self._assume(scorer, _only_best(ranked))
        return [{"Host": name, "Score": ranked.get(name, 0)} for name in offered.names]

    def predicate(self, body: Fields) -> object:
        scorer = self._scorer(wire.task_pod(body.inner("task")))
        node = wire.node_info(body.inner("node"))
        room = self._volcano_rooms([node], scorer).get(node.name)
        objection = scorer.objection(node.name, room) if room else None
        if objection is None:
            return {"status": "", "code": 0}
        code = UNSCHEDULABLE if objection.resolvable else UNRESOLVABLE
        return {"status": objection.reason, "code": code}

    def order(self, body: Fields) -> object:
        scorer = self._scorer(wire.task_pod(body.inner("task")))
        nodes = [wire.node_info(Fields(raw, "nodes")) for raw in body.get("nodes", list[Raw]) or ()]
        scores = self._totals(scorer, self._volcano_rooms(nodes, scorer))
        self._assume(scorer, _only_best(scores))
        return {"nodeScore": {n.name: scores.get(n.name, 0.0) for n in nodes}, "errorMessage": ""}

    def enqueueable(self, body: Fields) -> object:
        job = wire.job(body.inner("job"))
        obstacle = enqueue.obstacle(self._state, *job)
        # Volcano reads only the status; the reason is for whoever asks by hand.
        return {"status": REJECT, "reason": obstacle} if obstacle else {"status": PERMIT}

    def _scorer(self, pod: Pod) -> Scorer:
        self._occupancy.settle(time.monotonic(), pod.metadata.uid if self._assuming else "")
        return Scorer(self._settings, facts.request(self._state, pod), self._loads, time.time())

    def _totals(self, scorer: Scorer, rooms: Mapping[str, NodeUsage]) -> dict[str, float]:
        unmeasured = self._occupancy.unmeasured() if self._settings.usage else {}
        return totals(rooms, scorer.terms(rooms, unmeasured))

    def _assume(self, scorer: Scorer, node: str) -> None:
        if self._assuming:
            self._occupancy.assume(scorer.request, node, time.monotonic())

    def _offered_rooms(self, offered: wire.Offered) -> dict[str, NodeUsage]:
        """A node that we know nothing of is left out: it passes, and scores 0."""
        rooms = self._occupancy.rooms(offered.names)
        for name, (node, _) in (offered.objects or {}).items():
            if name not in rooms:
                rooms[name] = self._unseen(node)
        return rooms

    def _volcano_rooms(self, nodes: Iterable[VolcanoNode], scorer: Scorer) -> dict[str, NodeUsage]:
        by_name = {node.name: node for node in nodes}
        rooms = self._occupancy.rooms(by_name)
        for name, node in by_name.items():
            ours = rooms.get(name) or (self._unseen(node.node) if node.node else None)
            if node.allocatable:
                ours = ours or NodeUsage(Flavor(), {}, {})
                room = NodeUsage(
                    ours.flavor, facts.with_cards(ours.flavor, node.allocatable), node.used
                )
                # Volcano's totals count slots, or nothing, for a share of a card.
                if scorer.request.request.gpus.shares or any(
                    map(facts.slotted, ours.flavor.offers)
                ):
                    room.used[keys.GPU] = ours.used.get(keys.GPU, 0)
                rooms[name] = room
            elif ours:
                rooms[name] = ours
        return rooms

    def _unseen(self, node: Node) -> NodeUsage:
        bound = self._state.pods.on_node(self._state.cluster, node.metadata.name)
        return facts.empty(NodeIndex().put(node)).plus(pod.request for pod in bound)


def _only_best(scores: Mapping[str, float]) -> str:
    """Empty if the scheduler will draw lots."""
    high = max(scores.values(), default=0)
    best = [name for name, score in scores.items() if score == high]
    return best[0] if len(best) == 1 else ""
