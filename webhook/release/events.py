"""Events on waiting pods, so that `kubectl describe pod` says why they wait."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable

from webhook.cache.clusters import Clusters
from webhook.kube.api import Api, ApiError
from webhook.policy import query
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.messages import words
from webhook.policy.quota.podinfo import PodInfo

log = logging.getLogger(__name__)

# Events are a courtesy, and must not crowd out the lifts.
PER_SECOND = 20
LOOKS_PER_SECOND = 500


async def emit(api: Api, entry: PodInfo, reason: str, message: str, *, warning: bool) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    pod = {"name": entry.name, "namespace": entry.namespace, "uid": entry.uid}
    event = {
        "metadata": {"generateName": f"{entry.name[:50].rstrip('.-')}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **pod},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "gpugate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.request("POST", f"/api/v1/namespaces/{entry.namespace}/events", body=event)
    except ApiError as error:
        log.debug("cannot write an Event on %s: %s", entry, error)


async def announce(clusters: Clusters, latest: Callable[[], Cycle | None]) -> None:
    """One Event for each pod and each reason that it waits for."""
    told: dict[str, tuple[str, bool]] = {}
    unseen: deque[PodInfo] = deque()
    line = clusters.state.ledger.line
    while True:
        await asyncio.sleep(1)
        if (last := latest()) is None:
            continue
        if not unseen:
            unseen.extend(line.waiting)
            told = {uid: s for uid, s in told.items() if uid in clusters.state.ledger.entries}
        apis = {m.store.cluster: m.api for m in clusters.all_informers if not m.problem()}
        sending: list[Awaitable[None]] = []
        for _ in range(min(len(unseen), LOOKS_PER_SECOND)):
            if len(sending) >= PER_SECOND:
                break
            entry = unseen.popleft()
            if entry not in line.waiting or entry.account.cluster not in apis:
                continue
            lane = line.waiting[entry]
            found = last.holds.get(lane) if lane else None
            state = found.code if found else "", lane is None
            if told.get(entry.uid) != state and (hold := query.hold(last, entry)):
                told[entry.uid] = state
                reason = hold.code.title().replace("_", "")
                text = words.say(hold)
                warning = hold.infeasible or lane is None
                sending.append(
                    emit(apis[entry.account.cluster], entry, reason, text, warning=warning)
                )
        await asyncio.gather(*sending)
