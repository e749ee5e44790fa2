"""The leader logs each GPU pod as it ends, so that the log is a trace for `gpugate simulate`."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from webhook.cache.store import Store
from webhook.clock import age
from webhook.policy.model.objects import Pod
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import Invalid
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request import podfacts
from webhook.simulation import gpus
from webhook.simulation.traces.log_lines import MESSAGE, VERSION, PodEnded
from webhook.simulation.traces.submitted import as_submitted

# Bounds the memory of the lines that a replica keeps while it does not lead.
MAX_KEPT = 4096


class PodLog:
    """A dead leader is replaced only after a while, and pods end meanwhile.

    So every other replica keeps its lines for `keep_seconds`, and writes them if it comes to lead.
    """

    def __init__(
        self,
        store: Store,
        leads: Callable[[], bool],
        write: Callable[[bytes], None],
        keep_seconds: float,
    ) -> None:
        self._state, self._cluster, self._clock = store.state, store.cluster, store.clock
        self._leads, self._write, self._keep_seconds = leads, write, keep_seconds
        self._kept: deque[tuple[float, bytes]] = deque(maxlen=MAX_KEPT)
        store.on_pod_end = self._ended

    async def run(self) -> None:
        while True:
            self.flush()
            await asyncio.sleep(1)

    def flush(self) -> None:
        """Write the lines if we lead. Drop those that an earlier leader has surely written."""
        kept, too_old = self._kept, self._clock.monotonic() - self._keep_seconds
        while kept and kept[0][0] < too_old:
            kept.popleft()
        while kept and self._leads():
            self._write(kept.popleft()[1])

    def _ended(self, pod: Pod) -> None:
        with suppress(Invalid, BadValue):  # The watch has skipped such a pod, and said so.
            # A gang's member is forgotten already if the watch of Succeeded pods was quicker.
            info = self._state.pods.by_uid.get(pod.metadata.uid)
            info = info or self._state.read(self._cluster, pod)
            if info.request.gpus:
                line = msgspec.json.encode(self._line(info, pod))
                self._kept.append((self._clock.monotonic(), line))
                self.flush()

    def _line(self, info: PodInfo, pod: Pod) -> PodEnded:
        now = int(self._clock.now())  # A pod's own timestamps count whole seconds.
        bound_at = podfacts.scheduled_at(pod) or info.started
        return PodEnded(
            time=datetime.fromtimestamp(now, UTC),
            level="info",
            message=MESSAGE,
            v=VERSION,
            namespace=info.namespace,
            name=info.name,
            uid=info.uid,
            queue=str(info.account.path.queue.id),
            submit=datetime.fromtimestamp(now - (age(info.created, now) or 0), UTC),
            duration=(age(bound_at, now) or 0) if info.node else None,
            node=info.node or None,
            charged=gpus.charged(info) if info.node else None,
            pod=as_submitted(self._state, info, pod),
        )
