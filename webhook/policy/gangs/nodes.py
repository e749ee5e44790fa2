"""Whether a gang is too large for the nodes, even when they are empty."""

from collections import Counter
from collections.abc import Mapping, Sequence

from webhook.policy.model.config import Config
from webhook.policy.model.refusals import GangExceedsNodes
from webhook.policy.nodes import shapes
from webhook.policy.nodes.assignments import Fit
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest


def exceeds_nodes(batch: Sequence[PodInfo], config: Config) -> GangExceedsNodes | None:
    return too_large(batch[0], Counter(pod.request for pod in batch), config)


def too_large(
    pod: PodInfo, members: Mapping[PodRequest, int], config: Config
) -> GangExceedsNodes | None:
    """For the gang of this pod. None also where nodes may be added, or their labels may change."""
    cluster, member = pod.account.cluster, pod.gang
    if not (member and pod.needs_nodes) or pod.feasible.fit > Fit.SURE:
        return None
    if cluster.can_grow(config) or cluster.tolerates_unfit(config):
        return None
    shortfall = shapes.never_holds(cluster.nodes, members, member.topology)
    return GangExceedsNodes(member.gang, shortfall, member.topology) if shortfall else None
