"""The judgements of `gpugate doctor`. tests/e2e/test_inspection.py runs it on real clusters."""

import time
from datetime import datetime

import msgspec
import pytest

from certs.issue import issue
from gpugate.demo import shipped
from gpugate.inspection.doctor import certificates, eviction, hardware, tenants, unbound, volcano
from gpugate.inspection.doctor import dra as dra_checks
from gpugate.options import Origin
from tests.e2e import build, crds
from tests.gpugate.inspection.snapshots import (
    IN_BATCH,
    files,
    gated,
    pod,
    queue,
    running,
    stored_tree,
)
from tests.webhook.policy import dra
from webhook.cache.sources import ResourceQuota
from webhook.clock import timestamp
from webhook.errors import InputError
from webhook.policy.model.objects import Node
from webhook.policy.nodes.flavors import flavor_of

DAY = 86400
OURS, OTHER = issue(["a"], 365 * DAY), issue(["a"], 365 * DAY)


def state(folder, objects, config=None):
    cluster, settings = (flag.partition("=")[2] for flag in files(folder, objects, config))
    return Origin(snapshots=(cluster,), config_file=settings).read_files().state


def assert_is(finding, status, words):
    assert (finding.status, bool(finding.remedy)) == (status, status != "ok")
    assert words in finding.message


BUNDLES = {
    "valid": (OURS.ca, [OURS.leaf], 0, "ok", "valid for 364d"),
    "in a rotation": (OTHER.ca + OURS.ca, [OURS.leaf], 0, "ok", "valid for"),
    "the Secret is not read": (OURS.ca, [], 0, "ok", "was not read"),
    "empty": (b"", [], 0, "fail", "caBundle is empty"),
    "not PEM": (b"x", [], 0, "fail", "no valid PEM"),
    "another CA": (OTHER.ca, [OURS.leaf], 0, "fail", "no CA that signed"),
    "renewal is overdue": (OURS.ca, [OURS.leaf], 350, "warn", "expires in 14d"),
    "expired": (OURS.ca, [], 370, "fail", "expired 5d ago"),
}


@pytest.mark.parametrize(
    ("bundle", "chain", "days", "status", "words"), BUNDLES.values(), ids=BUNDLES.keys()
)
def test_certificates(bundle, chain, days, status, words):
    now = time.time() + days * DAY
    assert_is(certificates.bundle_finding("caBundle", bundle, chain, now), status, words)


NODES = {
    **{f"a sound {kind} node": (build.node("n", kind), []) for kind in build.KINDS},
    "sliced behind the labeler's back": (
        build.node("n", "t4", capacity={build.GPU: 16}),
        ["nvidia.com/gpu.count x replicas is 4 x 1, but capacity has 16 nvidia.com/gpu"],
    ),
    "no device plugin": (
        build.node("n", "t4", capacity={build.GPU: 0}),
        ["the labels show GPUs, but capacity has no nvidia.com/gpu"],
    ),
    "no labeler": (
        build.node("n", capacity={build.GPU: 4}),
        ["nvidia.com/gpu has no product label, so its type is unknown"],
    ),
    "a lost GPU": (
        build.node("n", "t4", labels={"gpugate.io/gpu.lost": "1", "nvidia.com/gpu.count": "3"}),
        ["a GPU does not answer"],
    ),
    "mixed MIG with a whole card left": (
        build.node("n", "a100-mig", labels={"nvidia.com/gpu.count": "3"}, capacity={build.GPU: 1}),
        [],
    ),
}


@pytest.mark.parametrize(("node", "want"), NODES.values(), ids=NODES.keys())
def test_labels_against_capacity(node, want):
    typed = msgspec.convert(node, Node)
    assert [problem for problem, _ in hardware.label_faults(typed, flavor_of(typed))] == want


T4 = build.node("n", "t4")
REGISTER = {"hami.io/node-nvidia-register": '[{"type": "NVIDIA A10", "devmem": 24576}]'}
HAMI = build.node("n", annotations=REGISTER, capacity={build.GPU: 10})
MODES = {
    "sliced nodes": ("DevicePlugin", build.node("n", "t4-sliced"), False, "ok", "fits"),
    "nothing is shared": ("DevicePlugin", T4, False, "ok", "gets a whole GPU"),
    "HAMi runs unused": ("DevicePlugin", HAMI, False, "warn", "HAMi's device plugin runs"),
    "HAMi": ("Hami", HAMI, False, "ok", "fits"),
    "no HAMi": ("Hami", T4, False, "fail", "no node has the annotation"),
    "no HAMi, at zero nodes": ("Hami", build.node("n"), False, "warn", "no node has"),
    "KAI": ("HamiCore", T4, True, "ok", "fits"),
    "no KAI": ("NonMemoryEnforced", T4, False, "fail", "KAI is not installed"),
    "no fractioning": ("NvFractions", T4, True, "warn", "ready for fractions"),
    "no Volcano": ("VolcanoVgpu", T4, False, "fail", "Volcano is not installed"),
    "Volcano without vGPU": ("VolcanoVgpu", T4, True, "fail", "node-vgpu-register"),
}


