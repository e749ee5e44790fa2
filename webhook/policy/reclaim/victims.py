"""The pods and gangs that may be evicted, and for whom."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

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


class Victim(Struct, eq=False, gc=False):
    """A pod, or all the running members of a gang."""

    pods: list[PodInfo]
    # Victims of one kind free the same amounts of the same queues, so one answer serves for all.
    kind: Hashable
    gang: Gang | None = None
    # Its place in the order of preference: lowest priority first, then not started, then newest.
    position: int = 0

    @property
    def path(self) -> QueuePath:
        return self.pods[0].account.path

    def amount(self, cap: Cap) -> Number:
        return sum(pod.charge.most.get(cap.resource, 0) for pod in self.pods)


Choice = list[Victim]


def cost(choice: Choice) -> tuple[int, list[int]]:
    """Fewest pods, and then the choice whose least preferred victim is the most preferred."""
    positions = sorted((each.position for each in choice), reverse=True)
    return sum(len(each.pods) for each in choice), positions


def can_be_evicted(account: QueueAccount) -> bool:
    """A share that is malformed, or whose queue is gone, must not count as none."""
    path = account.path
    if not (path.evicts and account.enforced and account.ref.preemptible) or path.faults:
        return False
    return all(s.reclaimable for s in path.shares) and not any(q.deleted for q in path.queues)


def borrowers(state: State) -> list[QueueAccount]:
    unused = state.ledger.unused
    evicting = (each for each in state.accounts.values() if each.uids and each.path.evicts)
    return [each for each in evicting if any(unused(c) < 0 for c in each.path.deserved)]


def find(state: State, accounts: Iterable[QueueAccount], obstacles: Obstacles) -> list[Victim]:
    """Those of these accounts, in the order of preference. A gang has the place of its last pod."""
    pods = list(_old_enough(state, filter(can_be_evicted, accounts), obstacles))
    pods.sort(key=attrgetter("started", "created", "name"), reverse=True)
    pods.sort(key=lambda pod: (pod.request.priority, bool(pod.node)))
    victims: list[Victim] = []
    gangs: dict[Gang, Victim] = {}
    for position, pod in enumerate(pods):
        gang = state.gangs.counting(pod.uid)
        if gang and not gang.gave_way and pod.gang and pod.gang.is_ganged:
            whole = gangs.setdefault(gang, Victim([], gang, gang))
            whole.pods.append(pod)
            whole.position = position
        else:
            victims.append(Victim([pod], (pod.account, id(pod.charge)), None, position))
    victims += (each for gang, each in gangs.items() if _is_whole(gang, each))
    return sorted(victims, key=attrgetter("position"))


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


def _is_whole(gang: Gang, victim: Victim) -> bool:
    """One member that must stay keeps its whole gang."""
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
