"""What a pod can ask for: the styles, their slips, and near misses."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    CORES,
    CUDA,
    GPU,
    GPUMEM,
    MODE,
    PERCENT,
    TYPE,
    VGPU,
    VMEM,
    box,
    fraction,
    gpus,
    memory,
    nv,
    pod,
)
from tests.webhook.policy.rig import Case, Cluster, admit, invalid, table

# Ten replicas of 4096 MiB on one card, so that the count tells what was read.
FLEET = [b.sliced("a100", 1, 10), b.whole("h100", 8)]
NAMED, DEVICES = "gpu-fraction-container-name", "gpu-fraction-num-devices"

REPLICAS = {
    "decimal": (pod({GPU: "0.3"}), 3),
    "decimal as the API server sends it": (pod({GPU: "300m"}), 3),
    "decimal just above a tenth": (pod({GPU: "101m"}), 2),
    "fraction": (fraction("0.3"), 3),
    "fraction without binary error": (fraction("0.7"), 7),
    "fraction a hair above": (fraction("0.300000001"), 4),
    "fraction in milli": (fraction("300m"), 3),
    "fraction with sign and blanks": (fraction("\t+.3 "), 3),
    "fraction with an exponent": (fraction("3E-1"), 3),
    "memory in MiB": (memory(8192), 2),
    "memory one MiB above": (memory(8193), 3),
    "memory with a unit": (memory("8Gi"), 2),
    "memory with a decimal unit": (memory("4.3G"), 2),
    "memory with a fractional unit": (memory("7.5Gi"), 2),
    "NvFractions request": (pod(None, {nv("request"): "8Gi"}), 2),
    "NvFractions limit alone": (pod(None, {nv("limit"): "12Gi"}), 3),
    "NvFractions request below its limit": (
        pod(None, {nv("request"): "4Gi", nv("limit"): "12Gi"}),
        1,
    ),
    "NvFractions in plausible bytes": (pod(None, {nv("request"): 2**33}), 2),
    "HAMi memory": (pod({GPU: 1, GPUMEM: 8192}), 2),
    "HAMi memory in canonical form": (pod({GPU: 1, GPUMEM: "9k"}), 3),
    "HAMi memory without a count": (pod({GPUMEM: 8192}), 2),
    "HAMi percentage": (pod({GPU: 1, PERCENT: 30}), 3),
    "HAMi memory wins over percentage": (pod({GPU: 1, GPUMEM: 8192, PERCENT: 90}), 2),
    "HAMi's percentage of 0 beside memory is unset": (pod({GPU: 1, GPUMEM: 8192, PERCENT: 0}), 2),
    "HAMi's cores of 0": (pod({GPU: 1, GPUMEM: 8192, CORES: 0}), 2),
    "Volcano memory": (pod({VGPU: 1, VMEM: 8192}), 2),
    "Volcano memory without a count": (pod({VMEM: 8192}), 2),
    "Volcano percentage wins over memory": (pod({VGPU: 1, VMEM: 8192, b.VPERCENT: 90}), 9),
    "a GPU count of 0 beside a fraction": (fraction("0.3", limits={GPU: 0}), 3),
    "KAI and decimal agree": (fraction("0.3", limits={GPU: "300m"}), 3),
    "KAI and HAMi agree": (memory("8Gi", limits={GPU: 1, GPUMEM: 8192}), 2),
    "KAI and NvFractions agree": (memory(8192, {nv("request"): "8192Mi"}), 2),
    "one device said aloud": (fraction("0.3", {DEVICES: 1}), 3),
}


@table(("body", "replicas"), REPLICAS)
def test_every_style_is_read(body, replicas):
    Case(FLEET, admit(body, gets={GPU: replicas}, lands="a100-sliced")).run()


INVALID = {
    "a decimal comma": invalid(fraction("0,25"), "gpu-fraction", "0.25"),
    "per cent": invalid(fraction("12.5%"), "0.125"),
    "an underscore": invalid(fraction("0.2_5"), "0.25"),
    "a ratio": invalid(fraction("1/4"), "0.25"),
    "not a number": invalid(fraction("NaN"), "gpu-fraction"),
    "infinity": invalid(fraction("Inf")),
    "hexadecimal": invalid(fraction("0x1p-2")),
    "Arabic digits": invalid(fraction("\u0660.\u0665")),
    "an escape sequence": invalid(fraction("\x1b[31m0.5")),
    "blank": invalid(fraction(" ")),
    "zero": invalid(fraction("0.0")),
    "negative": invalid(fraction("-0.5")),
    "just above one": invalid(fraction("1.000001")),
    "a huge exponent": invalid(fraction("1e-999999999")),
    "memory in GB": invalid(memory("24GB"), "gpu-memory", "24Gi"),
    "memory in GiB": invalid(memory("24 GiB"), "24Gi"),
    "memory with a thousands comma": invalid(memory("8,192"), "8192"),
    "memory in lower-case m": invalid(memory("4096m"), "4096"),
    "memory of zero": invalid(memory("0Gi")),
    "negative memory": invalid(memory(-1)),
    "fraction with memory": invalid(
        fraction("0.1", {"gpu-memory": 4096}), "gpu-fraction", "gpu-memory"
    ),
    "no devices": invalid(fraction("0.5", {DEVICES: 0}), DEVICES),
    "half a device": invalid(fraction("0.5", {DEVICES: "1.5"}), DEVICES),
    "an unknown container": invalid(fraction("0.5", {NAMED: "trainer"}), "trainer", "main"),
    "decimal above one": invalid(pod({GPU: "1500m"}), GPU),
    "half a partition": invalid(pod({b.mig("1g.5gb"): "500m"})),
    "gpumem with a unit": invalid(pod({GPU: 1, GPUMEM: "8Gi"}), "8192"),
    "gpumem in Mi": invalid(pod({GPU: 1, GPUMEM: "4000Mi"}), "4000"),
    "gpumem in G": invalid(pod({GPU: 1, GPUMEM: "8G"})),
    "gpumem of zero": invalid(pod({GPU: 1, GPUMEM: 0})),
    "vgpu-memory with a unit": invalid(pod({VGPU: 1, VMEM: "8Gi"}), "8192"),
    "a percentage above 100": invalid(pod({GPU: 1, PERCENT: 101}), "100"),
    "cores above 100": invalid(pod({GPU: 1, GPUMEM: 1000, CORES: 150}), "100"),
    "NvFractions in a few bytes": invalid(pod(None, {nv("request"): 4096}), "bytes"),
    "NvFractions limit below request": invalid(
        pod(None, {nv("request"): "2Gi", nv("limit"): "1Gi"})
    ),
    "NvFractions for no container": invalid(pod(None, {nv("limit", "nobody"): "1Gi"}), "nobody"),
    "KAI against decimal": invalid(fraction("0.3", limits={GPU: "500m"})),
    "KAI against HAMi": invalid(memory(4096, limits={GPU: 1, GPUMEM: 8192})),
    "HAMi against Volcano": invalid(pod({GPU: 1, GPUMEM: 4096, VGPU: 1, VMEM: 8192})),
    "fraction against NvFractions": invalid(fraction("0.1", {nv("request"): "8Gi"})),
    "a fraction beside whole GPUs": invalid(fraction("0.5", limits={GPU: 2})),
    "a fraction beside a partition": invalid(fraction("0.5", limits={b.mig("1g.5gb"): 1})),
    "an unknown mode": invalid(gpus(notes={MODE: "display"}), "graphics", "compute"),
    "a CUDA version in words": invalid(gpus(notes={CUDA: "latest"}), CUDA),
    "an empty type": invalid(gpus(of=""), TYPE),
    "a vendor for a type": invalid(gpus(of="nvidia"), TYPE),
    "a partition without a card": invalid(gpus(of="1g.5gb"), "A100/1g.5gb"),
    "a gang size in words": invalid(
        gpus(notes={"gpugate.io/gang-size": "four"}, labels={"gpugate.io/gang": "g"})
    ),
}


@table("step", INVALID)
def test_a_malformed_request_is_refused_with_its_spelling(step):
    Case(FLEET, step).run()
    assert Cluster(*FLEET).create(step.body).reason == "invalid_request"


TARGETS = {
    "the first container, not the init container": admit(
        fraction("0.2", initContainers=[box("fetch")], more=[box("log")]),
        each_gets={"fetch": {}, "main": {GPU: 2}, "log": {}},
    ),
    "a named init container": admit(
        fraction("0.2", {NAMED: "fetch"}, initContainers=[box("fetch")]),
        each_gets={"fetch": {GPU: 2}, "main": {}},
    ),
    "a named sidecar, with blanks": admit(
        memory(4096, {NAMED: " side "}, initContainers=[b.sidecar("side")]),
        each_gets={"side": {GPU: 1}, "main": {}},
    ),
    "a style for each container": admit(
        pod({GPU: "0.1"}, {nv("request", "c"): "12Gi"}, more=[box("b", {GPUMEM: 8192}), box("c")]),
        each_gets={"main": {GPU: 1}, "b": {GPU: 2}, "c": {GPU: 3}},
        lands="a100-sliced",
    ),
    "two shares that one card cannot hold get whole GPUs": admit(
        pod({GPU: "0.6"}, more=[box("b", {GPU: "0.6"})]),
        each_gets={"main": {GPU: 1}, "b": {GPU: 1}},
        lands="h100",
        warns=True,
    ),
    "an init container's share is not added to the main one's": admit(
        pod({GPU: "0.6"}, initContainers=[box("warm", {GPU: "0.6"})]),
        each_gets={"main": {GPU: 6}, "warm": {GPU: 6}},
    ),
    "a fraction of 1 is a whole GPU": admit(fraction(1), gets={GPU: 1}, lands="h100", warns=False),
    "100 per cent is a whole GPU": admit(pod({GPU: 1, PERCENT: 100}), gets={GPU: 1}, lands="h100"),
    "a bare vgpu-number is whole cards": admit(pod({VGPU: 2}), gets={GPU: 2}, lands="h100"),
    "a share of each of several devices is whole GPUs": admit(
        fraction("0.1", {DEVICES: 3}), gets={GPU: 3}, lands="h100", warns="whole"
    ),
    "so it is in HAMi's style": admit(
        pod({GPU: 2, GPUMEM: 1000}), gets={GPU: 2}, lands="h100", warns="whole"
    ),
    "no GPU is no request": admit(gpus(0), warns=False, has={"affinity": None, b.CONVERTED: None}),
}


@table("step", TARGETS)
def test_which_container_gets_what(step):
    Case(FLEET, step).run()


NEAR_MISSES = {
    "an underscore": (pod(None, {"gpu_memory": "4096"}), "gpu-memory"),
    "camel case": (pod(None, {"gpuFraction": "0.5"}), "gpu-fraction"),
    "a plural": (pod(None, {"gpu-fractions": "0.5"}), "gpu-fraction"),
    "swapped letters": (pod(None, {"gpu-fracton": "0.5"}), "gpu-fraction"),
    "our prefix on KAI's key": (pod(None, {"gpugate.io/gpu-fraction": "0.5"}), "gpu-fraction"),
    "KAI's prefix": (pod(None, {"kai.scheduler/gpu-memory": "4096"}), "gpu-memory"),
    "no prefix on ours": (gpus(notes={"gpu-type": "H100"}), TYPE),
    "a slip in our prefix": (gpus(notes={"gpugate.com/min-cuda": "12"}), CUDA),
    "an unknown key of ours": (gpus(notes={"gpugate.io/cuda": "12"}), CUDA),
    "a shortened key of ours": (gpus(notes={"gpugate.io/type": "H100"}), TYPE),
    "NvFractions in the plural": (pod(None, {nv("requests"): "1Gi"}), nv("request")),
    "a request as a label": (pod(labels={"gpu-fraction": "0.5"}), "annotation"),
    "a type as a label": (gpus(labels={TYPE: "H100"}), "annotation"),
    "the queue as an annotation": (gpus(notes={"gpugate.io/queue": "q"}), "label"),
    "a resource as an annotation": (gpus(notes={GPUMEM: "4096"}), "limits"),
    "the GPU count as an annotation": (pod(None, {GPU: "1"}), "limits"),
    "a node's memory label as a resource": (
        pod({GPU: 1, "nvidia.com/gpu.memory": 4096}),
        "gpu-memory",
    ),
    "a node's product label as an annotation": (gpus(notes={b.PRODUCT: "Tesla-T4"}), TYPE),
    "a hyphen in gpumem": (pod({GPU: 1, "nvidia.com/gpu-mem": 4096}), GPUMEM),
    "gpus in the plural": (pod({"nvidia.com/gpus": 1}), GPU),
    "a slip in Volcano's memory": (pod({VGPU: 1, "volcano.sh/vgpu-mem": 4096}), VMEM),
    "a cap on a pod": (gpus(notes={"gpugate.io/max-gpus": "1"}), "queue"),
    "the retired resource name": (pod({"alpha.kubernetes.io/nvidia-gpu": 1}), GPU),
    "KAI's first label for a queue": (gpus(labels={"runai/queue": "q"}), "kai.scheduler/queue"),
    "a type without a GPU": (pod(None, {TYPE: "H100"}), "no GPU"),
}


@table(("body", "right"), NEAR_MISSES)
def test_a_near_miss_is_warned_of(body, right):
    Case(FLEET, admit(body, warns=right)).run()


# A key on a queue or a pod, and the key that it misspells, if any.
SUGGESTIONS = {
    "max-gpu": (b.namespace(max_gpu=1), "max-gpus"),
    "maxGpus": (b.namespace(maxGpus=1), "max-gpus"),
    "max-acelerators": (b.namespace(max_acelerators="T4=1"), "max-accelerators"),
    "detph": (b.namespace(detph=1), "depth"),
    "gpus": (b.namespace(gpus=1), "max-gpus"),
    "min-gpus": (b.namespace(min_gpus=1), None),
    "min-accelerators": (b.namespace(min_accelerators="T4=1"), None),
    "max-cpus": (b.namespace(max_cpus=1), None),
    "length": (b.namespace(length=1), None),
    "wieght": (b.namespace(wieght=1), "weight"),
    "max-cuda": (gpus(notes={"gpugate.io/max-cuda": "12"}), None),
    "gpu-model": (gpus(notes={"gpugate.io/gpu-model": "H100"}), None),
    "a label": (gpus(labels={"gpugate.io/owner": "me"}), None),
}


@table(("body", "meant"), SUGGESTIONS)
def test_a_suggestion_is_a_spelling_and_never_another_meaning(body, meant):
    (warning,) = Cluster(*FLEET).validate(body).warnings
    assert (f"Did you mean gpugate.io/{meant}?" if meant else "the keys are") in warning


DEFAULT_CONTAINER = {
    "another container is the default": ({}, "app", True),
    "the first is the default": ({}, "main", False),
    "the default does not exist": ({}, "gone", False),
    "the share names its container": ({NAMED: "main"}, "app", False),
}


@table(("notes", "default", "warned"), DEFAULT_CONTAINER)
def test_a_share_that_misses_the_default_container_is_warned_of(notes, default, warned):
    notes = notes | {"kubectl.kubernetes.io/default-container": default}
    body = fraction("0.1", notes, more=[box("app")])
    Case(FLEET, admit(body, gets={GPU: 1}, warns=warned and NAMED)).run()


OTHERS_KEYS = {
    key: key
    for key in (
        "runai/shared-gpu-configmap",
        "hami.io/gpu-scheduler-policy",
        "nvidia.com/vgpu-mode",
        "volcano.sh/vgpu-mode",
        "prometheus.io/scrape",
        "gke-gcsfuse/memory-limit",
        "example.com/gpu-owner",
        "example.com/cpu-fraction",
    )
}


@table("key", OTHERS_KEYS)
def test_other_systems_keys_are_no_near_miss(key):
    Case(FLEET, admit(gpus(notes={key: "x"}), warns=False)).run()
