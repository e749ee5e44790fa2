"""Events on waiting pods, so that `kubectl describe pod` says why they wait."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable

from webhook.cache.clusters import Clusters
from webhook.clock import Clock, timestamp
from webhook.kube.api import Api, ApiError
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.messages import words
from webhook.policy.model.refusals import NoNodeFits
from webhook.policy.quota.podinfo import Phase, PodInfo

log = logging.getLogger(__name__)

# Events are a courtesy, and must not crowd out the lifts.
PER_SECOND = 20
LOOKS_PER_SECOND = 500
_UNFIT = NoNodeFits.code, True


async def emit(
    api: Api, pod: PodInfo, reason: str, message: str, clock: Clock, *, warning: bool
) -> None:
    now = timestamp(clock.now())
    about = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
    event = {
        "metadata": {"generateName": f"{pod.name[:50].rstrip('.-')}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "gpugate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.request("POST", f"/api/v1/namespaces/{pod.namespace}/events", body=event)
    except ApiError as error:
        log.debug("cannot write an Event on %s: %s", pod, error)


async def announce(clusters: Clusters, cycles: Cycles) -> None:
    """Go round the waiting pods, and write one Event for each reason that a pod waits for."""
    state = clusters.state
    told: dict[str, tuple[str, bool]] = {}
    unseen: deque[str] = deque()
    while True:
        await asyncio.sleep(1)
        if not unseen:
            unseen.extend(state.pods.queued)
            told = {uid: said for uid, said in told.items() if uid in state.pods.by_uid}
        apis = {
            each.store.cluster: each.api for each in clusters.all_informers if not each.problem()
        }
        sending: list[Awaitable[None]] = []
        for _ in range(min(len(unseen), LOOKS_PER_SECOND)):
            if len(sending) >= PER_SECOND:
                break
            pod = state.pods.queued.get(unseen.popleft())
            if pod is None or pod.account.cluster not in apis:
                continue
            stuck = pod.phase is Phase.INADMISSIBLE
            if not pod.feasible.latent and not pod.charge.on and told.get(pod.uid) == _UNFIT:
                continue  # Finding the cause takes long, and it has been told.
            why = reason_to_wait(cycles, pod, state.ledger)
            if why and told.get(pod.uid) != (why.code, stuck):
                told[pod.uid] = why.code, stuck
                api, reason = apis[pod.account.cluster], why.code.title().replace("_", "")
                text, warning = words.say(why), why.infeasible or stuck
                sending.append(emit(api, pod, reason, text, clusters.clock, warning=warning))
        await asyncio.gather(*sending)
