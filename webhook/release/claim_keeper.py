"""The leader's care of claims: it makes and removes our templates, and takes our finalizer off."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

from common.logs import LogOnce
from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.kube.api import Api, ApiError
from webhook.policy.claims import Key
from webhook.policy.dra.own import OwnTemplate
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.release import claim_writes, events, lifts

log = logging.getLogger(__name__)

IN_FLIGHT = 8
# How long a write is not repeated: the watch has to show it, or its cause may pass.
REPEAT_SECONDS = 2.0
# How long a template of ours outlasts its last pod, since the next one often follows.
UNUSED_SECONDS = 10.0

# What a write does and to which object, and the write itself.
_Write = tuple[tuple[object, ...], Callable[[], Awaitable[object]]]


class ClaimKeeper:
    def __init__(
        self,
        clusters: Clusters,
        held: Callable[[], bool],
        tasks: asyncio.TaskGroup,
        announcer: events.Announcer,
    ) -> None:
        self._pods, self._clock, self._changed = (
            clusters.state.pods,
            clusters.clock,
            clusters.changed,
        )
        self._held, self._tasks, self._announcer = held, tasks, announcer
        self._in_flight = 0
        self._sent_at: dict[tuple[object, ...], float] = {}
        self._unused_since: WeakKeyDictionary[Informers, dict[Key, float]] = WeakKeyDictionary()
        # The pods that have been written to, or told of a refusal. Each is so only once.
        self._woken: set[str] = set()
        self._told: set[str] = set()
        self._problem = LogOnce(log.warning)

    def step(self, fenced: list[Informers]) -> None:
        """Start the writes that are due. Until a fence, an earlier leader's lift could come."""
        now = self._clock.monotonic()
        self._sent_at = {key: at for key, at in self._sent_at.items() if now < at + REPEAT_SECONDS}
        self._woken &= self._pods.without_claims.keys()
        self._told &= self._pods.without_claims.keys()
        for informers in (each for each in fenced if not each.problem()):
            for writes in self._for_pods, self._unguards, self._removals:
                for key, write in writes(informers, now):
                    if self._in_flight >= IN_FLIGHT or not self._held():
                        return
                    if (key := (informers, *key)) not in self._sent_at:
                        self._sent_at[key] = now
                        self._in_flight += 1
                        self._tasks.create_task(self._send(write))

    async def _send(self, write: Callable[[], Awaitable[object]]) -> None:
        try:
            await write()
        except ApiError as error:
            if error.status != 409:  # The object has changed, and is looked at again.
                self._problem.log(str(error))
        finally:
            self._in_flight -= 1
            self._changed.set()

    def _for_pods(self, informers: Informers, now: float) -> Iterator[_Write]:
        api, cluster = informers.api, informers.store.cluster
        for pod in self._pods.without_claims.values():
            if pod.account.cluster is not cluster or pod.claims is None:
                continue
            templates = cluster.claims.templates
            absent = [e for e in pod.claims.entries if (pod.namespace, e.template) not in templates]
            if lacking := [each.own for each in absent if each.own and not each.claim]:
                for template in lacking:
                    yield (
                        ("create", pod.namespace, template),
                        partial(self._create, api, pod, template),
                    )
            elif pod.uid not in self._woken and now > pod.seen_at + 1 and not pod.claims.missing:
                yield ("wake", pod.uid), partial(self._wake, api, pod)

    async def _create(self, api: Api, pod: PodInfo, template: OwnTemplate) -> None:
        try:
            await claim_writes.create_template(api, pod.namespace, template)
        except ApiError as error:
            if error.status in (400, 403, 422) and pod.uid not in self._told:
                self._told.add(pod.uid)
                self._announcer.announce(pod, events.Notice("TemplateRefused", str(error), True))
            raise

    async def _wake(self, api: Api, pod: PodInfo) -> None:
        """The claim controller retries a late template ever more slowly, until a write."""
        await lifts.stamp(api, pod.namespace, pod.name, f"template.{self._clock.now():.0f}")
        self._woken.add(pod.uid)

    def _unguards(self, informers: Informers, _now: float) -> Iterator[_Write]:
        cluster = informers.store.cluster
        for key, version in cluster.claims.guarded.items():
            if not any(map(_is_with_the_scheduler, self._pods.naming(cluster, *key))):
                write = partial(claim_writes.unguard, informers.api, *key, version)
                yield ("unguard", *key, version), write

    def _removals(self, informers: Informers, now: float) -> Iterator[_Write]:
        """A template goes once it has been without a pod for a while."""
        cluster, before = informers.store.cluster, self._unused_since.get(informers, {})
        versions = cluster.claims.own_templates
        unused = (key for key in versions if not self._pods.is_named(cluster, *key))
        since = self._unused_since[informers] = {key: before.get(key, now) for key in unused}
        for key in (each for each in since if now >= since[each] + UNUSED_SECONDS):
            write = partial(claim_writes.delete_template, informers.api, *key, versions[key])
            yield ("delete", *key), write


def _is_with_the_scheduler(pod: PodInfo) -> bool:
    """Whether it may be bound at any moment, with whatever claim has that name then."""
    return pod.phase in (Phase.LIFTING, Phase.RELEASED) and not (pod.node or pod.deleted)
