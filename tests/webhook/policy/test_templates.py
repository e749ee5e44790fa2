"""The pod templates of other projects' workloads."""

import copy
import json
from functools import partial

import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import custom as c
from tests.webhook.policy.build import GPU, fraction, gpus, namespace, pod, whole, workload
from tests.webhook.policy.rig import Case, Cluster, admit, invalid, refuse, table, too_large, unfit
from webhook.errors import InputError
from webhook.files.config_file import parse_config
from webhook.policy.workloads.kinds import KINDS
from webhook.policy.workloads.templates import MAX_TEMPLATES

H100, SLICED = whole("h100", 8), b.sliced("t4", 1, 4)
TAINTED = whole("h100", 8, taints=[b.taint("dedicated")])
CAPPED, WAITS = namespace(max_gpus=4), namespace(max_gpus=4, when_full="wait")
ELSEWHERE = {"nodeSelector": {"pool": "none"}}
UNSURE = "unless a runtime, patch or parameter changes this"


def workflow(body, **spec):
    return c.workflow(c.step(c.CPU, "prepare"), c.step(body), **spec)


# How to put a pod into it, and the name of that template.
PLACES = {
    "PyTorchJob": (c.kubeflow, "Worker"),
    "its master": (partial(c.kubeflow, c.CPU), "Master"),
    "TFJob": (partial(c.kubeflow, kind="TFJob"), "Worker"),
    "MPIJob": (partial(c.kubeflow, kind="MPIJob"), "Worker"),
    "JobSet": (c.job_set, "train"),
    "TrainJob": (c.train_job, "trainer"),
    "LeaderWorkerSet": (partial(c.leader_worker_set, leader=c.CPU), "workerTemplate"),
    "its leader": (partial(c.leader_worker_set, c.CPU), "leaderTemplate"),
    "RayCluster": (c.ray, "gpu"),
    "its head": (partial(c.ray, c.CPU), "headGroupSpec"),
    "RayJob": (partial(c.ray, kind="RayJob"), "gpu"),
    "its submitter": (
        lambda body: c.ray(c.CPU, kind="RayJob", submitterPodTemplate=c.template(body)),
        "submitterPodTemplate",
    ),
    "RayService": (partial(c.ray, kind="RayService"), "gpu"),
    "Volcano's Job": (c.volcano_job, "train"),
    "InferenceService": (c.inference_service, "predictor"),
    "its older form": (partial(c.inference_service, server="triton"), "predictor"),
    "its transformer": (partial(c.inference_service, server="", part="transformer"), "transformer"),
    "its explainer": (partial(c.inference_service, server="art", part="explainer"), "explainer"),
    "LLMInferenceService": (c.llm_service, "spec.template"),
    "its prefill workers": (
        lambda body: c.llm_service(c.CPU, prefill={"worker": body["spec"]}),
        "spec.prefill.worker",
    ),
    "Notebook": (c.notebook, "spec.template"),
    "Workflow": (workflow, "train"),
    "its script": (lambda body: c.workflow(c.step(body, form="script")), "train"),
    "its container set": (
        lambda body: c.workflow({"name": "set", "containerSet": body["spec"]}),
        "set",
    ),
    "its sidecar": (
        lambda body: c.workflow(c.step(c.CPU, sidecars=body["spec"]["containers"])),
        "train",
    ),
    "its inline step": (
        lambda body: c.workflow(
            {"name": "all", "steps": [[{"name": "a", "inline": c.step(body)}]]}
        ),
        "a",
    ),
}


def test_every_custom_kind_has_a_case():
    made = [make(c.CPU) for make, _ in PLACES.values()]
    covered = {(each["apiVersion"].partition("/")[0], each["kind"]) for each in made}
    assert covered == {(row.group, row.kind) for row in KINDS if not row.built_in}


@table(("make", "name"), PLACES)
def test_each_template_is_judged_and_named(make, name):
    named = f': template "{name}": '
    Case(
        [H100, CAPPED, b.running(gpus(4), "h100")],
        unfit(make(gpus(64)), named),
        too_large(make(gpus(5)), named),
        invalid(make(pod({GPU: 1, b.GPUMEM: "16Gi"})), named),
        admit(make(gpus(2)), warns=False),
    ).run()


