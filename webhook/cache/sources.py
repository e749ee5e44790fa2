"""The kinds of object that we read, from a cluster or from a snapshot of one."""

from dataclasses import dataclass, field
from typing import Any

from webhook.policy.model.caps import System
from webhook.policy.model.objects import ApiObject, Metadata, Node, Pod, PriorityClass, RuntimeClass
from webhook.policy.quota.settings import QueueObject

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
        return f"{self.namespace}/{name}" if self.namespace else name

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

QUEUES = (NAMESPACES, VOLCANO_QUEUES, KAI_QUEUES)
POD_GROUPS: dict[Source, System] = {VOLCANO_POD_GROUPS: "Volcano", KAI_POD_GROUPS: "KAI"}
# What a home cluster needs of a member, pods apart.
OF_MEMBERS = (NODES, *POD_GROUPS, KARPENTER_POOLS, AUTOSCALER)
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
