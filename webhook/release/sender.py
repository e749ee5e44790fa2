"""Sends the lifts that cycles have planned, and sees each through to a known outcome.

A pod stays charged until the watch shows it changed, or until its lift has surely failed.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress

from common.logs import LogOnce
from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.kube.api import Api, ApiError
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.release import claim_writes, events, lifts

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 32
# Hundreds of handshakes at once would keep reviews waiting for seconds.
LARGE_GANG_IN_FLIGHT = 4
# A lift that takes longer gives up its place, so that a silent cluster does not stall the others.
SLOW_SECONDS = 1.0
RETRY_SECONDS = (0.2, 5.0)
REFUSED_SECONDS = 10.0
# How long the watch gets to show a claim that has been replaced.
REPLACED_SECONDS = 0.5


class Sender:
    def __init__(
        self,
        clusters: Clusters,
        held: Callable[[], bool],
        tasks: asyncio.TaskGroup,
        outcomes: Counter[str],
        announcer: events.Announcer,
    ) -> None:
        self._state, self._clock, self._changed = clusters.state, clusters.clock, clusters.changed
        self._held, self._tasks, self._outcomes = held, tasks, outcomes
        self._announcer = announcer
        self._in_flight: set[PodInfo] = set()

    @property
    def room(self) -> int:
        """How many more lifts may be sent now."""
        return MAX_IN_FLIGHT - len(self._in_flight)

    def send(self, chosen: Sequence[tuple[Api, PodInfo]]) -> None:
        """The pods must be charged already. Each lift in flight takes a TLS connection."""
        if len(chosen) <= MAX_IN_FLIGHT:
            for api, pod in chosen:
                self._start(api, pod)
            return
        rest = iter(chosen)

        async def one_by_one() -> None:
            for api, pod in rest:
                await asyncio.wait([self._start(api, pod)], timeout=SLOW_SECONDS)

        for _ in range(LARGE_GANG_IN_FLIGHT):
            self._tasks.create_task(one_by_one())

    def _start(self, api: Api, pod: PodInfo) -> asyncio.Task[None]:
        self._in_flight.add(pod)
        self._announcer.lifted(pod)
        return self._tasks.create_task(self._lift(api, pod))

    def take_over(self, informers: Informers, term: str, unfenced: Mapping[str, str]) -> None:
        """A pod that the fence missed may yet be lifted by an earlier leader, so it is charged."""
        state, cluster = self._state, informers.store.cluster
        for pod in [pod for pod in state.pods.unbound.values() if pod.account.cluster is cluster]:
            if pod.phase is Phase.LIFTING:  # Planned in an earlier term of ours.
                state.cancel_lift(pod)
        missed = [pod for pod in state.pods.queued.values() if unfenced.get(pod.uid) == pod.version]
        doubtful = [state.lifted(pod, pod.request) for pod in missed]
        for pod in doubtful:
            state.start_lift(pod)
        if doubtful:
            text = "%d gated pods, such as %s, cannot be written; they are charged until they can"
            log.warning(text, len(doubtful), doubtful[0])
        for start in range(min(len(doubtful), lifts.PARALLEL)):
            share = doubtful[start :: lifts.PARALLEL]
            self._tasks.create_task(self._void(informers.api, share, term))

    async def _void(self, api: Api, pods: list[PodInfo], term: str) -> None:
        """Go on trying to fence these pods, until the watch shows that each has changed."""
        while pods:
            for pod in pods:
                if self._state.is_lifting(pod) and self._held():
                    with suppress(ApiError):
                        if not await lifts.stamp(api, pod.namespace, pod.name, term):
                            self._state.cancel_lift(pod)
            await asyncio.sleep(1)
            pods = list(filter(self._state.is_lifting, pods))

    async def _attempts(self, pod: PodInfo) -> AsyncIterator[None]:
        """Yield for each try of a lift, ever more slowly, until the watch shows its outcome."""
        pause, longest = RETRY_SECONDS
        while self._state.is_lifting(pod):
            # The version was read before this check, so a later leader's fence comes after it.
            if self._held():
                yield
            self._make_room(pod)
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)

    async def _lift(self, api: Api, pod: PodInfo) -> None:
        slow = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._make_room, pod)
        guarded, in_doubt, problem = False, False, LogOnce(log.warning)
        try:
            async for _ in self._attempts(pod):
                try:
                    if not (guarded or (guarded := await self._guard(api, pod))):
                        await self._set_aside(pod, REPLACED_SECONDS)
                        return
                    await lifts.lift(api, pod.namespace, pod.name, pod.version, pod.steering)
                    self._outcomes["lifted"] += 1
                    return
                except ApiError as error:
                    if error.status == 404 or (error.status == 409 and "denied" not in str(error)):
                        self._outcomes["conflict"] += 1
                        return
                    self._outcomes["failed"] += 1
                    problem.log(f"cannot lift the gate of {pod}: {error}")
                    # With no clear refusal, the lift may have happened, so the pod stays charged.
                    in_doubt = in_doubt or not 400 <= error.status < 500
                    if error.status not in (401, 429) and not in_doubt:
                        refused = events.Notice("LiftRefused", str(error), warning=True)
                        told = events.emit(api, pod, refused, self._clock, on_owner=False)
                        await asyncio.gather(self._set_aside(pod, REFUSED_SECONDS), told)
                        return
        finally:
            slow.cancel()
            self._make_room(pod)

    def _make_room(self, pod: PodInfo) -> None:
        self._in_flight.discard(pod)
        self._changed.set()

    async def _guard(self, api: Api, pod: PodInfo) -> bool:
        """Keep the pod's claims from being replaced. False if one has been already."""
        try:
            for name, uid in pod.claims.existing if pod.claims and pod.guards_claims else ():
                await claim_writes.guard(api, pod.namespace, name, uid)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            self._outcomes["conflict"] += 1
            return False
        return True

    async def _set_aside(self, pod: PodInfo, seconds: float) -> None:
        """A pod whose lift is refused must hold neither its share of the cap nor the line."""
        self._state.cancel_lift(pod, hold=True)
        self._make_room(pod)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._state.cancel_lift(pod)
            self._changed.set()
