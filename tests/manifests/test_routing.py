"""Which requests a real API server sends to which webhook, and which it fails without one."""

import itertools

import msgspec
import pytest

from gpugate.demo.api import collection_path, path_of
from gpugate.demo.controlplane import ControlPlane
from tests.e2e import build, crds
from tests.e2e.wait import eventually
from tests.manifests.recorder import recording
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import GpuRequest
from webhook.policy.request import lint, resources

# The recorder labels no pod, so these are the calls for a pod that /mutate leaves as it is.
GPU = ["/mutate/gpu-pods", "/validate/unlabelled.gpu-pods"]
MUTATED, NOTHING = ["/mutate/gpu-pods"], []
ASKS_FOR, SKIP = "gpugate.io/asks-for", "gpugate.io/skip-cpu-pods"
# Namespaces by their label: none, as under a cap on CPUs; and its two values.
CAPPED, CREATE_SKIPS, ALL_SKIP = "default", "create", "create-and-status"
CAP = {"gpugate.io/max-gpus": "8"}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as started:
        crds.install(started.api, crds.VOLCANO_QUEUE, crds.KAI_QUEUE, crds.WORKFLOW)
        for name in "gpugate-system", "gpu-operator":
            started.create_namespace(name)
        for name in CREATE_SKIPS, ALL_SKIP:
            started.create_namespace(name)
            started.api.patch(f"/api/v1/namespaces/{name}", meta(labels={SKIP: name}))
        yield started


@pytest.fixture(scope="module")
def recorder(plane):
    with recording(plane) as started:
        yield started


@pytest.fixture(scope="module")
def check(plane, recorder):
    """Assert the calls that a request makes, and that only a validating "gpu" one can fail it."""

    def send(method, path, body, broken=False):
        recorder.calls.clear()
        recorder.broken = broken
        media = "application/strategic-merge-patch+json" if "/pods/" in path else None
        media = media or "application/merge-patch+json"
        reply = plane.api.request(
            method, path, body, media if method == "PATCH" else "application/json", dryRun="All"
        )
        recorder.broken = False
        return reply, list(recorder.calls)

    def check(method, path, body, want):
        reply, calls = send(method, path, body)
        reply.checked()
        assert calls == want
        reply, _ = send(method, path, body, broken=True)
        fails = any(call.startswith("/validate") and "gpu-" in call for call in want)
        assert (reply.status >= 300) == fails, reply.body
        return True

    first = pod(gpus=1)
    eventually(lambda: check("POST", collection_path(first), first, GPU))
    return check


def pod(**fields):
    return build.pod(ALL_SKIP, **fields)


def asks(resource, amount=1):
    return pod(limits={resource: amount})


def large(last):
    """Near the API server's limits: 256 KiB of annotations, and far more containers than usual."""
    plain = {"cpu": 1, "memory": "1Gi", "ephemeral-storage": "1Gi", "example.com/nic": 1}
    containers = [build.container(f"c{n}", plain) for n in range(200)]
    annotations = {f"example.com/note-{n}": "x" * 140 for n in range(1500)}
    return pod(annotations=annotations, containers=[*containers, build.container("z", last)])


def shown(devices):
    variable = {"name": "NVIDIA_VISIBLE_DEVICES", "value": devices}
    return pod(containers=[build.container(env=[variable])])


