"""`gpugate check` from files. tests/e2e/test_rollout.py runs it on a live cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from gpugate.cli import main
from gpugate.demo.processes import free_port
from tests.e2e import build
from tests.e2e.build import GPU
from tests.webhook.policy import dra

NODES = [build.node("h100", "h100"), build.node("t4", "t4-sliced")]
QUARTER = {"gpu-fraction": "0.25"}
ON_H100 = {"gpugate.io/gpu-type": "H100"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


def team(**settings):
    written = {f"gpugate.io/{key.replace('_', '-')}": text for key, text in settings.items()}
    return build.resource("v1", "Namespace", "team", annotations=written)


def pod(name, gpus=None, **fields):
    return build.pod("team", name, gpus=gpus, **fields)


def running(name, gpus=None, *, day=1, phase="Running", **fields):
    made = pod(name, gpus, nodeName="h100", **fields)
    made["metadata"] |= {"uid": f"{name}-{day}", "creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
    return made | {"status": {"phase": phase}}


def check(*args, pods=None, cluster=()):
    Path("cluster.yaml").write_text(yaml.safe_dump_all([*NODES, *cluster]))
    if pods is not None:
        Path("pods.yaml").write_text(pods if isinstance(pods, str) else yaml.safe_dump_all(pods))
        args = "pods.yaml", *args
    command = ["check", "--cluster=cluster.yaml", *args]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def outcomes(result):
    return [(each["name"], each["verdict"], each["reason"]) for each in json.loads(result.stdout)]


ADMIT = "admit", None
TWO = dra.ask(count=2)
DECISIONS = {
    "each pod is charged before the next": (
        [team(max_gpus="3")],
        [pod(name, gpus, annotations=ON_H100) for name, gpus in (("a", 2), ("b", 2), ("c", 1))],
        [ADMIT, ("reject", "queue_full"), ADMIT],
        1,
    ),
    "waiting is no rejection": (
        [team(max_gpus="2", when_full="wait"), running("old", 2)],
        [pod("a", 1)],
        [("wait", "queue_full")],
        0,
    ),
    "a pod replaces the one of its name": (
        [team(max_gpus="2"), running("a", 2)],
        [pod("a", 2)],
        [ADMIT],
        0,
    ),
    "of two exports of one pod the later counts": (
        [team(max_gpus="3"), running("old", 3), running("old", 1, day=2)],
        [pod("a", 2, annotations=ON_H100), pod("b", 1)],
        [ADMIT, ("reject", "queue_full")],
        1,
    ),
    "a workload is not refused for a full queue": (
        [team(max_gpus="2"), running("old", 2)],
        [build.job("team", "a", gpus=1), build.deployment("team", "b", gpus=99)],
        [ADMIT, ("reject", "no_node_fits")],
        1,
    ),
    "a request with no limit": (
        [],
        [pod("a", containers=[{"name": "main", "resources": {"requests": {GPU: 1}}}])],
        [("reject", "invalid_request")],
        1,
    ),
    "a template counts wherever it stands in the file": (
        [team(max_gpus="3"), *dra.cluster("t4")],
        [*(pod(n, resourceClaims=dra.using("t")) for n in "ab"), dra.template("t", TWO)],
        [ADMIT, ("reject", "queue_full")],
        1,
    ),
    "a claim in the file counts once": (
        [team(max_gpus="3"), *dra.cluster("t4")],
        [dra.claim("c", TWO), *(pod(n, resourceClaims=dra.naming("c")) for n in "ab")],
        [ADMIT, ADMIT],
        0,
    ),
    "other kinds are skipped": ([], [build.resource("v1", "Service", "a")], [], 0),
}


@pytest.mark.parametrize(("cluster", "pods", "want", "status"), DECISIONS.values(), ids=DECISIONS)
def test_decisions_and_exit_status(cluster, pods, want, status):
    result = check("-o", "json", pods=pods, cluster=cluster)
    assert ([each[1:] for each in outcomes(result)], result.exit_code) == (want, status)
    assert result.stderr == ""


def test_json_has_the_pod_as_the_scheduler_would_see_it():
    pods = [pod("a", annotations=QUARTER), pod("b", 99)]
    admitted, rejected = json.loads(check("-ojson", pods=pods, cluster=[team(max_gpus="1")]).stdout)
    fields = ["kind", "namespace", "name", "verdict", "reason", "message", "warnings", "pod"]
    assert list(admitted) == list(rejected) == fields
    spec = admitted["pod"]["spec"]
    assert spec["containers"][0]["resources"] == {"limits": {GPU: "1"}, "requests": {GPU: "1"}}
    assert "schedulingGates" not in spec
    assert rejected["pod"] is None
    assert rejected["message"].startswith("INFEASIBLE no_node_fits: ")


def test_text_is_plain_in_a_pipe_whatever_the_names():
    made = build.pod("", "a\x1b[2J\nb", annotations=QUARTER)
    assert check("-n", "ours", pods=[made]).stdout.splitlines() == [
        r"admit  Pod ours/a\x1b[2J\nb",
        "       0.25 of one GPU becomes nvidia.com/gpu=1",
    ]


def custom(kind, version="example.com/v1", **fields):
    return build.resource(version, kind, "a", **fields)


ASKS, PODS = "is not checked, though it holds a GPU request", "is not checked; its pods are judged"
UNREAD = {
    "a template with GPUs": (custom("Run", spec={"roles": [{"template": pod("a", 99)}]}), ASKS),
    "resources alone": (custom("Run", spec={"resources": {"limits": {GPU: 1}}}), ASKS),
    "a share": (custom("Run", spec={"podAnnotations": QUARTER}), ASKS),
    "an operator's own word": (custom("Run", spec={"limits": {"gpu": "2"}}), ASKS),
    "Spark's": (custom("Run", spec={"executor": {"gpu": {"name": GPU, "quantity": 1}}}), ASKS),
    "outside spec": (custom("PodTemplate", "v1", template=pod("a", 1)), ASKS),
    "an unknown version": (custom("TFJob", "kubeflow.org/v9", spec=pod("a", 1)), ASKS),
    "a template without": (custom("Run", spec={"template": pod("a", 0)}), PODS),
    "a selector": (custom("Run", spec={"nodeSelector": {GPU: "true"}}), None),
    "a quota": (custom("ResourceQuota", "v1", spec={"hard": {GPU: 4}}), None),
    "a node": (NODES[0], None),
}


@pytest.mark.parametrize(("body", "remark"), UNREAD.values(), ids=UNREAD)
def test_an_object_that_makes_pods_is_said_to_be_skipped(body, remark):
    result = check(pods=[body])
    assert (result.exit_code, result.stdout) == (0, "no pod to check\n")
    assert bool(result.stderr) == bool(remark)
    if remark:
        assert result.stderr.startswith(f"warning: pods.yaml:1: {body['kind']}")
        assert remark in result.stderr


def test_the_configuration_adds_kinds():
    row = {"group": "example.com", "kind": "Run", "plural": "runs", "templates": ["spec.pod"]}
    Path("config.yaml").write_text(yaml.safe_dump({"workloads": [row]}))
    result = check(
        "--config=config.yaml", "-ojson", pods=[custom("Run", spec={"pod": pod("a", 99)})]
    )
    assert (outcomes(result), result.stderr) == ([("a", "reject", "no_node_fits")], "")


POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: main}]}\n"
UNREADABLE = {
    "bad YAML": (POD + "\tx: 1\n", "pods.yaml:5: not valid YAML"),
    "no kind": (POD + "---\nname: a\n", "pods.yaml:6: not a Kubernetes object: it has no kind"),
    "a kind in capitals": (POD.replace("Pod", "POD"), 'pods.yaml:1: Kubernetes has no kind "POD"'),
    "a removed apiVersion": (
        "apiVersion: extensions/v1beta1\nkind: Deployment\n",
        "Write apiVersion: apps/v1 and kind: Deployment",
    ),
    "no name": (POD.replace("name: a", ""), "pods.yaml:1: the Pod has no metadata.name"),
    "no containers": (POD.replace("containers", "container"), "has no spec.containers"),
    "a map for a list": (POD.replace("[", "").replace("]", ""), "pods.yaml:1: spec.containers:"),
    "a number for text": (
        POD.replace("name: a", "name: a, annotations: {gpu-fraction: 0.5}"),
        'Quote it: "0.5"',
    ),
}


@pytest.mark.parametrize(("text", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_unreadable_input_names_file_line_and_cause(text, cause):
    result = check("-o", "json", pods=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


SNAPSHOTS = {
    "an empty file": ("", "cluster.yaml: the snapshot holds no object"),
    "what a refused kubectl prints": ("kind: List\nitems: []\n", "holds no object"),
    "a List in capitals": (json.dumps({"kind": "LIST", "items": NODES}), "Write kind: List"),
    "a kubeconfig": ("kind: Config\n", "holds no Node, Namespace, Pod or queue"),
}


@pytest.mark.parametrize("command", ["check -", "check --existing", "nodes", "queues", "why a"])
@pytest.mark.parametrize(("text", "cause"), SNAPSHOTS.values(), ids=SNAPSHOTS)
def test_no_command_takes_a_snapshot_of_nothing(command, text, cause):
    Path("cluster.yaml").write_text(text)
    result = CliRunner().invoke(main, [*command.split(), "--cluster=cluster.yaml"], input=POD)
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)


def test_an_empty_list_beside_other_snapshots_is_a_warning(caplog):
    Path("quotas.yaml").write_text("kind: List\nitems: []\n")
    assert check("--cluster=quotas.yaml", pods=[pod("a", 1)]).exit_code == 0
    assert "quotas.yaml: the snapshot holds no object" in caplog.text


def test_a_namespace_that_the_snapshot_lacks_is_warned_of():
    result = check(pods=[build.pod("taem", "a", gpus=1), pod("b", 1)], cluster=[team()])
    warning = "warning: the cluster has no namespace 'taem', so it is taken to have no caps\n"
    assert (result.exit_code, result.stderr) == (0, warning)


def test_running_out_of_memory_is_status_2():
    Path("cluster.yaml").write_text(json.dumps(NODES[0] | {"unread": [{}] * 500_000}))
    script = """
