"""Caps that hold less than they seem to, and pods that hold a cap without running."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.policy.admit.queues import unknown_types
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, QueueId
from webhook.policy.model.gputype import GpuType
from webhook.policy.query.report import PodName
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import Phase
from webhook.policy.quota.settings import Queue
from webhook.policy.state import State


class Unbound(NamedTuple):
    """A pod that is past our gate and has no node, with the fullest cap that it is charged to."""

    uid: str
    pod: PodName
    created: str
    cap: Cap


def unbound_holders(state: State) -> Iterator[Unbound]:
    for pod in state.pods.unbound.values():
        if pod.phase is not Phase.RELEASED or not pod.capped:
            continue
        if caps := [cap for cap in pod.account.path.holding if pod.amount(cap)]:
            fullest = min(caps, key=lambda cap: state.ledger.available(cap) / pod.amount(cap))
            yield Unbound(pod.uid, PodName.of(pod), pod.created, fullest)


def caps_on_unknown_types(state: State) -> dict[QueueId, list[GpuType]]:
    found = {each: unknown_types(state, queue) for each, queue in state.queues.by_id.items()}
    return {queue: types for queue, types in found.items() if types}


def queues_with_volcano_group_limits(state: State) -> list[str]:
    """The queues whose node-group limits we do not hold for the pods that Volcano schedules."""
    caps = (cap for queue in state.queues.by_id.values() for cap in queue.caps)
    return sorted({str(c.queue) for c in caps if c.group and c.owner == keys.VOLCANO_SCHEDULER})


def unjoined_namespaces(state: State) -> dict[QueueId, list[str]]:
    """For each parent under a cap: the namespaces that it lists, and whose pods go past it.

    The list only permits. A namespace joins by naming its parent, or its pods by naming the queue.
    """
    queues = state.queues
    namespaces = [each.name for each in queues.by_id if each.system == "Namespace"]
    joined = {
        (name, queue.id)
        for name in namespaces
        for queue in queues.path(QueueRef(name), None).queues
    }
    for account in state.accounts.values():
        joined.update((account.ref.namespace, queue.id) for queue in account.path.queues)
    found = {}
    for queue in queues.by_id.values():
        if _is_meant_as_parent(state, queue):
            listed = (name for name in namespaces if queue.admits(name) and not state.exempt(name))
            found[queue.id] = [name for name in listed if (name, queue.id) not in joined]
    return {queue: names for queue, names in found.items() if names}


def _is_meant_as_parent(state: State, queue: Queue) -> bool:
    """`*` opens a queue to all, and expects nobody. A scheduler's queue is mostly named by pods."""
    if queue.deleted or not queue.namespaces or "*" in queue.namespaces:
        return False
    if not any(each.caps for each in state.queues.lineage(queue)[0]):
        return False
    children = (each for each in state.queues.by_id.values() if each.parent == queue.id.name)
    return queue.id.system == "Namespace" or any(children)
