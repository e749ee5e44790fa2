"""The shipped admission policies and RBAC, on a real API server with no webhook."""

import pytest

from gpugate.demo.api import collection_path, path_of
from labeler.keys import is_gfd_key
from tests.e2e import build, crds
from tests.e2e.wait import eventually
from tests.manifests import rendered

OURS = "gpugate-system"
CAP = "gpugate.io/max-gpus"


def grant(api, user, role):
    binding = build.role_binding("", user, role) | {"kind": "ClusterRoleBinding"}
    api.create(binding)


def outcome(api, method, path, body):
    """None if the request would succeed, else why it is forbidden."""
    media = "application/merge-patch+json" if method == "PATCH" else "application/json"
    reply = api.request(method, path, body, media, dryRun="All")
    if reply.status == 403:
        return reply.body["message"]
    reply.checked()
    return None


def metadata(**fields):
    return {"metadata": fields}


@pytest.fixture(scope="module")
def installed(plane):
    rendered.install(plane.api, "webhook-rbac", "labeler-rbac", "roles", "policies")
    return plane


@pytest.fixture(scope="module")
def tenant(installed):
    """Has every verb in the namespace `team`, and may write any Namespace or Queue object."""
    api = installed.api
    crds.install(api, crds.VOLCANO_QUEUE, crds.KAI_QUEUE)
    installed.create_namespace("team", annotations={CAP: "8"})
    for crd in crds.VOLCANO_QUEUE, crds.KAI_QUEUE:
        api.create(crd("team", annotations={CAP: "8"}))
    groups = ["", crds.VOLCANO_QUEUE.group, crds.KAI_QUEUE.group]
    resources = ["namespaces", "queues", "*/status", "*/finalize"]
    rules = [{"apiGroups": groups, "resources": resources, "verbs": ["*"]}]
    api.create(build.resource("rbac.authorization.k8s.io/v1", "ClusterRole", "writer", rules=rules))
    for user in "tenant", "operator":
        grant(api, user, "writer")
    api.create(build.role_binding("team", "tenant", "cluster-admin"))
    user = installed.user("tenant").api
    raise_cap = metadata(annotations={CAP: "9"})
    eventually(lambda: "queues.gpugate.io" in (outcome(user, "PATCH", TEAM, raise_cap) or ""))
    return user


@pytest.fixture(scope="module")
def operator(installed, tenant):
    for role in "gpugate-queue-admin", "gpugate-ungate":
        grant(installed.api, "operator", role)
    user = installed.user("operator").api
    eventually(lambda: user.find("/api/v1/pods"))
    # The policies' authorizer is the API server's own, so it knows of the earlier binding too.
    return user


TEAM = "/api/v1/namespaces/team"
QUEUE_PATHS = {
    "Namespace": TEAM,
    "Namespace status": f"{TEAM}/status",
    "Volcano": f"{crds.VOLCANO_QUEUE.path}/team",
    "KAI": f"{crds.KAI_QUEUE.path}/team",
}
GUARDED = {
    "raise": {CAP: "9"},
    "remove": {CAP: None},
    "remove all": None,
    "enforcement": {"gpugate.io/enforcement": "warn"},
    "default queue": {"gpugate.io/default-queue": "other"},
    "deserved": {"gpugate.io/deserved": "gpus=8"},
    "guaranteed": {"gpugate.io/guaranteed": "gpus=8"},
    "weight": {"gpugate.io/weight": "9"},
    "reclaim": {"gpugate.io/reclaim": "evict"},
    "min-runtime": {"gpugate.io/min-runtime": "9h"},
    "node-group limits": {"volcano.sh/nodegroup-resource-limits": "{}"},
}


@pytest.mark.parametrize("path", QUEUE_PATHS.values(), ids=QUEUE_PATHS)
def test_only_a_queue_administrator_changes_queue_annotations(tenant, operator, path):
    for name, annotations in GUARDED.items():
        patch = metadata(annotations=annotations)
        assert "update on queues.gpugate.io" in (outcome(tenant, "PATCH", path, patch) or ""), name
        assert outcome(operator, "PATCH", path, patch) is None, name
    assert outcome(tenant, "PATCH", path, metadata(annotations={"note": "x", CAP: "8"})) is None


