"""Mode DRA: the claim that each request becomes."""

import json

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.policy.build import fraction, gpus, memory, namespace, pod
from tests.webhook.policy.rig import Case, Cluster, admit, full, table, too_large, unfit

ALL = dra.cluster("h100", "t4", "a100", "l4")
UNSHARED = dra.cluster("h100", "t4", "a100")
TYPE, CUDA = "gpugate.io/gpu-type", "gpugate.io/min-cuda"
L4, A100, H100 = ["NVIDIA L4"], ["NVIDIA A100-SXM4-40GB"], ["NVIDIA H100 80GB HBM3"]

# The nodes, a pod, and the template that it gets.
TEMPLATES = {
    "KAI's memory": (ALL, memory(7678), {"share": 7678}),
    "HAMi's": (ALL, pod({b.GPU: 1, "nvidia.com/gpumem": 7678}), {"share": 7678}),
    "Volcano's": (
        ALL,
        pod({"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 64}),
        {"share": 64},
    ),
    "NvFractions'": (ALL, pod(notes={b.nv("request"): "1Gi"}), {"share": 1024}),
    "a fraction is of one card": (ALL, fraction("0.5"), {"share": 11517, "products": L4}),
    "0.3333 arrives as 334m": (ALL, gpus("334m"), {"share": 7678, "products": L4}),
    "else the smallest partition": (UNSHARED, memory(4000), {"memory": 4000, "profile": "1g.5gb"}),
    "a fraction's partition": (UNSHARED, fraction("0.2"), {"profile": "3g.20gb", "products": A100}),
    "else a whole GPU that is large enough": (ALL, memory(30000), {"memory": 30000}),
    "a type": (ALL, memory(100, {TYPE: "H100-80GB"}), {"memory": 100, "products": H100}),
    "a CUDA version": (ALL, memory(100, {CUDA: "12.6"}), {"share": 100, "cuda": [12, 6]}),
    "an old chart's whole GPUs": (ALL, gpus(2), {"count": 2}),
    "a type that no node has yet": (
        dra.CLASSES,
        gpus(1, notes={TYPE: "B200"}),
        {"types": [["b200"]]},
    ),
}


@table("objects, body, want", TEMPLATES)
def test_template(objects, body, want):
    cluster = Cluster(*objects, mode="DRA")
    made = cluster.create(body, dryRun=True)
    assert made.reason == "admit", made.message
    written = json.loads(made.pod["metadata"]["annotations"]["gpugate.io/claim-templates"])
    assert written == {"v": 1, "templates": [want]}
    ((entry,), (container,)) = made.pod["spec"]["resourceClaims"], made.pod["spec"]["containers"]
    assert container["resources"]["claims"] == [{"name": entry["name"]}]
    assert not container["resources"].get("limits")
    assert "affinity" not in made.pod["spec"]
    assert cluster.mutate(made.pod).pod == made.pod


def in_mode(objects, *steps, **settings):
    return Case([*objects, namespace(**settings)], *steps, mode="DRA")


CASES = {
    "three styles fill one GPU": in_mode(
        ALL,
        admit(memory(7678), gets={}, warns=False),
        admit(gpus("334m"), gets={}),
        admit(pod({b.GPU: 1, "nvidia.com/gpumem": 7678}), gets={}),
        full(memory(1)),
        max_gpus=1,
    ),
    "with no device to share, it is told and charged a whole GPU": in_mode(
        dra.cluster("t4"),
        admit(memory(1000), warns="DRAConsumableCapacity"),
        full(memory(1000)),
        max_gpus=1,
    ),
    "which a small cap refuses": in_mode(
        dra.cluster("t4"), too_large(memory(1000), "whole GPU"), max_gpus="0.5"
    ),
    "when the shared GPU is full, a share spills to a partition": in_mode(
        ALL, admit(memory(11517), times=2, warns=False), admit(memory(11517), warns="3g.20gb")
    ),
    "too much memory": in_mode(ALL, unfit(memory(102400), "the largest here has 81559Mi")),
    "too many GPUs": in_mode(ALL, unfit(gpus(5))),
    "no such type": in_mode(ALL, unfit(memory(100, {TYPE: "B200"}), "NVIDIA-L4")),
    "too new a CUDA": in_mode(ALL, unfit(memory(100, {CUDA: "13.1"}), "12.8 at most")),
    "a device plugin keeps its requests": in_mode(
        [*ALL, b.whole("t4", name="plugin")], admit(gpus(1), gets={b.GPU: 1})
    ),
    "so does a class that serves them": in_mode(
        [*ALL, dra.serving(b.GPU)], admit(gpus(1), gets={b.GPU: 1})
    ),
    "a node that has labels and no driver yet does not": in_mode(
        [*ALL, b.whole("t4", name="joining", capacity={b.GPU: None})], admit(gpus(1), gets={})
    ),
    "an init container uses the same GPU": in_mode(
        ALL, admit(gpus(1, initContainers=[b.box("init", {b.GPU: 1})])), max_gpus=1
    ),
    "a sidecar does not": in_mode(
        ALL, too_large(gpus(1, initContainers=[b.sidecar("side", {b.GPU: 1})])), max_gpus=1
    ),
    "a pod's own claim stays beside ours": in_mode(
        [*ALL, dra.template("t", dra.THIRD)],
        admit(memory(15356, resourceClaims=dra.using("t"))),
        full(memory(1)),
        max_gpus=1,
    ),
    "a tenant's template under our name is charged as it is": in_mode(
        [*ALL, dra.template(dra.own_name(share=100), dra.ask(count=4))],
        too_large(memory(100), "needs 4"),
        max_gpus=1,
    ),
}


@table("case", CASES)
def test_case(case):
    case.run()


def test_without_the_api_no_pod_loses_its_gpu_silently():
    cluster = Cluster(*ALL, mode="DRA")
    cluster.store.claim_cache.set_served(False)
    answer = cluster.create(memory(100))
    assert (answer.reason, "resource.k8s.io/v1" in answer.message) == ("invalid_request", True)
