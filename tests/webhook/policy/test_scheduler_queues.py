"""The queue that KAI or Volcano really puts a pod in, and what their own limits mean."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import GPU, gpus, kai_queue, namespace, pod, volcano_queue
from tests.webhook.policy.rig import Case, Cluster, admit, full, refuse, table, too_large, wait
from webhook.cache import sources
from webhook.policy.cycle.cycle import Cycles

H100 = b.whole("h100", 8)
KAI_QUEUE, KAI_GROUP = "kai.scheduler/queue", "pod-group-name"
VOLCANO_QUEUE, VOLCANO_GROUP = "scheduling.volcano.sh/queue-name", "scheduling.k8s.io/group-name"
LIMITS = "volcano.sh/nodegroup-resource-limits"


def kai(count=1, **more):
    return gpus(count, schedulerName="kai-scheduler", **more)


def volcano(count=1, **more):
    return gpus(count, schedulerName="volcano", **more)


def annotated(body, annotations):
    body["metadata"]["annotations"] |= annotations
    return body


KAI = {
    "a pod that names no queue is in default-queue": Case(
        [H100, kai_queue("default-queue", max_gpus=2)],
        too_large(kai(3), '"default-queue"'),
        admit(kai(2)),
        full(kai()),
        admit(gpus(3)),
    ),
    "our label does not take it out of that queue": Case(
        [H100, kai_queue("default-queue", max_gpus=1), kai_queue("roomy")],
        too_large(kai(2, labels={"gpugate.io/queue": "roomy"}), '"default-queue"'),
    ),
    "the project label names a queue, with the node pool if there is one": Case(
        [H100, kai_queue("lab", max_gpus=1), kai_queue("lab-fast", max_gpus=2)],
        too_large(kai(2, labels={"project": "lab"}), '"lab"'),
        too_large(kai(3, labels={"project": "lab", "kai.scheduler/node-pool": "fast"}), "lab-fast"),
        admit(kai(3, labels={"project": "absent"})),
    ),
    "the PodGroup's queue is charged beside the one that the pod names": Case(
        [H100, kai_queue("lab", max_gpus=1), kai_queue("q"), b.kai_pod_group("g", queue="lab")],
        too_large(kai(2, labels={KAI_QUEUE: "q"}, notes={KAI_GROUP: "g"}), '"lab"'),
    ),
    "a workload's own label wins over its template's": Case(
        [H100, kai_queue("lab", max_gpus=1), kai_queue("q")],
        too_large(
            b.workload("Job", kai(2, labels={KAI_QUEUE: "q"}), {"labels": {KAI_QUEUE: "lab"}}),
            '"lab"',
        ),
        admit(b.workload("Job", kai(2, labels={KAI_QUEUE: "q"}))),
    ),
    "its limit is left to it only in the queue that it uses": Case(
        [H100, kai_queue("small", gpu=1)],
        admit(kai(labels={"gpugate.io/queue": "small"})),
        full(kai(labels={"gpugate.io/queue": "small"})),
        admit(kai(labels={KAI_QUEUE: "small"})),
    ),
    "a namespace that the queue does not list cannot reach it by default": Case(
        [H100, kai_queue("default-queue", namespaces="lab")],
        refuse(kai(), "queue_forbidden", "default-queue"),
        admit(kai(ns="lab")),
    ),
    "a queue with children runs nothing": Case(
        [H100, kai_queue("dept"), kai_queue("squad", under="dept")],
        admit(kai(labels={KAI_QUEUE: "dept"}), warns="child queues"),
        admit(kai(labels={KAI_QUEUE: "squad"}), warns=False),
        admit(gpus(labels={KAI_QUEUE: "dept"}), warns=False),
    ),
    "a PodGroup is a gang": Case(
        [H100, namespace(max_gpus=4), *(b.kai_pod_group(g, minMember=2) for g in "ab")],
        wait(kai(2, notes={KAI_GROUP: "a"}), "gang_incomplete"),
        wait(kai(2, notes={KAI_GROUP: "b"}), "gang_incomplete"),
        admit(kai(2, notes={KAI_GROUP: "b"})),
        wait(kai(2, notes={KAI_GROUP: "a"}), "queue_full"),
    ),
}

VOLCANO = {
    "a pod that names no queue is in default": Case(
        [H100, volcano_queue("default", max_gpus=1)],
        too_large(volcano(2), '"default"'),
        admit(gpus(2)),
    ),
    "the namespace's annotation replaces default, also for a PodGroup": Case(
        [
            H100,
            annotated(namespace(), {VOLCANO_QUEUE: "lab"}),
            volcano_queue("lab", max_gpus=1),
            volcano_queue("q"),
            b.pod_group("g"),
        ],
        too_large(volcano(2), '"lab"'),
        too_large(volcano(2, notes={VOLCANO_GROUP: "g"}), '"lab"'),
        admit(volcano(2, notes={VOLCANO_QUEUE: "q"})),
    ),
    "the PodGroup's queue is charged, whatever the pod names": Case(
        [H100, volcano_queue("lab", max_gpus=1), volcano_queue("q"), b.pod_group("g", queue="lab")],
        too_large(volcano(2, notes={VOLCANO_GROUP: "g", VOLCANO_QUEUE: "q"}), '"lab"'),
        too_large(volcano(2, notes={VOLCANO_GROUP: "g"}, labels={"gpugate.io/queue": "q"}), "lab"),
    ),
    "members that have succeeded are not waited for": Case(
        [H100, namespace(max_gpus=4), b.pod_group("g", minMember=3) | {"status": {"succeeded": 2}}],
        admit(volcano(notes={VOLCANO_GROUP: "g"})),
    ),
    "a capability of 0 is no limit on CPU or memory, and a limit on GPUs": Case(
        [H100, volcano_queue("default", {"capability": {"cpu": "0", "memory": "0", GPU: "0"}})],
        admit(pod(requests={"cpu": 2, "memory": "1Gi"}, schedulerName="volcano")),
        too_large(volcano()),
    ),
    "a vGPU is no nvidia.com/gpu to Volcano, though it counts in our own caps": Case(
        [
            b.volcano_node("t4"),
            volcano_queue("default", {"capability": {GPU: "0"}}),
            namespace(max_gpus="0.5"),
        ],
        admit(b.fraction("0.5")),
        full(b.fraction("0.5"), "max-gpus"),
        mode="VolcanoVgpu",
    ),
    "empty group limits are none": Case(
        [
            H100,
            *(
                annotated(volcano_queue(name), {LIMITS: text})
                for name, text in {"blank": " ", "null": "null", "map": "{}"}.items()
            ),
        ],
        *(admit(volcano(notes={VOLCANO_QUEUE: name})) for name in ("blank", "null", "map")),
    ),
}


@table(
    "case",
    {f"KAI: {k}": v for k, v in KAI.items()} | {f"Volcano: {k}": v for k, v in VOLCANO.items()},
)
def test_a_schedulers_queue(case):
    case.run()


def test_an_owned_pod_waits_for_the_pod_group_that_tells_its_queue():
    """KAI goes by the top owner's label, which the pod does not show."""
    cluster = Cluster(H100, kai_queue("lab", max_gpus=1))
    cluster.store.set_served(sources.KAI_POD_GROUPS, True)
    created = cluster.create(kai(meta=b.owned_by("ReplicaSet")), dryRun=True).pod
    pods = [b.running(created, name=name, uid=name) for name in "ab"]
    cluster.put(*pods)
    assert len(cluster.state.pods.queued) == 2
    assert Cycles(cluster.state).run().lifts == []
    cluster.put(b.kai_pod_group("g", queue="lab", minMember=1))
    cluster.put(*(annotated(each, {KAI_GROUP: "g"}) for each in pods))
    assert [each.name for each in Cycles(cluster.state).run().lifts] == ["a"]