def test_finalize_is_no_way_round(tenant):
    team = tenant.get(TEAM)
    assert outcome(tenant, "PUT", f"{TEAM}/finalize", team) is None
    team["metadata"]["annotations"][CAP] = "9"
    assert "queues.gpugate.io" in outcome(tenant, "PUT", f"{TEAM}/finalize", team)


NEW_QUEUES = [build.resource("v1", "Namespace", "q"), crds.VOLCANO_QUEUE("q"), crds.KAI_QUEUE("q")]


@pytest.mark.parametrize("queue", NEW_QUEUES, ids=lambda queue: queue["apiVersion"])
def test_creating_a_queue_with_annotations_is_guarded(tenant, operator, queue):
    path = collection_path(queue)
    annotated = queue | metadata(name="q", annotations={"gpugate.io/priority": "max"})
    assert outcome(tenant, "POST", path, queue | metadata(name="q")) is None
    assert "queues.gpugate.io" in outcome(tenant, "POST", path, annotated)
    assert outcome(operator, "POST", path, annotated) is None


def gates(*names):
    return {"spec": {"schedulingGates": [{"name": name} for name in names] or None}}


def test_only_those_who_may_lift_remove_our_gate(installed, tenant, operator):
    path = path_of(tenant.create(build.pod("team", **gates(build.GATE, "other")["spec"])))
    webhook = installed.service_account(OURS, "gpugate-webhook").api
    eventually(lambda: outcome(tenant, "PATCH", path, gates()))
    for patch in gates(), gates("other"):
        assert "lift on gates.gpugate.io" in outcome(tenant, "PATCH", path, patch)
        assert outcome(operator, "PATCH", path, patch) is None
        assert outcome(webhook, "PATCH", path, patch) is None
    assert outcome(tenant, "PATCH", path, gates(build.GATE)) is None
    assert outcome(tenant, "PATCH", path, metadata(labels={"a": "b"})) is None
    assert outcome(tenant, "DELETE", path, None) is None

    tenant.patch(f"{path}/status", gates())
    assert len(tenant.get(path)["spec"]["schedulingGates"]) == 2


def test_a_pod_without_our_gate_is_left_alone(tenant):
    path = path_of(tenant.create(build.pod("team")))
    assert outcome(tenant, "PATCH", path, metadata(labels={"a": "b"})) is None


NODE = "/api/v1/nodes/mine"
COUNT = metadata(labels={"nvidia.com/gpu.count": "1"})


@pytest.fixture(scope="module")
def labeler(installed):
    for name in "mine", "theirs":
        labels, annotations = {"nvidia.com/gpu.present": "true"}, {"note": "x"}
        installed.api.create(build.node(name, "t4", labels=labels, annotations=annotations))
    pod = build.pod(OURS, "labeler", nodeName="mine", serviceAccountName="gpugate-labeler")
    installed.api.create(pod)
    api = eventually(lambda: installed.service_account(OURS, "gpugate-labeler", pod="labeler")).api
    eventually(
        lambda: "only the node" in (outcome(api, "PATCH", "/api/v1/nodes/theirs", COUNT) or "")
    )
    return api


PER_RESOURCE = """product count replicas sharing-strategy memory multiprocessors slices.gi slices.ci
    engines.copy engines.decoder engines.encoder engines.jpeg engines.ofa"""
PER_NODE = """gfd.timestamp gpu.machine gpu.family gpu.mode gpu.clique gpu.compute.major
    gpu.compute.minor cuda.driver-version.full cuda.driver-version.major cuda.driver-version.minor
    cuda.driver-version.revision cuda.runtime-version.full cuda.runtime-version.major
    cuda.runtime-version.minor cuda.driver.major cuda.driver.minor cuda.driver.rev
    cuda.runtime.major cuda.runtime.minor mig.capable mig.strategy mps.capable vgpu.present
    vgpu.host-driver-version vgpu.host-driver-branch"""


def test_the_labeler_writes_and_removes_its_own_keys(labeler):
    resources = "gpu", "mig-1g.5gb", "mig-1c.3g.20gb", "mig-1g.10gb.me.all", "mig-1g.24gb-me"
    names = [f"{resource}.{fact}" for resource in resources for fact in PER_RESOURCE.split()]
    keys = [f"nvidia.com/{name}" for name in names + PER_NODE.split()]
    assert all(map(is_gfd_key, keys))
    for value in "1", None:
        labels = dict.fromkeys([*keys, "gpugate.io/gpu.model"], value)
        labeler.patch(NODE, metadata(labels=labels, annotations={"gpugate.io/cards": value}))
    assert "nvidia.com/gpu.count" not in labeler.get(NODE)["metadata"]["labels"]


