"""Replays a trace. Time jumps from one event to the next, and nothing else takes any.

Who is admitted, released or evicted is left to policy, which is called as the webhook and the
releaser call it.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from webhook.cache.store import UNSCHEDULABLE_SECONDS
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.messages import words
from webhook.policy.model.refusals import Refusal
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.claims import Claim, Plan
from webhook.policy.reclaim.victims import Obstacles, can_be_evicted
from webhook.simulation import gpus
from webhook.simulation.apiserver import ApiServer
from webhook.simulation.cluster import Cluster
from webhook.simulation.history import Attempt, History, Reason
from webhook.simulation.scheduler import Binding, Scheduler
from webhook.simulation.traces.trace import TracePod

# A pod that is evicted this often is not created again, so that every replay ends.
MAX_EVICTIONS = 100

_GIVEN_UP = Reason("evicted", f"evicted: it was given up after {MAX_EVICTIONS} evictions.")
_NODES_FULL = Reason("nodes_full", "nodes_full: no node that it may use has room for it.")
_NO_NODE = Reason("no_node_fits", "no_node_fits: no node that takes pods now could run it.")


class _Kind(IntEnum):
    """Events of one moment happen in this order."""

    FINISH = 0
    DELETE = 1
    # Something may have changed by the passing of time alone.
    TICK = 2
    SUBMIT = 3


class _Event(NamedTuple):
    time: float
    kind: _Kind
    number: int
    # A pod's uid; for SUBMIT the number tells the pod.
    uid: str = ""


class Replay:
    def __init__(self, cluster: Cluster, trace: Sequence[TracePod]) -> None:
        self._state, self._clock = cluster.state, cluster.clock
        self._api, self._scheduler = ApiServer(cluster), Scheduler(cluster.state)
        self._cycles = Cycles(cluster.state)
        self._cycles.waitlist.follow()
        self._histories = [History(each) for each in trace]
        self._live: dict[str, History] = {}
        self._events = [_Event(each.submit, _Kind.SUBMIT, i) for i, each in enumerate(trace)]
        heapify(self._events)
        self._numbers = count()
        self._ticks: set[float] = set()
        self._may_evict = False
        self._largest_card = max(map(gpus.card_mib, cluster.state.cluster.nodes.flavors), default=0)

    def run(self, progress: Callable[[int], None]) -> list[History]:
        """`progress` is told how many pods are neither waiting nor yet to be submitted."""
        events, submitted = self._events, 0
        while events:
            event = heappop(events)
            self._clock.seconds = event.time
            self._handle(event)
            # Pods that end at one moment end together, and evictions wait for all of its events.
            if not (events and events[0].time == event.time and events[0].kind < _Kind.TICK):
                self._settle()
            if not (events and events[0].time == event.time):
                self._reclaim()
            submitted += event.kind is _Kind.SUBMIT
            progress(submitted - len(self._state.pods.unbound))
        for uid, history in self._live.items():
            history.reason = self._reason_to_wait(uid)
        return self._histories

    def _at(self, time: float, kind: _Kind, uid: str = "") -> None:
        heappush(self._events, _Event(round(time, 6), kind, next(self._numbers), uid))

    def _tick_at(self, time: float) -> None:
        if time not in self._ticks:
            self._ticks.add(time)
            heappush(self._events, _Event(time, _Kind.TICK, next(self._numbers)))

    def _handle(self, event: _Event) -> None:
        if event.kind is _Kind.SUBMIT:
            self._create(self._histories[event.number])
        elif event.kind is _Kind.TICK:
            self._ticks.remove(event.time)
            self._state.stall(self._clock.ago(UNSCHEDULABLE_SECONDS))
        elif history := self._live.get(event.uid):  # Not so if it was evicted.
            history.reason = self._reason_to_wait(event.uid)
            self._remove(event.uid, succeeded=event.kind is _Kind.FINISH)

    def _create(self, history: History) -> None:
        traced = history.traced
        verdict, uid = self._api.create(traced.pod)
        history.queue = verdict.queue or f"Namespace/{traced.pod.metadata.namespace}"
        history.asked = history.asked or gpus.asked(traced.pod, self._largest_card)
        if uid is None:
            history.refused, history.reason = True, _in_words(verdict.refusal)
            return
        self._live[uid] = history
        history.attempts.append(Attempt(self._clock.seconds))
        if traced.deleted is not None:
            self._at(traced.deleted, _Kind.DELETE, uid)
        if not (pod := self._state.pods.by_uid[uid]).version:  # It has no gate.
            self._schedule(pod)

    def _remove(self, uid: str, *, succeeded: bool) -> History:
        history = self._live.pop(uid)
        history.attempts[-1].end = self._clock.seconds
        self._scheduler.remove(self._state.pods.by_uid[uid])
        self._api.remove(uid, succeeded=succeeded)
        return history

    def _settle(self) -> None:
        """Bind and release until no pod can go. The scheduler hears of free room first."""
        for binding in self._scheduler.retry():
            self._bind(binding)
        while self._state.pods.queued and (lifts := self._cycles.run(self._clock.seconds).lifts):
            for pod in [each for each in lifts if self._state.start_lift(each)]:
                self._api.lift(pod)
                self._schedule(pod)
        if self._state.pods.queued and (due := self._cycles.waitlist.next_delay_ends):
            self._tick_at(due)

    def _schedule(self, pod: PodInfo) -> None:
        if binding := self._scheduler.schedule(pod, self._api.preferences(pod.uid)):
            self._bind(binding)
        else:
            self._api.mark_unschedulable(pod.uid)
            self._tick_after(UNSCHEDULABLE_SECONDS)
            self._note_min_runtime(pod)

    def _bind(self, binding: Binding) -> None:
        self._api.bind(binding)
        uid, node, _ = binding
        pod, history, now = self._state.pods.by_uid[uid], self._live[uid], self._clock.seconds
        attempt = history.attempts[-1]
        attempt.start, attempt.node, attempt.charged = now, node, gpus.charged(pod)
        flavor = self._state.cluster.nodes.by_name[node].flavor
        history.asked = gpus.asked(history.traced.pod, gpus.card_mib(flavor))
        if history.traced.duration is not None:
            self._at(now + history.traced.duration, _Kind.FINISH, uid)
        self._note_min_runtime(pod)

    def _note_min_runtime(self, pod: PodInfo) -> None:
        if can_be_evicted(pod.account):
            self._may_evict = True
            self._tick_after(pod.account.path.min_runtime)

    def _tick_after(self, seconds: float) -> None:
        """Policy compares timestamps, which count whole seconds, so it notices up to 1 s late."""
        self._tick_at(self._clock.seconds // 1 + 1 + seconds)

    def _reclaim(self) -> None:
        """Victims go at once. Each is created again when its claimant has had its turn."""
        while self._may_evict and (claims := self._claims()):
            for claim in claims:
                self._api.record_victims(claim.pod, list(claim.victims))
            victims = [self._remove(p.uid, succeeded=False) for c in claims for p in c.victims]
            self._settle()
            for history in victims:
                history.evictions += 1
                if history.evictions == MAX_EVICTIONS:
                    history.reason = _GIVEN_UP
                else:
                    self._create(history)
                    self._settle()

    def _claims(self) -> list[Claim]:
        """Empty unless some pod is to be evicted."""
        plan = Plan(self._state, Obstacles(self._clock.ago))
        claims = plan.without_spare_victims([c for c in plan.claims() if isinstance(c, Claim)])
        return claims if any(claim.victims for claim in claims) else []

    def _reason_to_wait(self, uid: str) -> Reason | None:
        pod = self._state.pods.by_uid[uid]
        if pod.node:
            return None
        if pod.version:
            return _in_words(reason_to_wait(self._cycles, pod, self._state.ledger))
        return _NODES_FULL if self._scheduler.could_ever_run(uid) else _NO_NODE


def _in_words(refusal: Refusal | None) -> Reason | None:
    return Reason(refusal.code, words.say(refusal)) if refusal else None
