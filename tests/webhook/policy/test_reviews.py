"""Reviews as the API server sends them: creates, updates, workloads and queues."""

import copy

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import (
    GATE,
    GPU,
    fraction,
    gpus,
    memory,
    namespace,
    pod,
    running,
    whole,
    workload,
)
from tests.webhook.policy.rig import Case, Cluster, admit, invalid, refuse, table, too_large, unfit

H100, SLICED = whole("h100", 8), b.sliced("t4", 1, 4)
CAPPED = namespace(max_gpus=4, max_resources="cpu=8")
KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


def gates(body):
    return [gate["name"] for gate in body["spec"].get("schedulingGates", ())]


GATED = {
    "under max-gpus": (gpus(), {"max_gpus": 1}, True),
    "a CPU pod beside max-gpus": (pod({"cpu": 1}), {"max_gpus": 1}, False),
    "under max-resources": (pod({"cpu": 1}), {"max_resources": "cpu=1"}, True),
    "asks for none of what is capped": (pod({"memory": "1Gi"}), {"max_resources": "cpu=1"}, False),
    "of a type that has no cap": (gpus(of="H100"), {"max_accelerators": "T4=1"}, False),
    "untyped, and a capped type may yet join": (gpus(), {"max_accelerators": "B200=0"}, True),
    "depth alone": (gpus(), {"depth": 1}, False),
    "a namespace that only warns": (gpus(), {"max_gpus": 1, "enforcement": "warn"}, False),
}


@table(("body", "settings", "gated"), GATED)
def test_a_pod_under_a_cap_is_gated(body, settings, gated):
    answer = Cluster(H100, SLICED, namespace(**settings)).create(body)
    assert (answer.reason, gates(answer.pod)) == ("admit", [GATE] * gated)


def test_a_capped_type_is_excluded_before_any_such_node_exists():
    released = Cluster(H100, namespace(max_accelerators="L4=0")).check(gpus()).pod
    assert Cluster(H100, whole("l4")).lands(released) == {"h100"}


def test_an_admission_counts_for_two_seconds_and_a_dry_run_not_at_all():
    cluster = Cluster(H100, CAPPED)
    sent = ((0, True), (0, False), (1.9, False), (1.9, True), (2.1, False))
    reasons = [cluster.create(gpus(4), now, dryRun=dry).reason for now, dry in sent]
    assert reasons == ["admit", "admit", "queue_full", "queue_full", "admit"]


def test_a_pod_stays_charged_to_its_type_when_the_node_loses_its_labels():
    cluster = Cluster(H100, whole("l4"), namespace(max_accelerators="H100=1"))
    cluster.put(whole("h100", name="other"), running(gpus(), "h100"))
    cluster.put(b.node("h100", capacity={GPU: 8}))
    assert cluster.create(gpus(of="H100")).reason == "queue_full"


def test_only_a_gpu_pod_must_come_with_the_gate():
    cluster = Cluster(H100, CAPPED)
    assert cluster.validate(gpus()).reason == "bypass"
    assert cluster.validate(pod({"cpu": 1})).reason == "admit"


def test_a_mirror_pod_is_neither_changed_nor_refused():
    body = fraction("half", {"kubernetes.io/config.mirror": "x"}, nodeName="h100")
    answer = Cluster(H100, CAPPED).create(body)
    assert (answer.reason, answer.pod) == ("admit", body)


@table(
    ("value", "shows"),
    {v or "empty": (v, v in ("all", "0")) for v in ("all", "0", "void", "none", "")},
)
def test_visible_devices(value, shows):
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}]
    body = pod(initContainers=[b.box("i", env=env)])
    Case([H100], admit(body, warns=shows), admit(gpus(env=env), warns=False)).run()
    Case([H100], admit(body, warns=False), visibleDevices="allow").run()
    Case(
        [H100], refuse(body, "bypass", '"i"') if shows else admit(body), visibleDevices="reject"
    ).run()