def label(key, value="x"):
    return metadata(labels={key: value}), "only GFD's labels"


OWNER = {"apiVersion": "v1", "kind": "Node", "name": "theirs", "uid": "1"}
NOT_THE_LABELERS = {
    "the GPU Operator's label": label("nvidia.com/gpu.present"),
    "that label removed": label("nvidia.com/gpu.present", None),
    "an operand switch": label("nvidia.com/gpu.deploy.driver"),
    "the driver's upgrade": label("nvidia.com/gpu-driver-upgrade-state"),
    "the MIG layout": label("nvidia.com/mig.config"),
    "the MIG manager's state": label("nvidia.com/mig.config.state"),
    "the plugin's config": label("nvidia.com/device-plugin.config"),
    "a look-alike domain": label("not-nvidia.com/gpu.count"),
    "a node group": label("volcano.sh/nodegroup-name"),
    "an annotation": (metadata(annotations={"note": "y"}), "only annotations under"),
    "all annotations removed": (metadata(annotations=None), "only annotations under"),
    "a cordon": ({"spec": {"unschedulable": True}}, "only a node's labels"),
    "a taint": (
        {"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}},
        "only a node's labels",
    ),
    "a finalizer": (metadata(finalizers=["example.com/keep"]), "only a node's labels"),
    "an owner": (metadata(ownerReferences=[OWNER]), "only a node's labels"),
}


@pytest.mark.parametrize(("patch", "why"), NOT_THE_LABELERS.values(), ids=NOT_THE_LABELERS)
def test_the_labeler_changes_nothing_else(installed, labeler, patch, why):
    assert why in (outcome(labeler, "PATCH", NODE, patch) or "")
    assert outcome(installed.api, "PATCH", NODE, patch) is None


def test_a_labeler_token_that_names_no_node_changes_none(installed, labeler):
    unbound = installed.service_account(OURS, "gpugate-labeler").api
    assert outcome(labeler, "PATCH", NODE, COUNT) is None
    assert "only the node that it runs on" in outcome(unbound, "PATCH", NODE, COUNT)


ADMISSION = "admissionregistration.k8s.io"
RIGHTS = {
    ("webhook", "watch", "karpenter.sh/nodepools", "", ""): True,
    ("webhook", "watch", "/configmaps", "kube-system", "cluster-autoscaler-status"): True,
    ("webhook", "list", "/configmaps", "kube-system", ""): False,
    ("webhook", "update", "/configmaps", OURS, "gpugate-nodes"): True,
    ("webhook", "update", "/configmaps", OURS, "gpugate-config"): False,
    ("webhook", "get", "/secrets", OURS, "gpugate-webhook-tls"): True,
    ("webhook", "get", "/secrets", OURS, "another"): False,
    ("webhook", "list", "/secrets", "", ""): False,
    ("webhook", "create", "/pods", "team", ""): False,
    ("webhook", "delete", "/pods", "team", ""): False,
    ("webhook", "list", "policy/poddisruptionbudgets", "team", ""): False,
    ("webhook", "patch", "/nodes", "", ""): False,
    ("webhook", "update", "gpugate.io/queues", "", ""): False,
    ("webhook", "patch", f"{ADMISSION}/mutatingwebhookconfigurations", "", "00-gpugate"): True,
    ("webhook", "patch", f"{ADMISSION}/mutatingwebhookconfigurations", "", "another"): False,
    ("labeler", "delete", "/nodes", "", ""): False,
    ("labeler", "list", "/pods", "", ""): False,
}


def test_the_service_accounts_have_no_spare_rights(installed):
    def allowed(account, verb, kind, namespace, name):
        group, resource = kind.split("/")
        asked = {"verb": verb, "group": group, "resource": resource}
        spec = {
            "user": f"system:serviceaccount:{OURS}:gpugate-{account}",
            "resourceAttributes": asked | {"namespace": namespace, "name": name},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return installed.api.request("POST", path, {"spec": spec}).checked()["status"]["allowed"]

    eventually(lambda: all(allowed(*right) for right, want in RIGHTS.items() if want))
    assert {right: allowed(*right) for right in RIGHTS} == RIGHTS
