"""One release cycle: go through the line in order, and choose the pods whose gates may be lifted.

A cycle charges its choices to a snapshot, and changes nothing in the state. The releaser then
passes each to `State.start_lift`; `gpugate why` only looks at them.
"""

import dataclasses
from collections.abc import Set
from typing import Any, NamedTuple

from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.caps import CapCheck
from webhook.policy.cycle.holds import ForRoom, Hold
from webhook.policy.cycle.nodes import NodeCheck, exceeds_nodes
from webhook.policy.cycle.turns import Turn
from webhook.policy.cycle.waitlist import Waitlist
from webhook.policy.model.refusals import Refusal
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.state import State

# How long to wait for a cap or a PodGroup that the replica which gated a pod may have seen first.
SETTLE_SECONDS = 2.0
# How long to wait for the workload that tells a gang's size. Its pods then go singly.
WORKLOAD_SECONDS = 5.0


class Outages(NamedTuple):
    """What the releaser cannot see or reach at present."""

    unreachable: Set[ClusterState] = frozenset()
    # While some cluster's usage is unknown, only pods that no cap holds may go.
    usage_unknown: bool = False


class Outcome(NamedTuple):
    # The pods that may go, as they would be once lifted, and the use of caps with them charged.
    lifts: list[PodInfo]
    usage: Snapshot


class Cycles:
    """Runs one cycle after another. `now` is None for files, where nothing will bind or arrive."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.waitlist = Waitlist(state)
        self._caps = CapCheck(state, self.waitlist)
        self._nodes = NodeCheck(state, self.waitlist)
        self._outages = Outages()
        # The kept places that this cycle has given to replacements.
        self._filled: set[str] = set()

    def set_outages(self, outages: Outages) -> None:
        if outages != self._outages:
            self._outages = outages
            self.waitlist.wake_all()

    def run(self, now: float | None = None, most: int | None = None) -> Outcome:
        """Stop once `most` pods are chosen, but never in the middle of a gang."""
        usage = self.state.ledger.snapshot()
        lifts: list[PodInfo] = []
        self._begin(now)
        while (most is None or len(lifts) < most) and (turn := self.waitlist.next_turn(usage)):
            batch = self._try(turn, usage, now)
            if isinstance(batch, Hold):
                self.waitlist.hold(batch)
                continue
            for pod in batch:
                self._count(pod, usage, now)
            lifts += batch
            # Pods of another workload may be a gang of their own once this one is out.
            gang = turn.waiting.gang
            if not (gang and not gang.started and len(gang.owners) > 1):
                self.waitlist.wake(turn.waiting, turn.start + len(batch))
        self.waitlist.end_cycle()
        return Outcome(lifts, usage)

    def _begin(self, now: float | None) -> None:
        self._filled.clear()
        self._nodes.begin_cycle()
        self.waitlist.wake_for_room()
        if now is not None:
            self.waitlist.wake_delayed(now)
            self._caps.advance(now)

    def _count(self, pod: PodInfo, usage: Snapshot, now: float | None) -> None:
        usage.charge(pod)
        if pod.account.path.shares:
            usage.serve(pod, self.state.ledger.next_served())
            self.waitlist.chosen(pod)
        self._nodes.count(pod, 1)
        self._caps.note_uncertain(pod, now)
        if pod.lift and (place := self.state.pods.by_uid.get(pod.lift.replaces)):
            self._filled.add(place.uid)
            usage.charge(place, -1)
            self._nodes.count(place, -1)

    def _try(self, turn: Turn, usage: Snapshot, now: float | None) -> list[PodInfo] | Hold:
        """The next pods of a class as they would be lifted, or else what holds them."""
        waiting, start, head = turn.waiting, turn.start, turn.head
        if head.account.cluster in self._outages.unreachable:
            return Hold(turn)
        if waiting.gang and waiting.batch_size(start) > len(waiting.pods):
            return Hold(turn, waiting.gang.incomplete(len(waiting.pods)))
        if now is not None and now < (settled := _settled_at(head)):
            return Hold(turn, until=settled)
        if not head.held:
            return [self.state.lifted(head, head.request)]
        batch = waiting.batch(start)
        if awaited := next(filter(None, (pod.awaited_claim for pod in batch)), None):
            return Hold(turn, awaited)
        if self._outages.usage_unknown and any(pod.capped for pod in batch):
            return Hold(turn)
        too_large = exceeds_nodes(batch, self.state.config) if len(batch) > 1 else None
        if too_large and waiting.gang and waiting.gang.asked_for:
            return Hold(turn, too_large, room=ForRoom(self.state.room(head.account.cluster)))
        return self._fit(turn, batch[:1] if too_large else batch, usage, now, too_large)

    def _fit(
        self,
        turn: Turn,
        batch: list[PodInfo],
        usage: Snapshot,
        now: float | None,
        gives_way: Refusal | None,
    ) -> list[PodInfo] | Hold:
        """First the caps, then the nodes."""
        kept = self._kept_places(turn, batch)
        alone = len(batch) == 1 and not kept
        if alone and (delay := self._caps.wait_for_binding(turn, usage, now)):
            return delay
        fitted = self._caps.check(turn, batch, kept, usage)
        if not isinstance(fitted, Hold):
            fitted = self._nodes.check(turn, fitted, kept, usage, now)
        if isinstance(fitted, Hold):
            return fitted
        for position, place in enumerate(kept):
            fitted[position] = _with_lift(fitted[position], replaces=place.uid)
        return [_with_lift(fitted[0], gives_way=gives_way)] if gives_way else fitted

    def _kept_places(self, turn: Turn, batch: list[PodInfo]) -> list[PodInfo]:
        """One for each pod at most. Those of members that asked the same come first."""
        if not (gang := turn.waiting.gang) or not gang.kept:
            return []
        asked = {pod.request.gpus for pod in batch}
        places = [self.state.pods.by_uid[uid] for uid in gang.kept if uid not in self._filled]
        return sorted(places, key=lambda place: place.request.gpus not in asked)[: len(batch)]


def _with_lift(pod: PodInfo, **fields: Any) -> PodInfo:
    return replace(pod, lift=pod.lift and dataclasses.replace(pod.lift, **fields))


def _settled_at(pod: PodInfo) -> float:
    """A gated pod may be ahead of our watches of its caps, its PodGroup or its workload."""
    if not pod.account.enforced:
        return float("-inf")
    if (member := pod.gang) and member.joins and not member.size:
        return pod.seen_at + WORKLOAD_SECONDS
    unexplained = not pod.held or pod.account.path.pod_group_unseen
    return pod.seen_at + SETTLE_SECONDS if unexplained else float("-inf")
