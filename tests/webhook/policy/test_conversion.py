"""What a share becomes, in each mode."""

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import (
    CORES,
    GPU,
    GPUMEM,
    PERCENT,
    SHARED,
    VCORES,
    VGPU,
    VMEM,
    VPERCENT,
    affinity,
    box,
    fraction,
    gpus,
    memory,
    mig,
    need,
    nv,
    pod,
    sliced,
    whole,
)
from tests.webhook.policy.rig import Case, Cluster, admit, invalid, refuse, table, too_large, unfit

NAMED, DEVICES = "gpu-fraction-container-name", "gpu-fraction-num-devices"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"
SLICED = sliced("t4", 4, 4)
LONG = "a" * 35

DEVICE_PLUGIN = {
    "by memory the smallest memory, by fraction the smallest share": Case(
        [sliced("t4", 2, 2), sliced("h100", 2, 8, renamed=True)],
        admit(memory(4096), gets={GPU: 1}, lands="t4-sliced"),
        admit(fraction("0.1"), gets={SHARED: 1}, lands="h100-sliced"),
    ),
    "a tie goes by resource name": Case(
        [sliced("t4", 2, 4, "renamed", renamed=True), SLICED],
        admit(fraction("0.25"), gets={GPU: 1}),
    ),
    "every sufficient kind is admitted, and the smallest is preferred": Case(
        [SLICED, sliced("t4", 4, 2, "halves"), sliced("t4", 4, 8, "eighths"), whole("t4")],
        admit(fraction("0.2"), lands="t4-sliced halves", prefers="t4-sliced"),
        admit(memory(1000), lands="t4-sliced halves eighths", prefers="eighths"),
    ),
    "334m fits a third, and the annotation 0.334 does not": Case(
        [sliced("l4", 2, 3), whole("l4")],
        admit(pod({GPU: "334m"}), lands="l4-sliced"),
        admit(pod({GPU: "0.3333"}), lands="l4-sliced"),
        admit(pod({GPU: "335m"}), lands="l4"),
        admit(fraction("0.334"), lands="l4"),
    ),
    "several replicas stay off nodes with several GPUs, and off MPS": Case(
        [sliced("t4", 1, 4, "one"), SLICED, sliced("t4", 1, 4, "mps", how="mps")],
        admit(fraction("0.5"), gets={GPU: 2}, lands="one"),
        admit(fraction("0.25"), gets={GPU: 1}, lands="one t4-sliced mps"),
    ),
    "a count that is more than enough on another kind admits it too": Case(
        [sliced("t4", 1, 4), sliced("rtx", 1, 10)],
        admit(fraction("0.3"), gets={GPU: 3}, lands="t4-sliced rtx-sliced", prefers="rtx-sliced"),
    ),
    "multiReplica never": Case(
        [sliced("t4", 1, 4)], unfit(fraction("0.5"), "0.25"), multiReplica="never"
    ),
    "multiReplica always": Case(
        [SLICED], admit(fraction("0.75"), gets={GPU: 3}), multiReplica="always"
    ),
    "with spill 0 the choice ignores present use": Case(
        [sliced("t4", 1, 2), whole("h100"), b.running(gpus(2), "t4-sliced")],
        admit(fraction("0.5"), lands="t4-sliced"),
        spill=0,
    ),
    "an offer that a cap rules out is passed over": Case(
        [SLICED, b.mig_mixed("a100", {"1g.5gb": 7}), b.namespace(max_accelerators="T4=0.2")],
        admit(memory(3000), gets={mig("1g.5gb"): 1}),
    ),
    "the whole GPU that it falls back on is charged": Case(
        [SLICED, whole("h100"), b.namespace(max_gpus="0.5")], too_large(fraction("0.5"))
    ),
    "an offer that the pod cannot reach is passed over": Case(
        [
            sliced("t4", 1, 8, "tainted", renamed=True, taints=[b.taint("ops")]),
            sliced("t4", 1, 6, "small", renamed=True, capacity={"cpu": 2}),
            SLICED,
        ],
        admit(fraction("0.1", requests={"cpu": 4}), gets={GPU: 1}, lands="t4-sliced"),
    ),
    "an empty term still matches nothing": Case(
        [sliced("t4", 4, 4, "a"), sliced("t4", 4, 4, "b")],
        admit(
            fraction("0.1", affinity=affinity([], [need("metadata.name", "In", "a")])), lands="a"
        ),
    ),
    "the GPU taint of a partition's or a renamed resource is tolerated": Case(
        [sliced("t4", 1, 4, renamed=True, taints=[b.taint(GPU, value="present"), b.taint(SHARED)])],
        admit(fraction("0.1"), lands="t4-sliced"),
    ),
    "a GPU taint that evicts is tolerated": Case(
        [sliced("t4", 1, 4, taints=[b.taint(GPU, "NoExecute")])],
        admit(fraction("0.1"), lands="t4-sliced"),
    ),
    "what cannot be expressed is warned of": Case(
        [SLICED],
        admit(pod({GPU: 1, GPUMEM: 1000, CORES: 20}), gets={GPU: 1}, warns="20%"),
        admit(pod(None, {nv("request"): "1Gi", nv("limit"): "2Gi"}), warns="2Gi"),
        admit(memory(1000, {"nvidia.com/use-gputype": "T4"}), warns="use-gputype"),
        admit(memory(1000), warns=False),
    ),
    "a named node fixes the offer": Case(
        [SLICED, whole("h100")],
        admit(fraction("0.1", nodeName="h100"), lands="h100", warns="whole"),
    ),
    "shares and plain GPUs in one pod need one node": Case(
        [SLICED, whole("h100")],
        admit(fraction("0.1", more=[box("b", {GPU: 1})]), gets={GPU: 1}, lands="t4-sliced"),
        admit(pod({GPU: "0.1"}, more=[box("b", {VGPU: 1})]), gets={GPU: 1}, lands="h100"),
    ),
    "a copied record does not stop the conversion of a fraction": Case(
        [SLICED], admit(fraction("0.25", {b.CONVERTED: '{"v":1}'}), gets={GPU: 1})
    ),
    "a plain shared or partitioned request is left as it is": Case(
        [sliced("t4", 1, 4, renamed=True), b.mig_mixed("a100", {"1g.5gb": 7})],
        admit(pod({SHARED: 2}), gets={SHARED: 2}, has={"affinity": None, "tolerations": None}),
        admit(pod({mig("1g.5gb"): 3}), gets={mig("1g.5gb"): 3}, has={b.CONVERTED: None}),
    ),
}


