"""The leader's loop: fence, list afresh, then lift the gates of the pods that fit.

A Lease does not stop a frozen leader from writing when it wakes. Each lift therefore names the
version of the pod that it was planned for, and a new leader changes every such version first.
"""

import asyncio
import itertools
import logging
import time
from collections import Counter
from contextlib import suppress

from webhook.cache.clusters import Clusters
from webhook.cache.informers import Mirror
from webhook.kube.api import ApiError
from webhook.policy.cycle.cycle import SETTLE_SECONDS, Round
from webhook.release import events, lifts
from webhook.release.lease import Election
from webhook.release.publisher import Publisher
from webhook.release.sender import Sender

log = logging.getLogger(__name__)


class Releaser:
    def __init__(self, clusters: Clusters, election: Election) -> None:
        self.outcomes: Counter[str] = Counter()
        self._clusters = clusters
        self._ledger = clusters.world.ledger
        self._directory = clusters.home.store.directory
        self._election = election
        self._latest: Round | None = None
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
        fences: dict[Mirror, asyncio.Task[None]] = {}
        self._latest = None
        async with asyncio.TaskGroup() as tasks:
            sender = Sender(clusters, self._may_lift, tasks, self.outcomes)
            tasks.create_task(events.announce(clusters, lambda: self._latest))
            while True:
                clusters.changed.clear()
                started, mirrors = time.monotonic(), clusters.mirrors
                for gone in fences.keys() - set(mirrors):
                    fences.pop(gone).cancel()
                for mirror in set(mirrors) - fences.keys():
                    fences[mirror] = tasks.create_task(self._fence(mirror, term, publisher, sender))
                fenced = [m for m in mirrors if fences[m].done() and not fences[m].exception()]
                again_at = self._round(mirrors, fenced, sender)
                # Let events gather, and leave most of the loop's time to reviews.
                await asyncio.sleep(min(0.002 + 4 * (time.monotonic() - started), 0.5))
                with suppress(TimeoutError):
                    async with asyncio.timeout(again_at and again_at - time.monotonic()):
                        await clusters.changed.wait()

    def _may_lift(self) -> bool:
        return self._election.held and not self._directory.homed

    async def _fence(self, mirror: Mirror, term: str, publisher: Publisher, sender: Sender) -> None:
        await mirror.synced.wait()
        if mirror is not self._clusters.home:
            while not await publisher.tell(mirror):
                await asyncio.sleep(1)
            await asyncio.sleep(SETTLE_SECONDS)  # For its own releaser to stand down.
        stamp, reported = f"{term}.{next(self._fences)}", ""
        while True:
            try:
                unfenced = await lifts.fence(mirror.api, stamp)
                break
            except ApiError as error:
                if str(error) != reported:
                    log.warning("no gate is lifted until this works: %s", reported := str(error))
                await asyncio.sleep(1)
        await mirror.relist_pods()
        sender.take_over(mirror, stamp, unfenced)
        log.info("releasing", extra={"term": term, "cluster": mirror.store.site.name})
        self._clusters.changed.set()

    def _round(self, mirrors: list[Mirror], fenced: list[Mirror], sender: Sender) -> float | None:
        if not self._ledger.line.waiting or sender.room <= 0 or not self._may_lift():
            return None
        apis = {mirror.store.site: mirror.api for mirror in mirrors}
        for site in apis:
            self._ledger.refresh(site)
        out = {m.store.site for m in mirrors if m not in fenced or m.problem()}
        known = self._clusters.complete and len(fenced) == len(mirrors)
        self._latest = latest = Round(self._ledger, time.monotonic(), out, known).run(sender.room)
        for entry in latest.lifts:
            sender.send(apis[entry.book.site], entry)
        return latest.again_at
