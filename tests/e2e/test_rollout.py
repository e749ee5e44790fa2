"""From `enforcement: warn` to enforcing, as docs/operations.md tells it."""

import json

from tests.e2e import build
from tests.e2e.command import gpugate
from tests.e2e.wait import eventually

ENFORCEMENT = "gpugate.io/enforcement"
CAP = {"gpugate.io/max-gpus": "2"}


def verdicts(done):
    assert done.stderr == ""
    return [(each["name"], each["verdict"], each["reason"]) for each in json.loads(done.stdout)]


def test_warn_admits_all_and_check_existing_lists_what_enforcing_would_refuse(sandbox):
    api, cluster = sandbox.api, sandbox.cluster
    sandbox.set_config({"enforcement": "warn"})
    sandbox.add(build.node("h100", "h100"), build.node("t4", "t4-sliced"))
    team, strict = sandbox.namespace(CAP), sandbox.namespace(CAP | {ENFORCEMENT: "enforce"})
    h100 = {"gpugate.io/gpu-type": "H100"}
    pods = {
        "a-fits": ({"gpus": 2, "annotations": h100}, ""),
        "b-over": ({"annotations": {"gpu-fraction": "0.25"}}, "queue_full"),
        "c-huge": ({"gpus": 99}, "no_node_fits"),
        "d-odd": ({"annotations": {"gpu-fraction": "0,5"}}, "invalid_request"),
    }
    for name, (asked, reason) in pods.items():
        pod = build.pod(team, name, **asked)
        status, text = sandbox.told(pod)
        assert (status, reason in text, bool(text)) == (201, True, bool(reason)), text
        assert "schedulingGates" not in api.create(pod)["spec"]
    assert sandbox.running(build.pod(team, "b-over"))["spec"]["nodeName"] == "t4"
    assert sandbox.told(build.pod(strict, gpus=99))[0] == 403

    done = gpugate(cluster, "check", "--existing", "-n", team, "-o", "json")
    assert verdicts(done) == [(name, "reject", why) for name, (_, why) in pods.items() if why]
    assert done.returncode == 1
    assert len(sandbox.pods(team)) == len(pods)

    sandbox.set_config({})
    status, text = sandbox.told(build.pod(team, gpus=1))
    assert (status, "queue_full:" in text) == (403, True), text


def test_one_namespace_can_be_set_to_warn_and_back(sandbox):
    sandbox.add(build.node("h100", "h100"))
    lenient, other = sandbox.namespace(CAP | {ENFORCEMENT: "warn"}), sandbox.namespace(CAP)
    status, text = sandbox.told(build.pod(lenient, gpus=4))
    assert (status, "exceeds_cap:" in text) == (201, True), text
    assert sandbox.told(build.pod(other, gpus=4))[0] == 403
    patch = {"metadata": {"annotations": {ENFORCEMENT: None}}}
    sandbox.api.patch(f"/api/v1/namespaces/{lenient}", patch)
    eventually(lambda: sandbox.told(build.pod(lenient, gpus=4))[0] == 403)


def test_a_bad_reload_keeps_the_last_good_configuration(sandbox):
    replica = sandbox.replica
    sandbox.set_config({"mode": "Disabled"})
    pod = build.pod(sandbox.namespace(), annotations={"gpu-fraction": "0.5"})
    good = sandbox.cluster.config_file.read_text()
    sandbox.cluster.set_config("mode: Hami\nenforcment: warn\n")
    try:
        eventually(lambda: replica.metric("gpugate_config_valid") == 0)
        assert "sharing_disabled:" in sandbox.told(pod)[1]
        assert replica.get("/readyz") == (200, "ok\n")
        eventually(lambda: "unknown key 'enforcment'" in replica.process.log())
        done = gpugate(sandbox.cluster, "check", "-", input=json.dumps(pod))
        assert done.returncode == 2
        assert "ConfigMap gpugate-system/gpugate-config: unknown key" in done.stderr
    finally:
        sandbox.cluster.set_config(good)
    sandbox.set_config({})
    eventually(lambda: replica.metric("gpugate_config_valid") == 1)


def test_check_counts_live_pods_and_takes_a_snapshot_laid_over_the_cluster(sandbox, tmp_path):
    sandbox.add(build.node("h100", "h100"))
    team = sandbox.namespace(CAP)
    sandbox.running(sandbox.api.create(build.pod(team, gpus=2)))
    # The API server stores a number that is beyond our limit.
    hard = {"hard": {"requests.cpu": "1e100"}}
    sandbox.add(build.resource("v1", "ResourceQuota", "vast", namespace="kube-public", spec=hard))
    raised = build.resource("v1", "Namespace", team, annotations={"gpugate.io/max-gpus": "3"})
    (tmp_path / "cap.json").write_text(json.dumps(raised))

    def check(*flags):
        pod = json.dumps(build.pod(team, "new", gpus=1))
        done = gpugate(sandbox.cluster, "check", "-", "-o", "json", *flags, input=pod)
        return done.returncode, [each["reason"] for each in json.loads(done.stdout)]

    assert check() == (1, ["queue_full"])
    assert check("--cluster", tmp_path / "cap.json") == (0, [None])
    assert len(sandbox.pods(team)) == 1
