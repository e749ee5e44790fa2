"""Pods without GPUs skip the webhooks where that is safe, and no label opens a way past a cap."""

import json
from contextlib import contextmanager

import pytest

from gpugate.demo.api import ApiError, path_of
from gpugate.demo.cluster import WEBHOOK_CONFIGURATIONS, Cluster
from tests.e2e import build, neighbour
from tests.e2e.sandbox import dry_run
from tests.e2e.team import Team, settings
from tests.e2e.wait import consistently, eventually

ASKS_FOR, SKIP = "gpugate.io/asks-for", "gpugate.io/skip-cpu-pods"
EVERYTHING = "create-and-status"
UNCHARGED = {"metadata": {"annotations": {"gpugate.io/charged-to": None}}}


@pytest.fixture(scope="module")
def cluster():
    """Its own, since a queue of another test that is open to all would keep every label off."""
    with Cluster(controllers=False) as started:
        started.api.create(build.node("h100", "h100"))
        yield started


@pytest.fixture
def new_team(cluster, request):
    def make(label=EVERYTHING, suffix="", **caps):
        name = request.node.originalname.replace("_", "-")[5:50].strip("-") + suffix
        cluster.create_namespace(name, annotations=settings(**caps))
        team = Team(cluster.api, name)
        eventually(lambda: label_of(team) == label)
        # The API server's own cache of namespaces lags a little too.
        eventually(lambda: bool(calls_for(cluster, build.pod(name))) == (label is None))
        return team

    return make


def namespace(team):
    return f"/api/v1/namespaces/{team.name}"


def label_of(team):
    return team.api.get(namespace(team))["metadata"]["labels"].get(SKIP)


def labels(**given):
    return {"metadata": {"labels": settings(**given)}}


def calls_for(cluster, pod):
    (replica,), name = cluster.replicas, "gpugate_review_duration_seconds_count"
    before = replica.metric(name)
    dry_run(cluster.api, pod)
    return replica.metric(name) - before


@contextmanager
def mutate_unreachable(cluster):
    """As when one of two replicas has just died, and only the first call goes to it."""

    def lead_to(path):
        steps = [f"/webhooks/{index}/clientConfig/service/path" for index in (0, 1)]
        patch = [{"op": "replace", "path": step, "value": path} for step in steps]
        cluster.api.patch(WEBHOOK_CONFIGURATIONS[0], patch)
        probe = build.pod("default", gpus=1)
        eventually(lambda: (ASKS_FOR in str(dry_run(cluster.api, probe).body)) == (path != "/no"))

    lead_to("/no")
    try:
        yield
    finally:
        lead_to("/mutate")


def test_only_a_pod_with_a_gpu_or_a_slip_reaches_us_under_a_gpu_cap(cluster, new_team):
    team = new_team(max_gpus=1)
    assert calls_for(cluster, build.pod(team.name, limits={"cpu": 1})) == 0
    assert calls_for(cluster, build.pod(team.name, gpus=1)) == 2
    (warning,) = dry_run(team.api, build.pod(team.name, annotations={"gpu_fraction": "1"})).warnings
    assert "Did you mean gpu-fraction?" in warning
    team.is_told("queue_not_found", gpus=None, labels=settings(queue="none"))
    team.is_told("invalid_request", gpus=None, labels=settings(gang="no-size"))


def test_a_cap_on_cpus_takes_the_label_off_down_the_tree(new_team):
    parent = new_team(suffix="-top", namespaces="a-cap-on-cpus-*")
    child = new_team(parent=parent.name)
    parent.annotate(max_resources="cpu=1")
    child.is_told("exceeds_cap", gpus=None, limits={"cpu": 2})
    assert (label_of(parent), label_of(child)) == (None, None)
    parent.api.patch(
        namespace(parent), {"metadata": {"annotations": {"gpugate.io/max-resources": None}}}
    )
    eventually(lambda: label_of(child) == EVERYTHING)


def test_a_tenant_may_remove_the_namespaces_label_but_not_set_it(cluster, new_team):
    capped, free = new_team(None, max_resources="cpu=1"), new_team(suffix="-free")
    tenant = cluster.user("owner").api
    for team in capped, free:
        team.api.create(build.role_binding(team.name, "owner", "cluster-admin"))
    for subresource in "", "/status":
        path = namespace(capped) + subresource
        eventually(
            lambda path=path: tenant.patch(path, {"metadata": {"labels": {"a": "b"}}}), outage=True
        )
        with pytest.raises(ApiError, match="Leave it out"):
            tenant.patch(path, labels(skip_cpu_pods=EVERYTHING))
    replaced = build.resource("v1", "Namespace", free.name)
    written = eventually(
        lambda: tenant.request("PUT", namespace(free), replaced).checked(), outage=True
    )
    assert SKIP not in written["metadata"]["labels"]
    eventually(lambda: label_of(free) == EVERYTHING)
    # One that an administrator restores from a backup is taken off again.
    cluster.api.patch(namespace(capped), labels(skip_cpu_pods=EVERYTHING))
    eventually(lambda: label_of(capped) is None)


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}},
        {"annotations": {"note": "x"}},
        {"finalizers": ["example.com/keep"]},
    ],
    ids=lambda each: next(iter(each)),
)
def test_the_webhook_may_change_nothing_else_on_a_namespace(cluster, metadata):
    with pytest.raises(ApiError, match="may change only"):
        cluster.webhook_account.api.patch("/api/v1/namespaces/default", {"metadata": metadata})


