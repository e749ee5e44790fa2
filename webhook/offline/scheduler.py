"""Where the scheduler would put a pod, so that the pods after it in a file find that room taken."""

from itertools import groupby

from msgspec.structs import replace

from webhook.policy.model.quantity import Number
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.nodes.shapes import shape_now
from webhook.policy.quota.podinfo import CHARGED
from webhook.policy.state import State


def assume_node(state: State, uid: str) -> None:
    """The cheapest flavor that has room, and its fullest node. The pod's charge stays as it is."""
    pod = state.pods.by_uid.get(uid)
    if pod is None or pod.node or pod.other_gates or pod.phase not in CHARGED:
        return
    nodes, free = state.cluster.nodes, state.room(state.cluster).free
    demand, usable = shape_now(nodes, pod.as_scheduled)
    holding = free.holding(demand, usable)
    for _, alike in groupby(sorted(pod.feasible.assignments, key=_gpus), key=_gpus):
        flavors = {each.flavor for each in alike if each.flavor}
        if among := holding & sum(nodes.flavors[each].bits for each in flavors):
            slot = next(free.fullest_first(demand[0][0], among))
            state.put(replace(pod, assumed_node=nodes.at(slot).name))
            return


def _gpus(assignment: Assignment) -> Number:
    return sum(device.gpus for device in assignment.devices)
