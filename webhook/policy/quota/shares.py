"""How a cap is divided among the queues below it: what each deserves, and what is kept for it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.model import keys, quantity
from webhook.policy.model.caps import (
    Cap,
    Gpus,
    OfType,
    Order,
    QueueId,
    QueueShare,
    QuotaResource,
    Resource,
)
from webhook.policy.model.gputype import NVIDIA
from webhook.policy.model.quantity import Number
from webhook.policy.model.requests import UNLIMITED
from webhook.policy.quota.settings import Queue, ShareSettings

# How many of the queues that have a guarantee are named in a message.
MAX_NAMED = 4


class Reserved(NamedTuple):
    """What is guaranteed to the queues below one, and to which of them."""

    amount: Number = 0
    queues: tuple[QueueId, ...] = ()


def settings_under(parent: Queue, child: Queue) -> ShareSettings:
    """Volcano's and KAI's fields count where the parent sets `scheduling`. Annotations win."""
    ours, theirs = child.share, child.own_share
    if parent.scheduling is None:
        return ours
    return replace(
        theirs,
        deserved=ours.deserved or theirs.deserved,
        guaranteed=ours.guaranteed or theirs.guaranteed,
        weight=ours.weight or theirs.weight,
    )


def deserved_by(settings: ShareSettings) -> dict[QuotaResource, Number]:
    """What is guaranteed counts as deserved."""
    amounts = dict(settings.deserved)
    return amounts | {r: max(amount, amounts.get(r, 0)) for r, amount in settings.guaranteed}


def share_resource(cap: Cap) -> QuotaResource | None:
    """The name that a cap's resource has in a share. No share divides a node group's limit."""
    if not isinstance(resource := cap.resource, Resource):
        return resource
    if resource.group:
        return None
    return Gpus() if resource.name == keys.GPU else Resource(resource.name)


def part_of(cap: Cap, amounts: dict[QuotaResource, Number]) -> Number:
    """How much of a cap these amounts of a share come to. GPUs of a type are GPUs too."""
    if (resource := share_resource(cap)) is None:
        return 0
    amount = amounts.get(resource, 0)
    if not isinstance(resource, Gpus):
        return amount
    typed = ((r.type, n) for r, n in amounts.items() if isinstance(r, OfType))
    amount = max(amount, sum(n for each, n in typed if each.vendor == NVIDIA and not each.profile))
    return quantity.exact(amount * 1000) if isinstance(cap.resource, Resource) else amount


class Shares:
    """It remembers what it has summed over a queue's children, until `clear` is called."""

    def __init__(self, children: Callable[[Queue], Iterable[Queue]]) -> None:
        self._children = children
        self._named: dict[QueueId, tuple[QuotaResource, ...] | None] = {}
        self._reserved: dict[tuple[QueueId, QuotaResource], Reserved] = {}

    def clear(self) -> None:
        self._named.clear()
        self._reserved.clear()

    def named(self, parent: Queue) -> tuple[QuotaResource, ...] | None:
        """The resources of which some child deserves an amount, GPUs first. None for a leaf."""
        if parent.id not in self._named:
            each = [deserved_by(settings_under(parent, child)) for child in self._children(parent)]
            # KAI's queues seldom bound CPU or memory, which must not make those a share.
            found = {
                resource
                for amounts in each
                for resource, amount in amounts.items()
                if amount != UNLIMITED or isinstance(resource, Gpus)
            }
            self._named[parent.id] = tuple(sorted(found, key=_gpus_first)) if each else None
        return self._named[parent.id]

    def reserved(self, parent: Queue, cap: Cap) -> Reserved:
        """Of a cap at or above the parent."""
        key = parent.id, cap.resource
        if key not in self._reserved:
            self._reserved[key] = Reserved()  # This ends the walk where parents form a cycle.
            amounts = {c.id: self.guaranteed(parent, c, cap) for c in self._children(parent)}
            queues = sorted(filter(amounts.__getitem__, amounts), key=str)[: MAX_NAMED + 1]
            self._reserved[key] = Reserved(sum(amounts.values()), tuple(queues))
        return self._reserved[key]

    def guaranteed(self, parent: Queue, child: Queue, cap: Cap) -> Number:
        """A queue is guaranteed at least what its children are."""
        own = part_of(cap, dict(settings_under(parent, child).guaranteed))
        return max(own, self.reserved(child, cap).amount)

    def divide(self, cap: Cap, line: Sequence[Queue], orders: Sequence[Order]) -> Cap:
        """The cap as a queue's pods meet it. `line` leads from the cap's queue down to that one."""
        shares = tuple(self._shares(cap, line, orders))
        matters = "fair_share" in orders or any(each.deserved or each.evicts for each in shares)
        cap = replace(cap, shares=shares if matters else ())
        reserved = self.reserved(line[0], cap)
        if not reserved.amount:
            return cap
        guarantees, above = [], cap
        for level, (parent, child) in enumerate(pairwise(line), 1):
            if not (amount := self.guaranteed(parent, child, cap)):
                break
            above = Cap(
                child.id,
                f"guarantee in {above.source} of {above.queue}",
                cap.resource,
                amount,
                # Teams keep their order within a department's guarantee.
                order=orders[level] if self.named(child) is not None else "greedy_capacity",
                reserved=self.reserved(child, cap).amount,
                shares=cap.shares[level:],
            )
            guarantees.append(above)
        return replace(
            cap,
            reserved=reserved.amount,
            reserved_for=reserved.queues,
            guarantees=tuple(guarantees),
        )

    def _shares(
        self, cap: Cap, line: Sequence[Queue], orders: Sequence[Order]
    ) -> Iterator[QueueShare]:
        for (parent, child), order in zip(pairwise(line), orders, strict=False):
            yield self.share(cap, parent, child, order)
        if self.named(last := line[-1]) is not None:
            yield self.share(cap, last, last, orders[-1])

    def share(self, cap: Cap, parent: Queue, child: Queue, order: Order) -> QueueShare:
        """`order` is the parent's. If the child is the parent itself, for its own pods."""
        own_pods = child is parent
        settings = ShareSettings() if own_pods else settings_under(parent, child)
        source, amounts = "deserved by own pods" if own_pods else "deserved", deserved_by(settings)
        deserved = {
            resource: Cap(child.id, source, resource, amounts.get(resource, 0))
            for resource in self.named(parent) or ()
        }
        # The cap's own resource; or where the siblings name only others, the first of those.
        resource = share_resource(cap) or cap.resource
        unnamed = Cap(child.id, source, resource, 0)
        return QueueShare(
            child.id,
            parent.id,
            tuple(deserved.values()),
            deserved.get(resource) or next(iter(deserved.values()), unnamed),
            settings.weight or 1,
            "medium" if own_pods else child.priority,
            fair=order == "fair_share",
            evicts=parent.evicts,
            reclaimable=settings.reclaimable,
        )


def caps_if_not_preemptible(caps: Iterable[Cap]) -> tuple[Cap, ...]:
    """What cannot be taken back must not be borrowed, at or below a parent that evicts."""
    found: dict[object, Cap] = {}
    for cap in caps:
        evicts = False
        for share in cap.shares:
            evicts |= share.evicts
            for each in share.deserved:
                if evicts and each.limit != UNLIMITED:
                    source = f"{each.source}, not preemptible"
                    made = replace(each, source=source, waits=cap.waits, not_preemptible=True)
                    found.setdefault(made.key, made)
    return tuple(found.values())


def _gpus_first(resource: QuotaResource) -> tuple[int, str]:
    return (Gpus, OfType, Resource).index(type(resource)), repr(resource)
