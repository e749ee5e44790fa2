"""The labeler's Node and NodeFeature outputs, against a real API server."""

import itertools
import json
import shutil
import sys
from dataclasses import replace

import pytest

from gpugate.demo import kubelet, machines, shipped
from tests.e2e import crds
from tests.e2e.wait import eventually
from tests.labeler.conftest import library, rig  # noqa: F401
from tests.labeler.rig import DRIVER_NOT_LOADED, GPU_IS_LOST, T4, machine, short

# ruff: noqa: F811 (the imported fixtures are named again as arguments)

NAMESPACE = "gpugate-system"
NFD_LABELS = "nfd.node.kubernetes.io/feature-labels"
PROBLEMS = "gpugate.io/labeler-problems"
OTHERS = {
    "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.deploy.driver": "true",
    "nvidia.com/mig.config": "all-balanced",
    "nvidia.com/mig.config.state": "success",
    "gpugate.io/set-by-hand": "yes",
}
_serial = itertools.count(1)


@pytest.fixture(scope="module")
def installed(plane):
    """The shipped account and admission policy, and the rights that NodeFeature output needs."""
    for name in ("namespace.yaml", "base/labeler-rbac.yaml", "base/policies.yaml"):
        plane.kubectl("apply", "-f", shipped.MANIFESTS / name)
    crds.install(plane.api, crds.NODE_FEATURE)
    rbac = "rbac.authorization.k8s.io"
    common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "nfd", "namespace": NAMESPACE}}
    rules = [
        {
            "apiGroups": ["nfd.k8s-sigs.io"],
            "resources": ["nodefeatures"],
            "verbs": ["get", "create", "update"],
        },
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
    ]
    plane.api.create(common | {"kind": "Role", "rules": rules})
    subject = {"kind": "ServiceAccount", "name": "gpugate-labeler", "namespace": NAMESPACE}
    role = {"apiGroup": rbac, "kind": "Role", "name": "nfd"}
    plane.api.create(common | {"kind": "RoleBinding", "roleRef": role, "subjects": [subject]})
    return plane


class Node:
    """A Node, with a labeler's pod on it and that pod's credentials."""

    def __init__(self, plane) -> None:
        self.plane, self.api, self.name = plane, plane.api, f"gpu-{next(_serial)}"
        self.path = f"/api/v1/nodes/{self.name}"
        self.api.create(kubelet.node(self.name, {}, OTHERS))
        self.owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "labeler", "uid": "u"}
        metadata = {"name": self.name, "namespace": NAMESPACE, "ownerReferences": [self.owner]}
        spec = {
            "nodeName": self.name,
            "serviceAccountName": "gpugate-labeler",
            "containers": [{"name": "labeler", "image": "none"}],
        }
        self.pod = self.api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        )
        self.account = plane.service_account(NAMESPACE, "gpugate-labeler", pod=self.name)
        self.flags = (f"--node-name={self.name}", f"--kubeconfig={self.account.kubeconfig}")

    def labels(self) -> dict[str, str]:
        return self.api.get(self.path)["metadata"]["labels"]

    def label(self, key: str) -> str | None:
        return short(self.labels()).get(key)

    def annotations(self) -> dict[str, str]:
        return self.api.get(self.path)["metadata"].get("annotations", {})

    def patch(self, **metadata) -> None:
        self.api.patch(self.path, {"metadata": metadata})


@pytest.fixture
def node(installed) -> Node:
    return Node(installed)


def writes(api, resource: str) -> float:
    """The API server's own count, which also sees writes that change nothing."""
    lines = api.get("/metrics").splitlines()
    return sum(
        float(line.rpartition(" ")[2])
        for line in lines
        if line.startswith("apiserver_request_total{")
        and f'resource="{resource}"' in line
        and any(f'verb="{verb}"' in line for verb in ("POST", "PUT", "PATCH", "APPLY"))
    )


def test_the_node_is_labelled_once_and_kept_true(rig, node):
    untouched, before = node.labels(), writes(node.api, "nodes")
    rig.set(machines.A100_MIG)
    labeler = rig.start("--output-to=node", *node.flags)
    labeler.wait_passes(3)
    assert writes(node.api, "nodes") == before + 1
    assert node.label("mig-1g.5gb.count") == "7"
    assert [card["mig"] for card in json.loads(node.annotations()["gpugate.io/cards"])] == [1, 1]

    rig.set(machine(T4, replace(T4, fault=GPU_IS_LOST)))
    eventually(lambda: node.label("gpu.product") == "Tesla-T4" and not node.label("mig.strategy"))
    assert not any("/mig-" in key for key in node.labels())
    assert node.annotations()[PROBLEMS] == "GPU 1 is left out: GPU is lost"

    node.patch(labels={"nvidia.com/gpu.count": "99"})
    eventually(lambda: node.label("gpu.count") == "1")

    kept = node.labels()
    assert labeler.stop() == 0
    rig.set(machine(T4, fault=DRIVER_NOT_LOADED))
    assert rig.run("--output-to=node", "--oneshot", *node.flags).returncode == 1
    assert node.labels() == kept

    assert rig.run("--output-to=node", "--remove-labels", *node.flags).returncode == 0
    assert (node.labels(), node.annotations()) == (untouched, {})


