"""The leader's loop: fence, list afresh, then lift the gates of the pods that fit.

A Lease does not stop a frozen leader from writing when it wakes. Each lift therefore names the
version of the pod that it was planned for, and a new leader changes every such version first.
"""

import asyncio
import itertools
import logging
from collections import Counter
from contextlib import suppress

from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.kube.api import ApiError
from webhook.policy.cycle.cycle import SETTLE_SECONDS, Cycle
from webhook.release import events, lifts
from webhook.release.lease import Election
from webhook.release.publisher import Publisher
from webhook.release.sender import Sender

log = logging.getLogger(__name__)


class Releaser:
    def __init__(self, clusters: Clusters, election: Election) -> None:
        self.outcomes: Counter[str] = Counter()
        self._clusters = clusters
        self._ledger = clusters.state.ledger
        self._directory = clusters.home.store.queue_cache
        self._election = election
        self._latest: Cycle | None = None
        # A stamp that a pod already has would change nothing, so each fence has its own.
        self._fences = itertools.count()

    async def run(self) -> None:
        await self._clusters.home.synced.wait()
        await self._election.run(self._lead)

    async def _lead(self, term: str) -> None:
        publisher = Publisher(self._clusters)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(publisher.run())
            while True:
                await self._until(homed=False)
                releasing = tasks.create_task(self._release(term, publisher))
                await self._until(homed=True)
                releasing.cancel()
                log.info("a home cluster lifts the gates here from now on")

    async def _until(self, *, homed: bool) -> None:
        while self._directory.homed != homed:
            await asyncio.sleep(0.1)

    async def _release(self, term: str, publisher: Publisher) -> None:
        clusters = self._clusters
        fences: dict[Informers, asyncio.Task[None]] = {}
        self._latest = None
        async with asyncio.TaskGroup() as tasks:
            sender = Sender(clusters, self._may_lift, tasks, self.outcomes)
            tasks.create_task(events.announce(clusters, lambda: self._latest))
            while True:
                clusters.changed.clear()
                started, all_informers = self._clusters.clock.monotonic(), clusters.all_informers
                for gone in fences.keys() - set(all_informers):
                    fences.pop(gone).cancel()
                for informers in set(all_informers) - fences.keys():
                    fences[informers] = tasks.create_task(
                        self._fence(informers, term, publisher, sender)
                    )
                fenced = [
                    m for m in all_informers if fences[m].done() and not fences[m].exception()
                ]
                again_at = self._round(all_informers, fenced, sender)
                # Let events gather, and leave most of the loop's time to reviews.
                await asyncio.sleep(
                    min(0.002 + 4 * (self._clusters.clock.monotonic() - started), 0.5)
                )
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        again_at and again_at - self._clusters.clock.monotonic()
                    ):
                        await clusters.changed.wait()

    def _may_lift(self) -> bool:
        return self._election.held and not self._directory.homed

    async def _fence(
        self, informers: Informers, term: str, publisher: Publisher, sender: Sender
    ) -> None:
        await informers.synced.wait()
        if informers is not self._clusters.home:
            while not await publisher.tell(informers):
                await asyncio.sleep(1)
            await asyncio.sleep(SETTLE_SECONDS)  # For its own releaser to stand down.
        stamp, reported = f"{term}.{next(self._fences)}", ""
        while True:
            try:
                unfenced = await lifts.fence(informers.api, stamp)
                break
            except ApiError as error:
                if str(error) != reported:
                    log.warning("no gate is lifted until this works: %s", reported := str(error))
                await asyncio.sleep(1)
        await informers.relist_pods()
        sender.take_over(informers, stamp, unfenced)
        log.info("releasing", extra={"term": term, "cluster": informers.store.cluster.name})
        self._clusters.changed.set()

    def _round(
        self, all_informers: list[Informers], fenced: list[Informers], sender: Sender
    ) -> float | None:
        if not self._ledger.line.waiting or sender.room <= 0 or not self._may_lift():
            return None
        apis = {informers.store.cluster: informers.api for informers in all_informers}
        for cluster in apis:
            self._ledger.refresh(cluster)
        out = {m.store.cluster for m in all_informers if m not in fenced or m.problem()}
        known = self._clusters.complete and len(fenced) == len(all_informers)
        self._latest = latest = Cycle(
            self._ledger, self._clusters.clock.monotonic(), out, known
        ).run(sender.room)
        for entry in latest.lifts:
            sender.send(apis[entry.account.cluster], entry)
        return latest.again_at
