"""The inspection commands on real clusters: a healthy one, and one whose webhook is down."""

import asyncio
import json
import signal
from contextlib import contextmanager

import pytest

from certs.store import CONFIGURATIONS
from gpugate.demo import kubelet, shipped
from gpugate.demo.api import collection_path, path_of
from gpugate.demo.cluster import GPUGATE
from gpugate.inspection import follow
from gpugate.inspection.doctor import unbound
from gpugate.options import Origin
from tests.e2e import build, crds
from tests.e2e.wait import eventually
from tests.gpugate.inspection.snapshots import GATE, ask, run

CAP = {"gpugate.io/max-gpus": "4", "gpugate.io/when-full": "wait"}
RBAC = "rbac.authorization.k8s.io"


def as_(identity):
    return f"--kubeconfig={identity.kubeconfig}"


def holder_of(plane, role, add):
    """A person with one ClusterRole, over the whole cluster."""
    binding = build.role_binding("", role, role) | {"kind": "ClusterRoleBinding"}
    add(binding)
    person = plane.user(role)
    eventually(lambda: person.api.find("/api/v1/pods"))
    return person


def tenant_of(plane, namespace):
    """A person who may do anything with the pods and events of one namespace."""
    rules = [{"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["*"]}]
    plane.api.create(build.resource(f"{RBAC}/v1", "Role", "all", namespace=namespace, rules=rules))
    binding = build.role_binding(namespace, "tenant", "all")
    binding["roleRef"]["kind"] = "Role"
    plane.api.create(binding)
    person = plane.user("tenant")
    eventually(lambda: person.api.find(f"/api/v1/namespaces/{namespace}/pods"))
    return person


def statuses(report):
    return {each["check"]: each["status"] for each in reversed(report["findings"])}


def codes(report):
    return [reason["code"] for reason in report["reasons"]]


@pytest.fixture
def full(sandbox):
    """A namespace whose pod `first` holds 3 of its 4 GPUs, and whose pod `second` waits for 2."""
    sandbox.add(build.node("inspected", "h100"))
    namespace = sandbox.namespace(CAP)
    sandbox.running(sandbox.api.create(build.pod(namespace, "first", gpus=3)))
    sandbox.api.create(build.pod(namespace, "second", gpus=2))
    return namespace


def test_the_view_role_is_enough_to_see_everything(sandbox, full):
    viewer = as_(holder_of(sandbox.cluster, "gpugate-view", sandbox.add))
    queues = ask("queues", full, viewer)
    (cap,) = queues["queues"][0]["caps"]
    assert (cap["used"], cap["headOfLine"]["pod"]["name"], queues["notes"]) == (3, "second", [])
    (kind,) = ask("nodes", viewer)["kinds"]
    assert (kind["nodes"], kind["offers"][0]["used"]) == (["inspected"], 3)
    why = ask("why", "second", "-n", full, viewer)
    assert (codes(why), why["line"]["position"], why["notes"]) == (["queue_full"], 1, [])
    assert [holder["pod"]["name"] for holder in why["cap"]["holders"]] == ["first"]
    doctor = ask("doctor", viewer)
    assert [name for name, status in statuses(doctor).items() if status == "skipped"] == [
        "connection"
    ]


def test_a_tenant_gets_the_releasers_word_and_is_told_what_they_lack(sandbox, full):
    tenant = as_(tenant_of(sandbox.cluster, full))
    eventually(lambda: "uses 3 of max-gpus 4" in run("why", f"{full}/second", tenant))
    assert "gpugate-view" in ask("why", f"{full}/second", tenant)["notes"][0]
    assert "gpugate-view" in run("queues", tenant, status=2)
    assert "gpugate-view" in run("doctor", tenant, status=2)


def test_why_quotes_the_real_scheduler(sandbox):
    sandbox.add(build.node("inspected", "h100"))
    namespace, admin = sandbox.namespace(), as_(sandbox.cluster)
    sandbox.running(sandbox.api.create(build.pod(namespace, gpus=8)))
    sandbox.api.create(build.pod(namespace, "late", gpus=1))
    eventually(lambda: "Insufficient nvidia.com/gpu" in run("why", f"{namespace}/late", admin))


def test_why_explains_the_pods_of_real_controllers(sandbox, full):
    viewer = as_(holder_of(sandbox.cluster, "gpugate-view", sandbox.add))
    tenant = as_(tenant_of(sandbox.cluster, full))
    sandbox.api.create(build.job(full, "sweep", parallelism=3, gpus=1))
    sandbox.api.create(build.deployment(full, "web", replicas=2, gpus=1))
    eventually(lambda: len(sandbox.pods(full)) == 7)
    for workload, pods in ("job/sweep", 3), ("deployment.apps/web", 2):
        found = ask("why", workload, "-n", full, viewer)
        (group,) = found["groups"]
        assert (len(group["pods"]), codes(group["oldest"])) == (pods, ["queue_full"])
        assert (found["reasons"], found["notes"]) == ([], [])
    assert "has 3 pods: 3 waiting" in run("why", "job/sweep", "-n", full, tenant)
    assert "there is no Job 'typo'" in run("why", "job/typo", "-n", full, viewer, status=2)


def test_why_says_what_keeps_a_workload_from_having_pods(sandbox):
    sandbox.add(build.node("inspected", "h100"))
    namespace = sandbox.namespace({"gpugate.io/max-gpus": "2"})
    viewer = as_(holder_of(sandbox.cluster, "gpugate-view", sandbox.add))
    sandbox.running(sandbox.api.create(build.pod(namespace, gpus=2)))
    paused = build.job(namespace, "paused")
    paused["spec"]["suspend"] = True
    refused = build.job(namespace, "sweep", gpus=1), build.deployment(namespace, "web", gpus=1)
    for workload in *refused, paused, build.deployment(namespace, "idle", replicas=0):
        sandbox.api.create(workload)

    def said(workload):
        return run("why", workload, "-n", namespace, viewer)

    eventually(lambda: all("uses 2 of max-gpus 2" in said(w) for w in ("job/sweep", "deploy/web")))
    assert "suspended: " in said("job/paused")
    assert "no_pods: It is scaled to 0" in said("deploy/idle")


def test_a_rollout_that_another_deployment_stalls_is_warned_of(sandbox):
    sandbox.add(build.node("inspected", "h100"))
    namespace = sandbox.namespace(CAP)
    first, second = (build.deployment(namespace, name, replicas=2, gpus=1) for name in "ab")

    def update():
        now = sandbox.api.get(first)
        assert now["status"].get("readyReplicas") == 2
        now["spec"]["template"]["metadata"]["labels"]["version"] = "2"
        return " ".join(sandbox.api.request("PUT", path_of(first), now, dryRun="All").warnings)

    sandbox.api.create(first)
    eventually(lambda: sandbox.api.get(first)["status"].get("readyReplicas") == 2)
    assert update() == ""
    created = sandbox.api.request("POST", collection_path(second), second)
    assert "other pods take 2" in " ".join(created.warnings)
    eventually(lambda: "other pods take 2" in update())


@contextmanager
def watching(plane, *args):
    """Gives a function for the last report that `gpugate queues --watch` has printed."""
    process = plane.processes.start("watch", [*GPUGATE, "queues", "-w", "-o", "json", *args])

    def last():
        assert process.running, process.log()
        reports = process.log().split("\n}\n")[:-1]
        assert reports
        return json.loads(reports[-1] + "}")

    try:
        yield last
        process.send(signal.SIGINT)
        assert process.wait(60) == 0, process.log()
    finally:
        process.kill()


@pytest.fixture(scope="module")
def down(plane):
    """gpugate's manifests, with no replica behind them."""
    plane.kubectl("apply", "-k", shipped.MANIFESTS)
    probe = build.pod("default", gpus=1)
    pods = "/api/v1/namespaces/default/pods"
    eventually(lambda: plane.api.request("POST", pods, probe, dryRun="All").status == 500)
    return plane


def test_watch_follows_the_home_cluster_and_its_members(sandbox, full, down, tmp_path):
    down.create_namespace(full)
    sandbox.api.patch(
        f"/api/v1/namespaces/{full}",
        {"metadata": {"annotations": {"gpugate.io/max-resources": "cpu=9"}}},
    )
    remote = down.api.create(build.pod(full, limits={"cpu": 5}))
    members = [("east", down.kubeconfig), ("west", tmp_path / "missing")]
    config = {"clusters": [{"name": name, "kubeconfig": str(file)} for name, file in members]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    viewer = holder_of(sandbox.cluster, "gpugate-view", sandbox.add)
    args = full, f"--config={tmp_path / 'config.json'}", as_(viewer)

    def used(report):
        (note,) = report["notes"] or [""]
        assert note.startswith("usage leaves out cluster west: ")
        return [cap["used"] for cap in report["queues"][0]["caps"]]

    assert used(ask("queues", *args)) == [3, 5]
    with watching(sandbox.cluster, *args) as last:
        eventually(lambda: used(last()) == [3, 5])
        kubelet.finish(sandbox.api, build.pod(full, "first"))
        eventually(lambda: used(last()) == [2, 5])
        down.api.delete(remote)
        eventually(lambda: used(last()) == [2, 0])


def test_watch_does_not_drop_a_member_whose_watch_starts_slowly(sandbox, down, tmp_path):
    config = tmp_path / "config.json"
    member = {"name": "east", "kubeconfig": str(down.kubeconfig)}
    config.write_text(json.dumps({"clusters": [member]}))
    origin, notes = Origin(str(sandbox.cluster.kubeconfig), config_file=str(config)), []

    async def two_frames(api):
        def draw(view):
            notes.append(view.notes)
            if len(notes) == 1:
                down.apiserver.send(signal.SIGSTOP)
                asyncio.get_running_loop().call_later(2, down.apiserver.send, signal.SIGCONT)
            else:
                following.cancel()

        following = asyncio.create_task(follow.follow(origin, api, draw))
        await asyncio.wait([following])

    try:
        origin.with_api(two_frames)
    finally:
        down.apiserver.send(signal.SIGCONT)
    assert notes == [[], []]


def test_doctor_finds_what_is_wrong_in_a_running_cluster(sandbox, full):
    admin = as_(sandbox.cluster)
    eventually(lambda: set(statuses(ask("doctor", admin)).values()) == {"ok"})

    sandbox.add(build.node("sliced-unseen", "t4", capacity={build.GPU: 16}))
    hard = {"hard": {"requests.nvidia.com/gpu": "5"}}
    sandbox.add(build.resource("v1", "ResourceQuota", "q", namespace=full, spec=hard))
    message = "Allocate failed: maximum request size for shared resources is 1; found 3"
    failed = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    sandbox.api.patch(f"{path_of(build.pod(full, 'first'))}/status", {"status": failed})
    found = {f["check"]: f for f in ask("doctor", admin)["findings"] if f["status"] != "ok"}
    assert found.keys() == {"labels", "quotas", "replicas"}
    assert "sliced-unseen" in found["labels"]["message"]
    assert f"{full}/q" in found["quotas"]["message"]
    assert f"{full}/first" in found["replicas"]["message"]


def findings(check, identity, status=0):
    return [f for f in ask("doctor", identity, status=status)["findings"] if f["check"] == check]


def test_doctor_finds_a_pod_that_holds_a_cap_without_a_node(sandbox, monkeypatch):
    sandbox.add(build.node("inspected", "h100"))
    sandbox.running(sandbox.api.create(build.pod(sandbox.namespace(), gpus=8)))
    namespace = sandbox.namespace(CAP)
    late = sandbox.api.create(build.pod(namespace, "late", gpus=1))
    viewer = as_(holder_of(sandbox.cluster, "gpugate-view", sandbox.add))
    events = f"/api/v1/namespaces/{namespace}/events"
    eventually(lambda: sandbox.api.items(events, fieldSelector="reason=FailedScheduling"))
    assert [each["status"] for each in findings("unbound", viewer)] == ["ok"]
    origin = Origin(kubeconfig=str(sandbox.cluster.kubeconfig))
    assert late["metadata"]["uid"] in origin.with_api(unbound.first_refusals)
    monkeypatch.setattr(unbound, "LONG_SECONDS", 0)
    (found,) = findings("unbound", viewer)
    assert (found["status"], found["message"].split()[-1]) == ("warn", f"{namespace}/late")


def test_doctor_reads_the_plugins_of_volcanos_scheduler(down):
    crds.install(down.api, crds.VOLCANO_QUEUE)
    limits = {"volcano.sh/nodegroup-resource-limits": '{"g1": {"nvidia.com/gpu": "2"}}'}
    made = [down.api.create(crds.VOLCANO_QUEUE("limited", annotations=limits))]
    viewer = as_(holder_of(down, "gpugate-view", down.api.create))

    def said():
        (found,) = findings("volcano", viewer, status=1)
        return f"{found['status']}: {found['message']}"

    assert said().startswith("skipped: cannot find Volcano's scheduler")
    down.create_namespace("volcano-system")
    name, key = "volcano-scheduler-configmap", "volcano-scheduler.conf"
    stock = {key: "tiers: [{plugins: [{name: predicates}]}]"}
    conf = build.resource("v1", "ConfigMap", name, namespace="volcano-system", data=stock)
    scheduler = build.deployment(
        "volcano-system",
        "volcano-scheduler",
        containers=[build.container(args=[f"--scheduler-conf=/volcano.scheduler/{key}"])],
        volumes=[{"name": "conf", "configMap": {"name": name}}],
    )
    scheduler["metadata"]["labels"] = {"app": "volcano-scheduler"}
    made += map(down.api.create, (conf, scheduler))
    assert said().startswith("warn: nobody holds the node-group limits of Volcano/limited")
    ours = (shipped.MANIFESTS / "scheduler" / "volcano.yaml").read_text()
    down.api.patch(path_of(conf), {"data": {key: ours}})
    assert said().startswith("ok: Volcano's scheduler has the plugins")
    for each in made:
        down.api.delete(each)


def test_doctor_fails_with_the_webhook_down(down):
    config = "/api/v1/namespaces/gpugate-system/configmaps/gpugate-config"
    good = down.api.get(config)["data"]
    down.api.patch(config, {"data": {"config.yaml": "mdoe: Hami"}})
    down.create_namespace("broken", annotations={"gpugate.io/max-gpus": "many"})
    try:
        report = ask("doctor", as_(down), status=1)
        assert "mdoe" in ask("queues", as_(down))["notes"][0]
        assert "6 failures" in run("doctor", as_(down), status=1)
    finally:
        down.api.patch(config, {"data": good})
    failed = {f["check"]: f for f in report["findings"] if f["status"] == "fail"}
    want = {"webhook", "connection", "releaser", "configuration", "certificates", "queues"}
    assert (failed.keys(), report["healthy"]) == (want, False)
    assert "mdoe" in failed["configuration"]["message"]
    assert all(finding["remedy"] for finding in failed.values())


def gates(plane, pod):
    return [gate["name"] for gate in plane.api.get(pod)["spec"].get("schedulingGates", [])]


def outcomes(report):
    return {pod["name"]: pod["outcome"] for pod in report["pods"]}


def test_ungate_works_with_the_webhook_down_for_those_who_may_lift(down):
    pods = {}
    for namespace, names in ("one", "abc"), ("two", "d"):
        down.create_namespace(namespace)
        for name in names:
            both = [GATE, {"name": "example.com/other"}] if name == "b" else [GATE]
            pods[name] = down.api.create(build.pod(namespace, name, schedulingGates=both))
    assert codes(ask("why", "one/a", as_(down))) == ["no_releaser"]

    tenant = as_(tenant_of(down, "one"))
    assert "verb lift on gates.gpugate.io" in run("ungate", "a", "-n", "one", tenant, status=1)
    assert "nothing was changed" in run("ungate", "-A", "--uninstall", tenant, status=2)
    lifter = as_(holder_of(down, "gpugate-ungate", down.api.create))
    assert "cannot delete" in run("ungate", "-A", "--uninstall", lifter, status=2)
    assert "no pod 'typo'" in run("ungate", "a", "typo", "-n", "one", lifter, status=2)
    assert outcomes(ask("ungate", "-A", "--dry-run", lifter)) == dict.fromkeys("abcd", "would_lift")
    assert all(build.GATE in gates(down, pod) for pod in pods.values())

    assert outcomes(ask("ungate", "pod/a", "-n", "one", lifter)) == {"a": "lifted"}
    assert outcomes(ask("ungate", "a", "-n", "one", lifter)) == {"a": "not_gated"}
    assert outcomes(ask("ungate", "-n", "one", lifter)) == {"b": "lifted", "c": "lifted"}
    left = {name: gates(down, pod) for name, pod in pods.items()}
    assert left == {"a": [], "b": ["example.com/other"], "c": [], "d": [build.GATE]}

    assert len(ask("ungate", "-A", "--uninstall", "--dry-run", as_(down))["configurations"]) == 2
    assert all(map(down.api.find, CONFIGURATIONS))
    try:
        assert outcomes(ask("ungate", "-A", "--uninstall", as_(down))) == {"d": "lifted"}
        assert (gates(down, pods["d"]), list(map(down.api.find, CONFIGURATIONS))) == (
            [],
            [None] * 2,
        )
        assert statuses(ask("doctor", as_(down), status=1))["admission"] == "fail"
    finally:
        down.kubectl("apply", "-k", shipped.MANIFESTS)
