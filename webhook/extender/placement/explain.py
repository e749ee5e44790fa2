"""Each node's score for one pod, term by term, or the reason that it is filtered out."""

from collections.abc import Mapping
from functools import partial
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
    incoming = facts.incoming(state, replace(pod, spec=replace(pod.spec, node_name="")))
    scorer = Scorer(settings, incoming, loads, now)
    passed: dict[str, NodeUsage] = {}
    filtered: dict[str, str] = {}
    for name, node in state.cluster.nodes.by_name.items():
        if not node.present:
            continue
        others = (p for p in state.pods.on_node(state.cluster, name) if p.uid != incoming.uid)
        usage, constraints = facts.usage(node, others), incoming.request.constraints
        ours = scorer.filtered(name, usage)
        reason = _scheduler_filter(constraints, scorer.asked(usage.flavor), node, usage)
        if reason := reason or (ours.reason if ours else None):
            filtered[name] = reason
        else:
            passed[name] = usage
    terms = scorer.terms(passed, {})
    summed = totals(passed, terms)
    ranked = ranks(summed, packing=scorer.packs(passed))
    return [
        {
            "node": name,
            "score": ranked.get(name),
            "total": round(summed[name], 2) if name in passed else None,
            "terms": {key: round(term[name], 2) for key, term in terms.items() if name in term},
            "filtered": filtered.get(name),
        }
        for name in sorted(passed, key=lambda n: (-ranked[n], -summed[n], n)) + sorted(filtered)
    ]


def _scheduler_filter(
    constraints: NodeConstraints, asked: Amounts, node: NodeInfo, usage: NodeUsage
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
        if amount > usage.idle(name) and (name in usage.allocatable or name not in SIZED):
            show = partial(quantity.show_resource, name)
            return f"{name}: {show(max(0, usage.idle(name)))} free, {show(amount)} asked"
    return None