def _kai(mode):
    return Case(
        [whole("a100")],
        admit(fraction(" 250m"), has={"gpu-fraction": "0.25", "schedulerName": "kai-scheduler"}),
        admit(fraction(".25"), has={"gpu-fraction": ".25"}),
        admit(pod({GPU: 2, PERCENT: 30}), gets={}, has={"gpu-fraction": "0.3", DEVICES: "2"}),
        admit(
            pod(more=[box("b", {GPU: "0.5"})]), each_gets={"main": {}, "b": {}}, has={NAMED: "b"}
        ),
        admit(fraction("0.5", more=[box("b", {GPU: 0})]), each_gets={"main": {}, "b": {}}),
        admit(fraction(1, {DEVICES: 2}), gets={GPU: 2}, has={"gpu-fraction": None, DEVICES: None}),
        admit(pod({GPU: 1, PERCENT: 30, CORES: 30}), warns="30%"),
        admit(gpus(2), gets={GPU: 2}, has={"schedulerName": None}),
        admit(pod({GPU: "0.5"}, more=[box("b", {GPU: "0.5"})]), warns=True),
        unfit(fraction("0.1", {DEVICES: 5}), "4"),
        mode=mode,
    )


OTHER_MODES = {
    **{f"{mode} takes KAI's spelling": _kai(mode) for mode in b.KAI_MODES},
    "KAI's memory is whole MiB, rounded up": Case(
        [whole("a100")],
        admit(memory("1G"), has={"gpu-memory": "954"}),
        admit(
            pod(None, {nv("request"): "1Gi", nv("limit"): "2Gi"}),
            has={"gpu-memory": "1024"},
            warns="2Gi",
        ),
        mode="HamiCore",
    ),
    **{
        f"{mode}: a share that only might fit is warned of": Case(
            [machine], admit(memory(1000), warns="sure"), mode=mode
        )
        for mode, machine in (
            ("HamiCore", whole("gb10")),
            ("Hami", whole("t4")),
            ("VolcanoVgpu", whole("t4")),
        )
    },
    "KAI gives no fraction of a partition": Case(
        [b.mig_single("a100", "3g.20gb", 2)], unfit(fraction("0.1")), mode="HamiCore"
    ),
    "NvFractions": Case(
        [whole("a100")],
        admit(memory("1536"), has={nv("request"): "1536Mi", "gpu-memory": "1536"}, warns="Ready"),
        admit(pod({GPUMEM: 8192}), gets={}, has={nv("request"): "8Gi"}),
        admit(pod(None, {nv("request"): "1Gi", nv("limit"): "2Gi"}), has={nv("limit"): "2Gi"}),
        admit(memory(1024, {nv("limit"): "2Gi", nv("request"): "1Gi"}), has={"gpu-memory": None}),
        admit(memory(1024, {nv("request"): "1024Mi"}), has={nv("request"): "1Gi"}),
        admit(memory(1024, main=LONG[1:]), has={nv("request", LONG[1:]): "1Gi"}),
        admit(
            pod({GPUMEM: 1024}, main=LONG), has={"gpu-memory": "1024", nv("request", LONG): None}
        ),
        admit(pod(initContainers=[box("i", {GPUMEM: 1024})]), has={nv("request", "i"): "1Gi"}),
        mode="NvFractions",
    ),
    **{
        f"NvFractions with {prefix} ready": Case(
            [whole("a100", conditions=[{"type": f"{prefix}.nvidia.com/Ready", "status": "True"}])],
            admit(memory(1024), warns=False),
            mode="NvFractions",
        )
        for prefix in ("gpu-fractioning", "gpu-sharing")
    },
    "Hami": Case(
        [b.hami_node("t4", "t4")],
        admit(
            fraction("0.251"), gets={GPU: 1, PERCENT: 26}, has={"schedulerName": "hami-scheduler"}
        ),
        admit(pod({GPU: "0.07"}), gets={GPU: 1, PERCENT: 7}),
        admit(memory("2Gi", {DEVICES: 2}), gets={GPU: 2, GPUMEM: 2048}),
        admit(
            pod({VGPU: 1, VMEM: 100, VCORES: 20}),
            gets={GPU: 1, GPUMEM: 100, CORES: 20},
            warns=False,
        ),
        admit(pod({GPU: 1, GPUMEM: "3k", CORES: 20}), gets={GPU: 1, GPUMEM: 3000, CORES: 20}),
        admit(pod({GPU: 1, CORES: 100}), gets={GPU: 1, CORES: 100}),
        admit(fraction(1), lands="hami"),
        mode="Hami",
    ),
    "VolcanoVgpu": Case(
        [b.volcano_node("t4", "t4")],
        admit(
            pod({GPU: 2, GPUMEM: 100, CORES: 20}),
            gets={VGPU: 2, VMEM: 100, VCORES: 20},
            lands="volcano",
        ),
        admit(fraction("0.5"), gets={VGPU: 1, VMEM: 7680}, has={"schedulerName": "volcano"}),
        admit(pod({VGPU: 2, VPERCENT: 25, VCORES: 5}), gets={VGPU: 2, VMEM: 3840, VCORES: 5}),
        admit(pod({VGPU: 1, VPERCENT: 100}), gets={VGPU: 1}, lands="volcano"),
        admit(pod({GPU: 1, GPUMEM: 100, PERCENT: 90}), gets={VGPU: 1, VMEM: 100}),
        admit(fraction(1), gets={VGPU: 1}, lands="volcano"),
        invalid(memory(100, {NAMED: "i"}, initContainers=[box("i")]), "init"),
        mode="VolcanoVgpu",
    ),
    "Disabled": Case(
        [SLICED, whole("h100")],
        *(
            refuse(body, "sharing_disabled", GPU)
            for body in (pod({GPU: "0.5"}), memory(1), pod({GPUMEM: 1}), pod({VMEM: 1}))
        ),
        admit(fraction(1), gets={GPU: 1}, lands="h100"),
        admit(gpus(of="H100"), lands="h100"),
        invalid(fraction("half")),
        mode="Disabled",
    ),
}


