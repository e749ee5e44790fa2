"""Keeps the label on each Namespace that lets its pods without GPUs skip our webhooks.

A missing label only costs time, but a wrong one would let pods past a cap. So every replica takes
a label back at once, even while none leads, and only the leader adds one.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from common.logs import LogOnce
from webhook.cache import sources
from webhook.cache.informers import Informers
from webhook.kube.api import ApiError, tolerating
from webhook.kube.budget import SLICE_SECONDS, TimeBudget
from webhook.policy.admit.routing import Skip, Skipping, reach
from webhook.policy.model import keys
from webhook.policy.quota.podinfo import PodInfo
from webhook.release import parallel

log = logging.getLogger(__name__)

# Labels are added a few at a time, so that one that must be taken back never waits long.
BATCH = 8
# After a write has failed: the pause before any other, and before the same one. A label that
# would only save time can wait longer.
PAUSE_SECONDS, RETRY_SECONDS, SLOW_RETRY_SECONDS = 0.2, 2.0, 60.0
# The share of the event loop's time that going through the namespaces may take.
PLANNING_SHARE = 0.1

_RANK = {skip.value: rank for rank, skip in enumerate(Skip)}


class _Write(NamedTuple):
    namespace: str
    version: str
    label: str


class NamespaceLabels:
    def __init__(self, home: Informers, leads: Callable[[], bool]) -> None:
        self._home, self._leads = home, leads
        self._store, self._state, self._clock = home.store, home.store.state, home.store.clock
        self._changed = asyncio.Event()
        # How many pods without our label each namespace has, if it has any.
        self._unlabelled: Counter[str] = Counter()
        self._pod_changes = 0
        self._wanted: dict[str, Skip] = {}
        self._planned_for: object = None
        # Each namespace's last write, which is not repeated while the watch has yet to show it.
        self._sent: dict[str, _Write] = {}
        self._problem = LogOnce(log.warning)

    async def run(self) -> None:
        await self._home.synced.wait()
        for pod in self._state.pods.by_uid.values():
            self._count(None, pod)
        self._state.listeners.append(self._count)
        self._store.on_settings_change = self._changed.set
        while True:
            self._changed.clear()
            rest = 0 if self._is_planned() else await self._plan()
            if due := self._due():
                await parallel.for_each(due, self._write, at_once=BATCH)
            await asyncio.sleep(rest)
            if not due:
                with suppress(TimeoutError):  # The Lease and the DeviceClasses give no signal.
                    await asyncio.wait_for(self._changed.wait(), 1)

    def _count(self, old: PodInfo | None, new: PodInfo | None) -> None:
        step = bool(new and new.unlabelled) - bool(old and old.unlabelled)
        if step and (pod := new or old) and pod.account.cluster is self._state.cluster:
            before = self._unlabelled.pop(pod.namespace, 0)
            if after := before + step:
                self._unlabelled[pod.namespace] = after
            if not (before and after):
                self._pod_changes += 1
                self._changed.set()

    def _inputs(self) -> object:
        state = self._state
        served = state.cluster.nodes.classes.serving
        return state.queues, state.queues.revision, state.config, served, self._pod_changes

    def _is_planned(self) -> bool:
        same_names = self._wanted.keys() == self._store.skip_labels.keys()
        return same_names and self._inputs() == self._planned_for

    async def _plan(self) -> float:
        """Work out each namespace's label anew. Gives the seconds to rest for that."""
        began, queues, budget = self._clock.monotonic(), self._state.queues, TimeBudget()
        self._planned_for = self._inputs()
        globs: set[str] = set()
        every = list(queues.by_id.values())
        await budget.each(lambda queue: globs.update(reach(queues, queue)), every, SLICE_SECONDS)
        skipping, wanted = Skipping(self._state, globs), {}

        def decide(name: str) -> None:
            wanted[name] = skipping.of(name, unlabelled_pods=name in self._unlabelled)

        await budget.each(decide, list(self._store.skip_labels), SLICE_SECONDS)
        self._wanted = wanted
        return min(1, (self._clock.monotonic() - began) / PLANNING_SHARE)

    def _due(self) -> list[_Write]:
        """All labels that say too much, or else a batch of those that could say more."""
        too_much: list[_Write] = []
        too_little: list[_Write] = []
        self._sent = {name: each for name, each in self._sent.items() if name in self._wanted}
        for name, (label, version) in self._store.skip_labels.items():
            if label != (wanted := self._wanted.get(name, label)):
                write = _Write(name, version, wanted)
                if write != self._sent.get(name):
                    adds = _RANK[wanted] > _RANK.get(label, len(Skip))
                    (too_little if adds else too_much).append(write)
        may_add = self._leads() and not self._home.problem() and self._is_planned()
        return too_much or (too_little[:BATCH] if may_add else [])

    async def _write(self, write: _Write) -> None:
        """It applies only to the version that it was planned for, so it overrules no newer cap."""
        self._sent[write.namespace] = write
        labels = {keys.SKIP_CPU_PODS: write.label or None}
        body = {"metadata": {"resourceVersion": write.version, "labels": labels}}
        path, merge = f"{sources.NAMESPACES.path}/{write.namespace}", "application/merge-patch+json"
        try:
            with tolerating(404, 409):
                await self._home.api.request("PATCH", path, body=body, content_type=merge)
                self._problem.reset()
        except ApiError as error:
            if self._problem.message is None:  # Each namespace would fail in words of its own.
                self._problem.log(f"cannot set the label {keys.SKIP_CPU_PODS}: {error}")
            retry = RETRY_SECONDS if write.label != Skip.CREATE_AND_STATUS else SLOW_RETRY_SECONDS
            asyncio.get_running_loop().call_later(retry, self._forget, write.namespace)
            await asyncio.sleep(PAUSE_SECONDS)

    def _forget(self, namespace: str) -> None:
        self._sent.pop(namespace, None)
