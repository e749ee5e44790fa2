"""The kinds of object that we read, from a cluster or from a snapshot of one."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from webhook.policy.dra import objects as dra
from webhook.policy.model import keys
from webhook.policy.model.caps import System
from webhook.policy.model.devices import DRIVER
from webhook.policy.model.objects import ApiObject, Metadata, Node, Pod, PriorityClass, RuntimeClass
from webhook.policy.quota.settings import QueueObject
from webhook.policy.workloads.sizes import WorkloadObject

AUTOSCALER_STATUS = "cluster-autoscaler-status"


class Bare(ApiObject, frozen=True):
    metadata: Metadata = Metadata()


class ConfigMap(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, str] = {}


class QuotaSpec(ApiObject, frozen=True):
    hard: dict[str, str] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ApiObject | None = None


class QuotaStatus(ApiObject, frozen=True):
    used: dict[str, str] = {}


class ResourceQuota(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class PodGroupSpec(ApiObject, frozen=True):
    queue: str = ""
    min_member: int = 0


class PodGroupStatus(ApiObject, frozen=True):
    succeeded: int = 0


class PodGroupObject(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class KaiConfigSpec(ApiObject, frozen=True):
    namespace: str = ""


class KaiConfig(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: KaiConfigSpec = KaiConfigSpec()


class Cdi(ApiObject, frozen=True):
    enabled: bool | None = None
    default: bool | None = None
    nri_plugin_enabled: bool | None = None


class ClusterPolicySpec(ApiObject, frozen=True):
    cdi: Cdi = Cdi()


class ClusterPolicy(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: ClusterPolicySpec = ClusterPolicySpec()


@dataclass(frozen=True, eq=False)
class Source:
    """A collection on the API server, and the type that its objects are decoded into."""

    kind: str
    api_version: str
    plural: str
    type: type[Any]
    # Defined by a CRD that may be absent, or be installed later.
    optional: bool = False
    # The roles of release 0.1 do not grant it, and a member cluster may still have those.
    may_be_forbidden: bool = False
    namespace: str = ""
    params: dict[str, str] = field(default_factory=dict)
    # Tells it from another selection of the same collection.
    subset: str = ""
    # If false, we answer and release while it cannot be read.
    essential: bool = True

    @property
    def missing_on(self) -> tuple[int, ...]:
        """The HTTP statuses on which we go on without it."""
        return (403, 404) if self.may_be_forbidden else (404,) if self.optional else ()

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def name(self) -> str:
        name = ".".join(filter(None, (self.plural, self.group)))
        return "/".join(filter(None, (self.namespace, name, self.subset)))

    @property
    def path(self) -> str:
        root = f"/apis/{self.api_version}" if self.group else "/api/v1"
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"{root}{scope}/{self.plural}"


_VOLCANO = "scheduling.volcano.sh/v1beta1"

NODES = Source("Node", "v1", "nodes", Node)
PODS = Source(
    "Pod",
    "v1",
    "pods",
    Pod,
    params={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"},
)
# The watch of pods does not tell a member that has Succeeded from one that has failed.
SUCCEEDED = Source(
    "Pod",
    "v1",
    "pods",
    Bare,
    params={"fieldSelector": "status.phase=Succeeded", "labelSelector": keys.GANG},
    subset="succeeded",
)
NAMESPACES = Source("Namespace", "v1", "namespaces", QueueObject)
VOLCANO_QUEUES = Source("Queue", _VOLCANO, "queues", QueueObject, optional=True)
KAI_QUEUES = Source("Queue", "scheduling.run.ai/v2", "queues", QueueObject, optional=True)
VOLCANO_POD_GROUPS = Source("PodGroup", _VOLCANO, "podgroups", PodGroupObject, optional=True)
KAI_POD_GROUPS = Source(
    "PodGroup",
    "scheduling.run.ai/v2alpha2",
    "podgroups",
    PodGroupObject,
    optional=True,
    may_be_forbidden=True,
)
KAI_CONFIGS = Source(
    "Config", "kai.scheduler/v1", "configs", KaiConfig, optional=True, may_be_forbidden=True
)
QUOTAS = Source("ResourceQuota", "v1", "resourcequotas", ResourceQuota)
RUNTIME_CLASSES = Source("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", RuntimeClass)
PRIORITY_CLASSES = Source("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", PriorityClass)
CLUSTER_POLICIES = Source(
    "ClusterPolicy", "nvidia.com/v1", "clusterpolicies", ClusterPolicy, optional=True
)
KARPENTER_POOLS = Source("NodePool", "karpenter.sh/v1", "nodepools", Bare, optional=True)
AUTOSCALER = Source(
    "ConfigMap",
    "v1",
    "configmaps",
    Bare,
    namespace="kube-system",
    params={"fieldSelector": f"metadata.name={AUTOSCALER_STATUS}"},
)

_DRA = partial(Source, api_version="resource.k8s.io/v1", optional=True, may_be_forbidden=True)
DEVICE_CLASSES = _DRA("DeviceClass", plural="deviceclasses", type=dra.DeviceClass)
SLICES = _DRA(
    "ResourceSlice",
    plural="resourceslices",
    type=dra.ResourceSlice,
    params={"fieldSelector": f"spec.driver={DRIVER}"},
)
CLAIM_TEMPLATES = _DRA(
    "ResourceClaimTemplate", plural="resourceclaimtemplates", type=dra.ResourceClaimTemplate
)
CLAIMS = _DRA("ResourceClaim", plural="resourceclaims", type=dra.ResourceClaim)
DRA = (DEVICE_CLASSES, SLICES, CLAIM_TEMPLATES, CLAIMS)

# The workloads that tell a gang's size. Without one, its pods go singly.
WORKLOADS = tuple(
    Source(
        kind,
        version,
        plural,
        WorkloadObject,
        optional=True,
        may_be_forbidden=True,
        subset=version.rpartition("/")[2] if kind == "MPIJob" else "",
        essential=False,
    )
    for kind, version, plural in (
        ("Job", "batch/v1", "jobs"),
        ("Deployment", "apps/v1", "deployments"),
        ("StatefulSet", "apps/v1", "statefulsets"),
        ("PyTorchJob", "kubeflow.org/v1", "pytorchjobs"),
        ("TFJob", "kubeflow.org/v1", "tfjobs"),
        ("MPIJob", "kubeflow.org/v1", "mpijobs"),
        ("MPIJob", "kubeflow.org/v2beta1", "mpijobs"),
        ("JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets"),
        ("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
        ("RayCluster", "ray.io/v1", "rayclusters"),
    )
)

QUEUES = (NAMESPACES, VOLCANO_QUEUES, KAI_QUEUES)
POD_GROUPS: dict[Source, System] = {VOLCANO_POD_GROUPS: "Volcano", KAI_POD_GROUPS: "KAI"}
# What a home cluster needs of a member, pods apart.
OF_MEMBERS = (NODES, *POD_GROUPS, KARPENTER_POOLS, AUTOSCALER, *DRA, *WORKLOADS)
# Pods are not among these: they are read last, so that each is charged once.
BEFORE_PODS = (
    *QUEUES,
    *OF_MEMBERS,
    QUOTAS,
    RUNTIME_CLASSES,
    PRIORITY_CLASSES,
    CLUSTER_POLICIES,
    KAI_CONFIGS,
)


def own_config_maps(namespace: str) -> Source:
    return Source("ConfigMap", "v1", "configmaps", ConfigMap, namespace=namespace)
