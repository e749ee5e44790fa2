"""Builders of other projects' workloads. Most take pods, and make templates of them."""

from tests.webhook.policy.build import Json, pod, thing

CPU = pod()


def custom(version, kind, spec, **meta) -> Json:
    return thing(version, kind, "app", {"namespace": "team"} | meta, spec=spec)


def template(body) -> Json:
    meta = {key: value for key, value in body["metadata"].items() if key != "namespace"}
    return {"metadata": meta, "spec": body["spec"]}


def _own_metadata(body) -> Json:
    return template(body)["metadata"]


def _resources(body) -> Json:
    return body["spec"]["containers"][0].get("resources", {})


def _placement(body) -> Json:
    return {key: value for key, value in body["spec"].items() if key != "containers"}


def kubeflow(worker, first=CPU, *, kind="PyTorchJob", replicas=None, **spec) -> Json:
    prefix, version, role = {
        "PyTorchJob": ("pytorch", "v1", "Master"),
        "TFJob": ("tf", "v1", "Chief"),
        "MPIJob": ("mpi", "v2beta1", "Launcher"),
    }[kind]
    spec[f"{prefix}ReplicaSpecs"] = {
        role: {"template": template(first)},
        "Worker": {"replicas": replicas, "template": template(worker)},
    }
    return custom(f"kubeflow.org/{version}", kind, spec)


def job_set(body, replicas=None, **job) -> Json:
    jobs = [
        {"name": "prepare", "template": {"spec": {"template": template(CPU)}}},
        {"name": "train", "replicas": replicas, "template": {"spec": job}},
    ]
    job["template"] = template(body)
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})


def train_job(body, nodes=None, **spec) -> Json:
    spec["trainer"] = {"numNodes": nodes, "resourcesPerNode": _resources(body)}
    return custom("trainer.kubeflow.org/v1alpha1", "TrainJob", spec)


def leader_worker_set(worker, leader=None, size=2, replicas=1) -> Json:
    group = {"size": size, "workerTemplate": template(worker)}
    group |= {"leaderTemplate": template(leader)} if leader else {}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)


def ray(worker, head=CPU, *, kind="RayCluster", group=None, **spec) -> Json:
    workers = {"groupName": "gpu", "replicas": 1, "template": template(worker)} | (group or {})
    cluster = {"headGroupSpec": {"template": template(head)}, "workerGroupSpecs": [workers]}
    key = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}.get(kind)
    return custom("ray.io/v1", kind, spec | ({key: cluster} if key else cluster))


def volcano_job(body, replicas=1, **spec) -> Json:
    spec["tasks"] = [{"name": "train", "replicas": replicas, "template": template(body)}]
    return custom("batch.volcano.sh/v1alpha1", "Job", spec)


def inference_service(body, server="model", part="predictor", **fields) -> Json:
    """With no `server`, the containers are the pod's own."""
    own = {server: {"resources": _resources(body)}} | _placement(body) if server else body["spec"]
    spec = {part: own | fields}
    return custom("serving.kserve.io/v1beta1", "InferenceService", spec, **_own_metadata(body))


def llm_service(body, **spec) -> Json:
    spec = {"template": body["spec"]} | _own_metadata(body) | spec
    return custom("serving.kserve.io/v1alpha1", "LLMInferenceService", spec)


def notebook(body) -> Json:
    spec = {"template": {"spec": body["spec"]}}
    return custom("kubeflow.org/v1", "Notebook", spec, **_own_metadata(body))


def step(body, name="train", form="container", **fields) -> Json:
    own = {"name": name, "metadata": _own_metadata(body), form: {"resources": _resources(body)}}
    return own | _placement(body) | fields


def workflow(*templates, **spec) -> Json:
    return custom("argoproj.io/v1alpha1", "Workflow", spec | {"templates": list(templates)})
