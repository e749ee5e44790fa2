"""`gpugate queues`, on snapshots."""

import pytest

from gpugate.inspection import screen
from gpugate.inspection.queues import shown_as
from tests.e2e import build, crds
from tests.gpugate.inspection.snapshots import (
    IN_BATCH,
    ask,
    files,
    gated,
    member,
    queue,
    run,
    running,
    stored_tree,
)

TREE = [
    build.node("h100", "h100"),
    queue("pool", max_gpus=8, namespaces="*", when_full="wait"),
    queue("a", max_gpus=4, max_resources="memory=2Ti", parent="pool", when_full="wait"),
    queue("b", parent="pool"),
    queue("idle"),
    running("r", 3, limits={"memory": "512Gi"}),
    running("s", 1, namespace="b"),
    gated("large", 2, second=1),
    gated("small", 1, second=2),
]
TEXT = """\
QUEUE  CAP                                         USED       WAITING
pool   max-gpus              ██████████░░░░░░░░░░  4/8        2 for AGE  strict_fifo
├─ a   max-gpus              ███████████████░░░░░  3/4        2 for AGE  strict_fifo
│      max-resources memory  █████░░░░░░░░░░░░░░░  512Gi/2Ti
└─ b   none                                        1 GPU      -

head of line in a: a/large needs 2 of max-gpus, 1 free; 1 pod behind it
"""


def test_the_tree_in_a_pipe_is_whole_however_narrow_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr("gpugate.inspection.queues.duration", lambda _: "AGE")
    assert run("queues", *files(tmp_path, TREE), env={"COLUMNS": "30"}) == TEXT


def test_an_ascii_pipe_gets_ascii_bars(tmp_path):
    assert "###############....." in run("queues", *files(tmp_path, TREE), charset="ascii")


def test_the_json_of_a_queue(tmp_path):
    found = ask("queues", *files(tmp_path, TREE))
    head = {"namespace": "a", "name": "large", "cluster": None}
    assert found["notes"] == []
    assert found["queues"][0] == {
        "id": "Namespace/a",
        "name": "a",
        "kind": "Namespace",
        "parents": ["Namespace/pool"],
        "state": "Open",
        "whenFull": "wait",
        "scheduling": "strict_fifo",
        "priority": "medium",
        "gpus": 3,
        "pods": 1,
        "waiting": 2,
        "oldestWaitingSince": "2026-01-01T00:00:01Z",
        "caps": [
            {
                "name": "max-gpus",
                "limit": 4,
                "used": 3,
                "waiting": 3,
                "headOfLine": {"pod": head, "gang": None, "needs": 2, "behind": 1},
                "followsNodes": False,
                "guaranteedIdle": 0,
            },
            {
                "name": "max-resources memory",
                "limit": 2**41,
                "used": 2**39,
                "waiting": 0,
                "headOfLine": None,
                "followsNodes": False,
                "guaranteedIdle": 0,
            },
        ],
        "reclaim": "never",
        "weight": 1,
        "shares": [],
        "faults": [],
    }


NAMES = {
    "a child comes with its ancestors": ("a", ["a", "pool"]),
    "a parent comes with its descendants": ("pool", ["a", "b", "pool"]),
    "by its id": ("Namespace/b", ["b", "pool"]),
    "one that is not shown unasked": ("idle", ["idle"]),
}


@pytest.mark.parametrize(("name", "want"), NAMES.values(), ids=NAMES.keys())
def test_a_name_narrows_the_tree(tmp_path, name, want):
    assert [each["name"] for each in ask("queues", name, *files(tmp_path, TREE))["queues"]] == want


LINES = {
    "a pod that could go is not counted as running": ("strict_fifo", [gated("p")], None),
    "greedy_capacity has no head": ("greedy_capacity", [gated("p", 2)], None),
    "a pod that can never fit blocks nobody": ("strict_fifo", [gated("p", 5)], None),
    "a gang is the head as one": (
        "strict_fifo",
        [member("m", 2), member("n", 2), gated("p", second=9)],
        ("m", "g", 2, 1),
    ),
}