NVFRACTIONS = "nvidia.com/container.{}.gpu-memory.limit"
MANY = [f"c{n}" for n in range(257)]
GPU_INIT = build.container("init", {build.GPU: 1})
MIRROR = {"kubernetes.io/config.mirror": "1"}
BARE = pod() | {"metadata": {"name": "bare", "namespace": ALL_SKIP}}
NEW_PODS = {
    "nothing optional": (BARE | {"spec": {"containers": [{"name": "c", "image": "i"}]}}, NOTHING),
    "CPUs": (asks("cpu"), NOTHING),
    "zero GPUs": (pod(gpus=0), NOTHING),
    "an NVIDIA network card": (asks("nvidia.com/hostdev"), NOTHING),
    "Kueue's queue": (pod(labels={"kueue.x-k8s.io/queue-name": "a"}), NOTHING),
    "GPUs hidden": (shown("void"), NOTHING),
    "GPUs shown": (shown("all"), MUTATED),
    "a near miss": (pod(annotations={"GPU_fraction": "0.5"}), MUTATED),
    "a label for an annotation": (pod(labels={"gpu-fraction": "0.5"}), MUTATED),
    "another container's memory": (pod(annotations={NVFRACTIONS.format("x"): "4Gi"}), MUTATED),
    "our queue": (pod(labels={"gpugate.io/queue": "a"}), MUTATED),
    "KAI's queue": (pod(labels={"kai.scheduler/queue": "a"}), MUTATED),
    "Volcano's queue": (pod(annotations={"scheduling.volcano.sh/queue-name": "a"}), MUTATED),
    "a PodGroup": (pod(annotations={"scheduling.k8s.io/group-name": "a"}), MUTATED),
    "KAI's scheduler": (pod(schedulerName="kai-scheduler"), MUTATED),
    "a gang": (pod(annotations={"gpugate.io/gang-size": "auto"}), MUTATED),
    "a whole GPU": (pod(gpus=1), GPU),
    "a replica": (asks("nvidia.com/gpu.shared"), GPU),
    "a partition": (asks("nvidia.com/mig-1g.5gb"), GPU),
    "HAMi": (asks("nvidia.com/gpumem", 3000), GPU),
    "Volcano": (asks("volcano.sh/vgpu-memory", 3000), GPU),
    "KAI's fraction": (pod(annotations={"gpu-fraction": "0.5"}), GPU),
    "KAI's memory": (pod(annotations={"gpu-memory": "4096"}), GPU),
    "NvFractions": (pod(annotations={NVFRACTIONS.format("main"): "4Gi"}), GPU),
    "AMD": (asks("amd.com/gpu"), GPU),
    "TPU": (asks("google.com/tpu"), GPU),
    "Neuron": (asks("aws.amazon.com/neuron"), GPU),
    "Neuron's cores": (asks("aws.amazon.com/neuroncore"), GPU),
    "Neuron's older name": (asks("aws.amazon.com/neurondevice"), GPU),
    "the retired name": (asks("alpha.kubernetes.io/nvidia-gpu"), MUTATED),
    "Gaudi": (asks("habana.ai/gaudi"), GPU),
    "a claim": (pod(resourceClaims=[{"name": "a", "resourceClaimName": "a"}]), GPU),
    "a DeviceClass by its name": (asks("deviceclass.resource.kubernetes.io/gpu.nvidia.com"), GPU),
    "an init container": (pod(initContainers=[GPU_INIT]), GPU),
    "a sidecar": (pod(initContainers=[GPU_INIT | {"restartPolicy": "Always"}]), GPU),
    "a mirror pod": (pod(gpus=1, annotations=MIRROR, nodeName="n"), []),
    "kube-system": (build.pod("kube-system", gpus=1), []),
    "the GPU Operator": (build.pod("gpu-operator", gpus=1), []),
    "our own": (build.pod("gpugate-system", gpus=1), []),
    "a large pod": (large({}), MUTATED),
    "a large pod, its GPU last": (large({build.GPU: 1}), GPU),
    "too many containers to look at": (pod(containers=[*map(build.container, MANY)]), GPU),
}


@pytest.mark.parametrize(("new", "want"), NEW_PODS.values(), ids=NEW_PODS)
def test_new_pods(check, new, want):
    check("POST", collection_path(new), new, want)


# A namespace, a label and a number of GPUs -> the webhook that validates the new pod.
LABELLED = {
    (CAPPED, None, 0): "other-pods",
    (CAPPED, "other", 0): "other-pods",
    (CAPPED, "forged", 0): "other-pods",
    (CAPPED, None, 1): "unlabelled.gpu-pods",
    (CAPPED, "other", 1): "unlabelled.gpu-pods",
    (CAPPED, "gpu", 1): "gpu-pods",
    (CAPPED, "gpu", 0): "gpu-pods",
    (CREATE_SKIPS, None, 0): None,
    (ALL_SKIP, "other", 0): "labelled.other-pods",
    (ALL_SKIP, "forged", 1): "unlabelled.gpu-pods",
    (ALL_SKIP, "gpu", 1): "gpu-pods",
    (ALL_SKIP, "claim", 0): "gpu-pods",
}


