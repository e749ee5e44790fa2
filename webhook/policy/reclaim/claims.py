"""The waiting pods that take back what their queues deserve, and the victims of each.

A plan changes nothing. It counts the pods that are being deleted as gone, so it can be made again
at any time, by any leader, without anyone being evicted twice for one claimant.
"""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from webhook.policy.cycle.order import Line, Order, Place, shares_in_line
from webhook.policy.cycle.turns import Landing, Turn, turn_of
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.podinfo import PodInfo, QueueAccount
from webhook.policy.reclaim import victims
from webhook.policy.reclaim.search import Search
from webhook.policy.reclaim.served import Served, spare
from webhook.policy.reclaim.trial import Trial, members_by_domain
from webhook.policy.reclaim.victims import Choice, Obstacles, Victim, cost
from webhook.policy.state import State

# A pod that is this long past its deletion time is stuck, and its room is not counted on.
OVERDUE_SECONDS = 60.0


class Claim(NamedTuple):
    """A pod, or a gang's first member, that has room once its victims and earlier ones are gone."""

    pod: PodInfo
    victims: tuple[PodInfo, ...]
    # Those of them whose gang has lost members to this claim already.
    torn: tuple[PodInfo, ...] = ()

    @property
    def is_recorded(self) -> bool:
        """Whether the pod carries this claim already. Nobody is evicted before it does."""
        written = self.pod.victims
        return written is not None and {pod.uid for pod in self.victims} <= set(written)


class Plan:
    """It is good until the state changes."""

    def __init__(self, state: State, obstacles: Obstacles) -> None:
        self._state, self._obstacles = state, obstacles
        self._served: list[Served] = []
        self._chosen: Choice = []

    def claims(self, skip: Container[object] = ()) -> Iterator[Claim | EquivalenceClass]:
        """In the order of the line. A class is given in place of a claim that cannot be met."""
        ledger = self._state.ledger
        waiting = [
            each
            for each in self._state.pending.classes.values()
            if _may_claim(each, self._state) and each not in skip
        ]
        if not waiting or not (self._borrowers or self._on_record):
            return
        usage = self._trial.usage
        order = Order(usage)
        line: Line[EquivalenceClass] = Line(order)
        for each in waiting:
            if (turn := turn_of(each, 0, ledger)).may_reclaim(ledger):
                line.add(Place(each, turn, shares_in_line(turn.head)))
        while first := line.first():
            line.discard(first.item)
            turn, batch = first.turn, first.item.batch(first.turn.start)
            yield (claim := self._claim(turn, batch)) or first.item
            start = turn.start + len(batch)
            more = claim and start < len(first.item.pods)
            if more and (turn := turn_of(first.item, start, usage)).may_reclaim(usage):
                line.add(Place(first.item, turn, shares_in_line(turn.head)))
            order.use_changed(batch[0])
            order.refresh(usage)

    def without_spare_victims(self, claims: Sequence[Claim]) -> list[Claim]:
        """A later claim's victims can leave room over, which then serves an earlier claim too."""
        if sum(bool(claim.victims) for claim in claims) < 2:
            return list(claims)
        recorded = {pod.uid for pod in self._on_record}
        order = sorted(self._chosen, key=lambda v: (v.pods[0].uid not in recorded, v.position))
        spared = {
            pod for each in spare(self._trial, self._served, order[::-1]) for pod in each.pods
        }
        return [c._replace(victims=tuple(p for p in c.victims if p not in spared)) for c in claims]

    @cached_property
    def _trial(self) -> Trial:
        pods, overdue = self._state.pods, self._obstacles.ago(OVERDUE_SECONDS)
        leaving = {uid for uid, pod in pods.terminating.items() if (pod.deleted or "") >= overdue}
        leaving |= {pod.uid for pod in self._on_record if pod.deleted}
        leaving |= pods.by_uid.keys() & self._obstacles.evicted
        return Trial(self._state, self._obstacles, map(pods.by_uid.__getitem__, leaving))

    @cached_property
    def _borrowers(self) -> list[QueueAccount]:
        return victims.borrowers(self._state)

    @cached_property
    def _candidates(self) -> list[Victim]:
        return victims.find(self._state, self._borrowers, self._obstacles)

    @cached_property
    def _recorded_victims(self) -> list[Victim]:
        """They are checked like any others, since a tenant can write the record too."""
        accounts = dict.fromkeys(pod.account for pod in self._on_record if not pod.deleted)
        return victims.find(self._state, accounts, self._obstacles)

    @cached_property
    def _on_record(self) -> list[PodInfo]:
        pods = self._state.pods
        uids = {uid for pod in pods.queued.values() for uid in pod.victims or ()}
        return [pods.by_uid[uid] for uid in uids if uid in pods.by_uid]

    def _claim(self, turn: Turn, batch: list[PodInfo]) -> Claim | None:
        """If it can be met, the trial is changed to match."""
        usage, head = self._trial.usage, turn.head
        shares = head.account.path.shares
        landings = [n for n in turn.landings if usage.may_reclaim_any(shares, n.usage)]
        recorded = self._recorded(head)
        torn = tuple(p for each in self._torn_gangs(batch, landings, recorded) for p in each.pods)
        found = [
            (choice, landing)
            for landing in landings
            if (choice := self._choose(batch, landing, recorded)) is not None
        ]
        if not found:
            return Claim(head, torn, torn) if torn else None
        # An earlier leader may yet evict those on record, so they come before any others.
        choice, landing = min(found, key=lambda n: (not set(n[0]) <= set(recorded), cost(n[0])))
        self._served.append(served := Served(self._state, self._trial, batch, landing))
        self._chosen += choice
        for victim in choice:
            self._trial.take(victim)
        served.admit()
        return Claim(head, (*torn, *(pod for victim in choice for pod in victim.pods)), torn)

    def _recorded(self, head: PodInfo) -> list[Victim]:
        uids = set(head.victims or ())
        return [each for each in self._recorded_victims if each.pods[0].uid in uids] if uids else []

    def _torn_gangs(
        self, batch: list[PodInfo], landings: list[Landing], recorded: list[Victim]
    ) -> Choice:
        """Take the rest of each gang that has lost only some members to this claim so far."""
        usage, torn = self._trial.usage, []
        for victim in recorded:
            if victim.gang and (gone := victim.gang.needed):
                searches = [self._search(batch, each) for each in landings]
                usage.charge(victim.pods[0], gone)
                borrowed = any(search.may_evict(victim) for search in searches)
                usage.charge(victim.pods[0], -gone)
                if borrowed:
                    self._trial.take(victim)
                    torn.append(victim)
        return torn

    def _search(self, batch: Sequence[PodInfo], landing: Landing) -> Search:
        head, domains = batch[0], members_by_domain(self._state, batch, landing)
        caps = self._state.holding(head)
        return Search(self._trial, head.account.cluster, caps, landing.usage, domains)

    def _choose(
        self, batch: list[PodInfo], landing: Landing, recorded: list[Victim]
    ) -> Choice | None:
        search = self._search(batch, landing)
        if search.caps_have_room:  # A single pod is then released, whatever the nodes have.
            return [] if len(batch) == 1 or search.nodes_have_room else None
        if search.is_hopeless:
            return None
        return search.among(recorded) or search.among(self._candidates)


def _may_claim(waiting: EquivalenceClass, state: State) -> bool:
    """A quick test. Most waiting pods are of queues that have all they deserve."""
    head = waiting.pods[0]
    if not (head.account.path.evicts and head.capped) or waiting.batch_size() > len(waiting.pods):
        return False
    return any(state.ledger.unused(each) > 0 for each in head.account.path.deserved)
