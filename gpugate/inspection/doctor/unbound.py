"""Pods that are past our gate, and so hold their caps, but have long had no node."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping

from gpugate.inspection.doctor.findings import Finding, Installation, ok, warn
from gpugate.inspection.podstatus import Event
from gpugate.terminal import duration
from webhook import clock
from webhook.kube.api import Api
from webhook.kube.listing import list_objects
from webhook.policy import query
from webhook.policy.messages import wording
from webhook.policy.messages.wording import some
from webhook.policy.model.caps import Cap
from webhook.policy.model.value import quote
from webhook.policy.state import State

# Long enough for an autoscaler to bring a GPU node.
LONG_SECONDS = 600


async def check(installation: Installation) -> AsyncIterator[Finding]:
    state, now = installation.view.state, installation.now
    # A pod may have spent most of its life at the gate, and does not record when it left it.
    found = findings(state, {}, now)
    if found:
        found = findings(state, await first_refusals(installation.api), now)
    for finding in found or [ok("no pod has long held a cap without a node")]:
        yield finding


async def gangs(installation: Installation) -> AsyncIterator[Finding]:
    found = installation.view.partly_bound()
    for gang in found:
        yield warn(
            f"gang {quote(gang.gang)} of {gang.queue} has had nodes for only {gang.bound} of its "
            f"{gang.size} pods since {gang.since}",
            f"Run `gpugate why {gang.pod}`, or delete the workload to free its nodes.",
        )
    if not found:
        yield ok("no gang has long been partly bound")


def findings(state: State, first_refused: Mapping[str, str], now: float) -> list[Finding]:
    """A pod's time counts from its scheduler's first refusal, or without one from its creation."""
    stuck: dict[Cap, dict[str, float]] = defaultdict(dict)
    for each in query.unbound_holders(state):
        age = clock.age(first_refused.get(each.uid, each.created), now) or 0
        if age >= LONG_SECONDS:
            stuck[each.cap][str(each.pod)] = age
    found = []
    for cap, ages in stuck.items():
        oldest = max(ages, key=ages.__getitem__)
        found.append(
            warn(
                f"{cap.name} of {wording.queue(cap.queue)} has been held for "
                f"{duration(ages[oldest])} without a node, by {some(ages)}",
                f"Run `gpugate why {oldest}`. A pod is charged until it ends or is deleted.",
            )
        )
    return found


async def first_refusals(api: Api) -> dict[str, str]:
    """By uid, the oldest Event in which a scheduler says that it has no node for a pod."""
    first: dict[str, str] = {}
    for reason in "FailedScheduling", "Unschedulable":
        selector = {"fieldSelector": f"reason={reason},involvedObject.kind=Pod"}
        async for event in list_objects(api, "/api/v1/events", Event, selector):
            uid, stamp = event.involved_object.uid, event.metadata.creation_timestamp or ""
            first[uid] = min(stamp, first.get(uid, stamp))
    return first