@table("case", DEVICE_PLUGIN | OTHER_MODES)
def test_conversion(case):
    case.run()


NVIDIA, NRI = b.runtime_class(), b.cluster_policy(enabled=True, nriPluginEnabled=True)
CLASSES = {
    "auto": ([NVIDIA], "auto", "nvidia"),
    "auto with CDI alone": (
        [NVIDIA, b.cluster_policy(enabled=True, default=True)],
        "auto",
        "nvidia",
    ),
    "auto with NRI": ([NVIDIA, NRI], "auto", None),
    "auto without the class": ([b.runtime_class("crun")], "auto", None),
    "a name, even with NRI": ([b.runtime_class("nvidia-cdi"), NRI], "nvidia-cdi", "nvidia-cdi"),
    "null": ([NVIDIA], None, None),
    "empty": ([NVIDIA], "", None),
}


@table(("objects", "setting", "name"), CLASSES)
def test_runtime_class(objects, setting, name):
    step = admit(fraction("0.25"), has={"runtimeClassName": name})
    Case([SLICED, *objects], step, runtimeClassName=setting).run()


def test_the_runtime_class_follows_the_cluster_policy():
    cluster, seen = Cluster(SLICED, NVIDIA), []
    for change, body in (cluster.put, NRI), (cluster.delete, NRI), (cluster.delete, NVIDIA):
        change(body)
        seen.append(cluster.create(fraction("0.25")).pod["spec"].get("runtimeClassName"))
    assert seen == [None, "nvidia", None]


