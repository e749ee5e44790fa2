"""Keeps the label on each Namespace that lets its pods without GPUs skip our webhooks.

A missing label only costs time, but a wrong one would let pods past a cap. So every replica takes
a label back at once, even while none leads, and only the leader adds one.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from common.logs import LogOnce
from webhook.cache import sources
from webhook.cache.informers import Informers
from webhook.kube.api import ApiError, tolerating
from webhook.kube.budget import SLICE_SECONDS, TimeBudget
from webhook.policy.admit.routing import Skip, Skipping, reach
from webhook.policy.model import keys
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import PodInfo
from webhook.release import parallel
from webhook.release.label_writes import BATCH, LabelWrites, Write

log = logging.getLogger(__name__)

# After a write has failed: the pause before any other, and before the same one. A label that
# would only save time can wait longer.
PAUSE_SECONDS, RETRY_SECONDS, SLOW_RETRY_SECONDS = 0.2, 2.0, 60.0
# The share of the event loop's time that going through the namespaces may take.
PLANNING_SHARE = 0.1


class NamespaceLabels:
    def __init__(self, home: Informers, leads: Callable[[], bool]) -> None:
        self._home, self._leads = home, leads
        self._store, self._state, self._clock = home.store, home.store.state, home.store.clock
        self._changed = asyncio.Event()
        # How many pods without our label each namespace has, if it has any.
        self._unlabelled: dict[str, int] = {}
        self._pod_changes = 0
        self._writes = LabelWrites(self._store.skip_labels)
        self._planned_for: object = None
        self._problem = LogOnce(log.warning)

    async def run(self) -> None:
        await self._home.synced.wait()
        for pod in self._state.pods.by_uid.values():
            self._count(None, pod)
        self._state.listeners.append(self._count)
        self._store.on_settings_change = self._changed.set
        self._store.on_namespace_change = self._writes.changed
        while True:
            self._changed.clear()
            rest = 0 if self._is_planned() else await self._plan()
            may_add = self._leads() and not self._home.problem() and self._is_planned()
            if due := self._writes.take(may_add=may_add):
                await parallel.for_each(due, self._write, at_once=BATCH)
            await asyncio.sleep(rest)
            if not due:
                with suppress(TimeoutError):  # The Lease and the DeviceClasses give no signal.
                    await asyncio.wait_for(self._changed.wait(), 1)

    def _count(self, old: PodInfo | None, new: PodInfo | None) -> None:
        step = bool(new and new.unlabelled) - bool(old and old.unlabelled)
        if step and (pod := new or old) and pod.account.cluster is self._state.cluster:
            had_any = pod.namespace in self._unlabelled
            add(self._unlabelled, pod.namespace, step)
            if had_any != (pod.namespace in self._unlabelled):
                self._pod_changes += 1
                self._changed.set()

    def _inputs(self) -> object:
        state = self._state
        served = state.cluster.nodes.classes.serving
        return state.queues, state.queues.revision, state.config, served, self._pod_changes

    def _is_planned(self) -> bool:
        return self._inputs() == self._planned_for and not self._writes.has_new_namespace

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
        self._writes.want(wanted)
        return min(1, (self._clock.monotonic() - began) / PLANNING_SHARE)

    async def _write(self, write: Write) -> None:
        """It applies only to the version that it was planned for, so it overrules no newer cap."""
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
            asyncio.get_running_loop().call_later(retry, self._writes.retry, write.namespace)
            await asyncio.sleep(PAUSE_SECONDS)
