"""Sends the lifts that rounds have planned, and sees each through to a known outcome.

A pod stays charged until the watch shows it changed, or until its lift has surely failed.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.kube.api import Api, ApiError
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.release import events, lifts

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 32
# A lift that takes longer gives up its place, so that a silent cluster does not stall the others.
SLOW_SECONDS = 1.0
RETRY_SECONDS = (0.2, 5.0)
REFUSED_SECONDS = 10.0


class Sender:
    def __init__(
        self,
        clusters: Clusters,
        held: Callable[[], bool],
        tasks: asyncio.TaskGroup,
        outcomes: Counter[str],
    ) -> None:
        self._ledger, self._changed = clusters.state.ledger, clusters.changed
        self._held, self._tasks, self._outcomes = held, tasks, outcomes
        self._in_flight: set[PodInfo] = set()

    @property
    def room(self) -> int:
        return MAX_IN_FLIGHT - len(self._in_flight)

    def send(self, api: Api, entry: PodInfo) -> None:
        self._in_flight.add(entry)
        self._tasks.create_task(self._lift(api, entry))

    def take_over(self, informers: Informers, term: str, unfenced: Mapping[str, str]) -> None:
        """A pod that the fence missed may yet be lifted by an earlier leader, so it is charged."""
        ledger, doubtful = self._ledger, []
        for entry in [entry for entry in ledger.entries.values() if entry.version]:
            if entry.account.cluster is not informers.store.cluster:
                continue
            if entry.state is Phase.LIFTING:  # Planned in an earlier term of ours.
                ledger.cancel_lift(entry)
            if entry.state is Phase.WAITING and unfenced.get(entry.uid) == entry.version:
                ledger.start_lift(entry, entry.request)
                doubtful.append(entry)
        if doubtful:
            text = "%d gated pods, such as %s, cannot be written; they are charged until they can"
            log.warning(text, len(doubtful), doubtful[0])
        for start in range(min(len(doubtful), lifts.PARALLEL)):
            share = doubtful[start :: lifts.PARALLEL]
            self._tasks.create_task(self._void(informers.api, share, term))

    async def _void(self, api: Api, entries: list[PodInfo], term: str) -> None:
        while entries:
            for entry in entries:
                if self._pending(entry) and self._held():
                    with suppress(ApiError):
                        if not await lifts.stamp(api, entry.namespace, entry.name, term):
                            self._ledger.cancel_lift(entry)
            await asyncio.sleep(1)
            entries = list(filter(self._pending, entries))

    def _pending(self, entry: PodInfo) -> bool:
        return self._ledger.entries.get(entry.uid) is entry

    async def _attempts(self, entry: PodInfo) -> AsyncIterator[None]:
        pause, longest = RETRY_SECONDS
        while self._pending(entry):
            # The version was read before this check, so a later leader's fence comes after it.
            if self._held():
                yield
            self._landed(entry)
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)

    async def _lift(self, api: Api, entry: PodInfo) -> None:
        steered = entry.steered.constraints.terms if entry.steered else ()
        terms = () if steered == entry.request.constraints.terms else steered
        slow = asyncio.get_running_loop().call_later(SLOW_SECONDS, self._landed, entry)
        in_doubt, reported = False, ""
        try:
            async for _ in self._attempts(entry):
                try:
                    await lifts.lift(api, entry.namespace, entry.name, entry.version, terms)
                    self._outcomes["lifted"] += 1
                    return
                except ApiError as error:
                    if error.status == 404 or (error.status == 409 and "denied" not in str(error)):
                        self._outcomes["conflict"] += 1
                        return
                    self._outcomes["failed"] += 1
                    if str(error) != reported:
                        log.warning("cannot lift the gate of %s: %s", entry, reported := str(error))
                    in_doubt = in_doubt or not 400 <= error.status < 500
                    if error.status not in (401, 429) and not in_doubt:
                        await self._set_aside(api, entry, error)
                        return
        finally:
            slow.cancel()
            self._landed(entry)

    def _landed(self, entry: PodInfo) -> None:
        self._in_flight.discard(entry)
        self._changed.set()

    async def _set_aside(self, api: Api, entry: PodInfo, error: ApiError) -> None:
        """A pod whose lift is refused must hold neither its share of the cap nor the line."""
        self._ledger.cancel_lift(entry, Phase.HELD)
        self._landed(entry)
        try:
            await events.emit(api, entry, "LiftRefused", str(error), warning=True)
            await asyncio.sleep(REFUSED_SECONDS)
        finally:
            self._ledger.cancel_lift(entry)
