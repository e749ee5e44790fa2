"""A workload's gang is judged when the workload is applied, before any pod exists."""

from tests.webhook.policy import build as b
from tests.webhook.policy.build import gpus, workload
from tests.webhook.policy.custom import job_set, kubeflow, leader_worker_set, ray
from tests.webhook.policy.live import AUTOSCALER, SIZE, TOPOLOGY, capped, member, nodes
from tests.webhook.policy.rig import Case, Cluster, admit, table, too_large, unfit

NODE, AUTO = gpus(8), gpus(8, notes={SIZE: "auto"})
TWO = nodes(2)
ZONES = [*nodes(1, labels={"zone": "a"}), *nodes(1, 8, "m", labels={"zone": "b"})]
SINGLY = "one by one"


def job(body, pods, **spec):
    return workload("Job", body, parallelism=pods, **spec)


def quiet(body):
    return admit(body, warns=False)


CASES = {
    "it just fits": Case(TWO, quiet(job(member("g", 2), 2)), quiet(job(AUTO, 2))),
    "busy nodes are no reason": Case([*TWO, b.running(NODE, "n0")], quiet(job(AUTO, 2))),
    "too large for the nodes": Case(
        TWO,
        unfit(job(member("g", 3), 3), "3 places"),
        unfit(job(AUTO, 3)),
        unfit(workload("Deployment", AUTO, replicas=3)),
        unfit(workload("CronJob", AUTO, parallelism=3)),
        unfit(workload("StatefulSet", AUTO, replicas=3, podManagementPolicy="Parallel")),
    ),
    "too large for its cap": Case(
        [*TWO, capped(15)], too_large(job(member("g", 2), 2)), too_large(job(AUTO, 2))
    ),
    "too large for any one domain": Case(
        ZONES,
        unfit(job(member("g", 2, topology="zone"), 2), "zone"),
        unfit(job(gpus(8, notes={SIZE: "auto", TOPOLOGY: "zone"}), 2), "zone"),
    ),
    "more pods than the gang needs": Case(TWO, quiet(job(member("g", 2), 9))),
    "no gang, however many pods": Case([*TWO, capped(99)], quiet(job(NODE, 9))),
    "an autoscaler": Case([*TWO, AUTOSCALER], quiet(job(AUTO, 3))),
    "another scheduler's gang is held against caps only": Case(
        [*TWO, capped(24)],
        quiet(job(member("g", 3, gpus(8, schedulerName="volcano")), 3)),
        too_large(job(member("g", 4, gpus(8, schedulerName="volcano")), 4)),
    ),
    "in warn mode": Case(TWO, admit(job(AUTO, 3), warns="no_node_fits"), enforcement="warn"),
    "too few pods": Case(
        TWO,
        admit(job(member("g", 2), 1), warns="needs 2 pods"),
        admit(job(member("g", 2), 2, completions=1), warns="needs 2 pods"),
        admit(workload("Deployment", member("g", 2)), warns="needs 2 pods"),
    ),
    "a part of a gang is not refused": Case(TWO, admit(job(member("g", 9), 1), warns="needs 9")),
    "pods that start one by one": Case(
        TWO,
        admit(workload("StatefulSet", member("g", 2), replicas=2), warns="podManagementPolicy"),
        admit(workload("StatefulSet", AUTO, replicas=9), warns="podManagementPolicy"),
    ),
    "a kind that does not tell its size": Case(
        TWO, admit(workload("DaemonSet", AUTO), warns=SINGLY)
    ),
    "all templates count": Case(
        TWO,
        quiet(kubeflow(AUTO, AUTO)),
        unfit(kubeflow(AUTO, AUTO, replicas=2)),
        unfit(kubeflow(member("g", 3), member("g", 3), replicas=2)),
        unfit(leader_worker_set(AUTO, size=3)),
    ),
    "each group is a gang": Case(TWO, quiet(leader_worker_set(AUTO, size=2, replicas=5))),
    "one label on pods that are created in turn": Case(
        TWO,
        admit(
            kubeflow(
                member("g", 2),
                member("g", 2),
                kind="MPIJob",
                replicas=1,
                launcherCreationPolicy="WaitForWorkersReady",
            ),
            warns="gang",
        ),
    ),
    "only the minimum must fit": Case(
        TWO,
        quiet(kubeflow(AUTO, replicas=9, elasticPolicy={"minReplicas": 2})),
        quiet(ray(AUTO, group={"replicas": 9, "minReplicas": 2})),
        unfit(ray(AUTO, group={"replicas": 9, "minReplicas": 3})),
        unfit(ray(AUTO, kind="RayJob", group={"replicas": 9, "minReplicas": 3})),
    ),
    "a gang by default is warned of, for the nodes": Case(
        [*TWO, capped(99)],
        admit(kubeflow(NODE, replicas=3), warns=SINGLY),
        admit(job_set(NODE, 3), warns=SINGLY),
        quiet(kubeflow(NODE, replicas=2)),
    ),
    "and for its cap": Case([*TWO, capped(8)], admit(kubeflow(NODE, replicas=2), warns=SINGLY)),
    "with no cap it is no gang": Case(TWO, quiet(kubeflow(NODE, replicas=3))),
    "nor if it opts out": Case(
        [*TWO, capped(99)], quiet(kubeflow(gpus(8, notes={SIZE: "1"}), replicas=3))
    ),
    "no pods at all": Case(
        TWO, quiet(job(AUTO, 0)), quiet(workload("Deployment", AUTO, replicas=0))
    ),
    "as many pods as the API takes": Case(TWO, unfit(job(AUTO, 2**31 - 1))),
}


@table("case", CASES)
def test_a_workloads_gang(case):
    case.run()


def test_a_gang_that_is_too_large_can_be_scaled_down():
    old, new = (workload("Deployment", AUTO, replicas=count) for count in (9, 8))
    assert Cluster(*TWO).validate(new, old).reason == "admit"


def test_scaling_up_beyond_the_nodes_is_not_passed_in_silence():
    old, new = (workload("Deployment", AUTO, replicas=count) for count in (2, 3))
    answer = Cluster(*TWO).validate(new, old)
    assert "no_node_fits" in f"{answer.message} {answer.warnings}"