def test_gfd_is_not_fought_and_its_labels_are_taken_over_when_it_goes(rig, node):
    theirs = {"nvidia.com/gfd.timestamp": "1", "nvidia.com/gpu.count": "2"}
    node.patch(labels=theirs, annotations={NFD_LABELS: ",".join(["cpu-model.id", *theirs])})
    before = short(node.labels())
    labeler = rig.start("--output-to=node", *node.flags)
    labeler.wait_passes(2)
    assert short(node.labels()) == before
    assert "NVIDIA's GFD labels this node" in node.annotations()[PROBLEMS]
    assert (labeler.metric("rival"), labeler.log().count("NVIDIA's GFD")) == (1, 1)

    # One label is still NFD's, from a rule of the operator's own.
    node.patch(
        labels=dict.fromkeys(theirs) | {"nvidia.com/gpu.family": "custom"},
        annotations={NFD_LABELS: "nvidia.com/gpu.family"},
    )
    eventually(lambda: node.label("gpu.count") == "1")
    assert node.label("gpu.family") == "custom"
    assert PROBLEMS not in node.annotations()


def test_the_nodes_label_chooses_the_config(rig, node):
    folder = rig.folder / "configs"
    folder.mkdir()
    (folder / "default").write_text("version: v1")
    (folder / "sliced").write_text(json.dumps(machines.plugin_config(machines.T4_SLICED)))
    rig.start("--output-to=node", "--config-file=", f"--config-dir={folder}", *node.flags)
    eventually(lambda: node.label("gpu.replicas") == "1")

    node.patch(labels={"nvidia.com/device-plugin.config": "sliced"})
    eventually(lambda: node.label("gpu.replicas") == "4")
    node.patch(labels={"nvidia.com/device-plugin.config": "slised"})
    eventually(lambda: "names 'slised'" in node.annotations().get(PROBLEMS, ""))
    assert node.label("gpu.replicas") == "4"


def test_in_a_pod_a_refusal_is_retried_with_the_rotated_token(rig, node):
    mounted = rig.folder / "serviceaccount"
    mounted.mkdir()
    shutil.copy(node.plane.authority.file, mounted / "ca.crt")
    (mounted / "token").write_text("expired")
    program = (
        "import pathlib, gpugate.cli, labeler.credentials as credentials;"
        f"credentials.SERVICE_ACCOUNT = pathlib.Path({str(mounted)!r}); gpugate.cli.main()"
    )
    labeler = rig.start(
        "--output-to=node",
        program=(sys.executable, "-c", program),
        NODE_NAME=node.name,
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=str(node.plane.port),
    )
    eventually(lambda: "401 Unauthorized" in labeler.get("/readyz")[1], outage=True)
    (mounted / "token").write_text(node.account.token)
    labeler.wait_ready()
    assert node.label("gpu.product") == "Tesla-T4"


def test_a_user_without_rights_is_told_so(rig, node):
    flags = (f"--node-name={node.name}", f"--kubeconfig={node.plane.user('guest').kubeconfig}")
    done = rig.run("--output-to=node", "--oneshot", *flags)
    assert done.returncode == 1
    assert 'User "guest" cannot get resource "nodes"' in done.stderr


def test_a_kubeconfig_may_impersonate(rig, node):
    config = json.loads(node.plane.kubeconfig.read_text())
    file = rig.folder / "impersonating"
    flags = ("--output-to=node", "--oneshot", f"--node-name={node.name}", f"--kubeconfig={file}")
    config["users"][0]["user"] |= {"as": "guest", "as-groups": ["visitors"]}
    file.write_text(json.dumps(config))
    assert 'User "guest" cannot get resource "nodes"' in rig.run(*flags).stderr

    config["users"][0]["user"]["as-groups"] += ["system:masters", "others"]
    file.write_text(json.dumps(config))
    assert rig.run(*flags).returncode == 0
    assert node.label("gpu.product") == "Tesla-T4"


def test_a_node_feature(rig, node):
    path = (
        f"/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/{NAMESPACE}"
        f"/nodefeatures/nvidia-features-for-{node.name}"
    )
    untouched, before = node.labels(), writes(node.api, "nodefeatures")
    labeler = rig.start(
        "--output-to=nodefeature", *node.flags, NAMESPACE=NAMESPACE, POD_NAME=node.name
    )
    labeler.wait_passes(3)
    assert writes(node.api, "nodefeatures") == before + 1
    feature = node.api.get(path)
    assert feature["metadata"]["labels"] == {"nfd.node.kubernetes.io/node-name": node.name}
    assert feature["metadata"]["ownerReferences"] == [
        node.owner | {"controller": True},
        {"apiVersion": "v1", "kind": "Pod", "name": node.name, "uid": node.pod["metadata"]["uid"]},
    ]
    assert int(feature["spec"]["labels"].pop("nvidia.com/gfd.timestamp")) > 0
    assert feature["spec"] == {
        "features": {"flags": {}, "attributes": {}, "instances": {}},
        "labels": rig.report().labels,
    }
    assert node.labels() == untouched

    def published(key: str) -> str:
        return short(node.api.get(path)["spec"]["labels"])[key]

    rig.set(machine(T4, T4))
    eventually(lambda: published("gpu.count") == "2")

    node.api.patch(path, {"spec": {"labels": {"nvidia.com/gfd.timestamp": "1"}}})  # as GFD would
    eventually(lambda: labeler.metric("rival") == 1)
    assert published("gfd.timestamp") == "1"
    node.api.delete(path)  # as the garbage collector would, once GFD is removed
    eventually(lambda: published("gfd.timestamp") != "1")
