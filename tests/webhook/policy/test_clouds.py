"""Nodes as clouds label them, types as people write them, and what a device plugin will fail."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    GKE,
    GKE_SHARED,
    GPU,
    SHARED,
    TYPE,
    box,
    fraction,
    gfd,
    gpus,
    node,
    pod,
    sliced,
    whole,
)
from tests.webhook.policy.rig import Case, Cluster, admit, full, refuse, table, too_large, unfit

INSTANCE = "node.kubernetes.io/instance-type"
TPU, CHIPS, NEURON_CORES = "google.com/tpu", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
HAMI_NOTES = b.hami_node("t4", "t4")["metadata"]["annotations"]
IN_MIG_MODE = '[{"count": 7, "devmem": 40960, "type": "NVIDIA A100-SXM4-40GB", "mode": "mig"}]'


def karpenter(name, model, cards, mib, capacity=None):
    labels = {"name": model, "count": cards, "memory": mib, "manufacturer": "nvidia"}
    labels = {f"karpenter.k8s.aws/instance-gpu-{key}": value for key, value in labels.items()}
    return node(name, labels, capacity or {GPU: cards})


def tpu(label):
    return node(label, {GKE + "tpu-accelerator": label}, {TPU: 4})


def for_machines(use, units=0):
    return whole("h100", 8, "vm", labels=gfd({"gpu.workload.config": use}), capacity={GPU: units})


P4D, P4DE = karpenter("p4d", "a100", 8, 40960), karpenter("p4de", "a100", 8, 81920)
GKE_TWO_SHARED = node("gke", GKE_SHARED["metadata"]["labels"], {GPU: 8})

CASES = {
    "a size is the card's, though the name does not give it": Case(
        [
            P4D,
            P4DE,
            whole("h100", name="pcie", labels={b.PRODUCT: "NVIDIA-H100-PCIe"}),
            whole("h100-nvl"),
            b.namespace("capped", max_accelerators="H100-80GB=1, A100-80GB=0"),
        ],
        admit(gpus(of="A100-80GB"), lands="p4de", warns=False),
        admit(gpus(of="A100-40GB"), lands="p4d"),
        admit(gpus(of="H100-80GB"), lands="pcie"),
        admit(gpus(of="H100-94GB"), lands="h100-nvl"),
        admit(gpus(of="A100", ns="capped"), lands="p4d"),
        too_large(gpus(2, "H100-PCIe", ns="capped")),
    ),
    "a partition has its card's size": Case(
        [b.mig_single("h200", "3g.71gb", 2), b.namespace(max_accelerators="H200-141GB=0.4")],
        too_large(gpus()),
    ),
    "a card of unknown size might be of any": Case(
        [
            node("l4", {GKE + "accelerator": "nvidia-l4"}, {GPU: 4}),
            b.namespace(max_accelerators="L4-24GB=1"),
        ],
        admit(gpus(of="L4-24GB"), lands="l4", warns="sure"),
        full(gpus()),
    ),
    "a cap holds whatever its blanks and dashes": Case(
        [whole("rtx"), b.namespace(max_accelerators="RTX4090=1")], too_large(gpus(2))
    ),
    "Neuron's cores are parts of the same chips": Case(
        [
            node("inf", {INSTANCE: "inf2.24xlarge"}, {CHIPS: 6, NEURON_CORES: 12}),
            b.namespace(max_accelerators="inf2=2"),
        ],
        refuse(pod({NEURON_CORES: 1}), "gpu_type_unspecified"),
        too_large(pod({NEURON_CORES: 5}, {TYPE: "inf2"}), "2.5"),
        admit(pod({NEURON_CORES: 2}, {TYPE: "Inferentia2"}), lands="inf", warns=False),
        admit(pod({CHIPS: 1}, {TYPE: "inf2"})),
        full(pod({NEURON_CORES: 1}, {TYPE: "inf2"})),
    ),
    "the cloud's count of cards tells replicas, which are never combined": Case(
        [karpenter("g5", "a10g", 1, 24576, {GPU: 0, SHARED: 4}), b.namespace(max_gpus=1)],
        unfit(fraction("0.5"), "0.25"),
        admit(fraction("0.25"), gets={SHARED: 1}, lands="g5"),
        admit(pod({SHARED: 1}), times=3),
        full(pod({SHARED: 1})),
        multiReplica="always",
    ),
    "a whole GPU stays off such replicas": Case(
        [karpenter("cut", "a10g", 1, 24576, {GPU: 4}), karpenter("whole", "a10g", 4, 24576)],
        admit(fraction(1), lands="whole"),
        admit(fraction("0.25"), lands="cut"),
    ),
    "HAMi's annotation is a leftover if the status has other slots": Case(
        [sliced("t4", 2, 4, annotations=HAMI_NOTES), b.namespace(max_gpus=1)],
        unfit(fraction(1)),
        admit(fraction("0.25"), warns=False, times=4),
    ),
    "or only resources that HAMi does not serve": Case(
        [sliced("t4", 2, 4, renamed=True, annotations=HAMI_NOTES)],
        unfit(fraction(1)),
        admit(fraction("0.25"), gets={SHARED: 1}, warns=False),
    ),
    "it is none in HAMi's mode mig, which registers partitions": Case(
        [node("hami", None, {GPU: 10}, annotations={next(iter(HAMI_NOTES)): IN_MIG_MODE})],
        admit(b.memory("40Gi"), warns=False),
        unfit(gpus(2)),
        mode="Hami",
    ),
    "it is none while HAMi's plugin restarts": Case(
        [node("hami", None, {GPU: 0}, annotations=HAMI_NOTES)],
        admit(gpus(2), warns=False),
        unfit(gpus(3)),
        mode="Hami",
    ),
    **{
        f"a node for {use} gives containers nothing": Case(
            [whole("t4"), for_machines(use)], unfit(gpus(5)), unfit(gpus(of="H100"))
        )
        for use in ("vm-passthrough", "vm-vgpu")
    },
    "unless it advertises GPUs all the same": Case(
        [for_machines("vm-passthrough", units=8)], admit(gpus(8), warns=False)
    ),
    "several MPS replicas in one container are warned of": Case(
        [sliced("l4", 1, 4, how="mps"), sliced("t4", 1, 4, how="mps", renamed=True)],
        admit(gpus(2), warns="MPS"),
        admit(pod({SHARED: 2}), warns="MPS"),
        admit(gpus(more=[box("b", {GPU: 1})]), warns=False),
    ),
    "GKE fails several replicas on a node with several GPUs": Case(
        [GKE_TWO_SHARED],
        unfit(gpus(2), "time-sharing", "Ask for 1"),
        admit(gpus(more=[box("b", {GPU: 1})]), warns=False),
    ),
    "on a node with one, or beside whole GPUs, they are warned of": Case(
        [GKE_SHARED, node("two", GKE_SHARED["metadata"]["labels"], {GPU: 8}), whole("t4", 8)],
        admit(gpus(2), warns="time-shared"),
        admit(gpus(8), warns="time-shared"),
        admit(gpus(8, "T4"), warns=False),
    ),
    "several GPUs that may turn out to be replicas are warned of": Case(
        [whole("h100", 8), sliced("t4", 1, 4), sliced("l4", 1, 2, renamed=True)],
        admit(gpus(4), warns="4 to a GPU"),
        admit(gpus(4, "T4"), warns="4 to a GPU"),
        admit(gpus(1), warns=False),
        admit(gpus(5), warns=False),
        admit(gpus(4, "H100"), warns=False),
        admit(gpus(4, nodeSelector={GPU + ".sharing-strategy": "time-slicing"}), warns=False),
        admit(pod({SHARED: 2}), warns=False),
        admit(fraction("0.75"), gets={GPU: 3}, warns=False),
    ),
    "the warning's remedy gives whole GPUs": Case(
        [whole("h100", 8), sliced("t4", 1, 4)],
        admit(gpus(4, notes={"gpu-fraction": 1, "gpu-fraction-num-devices": 4}), lands="h100"),
    ),
    "so are those that may be partitions": Case(
        [b.mig_single("a100", "1g.5gb", 7)],
        admit(gpus(2), warns="partitions"),
        admit(gpus(2, "A100/1g.5gb"), warns=False),
    ),
}


@table("case", CASES)
def test_clouds_and_plugins(case):
    case.run()


TPUS = ("tpu-v4-podslice", "tpu-v5-lite-podslice", "tpu-v5p-slice", "tpu-v6e-slice", "tpu7x")
CHIP_NAMES = {
    "TpuV4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "TPU v5e": "tpu-v5-lite-podslice",
    "v5litepod": "tpu-v5-lite-podslice",
    "TpuV5p": "tpu-v5p-slice",
    "TpuV6": "tpu-v6e-slice",
    "Trillium": "tpu-v6e-slice",
    "v7x": "tpu7x",
}


@table(("name", "label"), {name: (name, label) for name, label in CHIP_NAMES.items()})
def test_a_clouds_name_for_a_chip_selects_and_caps_it(name, label):
    selected = pod({TPU: 4}, nodeSelector={GKE + "tpu-accelerator": label}, ns="capped")
    objects = [*map(tpu, TPUS), b.namespace("capped", max_accelerators=f"{name}=1")]
    Case(objects, admit(pod({TPU: 4}, {TYPE: name}), lands=label), too_large(selected)).run()


def test_a_size_keeps_a_pod_off_a_smaller_card_that_karpenter_adds_later():
    converted = Cluster(P4DE).create(gpus(of="A100-80GB")).pod
    assert Cluster(P4D, P4DE).lands(converted) == {"p4de"}


CAPPED_TYPES = {
    "H100": True,
    "A100-80GB": True,
    "A100/3g.20gb": True,
    "A100-40GB": False,
    "A100/1g.5gb": False,
}


@table(("name", "warned"), {name: (name, warned) for name, warned in CAPPED_TYPES.items()})
def test_a_cap_on_a_type_that_no_node_has_is_warned_of(name, warned):
    cluster = Cluster(b.mig_mixed("a100", {"1g.5gb": 7}))
    warnings = cluster.validate(b.namespace(max_accelerators=f"{name}=1")).warnings
    assert any("caps nothing" in warning for warning in warnings) == warned


GONE_POOL = {
    "nothing brings it back": ({}, {GPU: 1}),
    "an autoscaler may": ({"infeasible": "warn"}, {SHARED: 1}),
}


@table(("config", "gets"), GONE_POOL)
def test_a_share_is_converted_for_a_pool_that_is_gone_only_if_it_can_return(config, gets):
    gone = sliced("t4", 1, 4, renamed=True)
    cluster = Cluster(gone, whole("a100"), **config)
    cluster.delete(gone)
    admit(fraction("0.25"), gets=gets).take(cluster)


def test_a_share_that_only_a_pool_that_is_gone_can_serve_is_converted_for_it():
    gone = sliced("t4", 1, 4, renamed=True)
    cluster = Cluster(gone, whole("a100"))
    cluster.delete(gone)
    admit(fraction("0.25", {TYPE: "T4"}), gets={SHARED: 1}).take(cluster)
