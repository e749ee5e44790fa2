"""One cluster's nodes, and the other facts of it that decisions read."""

from dataclasses import dataclass, field

from webhook.policy.model.caps import Cap, PodGroup
from webhook.policy.model.config import Config
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import PriorityClass, RuntimeClass
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.request.scheduling import PodRequest


@dataclass(eq=False)
class ClusterState:
    # Empty for the cluster that we run in.
    name: str = ""
    nodes: NodeIndex = field(default_factory=NodeIndex)
    # Node -> the last kind that told what its devices are; bound pods are charged by it.
    charged_as: dict[str, Flavor] = field(default_factory=dict)
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(default_factory=dict)
    pod_groups: dict[tuple[str, str], PodGroup] = field(default_factory=dict)
    # Namespace -> the hard limits of its ResourceQuotas.
    quotas: dict[str, tuple[Cap, ...]] = field(default_factory=dict)
    autoscaler: bool = False
    cdi: bool = False
    nri: bool = False
    # Nodes that report that they are ready for NvFractions.
    fraction_nodes: set[str] = field(default_factory=set)

    def tolerates_unfit(self, config: Config) -> bool:
        """Whether a pod that fits no known node is let through, with a warning."""
        if self.name:  # A member's own webhook judges fit, with node pools that we do not see.
            return True
        if config.infeasible == "auto":
            return self.autoscaler and not config.node_pools
        return config.infeasible == "warn"

    def reach(self, request: PodRequest, config: Config) -> Feasible:
        """No landings means that the pod can never fit."""
        found = feasibility.reach(self.nodes, request)
        if not found.assignments and (
            self.tolerates_unfit(config) or feasibility.may_appear(self.nodes, request)
        ):
            return feasibility.unforeseen(request)
        return found