def test_an_injected_class_shows_no_gpu_to_the_other_containers():
    inherited = {"name": VISIBLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    others = [
        box("log"),
        box("all", env=[{"name": VISIBLE, "value": "all"}]),
        box("ref", env=[inherited]),
    ]
    converted = (
        Cluster(SLICED, NVIDIA).create(fraction("0.25", more=others, initContainers=[box("i")])).pod
    )
    void = [{"name": VISIBLE, "value": "void"}]
    envs = {each["name"]: each.get("env") for each in rules.containers(converted)}
    assert envs == {"main": None, "i": void, "log": void, "all": void, "ref": void}


def test_the_injected_class_is_weighed_before_the_offer_is_chosen():
    nvidia = b.runtime_class(scheduling={"nodeSelector": {"runtime": "nvidia"}})
    fleet = [sliced("t4", 1, 8, renamed=True), sliced("l4", 1, 4, labels={"runtime": "nvidia"})]
    Case([*fleet, nvidia], admit(fraction("0.1"), gets={GPU: 1}, lands="l4-sliced")).run()


def test_what_the_user_wrote_stays():
    own = {"weight": 5, "preference": {"matchExpressions": [need("zone", "In", "a")]}}
    rule = {"podAntiAffinity": {b.REQUIRED: [{"topologyKey": "zone"}]}}
    body = fraction(
        " .1",
        {"a/b": "~1"},
        limits={"cpu": 1},
        affinity=rule | {"nodeAffinity": {b.PREFERRED: [own]}},
        tolerations=[{"key": "ops", "operator": "Exists"}],
        schedulingGates=[{"name": "example.com/hold"}],
    )
    cluster = Cluster(SLICED, sliced("l4", 1, 2), b.namespace(max_gpus=1))
    converted = cluster.create(body).pod
    spec = converted["spec"]
    assert rules.notes(body).items() < rules.notes(converted).items()
    assert rules.limits(spec["containers"][0]) == {"cpu": "1", GPU: "1"}
    assert spec["affinity"]["podAntiAffinity"] == rule["podAntiAffinity"]
    assert rules.node_affinity(converted)[b.PREFERRED][0] == own
    assert spec["tolerations"][0] == body["spec"]["tolerations"][0]
    assert spec["schedulingGates"] == [{"name": "example.com/hold"}, {"name": b.GATE}]


def test_a_pod_that_kai_has_mutated_is_accepted_as_it_is():
    env = [{"name": VISIBLE, "valueFrom": {"configMapKeyRef": {"name": "cm-0", "key": VISIBLE}}}]
    notes = {"runai/shared-gpu-configmap": "cm"}
    body = fraction("0.5", notes, env=env, schedulerName="kai-scheduler", runtimeClassName="nvidia")
    answer = Cluster(whole("t4"), NVIDIA, mode="HamiCore", visibleDevices="reject").create(body)
    assert (answer.reason, answer.warnings) == ("admit", [])
    assert answer.pod["spec"]["containers"] == body["spec"]["containers"]
