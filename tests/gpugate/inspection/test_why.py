"""`gpugate why`, on snapshots."""

import pytest

from tests.e2e import build
from tests.gpugate.inspection.snapshots import (
    GATE,
    IN_BATCH,
    ask,
    files,
    gated,
    member,
    pod,
    queue,
    remembered,
    run,
    running,
    stored_tree,
)

BASE = [build.node("h100", "h100"), queue("a", max_gpus=4, when_full="wait"), running("r", 3)]
KUEUE = {"name": "kueue.x-k8s.io/admission"}
L4 = {"nvidia.com/gpu.product": "NVIDIA-L4"}
FULL = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient nvidia.com/gpu"}
PULLING = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull", "message": "no such"}}}
REFUSED = "Allocate failed: maximum request size for shared resources is 1; found 2"
REFUSED_BY_GKE = "Allocate failed: invalid request for sharing GPU (time-sharing), at most 1"

CASES = {
    "the cap is full": ([gated("p", 2)], "waiting", ["queue_full"], "uses 3 of max-gpus 4"),
    "it fits, behind one that does not": (
        [gated("head", 2), gated("p", second=1)],
        "waiting",
        ["queue_full"],
        "behind a/head",
    ),
    "nothing holds it": ([gated("p")], "waiting", ["releasing"], "about to lift"),
    "its gang is short": ([member("p", 2)], "waiting", ["gang_incomplete"], "1 of its 2"),
    "the cap was lowered": ([gated("p", 5)], "waiting", ["exceeds_cap"], "needs 5"),
    "its queue is broken": (
        [queue("a", max_gpus="x"), gated("p")],
        "waiting",
        ["queue_misconfigured"],
        "max-gpus",
    ),
    "its queue was deleted": (
        [stored_tree(("Volcano", "batch", None)), gated("p", **IN_BATCH)],
        "waiting",
        ["queue_not_found"],
        "was deleted",
    ),
    "its gang is larger than the cap": (
        [member("p", 2, gpus=3), member("q", 2, gpus=3)],
        "waiting",
        ["exceeds_cap"],
        'gang "g"',
    ),
    "its kind of node is gone": (
        [remembered(build.node("n", "l4")), gated("p", nodeSelector=L4)],
        "waiting",
        ["nodes_full"],
        "no node that fits exists now",
    ),
    "another gate goes first": (
        [pod("p", schedulingGates=[GATE, KUEUE])],
        "waiting",
        ["other_gate"],
        "kueue.x-k8s.io/admission",
    ),
    "another gate alone": (
        [pod("p", schedulingGates=[KUEUE])],
        "waiting",
        ["other_gate"],
        "gpugate does not hold it",
    ),
    "the scheduler has no room": (
        [pod("p", status={"conditions": [FULL]})],
        "pending",
        ["unschedulable"],
        "default-scheduler says: 1 Insufficient",
    ),
    "its scheduler is silent": (
        [pod("p", schedulerName="mine")],
        "pending",
        ["not_scheduled"],
        "mine has said nothing",
    ),
    "it can never fit": (
        [pod("p", 9, status={"conditions": [FULL]})],
        "pending",
        ["no_node_fits", "unschedulable"],
        "9 nvidia.com/gpu",
    ),
    "its node has not joined": (
        [pod("p", nodeSelector={"kubernetes.io/hostname": "new"})],
        "pending",
        ["no_node_yet", "not_scheduled"],
        "autoscaler",
    ),
    "its image is missing": (
        [pod("p", nodeName="h100", status={"containerStatuses": [PULLING]})],
        "starting",
        ["kubelet"],
        "container main: ErrImagePull: no such",
    ),
    "the plugin refused several replicas": (
        [pod("p", 2, nodeName="h100", status={"phase": "Failed", "message": REFUSED})],
        "failed",
        ["several_replicas"],
        "multiReplica: never",
    ),
    "GKE's plugin did": (
        [pod("p", 2, nodeName="h100", status={"phase": "Failed", "message": REFUSED_BY_GKE})],
        "failed",
        ["several_replicas"],
        "Ask for one",
    ),
    "it runs": ([running("p")], "running", [], "a/p is running on h100"),
    "a message cannot steer the terminal": (
        [pod("p", status={"conditions": [FULL | {"message": "\x1b[2J[b]"}]})],
        "pending",
        ["unschedulable"],
        "\\x1b[2J[b]",
    ),
}


@pytest.mark.parametrize(("objects", "state", "codes", "words"), CASES.values(), ids=CASES.keys())
def test_the_reason(tmp_path, objects, state, codes, words):
    args = "why", "a/p", *files(tmp_path, [*BASE, *objects])
    found = ask(*args)
    assert (found["state"], [reason["code"] for reason in found["reasons"]]) == (state, codes)
    assert words in run(*args)


def test_the_json_of_a_waiting_pod(tmp_path):
    objects = [*BASE, gated("head", 2), gated("p", second=1), gated("last", second=2)]
    found = ask("why", "pod/p", "-n", "a", *files(tmp_path, objects))
    assert found.pop("reasons")[0].keys() == {"code", "message"}
    holder = {"pod": {"namespace": "a", "name": "r", "cluster": None}, "amount": 3, "node": "h100"}
    cap = {"queue": "Namespace/a", "name": "max-gpus", "limit": 4, "used": 3, "holders": [holder]}
    assert found == {
        "namespace": "a",
        "name": "p",
        "state": "waiting",
        "created": "2026-01-01T00:00:01Z",
        "node": None,
        "queue": "Namespace/a",
        "asks": "1 nvidia.com/gpu",
        "line": {"position": 2, "length": 3, "scheduling": "strict_fifo"}
        | {"behind": {"namespace": "a", "name": "head", "cluster": None}, "rule": "age"},
        "cap": cap,
        "scores": None,
        "notes": [],
    }


def test_the_line_goes_by_priority_and_then_age_and_a_gang_stands_as_one(tmp_path):
    objects = [
        BASE[0],
        queue("pool", max_gpus=3, when_full="wait", namespaces="*"),
        queue("a", parent="pool"),
        queue("b", parent="pool", priority="max"),
        running("r", 3),
        member("early", 2, second=1),
        gated("single", second=2),
        member("late", 2, second=3),
        gated("urgent", namespace="b", second=4),
        gated("never", 4),
    ]
    flags = files(tmp_path, objects)
    places = [ask("why", p, *flags)["line"] for p in ("b/urgent", "a/single", "a/early", "a/late")]
    assert [(each["position"], each["length"]) for each in places] == [
        (1, 4),
        (2, 4),
        (3, 4),
        (3, 4),
    ]


def test_scores_stand_below_the_reasons(tmp_path):
    flags = files(tmp_path, [*BASE, gated("p", 2)], {"placement": {"resource-strategy-fit": {}}})
    assert [each["node"] for each in ask("why", "a/p", "--scores", *flags)["scores"]] == ["h100"]
    assert run("why", "a/p", "--scores", *flags).splitlines()[-1].startswith("h100 ")


MISUSES = {
    "no such pod": (["x", "-n", "a"], "no pod 'x' in namespace 'a'"),
    "two namespaces": (["a/r", "-n", "b"], "one namespace and -n another"),
    "scores with no extender": (["a/r", "--scores"], "no placement: section"),
}


@pytest.mark.parametrize(("args", "want"), MISUSES.values(), ids=MISUSES.keys())
def test_a_misuse_is_named(tmp_path, args, want):
    assert want in run("why", *args, *files(tmp_path, BASE), status=2)
