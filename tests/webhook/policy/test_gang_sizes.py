"""Gangs that need no label: how many pods of each kind of workload start together."""

import copy

from tests.webhook.policy import build as b
from tests.webhook.policy.build import gpus
from tests.webhook.policy.custom import CPU, job_set, kubeflow, leader_worker_set, ray
from tests.webhook.policy.live import GANG, SIZE, Live, capped, nodes, owned
from tests.webhook.policy.rig import table

ONE, AUTO, OUT = gpus(), gpus(notes={SIZE: "auto"}), gpus(notes={SIZE: "1"})
KUBEFLOW, JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
LWS, KUEUE = "leaderworkerset.sigs.k8s.io/", "kueue.x-k8s.io/pod-group-"


def role(name, body=ONE, kind="PyTorchJob"):
    return owned(body, kind, labels={KUBEFLOW + "replica-type": name})


def launcher(body=ONE):
    labels = {KUBEFLOW + "operator-name": "mpi-operator", KUBEFLOW + "job-name": "app"}
    return owned(body, "Job", "app-launcher", labels)


def of_job_set(name, body=ONE, attempt=0):
    labels = {"jobset-name": "app", "replicatedjob-name": name, "restart-attempt": attempt}
    return owned(body, "Job", f"app-{name}-0", {JOBSET + k: v for k, v in labels.items()})


def of_group(group, index, body=ONE):
    labels = {LWS + "name": "app", LWS + "group-index": group, LWS + "worker-index": index}
    return owned(body, "StatefulSet", f"app-{group}" if index else "app", labels)


def of_ray(group, body=ONE):
    kind = "head" if group == "headgroup" else "worker"
    return owned(body, "RayCluster", labels={"ray.io/node-type": kind, "ray.io/group": group})


def of_kueue(count, **notes):
    return gpus(notes={KUEUE + "total-count": count} | notes, labels={KUEUE + "name": "app"})


def with_spec(workload, **spec):
    return workload | {"spec": workload["spec"] | spec}


