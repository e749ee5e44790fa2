"""The webhook in front of a real API server, with the real scheduler behind it."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpugate.demo import kubelet, shipped
from gpugate.demo.api import ApiError, collection_path
from tests.e2e import build
from tests.e2e.build import GPU
from tests.e2e.wait import eventually
from webhook.policy.state import RESERVATION_SECONDS

GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
MIG_1G, MIG_3G = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"

CONVERSIONS = {
    "a decimal": ({"gpus": "0.5"}, {MIG_3G: "1"}, "a100-mig"),
    "a fraction": ({"annotations": {"gpu-fraction": "0.25"}}, {GPU: "1"}, "t4-sliced"),
    "several replicas of one GPU": (
        {"annotations": {"gpu-memory": "8Gi"}},
        {GPU: "2"},
        "rtx-sliced",
    ),
    "HAMi's memory": (
        {"gpus": 1, "limits": {"nvidia.com/gpumem": 4000}},
        {MIG_1G: "1"},
        "a100-mig",
    ),
    "a mode": (
        {"annotations": {"gpu-fraction": "0.1", "gpugate.io/gpu-mode": "graphics"}},
        {GPU: "1"},
        "rtx-sliced",
    ),
    "a type": (
        {"annotations": {"gpu-fraction": "0.1", "gpugate.io/gpu-type": "T4"}},
        {GPU: "1"},
        "t4-sliced",
    ),
    "more than any share": ({"annotations": {"gpu-memory": "30Gi"}}, {GPU: "1"}, "h100"),
}


def add_fleet(sandbox, **fields):
    kinds = "h100", "t4-sliced", "rtx-sliced", "a100-mig"
    sandbox.add(*(build.node(kind, kind, **fields) for kind in kinds))


def limits_of(pod):
    return pod["spec"]["containers"][0]["resources"].get("limits", {})


def apply(sandbox, obj):
    return sandbox.kubectl("apply", "-f", "-", input=json.dumps(obj), check=False)


@pytest.mark.parametrize(("asked", "limits", "node"), CONVERSIONS.values(), ids=CONVERSIONS.keys())
def test_a_converted_pod_binds_on_the_right_tainted_node(sandbox, asked, limits, node):
    add_fleet(sandbox, taints=[GPU_TAINT])
    spec = sandbox.running(sandbox.api.create(build.pod(sandbox.namespace(), **asked)))["spec"]
    assert spec["containers"][0]["resources"] == {"limits": limits, "requests": limits}
    assert spec["nodeName"] == node


def test_shares_overflow_to_the_next_kind_of_node_but_never_to_a_whole_gpu(sandbox):
    """Partitions cost at most twice as much as a replica, so shares spill to them too."""
    add_fleet(sandbox)
    namespace = sandbox.namespace()
    for _ in range(16 + 5 + 9 + 1):
        sandbox.api.create(build.pod(namespace, annotations={"gpu-memory": "3000"}))

    def placed():
        pods = sandbox.pods(namespace)
        assert all(pod["status"].get("conditions") for pod in pods)  # The scheduler has tried each.
        nodes = Counter(pod["spec"].get("nodeName") for pod in pods)
        assert nodes == {"t4-sliced": 16, "rtx-sliced": 5, "a100-mig": 9, None: 1}
        return True

    eventually(placed)


def test_of_200_pods_at_once_against_a_cap_of_8_exactly_8_run(sandbox):
    sandbox.add(*(build.node(f"h100-{n}", "h100") for n in range(4)))
    namespace = sandbox.namespace({"gpugate.io/max-gpus": "8"})
    pod = build.pod(namespace, gpus=1)
    started = time.monotonic()
    with ThreadPoolExecutor(200) as pool:
        replies = list(
            pool.map(lambda _: sandbox.api.request("POST", collection_path(pod), pod), range(200))
        )
    seconds = time.monotonic() - started
    refusals = [reply.body["message"] for reply in replies if reply.status != 201]
    assert [message for message in refusals if "queue_full:" not in message] == []

    def eight_run():
        pods = sandbox.pods(namespace)
        released = [each for each in pods if not each["spec"].get("schedulingGates")]
        assert [each["status"]["phase"] for each in released] == ["Running"] * 8
        return pods

    existing = len(eventually(eight_run))
    assert existing + len(refusals) == 200
    # A reservation expires if a busy API server is slow to store its pod. Another pod then slips
    # past, and waits at the gate. test_reservations.py has the exact count, on a clock of its own.
    assert existing <= 8 * (1 + seconds // RESERVATION_SECONDS)


def test_dry_runs_cost_nothing_and_an_ended_pod_gives_its_gpus_back(sandbox):
    sandbox.add(build.node("h100", "h100"))
    pod = build.pod(sandbox.namespace({"gpugate.io/max-gpus": "2"}), gpus=2)
    for _ in range(20):
        sandbox.api.create(pod, dryRun="All")
    first = sandbox.running(sandbox.api.create(pod))
    with pytest.raises(ApiError, match="queue_full:"):
        sandbox.api.create(pod, dryRun="All")
    kubelet.finish(sandbox.api, first)
    sandbox.running(eventually(lambda: sandbox.api.create(pod)))


@pytest.mark.parametrize("name", ["plain", "kai", "nvfractions", "graphics"])
def test_applying_an_example_again_changes_nothing(sandbox, name):
    add_fleet(sandbox)
    namespace = sandbox.namespace({"gpugate.io/max-gpus": "8"})
    command = "apply", "-n", namespace, "-f", shipped.EXAMPLES / f"{name}.yaml"
    assert sandbox.kubectl(*command).stdout == f"pod/{name} created\n"
    before = sandbox.running(*sandbox.pods(namespace))
    sandbox.kubectl(*command)
    assert sandbox.api.get(before) == before


UNRUNNABLE = {
    "more GPUs than a node has": ({"gpus": 16}, "INFEASIBLE no_node_fits:"),
    "more GPUs than its cap": ({"gpus": 8}, "INFEASIBLE exceeds_cap:"),
    "a malformed fraction": ({"annotations": {"gpu-fraction": "0,5"}}, "invalid_request:"),
}


@pytest.mark.parametrize(("asked", "reason"), UNRUNNABLE.values(), ids=UNRUNNABLE.keys())
def test_a_job_that_can_never_run_fails_at_apply(sandbox, asked, reason):
    sandbox.add(build.node("h100", "h100"))
    job = build.job(sandbox.namespace({"gpugate.io/max-gpus": "4"}), "train", **asked)
    applied = apply(sandbox, job)
    assert applied.returncode == 1
    assert reason in applied.stderr
    assert sandbox.api.find(job) is None


TEMPLATES = {
    "KAI": {"annotations": {"gpu-fraction": "0.25"}},
    "HAMi": {"gpus": 1, "limits": {"nvidia.com/gpumem": 3500}},
    "Volcano": {"limits": {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 3500}},
}


@pytest.mark.parametrize("asked", TEMPLATES.values(), ids=TEMPLATES.keys())
def test_a_template_stays_as_written_and_its_pods_are_converted(sandbox, asked):
    add_fleet(sandbox)
    namespace = sandbox.namespace()
    deployment = build.deployment(namespace, "serve", **asked)
    assert apply(sandbox, deployment).returncode == 0
    (pod,) = eventually(lambda: sandbox.pods(namespace))
    assert sandbox.running(pod)["spec"]["nodeName"] == "t4-sliced"
    assert apply(sandbox, deployment).returncode == 0
    stored = sandbox.api.get(deployment)
    written, kept = deployment["spec"]["template"], stored["spec"]["template"]
    assert kept["metadata"].get("annotations", {}) == written["metadata"]["annotations"]
    assert limits_of(kept) == limits_of(written)
    assert "affinity" not in kept["spec"]
    assert [each["metadata"]["uid"] for each in sandbox.pods(namespace)] == [pod["metadata"]["uid"]]


def test_a_warning_reaches_kubectl(sandbox):
    add_fleet(sandbox)
    applied = apply(sandbox, build.pod(sandbox.namespace(), "a", annotations={"gpu_fraction": "1"}))
    assert applied.returncode == 0
    assert applied.stderr.startswith("Warning:")
    assert "gpu-fraction" in applied.stderr
