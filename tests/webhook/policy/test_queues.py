"""Which queue a pod is in, what it is charged to, and which node groups it may use."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import (
    GPU,
    GROUP,
    fraction,
    gpus,
    groups,
    kai_queue,
    namespace,
    pod,
    running,
    volcano_queue,
    whole,
)
from tests.webhook.policy.rig import (
    Case,
    admit,
    full,
    refuse,
    table,
    too_large,
    unfit,
    wait,
)

H100 = whole("h100", 8)
THREE = [whole("t4"), whole("l4"), whole("a10g")]
GROUPED = [
    *(whole("h100", 8, name, labels={GROUP: name}) for name in "abc"),
    whole("h100", 8, "free"),
]
VOLCANO = "scheduling.volcano.sh/queue-name"


def to(queue, count=1, key="gpugate.io/queue", **more):
    return gpus(count, labels={key: queue}, **more)


def cpu(amount, **more):
    return pod(requests={"cpu": amount}, **more)


def broken(body, *says):
    return refuse(body, "queue_misconfigured", *says)


ROUTES = {
    "our label tries Volcano, KAI, then a Namespace": Case(
        [
            H100,
            volcano_queue("q", max_gpus=1),
            kai_queue("q", max_gpus=2),
            kai_queue("r", max_gpus=2),
            namespace("r", max_gpus=0, namespaces="*"),
        ],
        too_large(to("q", 2), "Volcano"),
        admit(to("q", 2, "kai.scheduler/queue")),
        admit(to("r", 2)),
        refuse(gpus(notes={VOLCANO: "r"}), "queue_not_found", "Volcano"),
    ),
    "the namespace's default queue, unless the pod names one": Case(
        [
            H100,
            namespace(default_queue="d"),
            volcano_queue("d", max_gpus=1),
            volcano_queue("e", state=None),
        ],
        too_large(gpus(2), '"d"'),
        admit(to("e", 2)),
    ),
    "a default queue needs consent too": Case(
        [H100, namespace(default_queue="rich"), namespace("rich")],
        refuse(gpus(), "queue_forbidden", "rich", "team"),
    ),
    "a PodGroup gives the queue and the gang": Case(
        [H100, volcano_queue("q", max_gpus=3), b.pod_group("pg", queue="q", minMember=2)],
        wait(gpus(2, notes={"scheduling.k8s.io/group-name": "pg"}), "gang_incomplete", warns=True),
        too_large(gpus(2, notes={"scheduling.k8s.io/group-name": "pg"}), "gang", '"q"'),
    ),
    "namespaces are globs": Case(
        [H100, kai_queue("q", namespaces="lab-*, te?m"), volcano_queue("shut", state="Closing")],
        admit(to("q")),
        admit(to("q", ns="lab-1")),
        refuse(to("q", ns="my-lab-1"), "queue_forbidden"),
        refuse(to("shut"), "queue_closed", "Closing"),
    ),
    "a shared ancestor is charged once": Case(
        [
            H100,
            volcano_queue("org", max_gpus=2),
            volcano_queue("q", {"parent": "org"}),
            namespace(parent="org"),
        ],
        admit(to("q"), times=2),
        full(to("q"), '"org"'),
    ),
    "the ancestors of the queue and of the namespace are both charged": Case(
        [
            H100,
            volcano_queue("q", {"parent": "root"}),
            namespace(parent="org"),
            namespace("org", max_gpus=1, namespaces="team"),
        ],
        admit(to("q")),
        full(gpus(ns="org")),
    ),
    "KAI's limits are GPUs, millicores and megabytes, at every ancestor": Case(
        [
            H100,
            kai_queue("top", gpu=2.5, cpu=1500, memory=1000),
            kai_queue("q", under="top"),
            kai_queue("unset", gpu=None),
        ],
        too_large(to("q", 3), '"top"'),
        too_large(to("q", requests={"cpu": "1501m"})),
        too_large(to("q", requests={"memory": "1000Mi"})),
        admit(to("q", 2, requests={"cpu": "1500m", "memory": "1G"})),
        full(to("q")),
        admit(to("q", 1, "kai.scheduler/queue", schedulerName="kai-scheduler")),
        too_large(to("unset")),
    ),
    "Volcano's capability bounds its own vGPU resources": Case(
        [
            b.volcano_node("t4", "t4"),
            volcano_queue("q", {"capability": {b.VMEM: "8000", b.VGPU: "1"}}),
        ],
        admit(b.memory(8000, {VOLCANO: "q"}), times=2),
        too_large(b.memory(8001, {VOLCANO: "q"})),
        too_large(pod({b.VGPU: 2, b.VMEM: 100}, {VOLCANO: "q"})),
        mode="VolcanoVgpu",
    ),
    "a forged record of conversion hides no type": Case(
        [*THREE, namespace(max_accelerators="L4=0")],
        too_large(
            gpus(
                of="T4",
                notes={b.CONVERTED: "{}"},
                affinity=b.affinity([b.need(b.PRODUCT, "In", "NVIDIA-L4")]),
            )
        ),
    ),
    "our caps hold Volcano's own pods": Case(
        [H100, volcano_queue("q", {"capability": {GPU: "8"}}, max_gpus=1)],
        admit(gpus(notes={VOLCANO: "q"}, schedulerName="volcano")),
        full(gpus(notes={VOLCANO: "q"}, schedulerName="volcano"), "max-gpus"),
    ),
    "a forged record moves no pod": Case(
        [H100, namespace("rich"), volcano_queue("q", max_gpus=0)],
        too_large(to("q", notes={"gpugate.io/charged-to": "Namespace/rich"})),
    ),
    "a missing parent, a cycle, and an ancestor's slip": Case(
        [
            H100,
            namespace(parent="nobody"),
            namespace("x", parent="y", namespaces="*"),
            namespace("y", parent="x", namespaces="*"),
            namespace("org", max_accelerators="H100", namespaces="*"),
            namespace("child", parent="org"),
        ],
        broken(gpus(), "nobody"),
        broken(gpus(ns="x"), "x -> y -> x"),
        broken(gpus(ns="child"), '"org"', "max-accelerators"),
        admit(cpu(1, ns="child")),
        admit(gpus(ns="other")),
    ),
}

GROUPS = {
    "required, preferred and avoided groups, less the banned": Case(
        [
            *GROUPED,
            namespace(
                nodegroup_affinity=groups(required="c", preferred="a", avoided="b", never="c")
            ),
        ],
        admit(gpus(), lands="a b", prefers="a"),
        admit(cpu(1), lands="a b"),
        unfit(gpus(nodeSelector={"kubernetes.io/hostname": "free"})),
        refuse(gpus(nodeName="c"), "no_node_fits", "a, b"),
    ),
    "Volcano's own affinity is read, and the nearest is inherited": Case(
        [
            *GROUPED,
            volcano_queue("top", {"affinity": groups("a")}),
            volcano_queue("mid", {"parent": "top", "affinity": groups("b")}),
            volcano_queue("leaf", {"parent": "mid"}),
        ],
        admit(to("top"), lands="a"),
        admit(to("leaf"), lands="b"),
        admit(gpus(), lands="a b c free"),
    ),
    "a full group overflows, by any resource": Case(
        [
            *GROUPED,
            namespace(
                nodegroup_affinity=groups("ab", "a"),
                group_limits={"a": {"cpu": "8"}, "b": {GPU: 1}},
            ),
            running(cpu(6), "a"),
        ],
        admit(gpus(requests={"cpu": 4}), lands="b"),
        admit(gpus(requests={"cpu": 2}), lands="a"),
        full(gpus(requests={"cpu": 1})),
        too_large(gpus(2, requests={"cpu": 9})),
    ),
    "a queue's limits bind its own pods alone": Case(
        [
            *GROUPED,
            namespace(
                "org",
                namespaces="*",
                nodegroup_affinity=groups("a"),
                group_limits={"a": {GPU: "1"}},
            ),
            namespace(parent="org"),
        ],
        admit(gpus(4), lands="a"),
        admit(gpus(ns="org")),
        full(gpus(ns="org")),
    ),
    "limits without affinity leave the other nodes": Case(
        [*GROUPED, namespace(group_limits={"a": {GPU: "0"}})], admit(gpus(), lands="b c free")
    ),
    "lenient isolation": Case(
        [*GROUPED, namespace("own", nodegroup_affinity=groups("a"))],
        admit(gpus(), lands="free"),
        admit(gpus(ns="own"), lands="a"),
        admit(cpu(1, meta=b.owned_by("DaemonSet")), lands="a b c free"),
        nodeGroupIsolation="lenient",
    ),
    "strict isolation": Case(
        GROUPED,
        unfit(gpus(), "nodegroup-affinity"),
        admit(gpus(ns="kube-system")),
        nodeGroupIsolation="strict",
    ),
    "the offer is chosen within the groups": Case(
        [
            b.sliced("t4", 1, 4, labels={GROUP: "a"}),
            GROUPED[1],
            namespace(nodegroup_affinity=groups("b")),
        ],
        admit(fraction("0.25"), lands="b", warns="whole"),
    ),
}


@table("case", ROUTES | GROUPS)
def test_queues(case):
    case.run()
