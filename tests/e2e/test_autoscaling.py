"""Nodes that do not exist yet, or no longer do."""

import json

import pytest

from gpugate.demo.cluster import NAMESPACE
from tests.e2e import build, crds
from tests.e2e.build import GPU
from tests.e2e.command import gpugate
from tests.e2e.sandbox import Sandbox
from tests.e2e.wait import eventually

GKE_TYPE = "cloud.google.com/gke-accelerator"
H100 = {"gpugate.io/gpu-type": "H100"}
STATUS = build.resource("v1", "ConfigMap", "cluster-autoscaler-status", namespace="kube-system")


def refused(sandbox, pod):
    status, text = sandbox.told(pod)
    return status == 403 and "no_node_fits:" in text


def test_a_pod_for_an_empty_pool_binds_on_a_node_with_only_the_pools_labels(sandbox):
    labels = {GKE_TYPE: "nvidia-h100-80gb"}
    sandbox.add(STATUS, build.node("t4", "t4"))
    sandbox.set_config({"nodePools": [{"name": "h100", "labels": labels, "capacity": {GPU: 8}}]})
    team = sandbox.namespace({"gpugate.io/max-gpus": "16"})
    # With pools listed, an autoscaler excuses nothing.
    assert refused(sandbox, build.pod(team, gpus=9, annotations=H100))
    pod = sandbox.api.create(build.pod(team, gpus=8, annotations=H100))
    # An autoscaler ignores a gated pod, and acts on one that the scheduler has given up on.
    eventually(
        lambda: sandbox.pods(team)[0]["status"]["conditions"][0]["reason"] == "Unschedulable"
    )
    sandbox.add(build.node("new", labels=labels, capacity={GPU: 8}))
    assert sandbox.running(pod)["spec"]["nodeName"] == "new"


@pytest.mark.parametrize("sign", [STATUS, crds.NODE_POOL("gpu")], ids=["autoscaler", "karpenter"])
def test_an_unfit_pod_is_only_warned_of_while_an_autoscaler_is_seen(sandbox, sign):
    sandbox.add(build.node("t4", "t4"))
    pod = build.pod(sandbox.namespace(), gpus=8)
    eventually(lambda: refused(sandbox, pod))
    if sign is not STATUS:
        crds.install(sandbox.api, crds.NODE_POOL)
    sandbox.add(sign)
    eventually(lambda: sandbox.told(pod)[0] == 201)
    assert "Pending until a node that fits joins" in sandbox.told(pod)[1]
    sandbox.api.delete(sign)
    eventually(lambda: refused(sandbox, pod))


def test_a_kind_of_node_that_is_gone_is_remembered_across_a_restart(make_cluster):
    cluster = make_cluster(scheduler=False, controllers=False)
    api, (replica,), sandbox = cluster.api, cluster.replicas, Sandbox(cluster)
    sandbox.add(build.node("t4", "t4"), h100 := build.node("h100", "h100"))
    stored = f"/api/v1/namespaces/{NAMESPACE}/configmaps/gpugate-nodes"
    eventually(lambda: "H100" in api.get(stored)["data"]["nodes.json"])
    replica.kill()
    api.delete(h100)
    replica.restart()
    pod = build.pod("default", gpus=8, annotations=H100)
    eventually(cluster.is_admitting)
    status, text = sandbox.told(pod)
    assert (status, "scaled to zero" in text) == (201, True), text
    assert refused(sandbox, build.pod("default", gpus=9, annotations=H100))
    viewer = cluster.user("viewer")
    binding = build.role_binding("", "viewer", "gpugate-view") | {"kind": "ClusterRoleBinding"}
    api.create(binding)
    eventually(lambda: viewer.api.items("/api/v1/nodes"))
    checked = gpugate(cluster, "check", "-", kubeconfig=viewer.kubeconfig, input=json.dumps(pod))
    assert (checked.returncode, checked.stderr) == (0, ""), checked.stdout
    cluster.set_config({"rememberNodesFor": "0s"})
    eventually(lambda: refused(sandbox, pod))
