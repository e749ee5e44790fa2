"""A turn in a cycle: the next pods of a class, and what they would add to their queue's shares."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from webhook.policy.model.caps import Cap, QueueShare, QuotaResource
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.quantity import Number
from webhook.policy.pending import EquivalenceClass, Rank
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import PodInfo


class Landing(NamedTuple):
    """Flavors on which a batch costs the same, and what all its pods together cost there."""

    flavors: frozenset[Flavor | None]
    usage: Usage


class Turn(NamedTuple):
    """A batch for the cycle to try: the pods of a class from position `start` on."""

    waiting: EquivalenceClass
    start: int
    rank: Rank
    head: PodInfo
    # Empty where no cap of the pods is divided.
    landings: Sequence[Landing] = ()

    @property
    def has_claim(self) -> bool:
        """Whether its claim to evicted room is on record, and counts."""
        return self.head.victims is not None and not self.rank.not_begun

    def blocks(self, cap: Cap) -> bool:
        """Whether later pods must wait for it. Under any order they must, for evicted room."""
        return cap.strict or self.has_claim

    def is_deserved(self, share: QueueShare, usage: Snapshot) -> bool:
        return any(usage.is_deserved(share, each.usage) for each in self.landings)

    def may_reclaim(self, usage: Snapshot) -> bool:
        path = self.head.account.path
        return path.evicts and any(
            usage.may_reclaim_any(path.shares, n.usage) for n in self.landings
        )


def turn_of(waiting: EquivalenceClass, start: int, usage: Snapshot) -> Turn:
    turn = Turn(waiting, start, waiting.rank(start), waiting.pods[start])
    if not turn.head.account.path.share_totals:
        return turn
    turn = turn._replace(landings=landings(waiting.batch(start)))
    # A tenant can write the record of a claim too, so it counts only on a pod that may have one.
    if turn.head.victims is not None and turn.may_reclaim(usage):
        return turn._replace(rank=turn.rank._replace(not_begun=False))
    return turn


def landings(batch: Sequence[PodInfo]) -> list[Landing]:
    """The members of a gang are taken to land alike, where they can."""
    lead = next((pod for pod in batch if pod.request.gpus), batch[0])
    alike: dict[tuple[Number, ...], set[Flavor | None]] = {}
    for assignment, usage in lead.charge.on.items():
        alike.setdefault(tuple(usage.values()), set()).add(assignment.flavor)
    charges = {id(pod.charge): pod.charge for pod in batch}
    counts = Counter(id(pod.charge) for pod in batch)
    found = []
    for flavors in alike.values():
        total: dict[QuotaResource, Number] = dict.fromkeys(batch[0].account.path.resources, 0)
        for key, charge in charges.items():
            there = [usage for a, usage in charge.on.items() if a.flavor in flavors]
            for resource in total:
                most = max(usage.get(resource, 0) for usage in there or [charge.most])
                total[resource] += counts[key] * most
        found.append(Landing(frozenset(flavors), total))
    return found
