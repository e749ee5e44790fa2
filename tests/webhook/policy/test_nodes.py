"""What odd nodes offer."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    GKE,
    GKE_MIG,
    GKE_SHARED,
    GPU,
    GPUMEM,
    PRODUCT,
    SHARED,
    TYPE,
    VGPU,
    VMEM,
    fraction,
    gfd,
    gpus,
    memory,
    mig,
    mig_mixed,
    mig_single,
    node,
    pod,
    sliced,
    whole,
)
from tests.webhook.policy.rig import Case, Cluster, admit, full, table, too_large, unfit
from webhook.policy.nodes.index import until_a_flavor_changes

INSTANCE = "node.kubernetes.io/instance-type"
KARPENTER = "karpenter.k8s.aws/instance-gpu-"
FLEET = [whole(card) for card in b.CARDS]
OLD_GFD = gfd({"gpu.memory": 15360 * 2**20, "gpu.sharing-strategy": None})

TYPES = {
    "h100": "h100",
    "NVIDIA H100": "h100",
    "nvidia_gpu/nvidia-h100": "h100",
    "NVIDIA-H100-80GB-HBM3": "h100",
    "A100": "a100 a100-80",
    "A100-80GB": "a100-80",
    "nvidia-tesla-t4": "t4",
    "L4": "l4",
    "H200": "h200",
    "GH200": "gh200",
    "RTX 4090": "rtx",
    "RTX-PRO-6000": "pro6000",
    " a30 , A10G\nl40s": "a30 a10g l40s",
    "B200,T4": "t4",
    "RTX4090": "rtx",
    "RTXPRO6000": "pro6000",
    "A-100 80 GB": "a100-80",
    "T4-16GB": "t4",
    "L4-24GB": "l4",
    "L40S-48GB": "l40s",
    "H200-141GB": "h200",
    "GH200-96GB": "gh200",
}


@table(("name", "nodes"), {name: (name, nodes) for name, nodes in TYPES.items()})
def test_a_type_matches_whole_words(name, nodes):
    Case(FLEET, admit(gpus(of=name), lands=nodes, warns=False)).run()


NODES = {
    "part of a word is no type": Case(
        FLEET, *(unfit(gpus(of=name)) for name in ("A10", "L40", "H20", "100", "H100-40GB"))
    ),
    "CUDA versions compare by number, under either key": Case(
        [
            whole("t4", name="12.9", labels=b.cuda(12, 9)),
            whole("t4", name="12.10", labels=b.cuda(12, 10)),
            whole("t4", name="13.0", labels=b.cuda(13, 0)),
            whole("t4", name="old", labels=b.cuda(None, None) | b.cuda(12, 11, "cuda.runtime")),
        ],
        admit(gpus(notes={b.CUDA: "12.10"}), lands="12.10 13.0 old"),
        admit(gpus(notes={b.CUDA: "13"}), lands="13.0"),
        admit(gpus(notes={b.CUDA: "11.8"}), lands="12.9 12.10 13.0 old"),
        unfit(gpus(notes={b.CUDA: "13.1"}), "13.1", "13.0"),
    ),
    "mode": Case(
        [whole("rtx"), whole("t4"), whole("l4", labels=gfd({"gpu.mode": None}))],
        admit(gpus(notes={b.MODE: "graphics"}), lands="rtx"),
        unfit(gpus(of="T4", notes={b.MODE: "graphics"}), "graphics", "compute"),
        admit(gpus(of="L4", notes={b.MODE: "graphics"}), lands="l4", warns=True),
    ),
    "a node without a CUDA label might fit": Case(
        [whole("t4", labels=b.cuda(None, None)), whole("l4")],
        admit(gpus(notes={b.CUDA: "12.0"}), lands="l4", warns=False),
        admit(gpus(notes={b.CUDA: "13.0"}), lands="t4", warns=True),
    ),
    "time-sliced partitions under single": Case(
        [mig_single("a100", "3g.20gb", 4, replicas=2), whole("a100")],
        admit(memory(10048), gets={GPU: 1}, lands="single"),
        admit(memory(10049), gets={GPU: 1}, lands="a100"),
        admit(fraction("0.25"), lands="single"),
        admit(fraction("0.26"), lands="a100"),
        admit(gpus(of="A100"), lands="a100"),
        admit(gpus(of="A100/3g.20gb"), lands="single"),
    ),
    "time-sliced partitions under mixed, renamed": Case(
        [mig_mixed("a100", {"1g.5gb": 7, "3g.20gb": 2}, replicas=2, renamed=True)],
        admit(memory(2432), gets={mig("1g.5gb.shared"): 1}, lands="mixed"),
        admit(memory(2433), gets={mig("3g.20gb.shared"): 1}),
        admit(pod({mig("1g.5gb.shared"): 1}), lands="mixed"),
        unfit(pod({mig("1g.5gb"): 1}), mig("1g.5gb.shared")),
    ),
    "under mixed, gpu.count includes the partitioned cards": Case(
        # Of four cards two are partitioned, and two are sliced in two: four units.
        [
            mig_mixed(
                "a100",
                {"1g.5gb": 14},
                uncut=2,
                capacity={GPU: 4},
                labels=gfd(
                    {
                        "gpu.replicas": 2,
                        "gpu.sharing-strategy": "time-slicing",
                        "gpu.product": "NVIDIA-A100-SXM4-40GB-SHARED",
                    }
                ),
            )
        ],
        unfit(memory("30Gi")),
        admit(fraction("0.5"), gets={GPU: 1}, warns=False),
    ),
    "sliced unified memory": Case(
        [sliced("gb10", 1, 4)],
        admit(fraction("0.5"), gets={GPU: 2}, warns=False),
        admit(memory("8Gi"), lands="gb10-sliced", warns=True),
    ),
    "a type that only the register annotation tells": Case(
        [
            node(card, None, {GPU: 10}, annotations=b.hami_node(card)["metadata"]["annotations"])
            for card in ("t4", "l4")
        ],
        admit(memory(1000, {TYPE: "T4"}), lands="t4"),
        unfit(memory(1000, {TYPE: "H100"})),
        mode="Hami",
    ),
    "a fraction is held against eighths of memory": Case(
        [mig_mixed("a100", {"1g.5gb": 2, "2g.10gb": 1, "3g.20gb": 1}, uncut=1)],
        admit(fraction("0.125"), gets={mig("1g.5gb"): 1}),
        admit(fraction("0.14"), gets={mig("2g.10gb"): 1}),
        admit(fraction("0.26"), gets={mig("3g.20gb"): 1}),
        admit(fraction("0.51"), gets={GPU: 1}, lands="mixed", warns="whole"),
        unfit(gpus(2)),
    ),
    "a typed fraction may take a partition of that type": Case(
        [mig_mixed("a100", {"1g.5gb": 7, "3g.20gb": 2}), sliced("t4", 1, 8)],
        admit(fraction("0.1", {TYPE: "A100"}), gets={mig("1g.5gb"): 1}),
        admit(fraction("0.1", {TYPE: "A100/3g.20gb"}), gets={mig("3g.20gb"): 1}),
        admit(pod({mig("1g.5gb"): 1}, {TYPE: "A100"}), lands="mixed"),
    ),
    "mig.strategy marks nothing": Case(
        [whole("a100", labels=gfd({"mig.strategy": "single", "mig.capable": "true"}))],
        admit(gpus(of="A100"), lands="a100"),
        admit(memory("40Gi"), gets={GPU: 1}),
    ),
    "old GFD: bytes, and no strategy": Case(
        [sliced("t4", 1, 4, labels=OLD_GFD), sliced("l4", 1, 4)],
        admit(memory(3840), gets={GPU: 1}, lands="t4-sliced l4-sliced", prefers="t4-sliced"),
        admit(memory(3841), gets={GPU: 1}, lands="l4-sliced"),
        admit(memory(7680), gets={GPU: 2}, lands="t4-sliced l4-sliced"),
        admit(memory(16000), gets={GPU: 3}, lands="l4-sliced"),
    ),
    "status says sliced before the labels do": Case(
        [whole("t4", 2, capacity={GPU: 8}), whole("l4")],
        admit(memory(3840), lands="t4"),
        admit(memory(3841), lands="l4"),
        admit(gpus(8), lands="t4"),
    ),
    "status tells two nodes of the same labels apart": Case(
        [whole("t4", 2, "cut", capacity={GPU: 8}), whole("t4", 2)],
        admit(fraction(1), lands="t4"),
        admit(fraction("0.25"), lands="cut"),
    ),
    "fewer units than the labels say": Case(
        [whole("h100", 8, capacity={GPU: 6})], admit(gpus(6)), unfit(gpus(7), "6")
    ),
    "a lost GPU is in the status, and does not look like a replica": Case(
        [
            whole(
                "h100",
                1,
                capacity={GPU: 2},
                labels={"gpugate.io/gpu.lost": 1, "gpugate.io/gpu.total": 2},
            )
        ],
        admit(memory("70Gi"), gets={GPU: 1}, lands="h100"),
        admit(gpus(2)),
    ),
    "labels give the number only if every resource is 0": Case(
        [mig_mixed("a100", {"1g.5gb": 7, "3g.20gb": 2}, capacity={mig("3g.20gb"): 0})],
        unfit(pod({mig("3g.20gb"): 1})),
    ),
    "sliced and partitioned nodes while the plugin restarts": Case(
        [
            sliced("t4", 2, 4, renamed=True, capacity={SHARED: 0}),
            mig_mixed("a100", {"3g.20gb": 2}, capacity={mig("3g.20gb"): None}),
        ],
        admit(memory(3000), gets={SHARED: 1}),
        admit(memory(9000), gets={mig("3g.20gb"): 1}),
        unfit(pod({mig("3g.20gb"): 3})),
    ),
    "different cards: not refused for the smallest, not promised the largest": Case(
        [b.unlike("t4", "t4", "a100")],
        admit(memory("30Gi"), lands="unlike", warns=True),
        admit(gpus(of="A100"), lands="unlike", warns=True),
        admit(gpus(3), lands="unlike"),
        unfit(memory("41Gi"), "40Gi"),
        unfit(gpus(2, "A100")),
    ),
    "different cards come after a node that is sure": Case(
        [b.unlike("a100", "t4"), whole("l40s")],
        admit(memory("30Gi"), lands="l40s"),
        admit(memory("10Gi"), lands="unlike l40s"),
    ),
    "different cards beside a node of the same labels": Case(
        [b.unlike("a100", "t4"), whole("a100", 1)], admit(memory("30Gi"), lands="a100")
    ),
    "nonsense in the cards annotation leaves the labels": Case(
        [whole("t4", annotations={"gpugate.io/cards": '[{"memory": "lots"}'})],
        admit(gpus(4, "T4"), lands="t4"),
        unfit(memory("16Gi")),
    ),
    "clouds without GFD": Case(
        [
            node("gke", {GKE + "accelerator": "nvidia-tesla-a100"}, {GPU: 2}),
            node("gke-80", {GKE + "accelerator": "nvidia-a100-80gb"}, {GPU: 2}),
            node("karpenter", {KARPENTER + "name": "a10g", KARPENTER + "memory": 24576}, {GPU: 1}),
            node("auto", {"eks.amazonaws.com/instance-gpu-name": "l40s"}, {GPU: 1}),
            node("eks", {INSTANCE: "g4dn.12xlarge"}, {GPU: 4}),
            node("aks", {INSTANCE: "Standard_NC40ads_H100_v5"}, {GPU: 1}),
            node("aks-t4", {INSTANCE: "Standard_NC4as_T4_v3"}, {GPU: 1}),
        ],
        admit(gpus(of="A100"), lands="gke gke-80", warns=False),
        admit(gpus(of="A100-80GB"), lands="gke-80"),
        admit(gpus(of="A10G,L40S"), lands="karpenter auto"),
        admit(gpus(of="T4"), lands="eks aks-t4"),
        admit(gpus(of="H100"), lands="aks"),
        admit(memory("20Gi"), lands="karpenter"),
        admit(memory("30Gi", {TYPE: "L40S"}), lands="auto", warns=True),
        unfit(gpus(of="L4")),
    ),
    "GKE's shares take one replica a container": Case(
        [GKE_SHARED, whole("t4")],
        admit(fraction("0.25"), gets={GPU: 1}, lands="gke"),
        admit(fraction("0.5"), gets={GPU: 1}, lands="t4"),
    ),
    "a share above the only replica is refused, whatever else the pod asks": Case(
        [GKE_SHARED],
        unfit(fraction("0.3")),
        unfit(fraction("0.3", {b.CUDA: "12.0"})),
    ),
    "GKE's partitions are no cards": Case(
        [GKE_MIG, whole("a100")],
        admit(gpus(of="A100"), lands="a100"),
        admit(gpus(of="A100/1g.5gb"), lands="gke"),
    ),
    **{
        f"HAMi's register with {fields or 'JSON'} fields": Case(
            [b.hami_node("t4", "a100", fields=fields)],
            admit(pod({GPU: 1, GPUMEM: 40960}), warns=False),
            admit(pod({GPU: 2, GPUMEM: 15360})),
            unfit(pod({GPU: 2, GPUMEM: 15361})),
            unfit(pod({GPU: 1, GPUMEM: 40961}), "40Gi"),
            unfit(gpus(3), "2"),
            mode="Hami",
        )
        for fields in (None, 7, 9)
    },
    "HAMi's containers may share the same card": Case(
        [b.hami_node("t4")],
        admit(pod({GPU: 1, GPUMEM: 7000}, more=[b.box("b", {GPU: 1, GPUMEM: 7000})])),
        unfit(pod({GPU: 1, GPUMEM: 8000}, more=[b.box("b", {GPU: 1, GPUMEM: 8000})])),
        mode="Hami",
    ),
    "Volcano's memory is per card": Case(
        [b.volcano_node("t4", "t4", "l4")],
        admit(pod({VGPU: 3, VMEM: 15360})),
        admit(pod({VGPU: 1, VMEM: 23034})),
        unfit(pod({VGPU: 2, VMEM: 16000})),
        unfit(pod({VGPU: 4})),
        mode="VolcanoVgpu",
    ),
    "other vendors are capped by type and not by max-gpus": Case(
        [
            node("mi300", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}, {"amd.com/gpu": 8}),
            node("tpu", {GKE + "tpu-accelerator": "tpu-v5p-slice"}, {"google.com/tpu": 4}),
            node("trn", {INSTANCE: "trn1.32xlarge"}, {"aws.amazon.com/neuron": 16}),
            b.namespace(max_gpus=0, max_accelerators="MI300X=2, tpu-v5p-slice=4"),
        ],
        too_large(pod({"amd.com/gpu": 3}, {TYPE: "MI300X"})),
        admit(pod({"amd.com/gpu": 2}, {TYPE: "mi300x"}), lands="mi300"),
        full(pod({"amd.com/gpu": 1}, {TYPE: "MI300X"})),
        admit(pod({"google.com/tpu": 4}, nodeSelector={GKE + "tpu-accelerator": "tpu-v5p-slice"})),
        full(pod({"google.com/tpu": 1}, {TYPE: "tpu-v5p-slice"})),
        admit(pod({"aws.amazon.com/neuron": 16}, nodeSelector={INSTANCE: "trn1.32xlarge"})),
        unfit(pod({"amd.com/gpu": 9}, {TYPE: "MI300X"})),
    ),
    "nonsense in one node's labels harms no other": Case(
        [
            whole("t4", name="odd", labels=gfd({"gpu.memory": "1e9", "gpu.count": "0"})),
            whole("t4", name="odder", labels={PRODUCT: "X-MIG-0g.0gb", GPU + ".memory": "9" * 40}),
            sliced("l4", 1, 4),
        ],
        admit(memory(5000), gets={GPU: 1}, lands="l4-sliced"),
    ),
}


@table("case", NODES)
def test_what_a_node_offers(case):
    case.run()


def test_a_node_that_only_its_name_tells_apart_is_shunned_as_soon_as_it_joins():
    """The status of one L4 says that it is sliced. Its labels are those of the whole ones."""
    cluster = Cluster(b.whole("l4", 2, "sliced", capacity={b.GPU: 6}), b.whole("l4", 2, "first"))
    assert cluster.lands(cluster.create(b.fraction("0.25")).pod) == {"sliced"}
    cluster.put(b.whole("l4", 2, "second"))
    assert cluster.lands(cluster.create(b.fraction("0.25")).pod) == {"sliced"}


def test_answers_about_flavors_last_until_a_flavor_comes_or_goes():
    asked = []

    @until_a_flavor_changes
    def count(nodes):
        asked.append(len(nodes.flavors))
        return asked

    first, second, other = b.whole("t4", 1, "first"), b.whole("t4", 1, "second"), b.whole("l4")
    cluster = Cluster(first, rememberNodesFor="0")
    for change, changed in (
        (cluster.put, first),
        (cluster.put, second),
        (cluster.delete, first),
        (cluster.put, other),
        (cluster.delete, second),
    ):
        change(changed)
        count(cluster.state.cluster.nodes)
    assert asked == [1, 2, 1]
