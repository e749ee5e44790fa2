"""The first step of a cycle: whether a batch's caps have room for it, and on which flavors."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.cycle import divided
from webhook.policy.cycle.holds import Hold
from webhook.policy.cycle.steering import steer
from webhook.policy.cycle.turns import Turn
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.gangs.caps import least_of
from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import QueueFull
from webhook.policy.nodes import claims
from webhook.policy.nodes.assignments import Assignment
from webhook.policy.nodes.shapes import shape_now
from webhook.policy.quota.charge import Usage
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import Lift, Phase, PodInfo
from webhook.policy.state import State

# How long unbound pods get to bind, and so to free the types that they did not land on.
BIND_SECONDS = 5.0


class _Short(NamedTuple):
    """A pod that has no room, the caps that it waits for, and what it needs of each cap."""

    pod: PodInfo
    caps: list[Cap]
    needs: dict[Cap, Number]


class CapCheck:
    def __init__(self, state: State, waitlist: Waitlist) -> None:
        self.state, self.waitlist = state, waitlist
        # When each cap was last charged for a pod that may land elsewhere.
        self._uncertain_since: dict[CapKey, float] = {}
        # When each pod first waited for such pods to bind.
        self._delayed_since: dict[str, float] = {}

    def check(
        self, turn: Turn, batch: list[PodInfo], kept: Sequence[PodInfo], usage: Snapshot
    ) -> list[PodInfo] | Hold:
        """The batch as it would be lifted, or else what holds it. It may use the kept places."""
        usage = usage.snapshot()
        for place in kept:
            usage.charge(place, -1)
        fitted = self._fit(batch, None if len(kept) == len(batch) else turn, usage)
        if not isinstance(fitted, _Short):
            return fitted
        hold = self._with_shares(_hold(turn, batch, fitted, usage), fitted, usage)
        if kept or any(pod.charge.shared for pod in batch):  # It may need less than its charge.
            hold = dataclasses.replace(hold, waits_for=dict.fromkeys(hold.waits_for, 0))
        if ahead := self._ahead_in_its_queue(turn, fitted.caps, usage):
            queue = turn.head.account.path.queue.id
            own = {cap: need for cap, need in hold.blocks.items() if cap.queue == queue}
            return dataclasses.replace(hold, blocks=own, behind=ahead)
        # A gang is in line if its cheapest members could go, but it is its oldest that must.
        # If those could not go even with their caps empty, it blocks nobody.
        never = len(batch) > 1 and isinstance(self._fit(batch, None, Snapshot()), _Short)
        return dataclasses.replace(hold, blocks={}) if never else hold

    def _with_shares(self, hold: Hold, short: _Short, usage: Snapshot) -> Hold:
        path = short.pod.account.path
        if not (path.share_totals or path.follows_nodes):
            return hold
        options = short.pod.charge.on.values()
        exempt = (guaranteed_at(self.waitlist, hold.turn, path.holding, n, usage) for n in options)
        return divided.adjust(hold, short.needs, set().union(*exempt), usage)

    def _ahead_in_its_queue(self, turn: Turn, caps: list[Cap], usage: Snapshot) -> Hold | None:
        """Only a queue's first pod holds up other queues. Those behind it are woken with it."""
        path, least = turn.head.account.path, turn.head.charge.least
        queue = path.queue.id
        # A pod under no other queue's cap holds up none, so it can sleep until its cap has room.
        alone = not path.share_totals and all(cap.queue == queue for cap in path.caps)
        if alone and not turn.waiting.gang:
            return None
        for cap in caps:
            ahead = self.waitlist.blocker(cap, usage, turn) if least.get(cap.resource) else None
            if ahead and ahead.turn.head.account.path.queue.id == queue:
                return ahead.item
        return None

    def _fit(
        self, batch: list[PodInfo], turn: Turn | None, usage: Snapshot
    ) -> list[PodInfo] | _Short:
        """Without a turn, as if no other pod waited."""
        fitted = self._steer(batch, turn, usage, one_flavor=False)
        if isinstance(fitted, _Short) and len(batch) > 1:
            # Members that are each charged for every type can crowd out their own gang.
            return self._steer(batch, turn, usage, one_flavor=True)
        return fitted

    def _steer(
        self, batch: list[PodInfo], turn: Turn | None, usage: Snapshot, *, one_flavor: bool
    ) -> list[PodInfo] | _Short:
        """Steer each pod to the assignments that have room. All of the batch fit, or none."""
        trial = usage.snapshot()
        lifts: list[PodInfo] = []
        for pods in _by_request(batch):
            places = self._places(pods[0], len(pods)) if one_flavor else None
            while pods:
                lifted = self._steer_one(pods[0], turn, usage, trial, places)
                if isinstance(lifted, _Short):
                    return lifted
                # Those that follow it are steered alike, for as long as the caps have room.
                most, caps = lifted.charge.most, self.state.holding(pods[0])
                room = (trial.available(c) // most[c.resource] for c in caps if most[c.resource])
                count = 1 if lifted.charge.shared else min((len(pods), *room))
                if places and (sent := next(filter(places.get, lifted.charge.on), None)):
                    count = min(count, places[sent])
                    places[sent] -= count
                trial.charge(lifted, count)
                lifts += (lifted_like(pod, lifted) for pod in pods[:count])
                del pods[:count]
        return lifts

    def _places(self, pod: PodInfo, enough: int) -> dict[Assignment, int]:
        """How many such pods the nodes of each assignment have room for now."""
        room = self.state.room(pod.account.cluster)
        free, (demand, usable) = (
            room.after_preemption(pod.request),
            shape_now(room.nodes, pod.request),
        )
        return {
            each: free.places(demand, usable & room.nodes.flavors[each.flavor].bits, enough)
            for each in pod.charge.on
            if each.flavor and each.flavor in room.nodes.flavors
        }

    def _steer_one(
        self,
        pod: PodInfo,
        turn: Turn | None,
        usage: Snapshot,
        trial: Snapshot,
        places: dict[Assignment, int] | None,
    ) -> PodInfo | _Short:
        """With `places`, to a single assignment: the first that has any left."""
        if not pod.capped:
            return self.state.lifted(pod, pod.request)
        caps, charge = self.state.holding(pod), pod.charge
        full = self._full_caps(pod, turn, usage, trial)
        allowed = [a for a in full if all(cap.resource in charge.avoidable for cap in full[a])]
        # It does not wait for a cap on an assignment that it could never fit.
        viable = [a for a in full if not charge.exceeded(full[a], charge.on[a])] or [*full]
        if not allowed or (len(allowed) < len(viable) and _may_be_stranded(pod)):
            short = list(dict.fromkeys(cap for each in viable for cap in full[each]))
            return _short(pod, short, [charge.on[each] for each in viable], usage, trial)
        if places is not None:
            allowed = [max(allowed, key=lambda each: bool(places.get(each)))]
        lifted = self.state.lifted(pod, steer(pod, allowed, avoid=full[allowed[0]]))
        # The charge is computed anew from the steered pod, and that is what must fit.
        if short := trial.short_for(lifted.charge, caps, lifted.charge.most):
            return _short(pod, short, [lifted.charge.most], usage, trial)
        return lifted

    def _full_caps(
        self, pod: PodInfo, turn: Turn | None, usage: Snapshot, trial: Snapshot
    ) -> dict[Assignment, list[Cap]]:
        """For each assignment, the caps that have no room for it or that an earlier pod blocks."""
        caps = self.state.holding(pod)
        blocked = [cap for cap in caps if turn and self.waitlist.blocker(cap, usage, turn)]
        full = {}
        for assignment, needs in pod.charge.on.items():
            behind = {cap for cap in blocked if needs[cap.resource] > trial.paid(pod.charge, cap)}
            if turn and behind:
                behind -= guaranteed_at(self.waitlist, turn, caps, needs, usage)
            closed = behind.union(trial.short_for(pod.charge, caps, needs))
            full[assignment] = [cap for cap in caps if cap in closed]
        return full

    def wait_for_binding(self, turn: Turn, usage: Snapshot, now: float | None) -> Hold | None:
        """Delay up to 5 s while unbound pods may free a full cap: steering is never undone."""
        pod = turn.head
        if now is None or len(pod.charge.on) < 2 or not self._uncertain_since:
            return None
        full = self._full_caps(pod, turn, usage, usage)
        if all(full.values()):
            return None  # It has no room anywhere, so it would not be steered now.

        def may_clear_by(cap: Cap, assignment: Assignment) -> float:
            need = pod.charge.on[assignment][cap.resource]
            enough = need <= usage.available(cap) + usage.uncertain(cap)
            if cap.key in self._uncertain_since and enough:
                blocked = self.waitlist.blocker(cap, usage, turn)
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

    def note_uncertain(self, pod: PodInfo, now: float | None) -> None:
        for cap in pod.account.path.caps:
            if now is not None and pod.charge.varies(cap):
                self._uncertain_since[cap.key] = now

    def advance(self, now: float) -> None:
        """Forget what can no longer cause a delay."""
        recent, queued = now - BIND_SECONDS, self.state.pods.queued
        self._uncertain_since = {k: at for k, at in self._uncertain_since.items() if at > recent}
        self._delayed_since = {u: at for u, at in self._delayed_since.items() if u in queued}


def _may_be_stranded(pod: PodInfo) -> bool:
    """Steering could send a claim whose selectors we cannot evaluate to nodes that do not match."""
    wanted = pod.request.gpus.claims
    flavors = (each.flavor for each in pod.charge.on) if wanted else ()
    return any(flavor and claims.fits(flavor, wanted) is None for flavor in flavors)


def guaranteed_at(
    waitlist: Waitlist, turn: Turn, caps: Sequence[Cap], needs: Usage, usage: Snapshot
) -> set[Cap]:
    """The caps at which a guarantee puts a pod behind no other. A gang must be within it whole."""
    if not any(cap.guarantees for cap in caps):
        return set()
    if turn.waiting.batch_size(turn.start) > 1:
        needs = {r: max((each.usage.get(r, 0) for each in turn.landings), default=0) for r in needs}
    covered = usage.guaranteed(caps, needs)
    return {cap for cap in covered if not waitlist.blocker(covered[cap], usage, turn)}


def lifted_like(pod: PodInfo, alike: PodInfo) -> PodInfo:
    """A waiting pod's record, steered and charged as another with the same request has been."""
    lift = Lift(alike.as_scheduled, pod)
    return replace(
        pod, phase=Phase.LIFTING, lift=lift, feasible=alike.feasible, charge=alike.charge
    )


def _by_request(batch: list[PodInfo]) -> Iterable[list[PodInfo]]:
    """A large gang is steered once for each request, and not for each pod."""
    alike: dict[object, list[PodInfo]] = {}
    for pod in batch:
        alike.setdefault((pod.account, pod.request, pod.feasible), []).append(pod)
    return alike.values()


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
    gang = head.gang.gang if head.gang and len(batch) > 1 else None
    reason = QueueFull(cap, usage.used(cap), 0, needed, waits=True, gang=gang)
    waits_for = {each: short.pod.charge.smallest(each) for each in short.caps}
    needs = short.needs
    if gang:
        # Room in another cap can let earlier members be steered elsewhere, and so make room here.
        least = least_of(batch)
        varying = {c for pod in batch for c in pod.account.path.holding if pod.charge.varies(c)}
        waits_for = {c: least.get(c.key, 0) for c in (*short.caps, *varying)}
        # It keeps room for all of its members, also for those after the one that had none.
        needs = {c: max(need, least.get(c.key, 0)) for c, need in needs.items()}
    # No pod keeps others off a cap that is empty.
    blocks = {each: min(need, each.ceiling) for each, need in needs.items() if turn.blocks(each)}
    return Hold(turn, reason, waits_for, blocks)
