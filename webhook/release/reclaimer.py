"""Carries out the plans of `reclaim: evict`.

Each plan takes a claim one step further: read the victims' budgets; try their evictions as a dry
run, and record them on the claimant; evict them. So an eviction always follows a fresh plan.

The record is what makes a change of leader safe. It names the claimant's version, so a deposed
leader cannot write one after the fence, and the next leader goes on with the same victims.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import inf

from common.logs import LogOnce
from webhook.cache.clusters import Clusters
from webhook.kube.api import ApiError
from webhook.policy.messages import shares
from webhook.policy.pending import EquivalenceClass
from webhook.policy.reclaim.changes import Changes
from webhook.policy.reclaim.claims import Claim, Plan
from webhook.release import lifts, parallel
from webhook.release.events import Announcer, Notice
from webhook.release.evictor import IN_FLIGHT, REFUSED_SECONDS, Apis, Evictor

log = logging.getLogger(__name__)

# The pause after a plan that led to a step, and the shortest and longest after one that did not.
STEP_SECONDS = 0.05
IDLE_SECONDS = (0.5, 10.0)
# A plan ends this long after its first search, so that reviews get their turn. The next goes on.
PLAN_SECONDS = 0.03


class Reclaimer:
    def __init__(
        self,
        clusters: Clusters,
        held: Callable[[], bool],
        tasks: asyncio.TaskGroup,
        outcomes: Counter[str],
        announcer: Announcer,
    ) -> None:
        self._state, self._clock, self._changed = clusters.state, clusters.clock, clusters.changed
        self._held, self._tasks, self._outcomes = held, tasks, outcomes
        self._announcer = announcer
        # When the next plan is due. None while a step is being taken.
        self._due: float | None = 0.0
        # The same, if there is work in hand. Otherwise the caller's regular calls are soon enough.
        self.next_step: float | None = None
        self._evictor = Evictor(self._state, self._clock, held)
        # Until when to pass a claimant over, so that its failures do not hold up the others.
        self._paused: dict[str, float] = {}
        # The classes that the plans since the last complete one could not help, and their time.
        self._tried: set[EquivalenceClass] = set()
        self._worked = 0.0
        self._problem = LogOnce(log.warning)

    def plan(self, apis: Apis) -> None:
        """Call this only while the use of every cluster is known."""
        began = self._clock.monotonic()
        if self._due is None or began < self._due:
            return
        claims, complete = self._claims(began)
        # A claim without victims is recorded only to keep the room that others' victims leave.
        if any(claim.victims or claim.pod.victims for claim in claims):
            claims = [claim for claim in claims if claim.victims or not claim.is_recorded]
        else:
            claims = []
        now, self.next_step = self._clock.monotonic(), None
        worked = self._worked + now - began
        self._worked = 0.0 if complete else worked
        if claims:
            self._due = None
            self._tasks.create_task(self._step(claims, apis, 2 * (now - began)))
        elif complete:
            self._due = now + min(max(IDLE_SECONDS[0], 100 * worked), IDLE_SECONDS[1])
        else:
            self._due = self.next_step = now + 4 * (now - began)

    def _claims(self, began: float) -> tuple[list[Claim], bool]:
        """And whether they are all."""
        state, claims, deadline = self._state, [], inf
        plan = Plan(state, self._evictor.obstacles())
        self._paused = {uid: until for uid, until in self._paused.items() if until > began}
        paused = (state.pods.queued[uid] for uid in self._paused if uid in state.pods.queued)
        for found in plan.claims({*self._tried, *map(state.pending.class_of, paused)}):
            now = self._clock.monotonic()
            if isinstance(found, Claim):
                claims.append(found)
            else:
                self._tried.add(found)
            if not isinstance(found, Claim) or found.victims:
                deadline = min(deadline, now + PLAN_SECONDS)
            if now > deadline:
                return plan.without_spare_victims(claims), False
        self._tried.clear()
        return plan.without_spare_victims(claims), True

    async def _step(self, claims: list[Claim], apis: Apis, rest: float) -> None:
        pause = STEP_SECONDS
        try:
            victims = [pod for claim in claims for pod in claim.victims]
            # These cannot wait for the budgets: their claimant may be released in this very cycle.
            if torn := [c._replace(victims=c.torn) for c in claims if c.torn and c.is_recorded]:
                if not await self._evict(torn, apis):
                    pause = IDLE_SECONDS[0]
            elif not await self._evictor.read_budgets(victims, apis):
                new = [claim for claim in claims if not claim.is_recorded]
                # One claim's victims may be enough only together with another's.
                ready = [] if any(c.victims for c in new) else [c for c in claims if c.is_recorded]
                if not await self._evict(ready, apis):
                    pause = IDLE_SECONDS[0]
                await self._record(new, apis)
        finally:
            self._due = self.next_step = self._clock.monotonic() + pause + rest
            self._changed.set()

    async def _record(self, claims: list[Claim], apis: Apis) -> None:
        async def record(claim: Claim) -> None:
            pod, alive = claim.pod, self._state.pods.by_uid
            uids = {*(each.uid for each in claim.victims), *(alive.keys() & (pod.victims or ()))}
            try:
                if self._held():
                    await lifts.record_victims(apis[pod.account.cluster], pod, sorted(uids))
            except ApiError as error:
                if error.status not in (404, 409):
                    self._problem.log(f"nobody is evicted for {pod} until this works: {error}")
                    self._paused[pod.uid] = self._clock.monotonic() + REFUSED_SECONDS

        victims = [pod for claim in claims for pod in claim.victims]
        dry_run = partial(self._evictor.evict, apis, dry_run=True)
        await parallel.for_each(victims, dry_run, at_once=IN_FLIGHT)
        refused = [claim for claim in claims if any(map(self._evictor.is_refused, claim.victims))]
        for claim in refused:
            self._paused[claim.pod.uid] = self._clock.monotonic() + IDLE_SECONDS[0]
        if not refused:
            await parallel.for_each(claims, record, at_once=IN_FLIGHT)

    async def _evict(self, claims: list[Claim], apis: Apis) -> bool:
        """False if some eviction was refused, or got no answer."""
        refused = self._outcomes["refused"]

        async def evict(claim: Claim) -> None:
            for position, pod in enumerate(claim.victims):
                if changes.call_off(claim, position):
                    return
                # Once one is refused, the rest would go in vain.
                if not await self._evictor.evict(apis, pod, dry_run=False):
                    self._outcomes["refused"] += 1
                    return
                self._outcomes["evicted"] += 1
                log.info("evicted", extra={"pod": str(pod), "for": str(claim.pod)})
                notice = Notice("Reclaimed", shares.evicted_for(pod, claim.pod), warning=True)
                self._announcer.announce(pod, notice)

        with Changes(self._state, claims) as changes:
            await parallel.for_each(claims, evict, at_once=IN_FLIGHT)
        return self._outcomes["refused"] == refused
