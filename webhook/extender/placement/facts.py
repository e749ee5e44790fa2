"""A pod and a node as the formulas see them. Every amount is in thousandths."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from webhook.extender.placement.settings import LEAST, MOST, Strategy
from webhook.policy.model import keys
from webhook.policy.model.cache import cached
from webhook.policy.model.flavor import Flavor, Offer
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import SIZED, UNLIMITED, GpuRequest, Requests
from webhook.policy.model.value import Value
from webhook.policy.nodes.assignments import assign
from webhook.policy.nodes.index import NodeInfo
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.quota.settings import Groups
from webhook.policy.request import resources
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.state import State

SCORING_TYPE = "volcano.sh/resource-strategy-scoring-type"
SCORING_WEIGHTS = "volcano.sh/resource-strategy-weight"

Amounts = dict[str, int]


class Footprint(Value, frozen=True):
    """CPU and memory: what a pod's use is estimated from until it is measured."""

    requests: tuple[int, int]
    limits: tuple[int, int]


class IncomingPod(Value, frozen=True):
    """The pod that is being placed."""

    uid: str
    request: PodRequest
    footprint: Footprint
    groups: Groups | None = None
    # False where the queue's node groups are only warned of.
    enforced: bool = True
    # The pod's own table for resource-strategy-fit.
    strategies: tuple[Strategy, ...] | None = None


class Load(Value, frozen=True):
    """A node's average use, from 0 to 1, and the Unix time of its newest sample."""

    cpu: float
    memory: float
    at: float


@dataclass(slots=True, eq=False)
class NodeUsage:
    """A node: what it has, and what its pods hold."""

    flavor: Flavor
    allocatable: Amounts
    used: Amounts

    def idle(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.used.get(resource, 0)

    def plus(self, pods: Iterable[PodRequest]) -> "NodeUsage":
        used = dict(self.used)
        for request in pods:
            for name, amount in held_on(self.flavor, request.gpus, request.requests).items():
                used[name] = used.get(name, 0) + amount
        return NodeUsage(self.flavor, self.allocatable, used)


def incoming(state: State, pod: Pod) -> IncomingPod:
    """Read what scoring needs of a pod. Raises Invalid."""
    info = state.read(state.cluster, pod)
    limits = [c.resources.limits for c in pod.spec.containers if c.resources]
    cpu, memory = (
        sum(resources.milli(name, each[name]) for each in limits if name in each)
        for name in ("cpu", "memory")
    )
    return IncomingPod(
        pod.metadata.uid,
        info.request,
        Footprint(info.request.requests.size[:2], (cpu, memory)),
        info.account.path.groups,
        info.account.enforced,
        own_strategies(pod.metadata.annotations),
    )


def own_strategies(annotations: dict[str, str]) -> tuple[Strategy, ...] | None:
    """The strategies in a pod's annotations. With a type but no valid weights, none applies."""
    scoring = annotations.get(SCORING_TYPE)
    if scoring is None:
        return None
    try:
        weights = msgspec.json.decode(annotations.get(SCORING_WEIGHTS, ""), type=dict[str, int])
    except (ValueError, RecursionError):
        return ()
    return tuple(
        Strategy(name, scoring == MOST, min(max(weight, 1), 10**6))
        for name, weight in weights.items()
        if "*" not in name and scoring in (MOST, LEAST)
    )


@cached
def held_on(flavor: Flavor, gpus: GpuRequest, requests: Requests) -> Amounts:
    """What a pod holds on a node. A share counts as that much of `nvidia.com/gpu`."""
    # HAMi's memory and cores are part of the share, and no node advertises them.
    amounts = {name: n for name, n in requests.amounts if not name.startswith("nvidia.com/")}
    return amounts | {name: max(1, int(n)) for name, n in assign(flavor, gpus).resources}


def counts_slots(offer: Offer) -> bool:
    """Whether the node's status counts HAMi's or Volcano's slots, and not cards."""
    return bool(offer.register) or offer.resource == keys.VGPU


def with_cards(flavor: Flavor, allocatable: Amounts) -> Amounts:
    """Count cards where a node's status counts slots, or does not speak of its GPUs."""
    for offer in flavor.offers:
        if counts_slots(offer):
            allocatable[keys.GPU] = (offer.units or 0) * 1000
        else:
            allocatable.setdefault(offer.resource, (offer.units or 0) * 1000)
    return allocatable


def usage(node: NodeInfo, pods: Iterable[PodInfo]) -> NodeUsage:
    sized = {name: n for name, n in zip(SIZED, node.size, strict=True) if n != UNLIMITED}
    empty = NodeUsage(node.flavor, with_cards(node.flavor, sized | dict(node.others)), {})
    return empty.plus(pod.request for pod in pods)
