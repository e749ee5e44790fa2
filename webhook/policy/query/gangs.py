"""The gangs that have long been partly bound."""

from webhook.policy.gangs import partly_bound
from webhook.policy.messages import gangs
from webhook.policy.query.report import PodName, Report
from webhook.policy.state import State

PARTLY_BOUND_SECONDS = partly_bound.SECONDS


class PartlyBoundGang(Report):
    gang: str
    queue: str
    bound: int
    size: int
    since: str
    # Its oldest member without a node.
    pod: PodName
    message: str


def partly_bound_gangs(state: State, before: str, uid: str | None = None) -> list[PartlyBoundGang]:
    """Those that have been so since before a timestamp; or of those, the gang of one pod."""
    return [
        PartlyBoundGang(
            gang.name,
            str(pod.account.path.queue.id),
            gang.bound,
            gang.size,
            since,
            PodName.of(pod),
            gangs.partly_bound(gang.name, gang.bound, gang.size, str(pod)),
        )
        for gang, pod, since in partly_bound.find(state.gangs, state.pods, before)
        if uid is None or state.gangs.counting(uid) is gang
    ]
