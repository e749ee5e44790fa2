"""Can never fit: what it weighs, and the passing states that it must not."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    GPU,
    affinity,
    box,
    fraction,
    gpus,
    memory,
    need,
    node,
    pod,
    sliced,
    taint,
    whole,
)
from tests.webhook.policy.rig import Case, Cluster, admit, refuse, table, unfit

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
ZONES = [whole("h100", 8, labels={ZONE: "a", "rack": 3}), whole("t4", labels={ZONE: "b"})]
H100_POOL = {
    "name": "big",
    "labels": {b.PRODUCT: "NVIDIA-H100-80GB-HBM3", GPU + ".memory": "81559"},
    "capacity": {"cpu": "96", "memory": "1Ti", GPU: "8"},
}
AUTOSCALER = b.thing("v1", "ConfigMap", "cluster-autoscaler-status", {"namespace": "kube-system"})
KUEUE = {"kueue.x-k8s.io/queue-name": "batch"}
KARPENTER = b.thing("karpenter.sh/v1", "NodePool", "gpu")


def on(*terms, count=8):
    return gpus(count, affinity=affinity(*terms))


CASES = {
    "memory names the largest card, its nodes and the way out": Case(
        [whole("a100", 8, "a"), whole("a100", 8, "b"), whole("t4")],
        unfit(
            memory("48Gi", main="train"),
            '"train"',
            "48Gi",
            "40Gi",
            "A100-SXM4-40GB",
            "2 nodes",
            "2 whole",
        ),
    ),
    "the nodes of one model are counted together": Case(
        [whole("a100", 8, "a"), whole("a100", 4, "b")], unfit(memory("48Gi"), "2 nodes")
    ),
    "CPU, memory and storage come from allocatable": Case(
        [
            whole(
                "t4", allocatable={"cpu": "63500m", "memory": "500Gi", "ephemeral-storage": "90Gi"}
            )
        ],
        admit(gpus(requests={"cpu": "63500m", "memory": "500Gi", "ephemeral-storage": "90Gi"})),
        unfit(gpus(requests={"cpu": 64}), "cpu", "64", "63.5"),
        unfit(gpus(requests={"memory": "501Gi"}), "501Gi", "500Gi"),
        unfit(gpus(requests={"ephemeral-storage": "91Gi"}), "ephemeral-storage"),
    ),
    "requests count, not limits": Case(
        [whole("t4")],
        admit(pod({GPU: 1, "cpu": 200}, requests={"cpu": 1})),
        unfit(pod({GPU: 1, "cpu": 200})),
    ),
    "the effective request": Case(
        [whole("t4")],
        admit(gpus(requests={"cpu": 64}, initContainers=[box("i", {"cpu": 64})])),
        unfit(gpus(requests={"cpu": 64}, initContainers=[b.sidecar("s", {"cpu": "1m"})])),
        unfit(gpus(initContainers=[b.sidecar("s", {"cpu": 1}), box("i", {"cpu": 64})])),
        admit(gpus(initContainers=[box("i", {"cpu": 64}), b.sidecar("s", {"cpu": 1})])),
        unfit(gpus(resources={"requests": {"cpu": "65"}})),
        unfit(gpus(resources={"limits": {"cpu": "65"}})),
    ),
    "a RuntimeClass's overhead and scheduling": Case(
        [
            whole("t4", labels={"kata": "yes"}, taints=[taint("kata")]),
            whole("h100", 8, capacity={"cpu": 128}),
            b.runtime_class(
                "kata",
                overhead={"podFixed": {"cpu": "2"}},
                scheduling={
                    "nodeSelector": {"kata": "yes"},
                    "tolerations": [{"key": "kata", "operator": "Exists"}],
                },
            ),
        ],
        admit(gpus(requests={"cpu": 62}, runtimeClassName="kata"), lands="t4"),
        unfit(gpus(requests={"cpu": 63}, runtimeClassName="kata"), "65"),
        unfit(gpus(8, runtimeClassName="kata")),
        unfit(b.workload("Job", gpus(requests={"cpu": 63}, runtimeClassName="kata"))),
    ),
    "every operator of required affinity": Case(
        ZONES,
        admit(on([need(ZONE, "NotIn", "b")])),
        unfit(on([need(ZONE, "NotIn", "a")]), ZONE),
        admit(on([need("absent", "NotIn", "x"), need("rack", "Exists")])),
        unfit(on([need("rack", "DoesNotExist")])),
        admit(on([need("rack", "Gt", "2"), need("rack", "Lt", "4")])),
        unfit(on([need("rack", "Gt", "3")])),
        admit(on([need(ZONE, "In", "b")], [need(ZONE, "In", "a")])),
        unfit(on([need(ZONE, "In", "b")], [])),
        unfit(on([need("metadata.name", "In", "t4")])),
        unfit(on([need("metadata.name", "NotIn", "h100")])),
    ),
    "a name that we have not seen might fit": Case(
        ZONES,
        unfit(gpus(8, nodeName="t4")),
        admit(gpus(8, nodeName="h100"), warns=False),
        admit(gpus(8, nodeName="new"), warns="new"),
        admit(gpus(8, nodeSelector={HOSTNAME: "new"}), warns="new"),
        admit(on([need("metadata.name", "In", "new")]), warns="new"),
    ),
    "nodeName passes a NoSchedule taint, but not NoExecute": Case(
        [whole("t4", taints=[taint("x")]), whole("l4", taints=[taint("x", "NoExecute")])],
        admit(gpus(nodeName="t4")),
        unfit(gpus(nodeName="l4")),
    ),
    "a toleration must match value and effect": Case(
        [whole("t4", taints=[taint("team", value="ml"), taint("soft", "PreferNoSchedule")])],
        admit(gpus(tolerations=[{"key": "team", "value": "ml"}])),
        admit(gpus(tolerations=[{"operator": "Exists"}])),
        unfit(gpus(tolerations=[{"key": "team", "value": "ops"}]), "team=ml:NoSchedule"),
        unfit(gpus(tolerations=[{"key": "team", "operator": "Exists", "effect": "NoExecute"}])),
    ),
    **{
        f"the taint {key} passes": Case(
            [whole("t4", taints=[taint(key)])], admit(gpus(4)), unfit(gpus(5))
        )
        for key in (
            GPU,
            "node.kubernetes.io/disk-pressure",
            "node.kubernetes.io/unreachable",
            "node.cloudprovider.kubernetes.io/uninitialized",
            "ToBeDeletedByClusterAutoscaler",
            "karpenter.sh/disrupted",
            "karpenter.sh/unregistered",
            "node.cilium.io/agent-not-ready",
            "startup-taint.cluster-autoscaler.kubernetes.io/driver",
        )
    },
    "Kueue may yet add a toleration": Case(
        [sliced("t4", 4, 4, taints=[taint("reserved")])],
        admit(gpus(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]), warns=False),
        admit(fraction("0.25", labels=KUEUE), gets={GPU: 1}),
        admit(b.workload("Job", gpus(labels=KUEUE)), warns=False),
        admit(b.workload("Job", gpus(), {"labels": KUEUE}), warns=False),
        admit(b.workload("Job", fraction("0.25"), {"labels": KUEUE})),
        unfit(gpus(17, labels=KUEUE), "16"),
        unfit(gpus(labels=KUEUE | {"kueue.x-k8s.io/podset": "main"}), "reserved"),
    ),
    "Kueue may yet add the selector that names a type": Case(
        [
            node("mi300", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}, {"amd.com/gpu": 8}),
            b.namespace(max_accelerators="MI300X=2"),
        ],
        admit(b.workload("Job", pod({"amd.com/gpu": 1}, labels=KUEUE))),
        refuse(b.workload("Job", pod({"amd.com/gpu": 1})), "gpu_type_unspecified"),
    ),
    "a starting GPU node might fit": Case(
        [whole("t4"), node("new", {GPU + ".present": "true"})],
        admit(memory("70Gi"), gets={GPU: 1}, warns=True),
        admit(gpus(8), warns=True),
        admit(memory("8Gi"), lands="t4"),
    ),
    "a GPU node with no labels yet might fit": Case(
        [whole("t4"), node("new", capacity={GPU: 8})],
        admit(memory("70Gi"), lands="new", warns=True),
        admit(gpus(of="H100"), warns=True),
        unfit(gpus(9)),
    ),
    "a CPU node is no GPU node that might fit": Case([whole("t4"), node("cpu")], unfit(gpus(5))),
    "a cluster with no node at all": Case(
        [], admit(gpus(8, "H100"), warns=True), admit(fraction("0.5"), gets={GPU: 1}, warns=True)
    ),
    "stale labels come after fresh ones": Case(
        [whole("a100"), whole("h100", labels=b.gfd({"gfd.timestamp": 2**32}))],
        admit(memory("20Gi"), lands="h100"),
        admit(memory("90Gi"), lands="a100", warns="maxLabelAge"),
        maxLabelAge="1h",
    ),
    "a pool at zero counts, with its taints and size": Case(
        [whole("t4"), AUTOSCALER],
        admit(gpus(8, tolerations=[{"key": "big", "operator": "Exists"}])),
        unfit(gpus(8), "big"),
        unfit(gpus(8, requests={"cpu": 97}, tolerations=[{"operator": "Exists"}])),
        nodePools=[H100_POOL | {"taints": [{"key": "big", "effect": "NoSchedule"}]}],
    ),
    "a pool that needs GFD's labels is warned of": Case(
        [whole("t4")],
        admit(gpus(of="H100"), warns="zero"),
        admit(memory("60Gi"), warns="zero"),
        nodePools=[H100_POOL],
    ),
    "Karpenter may bring any node": Case(
        [whole("t4"), KARPENTER], admit(gpus(8), warns="no_node_fits")
    ),
    "infeasible: reject overrides the autoscaler": Case(
        [whole("t4"), KARPENTER], unfit(gpus(8)), infeasible="reject"
    ),
    "infeasible: warn still converts": Case(
        [whole("t4")],
        admit(pod({GPU: "0.5"}, {b.TYPE: "H100"}), gets={GPU: 1}, lands="", warns=True),
        infeasible="warn",
    ),
}


@table("case", CASES)
def test_fit(case):
    case.run()


@table(("remember", "reason"), {"remembered": ("1h", "admit"), "forgotten": ("0", "no_node_fits")})
def test_a_kind_that_is_gone(remember, reason):
    cluster = Cluster(*ZONES, rememberNodesFor=remember)
    cluster.delete(ZONES[0])
    assert cluster.create(gpus(8)).reason == reason
    assert cluster.create(gpus(9)).reason == "no_node_fits"


def test_a_typed_pod_on_a_node_of_unknown_type_is_told_only_that_it_might_fit():
    cluster = Cluster(node("new", capacity={GPU: 8}))
    (warning,) = cluster.create(gpus(of="H100")).warnings
    assert "no node is sure to fit" in warning
    assert "memory" not in warning


def test_a_type_is_written_with_the_label_that_the_autoscaler_knows():
    cloud = {"cloud.google.com/gke-accelerator": "nvidia-l4"}
    converted = Cluster(whole("l4", labels=cloud), whole("t4")).create(gpus(of="L4")).pod
    template = node("template", cloud, {GPU: 4})
    assert Cluster(template, whole("t4")).lands(converted) == {"template"}


LATER_NODES = {
    "a type": (gpus(of="T4"), [whole("t4", 8, "twin"), whole("l4")]),
    "a CUDA version": (
        gpus(notes={b.CUDA: "12.4"}),
        [whole("t4", name="twin", labels=b.cuda(13, 0)), whole("t4", labels=b.cuda(12, 2))],
    ),
    "a replica": (fraction("0.25"), [sliced("t4", 4, 4, "twin"), sliced("t4", 4, 8), whole("t4")]),
    "two replicas": (memory(12000), [sliced("l40s", 1, 4, "twin"), sliced("l40s", 2, 4)]),
    "a whole GPU": (
        memory("50Gi"),
        [whole("h100", 2, "twin"), sliced("h100", 1, 4), b.mig_single("h100", "1g.10gb", 7)],
    ),
}


@table(("body", "later"), LATER_NODES)
def test_a_pod_takes_a_later_node_only_if_it_suffices(body, later):
    first = Cluster(sliced("t4", 4, 4), whole("t4"), sliced("l40s", 1, 4), whole("h100"))
    assert Cluster(*later).lands(first.create(body).pod) == {"twin"}
