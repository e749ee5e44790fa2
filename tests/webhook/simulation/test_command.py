"""What `gpugate simulate` reports, and its options."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpugate.cli import main
from tests.webhook.policy import build as b
from tests.webhook.policy.build import fraction, gpus, namespace, running, sliced, whole
from tests.webhook.simulation.rig import as_csv, row

HOUR = 3600
CLUSTER = [whole("h100", 4), namespace(max_gpus=2, when_full="wait"), namespace("other")]
ROWS = [
    *(row(name, 0, HOUR, 2) for name in "abc"),
    row("large", 0, HOUR, 3),
    row("half", 0, 4 * HOUR, 0.5, "other"),
]


def test_the_figures_of_each_queue_and_of_the_cluster(simulator):
    report = simulator.report(ROWS, CLUSTER)
    other, team = report["queues"]
    assert team.pop("use") == [2] * 150 + [0] * 50
    assert team == {
        "name": "team",
        "kind": "Namespace",
        "pods": 4,
        "started": 3,
        "refused": 1,
        "never_started": 0,
        "evictions": 0,
        "waits": {"median": HOUR, "p95": 2 * HOUR, "longest": 2 * HOUR},
        "gpu_hours_asked": 9,
        "gpu_hours_given": 6,
    }
    assert (other["gpu_hours_asked"], other["gpu_hours_given"]) == (2, 4)
    cluster = report["cluster"]
    assert (cluster["gpus"], cluster["gpu_hours_idle_while_pods_waited"]) == (4, 2)
    assert (cluster["times"][::100], cluster["use"][149:151]) == ([0, 2 * HOUR, 4 * HOUR], [3, 1])
    refused = report["pods"][3]
    assert [refused[key] for key in ("start", "end", "node", "charged")] == [None] * 4
    assert refused["reason"] == "exceeds_cap"


def test_the_95th_percentile_is_the_nearest_rank(simulator):
    report = simulator.report([row(f"p{n:02}", 0, 1) for n in range(40)], [whole("t4", 1)])
    assert report["cluster"]["waits"] == {"median": 19.5, "p95": 37, "longest": 39}


def test_vs_adds_and_replaces_objects(simulator):
    change = [whole("h100", 4, "bought"), namespace(max_gpus=6, when_full="wait")]
    report = simulator.report(ROWS, CLUSTER, vs=change)
    second = report.pop("vs")
    assert report == simulator.report(ROWS, CLUSTER)
    assert [pod["start"] for pod in second["pods"]] == [0, 0, 0, HOUR, 0]
    assert second["cluster"]["gpus"] == 8


def test_the_text_shows_both_runs(simulator):
    lines = simulator.run(ROWS, CLUSTER, vs=[namespace()]).stdout.splitlines()
    words = [" ".join(line.split()) for line in lines]
    assert "team as it is 4 1 0 0 60m 2h 2h 9 6" in words
    assert "team with change.json 4 0 0 0 30m 2h 2h 9 9" in words
    assert any(line.startswith("as it is exceeds_cap 1 team/large: ") for line in words)


def test_a_name_stays_text_on_the_terminal_and_on_the_page(simulator):
    name, page = "<script>\x1b[31m[bold]$x$", simulator.folder / "page.html"
    rows = [*ROWS, row(name, gpus=9, namespace=name)]
    result = simulator.run(rows, CLUSTER, f"--html={page}", vs=[namespace()])
    assert "<script>\\x1b[31m[bold]$x$" in result.stdout
    assert "\x1b" not in result.output
    html = page.read_text()
    assert "<script" not in html
    assert "&lt;script&gt;\\x1b[31m[bold]$x$" in html
    assert (html.count("<svg"), "with change.json" in html) == (2, True)


@pytest.mark.parametrize("rows", [[row("a", gpus=9)], [row("a", duration=0)]])
def test_a_run_in_which_no_time_passes_has_a_report_and_a_page(simulator, rows):
    page = simulator.folder / "page.html"
    assert "Length of the run" in simulator.run(rows, CLUSTER, f"--html={page}").stdout
    assert "Length of the run" in page.read_text()


def existing(body, name, second, node="h100", finished=None):
    made = running(body, node, name=name, creationTimestamp=f"2026-03-02T12:00:{second:02}Z")
    if finished:
        state = {"terminated": {"finishedAt": f"2026-03-02T12:00:{finished}Z"}}
        made["status"] = {"phase": "Succeeded", "containerStatuses": [{"state": state}]}
    return made


def test_existing_pods_are_decided_anew(simulator):
    record = {b.CONVERTED: '{"v":1,"asked":"0.25 of one GPU","given":"1 nvidia.com/gpu"}'}
    pods = [
        existing(gpus(notes=record), "done", 0, finished=30),
        existing(gpus(notes=record), "runs", 10),
        existing(fraction("0.25"), "waits", 20, node=None),
        existing(b.pod(), "no-gpu", 0),
    ]
    report = simulator.report(None, [whole("h100", 1), *pods], vs=[sliced("h100", 1, 4, "h100")])
    outcomes = [[(p["start"], p["charged"]) for p in run["pods"]] for run in (report, report["vs"])]
    assert outcomes == [[(0, 1), (30, 1), (None, None)], [(0, 0.25), (10, 0.25), (20, 0.25)]]


def test_what_a_replay_leaves_out_is_said(simulator):
    objects = [*CLUSTER, existing(gpus(4), "runs", 0), b.quota({"requests.cpu": 1})]
    result = simulator.run([row("a", namespace="taem")], objects, nodePools=[{"name": "p"}])
    assert result.stderr.splitlines() == [
        'warning: these namespaces are not in the cluster, and so have no caps: "taem"',
        "warning: the replay starts without the cluster's 1 GPU pod; see --existing",
        "warning: no node is added, whatever an autoscaler or a node pool would do",
        "warning: ResourceQuotas are left out",
    ]


def test_a_cluster_that_gives_nothing_to_replay_is_refused(simulator):
    assert "the cluster holds no GPU pod" in simulator.error(None, CLUSTER)
    assert "the cluster has no node" in simulator.error(ROWS, [namespace()])


def test_progress_shows_on_a_terminal_and_not_in_the_output(simulator):
    files = simulator.write("t.csv", as_csv(ROWS)), "--cluster", simulator.write("c.json", CLUSTER)
    ours, theirs = pty.openpty()
    argv, env = (
        [sys.executable, "-m", "gpugate", "simulate", *files],
        os.environ | {"TERM": "xterm"},
    )
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
        assert process.stdout.read().split()[:2] == [b"NEVER", b"MEDIAN"]
    assert b"5/5" in shown


def test_the_documented_example_prints_what_the_page_shows(monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "simulate.md").read_text()
    folder, command, shown = re.search(
        r"(?s)\$ cd (.*?)\n\$ gpugate (.*?)\n(.*?)```", page
    ).groups()
    monkeypatch.chdir(Path(__file__).parents[3] / folder)
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert (result.stdout[: len(shown)], result.stderr) == (shown, "")
