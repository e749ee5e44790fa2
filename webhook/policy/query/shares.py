"""What each queue is guaranteed, deserves, uses and borrows; and whether a pod can be evicted."""

from collections.abc import Iterator

from webhook.policy.admit import shares as checks
from webhook.policy.messages import shares as words
from webhook.policy.model.caps import Cap, QueueId
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.query.report import Report, number
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.quota.settings import Queue
from webhook.policy.quota.shares import settings_under
from webhook.policy.reclaim import victims
from webhook.policy.state import State


class ShareUse(Report):
    resource: str
    guaranteed: float
    # None for KAI's unlimited quota.
    deserved: float | None
    used: float
    borrowed: float


def _parent(state: State, queue: Queue) -> tuple[Queue, list[Cap]] | None:
    """The first parent that has caps to divide, its own or its ancestors'."""
    for parent in state.queues.parents(queue):
        if isinstance(parent, Queue):
            caps = [cap for each in state.queues.lineage(parent)[0] for cap in each.caps]
            if caps := [cap for cap in caps if cap.group is None]:
                return parent, caps
    return None


def weight(state: State, queue: Queue) -> float:
    found = _parent(state, queue)
    return number((settings_under(found[0], queue) if found else queue.share).weight or 1)


def share_uses(state: State, queue: Queue) -> Iterator[ShareUse]:
    """For each resource that some sibling names; or else under fair_share, that is capped."""
    if queue.deleted or not (found := _parent(state, queue)):
        return
    (parent, caps), shares = found, state.queues.shares
    each = [shares.share(cap, parent, queue, state.queues.order(parent)) for cap in caps]
    for total in each[0].deserved or dict.fromkeys(s.measure for s in each if s.fair):
        used = state.ledger.used(total)
        amounts = shares.guaranteed(parent, queue, total), total.limit, used, used - total.limit
        kept, deserved, using, borrowed = (number(total.natural(max(0, n))) for n in amounts)
        bounded = total.limit != UNLIMITED
        yield ShareUse(words.resource(total), kept, deserved if bounded else None, using, borrowed)


def all_share_uses(state: State) -> Iterator[tuple[QueueId, ShareUse]]:
    """Siblings have shares or lack them together, so one of each is enough to tell."""
    undivided = set()
    for queue in list(state.queues.by_id.values()):
        if (parents := (queue.id.system, queue.parent, queue.own_parent)) in undivided:
            continue
        uses = list(share_uses(state, queue))
        yield from ((queue.id, use) for use in uses)
        is_child = all(isinstance(each, Queue) for each in state.queues.parents(queue))
        if is_child and not (uses or queue.deleted):
            undivided.add(parents)


def evicting_queues(state: State) -> list[QueueId]:
    queues = state.queues.by_id.values()
    return sorted((queue.id for queue in queues if queue.evicts and not queue.deleted), key=str)


def overdrawn_caps(state: State) -> list[str]:
    """Where guarantees add up to more than a cap, which two writes at once can bring about."""
    capped = (queue for queue in state.queues.by_id.values() if queue.caps)
    found = ((q, each) for q in capped for each in checks.overdrawn(state.queues, q))
    return [f"the guarantees {each}" for queue, each in found if each.cap.queue == queue.id]


def eviction(state: State, pod: PodInfo) -> tuple[str, str] | None:
    """A code and a message, for a pod that is being evicted or whose queue borrows."""
    if pod.deleted:
        claimants = (
            each for each in state.pods.unbound.values() if pod.uid in (each.victims or ())
        )
        claimant = next(claimants, None)
        return ("evicted", f"It is {words.evicted_for(pod, claimant)}") if claimant else None
    if pod.phase is not Phase.RELEASED or not victims.can_be_evicted(pod.account):
        return None
    victim = victims.Victim([pod], kind=pod.uid)
    for cap in pod.account.path.holding:
        for level, share in enumerate(cap.shares):
            below = (each for each in cap.shares[level:] if each.deserved)
            borrows = (victims.borrows(victim, each, state.ledger, wholly=False) for each in below)
            if share.evicts and share.deserved and all(borrows):
                used = state.ledger.used(share.measure)
                return "can_be_evicted", words.borrows(pod, share.measure, used)
    return None
