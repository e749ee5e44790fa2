"""Many clients that create pods under shared caps while running pods keep ending."""

import contextlib
import itertools
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpugate.demo import kubelet
from gpugate.demo.api import Object, collection_path
from gpugate.demo.cluster import Cluster
from tests.e2e import build
from tests.e2e.direct import gates
from tests.e2e.observer import Cap, Observer, Pod, places
from tests.e2e.team import member_of
from tests.e2e.wait import eventually

PODS, CLIENTS = 1000, 50
# Clients slow down beyond this many waiting pods, so that creating lasts through every fault.
BACKLOG = 120
TEAMS = ("red", "green", "blue")
# The gangs have a namespace of their own, under the cap that the teams share.
GANGS, GANG_SIZE, MEMBER_GPUS = "gangs", 3, 7
EVERYONE = (*TEAMS, GANGS)
ORG, RED = Cap(80, EVERYONE), Cap(16, ["red"])
NODES = {f"h100-{number}": 8 for number in range(12)}
PATIENCE = 200
LEASE = "--lease-seconds=5"


def add_nodes(cluster: Cluster) -> None:
    """Room for more than the caps, so that only they hold single pods back.

    The scheduler spreads those pods, which often leaves too few places for a gang's members.
    """
    for name in NODES:
        cluster.api.create(build.node(name, "h100"))


def add_queues(home: Cluster) -> None:
    def capped(cap: Cap) -> dict[str, str]:
        return {"gpugate.io/max-gpus": str(cap.limit), "gpugate.io/scheduling": "strict_fifo"}

    home.create_namespace("org", annotations=capped(ORG) | {"gpugate.io/namespaces": "*"})
    for team in GANGS, *TEAMS:
        own = capped(RED) if team == "red" else {}
        home.create_namespace(team, annotations={"gpugate.io/parent": "org"} | own)


def gates_pods(cluster: Cluster, namespace: str) -> bool:
    """Whether every replica has seen that the namespace is under a cap."""
    probe = build.pod(namespace, "probe", gpus=1)
    return all(gates(replica, probe) for replica in cluster.replicas)


def _gang_of(number: int) -> str | None:
    """One gang in fifty pods, once single pods alone have filled the caps."""
    return f"gang-{number // 50}" if number >= 200 and number % 50 < GANG_SIZE else None


def _gang_has_room(pods: list[Pod], *, out: int = 0) -> bool:
    """In the cap and on the nodes, if `out` of its members are charged already."""
    in_cap = ORG.used(pods) + (GANG_SIZE - out) * MEMBER_GPUS <= ORG.limit
    return in_cap and places(pods, NODES, MEMBER_GPUS) >= GANG_SIZE