@pytest.mark.parametrize("forged", ["gpu", "other", "x"])
def test_a_forged_label_on_a_pod_gains_nothing(new_team, forged):
    caps = {"max_gpus": 0, "max_resources": "cpu=1", "when_full": "wait"}
    team = new_team(None, f"-{forged}", **caps)
    team.is_told("exceeds_cap", labels={ASKS_FOR: forged})
    team.submit("a", "b", gpus=None, limits={"cpu": 1}, labels={ASKS_FOR: forged})
    team.event("b", "QueueFull", "cpu")


def test_a_pods_label_cannot_be_taken_off(new_team):
    team = new_team(max_gpus=1)
    team.submit("a")
    for subresource in "", "/status":
        path = path_of(team.pod("a")) + subresource
        for patch in {"metadata": {"labels": None}}, labels(asks_for="other"), UNCHARGED:
            with pytest.raises(ApiError, match="bypass"):
                team.api.patch(path, patch)


def test_a_gpu_that_a_later_webhook_adds_is_caught(cluster, new_team):
    capped, free, shared = new_team(max_gpus=1), new_team(suffix="-a"), new_team(suffix="-b")
    rules = {
        capped: neighbour.add_a_gpu,
        free: neighbour.add_a_gpu,
        shared: neighbour.add_a_fraction,
    }
    with neighbour.serving(cluster) as configuration:
        for team, rule in rules.items():
            cluster.api.create(configuration("Mutating", f"zz-{team.name}", team.name, [rule]))
        capped.is_told("lacks the scheduling gate", gpus=None, annotations={"profile": "1"})
        free.is_told("no_node_fits", gpus=None, annotations={"profile": "64"})
        assert free.answer(gpus=None, annotations={"profile": "1"}) == "admitted"
        warnings = eventually(lambda: dry_run(cluster.api, build.pod(shared.name)).warnings)
        assert "was not converted" in str(warnings)


def test_a_gpu_pod_is_not_admitted_unconverted_when_only_mutate_fails(cluster, new_team):
    team, capped = new_team(), new_team(suffix="-capped", max_gpus=1)
    with mutate_unreachable(cluster):
        for pod in (
            capped.pod("a"),
            capped.pod("b", gpus=None, resourceClaims=[{"name": "a", "resourceClaimName": "a"}]),
            team.pod("c", gpus=None, annotations={"gpu-fraction": "0.5"}),
            team.pod("d", annotations=settings(gpu_type="H100")),
        ):
            with pytest.raises(ApiError, match=r"bypass: .* did not answer") as refused:
                cluster.api.create(pod)
            assert refused.value.status == 500
        assert team.answer() == "admitted"
        assert team.answer(gpus=None, annotations={"gpu_fraction": "0.5"}) == "admitted"


def test_a_gpu_pod_without_the_label_keeps_its_namespaces_statuses_guarded(cluster, new_team):
    team = new_team()
    with mutate_unreachable(cluster):
        team.submit("old")
    eventually(lambda: label_of(team) == "create")
    consistently(lambda: label_of(team) == "create")
    with pytest.raises(ApiError, match="bypass"):
        team.api.patch(f"{path_of(team.pod('old'))}/status", labels(queue="default"))
    team.finish("old")
    eventually(lambda: label_of(team) == EVERYTHING)


def test_nothing_differs_from_what_was_applied(cluster, new_team, tmp_path):
    team, file = new_team(), tmp_path / "applied.yaml"
    pod = build.pod(team.name, "a", gpus=1, labels={"app": "a"})
    own = build.resource("v1", "Namespace", team.name) | {
        "metadata": {"name": team.name, "labels": {"a": "b"}}
    }
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [own, pod]}))
    cluster.kubectl("apply", "-f", file)
    assert team.get("a")["metadata"]["labels"] == {"app": "a", ASKS_FOR: "gpu"}
    eventually(lambda: team.get("a")["status"]["phase"] == "Running")
    before = team.get("a"), team.api.get(namespace(team))
    cluster.kubectl("apply", "-f", file)
    assert (team.get("a"), team.api.get(namespace(team))) == before
    assert label_of(team) == EVERYTHING