@pytest.mark.parametrize(
    ("mode", "node", "crd", "status", "words"), MODES.values(), ids=MODES.keys()
)
def test_mode_against_what_is_installed(tmp_path, mode, node, crd, status, words):
    assert_is(
        hardware.mode_finding(state(tmp_path, [node], {"mode": mode}), crd, crd), status, words
    )


CLASS = build.resource("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia")
NRI = crds.CLUSTER_POLICY("p", spec={"cdi": {"enabled": True, "nriPluginEnabled": True}})
RUNTIMES = {
    "auto finds the class": ("auto", [CLASS], "ok", "NRI is off; fractional pods get the Runtime"),
    "auto with NRI": (
        "auto",
        [CLASS, NRI],
        "ok",
        "CDI is on and NRI is on; fractional pods get no",
    ),
    "forced with NRI": ("nvidia", [CLASS, NRI], "warn", "yet fractional pods get"),
    "a class that is missing": ("nvidia", [], "fail", "no such RuntimeClass"),
}


@pytest.mark.parametrize(("name", "objects", "status", "words"), RUNTIMES.values(), ids=RUNTIMES)
def test_cdi_and_nri(tmp_path, name, objects, status, words):
    found = hardware.runtime_finding(state(tmp_path, [T4, *objects], {"runtimeClassName": name}))
    assert_is(found, status, words)


GPUS, CPU = {"max_gpus": 8}, {"max_resources": "cpu=8"}
QUOTAS = {
    "on GPUs": (GPUS, {"requests.nvidia.com/gpu": "8"}, {}, ["requests.nvidia.com/gpu to 8"]),
    "on what the cap counts": (CPU, {"requests.cpu": "8"}, {}, ["requests.cpu to 8"]),
    "on something else": (GPUS, {"cpu": "8", "secrets": "1"}, {"secrets": "1"}, []),
    "on pods, used up": (GPUS, {"count/pods": "9"}, {"count/pods": "9"}, ["count/pods to 9"]),
    "with no cap that waits": ({}, {"pods": "1"}, {"pods": "1"}, []),
}


@pytest.mark.parametrize(("caps", "hard", "used", "want"), QUOTAS.values(), ids=QUOTAS.keys())
def test_a_quota_that_defeats_waiting(tmp_path, caps, hard, used, want):
    quota = msgspec.convert({"spec": {"hard": hard}, "status": {"used": used}}, ResourceQuota)
    waiting = state(tmp_path, [queue("a", **caps)]).queues.namespace("a").caps
    assert tenants.blocking_limits(quota, list(waiting)) == want


POOL = queue("pool", max_gpus=8, namespaces="a, lab-*")
BATCH = crds.VOLCANO_QUEUE("batch", annotations=POOL["metadata"]["annotations"])
GONE = stored_tree(("Volcano", "batch", "also-gone"))
QUEUES = {
    "a deleted queue with a waiting pod": ([GONE, gated("p", **IN_BATCH)], "still holds a/p"),
    "one whose pods all run": ([GONE, running("p", node="n", **IN_BATCH)], None),
    "a cap on a known type": ([queue("a", max_accelerators="T4=1")], None),
    "a misspelt type": ([queue("a", max_accelerators="T4=1, T44=1")], "nvidia-t44, which no known"),
    "all have joined": ([POOL, queue("a", parent="pool"), queue("lab-1", parent="pool")], None),
    "one has not": (
        [POOL, queue("a", parent="pool"), queue("lab-1"), queue("b")],
        "lists lab-1 in",
    ),
    "none has": ([POOL, queue("a"), queue("lab-1")], "lists a, lab-1 in"),
    "joined by default-queue": ([POOL, queue("a", default_queue="pool")], None),
    "its pods name the queue": ([POOL, queue("a"), pod("p", labels={build.GATE: "pool"})], None),
    "open to all": ([queue("pool", max_gpus=8, namespaces="*"), queue("a")], None),
    "there is no cap to escape": ([queue("pool", namespaces="a"), queue("a")], None),
    "Volcano's queue is for pods to name": ([BATCH, queue("a")], None),
    "unless it is a parent": ([BATCH, queue("a"), queue("lab-1", parent="batch")], "lists a in"),
}


@pytest.mark.parametrize(("objects", "words"), QUEUES.values(), ids=QUEUES)
def test_caps_that_hold_less_than_they_seem_to(tmp_path, objects, words):
    found = list(tenants.queue_faults(state(tmp_path, [T4, *objects])))
    assert len(found) == bool(words), found
    for finding in found:
        assert_is(finding, "warn", words)


@pytest.mark.parametrize(("each", "fails"), [(4, False), (5, True)])
def test_guarantees_that_overdraw_a_cap(tmp_path, each, fails):
    teams = [queue(name, parent="pool", guaranteed=f"gpus={each}") for name in ("a", "lab-1")]
    found = list(tenants.queue_faults(state(tmp_path, [T4, POOL, *teams])))
    assert len(found) == fails, found
    for finding in found:
        assert_is(finding, "fail", 'add up to 10, which is more than max-gpus 8 of queue "pool"')


