"""The requests that evict pods, and what their answers say about whom to try next."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from common.logs import LogOnce
from webhook.clock import Clock
from webhook.kube.api import Api, ApiError
from webhook.policy.cluster import ClusterState
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.victims import Obstacles
from webhook.policy.state import State
from webhook.release import budgets, lifts, parallel

log = logging.getLogger(__name__)

Apis = Mapping[ClusterState, Api]
Namespace = tuple[ClusterState, str]

# How long a budget is planned with, and how lately it must have been read for an eviction.
BUDGET_SECONDS, FRESH_SECONDS = 10.0, 2.0
# How long a refusal stands. A policy's lasts, so that the search gets past many protected pods.
REFUSED_SECONDS, DENIED_SECONDS = 10.0, 120.0
# A budget whose status is out of date asks for a pause of 10 s, which counts as a refusal.
EVICT_SECONDS = 3.0
IN_FLIGHT = 4


class Evictor:
    def __init__(self, state: State, clock: Clock, held: Callable[[], bool]) -> None:
        self._state, self._clock, self._held = state, clock, held
        self._evicted: set[str] = set()
        self._budgets: dict[Namespace, tuple[budgets.Budgets, float]] = {}
        # Until when to leave a pod (by uid), a namespace or a cluster alone.
        self._refused: dict[object, float] = {}
        self._problem = LogOnce(log.warning)

    def obstacles(self) -> Obstacles:
        now = self._clock.monotonic()
        self._evicted &= self._state.pods.by_uid.keys()
        self._refused = {key: until for key, until in self._refused.items() if until > now}
        self._budgets = {k: b for k, b in self._budgets.items() if b[1] + BUDGET_SECONDS > now}
        known = [each for each, _ in self._budgets.values()]
        return Obstacles(
            self._clock.ago,
            self._evicted,
            self.is_refused,
            {uid: budget for each in known for uid, budget in each.of_pod.items()},
            {budget: count for each in known for budget, count in each.allowed.items()},
        )

    def is_refused(self, pod: PodInfo) -> bool:
        refused = self._refused
        return bool(refused) and not refused.keys().isdisjoint(
            (pod.uid, pod.account.cluster, _namespace(pod))
        )

    async def read_budgets(self, pods: Iterable[PodInfo], apis: Apis) -> bool:
        """False if all were fresh already, so that the plan holds."""
        namespaces = dict.fromkeys(map(_namespace, pods))
        since = self._clock.monotonic() - FRESH_SECONDS
        if all(each in self._budgets and self._budgets[each][1] > since for each in namespaces):
            return False
        found = {}

        async def read(namespace: Namespace) -> None:
            try:
                found[namespace] = await budgets.read(apis[namespace[0]], namespace[1])
            except ApiError as error:
                self._refuse(namespace, namespace[0], error)

        await parallel.for_each(namespaces, read, at_once=IN_FLIGHT)
        self._budgets |= {key: (each, self._clock.monotonic()) for key, each in found.items()}
        return True

    async def evict(self, apis: Apis, pod: PodInfo, *, dry_run: bool) -> bool:
        """False if the pod is not evicted, or we cannot tell."""
        if not self._held():
            return False
        if not dry_run:
            self._budgets.pop(_namespace(pod), None)
        error = await _failure(apis[pod.account.cluster], pod, dry_run=dry_run)
        gone = error is not None and error.status in (404, 409)  # 409: another pod has its name.
        if gone or not (error or dry_run):
            self._evicted.add(pod.uid)
        # After no answer the pod may be evicted yet, so it must stay the claimant's victim.
        elif error and (dry_run or 400 <= error.status < 500):
            self._refuse(pod.uid, pod.account.cluster, error)
        return gone or error is None

    def _refuse(self, key: object, cluster: ClusterState, error: ApiError) -> None:
        seconds = DENIED_SECONDS if error.status == 403 else REFUSED_SECONDS
        # These are RBAC's words. A policy, or a namespace that is being deleted, has others.
        if error.status == 403 and '" cannot ' in str(error):
            key, seconds = cluster, REFUSED_SECONDS
            self._problem.log(f"reclaim: evict needs the chart's reclaim.enabled: {error}")
        else:
            log.info("not evicting", extra={"cause": str(error)})
        self._refused[key] = self._clock.monotonic() + seconds


async def _failure(api: Api, pod: PodInfo, *, dry_run: bool) -> ApiError | None:
    try:
        async with asyncio.timeout(EVICT_SECONDS):
            await lifts.evict(api, pod, dry_run=dry_run)
    except TimeoutError:
        return ApiError(0, f"the eviction of {pod} got no answer")
    except ApiError as error:
        return error
    return None


def _namespace(pod: PodInfo) -> Namespace:
    return pod.account.cluster, pod.namespace
