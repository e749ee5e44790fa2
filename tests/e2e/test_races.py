"""Caps and order while clients, replicas and leaders race, judged by the observer."""

import pytest

from gpugate.demo.processes import free_port
from tests.e2e import build, storm
from tests.e2e.observer import Observer
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually


@pytest.mark.timeout(600)
def test_a_thousand_pods_through_three_replicas_and_two_lost_leaders(make_cluster):
    cluster = make_cluster(replicas=3, controllers=False, webhook_flags=[storm.LEASE])
    storm.add_nodes(cluster)
    storm.add_queues(cluster)
    eventually(lambda: storm.gates_pods(cluster, storm.TEAMS[-1]))

    with Observer(cluster.api) as observer, storm.Storm([cluster], observer) as pods:
        pods.run_until(200)
        storm.kill_leader(cluster)
        pods.run_until(450)
        storm.freeze_leader(cluster, observer)
        pods.check_that_nothing_more_fits()
        pods.run_until(storm.PODS)
    pods.judge()
    assert all(replica.process.running for replica in cluster.replicas)
    assert all(replica.metric("gpugate_decisions_total") for replica in cluster.replicas)
    errors = [line for r in cluster.replicas for line in r.logs() if line["level"] == "error"]
    assert not errors, "\n".join(map(str, errors))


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