def test_an_owned_pod_is_not_gated_where_no_kai_queue_has_a_cap_of_ours():
    cluster = Cluster(H100, kai_queue("lab", gpu=1))
    cluster.store.set_served(sources.KAI_POD_GROUPS, True)
    created = cluster.create(kai(meta=b.owned_by("ReplicaSet")))
    assert (created.outcome, created.pod["spec"].get("schedulingGates")) == ("admit", None)


def test_pods_stay_in_the_queue_of_a_deleted_pod_group_until_they_end():
    group = b.kai_pod_group("g", queue="lab")
    member = b.running(kai(notes={KAI_GROUP: "g"}), "h100", name="a", uid="a")
    cluster = Cluster(H100, kai_queue("lab", max_gpus=1), group, member)
    cluster.delete(group)
    full(kai(labels={KAI_QUEUE: "lab"})).take(cluster)
    cluster.delete(member)
    assert cluster.state.cluster.pod_groups == {}


def test_kais_binder_may_write_the_memory_from_the_namespace_that_its_config_names():
    old = b.running(b.fraction("0.5", schedulerName="kai-scheduler"), "h100")
    new = annotated(b.running(old, "h100"), {b.nv("request"): "4Gi"})
    cluster = Cluster(H100, namespace(max_gpus=1), mode="NvFractions")

    def allowed_from():
        accounts = {n: f"system:serviceaccount:{n}:binder" for n in ("kai-scheduler", "platform")}
        answers = {
            n: cluster.validate(new, old, userInfo={"username": u}) for n, u in accounts.items()
        }
        return [name for name, answer in answers.items() if answer.reason == "admit"]

    assert allowed_from() == ["kai-scheduler"]
    cluster.put(b.thing("kai.scheduler/v1", "Config", "kai-config", spec={"namespace": "platform"}))
    assert allowed_from() == ["platform"]
