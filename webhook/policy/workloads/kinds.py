"""The kinds of workload whose pod templates are checked, and where each keeps them.

The chart's `_workloads.tpl` routes the same custom resources to the webhook.
"""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.policy.model.config import Config
from webhook.policy.workloads import argo, kserve, readers
from webhook.policy.workloads.drafts import Reader


class Kind(NamedTuple):
    kind: str
    group: str
    # Empty for any version.
    versions: tuple[str, ...]
    plural: str
    # A path, in which `*` is every entry of a list or map -> what reads the templates there.
    templates: Mapping[str, Reader]

    @property
    def built_in(self) -> bool:
        """A custom resource's group always has a dot."""
        return "." not in self.group


DEPLOYMENT = Kind("Deployment", "apps", (), "deployments", {"spec": readers.replicated})
STATEFUL_SET = Kind("StatefulSet", "apps", (), "statefulsets", {"spec": readers.replicated})
CRON_JOB = Kind("CronJob", "batch", (), "cronjobs", {"spec.jobTemplate.spec": readers.job})

_RAY = ("v1", "v1alpha1")
# fmt: off
KINDS = (
    DEPLOYMENT,
    STATEFUL_SET,
    Kind("DaemonSet", "apps", (), "daemonsets", {"spec": readers.replicated}),
    Kind("ReplicaSet", "apps", (), "replicasets", {"spec": readers.replicated}),
    Kind("ReplicationController", "", (), "replicationcontrollers", {"spec": readers.replicated}),
    Kind("Job", "batch", (), "jobs", {"spec": readers.job}),
    CRON_JOB,
    Kind("PyTorchJob", "kubeflow.org", ("v1",), "pytorchjobs",
         {"spec.pytorchReplicaSpecs.*": readers.kubeflow_role}),
    Kind("TFJob", "kubeflow.org", ("v1",), "tfjobs",
         {"spec.tfReplicaSpecs.*": readers.kubeflow_role}),
    Kind("MPIJob", "kubeflow.org", ("v1", "v2beta1"), "mpijobs",
         {"spec.mpiReplicaSpecs.*": readers.kubeflow_role}),
    Kind("Notebook", "kubeflow.org", ("v1", "v1beta1", "v1alpha1"), "notebooks",
         {"spec.template": readers.notebook}),
    Kind("TrainJob", "trainer.kubeflow.org", ("v1alpha1",), "trainjobs",
         {"spec": readers.train_job}),
    Kind("JobSet", "jobset.x-k8s.io", ("v1alpha2",), "jobsets",
         {"spec.replicatedJobs.*": readers.replicated_job}),
    Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io", ("v1",), "leaderworkersets",
         {"spec.leaderWorkerTemplate": readers.leader_and_workers}),
    Kind("RayCluster", "ray.io", _RAY, "rayclusters",
         {"spec": readers.ray_cluster}),
    Kind("RayJob", "ray.io", _RAY, "rayjobs",
         {"spec.rayClusterSpec": readers.ray_cluster,
          "spec.submitterPodTemplate": readers.ray_submitter}),
    Kind("RayService", "ray.io", _RAY, "rayservices",
         {"spec.rayClusterConfig": readers.ray_cluster}),
    Kind("Job", "batch.volcano.sh", ("v1alpha1",), "jobs",
         {"spec.tasks.*": readers.volcano_task}),
    Kind("InferenceService", "serving.kserve.io", ("v1beta1",), "inferenceservices",
         dict.fromkeys(("spec.predictor", "spec.transformer", "spec.explainer"), kserve.component)),
    Kind("LLMInferenceService", "serving.kserve.io", ("v1alpha1", "v1alpha2"),
         "llminferenceservices",
         dict.fromkeys(("spec", "spec.prefill", "spec.router.scheduler"), kserve.llm_pods)),
    Kind("Workflow", "argoproj.io", ("v1alpha1",), "workflows",
         {"spec": argo.workflow}),
)
# fmt: on


def find(config: Config, group: str, kind: str, version: str = "") -> Kind | None:
    """A row of `workloads` comes before ours, so a release that adds its kind breaks nothing."""
    configured = (
        Kind(w.kind, w.group, w.versions, w.plural, dict.fromkeys(w.templates, readers.configured))
        for w in config.workloads
    )
    for row in (*configured, *KINDS):
        in_version = not version or not row.versions or version in row.versions
        if (row.group, row.kind) == (group, kind) and in_version:
            return row
    return None