@pytest.mark.parametrize(("scheduling", "pods", "want"), LINES.values(), ids=LINES.keys())
def test_the_head_of_the_line(tmp_path, scheduling, pods, want):
    objects = [TREE[0], queue("a", max_gpus=4, scheduling=scheduling), running("r", 3), *pods]
    (cap,) = ask("queues", *files(tmp_path, objects))["queues"][0]["caps"]
    head = cap["headOfLine"]
    assert cap["used"] == 3
    assert (head and (head["pod"]["name"], head["gang"], head["needs"], head["behind"])) == want


SAID = {
    "nothing to show": ([queue("a")], {}, "No queue has a cap"),
    "a cycle": (
        [queue("a", parent="b", namespaces="*"), queue("b", parent="a", namespaces="*")],
        {},
        "└─ b",
    ),
    "a missing parent": ([queue("a", parent="x")], {}, "names no queue that exists"),
    "markup stays text": ([queue("a", max_gpus="[red]x[/]")], {}, "[red]x[/]"),
    "a cap of 0 is full": ([queue("a", max_gpus=0)], {}, "████████████████████  0/0"),
    "a closed Volcano queue": ([crds.VOLCANO_QUEUE("v", status={"state": "Closed"})], {}, "Closed"),
    "a member": (
        [],
        {"clusters": [{"name": "east", "kubeconfig": "x"}]},
        "leaves out cluster east",
    ),
    "warn mode": ([], {"enforcement": "warn"}, "enforcement is warn"),
}


@pytest.mark.parametrize(("objects", "config", "want"), SAID.values(), ids=SAID.keys())
def test_it_says(tmp_path, objects, config, want):
    assert want in run("queues", *files(tmp_path, [TREE[0], *objects], config))


def test_a_name_cannot_steer_the_terminal(tmp_path):
    shown = run("queues", *files(tmp_path, [queue("a\x1b[2J\nb", max_gpus=1)]))
    assert "a\\x1b[2J\\nb" in shown


@pytest.mark.parametrize(
    ("args", "want"), [(["x"], "named 'x'"), (["--watch"], "needs a live cluster")]
)
def test_a_misuse_is_named(tmp_path, args, want):
    assert want in run("queues", *args, *files(tmp_path, TREE), status=2)


@pytest.mark.parametrize(
    ("cap", "value", "want"),
    [
        ("max-gpus", 100, "100"),
        ("max-gpus", 1 / 7, "0.143"),
        ("max-resources memory", 1536 * 2**20, "1536Mi"),
        ("max-resources memory", 5 * 10**9, "4.7Gi"),
    ],
)
def test_an_amount_reads_as_people_write_it(cap, value, want):
    assert shown_as(cap, value) == want


@pytest.mark.parametrize(("used", "filled"), [(0, 0), (0.001, 1), (99.9, 19), (100, 20), (150, 20)])
def test_a_bar_is_empty_or_full_only_when_the_cap_is(used, filled):
    assert len(screen.bar(used, 100).plain.rstrip("░.")) == filled


def test_a_deleted_queue_is_shown_while_it_has_pods(tmp_path):
    tree = stored_tree(("Volcano", "batch", "pool"), ("Volcano", "empty", "pool"))
    pods = running("r", 2, **IN_BATCH), gated("w", **IN_BATCH)
    flags = files(tmp_path, [build.node("h100", "h100"), queue("pool", max_gpus=4), tree, *pods])
    found = {
        q["name"]: (q["state"], q["gpus"], q["waiting"]) for q in ask("queues", *flags)["queues"]
    }
    assert found == {"a": ("Open", 2, 1), "batch": ("Deleted", 2, 1), "pool": ("Open", 2, 1)}
    assert "deleted: batch: its pods wait" in run("queues", *flags)