@pytest.mark.parametrize(("namespace", "label", "gpus"), LABELLED)
def test_no_label_takes_a_new_pod_past_the_webhooks(check, namespace, label, gpus):
    new = build.pod(namespace, gpus=gpus, labels={ASKS_FOR: label} if label else {})
    want = MUTATED * bool(label or gpus) + ["/mutate/other-pods"] * (
        namespace == CAPPED and not label
    )
    if validator := LABELLED[namespace, label, gpus]:
        want.append(f"/validate/{validator}")
    check("POST", collection_path(new), new, want)


NAMES = (
    *("gpu", "GPU_memory", "Gpu.Fraction", "fraction", "gpu-fraction-num-devices", "min_cuda"),
    *("queue", "gang", "gpu.product", "cuda.runtime.major", "containers.main.limit", "gpumem"),
    *("queue-name", "vgpu-memory", "gpu-number", "nodegroup-resource-limits", "max-gpus", "app"),
)
PREFIXES = "", "gpugate.io/", "nvidia.com/", "volcano.sh/", "scheduling.volcano.sh/"
PREFIXES += "kai.scheduler/", "runai/", "example.com/"


def test_every_slip_that_is_warned_of_reaches_the_mutating_webhook(plane, recorder, check):
    warned = 0
    for prefix, name in itertools.product(PREFIXES, NAMES):
        key = prefix + name
        places = [pod(labels={key: "1"}), pod(annotations={key: "1"})]
        for new in places + [asks(key)] * bool(prefix):
            read = msgspec.convert(new, Pod, strict=False)
            if lint.pod_warnings(read, resources.split(read)[0], GpuRequest()):
                recorder.calls.clear()
                plane.api.request("POST", collection_path(new), new, dryRun="All")
                assert "/mutate/gpu-pods" in recorder.calls, new
                warned += 1
    assert warned > 50  # So that the loop has tested something.


def conditions_evaluated(plane):
    """By the API server's own count. None of these requests matches one."""
    text = plane.api.get("/metrics")
    name = "apiserver_admission_match_condition_exclusions_total"
    return sum(int(line.split()[-1]) for line in text.splitlines() if line.startswith(name))


@pytest.mark.usefixtures("check")
def test_a_pod_without_a_gpu_costs_two_conditions_and_its_status_none(plane):
    before = conditions_evaluated(plane)
    made = plane.api.create(pod())
    plane.api.patch(f"{path_of(made)}/status", {"status": {"phase": "Running"}})
    assert conditions_evaluated(plane) - before == 2


@pytest.mark.usefixtures("check")
def test_a_pod_with_no_containers_gets_the_api_servers_own_error(plane):
    reply = plane.api.request("POST", collection_path(pod()), pod(containers=None))
    assert "spec.containers: Required value" in reply.body["message"]


def meta(**fields):
    return {"metadata": fields}


def notes(key, value="x"):
    return meta(annotations={key: value})


