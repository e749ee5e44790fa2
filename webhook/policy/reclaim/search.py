"""The fewest victims that give one claimant room, in its caps and on the nodes.

That is a covering problem with no fast exact solution. A few greedy choices are made, each is cut
down to the victims that it cannot do without, and the smallest wins. Where the candidates are few,
every smaller set is tried as well.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import inf

from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import Cap, QueueShare
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.reclaim import victims
from webhook.policy.reclaim.clearing import Clearing
from webhook.policy.reclaim.trial import Members, Trial
from webhook.policy.reclaim.victims import Choice, Victim, cost

# How many values of a topology label have their nodes cleared on trial.
MAX_DOMAINS = 8
# How many victims are tried in place of the last one.
MAX_SWAPS = 32
# Up to how many candidates all sets are tried, and after how many sets that gives up.
FEW, MAX_SETS = 16, 2000


class Search:
    """Every method that is not private leaves the trial as it found it."""

    def __init__(
        self,
        trial: Trial,
        cluster: ClusterState,
        caps: Sequence[Cap],
        needs: Usage,
        domains: Sequence[Members],
    ) -> None:
        self._trial, self._cluster, self._needs, self._domains = trial, cluster, needs, domains
        self._usage, self._free = trial.usage, trial.free(cluster)
        self._short = trial.usage.short_of(caps, needs)
        self._caps = self._short or caps
        self._contested: dict[QueueAccount, list[tuple[QueueShare, ...]]] = {}
        self._wholly = False

    @property
    def caps_have_room(self) -> bool:
        return not self._usage.short_of(self._short, self._needs)

    @property
    def nodes_have_room(self) -> bool:
        return any(self._trial.has_room(self._cluster, members) for members in self._domains)

    @property
    def is_hopeless(self) -> bool:
        """Whether some full cap is not one at which the claimant may take anything back."""
        return not all(self._usage.may_reclaim_any(cap.shares, self._needs) for cap in self._short)

    def may_evict(self, victim: Victim) -> bool:
        return self._borrows(victim) and self._trial.allows(victim)

    def _borrows(self, victim: Victim) -> bool:
        account, usage = victim.pods[0].account, self._usage
        if account not in self._contested:
            found = (victims.contested(c, self._needs, account.path, usage) for c in self._caps)
            self._contested[account] = list(filter(None, found))
        return any(
            all(victims.borrows(victim, share, usage, wholly=self._wholly) for share in shares)
            for shares in self._contested[account]
        )

    def _evictable(
        self, order: Iterable[Victim], test: Callable[[Victim], bool]
    ) -> Iterator[Victim]:
        """Victims may be taken meanwhile. A kind that has once failed the test will always."""
        failed = set()
        for victim in order:
            if victim.kind not in failed and self._trial.allows(victim):
                if test(victim) and self._borrows(victim):
                    yield victim
                else:
                    failed.add(victim.kind)

    def among(self, candidates: Sequence[Victim]) -> Choice | None:
        """A queue is taken below what it deserves only if there is no other way."""
        for wholly in True, False:
            self._wholly, best = wholly, None
            for choice in filter(None, self._choices(candidates)):
                best = min(best or choice, choice, key=cost)
                if cost(best)[0] == 1:
                    break
            if best := self._smallest(candidates, best):
                return best
        return None

    def _smallest(self, candidates: Sequence[Victim], best: Choice | None) -> Choice | None:
        """Depth first. The largest victim is taken last, since only that one may overshoot."""
        if best and cost(best)[0] == 1:
            return best
        few = list(islice(self._evictable(candidates, lambda _: True), FEW + 1))
        few.sort(key=lambda victim: sum(map(victim.amount, self._short)))
        tries = iter(range(MAX_SETS if len(few) <= FEW else 0))

        def extend(taken: Choice, rest: list[Victim]) -> None:
            nonlocal best
            for position, victim in enumerate(rest):
                choice = [*taken, victim]
                if (best and cost(choice) >= cost(best)) or not self.may_evict(victim):
                    continue
                if next(tries, None) is None:
                    return
                self._trial.take(victim)
                if self._is_served():
                    best = choice
                else:
                    extend(choice, rest[position + 1 :])
                self._trial.put_back(victim)

        extend([], few)
        for victim in best or ():
            self._trial.take(victim)
        return best and self._trial.needed(best, self._is_served)

    def _is_served(self) -> bool:
        return self.caps_have_room and self.nodes_have_room

    def _choices(self, candidates: Sequence[Victim]) -> Iterator[Choice | None]:
        yield self._finished([], candidates)
        kinds = {each.kind: each for each in candidates}
        borrowing = {kind for kind, each in kinds.items() if self._borrows(each)}
        candidates = [each for each in candidates if each.kind in borrowing]
        largest = self._largest_first(candidates)
        yield self._finished([], largest, candidates)
        if self.nodes_have_room:
            return
        clearing = Clearing(self._trial, self._cluster, candidates, self.may_evict)
        unbound = [each for each in candidates if not any(pod.node for pod in each.pods)]
        for members in islice(sorted(self._domains, key=self._lacking_on_nodes), MAX_DOMAINS):
            if (for_nodes := clearing.take_for(members)) is not None:
                yield self._finished(for_nodes, largest, candidates)
            if not self._trial.rivals(self._cluster):
                continue
            # Pods that wait for a node would take the room first. They go too, or get their own.
            for gone in unbound, []:
                taken = self._trial.take_until(lambda: False, filter(self.may_evict, gone))
                for_nodes = clearing.take_for(Counter(members) + self._trial.rivals(self._cluster))
                yield self._finished(taken + (for_nodes or []), largest, candidates)

    def _finished(
        self, taken: Choice, order: Iterable[Victim], preferred: Sequence[Victim] = ()
    ) -> Choice | None:
        """Add to the victims that are taken already, until the caps have room. Put all back."""
        more = self._trial.take_until(
            lambda: self.caps_have_room, self._evictable(order, self._helps)
        )
        if more and preferred:  # Any victim may do for the rest that the last one covers.
            # If they are too few, a gang may give more before its queue is down to its share.
            most_pods = len(more[-1].pods) if self.caps_have_room else inf
            self._trial.put_back(last := more.pop())
            more.append(self._in_place_of(last, preferred, most_pods))
            self._trial.take(more[-1])
        return self._trial.needed(taken + more, self._is_served)

    def _helps(self, victim: Victim) -> bool:
        return any(map(victim.amount, self._usage.short_of(self._short, self._needs)))

    def _in_place_of(self, last: Victim, preferred: Sequence[Victim], most_pods: float) -> Victim:
        lacking = self._lacking_in_caps()

        def is_enough(victim: Victim) -> bool:
            covers = all(victim.amount(cap) >= amount for cap, amount in lacking.items())
            return covers and len(victim.pods) <= most_pods

        for victim in islice(self._evictable(preferred, is_enough), MAX_SWAPS):
            self._trial.take(victim)
            complete = self._is_served()
            self._trial.put_back(victim)
            if complete:
                return victim
        return last

    def _lacking_in_caps(self) -> dict[Cap, Number]:
        short = self._usage.short_of(self._short, self._needs)
        return {cap: self._needs[cap.resource] - self._usage.available(cap) for cap in short}

    def _largest_first(self, candidates: Sequence[Victim]) -> list[Victim]:
        """By how much of what the caps lack each of its pods gives."""
        lacking = self._lacking_in_caps()

        def gain(victim: Victim) -> Number:
            parts = (ratio(min(victim.amount(cap), n), n) for cap, n in lacking.items())
            return ratio(sum(parts), len(victim.pods))

        gains = {kind: float(gain(v)) for kind, v in {v.kind: v for v in candidates}.items()}
        return sorted(candidates, key=lambda each: gains[each.kind], reverse=True)

    def _lacking_on_nodes(self, members: Members) -> int:
        places = self._free.places
        return sum(max(0, n - places(s.demand, s.nodes, n)) for s, n in members.items())
