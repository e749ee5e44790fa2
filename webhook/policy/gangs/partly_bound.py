"""Gangs of which some members hold nodes while the rest have long had none."""

from typing import NamedTuple

from webhook.policy.gangs.gang import Gang
from webhook.policy.gangs.index import Gangs
from webhook.policy.pods import PodIndex
from webhook.policy.quota.podinfo import PodInfo

SECONDS = 300.0


class PartlyBound(NamedTuple):
    gang: Gang
    # Its oldest member without a node.
    pod: PodInfo
    # When a member was last bound, or that one was created.
    since: str


def find(gangs: Gangs, pods: PodIndex, before: str) -> list[PartlyBound]:
    """Those that have been so since before a timestamp, which is `SECONDS` ago."""
    short = {g for g in gangs if 0 < g.bound < g.size - g.done and not g.gave_way}
    oldest: dict[Gang, PodInfo] = {}
    for pod in pods.unbound.values() if short else ():
        if (gang := gangs.counting(pod.uid)) and gang in short and not pod.reserved:
            oldest[gang] = min(oldest.get(gang, pod), pod, key=lambda each: each.age)
    found = (PartlyBound(g, pod, max(g.last_bound, pod.created)) for g, pod in oldest.items())
    return sorted((each for each in found if each.since < before), key=lambda each: each.pod.age)
