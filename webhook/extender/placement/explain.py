"""Every node's standing for one pod, for people: its score term by term, or why it is out."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from webhook.extender.placement import facts
from webhook.extender.placement.facts import Amounts, Load, Room
from webhook.extender.placement.scoring import Judge, ranks, totals
from webhook.extender.placement.settings import Placement
from webhook.policy.model import quantity
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import SIZED
from webhook.policy.model.value import quote
from webhook.policy.nodes.index import Machine
from webhook.policy.request.scheduling import NAME_FIELD, Selection, holds
from webhook.policy.state import World


def explain(
    world: World, settings: Placement, pod: Pod, loads: Mapping[str, Load], now: float
) -> list[dict[str, Any]]:
    """Best first. A bound pod is scored as if it were to be placed again. Raises Invalid."""
    request = facts.request(world, replace(pod, spec=replace(pod.spec, node_name="")))
    judge = Judge(settings, request, loads, now)
    rooms: dict[str, Room] = {}
    out: dict[str, str] = {}
    for name, machine in world.site.fleet.machines.items():
        if not machine.present:
            continue
        others = (e.ask for e in world.ledger.on_node(world.site, name) if e.uid != request.uid)
        room = facts.empty(machine).plus(others)
        objection = judge.objection(name, room)
        reason = _unfit(request.ask.selection, judge.asked(room.kind), machine, room)
        if reason := reason or (objection.reason if objection else None):
            out[name] = reason
        else:
            rooms[name] = room
    terms = judge.terms(rooms, {})
    summed = totals(rooms, terms)
    ranked = ranks(summed, packing=judge.packs(rooms))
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


def _unfit(selection: Selection, asked: Amounts, machine: Machine, room: Room) -> str | None:
    """The commonest reasons for which a scheduler drops a node before it asks us."""
    labels = machine.labels | {NAME_FIELD: machine.name}
    if not any(all(holds(r, labels.get(r.key)) for r in way) for way in selection.alternatives()):
        return "it does not match the pod's node selector or affinity"
    if taint := selection.blocker(machine.kind.taints):
        return f"the pod does not tolerate its taint {quote(taint.key)}"
    if not machine.ready:
        return "it is not ready"
    for name, amount in asked.items():
        if amount > room.idle(name) and (name in room.allocatable or name not in SIZED):
            free, wanted = (
                quantity.show_resource(name, n) for n in (max(0, room.idle(name)), amount)
            )
            return f"{name}: {free} free, {wanted} asked"
    return None