def with_notes(body, notes):
    return body | {"metadata": body["metadata"] | {"annotations": notes}}


HALF, DECIMAL = {"gpu-fraction": "0.5"}, pod({GPU: "0.5"})
TO_MAIN = {"gpu-fraction-container-name": "main"}
CASES = {
    "the pod that is shown is the one with a GPU": Case(
        [SLICED], admit(c.kubeflow(fraction("0.25")), gets={GPU: 1})
    ),
    "a malformed request is told first": Case(
        [H100], invalid(c.kubeflow(fraction("0,5"), gpus(64)), '"Worker"')
    ),
    "a warning names its template": Case(
        [H100], admit(c.ray(pod(None, {"gpu_memory": "1"})), warns='template "gpu": the annot')
    ),
    "warn mode": Case(
        [H100],
        admit(c.ray(gpus(64)), warns='would be refused: INFEASIBLE no_node_fits: template "gpu"'),
        enforcement="warn",
    ),
    "a decimal works where the operator makes the pods itself": Case(
        [SLICED],
        admit(c.kubeflow(DECIMAL), gets={GPU: 2}),
        admit(c.ray(DECIMAL), gets={GPU: 2}),
        *(
            invalid(make(DECIMAL), "gpu-fraction")
            for make in (c.job_set, c.leader_worker_set, c.notebook, c.inference_service)
        ),
    ),
    "a request on the object reaches the pods of some kinds": Case(
        [SLICED],
        admit(c.notebook(fraction("0.5")), gets={GPU: 2}, warns=False),
        admit(c.inference_service(fraction("0.5")), gets={GPU: 2}, warns=False),
        admit(c.llm_service(fraction("0.5")), gets={GPU: 2}, warns=False),
        admit(with_notes(c.kubeflow(c.CPU), HALF), gets={}, warns="Move it to the pod template"),
    ),
    "a predictor's annotation wins": Case(
        [SLICED], admit(c.inference_service(fraction("2"), annotations=HALF), gets={GPU: 2})
    ),
    "Argo's own container is the first": Case(
        [SLICED],
        admit(workflow(fraction("0.5")), warns='goes to the first container, "wait"'),
        admit(
            workflow(fraction("0.5", TO_MAIN)),
            each_gets={"wait": {}, "main": {GPU: 2}},
            warns=False,
        ),
    ),
    "Argo's workflow-wide settings": Case(
        [H100],
        unfit(workflow(gpus(), **ELSEWHERE)),
        admit(workflow(gpus(nodeSelector={"kubernetes.io/hostname": "h100"}), **ELSEWHERE)),
        admit(c.workflow(c.step(gpus()), {"dag": {}, "nodeSelector": {"a": "b"}}, **ELSEWHERE)),
        invalid(workflow(c.CPU, podMetadata={"annotations": {"gpu-fraction": "0,5"}})),
        unfit(workflow(c.CPU, templateDefaults={"container": gpus(64)["spec"]["containers"][0]})),
        admit(workflow(c.CPU, templateDefaults={"script": gpus(64)["spec"]["containers"][0]})),
    ),
    "a Volcano Job's queue and scheduler": Case(
        [H100, b.volcano_queue("small", {"capability": {GPU: "2"}})],
        too_large(c.volcano_job(gpus(4), queue="small"), 'Volcano queue "small"'),
        refuse(c.volcano_job(gpus(), queue="smal"), "queue_not_found", "spec.queue names"),
        admit(c.volcano_job(gpus(2), queue="small"), has={"schedulerName": "volcano"}),
        admit(c.volcano_job(gpus(), schedulerName="other"), has={"schedulerName": "other"}),
    ),
    "a runtime may add tolerations": Case(
        [TAINTED],
        unfit(c.kubeflow(gpus()), "dedicated"),
        unfit(c.inference_service(gpus(), server="")),
        *(
            admit(make(gpus()), warns=False, has={"tolerations": None})
            for make in (c.train_job, c.inference_service, c.llm_service, workflow)
        ),
    ),
    "a runtime may select another type than the default": Case(
        [H100, namespace(default_gpu_type="A100")],
        unfit(c.kubeflow(gpus())),
        admit(c.train_job(gpus()), warns=UNSURE),
        unfit(c.inference_service(gpus(of="A100"))),
    ),
    "a runtime may select the type of another vendor": Case(
        [b.node("amd", None, {"amd.com/gpu": 8}), namespace(max_accelerators="H100=4")],
        refuse(c.kubeflow(pod({"amd.com/gpu": 1})), "gpu_type_unspecified"),
        admit(c.train_job(pod({"amd.com/gpu": 1})), warns=UNSURE),
    ),
    "a runtime may add GPUs and containers": Case(
        [H100],
        admit(c.inference_service(pod(None, {b.TYPE: "H100"})), warns=False),
        admit(c.inference_service(fraction("0.5", TO_MAIN)), warns=UNSURE),
    ),
    "KServe replaces the GPUs of a model on several nodes": Case(
        [H100], admit(c.inference_service(gpus(64), workerSpec={}), warns=UNSURE)
    ),
    "a TrainJob's patch may name another queue": Case(
        [H100, namespace(default_queue="gone")],
        refuse(c.train_job(gpus()), "queue_not_found"),
        admit(c.train_job(gpus(), runtimePatches=[{"labels": {b.GATE: "team"}}]), warns=UNSURE),
    ),
    "parameters are not judged": Case(
        [H100],
        admit(workflow(fraction("{{inputs.parameters.share}}")), warns=False),
        admit(workflow(gpus("{{inputs.parameters.gpus}}")), warns=False),
        admit(workflow(gpus(nodeSelector={"pool": "{{workflow.parameters.pool}}"})), warns=False),
        admit(workflow(gpus(affinity=b.affinity([b.need("pool", "In", "{{p}}")]))), warns=False),
        admit(workflow(gpus(64, labels={b.GATE: "{{p}}"})), warns=UNSURE),
        unfit(workflow(gpus(64, labels={"run": "{{workflow.name}}"}))),
    ),
    "a podSpecPatch may replace the resources": Case(
        [H100],
        admit(workflow(gpus(64), podSpecPatch="containers: [{resources: {}}]"), warns=UNSURE),
        unfit(workflow(gpus(64), podSpecPatch="terminationGracePeriodSeconds: 5")),
    ),
    "a configured kind": Case(
        [TAINTED],
        unfit(c.custom("example.com/v3", "Run", {"roles": {"a": c.template(gpus(64))}}), '"a"'),
        unfit(c.custom("example.com/v3", "Run", {"pod": gpus(64)["spec"]}), '"spec.pod"'),
        admit(c.custom("example.com/v3", "Run", {"roles": [c.template(gpus())]}), warns=False),
        workloads=[
            {"group": "example.com", "kind": "Run", "plural": "runs"}
            | {"templates": ["spec.roles.*", "spec.pod"]}
        ],
    ),
    "a configured row replaces ours": Case(
        [H100],
        admit(c.kubeflow(gpus(64))),
        unfit(c.kubeflow(c.CPU, gpus(64))),
        workloads=[
            {"group": "kubeflow.org", "kind": "PyTorchJob", "plural": "pytorchjobs"}
            | {"templates": ["spec.pytorchReplicaSpecs.Master.template"]}
        ],
    ),
    "its templates are in another object": Case(
        [H100], admit(c.workflow(workflowTemplateRef={"name": "a"}), warns="no pod template")
    ),
    "too many templates": Case(
        [H100],
        admit(
            c.workflow(*[c.step(c.CPU)] * MAX_TEMPLATES, c.step(gpus(64))), warns="only the first"
        ),
    ),
}


