"""The fewest victims that give one claimant room, in its caps and on the nodes.

That is a covering problem with no fast exact solution. A few greedy choices are made, each is cut
down to the victims that it cannot do without, and the smallest wins.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import Cap, QueueShare
from webhook.policy.model.quantity import Number, ratio
from webhook.policy.nodes.shapes import MAX_SHAPES, Shape, demand_of
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.reclaim import victims
from webhook.policy.reclaim.trial import Members, Trial, fits, occupy
from webhook.policy.reclaim.victims import Victim

# These bound the work: how many nodes are tried for a claimant's pods together, and how many
# values of a topology label.
MAX_NODES = 64
MAX_DOMAINS = 8

Choice = list[Victim]


def cost(choice: Choice) -> tuple[int, list[int]]:
    """Fewest pods, and then the choice whose least preferred victim is the most preferred."""
    positions = sorted((each.position for each in choice), reverse=True)
    return sum(len(each.pods) for each in choice), positions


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
        return any(fits(self._free, members) for members in self._domains)

    @property
    def is_hopeless(self) -> bool:
        """Whether some full cap is not one at which the claimant may take anything back."""
        may_reclaim, needs = self._usage.may_reclaim, self._needs
        return not all(any(may_reclaim(s, needs) for s in cap.shares) for cap in self._short)

    def may_evict(self, victim: Victim) -> bool:
        account, usage = victim.pods[0].account, self._usage
        if account not in self._contested:
            found = (victims.contested(c, self._needs, account.path, usage) for c in self._caps)
            self._contested[account] = list(filter(None, found))
        return any(
            all(victims.borrows(victim, share, usage, wholly=self._wholly) for share in shares)
            for shares in self._contested[account]
        ) and self._trial.allows(victim)

    def among(self, candidates: Sequence[Victim]) -> Choice | None:
        """A queue is taken below what it deserves only if there is no other way."""
        for wholly in True, False:
            self._wholly, best = wholly, None
            for choice in filter(None, self._choices(candidates)):
                best = min(best or choice, choice, key=cost)
                if cost(best)[0] == 1:
                    break
            if best:
                return best
        return None

    def _choices(self, candidates: Sequence[Victim]) -> Iterator[Choice | None]:
        yield self._finished([], candidates)
        candidates = [each for each in candidates if self.may_evict(each)]
        largest = self._largest_first(candidates)
        yield self._finished([], largest, candidates)
        if self.nodes_have_room:
            return
        for members in islice(sorted(self._domains, key=self._lacking), MAX_DOMAINS):
            if (for_nodes := self._clear_nodes(members, candidates)) is not None:
                yield self._finished(for_nodes, largest, candidates)

    def _finished(
        self, taken: Choice, order: Iterable[Victim], preferred: Sequence[Victim] = ()
    ) -> Choice | None:
        """Add to the victims that are taken already, until the caps have room. Put all back."""
        more = self._take_until(lambda: self.caps_have_room, filter(self._helps, order))
        if more and preferred:  # Any victim may do for the rest that the last one covers.
            self._trial.put_back(last := more.pop())
            fewer = (each for each in preferred if len(each.pods) <= len(last.pods))
            more.append(next(filter(self._completes, fewer), last))
            self._trial.take(more[-1])
        return self._settled(taken + more, lambda: self.caps_have_room and self.nodes_have_room)

    def _take_until(self, done: Callable[[], bool], order: Iterable[Victim]) -> Choice:
        taken: Choice = []
        for victim in () if done() else filter(self.may_evict, order):
            self._trial.take(victim)
            taken.append(victim)
            if done():
                break
        return taken

    def _settled(self, taken: Choice, done: Callable[[], bool]) -> Choice | None:
        """Those of the victims that are needed, if they are enough. All are put back."""
        enough, needed = done(), []
        for victim in sorted(taken, key=lambda each: cost([each]), reverse=True):
            self._trial.put_back(victim)
            if enough and not done():
                self._trial.take(victim)
                needed.append(victim)
        for victim in needed:
            self._trial.put_back(victim)
        return needed if enough else None

    def _helps(self, victim: Victim) -> bool:
        return any(map(victim.amount, self._usage.short_of(self._short, self._needs)))

    def _completes(self, victim: Victim) -> bool:
        if not self.may_evict(victim):
            return False
        self._trial.take(victim)
        complete = self.caps_have_room and self.nodes_have_room
        self._trial.put_back(victim)
        return complete

    def _largest_first(self, candidates: Sequence[Victim]) -> list[Victim]:
        """By how much of what the caps lack each of its pods gives."""
        lacking = {c: self._needs[c.resource] - self._usage.available(c) for c in self._short}

        def gain(victim: Victim) -> Number:
            parts = (ratio(min(victim.amount(c), n), n) for c, n in lacking.items() if n > 0)
            return ratio(sum(parts), len(victim.pods))

        return sorted(candidates, key=gain, reverse=True)

    def _lacking(self, members: Members) -> int:
        places = self._free.places
        return sum(max(0, n - places(s.demand, s.nodes, n)) for s, n in members.items())

    def _clear_nodes(self, members: Members, candidates: Sequence[Victim]) -> Choice | None:
        """Take victims until each member has a place, the largest first. They stay taken."""
        on_node = {shape: self._by_node(candidates) for shape in islice(members, MAX_SHAPES)}
        taken, placed = [], []
        largest = sorted(members, key=lambda s: s.demand[0][1] * bool(s.accelerators), reverse=True)
        pods = [shape for shape in largest for _ in range(members[shape])]
        for shape in pods:
            if not self._free.holding(shape.demand, shape.nodes):
                tries = max(2, MAX_NODES // len(pods))
                for victim in self._cheapest_node(shape, on_node.get(shape, {}), tries):
                    self._trial.take(victim)
                    taken.append(victim)
            if not (place := occupy(self._free, {shape: 1})):
                break
            placed += place
        for slot, shape in placed:
            self._free.add(slot, shape.demand, 1)
        if len(placed) == len(pods):
            return taken
        for victim in taken:
            self._trial.put_back(victim)
        return None

    def _by_node(self, candidates: Sequence[Victim]) -> dict[int, list[Victim]]:
        """By slot. The nodes with the fewest pods to evict come first."""
        found: dict[int, dict[Victim, None]] = {}
        for victim in candidates:
            for pod in victim.pods if victim.pods[0].account.cluster is self._cluster else ():
                if node := self._cluster.nodes.by_name.get(pod.node):
                    found.setdefault(node.slot, {})[victim] = None
        return dict(sorted(((s, [*v]) for s, v in found.items()), key=lambda each: cost(each[1])))

    def _cheapest_node(self, shape: Shape, on_node: dict[int, list[Victim]], tries: int) -> Choice:
        found: list[Choice] = []
        for slot in [each for each in on_node if shape.nodes >> each & 1]:
            if choice := self._clear(slot, shape, on_node[slot]):
                found.append(choice)
            else:
                del on_node[slot]  # A large gang must not try it again for each member.
            if len(found) == tries:
                break
        return min(found, key=cost, default=[])

    def _clear(self, slot: int, shape: Shape, there: list[Victim]) -> Choice | None:
        def has_room() -> bool:
            return bool(self._free.holding(shape.demand, 1 << slot))

        def size(victim: Victim) -> tuple[int, int]:
            return len(victim.pods), -dict(demand_of(victim.pods[0].request)).get(main, 0)

        main = shape.demand[0][0]
        orders = (there, sorted(there, key=size))
        choices = (self._settled(self._take_until(has_room, each), has_room) for each in orders)
        return min(filter(None, choices), key=cost, default=None)
