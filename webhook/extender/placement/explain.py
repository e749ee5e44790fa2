"""Every node's standing for one pod, for people: its score term by term, or why it is out."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from webhook.extender.placement import facts
from webhook.extender.placement.facts import Amounts, Load, NodeUsage
from webhook.extender.placement.scoring import Scorer, ranks, totals
from webhook.extender.placement.settings import Placement
from webhook.policy.model import quantity
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import SIZED
from webhook.policy.model.value import quote
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.request.scheduling import NAME_FIELD, NodeConstraints, holds
from webhook.policy.state import State


def explain(
    state: State, settings: Placement, pod: Pod, loads: Mapping[str, Load], now: float
) -> list[dict[str, Any]]:
    """Best first. A bound pod is scored as if it were to be placed again. Raises Invalid."""
    request = facts.request(state, replace(pod, spec=replace(pod.spec, node_name="")))
    scorer = Scorer(settings, request, loads, now)
    rooms: dict[str, NodeUsage] = {}
    out: dict[str, str] = {}
    for name, node in state.cluster.nodes.by_name.items():
        if not node.present:
            continue
        others = (
            e.request for e in state.pods.on_node(state.cluster, name) if e.uid != request.uid
        )
        room = facts.empty(node).plus(others)
        objection = scorer.objection(name, room)
        reason = _unfit(request.request.constraints, scorer.asked(room.flavor), node, room)
        if reason := reason or (objection.reason if objection else None):
            out[name] = reason
        else:
            rooms[name] = room
    terms = scorer.terms(rooms, {})
    summed = totals(rooms, terms)
    ranked = ranks(summed, packing=scorer.packs(rooms))
    return [
        {
            "node": name,
            "score": ranked.get(name),
            "total": round(summed[name], 2) if name in rooms else None,
            "terms": {key: round(term[name], 2) for key, term in terms.items() if name in term},
            "filtered": out.get(name),
        }
        for name in sorted(rooms, key=lambda n: (-ranked[n], -summed[n], n)) + sorted(out)
    ]


def _unfit(
    constraints: NodeConstraints, asked: Amounts, node: NodeInfo, room: NodeUsage
) -> str | None:
    """The commonest reasons for which a scheduler drops a node before it asks us."""
    labels = node.labels | {NAME_FIELD: node.name}
    if not any(all(holds(r, labels.get(r.key)) for r in way) for way in constraints.alternatives()):
        return "it does not match the pod's node selector or affinity"
    if taint := constraints.untolerated(node.flavor.taints):
        return f"the pod does not tolerate its taint {quote(taint.key)}"
    if not node.ready:
        return "it is not ready"
    for name, amount in asked.items():
        if amount > room.idle(name) and (name in room.allocatable or name not in SIZED):
            free, wanted = (
                quantity.show_resource(name, n) for n in (max(0, room.idle(name)), amount)
            )
            return f"{name}: {free} free, {wanted} asked"
    return None
