"""Installing, upgrading and removing gpugate with the real Helm and kubectl."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from certs.store import CONFIGURATIONS
from gpugate.demo.api import collection_path, path_of
from gpugate.demo.tools import fetch
from scripts.render import CHART, MANIFESTS
from tests.e2e import build
from tests.e2e.wait import eventually
from tests.manifests import rendered

OURS = "gpugate-system"
BUNDLE = "UEVN"


def helm(plane, *words):
    command = [fetch("kubernetes-helm") / "helm", f"--kubeconfig={plane.kubeconfig}", "-n", OURS]
    done = subprocess.run(
        [*command, *words],
        env={"HOME": str(plane.folder)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def fill_bundles(api):
    for path in CONFIGURATIONS:
        places = (f"/webhooks/{n}/clientConfig" for n in range(len(api.get(path)["webhooks"])))
        patch = [{"op": "add", "path": f"{place}/caBundle", "value": BUNDLE} for place in places]
        api.patch(path, patch, fieldManager="gpugate-certs")


def bundles(api):
    hooks = [hook for path in CONFIGURATIONS for hook in api.get(path)["webhooks"]]
    return {hook["clientConfig"].get("caBundle") for hook in hooks}


@pytest.fixture(scope="module")
def namespaces(plane):
    plane.create_namespace(OURS)
    plane.create_namespace("strict", labels={"pod-security.kubernetes.io/enforce": "restricted"})


@pytest.fixture
def empty(plane, namespaces):
    """The control plane, with our namespace and nothing installed."""
    yield plane
    for found in rendered.chart():
        plane.api.delete(found)


@pytest.mark.parametrize("how", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_applying_again_keeps_ca_bundle(empty, how):
    empty.kubectl("apply", "-k", MANIFESTS, *how)
    fill_bundles(empty.api)
    assert empty.kubectl("apply", "-k", MANIFESTS, *how).stderr == ""
    assert bundles(empty.api) == {BUNDLE}


def test_helm_installs_upgrades_and_leaves_no_gated_pod(empty):
    api = empty.api
    gated = api.create(build.pod("default", gpus=1, schedulingGates=[{"name": build.GATE}]))
    helm(empty, "install", "gpugate", CHART)
    fill_bundles(api)

    helm(empty, "upgrade", "gpugate", CHART, "--set", "config.exemptNamespaces={infra}")
    first = api.get(CONFIGURATIONS[0])["webhooks"][0]
    assert first["namespaceSelector"]["matchExpressions"][0]["values"] == ["infra", OURS]
    assert bundles(api) == {BUNDLE}

    with ThreadPoolExecutor() as pool:
        uninstall = pool.submit(helm, empty, "uninstall", "gpugate", "--timeout=90s")
        run_job(empty, f"/apis/batch/v1/namespaces/{OURS}/jobs/gpugate-uninstall")
        uninstall.result()
    assert "schedulingGates" not in api.get(gated)["spec"]
    assert [path_of(found) for found in rendered.chart() if api.find(found)] == []


def run_job(plane, path):
    """Stand in for the Job controller and a kubelet: run its command, as its ServiceAccount."""
    job = eventually(lambda: plane.api.find(path))
    pod = job["spec"]["template"]["spec"]
    account = plane.service_account(OURS, pod["serviceAccountName"])
    eventually(lambda: account.api.find("/api/v1/pods"))
    command = [*pod["containers"][0]["command"], f"--kubeconfig={account.kubeconfig}"]
    done = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, text=True, check=False
    )
    now = job["metadata"]["creationTimestamp"]
    conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    plane.api.patch(f"{path}/status", {"status": status})
    assert done.returncode == 0, done.stderr


OPTIONS = {
    "every option": rendered.EVERY_OPTION,
    "NodeFeature": {"labeler": {"outputTo": "nodefeature", "migAccess": True}},
    "GKE": {"labeler": {"driverInstallDir": "/home/kubernetes/bin/nvidia", "migAccess": True}},
    "NRI": {"labeler": {"nriPlugin": True}},
}


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("values", OPTIONS.values(), ids=OPTIONS)
def test_the_api_server_takes_what_the_options_render(plane, values):
    for found in rendered.chart(values):
        plane.api.create(found, dryRun="All", fieldValidation="Strict")


@pytest.mark.usefixtures("namespaces")
def test_our_pods_meet_restricted_pod_security(plane):
    def refusal(objects, kind):
        pod = build.pod("strict") | {
            "spec": rendered.one(objects, kind)["spec"]["template"]["spec"]
        }
        del pod["spec"]["priorityClassName"]
        reply = plane.api.request("POST", collection_path(pod), pod, dryRun="All")
        return None if reply.status == 201 else json.dumps(reply.body)

    default, for_mig = rendered.chart(), rendered.chart({"labeler": {"migStrategy": "single"}})
    for kind in "Deployment", "Job", "DaemonSet":
        assert refusal(default, kind) is None
    assert refusal(rendered.chart(rendered.EVERY_OPTION), "Deployment") is None
    assert refusal(rendered.chart(OPTIONS["NRI"]), "DaemonSet") is None
    assert "SYS_ADMIN" in refusal(for_mig, "DaemonSet")
