"""The leader's loop: take over from earlier leaders, then lift the gates of the pods that fit.

A Lease does not stop a frozen leader from writing when it wakes. Each lift therefore names the
version of the pod that it was planned for, and a new leader changes every such version first.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.policy.cycle.cycle import SETTLE_SECONDS, Cycles, Outages
from webhook.release import takeover
from webhook.release.claim_keeper import ClaimKeeper
from webhook.release.events import Announcer
from webhook.release.lease import Election
from webhook.release.publisher import Publisher
from webhook.release.reclaimer import Reclaimer
from webhook.release.sender import MAX_IN_FLIGHT, Sender

log = logging.getLogger(__name__)


class Releaser:
    def __init__(self, clusters: Clusters, election: Election) -> None:
        self.outcomes: Counter[str] = Counter()
        self.evictions: Counter[str] = Counter()
        self._clusters, self._state, self._clock = clusters, clusters.state, clusters.clock
        self._queue_cache = clusters.home.store.queue_cache
        self._election = election

    async def run(self) -> None:
        await self._clusters.home.synced.wait()
        await self._election.run(self._lead)

    async def _lead(self, term: str) -> None:
        """Release for as long as we hold the Lease, except while a home cluster does it for us."""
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
        while self._queue_cache.homed != homed:
            await asyncio.sleep(0.1)

    async def _release(self, term: str, publisher: Publisher) -> None:
        clusters, cycles = self._clusters, Cycles(self._state)
        fences: dict[Informers, asyncio.Task[None]] = {}
        cycles.waitlist.follow()
        try:
            async with asyncio.TaskGroup() as tasks:
                announcer = Announcer(clusters, cycles)
                sender = Sender(clusters, self._may_lift, tasks, self.outcomes, announcer)
                reclaimer = Reclaimer(clusters, self._may_lift, tasks, self.evictions, announcer)
                keeper = ClaimKeeper(clusters, self._may_lift, tasks, announcer)
                tasks.create_task(announcer.run())
                while True:
                    clusters.changed.clear()
                    started, watched = self._clock.monotonic(), clusters.all_informers
                    for gone in fences.keys() - set(watched):
                        fences.pop(gone).cancel()
                    for new in [each for each in watched if each not in fences]:
                        fences[new] = tasks.create_task(self._fence(new, term, publisher, sender))
                    fenced = [each for each, f in fences.items() if f.done() and not f.exception()]
                    again_at = await self._cycle(cycles, fenced, sender, reclaimer)
                    keeper.step(fenced)
                    await self._rest(self._clock.monotonic() - started, again_at)
        finally:
            cycles.waitlist.unfollow()

    async def _rest(self, worked: float, again_at: float | None) -> None:
        """Let changes gather, leave most of the loop's time to reviews, then wait for a cause."""
        await asyncio.sleep(min(0.002 + 4 * worked, 0.5))
        with suppress(TimeoutError):
            async with asyncio.timeout(again_at and again_at - self._clock.monotonic()):
                await self._clusters.changed.wait()

    def _may_lift(self) -> bool:
        return self._election.held and not self._queue_cache.homed

    async def _fence(
        self, informers: Informers, term: str, publisher: Publisher, sender: Sender
    ) -> None:
        """Void every lift of an earlier leader in one cluster, and then read what came of them."""
        await informers.synced.wait()
        if informers is not self._clusters.home:
            while not await publisher.tell(informers):
                await asyncio.sleep(1)
            await asyncio.sleep(SETTLE_SECONDS)  # For its own releaser to stand down.
        stamp = takeover.new_stamp(term)
        unfenced = await takeover.take_over(informers, stamp)
        sender.take_over(informers, stamp, unfenced)
        log.info("releasing", extra={"term": term, "cluster": informers.store.cluster.name})
        self._clusters.changed.set()

    async def _cycle(
        self, cycles: Cycles, fenced: list[Informers], sender: Sender, reclaimer: Reclaimer
    ) -> float | None:
        """Run one cycle, and send its lifts. Gives the time at which the next one is due."""
        if not self._state.pods.queued or sender.room <= 0 or not self._may_lift():
            return None
        watched = self._clusters.all_informers
        apis = {each.store.cluster: each.api for each in watched}
        for cluster in apis:
            self._state.refresh(cluster)
        unreachable = {
            each.store.cluster for each in watched if each not in fenced or each.problem()
        }
        all_known = self._clusters.complete and len(fenced) == len(watched)
        cycles.set_outages(Outages(unreachable, usage_unknown=not all_known))
        may_reclaim = all_known and not unreachable
        if may_reclaim:  # First, so that a new leader finishes a gang's eviction before its lifts.
            reclaimer.plan(apis)
        chosen = cycles.run(self._clock.monotonic(), most=sender.room).lifts
        charged = []
        for position, pod in enumerate(chosen):
            if position and position % MAX_IN_FLIGHT == 0:
                await asyncio.sleep(0)  # A large gang must not keep reviews waiting.
            if self._state.start_lift(pod):
                charged.append((apis[pod.account.cluster], pod))
        sender.send(charged)
        due = cycles.waitlist.next_delay_ends, reclaimer.next_step if may_reclaim else None
        return min(filter(None, due), default=None)