RESIZE = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}}
RESIZE["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "2"}
UPDATES = {
    "an unrelated label": ("", meta(labels={"app": "x"}), False),
    "an unrelated annotation": ("", notes("note"), False),
    "the leader's term": ("", notes("gpugate.io/term"), False),
    "a claimant's victims": ("", notes("gpugate.io/victims"), False),
    "a finalizer removed": ("", meta(finalizers=None), False),
    "the gate lifted": ("", {"spec": {"schedulingGates": None}}, False),
    "a status": ("/status", {"status": {"phase": "Failed"}}, False),
    "our queue label": ("", meta(labels={"gpugate.io/queue": "b"}), True),
    "KAI's queue label": ("", meta(labels={"kai.scheduler/queue": "b"}), True),
    "Volcano's queue": ("", notes("scheduling.volcano.sh/queue-name"), True),
    "a PodGroup": ("", notes("scheduling.k8s.io/group-name"), True),
    "KAI's device count": ("", notes("gpu-fraction-num-devices"), True),
    "whether it is preemptible": ("", notes("gpugate.io/preemptible", "false"), True),
    "the charge changed": ("", notes("gpugate.io/charged-to"), True),
    "the charge removed": ("", notes("gpugate.io/charged-to", None), True),
    "every annotation removed": ("", meta(annotations=None), True),
    "the charge, through status": ("/status", notes("gpugate.io/charged-to"), True),
    "a resize": ("/resize", RESIZE, True),
}


# A pod's namespace, label and GPUs -> the webhooks for changes to it, and to its status.
EXISTING = {
    (ALL_SKIP, "gpu", 1): ("gpu-pod-updates", "gpu-pod-updates"),
    (ALL_SKIP, "other", 1): ("unlabelled.gpu-pod-updates", "labelled.gpu-pod-statuses"),
    (ALL_SKIP, "other", 0): ("unlabelled.other-pod-updates", "labelled.other-pod-statuses"),
    (ALL_SKIP, None, 0): ("unlabelled.other-pod-updates", None),
    (CREATE_SKIPS, None, 1): ("unlabelled.gpu-pod-updates", "unlabelled.gpu-pod-statuses"),
    (CAPPED, None, 0): ("unlabelled.other-pod-updates", "unlabelled.other-pod-statuses"),
}


@pytest.fixture(scope="module", params=EXISTING, ids=str)
def existing(request, plane, check):
    namespace, label, gpus = request.param
    new = build.pod(
        namespace,
        gpus=gpus or None,
        limits={"cpu": 1},
        labels={ASKS_FOR: label} if label else {},
        annotations={"gpugate.io/charged-to": "a"},
        schedulingGates=[{"name": build.GATE}],
    )
    new["metadata"]["finalizers"] = ["example.com/keep"]
    return path_of(plane.api.create(new)), EXISTING[request.param]


@pytest.mark.parametrize(("subresource", "patch", "reaches"), UPDATES.values(), ids=UPDATES)
def test_pod_updates(check, existing, subresource, patch, reaches):
    path, (of_the_pod, of_its_status) = existing
    hook = of_its_status if subresource == "/status" else of_the_pod
    check("PATCH", path + subresource, patch, [f"/validate/{hook}"] if reaches and hook else [])


def test_deleting_a_pod(check, existing):
    check("DELETE", existing[0], None, [])


@pytest.mark.parametrize(("was", "now"), [(None, "0.5"), ("0.5", None)], ids=["gains", "loses"])
def test_a_pod_that_gains_or_loses_a_gpu_counts_as_having_one(plane, check, was, now):
    path = path_of(plane.api.create(pod(annotations={"gpu-fraction": was} if was else {})))
    check("PATCH", path, notes("gpu-fraction", now), ["/validate/unlabelled.gpu-pod-updates"])


def test_annotations_too_many_to_compare_are_left_to_the_webhook_if_they_change(plane, check):
    path = path_of(plane.api.create(large({build.GPU: 1})))
    check("PATCH", path, meta(labels={"app": "x"}, finalizers=None), [])
    check("PATCH", path, notes("note"), ["/validate/unlabelled.gpu-pod-updates"])


def workload(kind):
    """A workload, and a function from a change of its template to a patch."""
    if kind in ("Job", "CronJob"):
        made = build.job("default", kind.lower(), gpus=1)
        made["spec"]["suspend"] = True  # Else its template cannot change.
    else:
        made = build.deployment("default", kind.lower(), gpus=1) | {"kind": kind}
    if kind == "CronJob":
        made |= {
            "kind": kind,
            "spec": {"schedule": "@daily", "jobTemplate": {"spec": made["spec"]}},
        }
        return made, lambda change: {"spec": {"jobTemplate": {"spec": {"template": change}}}}
    return made, lambda change: {"spec": {"template": change}}


SCALE_DOWN = {
    "Deployment": {"spec": {"replicas": 0}},
    "StatefulSet": {"spec": {"replicas": 0}},
    "DaemonSet": {"spec": {"minReadySeconds": 1}},
    "Job": {"spec": {"parallelism": 0}},
    "CronJob": {"spec": {"suspend": True}},
}


@pytest.mark.parametrize("kind", SCALE_DOWN)
def test_workloads(plane, check, kind):
    made, in_template = workload(kind)
    check("POST", collection_path(made), made, ["/validate/workloads"])
    path = path_of(plane.api.create(made))
    check("PATCH", path, in_template(notes("gpu-memory")), ["/validate/workloads"])
    check("PATCH", path, SCALE_DOWN[kind], [])
    check("DELETE", path, None, [])


def test_custom_workloads(plane, check):
    reached = ["/validate/custom-workloads"]
    bare = crds.WORKFLOW("w", namespace="default")
    made = bare | {"spec": {"entrypoint": "a"}}
    check("POST", collection_path(made), made, reached)
    check("POST", collection_path(bare), bare, [])
    path = path_of(plane.api.create(bare))
    check("PATCH", path, {"spec": made["spec"]}, reached)
    plane.api.patch(path, {"spec": made["spec"]} | meta(finalizers=["example.com/keep"]))
    check("PATCH", path, {"spec": {"entrypoint": "b"}}, reached)
    check("PATCH", path, {"status": {"phase": "Running"}}, [])
    check("PATCH", path, meta(finalizers=None), [])
    check("DELETE", path, None, [])
    plane.api.delete(path)
    check("PATCH", path, {"spec": {"entrypoint": "b"}}, [])


QUEUES = {
    "Namespace": (build.resource("v1", "Namespace", "q"), None),
    "Volcano": (crds.VOLCANO_QUEUE("q"), "parent"),
    "KAI": (crds.KAI_QUEUE("q"), "parentQueue"),
}


@pytest.mark.parametrize(("queue", "parent"), QUEUES.values(), ids=QUEUES)
def test_queues(plane, check, queue, parent):
    reached = ["/validate/queues"]
    capped = queue | meta(name="q", annotations=CAP)
    check("POST", collection_path(queue), queue, [])
    check("POST", collection_path(queue), capped, reached)
    path = path_of(plane.api.create(capped))
    check("PATCH", path, notes("note"), [])
    check("PATCH", path, notes("gpugate.io/max-gpus"), reached)
    check("PATCH", path, notes("volcano.sh/nodegroup-resource-limits"), reached)
    if parent:
        check("PATCH", path, {"spec": {parent: "a"}}, reached)
        plane.api.patch(path, {"spec": {parent: "a"}})
        check("PATCH", path, {"spec": {"priority": 2}}, [])
        check("PATCH", path, {"spec": {parent: "b"}}, reached)
    check("DELETE", path, None, [])


SHARE_FIELDS = {
    "capability": (crds.VOLCANO_QUEUE, lambda n: {build.GPU: n}),
    "deserved": (crds.VOLCANO_QUEUE, lambda n: {build.GPU: n}),
    "guarantee": (crds.VOLCANO_QUEUE, lambda n: {"resource": {build.GPU: n}}),
    "weight": (crds.VOLCANO_QUEUE, lambda n: n),
    "resources": (crds.KAI_QUEUE, lambda n: {"gpu": {"quota": n, "limit": -1}}),
}


@pytest.mark.parametrize("field", SHARE_FIELDS)
def test_a_schedulers_own_caps_and_shares(plane, check, field):
    (kind, value), reached = SHARE_FIELDS[field], ["/validate/queues"]
    queue = kind(field, spec={field: value(1)})
    check("POST", collection_path(queue), queue, reached)
    path = path_of(plane.api.create(queue))
    check("PATCH", path, {"spec": {field: value(2)}}, reached)
    check("PATCH", path, notes("note"), [])
    check("PATCH", f"{path}/status", {"status": {"running": 1}}, [])
