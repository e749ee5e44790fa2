"""Amounts of GPUs, for reports. Other vendors' accelerators count as GPUs."""

from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import GpuRequest, Invalid
from webhook.policy.nodes.assignments import Assignment, assign, whole_node
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import reading, resources


def charged(pod: PodInfo) -> float:
    return max(map(_total, pod.feasible.assignments), default=0)


def capacity(nodes: NodeIndex) -> float:
    """Of the nodes that take pods."""
    return sum(_total(whole_node(n.flavor, n.others)) for n in nodes.each(nodes.schedulable))


def request(pod: Pod) -> GpuRequest:
    """What a pod asks for, in any style. Raises Invalid."""
    return reading.asked(resources.split(pod)[0], reading.gpu_annotations(pod.metadata.annotations))


def asked(pod: Pod, card_mib: int) -> float:
    """Memory counts as its part of a card of this size. A malformed request counts as 0."""
    try:
        gpus = request(pod)
    except Invalid:
        return 0
    if not (card_mib and any(share.memory for share in gpus.shares)):
        return _total(assign(None, gpus))
    return float(sum(s.devices * min(1, (s.memory or 0) / card_mib) for s in gpus.shares))


def card_mib(flavor: Flavor) -> int:
    """The memory of its largest physical card; 0 if that is not known."""
    sizes = (o.card_memory or card.memory or 0 for o in flavor.offers for card in o.cards)
    return max(sizes, default=0)


def _total(assignment: Assignment) -> float:
    return float(sum(device.gpus for device in assignment.devices))
