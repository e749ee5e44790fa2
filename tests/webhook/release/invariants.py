"""The promises of docs/waiting.md about order, gangs and waiting, worked out by brute force."""

from collections import Counter
from math import inf

from tests.webhook.release.model import Cap, Objects, Pod, caps

PRIORITIES = ("max", "medium", "min")


def _rank(objects: Objects, pod: Pod) -> tuple[int, int]:
    return PRIORITIES.index(objects.queues[pod.team].priority), pod.number


def _capped(objects: Objects, charged: list[Cap]) -> bool:
    return any(objects.limit(cap) < inf for cap in charged)


def _landings(objects: Objects, pod: Pod) -> list[list[Cap]]:
    """The caps that it adds to on each kind of node where it would fit if they were empty."""
    found = {tuple(caps(pod, node)) for node in objects.nodes.values() if pod.accepts(node)}
    return [list(each) for each in sorted(found) if pod.gpus <= min(map(objects.limit, each))]


def _gang(objects: Objects, member: Pod) -> list[Pod]:
    alive = [pod for pod in objects.pods.values() if not pod.deleting]
    return [pod for pod in alive if (pod.team, pod.gang) == (member.team, member.gang)]


def check_sender(identity: str, lease_holder: str) -> None:
    assert identity == lease_holder, f"{identity} sent a lift without the Lease"


def check_lifts(lifted: list[Pod], patched: set[int], told: Objects, truth: Objects) -> None:
    """Judge the lifts of one cycle by what the leader had been told.

    `patched` are the pods that it has written to, these included, without seeing the outcome.
    """
    waiting = [p for _, p in sorted(told.pods.items()) if p.in_line and p.number not in patched]
    waiting = [p for p in waiting if not p.gang and _landings(told, p)]
    for pod in lifted:
        if not _capped(told, caps(pod, None)):
            continue
        if pod.gang:
            out = [p for p in _gang(told, pod) if not p.gated or p.number in patched]
            assert len(out) >= pod.gang[1], f"a gang was split: {pod}"
            if any(member not in lifted for member in out):
                continue  # The rest of a gang that is partly released goes before everyone.
        for older in waiting:
            # A pod behind another of its own queue holds up no other queue.
            first = next(p for p in waiting if p.team == older.team)
            if older.team != pod.team and older is not first:
                continue
            if _rank(told, older) < _rank(told, pod):
                for cap in set(caps(older, None)) & set(caps(pod, None)):
                    room = truth.used(cap) + older.gpus <= told.limit(cap)
                    passed = told.queues[cap[0]].strict and not room
                    assert not passed, f"out of order: {pod} passed {older}"


def _line(cluster: Objects) -> list[list[Pod]]:
    """In order, the pods that go alone and the members that their gangs need next."""
    line = []
    waiting = [pod for pod in cluster.pods.values() if pod.in_line and _landings(cluster, pod)]
    waiting.sort(key=lambda pod: pod.number)
    for pod in waiting:
        unit, begun = [pod], False
        if pod.gang:
            members = _gang(cluster, pod)
            out = [member for member in members if not member.gated]
            needed = max(1, pod.gang[1] - len(out))
            unit = [p for p in waiting if (p.team, p.gang) == (pod.team, pod.gang)][:needed]
            if unit[0] is not pod or len(unit) < needed:
                continue
            counted = any(_capped(cluster, caps(member, member.node)) for member in out)
            begun = counted and len(out) < pod.gang[1]
        line.append(((not begun, _rank(cluster, unit[-1])), unit))
    return [unit for _, unit in sorted(line, key=lambda each: each[0])]


def _too_large(cluster: Objects, unit: list[Pod]) -> bool:
    """Whether the pods together exceed some cap wherever they land."""
    least: Counter[Cap] = Counter()
    for pod in unit:
        landings = [set(caps(pod, node)) for node in cluster.nodes.values() if pod.accepts(node)]
        least.update(dict.fromkeys(set.intersection(*landings), pod.gpus))
    return any(amount > cluster.limit(cap) for cap, amount in least.items())


def _waits_for(cluster: Objects, unit: list[Pod], room: dict[Cap, float]) -> set[Cap]:
    """The caps that can leave one of the pods no node, as those before it take theirs."""
    if not unit:
        return set()
    pod, landings = unit[0], _landings(cluster, unit[0])
    full = [{cap for cap in landing if room[cap] < pod.gpus} for landing in landings]
    if all(full):
        return set().union(*full)
    found = set()
    for landing, lacking in zip(landings, full, strict=True):
        if not lacking:
            left = room | {cap: room[cap] - pod.gpus for cap in landing}
            found |= _waits_for(cluster, unit[1:], left)
    return found


def first_that_fits(cluster: Objects) -> list[Pod] | None:
    """The first pod or gang in line that has room and is behind nobody. Released pods are bound."""
    every = [(name, field) for name in cluster.queues for field in ("gpus", "l4", "g1")]
    room = {cap: cluster.limit(cap) - cluster.used(cap) for cap in every}
    for unit in _line(cluster):
        if _too_large(cluster, unit):
            continue
        if not (full := _waits_for(cluster, unit, room)):
            return unit
        room |= {cap: 0 for cap in full if cluster.queues[cap[0]].strict}
    return None
