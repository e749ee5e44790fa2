"""A pod's standing in words, so that it can be sent to a command that does not have the state."""

from collections.abc import Callable

from webhook.policy.messages import words
from webhook.policy.model.refusals import Refusal
from webhook.policy.query.gangs import partly_bound_gangs
from webhook.policy.query.pods import HeldCap, Place, standing
from webhook.policy.query.report import Report
from webhook.policy.state import State


class Reason(Report):
    code: str
    message: str


class Explained(Report):
    """The fields are those of `Standing`."""

    queue: str
    asks: str
    obstacle: Reason | None
    needs_new_node: bool
    place: Place | None
    cap: HeldCap | None
    eviction: Reason | None
    partly_bound: list[Reason]


def explain(
    state: State, uid: str, before: str, say: Callable[[Refusal], str] = words.detail
) -> Explained | None:
    """None if the state does not have the pod. `before` is as for `partly_bound_gangs`."""
    if (found := standing(state, uid)) is None:
        return None
    gangs = partly_bound_gangs(state, before, uid)
    return Explained(
        found.queue,
        found.asks,
        Reason(found.obstacle.code, say(found.obstacle)) if found.obstacle else None,
        found.needs_new_node,
        found.place,
        found.cap,
        Reason(*found.eviction) if found.eviction else None,
        [Reason("gang_partly_bound", gang.message) for gang in gangs],
    )
