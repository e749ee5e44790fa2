"""Whether a gang is too large for the nodes, even when they are empty."""

from collections.abc import Mapping

from webhook.policy.model.config import Config
from webhook.policy.model.refusals import GangExceedsNodes
from webhook.policy.nodes import shapes
from webhook.policy.nodes.assignments import Fit
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest


def all_known(pod: PodInfo, config: Config) -> bool:
    """Whether its gang must make do with the nodes as we know them, and their present labels."""
    cluster = pod.account.cluster
    may_change = cluster.can_grow(config) or cluster.tolerates_unfit(config)
    return pod.needs_nodes and pod.feasible.fit is Fit.SURE and not may_change


def too_large(
    pod: PodInfo, members: Mapping[PodRequest, int], config: Config
) -> GangExceedsNodes | None:
    """For the gang of this pod."""
    if not (member := pod.gang) or not all_known(pod, config):
        return None
    shortfall = shapes.never_holds(pod.account.cluster.nodes, members, member.topology)
    return GangExceedsNodes(member.gang, shortfall, member.topology) if shortfall else None
