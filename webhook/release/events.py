"""Events on waiting pods and their workloads, so that `kubectl describe` says why they wait."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Iterator
from itertools import islice
from typing import NamedTuple
from weakref import WeakSet

from webhook.cache.clusters import Clusters
from webhook.clock import Clock, timestamp
from webhook.kube.api import Api, ApiError
from webhook.policy.cluster import ClusterState
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.gangs import partly_bound
from webhook.policy.gangs.gang import Gang
from webhook.policy.messages import gangs, private, words
from webhook.policy.model.objects import Owner
from webhook.policy.model.refusals import GangIncomplete, NoNodeFits
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.release import parallel
from webhook.release.owners import top_owner

log = logging.getLogger(__name__)

# Events are a courtesy, and must not crowd out the lifts.
PER_SECOND = 20
LOOKS_PER_SECOND = 500
# Each takes a TLS connection, and reviews wait while those are opened.
IN_FLIGHT = 2
_UNFIT = NoNodeFits.code, True


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool


async def emit(api: Api, pod: PodInfo, notice: Notice, clock: Clock, *, on_owner: bool) -> None:
    """Write an Event on a pod, and perhaps the same on its top owner."""
    itself = Owner("Pod", pod.name, api_version="v1", uid=pod.uid)
    await _write(api, pod.namespace, itself, notice, clock)
    if on_owner and pod.owner:
        owner = await top_owner(api, pod.namespace, pod.owner)
        about_pod = notice._replace(message=f"pod {pod.name}: {notice.message}")
        await _write(api, pod.namespace, owner, about_pod, clock)


async def _write(api: Api, namespace: str, about: Owner, notice: Notice, clock: Clock) -> None:
    now = timestamp(clock.now())
    names = {"name": about.name, "namespace": namespace, "uid": about.uid}
    event = {
        "metadata": {"generateName": f"{about.name[:50].rstrip('.-')}-"},
        "involvedObject": {"apiVersion": about.api_version, "kind": about.kind, **names},
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:1024],
        "source": {"component": "gpugate"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.request("POST", f"/api/v1/namespaces/{namespace}/events", body=event)
    except ApiError as error:
        log.debug("cannot write an Event on %s %s/%s: %s", about.kind, namespace, about.name, error)


class Announcer:
    """Says each thing once: to each pod, and to each owner whatever the number of its pods."""

    def __init__(self, clusters: Clusters, cycles: Cycles) -> None:
        self._clusters, self._state, self._cycles = clusters, clusters.state, cycles
        # By uid, the last reason that a pod was told; and all that the pods of an owner were.
        self._told: dict[str, tuple[str, bool]] = {}
        self._told_owner: set[tuple[str, str, bool]] = set()
        self._unseen: deque[str] = deque()
        self._partly_bound: set[Gang] = set()
        self._gone_singly: WeakSet[Gang] = WeakSet()
        self._due: deque[tuple[PodInfo, Notice]] = deque(maxlen=60 * PER_SECOND)

    def announce(self, pod: PodInfo, notice: Notice) -> None:
        """Tell a pod and its top owner, ahead of the pods that merely wait."""
        self._due.append((pod, notice))

    def lifted(self, pod: PodInfo) -> None:
        """Call this for each pod that is released. It may be the first of a gang to go singly."""
        gang, member = self._state.gangs.counting(pod.uid), pod.gang
        if not (gang and member and member.joins) or gang in self._gone_singly:
            return
        if isinstance(gang.gave_way, GangIncomplete):
            why = f"only {gang.gave_way.present} of the {gang.size} that were expected have come"
        else:
            why = words.detail(gang.gave_way) if gang.gave_way else member.singly
        if why:
            self._gone_singly.add(gang)
            self.announce(pod, Notice("GangSkipped", words.singly(why), warning=True))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._note_partly_bound()
            watched = self._clusters.all_informers
            apis = {each.store.cluster: each.api for each in watched if not each.problem()}
            events = islice(self._events(apis), PER_SECOND)
            await parallel.for_each(events, lambda write: write, at_once=IN_FLIGHT)

    def _events(self, apis: dict[ClusterState, Api]) -> Iterator[Awaitable[None]]:
        clock = self._clusters.clock
        while self._due:
            pod, notice = self._due.popleft()
            if api := apis.get(pod.account.cluster):
                yield emit(api, pod, notice, clock, on_owner=True)
        if not self._unseen:
            self._start_a_round()
        for _ in range(min(len(self._unseen), LOOKS_PER_SECOND)):
            waiting = self._state.pods.queued.get(self._unseen.popleft())
            if waiting and waiting.account.cluster in apis and (news := self._news(waiting)):
                said = waiting.owner.uid if waiting.owner else "", *self._told[waiting.uid]
                on_owner = said not in self._told_owner
                self._told_owner.add(said)
                yield emit(apis[waiting.account.cluster], waiting, news, clock, on_owner=on_owner)

    def _start_a_round(self) -> None:
        pods = self._state.pods
        self._unseen.extend(pods.queued)
        self._told = {uid: said for uid, said in self._told.items() if uid in pods.by_uid}
        owners = {pod.owner.uid for pod in pods.queued.values() if pod.owner}
        self._told_owner = {said for said in self._told_owner if said[0] in owners}

    def _news(self, pod: PodInfo) -> Notice | None:
        """Why a pod waits, unless it has been told."""
        stuck, told = pod.phase is Phase.INADMISSIBLE, self._told.get(pod.uid)
        if not pod.feasible.latent and not pod.charge.on and told == _UNFIT:
            return None  # Finding the cause takes long.
        why = reason_to_wait(self._cycles, pod, self._state.ledger)
        if why is None or told == (why.code, stuck):
            return None
        self._told[pod.uid] = why.code, stuck
        cluster = pod.account.cluster
        text = private.without_others(words.say(why), why, self._state, cluster, pod.namespace)
        return Notice(why.code.title().replace("_", ""), text, why.infeasible or stuck)

    def _note_partly_bound(self) -> None:
        before = self._clusters.clock.ago(partly_bound.SECONDS)
        found = partly_bound.find(self._state.gangs, self._state.pods, before)
        for gang, pod, _ in found:
            if gang not in self._partly_bound:
                text = gangs.partly_bound(gang.name, gang.bound, gang.size, str(pod))
                self.announce(pod, Notice("GangPartlyBound", text, warning=True))
        self._partly_bound = {each.gang for each in found}
