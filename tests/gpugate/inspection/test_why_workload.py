"""`gpugate why KIND/NAME`, on snapshots. tests/e2e/test_inspection.py has real controllers."""

import json

import pytest
from click.testing import CliRunner

from gpugate.cli import main
from gpugate.inspection import why, why_workload, workloads
from gpugate.inspection.podstatus import Event, Status
from tests.e2e import build
from tests.gpugate.inspection.snapshots import ask, files, gated, pod, queue, run, running
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.workloads.kinds import KINDS

BASE = [build.node("h100", "h100"), queue("a", max_gpus=4, when_full="wait")]


def owned(made, kind, name):
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return made


OWNERS = {
    "job": ("Job", "x"),
    "deployed": ("ReplicaSet", "x-5d8f7b9c6d"),
    "canary": ("ReplicaSet", "x-canary"),
    "longer": ("ReplicaSet", "x-2-5d8f7b9c6d"),
    "scheduled": ("Job", "x-29453760"),
    "retry": ("Job", "x-2"),
    "stateful": ("StatefulSet", "x"),
    "daemon": ("DaemonSet", "x"),
    "replicated": ("ReplicationController", "x"),
}
NAMES = {
    **dict.fromkeys(("job/x", "jobs/x", "Job/x", "job.batch/x", "jobs.v1.batch/x"), "job"),
    **dict.fromkeys(("deploy/x", "deployment/x", "deployment.apps/x"), "deployed"),
    **dict.fromkeys(("cj/x", "cronjob/x"), "scheduled"),
    "rs/x-canary": "canary",
    "sts/x": "stateful",
    "ds/x": "daemon",
    "rc/x": "replicated",
}


@pytest.mark.parametrize(("typed", "want"), NAMES.items())
def test_kubectls_names_find_the_workloads_own_pods(tmp_path, typed, want):
    pods = [owned(pod(name), *owner) for name, owner in OWNERS.items()]
    elsewhere = owned(pod("elsewhere", namespace="b"), *OWNERS[want])
    found = ask("why", typed, "-n", "a", *files(tmp_path, [*BASE, *pods, elsewhere]))
    assert [group["pods"] for group in found["groups"]] == [[want]]


def test_every_built_in_kind_that_is_checked_can_be_explained():
    checked = {row.kind: row.group for row in KINDS if row.built_in}
    assert {kind.name: kind.group for kind in workloads.KINDS} == checked


def test_pods_are_grouped_by_cause_and_the_oldest_of_each_is_explained(tmp_path):
    pods = [running("r1"), running("r2", 2), gated("next"), gated("huge", 5, second=9)]
    pods += [gated(f"w{5 - n}", second=n) for n in range(1, 6)]
    flags = "-n", "a", *files(tmp_path, [*BASE, *(owned(each, "Job", "x") for each in pods)])
    found = ask("why", "job/x", *flags)
    assert [(g["pods"], [r["code"] for r in g["oldest"]["reasons"]]) for g in found["groups"]] == [
        (["next"], ["releasing"]),
        (["w4", "w3", "w2", "w1", "w0"], ["queue_full"]),
        (["huge"], ["exceeds_cap"]),
        (["r1", "r2"], []),
    ]
    assert found["groups"][1]["oldest"] == ask("why", "w4", *flags)
    text = run("why", "job/x", *flags)
    assert text.startswith("Job a/x has 9 pods: 7 waiting, 2 running\n")
    assert "likewise  w0, w1, w2 and 1 more" in text


def test_a_namespace_may_have_the_name_of_a_kind(tmp_path):
    pods = [pod("p", namespace="jobs"), owned(pod("q", namespace="default"), "Job", "x")]
    flags = files(tmp_path, [*BASE, *pods])
    assert run("why", "jobs/p", *flags).startswith("jobs/p is pending")
    assert run("why", "jobs/p", "-n", "jobs", *flags).startswith("jobs/p is pending")
    assert run("why", "jobs/x", *flags).startswith("Job default/x has 1 pod")
    assert run("why", "po/q", *flags).startswith("default/q is pending")


@pytest.mark.parametrize("typed", ["job/x", "p"])
def test_a_snapshot_may_come_through_a_pipe(typed):
    piped = json.dumps({"kind": "List", "items": [*BASE, owned(pod("p"), "Job", "x")]})
    result = CliRunner().invoke(main, ["why", typed, "-n", "a", "--cluster", "-"], input=piped)
    assert "a/p is pending" in result.output


MISUSES = {
    "no such workload": ("job/x", "no pod of Job 'x' in namespace 'a'"),
    "another project's kind": ("jobs.batch.volcano.sh/x", "known kinds are deployment, "),
}


@pytest.mark.parametrize(("typed", "want"), MISUSES.values(), ids=MISUSES)
def test_a_misuse_is_named(tmp_path, typed, want):
    assert want in run("why", typed, "-n", "a", *files(tmp_path, BASE), status=2)


@pytest.mark.parametrize(("second", "codes"), [(1, []), (3, ["failed_create"])])
def test_a_refusal_from_before_the_newest_pod_is_past(second, codes):
    newest = why.Facts(
        Pod(Metadata("p", creation_timestamp="2026-01-01T00:00:02Z")), Status(), None
    )
    event = Event(message="queue_full", last_timestamp=f"2026-01-01T00:00:0{second}Z")
    target = workloads.Target(workloads.kind_named("job"), "a", "x")
    found = why_workload.report(why_workload.WorkloadFacts(target, [[newest]], None, event))
    assert [reason.code for reason in found.reasons] == codes