@table("case", CASES)
def test_templates(case):
    case.run()


def test_further_refusals_are_told_too():
    answer = Cluster(H100).validate(c.kubeflow(gpus(64), gpus(32)))
    assert 'template "Master"' in answer.message
    assert [w.partition(": container")[0] for w in answer.warnings] == [
        'also INFEASIBLE no_node_fits: template "Worker"'
    ]


def test_check_refuses_what_the_api_server_would_refuse_of_the_pods():
    result = Cluster(H100).check(c.kubeflow(pod(requests={GPU: 1})))
    assert result.message.startswith(
        'invalid_request: template "Worker": container "main" requests'
    )
    # A ServingRuntime may have the limit.
    assert Cluster(H100).check(c.inference_service(pod(requests={GPU: 1}))).verdict == "admit"


ONE = gpus()
SIX_PODS = {
    "PyTorchJob": c.kubeflow(ONE, replicas=6),
    "JobSet": c.job_set(ONE, 2, parallelism=5, completions=3),
    "TrainJob": c.train_job(ONE, 6),
    "LeaderWorkerSet": c.leader_worker_set(ONE, size=3, replicas=2),
    "one with a leader's template": c.leader_worker_set(ONE, c.CPU, size=4, replicas=2),
    "RayCluster": c.ray(ONE, group={"minReplicas": 3, "numOfHosts": 2}),
    "Volcano's Job": c.volcano_job(ONE, 6),
    "InferenceService": c.inference_service(ONE, minReplicas=6),
    "LLMInferenceService": c.llm_service(ONE, replicas=6),
}