EVICT = {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
RULES = {
    "the chart's": (EVICT, True),
    "wildcards": ({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, True),
    "pods, not their eviction": (EVICT | {"resources": ["pods"]}, False),
    "another verb": (EVICT | {"verbs": ["get"]}, False),
    "another group": (EVICT | {"apiGroups": ["policy"]}, False),
    "some pods only": (EVICT | {"resourceNames": ["a"]}, False),
    "a URL": ({"nonResourceURLs": ["*"], "verbs": ["*"]}, False),
}


@pytest.mark.parametrize(("rule", "grants"), RULES.values(), ids=RULES)
def test_a_rule_that_grants_eviction(rule, grants):
    assert eviction.Right("create", "", "pods/eviction").is_in(rule) == grants


CREATED = datetime.fromisoformat(pod("p")["metadata"]["creationTimestamp"]).timestamp()
UNBOUND = {
    "for an hour": (pod("p"), 3600, None, 'queue "a" has been held for 60m without a node, by a/p'),
    "for a minute": (pod("p"), 60, None, None),
    "it was at the gate for most of that": (pod("p"), 3600, 3540, None),
    "it left the gate long ago": (pod("p"), 3600, 1800, "for 30m"),
    "still at the gate": (gated("p"), 3600, None, None),
    "bound": (running("p", node="n"), 3600, None, None),
    "under no cap": (pod("p", namespace="b"), 3600, None, None),
    "adds to none": (pod("p", None), 3600, None, None),
}


@pytest.mark.parametrize(("held", "age", "refused", "words"), UNBOUND.values(), ids=UNBOUND)
def test_a_pod_that_holds_a_cap_without_a_node(tmp_path, held, age, refused, words):
    known = state(tmp_path, [T4, queue("a", max_gpus=4), held])
    events = {"a/p": timestamp(CREATED + refused)} if refused else {}
    found = unbound.findings(known, events, CREATED + age)
    assert len(found) == bool(words), found
    for finding in found:
        assert_is(finding, "warn", words)


SHIPPED = (shipped.MANIFESTS / "scheduler" / "volcano.yaml").read_text()
STOCK = "tiers: [{plugins: [{name: predicates}]}]"
OFF = "tiers: [{plugins: [{name: nodegroup, enablePredicate: false}, {name: deviceshare}]}]"
VOLCANO = {
    "the shipped file": (SHIPPED, "vc-scheduler:v1.16.0", []),
    "a port is no release": (SHIPPED, "mirror:1.5/vc-scheduler:latest", []),
    "too old for limits": (SHIPPED, "vc-scheduler:v1.15.1@sha256:0a", ["1.15 does not read them"]),
    "neither plugin": (STOCK, "vc-scheduler", ["nodegroup plugin is off", "hands out no vGPUs"]),
    "both listed, and off": (OFF, "vc-scheduler", ["plugin is off", "hands out no vGPUs"]),
}


@pytest.mark.parametrize(("conf", "image", "want"), VOLCANO.values(), ids=VOLCANO)
def test_what_is_left_to_volcano(conf, image, want):
    scheduler = volcano.Scheduler(volcano.release_of(image), volcano.read_plugins(conf, "it"))
    found = volcano.faults(scheduler, ["Volcano/q"], vgpus=True)
    assert all(each.message.endswith(words) for each, words in zip(found, want, strict=True))
    assert not list(volcano.faults(scheduler, [], vgpus=False))


def test_the_shipped_nodegroup_plugin_leaves_ungrouped_nodes_usable():
    assert volcano.read_plugins(SHIPPED, "it")["nodegroup"].arguments == {"strict": False}


@pytest.mark.parametrize("conf", ["tiers: [", "tiers: 3", "text", "a: 2026-99-99"])
def test_a_broken_volcano_configuration_is_named(conf):
    with pytest.raises(InputError, match="cannot read ConfigMap x/y"):
        volcano.read_plugins(conf, "ConfigMap x/y")


L4 = dra.cluster("l4")
WRONG_CLASS = dra.CHANNEL_CLASS | {"spec": {"selectors": [{"cel": {"expression": f"{dra.A}.x"}}]}}
DRA = {
    "all is well": (L4, "ok", "1 can share a GPU"),
    "no driver": (dra.CLASSES, "fail", "no node has a ResourceSlice"),
    "no class": (dra.node("l4"), "fail", "no DeviceClass gpu.nvidia.com"),
    "no sharing": (dra.cluster("t4"), "warn", "no device can be shared"),
    "both plugins": ([*dra.CLASSES, build.node("l4", "h100"), L4[-1]], "warn", "beside the DRA"),
    "a class that fails": ([*L4, WRONG_CLASS], "fail", "DeviceClass channel fails"),
}


@pytest.mark.parametrize(("objects", "status", "words"), DRA.values(), ids=DRA)
def test_mode_dra(tmp_path, objects, status, words):
    (finding,) = dra_checks.findings(state(tmp_path, objects, {"mode": "DRA"}))
    assert_is(finding, status, words)
