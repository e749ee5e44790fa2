"""A queue's share is checked as it is written: the shares of siblings must fit their parent."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from webhook.policy.messages import shares as words
from webhook.policy.messages import wording
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, Fault, QuotaResource
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.quota import shares
from webhook.policy.quota.settings import Queue
from webhook.policy.quota.tree import Queues


class Excess(NamedTuple):
    """The queues below a cap are promised more than it has."""

    cap: Cap
    total: Number

    def __str__(self) -> str:
        cap = self.cap
        return (
            f"add up to {cap.show(self.total)}, which is more than {cap.name} "
            f"{cap.show(cap.limit)} of {wording.queue(cap.queue)}"
        )


def review(queues: Queues, after: Queue, before: Queue | None) -> tuple[list[Fault], list[str]]:
    """Faults and warnings. Only a write that makes a sum worse is held against it."""
    if after in (before, Queue(after.id)):
        return [], []
    now, before = queues.with_queue(after), before or Queue(after.id)

    def worse(find: Callable[[Queues, Queue], Iterator[Excess]]) -> list[Excess]:
        if not (found := list(find(now, after))):
            return []
        was = {cap.key: total - cap.limit for cap, total in find(queues.with_queue(before), before)}
        return [each for each in found if each.total - each.cap.limit > was.get(each.cap.key, 0)]

    faults = [
        Fault(after.id, keys.GUARANTEED, words.resource(each.cap), f"would {each}")
        for each in worse(overdrawn)
    ]
    warnings = [
        f"the deserved amounts {each}. Not all can be had at once." for each in worse(oversold)
    ]
    if after.share != before.share:
        warnings += _without_effect(now, after)
    return faults, warnings


def overdrawn(queues: Queues, queue: Queue) -> Iterator[Excess]:
    """By guarantees, at the queue's own caps and those above."""
    for each in queues.lineage(queue)[0]:
        for cap in each.caps:
            if (total := queues.shares.reserved(each, cap).amount) > cap.limit:
                yield Excess(cap, total)


def oversold(queues: Queues, queue: Queue) -> Iterator[Excess]:
    """By deserved amounts, at the queue's own caps and its parent's."""
    for parent in queue, *(each for each in queues.parents(queue) if isinstance(each, Queue)):
        children = queues.children(parent) if parent.caps and queues.shares.named(parent) else ()
        amounts = [shares.deserved_by(shares.settings_under(parent, each)) for each in children]
        for cap in parent.caps:
            parts = (shares.part_of(cap, each) for each in amounts)
            if (total := sum(part for part in parts if part < UNLIMITED)) > cap.limit:
                yield Excess(cap, total)


def _without_effect(queues: Queues, queue: Queue) -> Iterator[str]:
    above = [cap for each in queues.lineage(queue)[0][1:] for cap in each.caps]
    if (queue.share.deserved or queue.share.guaranteed) and not above:
        yield f"a share divides a parent's caps, and no queue above has any. Set {keys.PARENT}."
        return
    capped: set[QuotaResource | None] = set(map(shares.share_resource, above))
    for resource, amount in queue.share.guaranteed:
        if amount and resource not in capped:
            name = words.resource(Cap(queue.id, "", resource, amount))
            yield (
                f"no queue above caps {name}, so nothing keeps them for this queue. "
                "Give the parent a cap; for GPUs it can be all."
            )
