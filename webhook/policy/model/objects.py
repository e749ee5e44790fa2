"""The fields of Kubernetes objects that decisions read. Decoding skips all the rest."""

from msgspec import Struct


class ApiObject(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Owner(ApiObject, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool | None = None
    api_version: str = ""
    uid: str = ""


class Metadata(ApiObject, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Condition(ApiObject, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None


class Requirement(ApiObject, frozen=True, order=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(ApiObject, frozen=True, cache_hash=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class Preference(ApiObject, frozen=True):
    weight: int
    preference: Term


class NodeSelector(ApiObject, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(ApiObject, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Preference, ...] = ()


class Affinity(ApiObject, frozen=True):
    node_affinity: NodeAffinity | None = None


class Taint(ApiObject, frozen=True, order=True):
    key: str
    value: str = ""
    effect: str = ""


class Toleration(ApiObject, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Named(ApiObject, frozen=True):
    name: str = ""


class Resources(ApiObject, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}
    claims: tuple[Named, ...] = ()


class EnvVar(ApiObject, frozen=True):
    name: str = ""
    value: str = ""
    value_from: ApiObject | None = None


class SecurityContext(ApiObject, frozen=True):
    privileged: bool | None = None


class Container(ApiObject, frozen=True):
    name: str = ""
    resources: Resources | None = None
    env: tuple[EnvVar, ...] = ()
    restart_policy: str | None = None
    security_context: SecurityContext | None = None


class PodClaim(ApiObject, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(ApiObject, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    runtime_class_name: str | None = None
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str | None = None
    resource_claims: tuple[PodClaim, ...] = ()


class ContainerStatus(ApiObject, frozen=True):
    name: str = ""
    allocated_resources: dict[str, str] = {}
    resources: Resources | None = None


class RequestMapping(ApiObject, frozen=True):
    resource_name: str = ""
    request_name: str = ""


class ExtendedClaimStatus(ApiObject, frozen=True):
    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(ApiObject, frozen=True):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus = ExtendedClaimStatus()


class Pod(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class NodeSpec(ApiObject, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(ApiObject, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()


class Node(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Overhead(ApiObject, frozen=True):
    pod_fixed: dict[str, str] = {}


class Scheduling(ApiObject, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class PriorityClass(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    value: int = 0
    preemption_policy: str = "PreemptLowerPriority"
    global_default: bool = False