class Storm:
    def __init__(self, clusters: Sequence[Cluster], observer: Observer) -> None:
        self._clusters, self._observer = clusters, observer
        # The observer can judge room on the nodes only in the single stream of one cluster.
        self._with_gangs = len(clusters) == 1
        self._numbers = itertools.count()
        self._over, self._ending = threading.Event(), threading.Event()
        # Clients create no pod whose number is beyond this, so a fault cannot come too late.
        self._allowed = self._room = 0
        # Until when a request may have met a dead or frozen replica.
        self._outage_until = -math.inf

    def __enter__(self) -> "Storm":
        self._threads = ThreadPoolExecutor(CLIENTS + 5)
        self._work = [self._threads.submit(self._create) for _ in range(CLIENTS)]
        self._work.append(self._threads.submit(self._pace))
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._threads.shutdown()
        for work in self._work:
            work.result()

    def _pod(self, number: int, chance: random.Random) -> Object:
        # Names in no order, since a name decides among pods of the same second.
        name = f"pod-{chance.randrange(1000):03}-{number}"
        team, gpus = chance.choices(TEAMS, (1, 2, 2))[0], chance.choice((1, 1, 1, 2))
        pod = build.pod(team, name, gpus=gpus)
        if self._with_gangs and (gang := _gang_of(number)):
            pod = build.pod(GANGS, name, gpus=MEMBER_GPUS, **member_of(gang, GANG_SIZE))
        pod["metadata"]["labels"][kubelet.HANDS_OFF] = ""
        return pod

    def _create(self) -> None:
        while (number := next(self._numbers)) < PODS:
            chance = random.Random(number)
            pod = self._pod(number, chance)
            api = chance.choice(self._clusters).api
            while not self._over.wait(0 if number < self._room else 0.1):
                if number < self._room:
                    sent = time.monotonic()
                    reply = api.request("POST", collection_path(pod), pod)
                    if reply.status in (201, 409):
                        break
                    in_outage = reply.status >= 500 and sent < self._outage_until
                    assert in_outage or reply.status == 429, reply.body
                    time.sleep(0.1)

    def _pace(self) -> None:
        ended = set()
        while not self._over.wait(0.05):
            out = len(self._observer.pods(EVERYONE, "released", "bound", "ended"))
            self._room = min(self._allowed, out + BACKLOG)
            bound = self._observer.pods(EVERYONE, "bound") if self._ending.is_set() else []
            for pod in bound:
                if pod.key not in ended:
                    ended.add(pod.key)
                    self._work.append(self._threads.submit(self._end, pod))

    def _end(self, pod: Pod) -> None:
        api, obj = self._clusters[pod.cluster].api, build.pod(pod.namespace, pod.name)
        self._observer.ending(pod)
        how = random.Random(pod.name).choice(("Succeeded", "Succeeded", "Failed", "delete"))
        if pod.gang:  # Nothing here would replace a member that ended in another way.
            kubelet.finish(api, obj)
        elif how == "delete":
            api.delete(obj, gracePeriodSeconds=0)
        else:
            kubelet.finish(api, obj, how)

    def _wait(self, check) -> None:
        def done() -> object:
            for work in self._work.copy():
                if work.done() and (error := work.exception()):
                    raise RuntimeError("a client failed") from error
            return check()

        eventually(done, PATIENCE, 0.1)

    def run_until(self, ended: int) -> None:
        """Return while pods are still being created, released and ended."""
        self._allowed = min(PODS, ended + 300)
        if not self._ending.is_set():
            self._wait(lambda: len(self._observer.pods(EVERYONE, "gated")) > CLIENTS)
            self.check_that_nothing_more_fits()
            self._ending.set()
        # Patience is for a stall. It starts anew with each pod, so a slow machine still passes.
        while (so_far := self._ended()) < ended:
            self._wait(lambda: self._ended() > so_far)

    def _ended(self) -> int:
        return len(self._observer.pods(EVERYONE, "ended"))

    @contextlib.contextmanager
    def _calm(self) -> Iterator[None]:
        ending = self._ending.is_set()
        self._ending.clear()
        yield
        if ending:
            self._ending.set()

    def check_that_nothing_more_fits(self) -> None:
        """While no pod ends, releasing must go on until the head of each line has no room."""

        def full() -> bool:
            pods = self._observer.pods(EVERYONE)
            gated = sorted((p for p in pods if p.state == "gated"), key=lambda p: p.age)
            waiting = [pod for pod in gated if not pod.gang]
            red = [pod for pod in waiting if pod.namespace == "red"]
            if red and RED.used(pods) + red[0].gpus > RED.limit:
                # It holds back the others only if it waits for the shared cap too.
                waiting = [pod for pod in waiting if pod.namespace != "red" or pod is red[0]]
                if ORG.used(pods) + red[0].gpus <= ORG.limit:
                    waiting.remove(red[0])
            if not waiting or ORG.used(pods) + waiting[0].gpus > ORG.limit:
                return True
            whole = [
                g for g, n in Counter(p.gang for p in gated if p.gang).items() if n == GANG_SIZE
            ]
            behind_a_gang = any(p.gang in whole and p.age < waiting[0].age for p in gated)
            return behind_a_gang and not _gang_has_room(self._observer.all_pods())

        with self._calm():
            self._wait(full)

    @contextlib.contextmanager
    def _outage(self) -> Iterator[None]:
        """Only a pod that is sent before this block ends may be answered with a 5xx."""
        self._outage_until = math.inf
        yield
        self._outage_until = time.monotonic()

    def kill_leader(self) -> None:
        with self._outage():
            eventually(self._clusters[0].leader).restart()

    def freeze_leader(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """It wakes only after another leader has released pods, and so believes stale things."""
        home = self._clusters[0]
        leader = eventually(home.leader)
        with self._outage():
            leader.freeze(cut=True)
            eventually(home.leader)
        before = self._ended()
        meanwhile()
        self._wait(lambda: self._ended() > before + ORG.limit)
        leader.resume()

    def judge(self) -> None:
        observer = self._observer
        released = observer.releases(EVERYONE)
        assert len(released) == len(set(released)) == PODS
        for cap in ORG, RED:
            assert cap.limit - 1 <= observer.peak(cap) <= cap.limit
        assert observer.overtakings(["red"], [ORG, RED]) == []
        assert observer.overtakings(["green", "blue"], [ORG]) == []
        starts = list(observer.gang_starts())
        assert bool(starts) == self._with_gangs
        early = [first.gang for first, pods in starts if not _gang_has_room(pods, out=1)]
        assert not early, f"released with no room for all members: {early}"