@table("body", SIX_PODS)
def test_pods_are_counted(body):
    Case([H100, CAPPED], admit(body, warns="6 pods of this size need 6")).run()


LIMIT = {"activeDeadlineSeconds": 600}
DEADLINES = {
    "Job": (WAITS, workload("Job", ONE, **LIMIT), "spec"),
    "CronJob": (WAITS, workload("CronJob", ONE, **LIMIT), "spec.jobTemplate.spec"),
    "once for two templates": (WAITS, c.kubeflow(ONE, ONE, runPolicy=LIMIT), "spec.runPolicy"),
    "JobSet": (WAITS, c.job_set(ONE, **LIMIT), "spec.replicatedJobs[1].template.spec"),
    "TrainJob": (WAITS, c.train_job(ONE, **LIMIT), "spec"),
    "RayJob": (WAITS, c.ray(ONE, kind="RayJob", **LIMIT), "spec"),
    "Workflow": (WAITS, workflow(ONE, **LIMIT), "spec"),
    "no deadline": (WAITS, workload("Job", ONE), None),
    "a pod's deadline starts with the pod": (WAITS, workload("Job", gpus(**LIMIT)), None),
    "the cap does not concern it": (WAITS, workload("Job", c.CPU, **LIMIT), None),
    "the cap rejects": (CAPPED, workload("Job", ONE, **LIMIT), None),
    "the cap is not enforced": (
        namespace(max_gpus=4, when_full="wait", enforcement="warn"),
        workload("Job", ONE, **LIMIT),
        None,
    ),
}


@table(("queue", "body", "path"), DEADLINES)
def test_a_deadline_that_runs_while_pods_wait(queue, body, path):
    warnings = Cluster(H100, queue).validate(body).warnings
    told = [each.partition(" runs while the pods wait")[0] for each in warnings]
    assert told == ([f"{path}.activeDeadlineSeconds"] if path else [])


def edited(body, **meta):
    return body | {"metadata": body["metadata"] | meta}


