"""Where KAI, HAMi and Volcano count, round or choose in a way of their own."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    CORES,
    GPU,
    GPUMEM,
    TYPE,
    VGPU,
    VMEM,
    box,
    fraction,
    gpus,
    hami_node,
    memory,
    nv,
    pod,
    volcano_node,
    whole,
)
from tests.webhook.policy.rig import Case, Cluster, admit, full, table, too_large, unfit

USE, NOUSE = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
NO_GFD = b.gfd({"gpu.memory": None})
HAMI_FLEET = [hami_node(card, name=card) for card in ("t4", "a10g", "a100")]
VOLCANO_FLEET = [volcano_node(card, name=card) for card in ("t4", "a10g", "a100")]

VOLCANO = {
    "a fraction is memory of the smallest card that the pod may use": Case(
        VOLCANO_FLEET,
        admit(fraction("0.25"), gets={VGPU: 1, VMEM: 3840}, lands="t4", warns=False),
        admit(fraction("0.25", {TYPE: "A100"}), gets={VGPU: 1, VMEM: 10240}, lands="a100"),
        admit(fraction("0.25", nodeSelector={b.PRODUCT: "NVIDIA-A10G"}), lands="a10g"),
        admit(memory(3840), lands="t4 a10g a100"),
        admit(fraction(1), gets={VGPU: 1}, lands="t4 a10g a100"),
        unfit(fraction("0.25", {"gpu-fraction-num-devices": 2})),
    ),
    "a card that a cap rules out is passed over": Case(
        [*VOLCANO_FLEET, b.namespace(max_accelerators="T4=0")],
        admit(fraction("0.5"), gets={VGPU: 1, VMEM: 11514}, lands="a10g"),
    ),
    "four quarters fit a card and a cap of 1, though its memory is odd": Case(
        [volcano_node("l4"), b.namespace(max_gpus=1)],
        admit(fraction("0.25"), gets={VGPU: 1, VMEM: 5758}, times=4),
        full(fraction("0.25")),
    ),
    "of different cards, the fraction is of the largest": Case(
        [volcano_node("t4", "a100")], admit(fraction("0.25"), gets={VGPU: 1, VMEM: 10240})
    ),
    "a fraction beside memory": Case(
        [volcano_node("t4")],
        admit(
            fraction("0.25", more=[box("b", {GPUMEM: 1000})]),
            each_gets={"main": {VGPU: 1, VMEM: 3840}, "b": {VGPU: 1, VMEM: 1000}},
        ),
    ),
    "a fraction of a card of unknown size is the card": Case(
        [b.node("new", capacity={VGPU: 10})],
        admit(fraction("0.25"), gets={VGPU: 1}, warns="whole GPU"),
    ),
    "with no node yet, it is still Volcano's resource": Case(
        [], admit(fraction("0.25"), gets={VGPU: 1}, warns=True)
    ),
    "the factor comes from gpu.memory": Case(
        [volcano_node("h100", factor=10)],
        admit(memory("20Gi"), gets={VGPU: 1, VMEM: 2048}, warns=False),
        admit(memory(1001), gets={VGPU: 1, VMEM: 101}),
        admit(pod({GPUMEM: 1000}), gets={VGPU: 1, VMEM: 100}),
        admit(fraction("0.5"), gets={VGPU: 1, VMEM: 4077}),
        admit(pod({VMEM: 8155}), gets={VGPU: 1, VMEM: 8155}),
        admit(memory(81559), gets={VGPU: 1}, warns="whole GPU"),
        unfit(pod({VGPU: 1, VMEM: 8192}), "80Gi of one GPU", "81559Mi"),
        memoryFactor=4,
    ),
    "without gpu.memory the factor is the configuration's": Case(
        [volcano_node("a100", factor=10, labels=NO_GFD)],
        admit(memory("20Gi"), gets={VGPU: 1, VMEM: 2048}, warns=False),
        unfit(memory("41Gi"), "40Gi"),
        memoryFactor=10,
    ),
    "a node that is not labelled yet does not change the factor": Case(
        [volcano_node("a100", factor=10), volcano_node("t4", name="new", factor=10, labels=NO_GFD)],
        admit(memory("20Gi"), gets={VGPU: 1, VMEM: 2048}, warns=False),
    ),
    "of different cards, the one that GFD describes gives the factor": Case(
        [volcano_node("t4", "a100", factor=10)],
        admit(memory("40Gi"), gets={VGPU: 1, VMEM: 4096}, warns=False),
    ),
    "use-gputype hides nouse-gputype, and entries keep their blanks": Case(
        VOLCANO_FLEET,
        admit(memory(1000, {USE: "a10", NOUSE: "A100"}), lands="a10g a100"),
        admit(memory(1000, {NOUSE: "A100,T4"}), lands="a10g"),
        admit(memory(1000, {USE: "A10G ,T4"}), lands="t4"),
        admit(fraction("0.25", {USE: "A100"}), gets={VGPU: 1, VMEM: 10240}, lands="a100"),
        defaultGpuType="T4",
    ),
}

HAMI = {
    "gpumem counts blocks of memoryFactor": Case(
        [hami_node("t4"), b.namespace(max_gpus="0.5")],
        admit(memory(5120), gets={GPU: 1, GPUMEM: 512}),
        too_large(pod({GPU: 1, GPUMEM: 1024}), "0.667"),
        unfit(pod({GPU: 1, GPUMEM: 2048}), "20Gi of one GPU"),
        memoryFactor=10,
    ),
    "Volcano's factor is not HAMi's": Case(
        [hami_node("t4"), volcano_node("t4")],
        admit(memory(5120), gets={GPU: 1, GPUMEM: 512}),
        memoryFactor=10,
    ),
    "all the cores leave no room for another container": Case(
        [hami_node("t4")],
        admit(pod({GPUMEM: 9000, CORES: 10}, more=[box("b", {GPUMEM: 100, CORES: 90})])),
        unfit(pod({GPUMEM: 100}, more=[box("b", {GPUMEM: 100, CORES: 100})])),
    ),
    "use-gputype and nouse-gputype both apply, as parts of a name, with no default type": Case(
        [*HAMI_FLEET, b.namespace(default_gpu_type="T4")],
        admit(gpus(notes={USE: "a10"}), lands="a10g a100", has={TYPE: None}, warns=False),
        admit(memory(1000, {USE: "A10 , T4", NOUSE: "A100"}), lands="a10g t4"),
        admit(gpus(notes={NOUSE: "Tesla T4"}), lands="a10g a100"),
        admit(gpus(notes={USE: " "}), lands="t4"),
        admit(gpus(notes={USE: "A100"}, schedulerName="another"), lands="t4"),
        unfit(gpus(notes={USE: "H100"}), '"H100"', USE, "Tesla T4"),
        unfit(gpus(of="T4", notes={USE: "A100"})),
    ),
    "a type that use-gputype rules out is not charged": Case(
        [*HAMI_FLEET, b.namespace(max_accelerators="A100=0")],
        too_large(gpus(notes={USE: "A100"})),
        admit(gpus(notes={NOUSE: "A100"}), lands="t4 a10g"),
    ),
}

KAI = {
    "memory above a card's last hundred MiB takes the whole card": Case(
        [whole("t4")],
        admit(memory(15300), gets={}, has={"gpu-memory": "15300"}),
        admit(memory(15301), gets={GPU: 1}, has={"gpu-memory": None}, warns="rounds"),
        unfit(memory(15361), "15Gi"),
    ),
    "but it stays a share if a larger card will do": Case(
        [whole("t4"), whole("a100")],
        admit(memory("15Gi"), gets={}, warns=False),
        admit(memory("15Gi", {TYPE: "T4"}), gets={GPU: 1}, lands="t4"),
    ),
    "cores that KAI drops are not charged": Case(
        [whole("t4"), b.namespace(max_gpus="0.1")],
        admit(pod({GPUMEM: 512, CORES: 100}), warns="dropped"),
    ),
}
LIMITS = {"gpu-memory.limit": "8192Mi", nv("request"): "4Gi", nv("limit"): "8Gi"}
NV_FRACTIONS = {
    "the container's limit is spelt as gpu-memory.limit is": Case(
        [whole("t4")],
        admit(memory(4096, LIMITS), has={nv("limit"): "8192Mi", "gpu-memory": "4096"}),
    ),
}
MODES = {"VolcanoVgpu": VOLCANO, "Hami": HAMI, "HamiCore": KAI, "NvFractions": NV_FRACTIONS}


@table(
    ("mode", "case"),
    {f"{mode}: {name}": (mode, case) for mode in MODES for name, case in MODES[mode].items()},
)
def test_a_scheduler_is_agreed_with(mode, case):
    Case(case.objects, *case.steps, mode=mode, **case.config).run()


RUNNING_IN_BLOCKS = {
    "Hami": ("Hami", hami_node("a100", name="n"), {GPU: 1, GPUMEM: 2048}),
    "Volcano": (
        "VolcanoVgpu",
        volcano_node("a100", name="n", factor=10, labels=NO_GFD),
        {VGPU: 1, VMEM: 2048},
    ),
}


@table(("mode", "machine", "limits"), RUNNING_IN_BLOCKS)
def test_a_new_memory_factor_reaches_the_nodes_and_pods_that_are_there(mode, machine, limits):
    objects = machine, b.namespace(max_gpus=1), b.running(pod(limits), "n")
    cluster = Cluster(*objects, mode=mode)
    cluster.configure(mode=mode, memoryFactor=10)
    assert cluster.create(memory("20Gi"), dryRun=True).reason == "admit"
    assert cluster.create(memory("21Gi"), dryRun=True).reason == "queue_full"


def test_a_new_memory_factor_reaches_remembered_nodes():
    machine = volcano_node("a100", factor=10, labels=NO_GFD)
    cluster = Cluster(machine, mode="VolcanoVgpu")
    cluster.delete(machine)
    assert cluster.create(memory("20Gi")).reason == "no_node_fits"
    cluster.configure(mode="VolcanoVgpu", memoryFactor=10)
    assert cluster.create(memory("20Gi")).reason == "admit"


def test_memory_takes_a_whole_card_once_the_larger_ones_are_gone():
    cluster = Cluster(whole("t4"), whole("a100"), mode="HamiCore")
    cluster.delete(whole("a100"))
    admit(memory("15Gi"), gets={GPU: 1}, lands="t4").take(cluster)


@table("kind", {kind: kind for kind in ("Job", "CronJob")})
def test_a_share_is_converted_for_nodes_that_the_jobs_kueue_flavor_may_tolerate(kind):
    body = b.workload(kind, fraction("0.25"))
    job = body["spec"].get("jobTemplate", body)
    job.setdefault("metadata", {})["labels"] = {"kueue.x-k8s.io/queue-name": "batch"}
    Case([b.sliced("t4", 1, 4, taints=[b.taint("reserved")])], admit(body, gets={GPU: 1})).run()
