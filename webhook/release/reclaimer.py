"""Carries out the plans of `reclaim: evict`.

Each plan takes a claim one step further: read the victims' budgets; try their evictions as a dry
run, and record them on the claimant; evict them. So an eviction always follows a fresh plan.

The record is what makes a change of leader safe. It names the claimant's version, so a deposed
leader cannot write one after the fence, and the next leader goes on with the same victims.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from math import inf
from typing import TypeVar

from common.logs import LogOnce
from webhook.cache.clusters import Clusters
from webhook.kube.api import Api, ApiError
from webhook.policy.cluster import ClusterState
from webhook.policy.messages import shares
from webhook.policy.pending import EquivalenceClass
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.changes import Changes
from webhook.policy.reclaim.claims import Claim, Plan
from webhook.policy.reclaim.victims import Obstacles
from webhook.release import budgets, lifts
from webhook.release.events import Announcer, Notice

log = logging.getLogger(__name__)

T = TypeVar("T")
Apis = Mapping[ClusterState, Api]
Namespace = tuple[ClusterState, str]

# The pause after a plan that led to a step, and the shortest and longest after one that did not.
STEP_SECONDS = 0.05
IDLE_SECONDS = (0.5, 10.0)
# A plan ends this long after its first search, so that reviews get their turn. The next goes on.
PLAN_SECONDS = 0.03
# How long a budget is planned with, and how lately it must have been read for an eviction.
BUDGET_SECONDS, FRESH_SECONDS = 10.0, 2.0
# How long a refusal stands. A policy's lasts, so that the search gets past many protected pods.
REFUSED_SECONDS, DENIED_SECONDS = 10.0, 120.0
# A budget whose status is out of date asks for a pause of 10 s, which counts as a refusal.
EVICT_SECONDS = 3.0
IN_FLIGHT = 4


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
        self._evicted: set[str] = set()
        self._budgets: dict[Namespace, tuple[budgets.Budgets, float]] = {}
        # Until when to leave a pod (by uid), a namespace or a cluster alone.
        self._refused: dict[object, float] = {}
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
        plan = Plan(state, self._obstacles(began))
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

    def _obstacles(self, now: float) -> Obstacles:
        self._evicted &= self._state.pods.by_uid.keys()
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        self._budgets = {k: b for k, b in self._budgets.items() if b[1] + BUDGET_SECONDS > now}
        known = [each for each, _ in self._budgets.values()]
        return Obstacles(
            self._clock.ago,
            self._evicted,
            self._is_refused,
            {uid: budget for each in known for uid, budget in each.of_pod.items()},
            {budget: count for each in known for budget, count in each.allowed.items()},
        )

    def _is_refused(self, pod: PodInfo) -> bool:
        refused = self._refused
        return bool(refused) and not refused.keys().isdisjoint(
            (pod.uid, pod.account.cluster, _namespace(pod))
        )

    async def _step(self, claims: list[Claim], apis: Apis, rest: float) -> None:
        pause = STEP_SECONDS
        try:
            victims = [pod for claim in claims for pod in claim.victims]
            # These cannot wait for the budgets: their claimant may be released in this very cycle.
            if torn := [c._replace(victims=c.torn) for c in claims if c.torn and c.is_recorded]:
                if not await self._evict(torn, apis):
                    pause = IDLE_SECONDS[0]
            elif not await self._read_budgets({*map(_namespace, victims)}, apis):
                new = [claim for claim in claims if not claim.is_recorded]
                # One claim's victims may be enough only together with another's.
                ready = [] if any(c.victims for c in new) else [c for c in claims if c.is_recorded]
                if not await self._evict(ready, apis):
                    pause = IDLE_SECONDS[0]
                await self._record(new, apis)
        finally:
            self._due = self.next_step = self._clock.monotonic() + pause + rest
            self._changed.set()

    async def _read_budgets(self, namespaces: set[Namespace], apis: Apis) -> bool:
        """False if all were fresh already, so that the plan holds."""
        since = self._clock.monotonic() - FRESH_SECONDS
        if all(each in self._budgets and self._budgets[each][1] > since for each in namespaces):
            return False
        found = {}

        async def read(namespace: Namespace) -> None:
            try:
                found[namespace] = await budgets.read(apis[namespace[0]], namespace[1])
            except ApiError as error:
                self._refuse(namespace, namespace[0], error)

        await _each(read, sorted(namespaces, key=lambda each: (each[0].name, each[1])))
        self._budgets |= {key: (each, self._clock.monotonic()) for key, each in found.items()}
        return True

    async def _record(self, claims: list[Claim], apis: Apis) -> None:
        async def try_out(pod: PodInfo) -> None:
            await self._send(apis, pod, dry_run=True)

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
        await _each(try_out, victims)
        refused = [claim for claim in claims if any(map(self._is_refused, claim.victims))]
        for claim in refused:
            self._paused[claim.pod.uid] = self._clock.monotonic() + IDLE_SECONDS[0]
        if not refused:
            await _each(record, claims)

    async def _evict(self, claims: list[Claim], apis: Apis) -> bool:
        """False if some eviction was refused, or got no answer."""
        refused = self._outcomes["refused"]

        async def evict(claim: Claim) -> None:
            for position, pod in enumerate(claim.victims):
                if changes.call_off(claim, position):
                    return
                # Once one is refused, the rest would go in vain.
                if not await self._send(apis, pod, dry_run=False):
                    self._outcomes["refused"] += 1
                    return
                self._evicted.add(pod.uid)
                self._outcomes["evicted"] += 1
                log.info("evicted", extra={"pod": str(pod), "for": str(claim.pod)})
                notice = Notice("Reclaimed", shares.evicted_for(pod, claim.pod), warning=True)
                self._announcer.announce(pod, notice)

        with Changes(self._state, claims) as changes:
            await _each(evict, claims)
        for claim in claims:
            for pod in claim.victims:
                self._budgets.pop(_namespace(pod), None)
        return self._outcomes["refused"] == refused

    async def _send(self, apis: Apis, pod: PodInfo, *, dry_run: bool) -> bool:
        """False if the pod is not evicted, or we cannot tell."""
        if not self._held():
            return False
        try:
            async with asyncio.timeout(EVICT_SECONDS):
                await lifts.evict(apis[pod.account.cluster], pod, dry_run=dry_run)
        except TimeoutError:
            error = ApiError(0, f"the eviction of {pod} got no answer")
        except ApiError as caught:
            error = caught
        else:
            return True
        if error.status in (404, 409):  # It is gone, or another pod has its name.
            self._evicted.add(pod.uid)
            return True
        # After no answer the pod may be evicted yet, so it must stay the claimant's victim.
        if dry_run or 400 <= error.status < 500:
            self._refuse(pod.uid, pod.account.cluster, error)
        return False

    def _refuse(self, key: object, cluster: ClusterState, error: ApiError) -> None:
        # These are RBAC's words. A policy, or a namespace that is being deleted, has others.
        if error.status == 403 and '" cannot ' in str(error):
            key = cluster
            self._problem.log(f"reclaim: evict needs the chart's reclaim.enabled: {error}")
        else:
            log.info("not evicting", extra={"cause": str(error)})
        by_policy = error.status == 403 and key is not cluster
        seconds = DENIED_SECONDS if by_policy else REFUSED_SECONDS
        self._refused[key] = self._clock.monotonic() + seconds


def _namespace(pod: PodInfo) -> Namespace:
    return pod.account.cluster, pod.namespace


async def _each(work: Callable[[T], Awaitable[None]], items: Iterable[T]) -> None:
    rest = iter(items)

    async def one_by_one() -> None:
        for item in rest:
            await work(item)

    await asyncio.gather(*(one_by_one() for _ in range(IN_FLIGHT)))
