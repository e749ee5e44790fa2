"""One release cycle: go through the line in order, and choose the pods whose gates may be lifted.

A cycle charges its choices to a snapshot, and changes nothing in the state. The releaser then
passes each to `State.start_lift`; `gpugate why` only looks at them.
"""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from webhook.policy import gangs
from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.steering import steer
from webhook.policy.cycle.waitlist import Hold, Turn, Waitlist
from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueFull
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.pending import Rank
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State

# How long unbound pods get to bind, and so to free the types that they did not land on.
BIND_SECONDS = 5.0
# How long to wait for a cap or a PodGroup that the replica which gated a pod may have seen first.
SETTLE_SECONDS = 2.0


class Outages(NamedTuple):
    """What the releaser cannot see or reach at present."""

    unreachable: Set[ClusterState] = frozenset()
    # While some cluster's usage is unknown, only pods that no cap holds may go.
    usage_unknown: bool = False


class Outcome(NamedTuple):
    # The pods that may go, as they would be once lifted, and the use of caps with them charged.
    lifts: list[PodInfo]
    usage: Snapshot


class _Short(NamedTuple):
    """A pod that has no room, the caps that it waits for, and what it needs of each cap."""

    pod: PodInfo
    caps: list[Cap]
    needs: dict[Cap, Number]


