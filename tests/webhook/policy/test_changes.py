"""Waiting pods, when a queue is deleted, the nodes of a type go, or a gang's cap is lowered."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import gpus, namespace, volcano_queue, whole
from tests.webhook.policy.rig import Cluster, admit, full, refuse, table, wait
from webhook.cache.queue_cache import KEEP_SECONDS
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait

H100, L4 = whole("h100", 8), whole("l4")
AUTOSCALER = b.thing("karpenter.sh/v1", "NodePool", "gpu")
OTHER_GATE = {"name": "example.com/other"}


def to(queue, count=1):
    return gpus(count, labels={"gpugate.io/queue": queue})


def member(count=2, size=4, **more):
    gang = {"labels": {"gpugate.io/gang": "g"}, "notes": {"gpugate.io/gang-size": size}}
    return gpus(count, **gang, **more)


def create(cluster, body, name, on=None):
    """Store the pod as the webhooks leave it. With `on`, it has been released and bound since."""
    answer = cluster.create(body, dryRun=True)
    assert answer.reason == "admit", answer.message
    if on:
        answer.pod["spec"].pop("schedulingGates", None)
    cluster.put(stored := b.running(answer.pod, on, name=name, uid=name))
    return stored


def fates(cluster):
    """For each gated pod, "goes" or the code of the reason why it waits."""
    state = cluster.state
    state.refresh(state.cluster)
    outcome = (cycles := Cycles(state)).run()
    going = {pod.name for pod in outcome.lifts}
    return {
        pod.name: "goes" if pod.name in going else reason_to_wait(cycles, pod, outcome.usage).code
        for pod in state.pods.queued.values()
    }


QUEUES = {
    "Volcano": volcano_queue,
    "KAI": b.kai_queue,
    "Namespace": lambda name, **settings: namespace(name, namespaces="*", **settings),
}


@table("make", QUEUES)
def test_the_pods_of_a_deleted_queue_wait_until_it_is_back(make):
    cluster = Cluster(H100, queue := make("q", max_gpus=1, when_full="wait"))
    first = create(cluster, to("q"), "a", on="h100")
    create(cluster, to("q"), "b")
    create(cluster, to("q"), "c")
    cluster.delete(queue)
    cluster.delete(first)
    cluster.pass_time(10 * KEEP_SECONDS)
    assert fates(cluster) == {"b": "queue_not_found", "c": "queue_not_found"}
    refuse(to("q"), "queue_not_found", "was deleted").take(cluster)
    cluster.put(queue)
    assert fates(cluster) == {"b": "goes", "c": "queue_full"}


@table("make", QUEUES)
def test_the_running_pods_of_a_deleted_child_stay_charged_to_its_parent(make):
    children = [make(name, parent="org") for name in ("left", "right")]
    cluster = Cluster(H100, make("org", max_gpus=2), *children)
    create(cluster, to("left", 2), "a", on="h100")
    cluster.delete(children[0])
    cluster.pass_time(10 * KEEP_SECONDS)
    full(to("right"), '"org" uses 2').take(cluster)


def test_a_process_that_never_saw_the_queue_holds_its_pods_too():
    pod = create(Cluster(H100, volcano_queue("q", max_gpus=1)), to("q"), "a")
    assert fates(Cluster(H100, pod)) == {"a": "queue_not_found"}


def test_a_namespace_of_the_same_name_takes_over_only_if_it_has_a_cap():
    cluster = Cluster(H100, namespace(), queue := volcano_queue("team", max_gpus=1))
    cluster.delete(queue)
    refuse(to("team"), "queue_not_found").take(cluster)
    cluster.put(namespace(max_gpus=2))
    admit(to("team", 2)).take(cluster)


def test_a_deleted_queue_without_pods_is_forgotten():
    cluster = Cluster(H100, namespace(), queue := volcano_queue("team", max_gpus=1))
    cluster.delete(queue)
    cluster.pass_time(KEEP_SECONDS + 1)
    admit(to("team", 2)).take(cluster)


def test_a_pod_in_a_namespace_that_was_created_again_waits_until_that_is_seen():
    cluster = Cluster(H100, team := namespace(max_gpus=1))
    cluster.delete(team)
    create(cluster, gpus(), "a")
    assert fates(cluster) == {"a": "queue_not_found"}
    cluster.put(team)
    assert fates(cluster) == {"a": "goes"}


L4_POOL = {"name": "l4", "labels": {b.PRODUCT: "NVIDIA-L4"}, "capacity": {b.GPU: "4"}}
CAN_GROW = {
    "nothing adds nodes": ([], {}, {"untyped": "queue_full", "typed": "nodes_full"}),
    "an autoscaler": ([AUTOSCALER], {}, {"untyped": "goes", "typed": "goes"}),
    "infeasible: warn": ([], {"infeasible": "warn"}, {"untyped": "goes", "typed": "goes"}),
    "a node pool": ([], {"nodePools": [L4_POOL]}, {"untyped": "goes", "typed": "goes"}),
}


@table("objects, config, want", CAN_GROW)
def test_a_pod_goes_towards_nodes_that_are_gone_only_if_they_can_come_back(objects, config, want):
    team = namespace(max_gpus=8, max_accelerators="H100=2", scheduling="greedy_capacity")
    cluster = Cluster(H100, L4, team, *objects, **config)
    create(cluster, gpus(2, "H100"), "runs", on="h100")
    create(cluster, gpus(), "untyped")
    create(cluster, gpus(of="L4"), "typed")
    cluster.delete(L4)
    assert fates(cluster) == want
    cluster.put(L4)
    assert set(fates(cluster).values()) == {"goes"}


def test_a_member_clusters_pod_goes_towards_nodes_that_are_gone_only_if_it_has_no_others():
    team = namespace(max_gpus=8, max_accelerators="H100=2", scheduling="greedy_capacity")
    cluster = Cluster(H100, L4, team)
    cluster.state.cluster.name = "east"
    create(cluster, gpus(2, "H100"), "runs", on="h100")
    create(cluster, gpus(), "untyped")
    create(cluster, gpus(of="L4"), "typed")
    cluster.delete(L4)
    assert fates(cluster) == {"untyped": "queue_full", "typed": "goes"}


def test_a_pod_that_waits_for_a_type_that_is_gone_holds_neither_the_cap_nor_the_line():
    cluster = Cluster(H100, L4, namespace(max_gpus=2))
    cluster.delete(L4)
    wait(gpus(2, "L4"), "nodes_full", "nodePools").take(cluster)
    admit(gpus(2), lands="h100").take(cluster)


def test_without_a_cap_such_a_pod_is_left_to_the_scheduler():
    cluster = Cluster(H100, L4)
    cluster.delete(L4)
    admit(gpus(of="L4"), warns="scaled to zero", has={"schedulingGates": None}).take(cluster)


LOWERED = {
    "one cap": ({"max_gpus": 8}, {"max_gpus": 6}),
    "the caps of all its types together": (
        {"max_accelerators": "H100=4, L4=4"},
        {"max_accelerators": "H100=3, L4=5"},
    ),
}


@table("before, after", LOWERED)
def test_a_gang_that_its_caps_can_no_longer_hold_makes_no_queue_full(before, after):
    cluster = Cluster(H100, L4, namespace(**before))
    for name in "abcd":
        create(cluster, member(), name)
    cluster.put(namespace(**after))
    assert fates(cluster) == dict.fromkeys("abcd", "exceeds_cap")
    assert cluster.create(gpus(), dryRun=True).outcome == "admit"
    cluster.put(namespace(**before))
    assert fates(cluster) == dict.fromkeys("abcd", "goes")
    assert cluster.create(gpus(), dryRun=True).outcome == "queue_full"


HELD = {"it has nodes": {}, "its nodes are gone": {"of": "L4"}}


@table("more", HELD)
def test_a_gang_with_a_member_behind_another_gate_waits_and_makes_no_queue_full(more):
    cluster = Cluster(H100, L4, namespace(max_gpus=8), rememberNodesFor="0")
    for name in "abc":
        create(cluster, member(), name)
    create(cluster, member(schedulingGates=[OTHER_GATE], **more), "d")
    cluster.delete(L4)
    assert fates(cluster) == dict.fromkeys("abc", "gang_incomplete")
    admit(gpus(8)).take(cluster)
