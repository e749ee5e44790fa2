"""One cluster's nodes, and the other objects of it that decisions read."""

from dataclasses import dataclass, field

from webhook.policy.claims import ClaimIndex
from webhook.policy.model.cache import shared
from webhook.policy.model.caps import Cap, PodGroup, System
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import PriorityClass, RuntimeClass
from webhook.policy.model.quantity import Number
from webhook.policy.nodes import feasibility, shapes
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.workloads.members import Member, WorkloadRef
from webhook.policy.workloads.sizes import Workload

# Where KAI runs, unless its Config says otherwise.
KAI_NAMESPACE = "kai-scheduler"


@dataclass(eq=False)
class ClusterState:
    # Empty for the cluster that we run in; a member has its name from the configuration.
    name: str = ""
    nodes: NodeIndex = field(default_factory=NodeIndex)
    # Node -> the last flavor that told what its devices are. Bound pods are charged by it.
    charged_as: dict[str, Flavor] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    # By system, namespace and name; and the systems whose PodGroups the API server serves.
    pod_groups: dict[tuple[System, str, str], PodGroup] = field(default_factory=dict)
    pod_groups_served: set[System] = field(default_factory=set)
    kai_namespace: str = KAI_NAMESPACE
    # Namespace -> the hard limits of its ResourceQuotas, each with what is used of it.
    quotas: dict[str, dict[Cap, Number]] = field(default_factory=dict)
    # The workloads that tell a gang's size, by kind, namespace and name.
    workloads: dict[tuple[str, str, str], Workload] = field(default_factory=dict)
    autoscaler: bool = False
    # What the GPU Operator's ClusterPolicy has turned on.
    cdi: bool = False
    nri: bool = False
    # Nodes that report that they are ready for NvFractions.
    fraction_nodes: set[str] = field(default_factory=set)
    claims: ClaimIndex = field(init=False)

    def __post_init__(self) -> None:
        self.claims = ClaimIndex(self.nodes, self.charged_as)

    def tolerates_unfit(self, config: Config) -> bool:
        """Whether any pod that fits no known node is let through, with a warning."""
        if self.name:  # A member's own webhook judges fit, with node pools that we do not see.
            return True
        if config.infeasible == "auto":
            return self.autoscaler and not config.node_pools
        return config.infeasible == "warn"

    def can_grow(self, config: Config) -> bool:
        """Whether something may add a node for a pod that has none, or we cannot tell."""
        return self.autoscaler or config.infeasible == "warn" or not self.nodes.by_name

    def can_add_nodes(self, request: PodRequest, config: Config) -> bool:
        """Whether an autoscaler or a node pool can add as many nodes as such pods need."""
        return self.can_grow(config) or bool(shapes.pools_for(self.nodes, request))

    def workload(self, namespace: str, ref: WorkloadRef) -> Workload | None:
        """None also if we have seen only an earlier one of that name."""
        found = self.workloads.get((ref.kind, namespace, ref.name))
        return None if found and found.uid and ref.uid not in ("", found.uid) else found

    def sized(self, namespace: str, member: Member | None) -> Member | None:
        return member and shared(member.sized(self.workload(namespace, member.workload)))

    def worth_releasing(self, found: Feasible, config: Config) -> Feasible:
        """Leave out nodes that cannot come: a pod sent to them would hold its caps for ever."""
        if not found.absent or self.can_grow(config):
            return found
        rest = found.without_absent()
        # A member may have node pools that its home does not know of, so a pod may still try.
        return found if self.name and not rest.assignments else rest

    def may_yet_fit(self, request: PodRequest, config: Config) -> bool:
        """Whether a node might appear for a pod that fits no known one."""
        return self.tolerates_unfit(config) or feasibility.too_little_known(self.nodes, request)

    def feasible(self, request: PodRequest, config: Config) -> Feasible:
        """Where an unbound pod could land: on known nodes, or else on one that might appear."""
        known = feasibility.on_known_nodes(self.nodes, request)
        if not known.assignments and self.may_yet_fit(request, config):
            return feasibility.on_future_nodes(request)
        return known

    def runtime_class_for_shares(self, config: Config) -> str | None:
        """The RuntimeClass that a fractional pod gets if it names none."""
        if config.runtime_class_name == "auto":
            return "nvidia" if "nvidia" in self.runtime_classes and not self.nri else None
        return config.runtime_class_name or None
