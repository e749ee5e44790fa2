"""`reclaim: evict` when the leader dies, and when the right to evict is missing."""

import json
from contextlib import contextmanager

import pytest

from gpugate.demo.cluster import Cluster
from tests.e2e import build, storm
from tests.e2e.command import gpugate
from tests.e2e.observer import Observer
from tests.e2e.pool import EVICTING, PREEMPTIBLE, Pool, slow_to_stop, start, witness
from tests.e2e.wait import eventually
from tests.manifests import rendered

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(replicas=2, controllers=False, webhook_flags=[storm.LEASE]) as started:
        for name in "one", "two":
            started.api.create(build.node(name, "h100"))
        yield started


@contextmanager
def without_the_right(cluster):
    """The webhook's role as the chart renders it by default."""
    role = rendered.one(rendered.base("webhook-rbac"), "ClusterRole")
    granted, webhook = cluster.api.get(role)["rules"], cluster.webhook_account.api
    cluster.api.patch(role, {"rules": role["rules"]})
    try:
        eventually(lambda: webhook.request("GET", BUDGETS).status == 403)
        yield
    finally:
        cluster.api.patch(role, {"rules": granted})
        eventually(lambda: webhook.get(BUDGETS))


def doctor(cluster, *args, kubeconfig=None):
    """The findings of the check `reclaim`."""
    done = gpugate(cluster, "doctor", "-o", "json", *args, kubeconfig=kubeconfig)
    return [each for each in json.loads(done.stdout)["findings"] if each["check"] == "reclaim"]


def test_without_the_right_the_claimant_waits_and_doctor_says_why(cluster, tmp_path):
    pool = Pool.in_clusters([cluster], "rightless", max_gpus=1, **EVICTING)
    borrower, owner = pool.team(), pool.team(deserved="gpus=1")
    cluster.api.create(
        build.role_binding("", "viewer", "gpugate-view") | {"kind": "ClusterRoleBinding"}
    )
    viewer = cluster.user("viewer")
    eventually(lambda: viewer.api.find("/api/v1/pods"))
    # The cluster stands in for a member too, under the identity that a home would use.
    members = {"east": cluster.webhook_account.kubeconfig, "west": tmp_path / "missing"}
    config = tmp_path / "config.json"
    listed = [{"name": name, "kubeconfig": str(file)} for name, file in members.items()]
    config.write_text(json.dumps({"clusters": listed}))

    def statuses(identity):
        found = doctor(cluster, f"--config={config}", kubeconfig=identity.kubeconfig)
        assert all("reclaim.enabled" in f["remedy"] for f in found if f["status"] == "fail")
        return [each["status"] for each in found]

    with Observer(cluster.api) as observer:
        start(borrower, "a", **PREEMPTIBLE)
        with without_the_right(cluster):
            owner.submit("x")
            leader = eventually(cluster.leader)
            eventually(lambda: "needs the chart's reclaim.enabled" in leader.process.log())
            assert statuses(cluster) == statuses(viewer) == ["fail", "fail", "skipped"]
            assert observer.evicted(*pool.names) == set()
            assert observer.names(owner.name, "gated") == {"x"}
        assert statuses(cluster) == statuses(viewer) == ["ok", "ok", "skipped"]
        eventually(lambda: observer.names(owner.name, "bound") == {"x"})
    assert observer.evicted(*pool.names) == {"a"}
    assert observer.peak(pool.cap) == 1


def test_a_new_leader_evicts_nobody_more_while_the_victims_terminate(cluster):
    pool = Pool.in_clusters([cluster], "handover", max_gpus=6, **EVICTING)
    borrower, owner = pool.team(), pool.team(deserved="gpus=6")
    with Observer(cluster.api) as observer:
        start(borrower, *"abcdef", **PREEMPTIBLE, **slow_to_stop(600))
        borrower.submit("waiting", **PREEMPTIBLE)
        owner.submit("x", gpus=2)
        eventually(lambda: len(observer.evicted(borrower.name)) == 2)
        victims = observer.evicted(borrower.name)

        old = eventually(cluster.leader)
        old.kill()
        eventually(cluster.leader)
        old.restart()
        witness(Pool.in_clusters([cluster], "witness", max_gpus=1, **EVICTING), observer)
        assert observer.evicted(*pool.names) == victims
        assert observer.names(owner.name, "gated") == {"x"}

        for name in victims:
            cluster.api.delete(borrower.pod(name), gracePeriodSeconds=0)
        eventually(lambda: observer.names(owner.name, "bound") == {"x"})
    assert observer.evicted(*pool.names) == victims
    assert observer.names(borrower.name, "gated") == {"waiting"}
    assert observer.peak(pool.cap) == 6


def test_a_namespace_that_is_being_deleted_is_not_taken_for_a_missing_right(cluster):
    """The API server answers an eviction there with 403. No controller empties it here."""
    pool = Pool.in_clusters([cluster], "leaving", max_gpus=2, **EVICTING)
    staying, leaving, owner = pool.team(), pool.team(), pool.team(deserved="gpus=1")
    with Observer(cluster.api) as observer:
        start(staying, "a", **PREEMPTIBLE)
        start(leaving, "b", **PREEMPTIBLE)
        cluster.api.delete(f"/api/v1/namespaces/{leaving.name}")
        owner.submit("x")
        eventually(lambda: observer.names(owner.name, "bound") == {"x"})
    assert observer.evicted(*pool.names) == {"a"}
