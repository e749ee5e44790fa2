"""The extender's verbs. Each takes a decoded body and returns the answer, without I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import Raw

from webhook.clock import Clock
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


@dataclass
class Call:
    """One request. With `assuming`, its pod counts on the best node until it is seen bound."""

    state: State
    clock: Clock
    settings: Placement
    occupancy: Occupancy
    loads: Mapping[str, Load]
    assuming: bool

    def filter(self, body: Fields) -> object:
        args = wire.extender_args(body)
        scorer = self._scorer(args.pod)
        failed: dict[str, str] = {}
        unresolvable: dict[str, str] = {}
        if scorer.filters:
            for name, usage in self._usages(args).items():
                if filtered := scorer.filtered(name, usage):
                    (failed if filtered.resolvable else unresolvable)[name] = filtered.reason
        kept = [name for name in args.names if name not in failed and name not in unresolvable]
        if len(kept) == 1:  # The scheduler will not ask for scores.
            self._assume(scorer, kept[0])
        objects = args.objects
        return {
            "Nodes": None if objects is None else {"items": [objects[name][1] for name in kept]},
            "NodeNames": kept if objects is None else None,
            "FailedNodes": failed,
            "FailedAndUnresolvableNodes": unresolvable,
            "Error": "",
        }

    def prioritize(self, body: Fields) -> object:
        args = wire.extender_args(body)
        scorer = self._scorer(args.pod)
        usages = self._usages(args)
        ranked = ranks(self._totals(scorer, usages), packing=scorer.packs(usages))
        self._assume(scorer, _only_best(ranked))
        return [{"Host": name, "Score": ranked.get(name, 0)} for name in args.names]

    def predicate(self, body: Fields) -> object:
        scorer = self._scorer(wire.task_pod(body.inner("task")))
        node = wire.node_info(body.inner("node"))
        usage = self._volcano_usages([node], scorer).get(node.name)
        filtered = scorer.filtered(node.name, usage) if usage else None
        if filtered is None:
            return {"status": "", "code": 0}
        code = UNSCHEDULABLE if filtered.resolvable else UNRESOLVABLE
        return {"status": filtered.reason, "code": code}

    def order(self, body: Fields) -> object:
        scorer = self._scorer(wire.task_pod(body.inner("task")))
        nodes = [wire.node_info(Fields(raw, "nodes")) for raw in body.get("nodes", list[Raw]) or ()]
        scores = self._totals(scorer, self._volcano_usages(nodes, scorer))
        self._assume(scorer, _only_best(scores))
        return {"nodeScore": {n.name: scores.get(n.name, 0.0) for n in nodes}, "errorMessage": ""}

    def enqueueable(self, body: Fields) -> object:
        job = wire.job(body.inner("job"))
        obstacle = enqueue.obstacle(self.state, *job)
        # Volcano reads only the status; the reason is for whoever asks by hand.
        return {"status": REJECT, "reason": obstacle} if obstacle else {"status": PERMIT}

    def _scorer(self, pod: Pod) -> Scorer:
        self.occupancy.settle(self.clock.monotonic(), pod.metadata.uid if self.assuming else "")
        return Scorer(self.settings, facts.incoming(self.state, pod), self.loads, self.clock.now())

    def _totals(self, scorer: Scorer, usages: Mapping[str, NodeUsage]) -> dict[str, float]:
        unmeasured = self.occupancy.unmeasured() if self.settings.usage else {}
        return totals(usages, scorer.terms(usages, unmeasured))

    def _assume(self, scorer: Scorer, node: str) -> None:
        if self.assuming:
            self.occupancy.assume(scorer.pod, node, self.clock.monotonic())

    def _usages(self, args: wire.ExtenderArgs) -> dict[str, NodeUsage]:
        """A node that we know nothing of is left out: it passes, and scores 0."""
        usages = self.occupancy.nodes(args.names)
        for name, (node, _) in (args.objects or {}).items():
            if name not in usages:
                usages[name] = self._unseen(node)
        return usages

    def _volcano_usages(self, nodes: Iterable[VolcanoNode], scorer: Scorer) -> dict[str, NodeUsage]:
        by_name = {node.name: node for node in nodes}
        usages = self.occupancy.nodes(by_name)
        for name, node in by_name.items():
            ours = usages.get(name) or (self._unseen(node.node) if node.node else None)
            if node.allocatable:
                usages[name] = _as_volcano_counts(node, ours or NodeUsage(Flavor(), {}, {}), scorer)
            elif ours:
                usages[name] = ours
        return usages

    def _unseen(self, node: Node) -> NodeUsage:
        bound = self.state.pods.on_node(self.state.cluster, node.metadata.name)
        return facts.usage(NodeIndex().put(node), bound)


def _as_volcano_counts(node: VolcanoNode, ours: NodeUsage, scorer: Scorer) -> NodeUsage:
    """Volcano's totals, but ours for shares of a card, where it counts slots or nothing."""
    if scorer.pod.request.gpus.shares or any(map(facts.counts_slots, ours.flavor.offers)):
        node.used[keys.GPU] = ours.used.get(keys.GPU, 0)
    return NodeUsage(ours.flavor, facts.with_cards(ours.flavor, node.allocatable), node.used)


def _only_best(scores: Mapping[str, float]) -> str:
    """The node with the highest score; empty for a tie, which the scheduler breaks at random."""
    high = max(scores.values(), default=0)
    best = [name for name, score in scores.items() if score == high]
    return best[0] if len(best) == 1 else ""