HUGE = gpus(64)
RESPELT = pod({GPU: 64, "memory": "1Gi"}, more=[b.box("log", resources={})])
UPDATES = {
    "status": (workflow(HUGE), workflow(HUGE) | {"status": {"phase": "Failed"}}, "admit"),
    "a finalizer": (c.ray(HUGE), edited(c.ray(HUGE), finalizers=["a"]), "admit"),
    "a note that reaches the pod": (c.notebook(HUGE), c.notebook(gpus(64, "H100")), "admit"),
    "while deleted": (c.ray(ONE), edited(c.ray(HUGE), deletionTimestamp="2026-01-01"), "admit"),
    "scaling": (c.ray(HUGE), c.ray(HUGE, group={"replicas": 0}), "admit"),
    "scaling by kubectl apply": (
        c.inference_service(HUGE),
        with_notes(
            c.inference_service(HUGE, minReplicas=0),
            {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
        ),
        "admit",
    ),
    "the operator's own spelling": (
        c.ray(pod({GPU: 64, "memory": "1024Mi"}, more=[b.box("log")])),
        c.ray(RESPELT),
        "admit",
    ),
    "another template": (c.ray(HUGE), c.ray(HUGE, ONE), "admit"),
    "the template itself": (c.ray(HUGE), c.ray(gpus(65)), "no_node_fits"),
    "one that was unreadable": (c.ray(HUGE, group={"replicas": "1"}), c.ray(HUGE), "no_node_fits"),
}


@table(("old", "new", "reason"), UPDATES)
def test_only_a_changed_template_is_refused(old, new, reason):
    assert Cluster(H100).validate(new, old).reason == reason


def test_a_custom_resource_keeps_numbers_and_nulls_as_they_were_sent():
    container = {"name": "a", "env": None, "resources": {"limits": {GPU: 64, "cpu": 0.5}}}
    body = c.kubeflow({"metadata": {"labels": None}, "spec": {"containers": [container]}})
    assert Cluster(H100).validate(body).reason == "no_node_fits"


UNREADABLE = {
    "a count in quotes": (
        c.ray(ONE, group={"replicas": "2"}),
        "spec.workerGroupSpecs[0].replicas: expected a whole number, got a string",
    ),
    "a vast count": (c.train_job(ONE, 2**31), "spec.trainer.numNodes: too large"),
    "a map for a list": (
        c.kubeflow({"metadata": {}, "spec": {"containers": {"name": "a"}}}),
        "spec.pytorchReplicaSpecs.Worker.template.spec.containers: expected array, got object",
    ),
    "text for the spec": (c.custom("ray.io/v1", "RayJob", "x"), "spec: expected a map"),
}


@table(("body", "cause"), UNREADABLE)
def test_an_unreadable_object_passes_the_webhook_and_stops_check(body, cause):
    answer = Cluster(H100).validate(body)
    assert (answer.reason, [cause in each for each in answer.warnings]) == ("admit", [True])
    with pytest.raises(InputError) as error:
        Cluster(H100).check(body)
    assert cause in str(error.value)


def spoiled(value, junk):
    """Copies of a value, each with one of its parts replaced."""
    yield junk
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in spoiled(value[key], junk):
                made = copy.copy(value)
                made[key] = part
                yield made


@table("make", {name: make for name, (make, _) in PLACES.items()})
def test_no_field_of_the_wrong_type_crashes_a_review(make):
    cluster, whole_object = Cluster(H100, CAPPED), make(gpus(labels={"app": "a"}))
    for junk in None, True, "x", -1.5, [[]], {"name": {}}:
        for spec in spoiled(whole_object["spec"], junk):
            body = whole_object | {"spec": spec}
            assert cluster.validate(body, whole_object).reason in ("admit", "invalid_request")
            try:
                assert cluster.check(body).reason in (None, "invalid_request")
            except InputError as error:
                assert "spec" in str(error) or "metadata" in str(error)  # noqa: PT017


ROW = {"group": "example.com", "kind": "Run", "plural": "runs", "templates": ["spec.template"]}
BAD_ROWS = {
    "a version in the group": ([ROW | {"group": "example.com/v1"}], "[0]: group: 'example.com/v1'"),
    "a built-in group": ([ROW | {"group": "apps"}], "group: 'apps' is not a custom resource's"),
    "a kind in lower case": ([ROW | {"kind": "run"}], "kind: 'run' is not a kind"),
    "a plural in capitals": ([ROW | {"plural": "Runs"}], "plural: 'Runs' is not"),
    "no plural": ([ROW | {"plural": None}], "missing required field plural"),
    "no path": ([ROW | {"templates": []}], "templates is empty"),
    "brackets": ([ROW | {"templates": ["spec.roles[].template"]}], "such as spec.roles.*.template"),
    "a path outside spec": ([ROW | {"templates": ["template"]}], "not a path below spec"),
    "a star for versions": ([ROW | {"versions": ["*"]}], "Leave versions out"),
    "a misspelt key": ([ROW | {"template": "spec"}], "Did you mean templates?"),
    "a kind twice": ([ROW, ROW], "workloads has the name 'Run.example.com' twice"),
}


@table(("rows", "cause"), BAD_ROWS)
def test_a_bad_row_of_workloads_is_named(rows, cause):
    with pytest.raises(InputError, match="workloads") as error:
        parse_config(json.dumps({"workloads": rows}), "config.yaml")
    assert cause in str(error.value)
