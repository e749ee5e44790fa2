"""Where a pod that is not bound yet could land, and so what it must be charged for."""

from msgspec.structs import replace

from webhook.policy.model import keys
from webhook.policy.model.flavor import Kind
from webhook.policy.model.requests import Demand
from webhook.policy.model.value import Value, cached
from webhook.policy.nodes import cloud
from webhook.policy.nodes.assignments import Doubt, Landing, fit, land
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.index import Fleet
from webhook.policy.nodes.matching import Spots
from webhook.policy.request.scheduling import Ask, Selection

# The group of a node that does not exist yet. No label can have this value.
ANY_GROUP = "*"


class Reach(Value, frozen=True):
    landings: tuple[Landing, ...] = ()
    # Where it could land only after a change: a new kind of node, or a toleration added to it.
    latent: tuple[Landing, ...] = ()
    # The least doubt among the landings, and whether one of their nodes exists now.
    doubt: Doubt = Doubt.NONE
    present: bool = True


def reach(fleet: Fleet, ask: Ask) -> Reach:
    """The landings on nodes that are known; none if the pod fits no such node."""
    return fleet.kind_memo(_reach)[ask.demand, fleet.view(ask.selection).holding(ask.host.size)]


def unforeseen(ask: Ask) -> Reach:
    """The reach of a pod that fits no known node, if one that fits should appear."""
    return _unforeseen(ask.demand, ask.selection)


@cached(1024)
def _unforeseen(demand: Demand, selection: Selection) -> Reach:
    return Reach(_future(demand, selection), doubt=Doubt.UNKNOWN, present=False)


def may_appear(fleet: Fleet, ask: Ask) -> bool:
    """Whether too little is known of the cluster to say that the pod can never fit."""
    if fleet.unseen_name(ask.selection) is not None:
        return True
    return not fleet.kind_memo(_has_nodes)[bool(ask.demand)]


def _has_nodes(fleet: Fleet, with_accelerators: bool) -> bool:
    return any(kind.offers or not with_accelerators for kind in fleet.kinds)


def fits(fleet: Fleet, demand: Demand) -> dict[Kind, tuple[Doubt, Landing]]:
    """The kinds that have the accelerators. Call it through `fleet.kind_memo`."""
    doubts = {kind: fit(kind, demand) for kind in fleet.kinds}
    return {k: (doubt, land(k, demand)) for k, doubt in doubts.items() if doubt < Doubt.NEVER}


def _reach(fleet: Fleet, key: tuple[Demand, Spots]) -> Reach:
    demand, selection = key[0], key[1].outlook
    fitting = fleet.kind_memo(fits)[demand]
    spots = [spot for spot in key[1].each if spot.kind in fitting]
    usable = [spot for spot in spots if spot.tolerated]
    if not usable:
        return Reach()
    # A node that only might match is a landing only when no node surely does.
    chosen = [spot for spot in usable if spot.sure] or usable
    landings = dict.fromkeys(fitting[spot.kind][1] for spot in chosen)
    latent = dict.fromkeys(fitting[spot.kind][1] for spot in spots if spot not in chosen)
    if selection:
        future = _future(demand, selection)
        if demand and selection.pins(TYPE_KEYS):
            known = {value for spot in spots for _, value in spot.kind.labels}
            future = tuple(_of_new_types(landing, selection, known) for landing in future)
        latent.update(dict.fromkeys(future))
    doubt = min(max(fitting[s.kind][0], Doubt.NONE if s.sure else Doubt.UNKNOWN) for s in chosen)
    return Reach(tuple(landings), tuple(latent), doubt, any(spot.present for spot in chosen))


def _of_new_types(landing: Landing, selection: Selection, known: set[str]) -> Landing:
    """A pod that lists its types can meet a new one only if it lists one that no node has yet."""
    rules = {r for each in selection.alternatives() for r in each if r.key in TYPE_KEYS}
    listed = {(r.key, value) for r in rules if r.operator == "In" for value in r.values}
    banned = _banned(selection, {key for key, _ in listed})
    new = {value for key, value in listed - banned if value not in known}
    devices = (replace(d, models=tuple(m for m in d.models if m in new)) for d in landing.devices)
    return replace(landing, devices=tuple(device for device in devices if device.models))


def _banned(selection: Selection, among: set[str]) -> set[tuple[str, str]]:
    """The labels, of these keys, that the pod rules out whichever term it goes by."""
    bans = [
        {(r.key, v) for r in each if r.key in among and r.operator == "NotIn" for v in r.values}
        for each in selection.alternatives()
    ]
    return set.intersection(*bans) if bans else set()


def _future(demand: Demand, selection: Selection) -> tuple[Landing, ...]:
    alternatives = list(selection.alternatives())

    def listed(key: str, operator: str) -> list[set[str]]:
        return [
            {v for r in each if r.key == key and r.operator == operator for v in r.values}
            for each in alternatives
        ]

    excluded = sorted(value for _, value in _banned(selection, {keys.PRODUCT}))
    landing = land(None, demand, tuple(excluded))
    if alternatives and selection.pins(TYPE_KEYS):
        models = tuple(sorted({v for key in TYPE_KEYS for each in listed(key, "In") for v in each}))
        if models and not any(listed(cloud.INSTANCE_TYPE, "In")):
            devices = tuple(replace(device, models=models) for device in landing.devices)
            landing = replace(landing, devices=devices)
    groups: list[str | None] = [ANY_GROUP]
    if selection.pins(frozenset({keys.GROUP})):
        named = sorted({group for each in listed(keys.GROUP, "In") for group in each})
        banned = _banned(selection, {keys.GROUP})
        groups = [group for group in named if (keys.GROUP, group) not in banned]
    elif not selection.permits(keys.GROUP, ANY_GROUP):
        groups = [None]
    return tuple(replace(landing, group=group) for group in groups or [None])