import resource, gpugate.cli, gpugate.commands.check
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**24, used + 2**24))
gpugate.cli.main(["check", "-", "--cluster=cluster.yaml"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=POD, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "Error: out of memory. Give it more, or a smaller input.\n"


MISUSES = {
    "--existing with no pod to replay": (["--existing"], "the snapshot holds no Pod"),
    "nothing to check": ([], "either files to check, or --existing"),
    "files and --existing": (["-", "--existing"], "either files to check, or --existing"),
    "standard input twice": (["-", "--config=-"], "only once"),
    "a missing file": (["absent.yaml"], "absent.yaml: cannot be read: No such file"),
    "a missing configuration": (["-", "--config=absent.yaml"], "absent.yaml: cannot be read"),
    "a missing kubeconfig": (["-", "--kubeconfig=absent"], "absent"),
}


@pytest.mark.parametrize(("args", "cause"), MISUSES.values(), ids=MISUSES)
def test_misuse(args, cause):
    result = check(*args)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_cluster_that_does_not_answer_is_status_2():
    config = {
        "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    }
    Path("kubeconfig").write_text(json.dumps(config))
    result = check("--kubeconfig=kubeconfig", pods=POD)
    assert result.exit_code == 2
    assert "cannot read the cluster" in result.stderr
    assert "connection refused" in result.stderr


EXISTING = {
    "the youngest is the one over the cap": (
        [team(max_gpus="2"), running("a", 1, day=3), running("b", 1), running("c", 1, day=2)],
        [("a", "reject", "queue_full")],
    ),
    "a namespace that only warns is judged as enforced": (
        [team(max_gpus="1", enforcement="warn"), running("a", 2, annotations=ON_H100)],
        [("a", "reject", "exceeds_cap")],
    ),
    "a finished pod is left out": ([team(max_gpus="0"), running("a", 2, phase="Failed")], []),
    "a fraction would be converted": ([running("a", annotations=QUARTER)], [("a", *ADMIT)]),
    "a pod is charged for the node that it is on": (
        [
            team(max_accelerators="H100=1"),
            running("a", 1),
            running("b", 1, day=2, annotations=ON_H100),
        ],
        [("b", "reject", "queue_full")],
    ),
    "a vast number spoils one pod alone": (
        [running("a", limits={"cpu": "1e100"}), running("b", 1)],
        [("a", "reject", "invalid_request")],
    ),
}


@pytest.mark.parametrize(("cluster", "want"), EXISTING.values(), ids=EXISTING)
def test_existing_lists_only_what_would_change(cluster, want):
    result = check("--existing", "-o", "json", cluster=cluster)
    assert outcomes(result) == want
    assert result.exit_code == any(verdict == "reject" for _, verdict, _ in want)


def test_existing_does_not_vouch_for_a_namespace_without_pods():
    result = check("--existing", "-n", "taem", cluster=[running("a", 1)])
    assert (result.exit_code, result.stdout) == (0, "no pod to check\n")
    assert result.stderr == "warning: namespace 'taem' has no unfinished pod\n"


def test_existing_takes_its_pods_from_a_pipe():
    cluster = yaml.safe_dump_all([*NODES, team(max_gpus="0"), running("a", 2)])
    result = CliRunner().invoke(main, ["check", "--existing", "--cluster=-", "-ojson"], cluster)
    assert outcomes(result) == [("a", "reject", "exceeds_cap")]


def test_existing_says_what_would_change():
    assert check(
        "--existing", cluster=[running("a", 1, annotations=ON_H100)]
    ).stdout.splitlines() == [
        "admit  Pod team/a",
        "       its affinity and annotations would change",
    ]


def test_existing_has_nothing_to_say_of_pods_that_were_admitted():
    cluster = [team(max_gpus="8", max_accelerators="H100=2")]
    pods = [pod("a", annotations=QUARTER), pod("b", 2, annotations=ON_H100), pod("c", 1)]
    decided = json.loads(check("-ojson", pods=pods, cluster=cluster).stdout)
    for each, node in zip(decided, ("t4", "h100", "t4"), strict=True):
        each["pod"]["spec"]["nodeName"] = node
    result = check("--existing", cluster=[*cluster, *(each["pod"] for each in decided)])
    assert result.stdout == "no pod would be changed or refused\n"


def test_files_from_powershell_are_decided_with_no_client_library_loaded():
    Path("cluster.yaml").write_text(yaml.safe_dump_all(NODES), "utf-8-sig", newline="\r\n")
    argv = [sys.executable, "-X", "importtime", "-m", "gpugate", "check", "-"]
    done = subprocess.run(
        [*argv, "--cluster=cluster.yaml"],
        input=yaml.safe_dump(pod("a", 99)).encode("utf-16"),
        capture_output=True,
        check=False,
    )
    assert (done.returncode, b"no_node_fits" in done.stdout) == (1, True)
    lines = done.stderr.decode().splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "msgspec" in imported
    assert not imported & {"kubernetes", "aiohttp", "cryptography", "rich"}
