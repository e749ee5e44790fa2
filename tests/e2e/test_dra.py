"""Claims against the real scheduler and claim controller, in mode DRA."""

import json
import random

import pytest

from gpugate.demo.api import collection_path
from gpugate.demo.cluster import Cluster
from tests.e2e import build, claims
from tests.e2e.command import gpugate
from tests.e2e.sandbox import dry_run
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually
from tests.webhook.policy import dra
from tests.webhook.policy.dra import GPU_CLASS, H100, MIG_CLASS, T4, A, C, ask

SELECTORS = (
    H100,
    T4,
    f"{A}.productName.lowerAscii().matches('a100|l4')",
    f"{A}.?profile.orValue('') == '3g.20gb'",
    f"has({A}.profile) && {A}.profile.split('.')[0] == '1g'",
    f"{C}.memory.compareTo(quantity('16Gi')) >= 0",
    f"{C}.memory.isLessThan(quantity('20G'))",
    f"{C}.memory.isGreaterThan(quantity('80Gi'))",
    f"{A}.cudaComputeCapability.isGreaterThan(semver('8.0.0'))",
    f"cel.bind(gpu, {A}, gpu.driverVersion.major() < 560)",
    f"{A}.uuid.startsWith('GPU-')",
    f"{A}.index == 0",
    f"{A}.cudaComputeCapability == '9.0.0'",
    dra.SHAREABLE,
)
# The scheduler breaks ties by chance. With these, each type's cap has something to recount.
ONE_OF_EACH = [ask(H100)], [ask(of=MIG_CLASS)], [dra.THIRD]
SETS = 43


@pytest.fixture(scope="module")
def cluster():
    with Cluster(config={"mode": "DRA", "rememberNodesFor": "0s"}) as made:
        for each in dra.CLASSES:
            made.api.create(each)
        yield made


@pytest.fixture
def sets_of_nodes(cluster):
    api = cluster.api
    for number in range(SETS):
        for kind in dra.MACHINES:
            claims.add_node(api, kind, f"{kind}-{number}", set=str(number))
    yield
    api.delete("/api/v1/namespaces/generated/pods")
    api.delete("/api/v1/nodes")
    api.delete(f"/apis/{dra.VERSION}/resourceslices")


def generated_request(chance):
    selectors = chance.sample(SELECTORS, chance.choice([0, 1, 1, 1, 2]))
    of = chance.choice([GPU_CLASS, GPU_CLASS, MIG_CLASS])
    if chance.random() < 0.3:
        # One at a time: kube-scheduler 1.34.3 can crash on a count of shared devices.
        return ask(*selectors, of=of, memory=chance.choice(["1Gi", "8G", "22Gi", "30Gi"]))
    return ask(*selectors, of=of, count=chance.choice([1, 1, 2, 3, 5, 8, "All"]))


def generated_claim(chance):
    def request():
        alternatives = [generated_request(chance) for _ in range(2)]
        return alternatives if chance.random() < 0.2 else alternatives[0]

    return [request() for _ in range(chance.choice([1, 1, 1, 2]))]


