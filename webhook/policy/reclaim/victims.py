"""The pods and gangs that may be evicted, and for whom."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

from webhook.policy.gangs.gang import Gang
from webhook.policy.model.caps import Cap, QueueShare, Resource
from webhook.policy.model.quantity import Number
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.path import QueuePath
from webhook.policy.quota.podinfo import Phase, PodInfo, QueueAccount
from webhook.policy.state import State


class Obstacles(NamedTuple):
    """What the releaser knows beyond the state."""

    # Gives the timestamp of so many seconds ago.
    ago: Callable[[float], str]
    # The uids of the pods that it has evicted, though the watch may not show that yet.
    evicted: Set[str] = frozenset()
    # Whether the API server would refuse to evict a pod.
    refuses: Callable[[PodInfo], bool] = lambda _: False
    # The PodDisruptionBudget of each uid that has one, and how many evictions each allows.
    budget_of: Mapping[str, Hashable] = {}
    allowed: Mapping[Hashable, int] = {}


@dataclass(eq=False, slots=True)
class Victim:
    """A pod, or all the running members of a gang."""

    pods: list[PodInfo]
    gang: Gang | None = None
    # Its place in the order of preference: lowest priority first, then newest.
    position: int = 0

    @property
    def path(self) -> QueuePath:
        return self.pods[0].account.path

    def amount(self, cap: Cap) -> Number:
        return sum(pod.charge.most.get(cap.resource, 0) for pod in self.pods)


def can_be_evicted(account: QueueAccount) -> bool:
    """A share that is malformed, or whose queue is gone, must not count as none."""
    path = account.path
    if not (path.evicts and account.enforced and account.ref.preemptible) or path.faults:
        return False
    return all(s.reclaimable for s in path.shares) and not any(q.deleted for q in path.queues)


def find(state: State, obstacles: Obstacles, recorded: Iterable[PodInfo]) -> list[Victim]:
    """In the order of preference: those of queues that borrow, or that have victims on record."""
    ledger, on_record = state.ledger, {pod.account for pod in recorded}
    accounts = [
        each
        for each in state.accounts.values()
        if each.uids and each.path.evicts
        if each in on_record or any(ledger.unused(c) < 0 for c in each.path.deserved)
    ]
    found: dict[Hashable, Victim] = {}
    for pod in _old_enough(state, filter(can_be_evicted, accounts), obstacles):
        gang, member = state.gangs.counting(pod.uid), pod.gang
        whole = gang if gang and member and member.is_ganged and not gang.gave_way else None
        found.setdefault(whole or pod.uid, Victim([], whole)).pods.append(pod)
    victims = [each for each in found.values() if _is_whole(each)]
    victims.sort(key=lambda each: max((p.started, p.age) for p in each.pods), reverse=True)
    victims.sort(key=lambda each: max(pod.request.priority for pod in each.pods))
    for position, victim in enumerate(victims):
        victim.position = position
    return victims


def _old_enough(
    state: State, accounts: Iterable[QueueAccount], obstacles: Obstacles
) -> Iterator[PodInfo]:
    for account in accounts:
        min_runtime = account.path.min_runtime
        before = obstacles.ago(min_runtime)
        for pod in state.pods.of_account(account):
            running = pod.phase is Phase.RELEASED and not (pod.reserved or pod.deleted)
            old = pod.started < before or not min_runtime
            spared = pod.never_held or pod.uid in obstacles.evicted or obstacles.refuses(pod)
            if running and old and not spared:
                yield pod


def _is_whole(victim: Victim) -> bool:
    """One member that must stay keeps its whole gang."""
    if (gang := victim.gang) is None:
        return True
    complete = sum(pod.held for pod in victim.pods) == gang.released and not gang.kept
    return complete and all(pod.account.path == victim.path for pod in victim.pods)


def contested(cap: Cap, needs: Usage, path: QueuePath, usage: Snapshot) -> tuple[QueueShare, ...]:
    """If a claimant may take room in its cap from pods of this path: their shares that must borrow.

    Those are the claimant's sibling, at the level where the two part, and the queues below it.
    """
    if (theirs := path.meets(cap)) is None or theirs not in path.holding:
        return ()
    for level, (mine, other) in enumerate(zip(cap.shares, theirs.shares, strict=False)):
        if mine.key != other.key:
            below = tuple(each for each in theirs.shares[level:] if each.deserved)
            return below if usage.may_reclaim(mine, needs) else ()
    return ()


def borrows(victim: Victim, share: QueueShare, usage: Snapshot, *, wholly: bool) -> bool:
    """Whether its queue is above what it deserves; or with `wholly`, not below it afterwards."""
    if not (victim.amount(share.measure) and usage.unused(share.measure) < 0):
        return False
    if not wholly:
        return True
    gpus = (each for each in share.deserved if not isinstance(each.resource, Resource))
    amounts = ((each, victim.amount(each)) for each in (share.measure, *gpus))
    return all(usage.unused(each) + amount <= 0 for each, amount in amounts if amount)