SETTINGS = {
    "warn admits all, and still converts": Case(
        [SLICED, namespace(max_gpus="0.5")],
        admit(fraction("0.5"), gets={GPU: 2}, warns=False),
        admit(fraction("0.25"), gets={GPU: 1}, warns="queue_full"),
        admit(fraction("0.75"), gets={GPU: 3}, warns="exceeds_cap"),
        admit(memory("1Ti"), warns="no_node_fits"),
        admit(fraction("half"), warns="invalid_request"),
        admit(fraction("0.25", labels={GATE: "none"}), gets={GPU: 1}, warns="queue_not_found"),
        admit(gpus(nodeName="t4-sliced"), warns="bypass"),
        admit(workload("Job", gpus(9)), warns="no_node_fits"),
        admit(
            gpus(
                nodeName="t4-sliced",
                labels={"gpugate.io/gang": "g"},
                notes={"gpugate.io/gang-size": 2},
            ),
            warns="bypass",
        ),
        enforcement="warn",
    ),
    "a namespace enforces while the cluster warns": Case(
        [H100, namespace(enforcement="enforce")],
        unfit(gpus(9)),
        admit(gpus(9, ns="other")),
        enforcement="warn",
    ),
    "naming a queue that warns does not lift enforcement": Case(
        [H100, namespace("lax", enforcement="warn", namespaces="*", max_gpus=0)],
        too_large(gpus(labels={GATE: "lax"})),
    ),
    "our own namespace is exempt whatever the list says": Case(
        [H100],
        admit(gpus(9, ns="gpugate-system")),
        admit(gpus(9, ns="ops")),
        unfit(gpus(9, ns="kube-system")),
        exemptNamespaces=["ops"],
    ),
    "priority classes": Case(
        [H100, namespace(priority="max")],
        admit(gpus(), has={"priorityClassName": "gpugate-max", "preemptionPolicy": "Never"}),
        admit(gpus(ns="other"), has={"priorityClassName": "gpugate-medium"}),
        admit(gpus(priorityClassName="mine"), has={"priorityClassName": "mine"}),
        admit(gpus(schedulerName="volcano"), has={"priorityClassName": None}),
        admit(pod(), has={"priorityClassName": None}),
        priorityClasses=True,
    ),
}


@table("case", SETTINGS)
def test_settings(case):
    case.run()


