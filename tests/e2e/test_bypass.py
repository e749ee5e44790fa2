"""Ways around a cap that are closed, and the writes that must pass whatever happens."""

import pytest

from gpugate.demo.api import ApiError, path_of
from tests.e2e import build
from tests.e2e.command import gpugate
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually

FINALIZER = "example.com/keep"


@pytest.fixture
def team(sandbox):
    sandbox.add(build.node("h100", "h100"))
    return Team.new(sandbox, max_gpus=1, max_resources="cpu=4", when_full="wait")


def metadata(**fields):
    return {"metadata": fields}


def test_node_name_is_refused_with_the_affinity_to_use(sandbox, team):
    assert "matchFields" in team.is_told("bypass", nodeName="h100")
    assert Team.new(sandbox).answer(nodeName="h100") == "admitted"
    field = {"key": "metadata.name", "operator": "In", "values": ["h100"]}
    required = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    team.submit("a", affinity=affinity)
    assert team.runs("a") == {"a": "h100"}


def test_a_forged_record_does_not_move_the_charge(sandbox, team):
    other = Team.new(sandbox, namespaces="*")
    team.submit("a", annotations=settings(charged_to=f"Namespace/{other.name}"))
    charged_to = team.get("a")["metadata"]["annotations"]["gpugate.io/charged-to"]
    assert charged_to == f"Namespace/{team.name}"


UPDATES = {
    "our queue label": metadata(labels=settings(queue="default")),
    "KAI's queue label": metadata(labels={"kai.scheduler/queue": "other"}),
    "Volcano's queue": metadata(annotations={"scheduling.volcano.sh/queue-name": "other"}),
    "the record removed": metadata(annotations={"gpugate.io/charged-to": None}),
    "a fraction": metadata(annotations={"gpu-fraction": "0.1"}),
    "a type": metadata(annotations=settings(gpu_type="L4")),
}


@pytest.mark.parametrize("subresource", ["", "/status"])
def test_an_update_cannot_change_the_demand_or_the_queue(team, subresource):
    team.submit("a", "b")
    team.runs("a")
    for name in "a", "b":
        path = path_of(team.pod(name)) + subresource
        for patch in UPDATES.values():
            with pytest.raises(ApiError, match="bypass"):
                team.api.patch(path, patch)
        team.api.patch(path, metadata(labels={"mine": "x"}, annotations={"note": "x"}))


def test_a_resize_is_held_to_the_cap(sandbox, team):
    def resize(cpu: int) -> None:
        paths = (f"/spec/containers/0/resources/{side}/cpu" for side in ("limits", "requests"))
        patch = [{"op": "replace", "path": path, "value": str(cpu)} for path in paths]
        team.api.patch(f"{path_of(team.pod('a'))}/resize", patch)

    team.submit("a", "b", gpus=None, limits={"cpu": 1})
    team.runs("a", "b")
    # A kubelet shows that it can resize by reporting a container's resources.
    sandbox.running(team.pod("a"))
    report = {"op": "add", "path": "/status/containerStatuses/0/resources", "value": {}}
    team.api.patch(f"{path_of(team.pod('a'))}/status", [report])
    with pytest.raises(ApiError, match="bypass: the resize adds 3"):
        resize(4)
    resize(3)
    team.submit("c", gpus=None, limits={"cpu": 1})
    team.event("c", "QueueFull", "cpu")
    resize(2)
    team.runs("a", "b", "c")


def test_a_daemon_set_is_charged_but_never_held(team):
    daemons = build.deployment(team.name, "agent", limits={"cpu": 5}) | {"kind": "DaemonSet"}
    del daemons["spec"]["replicas"]
    team.api.create(daemons)
    eventually(lambda: list(team.placed().values()) == ["h100"])
    team.submit("a", gpus=None, limits={"cpu": 1})
    team.event("a", "QueueFull", "uses 5")


def test_a_mirror_pod_is_never_changed_or_refused(team):
    mirror = {"kubernetes.io/config.mirror": "hash"}
    team.submit("static", gpus=2, nodeName="h100", annotations=mirror)
    assert team.get("static")["metadata"]["annotations"] == mirror
    team.submit("a")
    team.event("a", "QueueFull", "uses 2")


def test_visible_devices_in_a_pod_without_a_gpu_goes_by_the_configuration(sandbox, team):
    def containers(value: str) -> list:
        return [build.container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}])]

    assert team.answer(containers=containers("all")) == "admitted"
    sandbox.set_config({"visibleDevices": "reject"})
    team.is_told("bypass", containers=containers("all"))
    assert team.answer(containers=containers("void")) == "admitted"


def test_the_administrator_of_a_namespace_can_neither_raise_its_cap_nor_lift_a_gate(sandbox, team):
    team.api.create(build.role_binding(team.name, "tenant", "cluster-admin"))
    identity = sandbox.cluster.user("tenant")
    tenant = Team(identity.api, team.name)
    tenant.is_told("admitted")
    tenant.submit("a", "b")
    team.runs("a")
    for change in {"max_gpus": 8}, {"enforcement": "warn"}:
        with pytest.raises(ApiError, match=r"update on queues\.gpugate\.io"):
            tenant.annotate(**change)
    with pytest.raises(ApiError, match=r"lift on gates\.gpugate\.io"):
        tenant.api.patch(team.pod("b"), {"spec": {"schedulingGates": None}})
    binding = build.resource("v1", "Binding", "b", target={"kind": "Node", "name": "h100"})
    with pytest.raises(ApiError, match="schedulingGates"):
        tenant.api.request("POST", f"{path_of(team.pod('b'))}/binding", binding).checked()
    ungate = gpugate(
        sandbox.cluster, "ungate", "-n", team.name, "b", kubeconfig=identity.kubeconfig
    )
    assert ungate.returncode != 0
    assert "gates.gpugate.io" in ungate.stdout + ungate.stderr
    team.runs("a")


def test_with_the_webhook_down_pods_can_end_and_ungate_works(make_cluster):
    cluster = make_cluster(controllers=False, webhook_flags=["--drain-seconds=0"])
    cluster.api.create(build.node("h100", "h100"))
    cluster.create_namespace("team", annotations=settings(max_gpus=1, when_full="wait"))
    team = Team(cluster.api, "team")
    team.is_told("exceeds_cap", gpus=2)
    team.submit("a", "b", "c", "d")
    team.runs("a")
    cluster.replicas[0].stop()
    with pytest.raises(ApiError, match="failed calling webhook"):
        team.answer()

    team.finish("a")
    for name in "a", "b":
        team.api.patch(team.pod(name), metadata(finalizers=[FINALIZER]))
        team.api.delete(team.pod(name))
        team.api.patch(team.pod(name), metadata(finalizers=None))
        eventually(lambda name=name: team.api.find(team.pod(name)) is None)

    done = gpugate(cluster, "ungate", "-n", "team", "c", "d")
    assert done.returncode == 0, done.stderr
    team.runs("c", "d")

    cluster.replicas[0].restart()
    team.is_told("admitted")
    team.submit("e")
    team.event("e", "QueueFull", "uses 2 of max-gpus 1")
