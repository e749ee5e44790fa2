"""The pods that the scheduler has, and has not bound yet. They may take any room that fits them."""

from dataclasses import dataclass, field

from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import CHARGED, PodInfo
from webhook.policy.request.scheduling import PodRequest


@dataclass(slots=True)
class Unbound:
    """How many such pods have each request."""

    released: dict[PodRequest, int] = field(default_factory=dict)
    # Those of them whose room is spoken for: members of a gang, by its name, and pods that others
    # were evicted for, by an empty one.
    spoken_for: dict[tuple[PodRequest, str], int] = field(default_factory=dict)
    # Further pods, which the scheduler has long called unschedulable.
    stalled: dict[PodRequest, int] = field(default_factory=dict)

    @staticmethod
    def counts(pod: PodInfo) -> bool:
        return pod.phase in CHARGED and not (pod.deleted or pod.other_gates)

    def count(self, pod: PodInfo, sign: int) -> None:
        if not self.counts(pod):
            return
        request = pod.as_scheduled
        add(self.stalled if pod.stalled else self.released, request, sign)
        if pod.needs_nodes and not pod.stalled and (member := pod.gang):
            add(self.spoken_for, (request, member.gang), sign)
        elif pod.victims and pod.account.path.evicts and not pod.stalled:
            add(self.spoken_for, (request, ""), sign)

    def copy(self) -> "Unbound":
        return Unbound(dict(self.released), dict(self.spoken_for), self.stalled)