@pytest.mark.usefixtures("sets_of_nodes")
def test_none_that_the_scheduler_allocates_is_refused_and_the_charge_equals_a_recount(cluster):
    """Each claim has a node of each kind to itself. Warn mode lets the refused ones be tried."""
    api, (replica,), chance = cluster.api, cluster.replicas, random.Random(1)
    caps = settings(max_gpus=999, max_accelerators="H100=999, A100=999, L4=999", enforcement="warn")
    cluster.create_namespace("generated", annotations=caps)
    pods = {}
    generated = [generated_claim(chance) for _ in range(SETS - len(ONE_OF_EACH))]
    for number, requests in enumerate([*generated, *ONE_OF_EACH]):
        name = f"c{number}"
        api.create(dra.template(name, *requests, ns="generated"))
        fields = {"resourceClaims": dra.using(name), "nodeSelector": {"set": str(number)}}
        pods[name] = build.pod("generated", name, **fields)
    eventually(lambda: "does not exist" not in str(dry_run(api, pods[name]).warnings))
    told = {
        n: " ".join(api.request("POST", collection_path(p), p).warnings) for n, p in pods.items()
    }

    def decided():
        found = {
            pod["metadata"]["name"]: pod for pod in api.items("/api/v1/namespaces/generated/pods")
        }
        assert all(pod["status"].get("conditions") for pod in found.values())
        return found

    pods = eventually(decided)
    bound = {name for name, pod in pods.items() if pod["spec"].get("nodeName")}
    refused = {name for name in pods if "no_node_fits" in told[name]}
    failing = {n for n, pod in pods.items() if "SchedulerError" in str(pod["status"]["conditions"])}
    assert not bound & refused
    assert failing <= {name for name in pods if "fails in the scheduler" in told[name]} | refused
    # The rest are admitted in doubt, or the scheduler has missed their devices.
    assert len(pods.keys() - bound - refused - failing) <= SETS // 10
    assert min(len(bound), len(refused)) > SETS // 5
    assert failing

    for name in pods.keys() - bound:
        api.delete(pods[name])
    results = [each for claim in claims.items(api, "generated") for each in claims.results(claim)]
    for cap, kind in (
        ("max-gpus", ""),
        *((f"max-accelerators nvidia_gpu/nvidia-{k}", k) for k in ("h100", "a100", "l4")),
    ):
        recount = sum(claims.cost(each) for each in results if each["pool"].startswith(kind))
        labels = {"queue": "Namespace/generated", "cap": cap}
        eventually(lambda r=recount, c=labels: replica.metric("gpugate_cap_used", **c) == float(r))
        assert recount


def test_thirds_in_three_styles_share_one_l4_and_their_templates_go_with_them(cluster):
    api = cluster.api
    claims.add_node(api, "l4", "l4")
    claims.add_node(api, "h100", "h100")
    claims.add_queue(cluster, "thirds", **settings(max_gpus=1))
    team = Team(api, "thirds")
    eventually(lambda: "no_node_fits" in team.answer(gpus=5))
    # One at a time: kube-scheduler 1.34.3 can miss the last share of a GPU if all come at once.
    team.submit("decimal", gpus="0.3333")
    team.runs("decimal")
    team.submit("kai", gpus=None, annotations={"gpu-memory": "7678"})
    team.runs("decimal", "kai")
    team.submit("hami", limits={"nvidia.com/gpumem": 7678})
    assert set(team.runs("decimal", "kai", "hami").values()) == {"l4"}
    results = [each for claim in claims.items(api, "thirds") for each in claims.results(claim)]
    assert [(r["device"], r["consumedCapacity"]) for r in results] == 3 * [
        ("gpu-0", {"memory": "7678Mi"})
    ]
    team.is_told("queue_full", gpus="0.1")

    # An old chart, in a namespace with no cap.
    plain = Team(api, "default")
    plain.submit("old-chart", gpus=2)
    assert plain.runs("old-chart") == {"old-chart": "h100"}

    shown = json.loads(gpugate(cluster, "nodes", "-ojson").stdout)["kinds"]
    offers = {kind["nodes"][0]: kind["offers"][0] for kind in shown}
    assert {name: (o["sharing"], o["used"], o["total"]) for name, o in offers.items()} == {
        "l4": ("memory", 1, 1),
        "h100": ("none", 2, 4),
    }
    findings = json.loads(gpugate(cluster, "doctor", "-ojson").stdout)["findings"]
    assert [f["status"] for f in findings if f["check"] in ("dra", "mode", "connection")] == 3 * [
        "ok"
    ]

    api.delete("/api/v1/namespaces/thirds/pods")
    eventually(lambda: not claims.items(api, "thirds", "resourceclaimtemplates"))
    assert claims.items(api, "default", "resourceclaimtemplates")


def test_a_pod_waits_for_a_late_template_and_kubectl_is_told_of_a_failing_selector(cluster):
    api = cluster.api
    claims.add_node(api, "t4", "t4")
    claims.add_queue(cluster, "late", **settings(max_gpus=1))
    team = Team(api, "late")
    team.submit("a", gpus=None, resourceClaims=dra.using("t"))
    team.event("a", "ClaimMissing", '"t" does not exist')
    assert "claim_missing" in gpugate(cluster, "why", "late/a").stdout

    wrong = dra.template("wrong", ask(f"{A}.memory >= 80"), ns="late")
    assert (
        'no such key: "memory"' in cluster.kubectl("apply", "-f-", input=json.dumps(wrong)).stderr
    )
    api.create(dra.template("t", ask(T4), ns="late"))
    assert team.runs("a") == {"a": "t4"}
