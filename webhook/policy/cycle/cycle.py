"""One round of releasing: which waiting pods may go now, and why the others may not.

A pod that may go is charged here, before anything is sent, and stays charged until the ledger
sees the outcome. That is what makes caps exact.
"""

import heapq
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.steering import steer
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap, GangIncomplete, QueueFull, Refusal
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.charge import Row
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.podinfo import CapUsage, Gang, Phase, PodInfo
from webhook.policy.quota.settings import PRIORITIES

# How long unbound pods get to bind, and so to free the types that they did not land on.
BIND_SECONDS = 5.0
# How long to wait for a cap or a PodGroup that the replica which gated a pod may have seen first.
SETTLE_SECONDS = 2.0

Rank = tuple[bool, int, tuple[str, str, str]]


@dataclass
class Cycle:
    ledger: Ledger
    # None decides at once, as for files, where nothing will bind or arrive.
    now: float | None
    unreachable: Container[ClusterState] = ()
    # False while some cluster's usage is unknown: then only pods that no cap holds may go.
    usage_known: bool = True
    lifts: list[PodInfo] = field(default_factory=list)
    holds: dict[EquivalenceClass, Refusal] = field(default_factory=dict)
    # A strict cap, and the pod at the head of its line.
    blocked: dict[CapUsage, PodInfo] = field(default_factory=dict)
    # When a pod that waits only for time to pass should be looked at again.
    again_at: float | None = None

    def run(self, most: int | None = None) -> "Cycle":
        """Go through the line in order, until `most` pods are lifted. A gang is never split."""
        heap = [
            (*found, i, lane)
            for i, lane in enumerate(list(self.ledger.line.lanes))
            if (found := self._next(lane))
        ]
        heapq.heapify(heap)
        while heap and (most is None or len(self.lifts) < most):
            _, unit, i, lane = heapq.heappop(heap)
            if self._release(lane, unit) and (found := self._next(lane)):
                heapq.heappush(heap, (*found, i, lane))
        return self

    def _next(self, lane: EquivalenceClass) -> tuple[Rank, list[PodInfo]] | None:
        """The pods of a lane that go next, together, and their place in the line."""
        waiting = self.ledger.line.lanes.get(lane)
        if not waiting or waiting[0].account.cluster in self.unreachable:
            return None
        count, begun = 1, False
        if isinstance(lane, Gang):
            # A member that no cap holds goes by itself, unless no node could take it.
            out = [m for m in lane.members if m.state in _OUT or not (m.capped or m.stuck)]
            count = max(1, lane.size - len(out))
            if count > len(waiting):
                self.holds[lane] = GangIncomplete(lane.name, len(out) + len(waiting), lane.size)
                return None
            begun = len(out) < lane.size and any(member.capped for member in out)
        unit = [waiting[0]] if count == 1 else list(waiting.islice(0, count))
        return rank(unit[-1], begun=begun), unit

    def _release(self, lane: EquivalenceClass, unit: list[PodInfo]) -> bool:
        head = unit[0]
        if not head.capped or head.account.path.incomplete:
            if head.account.enforced and self._pause(head.seen_at + SETTLE_SECONDS):
                return False
            if not head.capped:
                self.ledger.start_lift(head, head.request)
                self.lifts.append(head)
                return True
        if not self.usage_known:
            return False
        if len(unit) > 1 and (too_large := gang_excess(unit)):
            self.holds[lane] = too_large
            return False
        if len(unit) == 1 and self._hesitate(head):
            return False
        short = self._lift(unit, narrowly=False)
        if short and len(unit) > 1:
            # Members that are each charged for every type can crowd out their own gang.
            short = self._lift(unit, narrowly=True)
        if short:
            self._hold(lane, unit, *short)
        return not short

    def _lift(self, unit: list[PodInfo], *, narrowly: bool) -> tuple[PodInfo, list[int]] | None:
        """Lift all or none. Gives the pod that did not fit, and the caps that it waits for."""
        for done, entry in enumerate(unit):
            price = entry.price
            full = [self._full(entry, row) for row in price.rows]
            allowed = [i for i, caps in enumerate(full) if price.avoidable.issuperset(caps)]
            if narrowly:
                allowed = allowed[:1]
            if allowed:
                reach = self.ledger.reach(entry)
                steered = steer(
                    entry.account, entry.request, reach, price, allowed, full[allowed[0]]
                )
                self.ledger.start_lift(entry, steered)
                # The charge is computed anew from the steered pod. It is what must fit.
                if not (over := self._over(entry)):
                    continue
                full = [over]
            for undone in unit[: done + 1]:
                self.ledger.cancel_lift(undone)
            # It does not wait for a cap that it could never fit.
            caps = entry.account.path.caps
            within = [
                each
                for each, row in zip(full, price.rows, strict=False)
                if all(row[i] <= caps[i].limit for i in each)
            ]
            return entry, list(dict.fromkeys(i for each in within or full for i in each))
        for entry in unit:
            self.lifts.append(entry)
            price = entry.price
            for tally, most, least in zip(
                entry.account.tallies, price.most, price.least, strict=True
            ):
                if most != least and self.now is not None:
                    tally.uncertain_at = self.now
        return None

    def _full(self, entry: PodInfo, row: Row) -> list[int]:
        """The caps that have no room for these amounts, or that an earlier pod waits for."""
        account = entry.account
        caps, tallies = account.path.caps, account.tallies
        return [
            i
            for i in account.path.holding
            if row[i]
            and (tallies[i] in self.blocked or tallies[i].charged + row[i] > caps[i].limit)
        ]

    def _over(self, entry: PodInfo) -> list[int]:
        account, most = entry.account, entry.price.most
        caps = account.path.caps
        return [
            i
            for i in account.path.holding
            if most[i] and account.tallies[i].charged > caps[i].limit
        ]

    def _hesitate(self, entry: PodInfo) -> bool:
        """Steering is never undone, so it waits for pods that may yet land elsewhere."""
        rows, account = entry.price.rows, entry.account
        if self.now is None or len(rows) < 2:
            return False
        caps, tallies = account.path.caps, account.tallies
        full = [self._full(entry, row) for row in rows]
        until = max(
            (
                min(tallies[i].uncertain_at for i in each) + BIND_SECONDS
                for row, each in zip(rows, full, strict=True)
                if each
                and all(
                    tallies[i] not in self.blocked
                    and tallies[i].charged - tallies[i].uncertain + row[i] <= caps[i].limit
                    for i in each
                )
            ),
            default=self.now,
        )
        if all(full) or until <= self.now:
            return False
        if entry.hesitant_at is None:
            entry.hesitant_at = self.now
        if not self._pause(min(until, entry.hesitant_at + BIND_SECONDS)):
            return False
        self._block(entry, [i for i in account.path.holding if entry.price.most[i]])
        return True

    def _pause(self, until: float) -> bool:
        if self.now is None or self.now >= until:
            return False
        self.again_at = min(until, self.again_at or until)
        return True

    def _hold(
        self, lane: EquivalenceClass, unit: list[PodInfo], entry: PodInfo, waits_for: list[int]
    ) -> None:
        account, first = entry.account, waits_for[0]
        cap, tally = account.path.caps[first], account.tallies[first]
        needed = sum(_amounts(member, member.price.most).get(tally, 0) for member in unit)
        ahead = self.blocked.get(tally)
        gang = lane.name if isinstance(lane, Gang) and len(unit) > 1 else None
        self.holds[lane] = QueueFull(
            cap,
            tally.charged,
            0,
            needed,
            waits=True,
            behind=str(ahead) if ahead else None,
            gang=gang,
        )
        # A gang that does not fit its caps even when they are empty blocks nobody.
        if any(account.tallies[i].charged or account.tallies[i] in self.blocked for i in waits_for):
            self._block(entry, waits_for, head=unit[0])

    def _block(self, entry: PodInfo, caps: list[int], head: PodInfo | None = None) -> None:
        for i in caps:
            if entry.account.path.caps[i].strict:
                self.blocked.setdefault(entry.account.tallies[i], head or entry)


_OUT = (Phase.LIFTING, Phase.RELEASED)


def rank(entry: PodInfo, *, begun: bool = False) -> Rank:
    """A partly released gang first, then the queue's priority, then age."""
    return not begun, -PRIORITIES.index(entry.account.path.queue.priority), entry.order


def _amounts(entry: PodInfo, row: Row) -> dict[CapUsage, Number]:
    return dict(zip(entry.account.tallies, row, strict=True))


def gang_excess(members: Sequence[PodInfo], copies: int = 1) -> ExceedsCap | None:
    """A cap that the members together exceed wherever they land. The last counts `copies` times."""
    last = members[-1]
    totals = {tally: n * copies for tally, n in _amounts(last, last.price.least).items()}
    for member in members[:-1]:
        for tally, amount in _amounts(member, member.price.least).items():
            if tally in totals:
                totals[tally] += amount
    name = last.membership[0]
    for i, (cap, tally) in enumerate(
        zip(last.account.path.caps, last.account.tallies, strict=True)
    ):
        if totals[tally] > cap.limit and last.price.least[i] and i not in last.price.avoidable:
            return ExceedsCap(cap, totals[tally], name)
    return None