def depending(workload):
    workload = copy.deepcopy(workload)
    workload["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "prepare", "status": "Complete"}]
    return workload


def built_in(kind, **spec):
    return b.workload(kind, AUTO, **spec)


JOB, SET = owned(AUTO, "Job"), owned(AUTO, "StatefulSet")
REPLICA = owned(AUTO, "ReplicaSet", "app-5d4f", {"pod-template-hash": "5d4f"})
MASTER, WORKER = role("master"), role("worker")
MPI_WORKER, HEAD = role("worker", kind="MPIJob"), of_ray("headgroup", CPU)
PREPARE, TRAIN = of_job_set("prepare", CPU), of_job_set("train")
IN_KAI = gpus(
    notes={"pod-group-name": "app"},
    schedulerName="kai-scheduler",
    labels={"kai.scheduler/queue": "q"},
)

# A workload, and the batches in which its pods must go. Within a batch, none goes before the last.
UNDER_A_CAP = {
    "a Job's parallelism": (built_in("Job", parallelism=3), [[JOB] * 3, [JOB]]),
    "its completions, if fewer": (built_in("Job", parallelism=3, completions=2), [[JOB] * 2]),
    "a Job that says neither": (built_in("Job"), [[JOB]]),
    "a Job is no gang by default": (b.workload("Job", ONE, parallelism=2), [[owned(ONE, "Job")]]),
    "a Deployment": (built_in("Deployment", replicas=3), [[REPLICA] * 3, [REPLICA]]),
    "a parallel StatefulSet": (
        built_in("StatefulSet", replicas=2, podManagementPolicy="Parallel"),
        [[SET] * 2],
    ),
    "an ordered StatefulSet": (built_in("StatefulSet", replicas=2), [[SET], [SET]]),
    "a PyTorchJob": (kubeflow(ONE, ONE, replicas=2), [[MASTER, WORKER, WORKER]]),
    "its replicas are 1 if left out": (kubeflow(ONE, ONE), [[WORKER, MASTER]]),
    "a master that no cap holds goes at once, and counts": (
        kubeflow(ONE, replicas=2),
        [[role("master", CPU)], [WORKER] * 2],
    ),
    "an elastic job's minimum": (
        kubeflow(ONE, ONE, replicas=4, elasticPolicy={"minReplicas": 2, "maxReplicas": 4}),
        [[MASTER, WORKER, WORKER], [WORKER]],
    ),
    "a TFJob": (
        kubeflow(ONE, ONE, kind="TFJob", replicas=2),
        [[role("chief", kind="TFJob"), *[role("worker", kind="TFJob")] * 2]],
    ),
    "an MPIJob": (kubeflow(ONE, ONE, kind="MPIJob", replicas=2), [[MPI_WORKER] * 2 + [launcher()]]),
    "a launcher that waits for the workers": (
        kubeflow(ONE, ONE, kind="MPIJob", replicas=2, launcherCreationPolicy="WaitForWorkersReady"),
        [[MPI_WORKER] * 2, [launcher()]],
    ),
    "a JobSet": (job_set(ONE, 2, parallelism=2), [[PREPARE], [TRAIN] * 4]),
    "each restart of a JobSet": (
        job_set(ONE, 2),
        [
            [PREPARE],
            [TRAIN] * 2,
            [of_job_set("prepare", CPU, 1)],
            [of_job_set("train", ONE, 1)] * 2,
        ],
    ),
    "a JobSet that starts in order": (
        with_spec(job_set(ONE, 2), startupPolicy={"startupPolicyOrder": "InOrder"}),
        [[TRAIN] * 2],
    ),
    "a Job that depends on another": (depending(job_set(ONE, 2)), [[TRAIN] * 2]),
    "each group of a LeaderWorkerSet": (
        leader_worker_set(ONE, size=3, replicas=2),
        [[of_group(group, index) for index in range(3)] for group in range(2)],
    ),
    "workers that wait for their leader": (
        with_spec(leader_worker_set(ONE, size=3), startupPolicy="LeaderReady"),
        [[of_group(0, 0)], [of_group(0, 1), of_group(0, 2)]],
    ),
    "a RayCluster's minimum": (
        ray(ONE, group={"replicas": 3, "minReplicas": 2}),
        [[HEAD], [of_ray("gpu")] * 2, [of_ray("gpu")]],
    ),
    "of several hosts each": (
        ray(ONE, ONE, group={"minReplicas": 1, "numOfHosts": 2}),
        [[of_ray("headgroup"), of_ray("gpu"), of_ray("gpu")]],
    ),
    "a RayCluster with no minimum": (ray(ONE, ONE), [[of_ray("headgroup")], [of_ray("gpu")]]),
    "a KAI PodGroup": (b.kai_pod_group("app", minMember=2, queue="q"), [[IN_KAI] * 2, [IN_KAI]]),
    "a Kueue pod group": (None, [[of_kueue(3)] * 3]),
    "under Kueue's fast admission": (None, [[of_kueue(3, **{KUEUE + "fast-admission": "true"})]]),
    "a Kueue pod group with a bad count": (None, [[of_kueue("many")]]),
    "a template opts out": (
        kubeflow(OUT, OUT, replicas=2),
        [[role("master", OUT)], [role("worker", OUT)]],
    ),
    "the others do not wait for it": (kubeflow(ONE, OUT, replicas=2), [[WORKER] * 2]),
    "a pod of a Kueue group opts out": (None, [[of_kueue(3, **{SIZE: "1"})]]),
    "auto on a bare pod": (None, [[AUTO]]),
    "auto on a kind whose size is unknown": (None, [[owned(AUTO, "SparkApplication")]]),
}
WITH_NO_CAP = {
    "auto needs no cap": (built_in("Job", parallelism=2), [[JOB] * 2]),
    "the default does": (kubeflow(ONE, ONE), [[MASTER], [WORKER]]),
    "auto on every template": (
        kubeflow(AUTO, AUTO),
        [[role("master", AUTO), role("worker", AUTO)]],
    ),
    "auto on the workers' alone": (
        kubeflow(AUTO, replicas=2),
        [[role("master", CPU)], [role("worker", AUTO)] * 2],
    ),
}


def in_a_cluster(workload, *objects):
    live = Live(*nodes(2), *objects)
    if workload:
        live.put(workload | {"metadata": workload["metadata"] | {"uid": "app"}})
    return live


def go_in_batches(live, batches):
    for number, batch in enumerate(batches):
        group = f"batch{number}"
        for body in batch[:-1]:
            live.submit(group, body)
            live.shows(**{group: "gang_incomplete"})
        live.submit(group, batch[-1])
        live.shows(**{group: "pending" if "schedulerName" in batch[0]["spec"] else "runs"})


@table("workload, batches", UNDER_A_CAP)
def test_under_a_cap(workload, batches):
    go_in_batches(in_a_cluster(workload, capped(16), b.kai_queue("q", max_gpus=16)), batches)


@table("workload, batches", WITH_NO_CAP)
def test_with_no_cap(workload, batches):
    go_in_batches(in_a_cluster(workload), batches)


def test_pods_wait_a_moment_for_their_workload_to_be_seen():
    live = in_a_cluster(None)
    live.submit("a", JOB)
    live.pass_time(4)
    live.shows(a="gated")
    live.change(b.workload("Job", AUTO, {"uid": "app"}, parallelism=2))
    live.pass_time(10)
    live.shows(a="gang_incomplete")


def test_pods_whose_workload_is_never_seen_go_singly():
    live = in_a_cluster(None)
    live.submit("a", JOB)
    live.pass_time(5)
    live.shows(a="runs")


def test_a_gang_shrinks_with_its_workload():
    live = in_a_cluster(built_in("Deployment", replicas=3))
    live.submit("a", REPLICA, 2)
    live.change(b.workload("Deployment", AUTO, {"uid": "app"}, replicas=2))
    live.shows(a="runs")


def test_an_elastic_jobs_master_is_among_those_that_go():
    elastic = kubeflow(ONE, ONE, replicas=3, elasticPolicy={"minReplicas": 1})
    live = in_a_cluster(elastic, capped(2))
    live.occupy("busy", gpus(2), "n0")
    live.submit("worker", WORKER, 3)
    live.submit("master", MASTER)
    live.remove("busy")
    live.shows(master="runs", worker="runs queue_full")


def test_an_elastic_jobs_workers_do_not_fill_the_cap_before_its_master_exists():
    elastic = kubeflow(ONE, ONE, replicas=3, elasticPolicy={"minReplicas": 1})
    live = in_a_cluster(elastic, capped(2))
    live.submit("worker", WORKER, 3)
    live.submit("master", MASTER)
    live.shows(master="runs", worker="runs queue_full")


def test_a_member_that_no_cap_holds_still_counts_once_it_has_succeeded():
    live = in_a_cluster(job_set(ONE, 2), capped(2))
    live.occupy("busy", gpus(2), "n0")
    live.submit("prepare", PREPARE)
    live.submit("train", TRAIN, 2)
    live.succeed("prepare")
    live.remove("busy")
    live.shows(train="runs")


def test_a_long_name_is_cut_to_fit_the_label():
    name = "a" * 62 + ".b"
    live = in_a_cluster(b.workload("Job", AUTO, {"name": name}, parallelism=2))
    assert live.submit("a", owned(AUTO, "Job", name)).pod["metadata"]["labels"][GANG] == "a" * 62


def test_two_kinds_of_one_name_are_two_gangs():
    live = in_a_cluster(built_in("Job", parallelism=2))
    live.put(built_in("Deployment", replicas=2))
    live.submit("job", JOB)
    live.submit("replica", REPLICA)
    live.shows(job="gang_incomplete", replica="gang_incomplete")


def test_a_member_that_no_cap_holds_counts_once_if_it_fails_and_is_replaced():
    live = in_a_cluster(kubeflow(ONE, replicas=2), capped(2))
    live.occupy("busy", ONE, "n0")
    live.submit("master", role("master", CPU))
    live.submit("worker", WORKER, 2)
    live.fail("master")
    live.submit("master", role("master", CPU))
    live.shows(worker="queue_full")
