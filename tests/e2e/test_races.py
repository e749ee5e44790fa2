"""Caps, order and gangs while clients, replicas and leaders race, judged by the observer."""

import asyncio

import pytest

from gpugate.demo.cluster import NAMESPACE
from gpugate.demo.processes import free_port
from tests.e2e import build, storm
from tests.e2e.observer import Observer
from tests.e2e.team import Team, settings
from tests.e2e.transit import lift_of, replicas_behind_proxy
from tests.e2e.wait import consistently, eventually
from tests.webhook.background import running
from webhook.cache.clusters import Clusters
from webhook.clock import Clock
from webhook.files.config_file import load_config
from webhook.kube.api import Api
from webhook.policy.state import State
from webhook.release.lease import Election
from webhook.release.releaser import Releaser


class LateLift:
    """Under a cap of 2 GPUs, the lift of `c-small` is held up on its way to the API server.

    Meanwhile the last running pod ends. To a new leader the queue is empty, and `b-large` is first.
    """

    def __init__(self, cluster, transit):
        caps = settings(max_gpus=2, scheduling="greedy_capacity")
        cluster.create_namespace("late", annotations=caps)
        eventually(lambda: storm.gates_pods(cluster, "late"))
        self.team = team = Team(cluster.api, "late")
        team.submit("a-1", "a-2")
        team.runs("a-1", "a-2")
        team.submit("b-large", gpus=2)
        team.submit("c-small")
        self.lift = transit.hold(lift_of("late", "c-small"))
        team.finish("a-1")
        eventually(lambda: self.lift.statuses)
        team.finish("a-2")

    def arrives_after_the_room_has_gone(self):
        self.team.runs("b-large")
        statuses = self.lift.deliver()
        assert self.team.placed().keys() == {"b-large"}, "the queue is over its cap"
        assert set(statuses) == {409}


@pytest.mark.timeout(600)
def test_a_thousand_pods_through_three_replicas_and_two_lost_leaders(make_cluster):
    cluster = make_cluster(replicas=0, controllers=False)
    storm.add_nodes(cluster)
    with replicas_behind_proxy(cluster, 3, storm.LEASE) as transit:
        storm.add_queues(cluster)
        eventually(lambda: storm.gates_pods(cluster, storm.TEAMS[-1]))

        with Observer(cluster.api) as observer, storm.Storm([cluster], observer) as pods:
            pods.run_until(200)
            pods.kill_leader()
            pods.run_until(450)
            late_lift = LateLift(cluster, transit)
            pods.freeze_leader(meanwhile=late_lift.arrives_after_the_room_has_gone)
            pods.check_that_nothing_more_fits()
            pods.run_until(storm.PODS)
        pods.judge()
        assert observer.names("late", "gated") == {"c-small"}
        assert all(replica.process.running for replica in cluster.replicas)
        assert all(replica.metric("gpugate_decisions_total") for replica in cluster.replicas)
        errors = [line for r in cluster.replicas for line in r.logs() if line["level"] == "error"]
        assert not errors, "\n".join(map(str, errors))


@pytest.fixture
def cluster(make_cluster):
    made = make_cluster(replicas=0, controllers=False, webhook_flags=["--drain-seconds=0"])
    made.api.create(build.node("h100", "h100"))
    return made


def test_the_fence_voids_a_lift_that_arrives_after_its_leader_has_gone(cluster):
    with replicas_behind_proxy(cluster, 2) as transit:
        late_lift = LateLift(cluster, transit)
        eventually(cluster.leader).stop()
        late_lift.arrives_after_the_room_has_gone()


def test_a_new_leader_goes_by_a_fresh_list_and_not_by_its_lagging_watch(cluster):
    with replicas_behind_proxy(cluster, 2) as transit:
        late_lift = LateLift(cluster, transit)
        leader = eventually(cluster.leader)
        (follower,) = set(cluster.replicas) - {leader}
        eventually(lambda: follower.metric("gpugate_cap_used", queue="Namespace/late") == 0)
        transit.pod_watches_lag = True
        assert 200 in late_lift.lift.deliver()
        late_lift.team.submit("d-small")
        leader.stop()
        # By its watch, the queue is empty and b-large is next.
        late_lift.team.runs("c-small", "d-small")


class SkippingClock(Clock):
    skipped = 0

    def monotonic(self):
        return super().monotonic() + self.skipped


async def test_a_leader_whose_lease_has_run_out_lifts_nothing_before_it_is_stopped(make_plane):
    """As on waking from a freeze: the time has passed, but the renewal has not had its turn."""
    plane, clock, lease_seconds = make_plane(), SkippingClock(), 1500
    plane.create_namespace(NAMESPACE)
    plane.create_namespace("team", annotations=settings(max_gpus=1, when_full="wait"))
    plane.api.create(build.node("h100", "h100"))
    team = Team(plane.api, "team")
    team.submit("a", "b", schedulingGates=[{"name": build.GATE}])

    def scenario():
        eventually(lambda: team.placed().keys() == {"a"})
        clock.skipped = lease_seconds
        team.finish("a")
        consistently(lambda: not team.placed())
        clock.skipped = 0  # To show that nothing else was in the way.
        team.submit("c", schedulingGates=[{"name": build.GATE}])
        eventually(lambda: team.placed().keys() == {"b"})

    async with await Api.connect(str(plane.kubeconfig), None) as api:
        clusters = Clusters(api, State(load_config(None), NAMESPACE), clock, 2 * lease_seconds)
        releaser = Releaser(clusters, Election(api, clock, NAMESPACE, "leader", lease_seconds))
        async with running(clusters.run()), running(releaser.run()):
            await asyncio.to_thread(scenario)


def broken_webhook(label: str) -> dict:
    """Somebody else's, which fails every update of a pod that has the label."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    hook = {
        "name": "broken.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [rule | {"resources": ["pods"]}],
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    version = "admissionregistration.k8s.io/v1"
    return build.resource(version, "ValidatingWebhookConfiguration", "broken", webhooks=[hook])


def test_a_pod_that_a_new_leader_cannot_fence_is_charged_and_stops_nobody_else(make_cluster):
    cluster = make_cluster(controllers=False, webhook_flags=["--drain-seconds=0"])
    cluster.api.create(build.node("h100", "h100"))
    cluster.create_namespace("team", annotations=settings(max_gpus=2, scheduling="greedy_capacity"))
    team = Team(cluster.api, "team")
    team.is_told("exceeds_cap", gpus=3)
    team.submit("a", gpus=2)
    team.submit("b", "c")
    team.submit("d", labels={"unwritable": ""})
    team.runs("a")
    broken = cluster.api.create(broken_webhook("unwritable"))
    label, media = {"metadata": {"labels": {"a": "b"}}}, "application/merge-patch+json"
    eventually(
        lambda: team.api.request("PATCH", team.pod("d"), label, media, dryRun="All")[0] == 500
    )

    cluster.replicas[0].stop()
    team.finish("a")
    cluster.replicas[0].restart()
    team.runs("b")  # An earlier leader's lift of d could still arrive.
    cluster.api.delete(broken)
    team.runs("b", "c")