class Cycles:
    """Runs one cycle after another. `now` is None for files, where nothing will bind or arrive."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.waitlist = Waitlist(state)
        self._outages = Outages()
        # When each cap was last charged for a pod that may land elsewhere.
        self._uncertain_since: dict[CapKey, float] = {}
        # When each pod first waited for such pods to bind.
        self._delayed_since: dict[str, float] = {}

    def set_outages(self, outages: Outages) -> None:
        if outages != self._outages:
            self._outages = outages
            self.waitlist.wake_all()

    def run(self, now: float | None = None, most: int | None = None) -> Outcome:
        """Stop once `most` pods are chosen, but never in the middle of a gang."""
        usage = self.state.ledger.snapshot()
        lifts: list[PodInfo] = []
        if now is not None:
            self._advance(now)
        while (most is None or len(lifts) < most) and (turn := self.waitlist.next_turn(usage)):
            batch = self._try(turn, usage, now)
            if isinstance(batch, Hold):
                self.waitlist.hold(batch)
                continue
            for pod in batch:
                usage.charge(pod)
                self._note_uncertain(pod, now)
            lifts += batch
            self.waitlist.wake(turn.waiting, turn.start + len(batch))
        return Outcome(lifts, usage)

    def _try(self, turn: Turn, usage: Snapshot, now: float | None) -> list[PodInfo] | Hold:
        """The next pods of a class as they would be lifted, or else what holds them."""
        waiting, start, rank, head = turn
        if head.account.cluster in self._outages.unreachable:
            return Hold(turn)
        if waiting.gang and waiting.batch_size(start) > len(waiting.pods):
            return Hold(turn, waiting.gang.incomplete(len(waiting.pods)))
        if now is not None and now < (settled := _settled_at(head)):
            return Hold(turn, until=settled)
        if not head.capped:
            return [self.state.lifted(head, head.request)]
        if self._outages.usage_unknown:
            return Hold(turn)
        batch = waiting.batch(start)
        if len(batch) == 1 and (delay := self._wait_for_binding(turn, usage, now)):
            return delay
        if not isinstance(fitted := self._fit(batch, rank, usage), _Short):
            return fitted
        hold = _hold(turn, batch, fitted, usage)
        # A gang is in line if its cheapest members could go, but it is its oldest that must.
        # If those could not go even with their caps empty, it blocks nobody.
        never = len(batch) > 1 and isinstance(self._fit(batch, None, Snapshot()), _Short)
        return replace(hold, blocks={}) if never else hold

    def _fit(
        self, batch: list[PodInfo], rank: Rank | None, usage: Snapshot
    ) -> list[PodInfo] | _Short:
        """Without a rank, as if no other pod waited."""
        fitted = self._steer(batch, rank, usage, one_flavor=False)
        if isinstance(fitted, _Short) and len(batch) > 1:
            # Members that are each charged for every type can crowd out their own gang.
            return self._steer(batch, rank, usage, one_flavor=True)
        return fitted

    def _steer(
        self, batch: list[PodInfo], rank: Rank | None, usage: Snapshot, *, one_flavor: bool
    ) -> list[PodInfo] | _Short:
        """Steer each pod to the assignments that have room. All of the batch fit, or none."""
        trial, lifts = usage.snapshot(), []
        for pod in batch:
            caps, charge = pod.account.path.holding, pod.charge
            full = self._full_caps(pod, rank, usage, trial)
            allowed = [a for a in full if all(cap.resource in charge.avoidable for cap in full[a])]
            if not allowed:
                # It does not wait for a cap on an assignment that it could never fit.
                viable = [a for a in full if not charge.exceeded(full[a], charge.on[a])] or [*full]
                short = list(dict.fromkeys(cap for each in viable for cap in full[each]))
                return _short(pod, short, [charge.on[each] for each in viable], usage, trial)
            allowed = allowed[:1] if one_flavor else allowed
            lifted = self.state.lifted(pod, steer(pod, allowed, avoid=full[allowed[0]]))
            # The charge is computed anew from the steered pod, and that is what must fit.
            if short := trial.short_of(caps, lifted.charge.most):
                return _short(pod, short, [lifted.charge.most], usage, trial)
            trial.charge(lifted)
            lifts.append(lifted)
        return lifts

    def _full_caps(
        self, pod: PodInfo, rank: Rank | None, usage: Snapshot, trial: Snapshot
    ) -> dict[Assignment, list[Cap]]:
        """For each assignment, the caps that have no room for it or that an earlier pod blocks."""
        caps = pod.account.path.holding
        blocked = [cap for cap in caps if rank and self.waitlist.blocker(cap, usage, rank)]
        full = {}
        for assignment, needs in pod.charge.on.items():
            closed = {*trial.short_of(caps, needs), *(c for c in blocked if needs[c.resource])}
            full[assignment] = [cap for cap in caps if cap in closed]
        return full

    def _wait_for_binding(self, turn: Turn, usage: Snapshot, now: float | None) -> Hold | None:
        """Delay up to 5 s while unbound pods may free a full cap: steering is never undone."""
        pod, rank = turn.head, turn.rank
        if now is None or len(pod.charge.on) < 2 or not self._uncertain_since:
            return None
        full = self._full_caps(pod, rank, usage, usage)
        if all(full.values()):
            return None  # It has no room anywhere, so it would not be steered now.

        def may_clear_by(cap: Cap, assignment: Assignment) -> float:
            need = pod.charge.on[assignment][cap.resource]
            enough = need <= usage.available(cap) + usage.uncertain(cap)
            if cap.key in self._uncertain_since and enough:
                blocked = self.waitlist.blocker(cap, usage, rank)
                return now if blocked else self._uncertain_since[cap.key] + BIND_SECONDS
            return now

        until = max(
            min((may_clear_by(c, a) for c in caps), default=now) for a, caps in full.items()
        )
        if until > now:
            until = min(until, self._delayed_since.setdefault(pod.uid, now) + BIND_SECONDS)
        if until <= now:
            return None
        # Meanwhile it keeps its place in every line, and any change to its caps wakes it.
        caps = [cap for cap in pod.account.path.holding if pod.charge.most[cap.resource]]
        blocks = {cap: cap.limit + 1 for cap in caps if cap.strict}
        return Hold(turn, None, dict.fromkeys(caps, 0), blocks, until)

    def _note_uncertain(self, pod: PodInfo, now: float | None) -> None:
        for cap in pod.account.path.caps:
            if now is not None and pod.charge.varies(cap):
                self._uncertain_since[cap.key] = now

    def _advance(self, now: float) -> None:
        """End the delays that are over, and forget what can no longer cause one."""
        self.waitlist.wake_delayed(now)
        recent, queued = now - BIND_SECONDS, self.state.pods.queued
        self._uncertain_since = {k: at for k, at in self._uncertain_since.items() if at > recent}
        self._delayed_since = {u: at for u, at in self._delayed_since.items() if u in queued}


def _settled_at(pod: PodInfo) -> float:
    """A gated pod that we see no cap or PodGroup for may be ahead of our watches, for a moment."""
    unexplained = not pod.capped or pod.account.path.pod_group_unseen
    return pod.seen_at + SETTLE_SECONDS if unexplained and pod.account.enforced else float("-inf")


def _short(
    pod: PodInfo, caps: list[Cap], options: list[Usage], usage: Snapshot, trial: Snapshot
) -> _Short:
    """The needs include those of the members of its gang that `trial` has charged before it."""
    needs = {
        cap: trial.used(cap) - usage.used(cap) + own
        for cap in pod.account.path.holding
        if (own := max(each[cap.resource] for each in options))
    }
    return _Short(pod, caps, needs)


def _hold(turn: Turn, batch: list[PodInfo], short: _Short, usage: Snapshot) -> Hold:
    head, cap = turn.head, short.caps[0]
    needed = sum(pod.amount(cap) for pod in batch)
    gang = head.gang[0] if head.gang and len(batch) > 1 else None
    reason = QueueFull(cap, usage.used(cap), 0, needed, waits=True, gang=gang)
    waits_for = {each: short.pod.charge.smallest(each) for each in short.caps}
    needs = short.needs
    if gang:
        # Room in another cap can let earlier members be steered elsewhere, and so make room here.
        least = gangs.least_of(batch)
        varying = {c for pod in batch for c in pod.account.path.holding if pod.charge.varies(c)}
        waits_for = {c: least.get(c.key, 0) for c in (*short.caps, *varying)}
        # It keeps room for all of its members, also for those after the one that had none.
        needs = {c: max(need, least.get(c.key, 0)) for c, need in needs.items()}
    # No pod keeps others off a cap that is empty.
    blocks = {each: min(need, each.limit) for each, need in needs.items() if each.strict}
    return Hold(turn, reason, waits_for, blocks)
