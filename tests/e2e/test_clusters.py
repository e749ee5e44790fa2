"""One set of caps over two control planes. The home reaches the member through a proxy."""

import asyncio
import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import pytest

from gpugate.demo.cluster import NAMESPACE, Cluster
from tests.e2e import build, storm
from tests.e2e.observer import Observer
from tests.e2e.pool import EVICTING, PREEMPTIBLE, Pool, slow_to_stop, start
from tests.e2e.proxy import Proxy
from tests.e2e.team import Team, settings
from tests.e2e.wait import consistently, eventually

HOME_QUEUES = f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpugate-home"
EAST = {"cluster": "east", "resource": "pods"}
POOL = {"name": "l4", "labels": build.KINDS["l4"][0], "capacity": {build.GPU: "4"}}


class Link:
    """The member's own ServiceAccount, by a way that can be cut."""

    def __init__(self, member: Cluster, stack: ExitStack) -> None:
        self._proxy, self._loop = Proxy(member.port), asyncio.new_event_loop()
        listening = asyncio.start_server(self._proxy.accept, "127.0.0.1", 0)
        self._server = self._loop.run_until_complete(listening)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        stack.callback(self._close)
        config = json.loads(member.webhook_account.kubeconfig.read_text())
        port = self._server.sockets[0].getsockname()[1]
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        self.kubeconfig = member.folder / "through-the-proxy"
        self.kubeconfig.write_text(json.dumps(config))

    def _cut(self) -> None:
        async def cut() -> None:
            self._proxy.cut()
            await asyncio.sleep(0.1)

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    @contextmanager
    def down(self) -> Iterator[None]:
        self._cut()
        try:
            yield
        finally:
            self._proxy.mode = "open"

    def _close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self._cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Pair(NamedTuple):
    home: Cluster
    member: Cluster
    link: Link

    def join(self) -> None:
        """The home also lists itself, as people will."""
        ways = {"east": self.link.kubeconfig, "home": self.home.webhook_account.kubeconfig}
        self.home.set_config(
            {"clusters": [{"name": n, "kubeconfig": str(k)} for n, k in ways.items()]}
        )
        eventually(lambda: self.member.api.get(HOME_QUEUES)["data"]["queues.json"])

    def teams(self, name: str, cap: int) -> tuple[Team, Team]:
        """The cap is written at home alone."""
        self.home.create_namespace(name, annotations=settings(max_gpus=cap, when_full="wait"))
        self.member.create_namespace(name)
        for cluster in self.home, self.member:
            eventually(lambda cluster=cluster: storm.gates_pods(cluster, name))
        return Team(self.home.api, name), Team(self.member.api, name)


@pytest.fixture(scope="module")
def pair() -> Iterator[Pair]:
    with ExitStack() as stack:
        options = {"controllers": False, "webhook_flags": [storm.LEASE]}
        member = stack.enter_context(Cluster(config={"nodePools": [POOL]}, **options))
        link = Link(member, stack)
        home = stack.enter_context(Cluster(replicas=3, **options))
        for cluster in home, member:
            storm.add_nodes(cluster)
        made = Pair(home, member, link)
        made.join()
        yield made


@pytest.mark.timeout(600)
def test_a_thousand_pods_in_two_clusters_under_one_cap(pair):
    home, member, link = pair
    storm.add_queues(home)
    for team in storm.TEAMS:
        member.create_namespace(team)
    for cluster in home, member:
        eventually(lambda cluster=cluster: storm.gates_pods(cluster, storm.TEAMS[-1]))

    with Observer(home.api, member.api) as observer, storm.Storm([home, member], observer) as pods:
        pods.run_until(150)
        pods.kill_leader()
        pods.run_until(300)
        with link.down():
            leader = eventually(home.leader)
            eventually(lambda: (leader.metric("gpugate_cache_age_seconds", **EAST) or 0) > 3)
        pods.run_until(500)
        pods.freeze_leader()
        pods.run_until(storm.PODS)
    pods.judge()
    assert not member.replicas[0].metric("gpugate_lifts_total")


def test_an_unreachable_member_keeps_its_last_usage_and_unknown_usage_stops_releases(pair):
    here, there = pair.teams("outage", 3)
    there.submit("a", "b")
    there.runs("a", "b")
    with pair.link.down():
        there.finish("a", "b")
        there.submit("c")
        here.submit("d", "e")
        here.event("e", "QueueFull", "uses 3 of max-gpus 3")
        here.runs("d")

        # A new leader cannot know what the old one had sent to the member.
        old = eventually(pair.home.leader)
        old.restart()
        eventually(pair.home.leader)
        here.finish("d")
        pair.home.create_namespace("free")
        free = Team(pair.home.api, "free")
        free.submit("copy", schedulingGates=[{"name": build.GATE}])
        free.runs("copy")
        consistently(lambda: here.placed() == there.placed() == {}, 0.5)
    here.runs("e")
    there.runs("c")


def test_the_line_is_one_for_both_clusters(pair):
    here, there = pair.teams("line", 2)
    here.submit("a")
    here.runs("a")
    there.submit("b", gpus=2)
    there.event("b", "QueueFull", "uses 1 of max-gpus 2")
    here.submit("c")
    here.event("c", "QueueFull", "behind a pod in cluster east")
    here.finish("a")
    there.runs("b")
    here.runs()
    there.finish("b")
    here.runs("c")


def test_a_pod_for_a_members_pool_at_zero_is_released(pair):
    _, there = pair.teams("pool", 1)
    there.submit("a", annotations=settings(gpu_type="L4"))
    eventually(lambda: there.placed() == {"a": ""})


def test_a_victim_in_a_member_cluster_is_evicted_for_a_claimant_at_home(pair):
    pool = Pool.in_clusters([pair.home, pair.member], "shared", max_gpus=2, **EVICTING)
    there = Team(pair.member.api, pool.team(deserved="gpus=1").name)
    here = pool.team(deserved="gpus=1")
    with Observer(pair.home.api, pair.member.api) as observer:
        start(there, "a", **PREEMPTIBLE)
        start(there, "b", **PREEMPTIBLE, **slow_to_stop(600))
        here.submit("claimant")
        there.event("b", "Reclaimed", f"for pod {here.name}/claimant")
        here.event("claimant", "QueueFull")
        eventually(lambda: observer.evicted(there.name))
        (victim,) = (pod for pod in observer.pods([there.name]) if pod.evicted)
        observer.ending(victim)
        there.api.delete(there.pod("b"), gracePeriodSeconds=0)
        here.runs("claimant")
        there.runs("a")
        eventually(lambda: observer.names(here.name, "bound"))
    assert observer.evicted(*pool.names) == {"b"}
    assert observer.peak(pool.cap) == 2


def test_a_member_that_leaves_goes_by_its_own_queues_again(pair):
    here, there = pair.teams("leaving", 1)
    there.submit("a", "b")
    there.runs("a")
    here.submit("c")
    here.event("c", "QueueFull")
    with pair.link.down():
        pair.home.set_config({})
        here.runs("c")
    there.runs("a", "b")
    pair.join()
    here.submit("d")
    here.finish("c")
    here.event("d", "QueueFull", "of max-gpus 1")
    here.runs()