def edited(body, notes=None, labels=None, cpu=None):
    body = copy.deepcopy(body)
    meta = body["metadata"]
    meta["annotations"] = b.texts(meta.get("annotations", {}) | (notes or {}))
    meta["labels"] = b.texts(meta.get("labels", {}) | (labels or {}))
    if cpu:
        body["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu
    return body


UPDATES = {
    "another annotation": ({"notes": {"note": "x"}}, "admit"),
    "the same memory, spelt otherwise": ({"notes": {"gpu-memory": "2Gi"}}, "admit"),
    "less memory": ({"notes": {"gpu-memory": "1"}}, "bypass"),
    "no memory": ({"notes": {"gpu-memory": None}}, "bypass"),
    "nonsense for memory": ({"notes": {"gpu-memory": "x"}}, "bypass"),
    "more devices": ({"notes": {"gpu-fraction-num-devices": "2"}}, "bypass"),
    "a type": ({"notes": {b.TYPE: "T4"}}, "bypass"),
    "our queue label": ({"labels": {GATE: "other"}}, "bypass"),
    "KAI's queue label": ({"labels": {"kai.scheduler/queue": "other"}}, "bypass"),
    "the recorded queue": ({"notes": {"gpugate.io/charged-to": None}}, "bypass"),
    "a resize down": ({"cpu": "1"}, "admit"),
    "a resize up to the cap": ({"cpu": "5"}, "admit"),
    "a resize past the cap": ({"cpu": "5001m"}, "bypass"),
}


@table("mode", {mode: mode for mode in ("DevicePlugin", "HamiCore")})
@table(("change", "reason"), UPDATES)
def test_updates(mode, change, reason):
    cluster = Cluster(H100, CAPPED, running(pod({"cpu": 3}), "h100"), mode=mode)
    old = cluster.create(memory(2048, requests={"cpu": 2}), dryRun=True).pod
    del old["spec"]["schedulingGates"]
    old = running(old, "h100", name="old", uid="old")
    cluster.put(old)
    new = edited(old, **change)
    assert cluster.mutate(new, old).pod == new
    assert cluster.validate(new, old).reason == reason


APPLIED = {
    "a respelt quantity": {"gpu-memory": "2Gi"},
    "a respelt fraction": {"gpu-fraction": "500m"},
    "a fraction of 1": {"gpu-fraction": "1"},
    "NvFractions": {b.nv("request"): "2048Mi", b.nv("limit"): "4Gi"},
    "two styles": {"gpu-memory": "2048", b.nv("request"): "2Gi", b.nv("limit"): "4Gi"},
    "a type": {"gpu-fraction": "0.5", b.TYPE: "h100"},
}


@table("mode", {mode: mode for mode in b.SHARING_MODES})
@table("notes", APPLIED)
def test_a_second_apply_of_annotations_passes(mode, notes):
    machine = {"Hami": b.hami_node("h100"), "VolcanoVgpu": b.volcano_node("h100")}.get(mode, H100)
    cluster = Cluster(machine, CAPPED, mode=mode)
    created = cluster.create(pod(None, notes))
    assert created.reason == "admit"
    answer = cluster.validate(edited(created.pod, notes), created.pod)
    assert answer.reason == "admit", answer.message


@table("kind", {kind: kind for kind in KINDS})
def test_a_template_is_judged_but_never_changed_or_full(kind):
    objects = [H100, SLICED, CAPPED, running(gpus(4), "h100")]
    fine = workload(kind, fraction("0.5"))
    Case(
        objects,
        invalid(workload(kind, fraction("50%")), "0.5"),
        invalid(workload(kind, pod({GPU: "0.5"})), "gpu-fraction"),
        unfit(workload(kind, memory("1Ti"))),
        too_large(workload(kind, gpus(5, "H100"))),
        admit(fine, gets={GPU: 2}, warns="stall" if kind == "Deployment" else False),
    ).run()
    cluster = Cluster(*objects)
    assert (cluster.create(fine).reason, cluster.mutate(fine).pod) == ("admit", fine)


def test_a_workload_that_no_longer_fits_can_be_scaled_but_not_changed():
    cluster, old = Cluster(H100), workload("Deployment", gpus(9), replicas=3)
    assert cluster.validate(workload("Deployment", gpus(9), replicas=0), old).reason == "admit"
    assert cluster.validate(workload("Deployment", gpus(10)), old).reason == "no_node_fits"
    assert cluster.validate(old, operation="DELETE").reason == "admit"


def _deployment(replicas, **spec):
    return workload("Deployment", gpus(of="H100"), replicas=replicas, **spec)


KUEUE = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
TEMPLATE_WARNINGS = {
    "room for a surge": (_deployment(3), False),
    "a quarter of four may go first": (_deployment(4), False),
    "no room, and none may go": (
        _deployment(4, strategy={"rollingUpdate": {"maxUnavailable": 0}}),
        "stall",
    ),
    "a quarter of two is none": (workload("Deployment", gpus(2, "H100"), replicas=2), "stall"),
    "without a surge, one always goes first": (
        workload(
            "Deployment", gpus(2, "H100"), replicas=2, strategy={"rollingUpdate": {"maxSurge": 0}}
        ),
        False,
    ),
    "Recreate": (workload("Deployment", gpus(4, "H100"), strategy={"type": "Recreate"}), False),
    "more replicas than the cap": (_deployment(5), "max-gpus 4"),
    "a Job's parallelism": (workload("CronJob", gpus(of="H100"), parallelism=5), "max-gpus 4"),
    "completions bound it": (workload("Job", gpus(of="H100"), parallelism=9, completions=4), False),
    "a request on the workload": (
        workload("Job", pod(), {"annotations": {"gpu-fraction": "0.5"}}),
        "template",
    ),
    "KAI's queue on the workload": (
        workload("Job", gpus(), {"labels": {"kai.scheduler/queue": "q"}}),
        "template",
    ),
    "a near miss in the template": (workload("Job", pod(None, {"gpu_memory": "1"})), "gpu-memory"),
    "a fraction under Kueue": (workload("Job", fraction("0.5"), KUEUE), "Kueue"),
    "whole GPUs under Kueue": (workload("Job", gpus(), KUEUE), False),
    "falling back on a whole GPU": (workload("Job", memory("20Gi")), "whole"),
}


@table(("body", "warns"), TEMPLATE_WARNINGS)
def test_template_warnings(body, warns):
    Case([H100, SLICED, CAPPED], admit(body, warns=warns)).run()


MALFORMED = {
    "max_gpus": ("", "-1", "8 GPUs", "1,5", "NaN", "unlimited", "8Gi"),
    "max_accelerators": (
        "",
        "H100",
        "H100=",
        "H100=-1",
        "=1",
        "H100=1, h100=2",
        "{",
        "[1]",
        "A100/big=1",
    ),
    "max_resources": ("cpus=1", "memory=1GB", "cpu=1, cpu=2", '{"cpu": [1]}'),
    "group_limits": ("a", '{"a": 1}', '{"a": {"cpu": "x"}}'),
    "nodegroup_affinity": ("a", '{"nodeGroupAffinity": {"required": ["a"]}}'),
    "default_gpu_type": ("", "nvidia"),
    "when_full": ("queue",),
    "scheduling": ("fifo",),
    "depth": ("-1", "1.5"),
    "priority": ("high",),
    "enforcement": ("off",),
    "parent": ("team", "Not A Name"),
}


@table(("key", "text"), {f"{k}={t}": (k, t) for k, texts in MALFORMED.items() for t in texts})
def test_a_malformed_setting_is_refused_and_is_never_no_cap(key, text):
    queue = namespace(**{"max_gpus": 8, key: text})
    answer = Cluster(H100).validate(queue, namespace())
    assert answer.reason == "queue_misconfigured"
    assert key.rpartition("_")[2] + ":" in answer.message
    assert Cluster(H100, queue).create(gpus()).reason == "queue_misconfigured"


SPELLINGS = (
    "H100=2,T4=1",
    " H100 = 2\nT4 = 1\n",
    '{"H100": "2"}',
    "{H100: 2}",
    "T4: 1\nH100: 2",
    "nvidia_gpu/nvidia-h100=2,",
)


@table("text", {repr(text): text for text in SPELLINGS})
def test_a_list_is_read_in_every_spelling(text):
    queue = namespace(max_accelerators=text)
    assert Cluster().validate(queue).reason == "admit"
    Case([H100, queue], too_large(gpus(3)), admit(gpus(2))).run()


def test_writing_queues():
    cluster = Cluster(b.volcano_queue("a", {"parent": "b"}), b.volcano_queue("b"))
    assert "cycle" in cluster.validate(b.volcano_queue("b", {"parent": "a"})).message
    assert cluster.validate(b.kai_queue("k", max_gpus="x")).reason == "queue_misconfigured"
    assert "gpugate.io/max-gpus" in cluster.validate(namespace(max_gpu=1)).warnings[0]
    mended = cluster.validate(namespace(max_gpus=1, depth="x"), namespace(max_gpus="x", depth="x"))
    assert mended.reason == "admit"


def test_the_record_says_what_was_asked_and_given():
    record = rules.notes(Cluster(SLICED).create(fraction("0.3")).pod)[b.CONVERTED]
    assert "0.3" in record
    assert f"{GPU}=2" in record
