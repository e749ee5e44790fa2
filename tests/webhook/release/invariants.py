"""The promises of docs/waiting.md about order, gangs and waiting, worked out by brute force."""

from collections import Counter
from dataclasses import replace
from functools import cache
from math import inf

from tests.webhook.release.model import NODES, Cap, Objects, Pod, Terms, caps

PRIORITIES = ("max", "medium", "min")


def _rank(objects: Objects, pod: Pod) -> tuple[int, int]:
    return PRIORITIES.index(objects.queues[pod.team].priority), pod.number


def _capped(objects: Objects, charged: list[Cap]) -> bool:
    return any(objects.limit(cap) < inf for cap in charged)


def _landings(objects: Objects, pod: Pod) -> list[list[Cap]]:
    """The caps that it adds to on each kind of node where it would fit if they were empty."""
    found = {tuple(caps(pod, node)) for node in objects.nodes_for(pod)}
    return [list(each) for each in sorted(found) if pod.gpus <= min(map(objects.limit, each))]


def _gang(objects: Objects, member: Pod) -> list[Pod]:
    alive = [pod for pod in objects.pods.values() if not pod.deleting]
    return [pod for pod in alive if (pod.team, pod.gang) == (member.team, member.gang)]


def check_sender(identity: str, lease_holder: str) -> None:
    assert identity == lease_holder, f"{identity} sent a lift without the Lease"


def check_destination(pod: Pod, steering: Terms, told: Objects) -> None:
    """A pod is released into queues that exist, and towards a node that exists or can appear."""
    assert told.has_queues(pod), f"released while its queue is gone: {pod}"
    capped = all(_capped(told, caps(pod, node)) for node in NODES if pod.accepts(node))
    if capped or steering:
        steered = replace(pod, terms=steering or pod.terms)
        assert told.nodes_for(steered), f"released towards no node: {steered}"


def check_lifts(lifted: list[Pod], patched: set[int], told: Objects, truth: Objects) -> None:
    """Judge the lifts of one cycle by what the leader had been told.

    `patched` are the pods that it has written to, these included, without seeing the outcome.
    """
    line = [unit for unit in _line(told) if not _in_doubt(told, unit[0], patched)] if lifted else []
    for pod in lifted:
        if not _capped(told, caps(pod, None)):
            continue
        if pod.gang:
            out = [p for p in _gang(told, pod) if not p.gated or p.number in patched]
            assert len(out) >= pod.gang[1], f"a gang was split: {pod}"
            if any(member not in lifted for member in out):
                continue  # The rest of a gang that is partly released goes before everyone.
        for older in line:
            if len(older) > 1 and _crowded(told):
                continue  # A gang that waits for nodes holds back only the pods that want them.
            # What is behind others of its own queue holds up no other queue.
            first = next(unit for unit in line if unit[0].team == older[0].team)
            if _rank(told, older[-1]) < _rank(told, pod) and (
                older is first or older[0].team == pod.team
            ):
                assert not _takes_room(pod, older, told, truth), (
                    f"out of order: {pod} passed {older}"
                )


def _crowded(objects: Objects) -> bool:
    return any(node.gpus < NODES[0].gpus for node in objects.nodes.values())


def _in_doubt(told: Objects, pod: Pod, patched: set[int]) -> bool:
    return any(
        each.number in patched for each in (_gang(told, pod) if pod.gang else [pod]) if each.gated
    )


def _takes_room(pod: Pod, older: list[Pod], told: Objects, truth: Objects) -> bool:
    """Whether it adds to a strict max-gpus that has no room for pods which could otherwise go."""
    needed = sum(each.gpus for each in older)
    shared = set(caps(older[0], None)) & set(caps(pod, None))
    strict = [cap for cap in shared if told.queues[cap[0]].strict]
    full = any(truth.used(cap) + needed > told.limit(cap) for cap in strict)
    return full and not _waits_for(told, older, _limits(told))


def _limits(objects: Objects) -> dict[Cap, float]:
    every = [(name, field) for name in objects.queues for field in ("gpus", "l4", "g1")]
    return {cap: objects.limit(cap) for cap in every}


def _waiting(cluster: Objects) -> list[Pod]:
    """The pods that could go alone if their caps were empty, oldest first."""
    pods = sorted(cluster.pods.values(), key=lambda pod: pod.number)
    return [
        pod for pod in pods if pod.in_line and cluster.has_queues(pod) and _landings(cluster, pod)
    ]


def _line(cluster: Objects) -> list[list[Pod]]:
    """In order, the pods that go alone and the members that their gangs need next."""
    line, waiting = [], _waiting(cluster)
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


def _least(cluster: Objects, unit: list[Pod]) -> Counter[Cap]:
    """What the pods together add to each cap, wherever they land."""
    least: Counter[Cap] = Counter()
    for pod in unit:
        landings = [set(caps(pod, node)) for node in cluster.nodes_for(pod)]
        least.update(dict.fromkeys(set.intersection(*landings), pod.gpus))
    return least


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
    room = {cap: limit - cluster.used(cap) for cap, limit in _limits(cluster).items()}
    for unit in _line(cluster):
        least = _least(cluster, unit)
        if any(amount > cluster.limit(cap) for cap, amount in least.items()):
            continue
        if not (full := _waits_for(cluster, unit, room)):
            return unit
        full |= {cap for cap, amount in least.items() if amount > room[cap]}
        room |= {cap: 0 for cap in full if cluster.queues[cap[0]].strict}
    return None


def has_room(cluster: Objects, new: Pod) -> bool:
    """Whether a new pod fits beside all that runs, and all that waits and could ever go."""
    waiting = _waiting(cluster)
    numbers = {pod.number for pod in waiting}

    def could_go(pod: Pod) -> bool:
        if not pod.gang:
            return True
        members = _gang(cluster, pod)
        needed = pod.gang[1] - sum(not member.gated for member in members)
        smallest = sorted(each.gpus for each in members if each.number in numbers)[: max(needed, 0)]
        return len(smallest) >= needed and sum(smallest) <= min(map(cluster.limit, caps(pod, None)))

    @cache
    def wanted(cap: Cap) -> int:
        pods = (
            p for p in waiting if any(cap in caps(p, node) for node in NODES if p.accepts(node))
        )
        return sum(pod.gpus for pod in pods if could_go(pod))

    return cluster.has_queues(new) and any(
        all(cluster.used(cap) + wanted(cap) + new.gpus <= cluster.limit(cap) for cap in landing)
        for landing in _landings(cluster, new)
    )
