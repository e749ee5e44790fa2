"""A queue's settings are checked as they are written, so that a slip never becomes "no cap"."""

from webhook.policy.admit import shares
from webhook.policy.admit.verdict import Admit, Reject, Verdict
from webhook.policy.model.caps import Fault, OfType, System
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.refusals import QueueMisconfigured
from webhook.policy.quota import settings
from webhook.policy.quota.settings import Queue, QueueObject
from webhook.policy.quota.shares import deserved_by
from webhook.policy.quota.tree import CYCLE
from webhook.policy.request import lint
from webhook.policy.state import State


def unknown_types(state: State, queue: Queue) -> list[GpuType]:
    """The types in its caps and share that no known node has. A misspelt one would cap nothing."""
    offers = (offer for flavor in state.cluster.nodes.flavors for offer in flavor.offers)
    devices = {(offer.model(card), offer.profile) for offer in offers for card in offer.cards}

    def exists(named: GpuType) -> bool:
        return any(
            named.could_cover(model) and named.profile in (None, profile)
            for model, profile in devices
        )

    resources = [cap.resource for cap in queue.caps] + [*deserved_by(queue.share)]
    capped = dict.fromkeys(each.type for each in resources if isinstance(each, OfType))
    return [each for each in capped if devices and not exists(each)]


def _type_warnings(state: State, after: Queue, before: Queue | None) -> list[str]:
    warned = unknown_types(state, before) if before else []
    return [
        f"no node has the type {each} now; if that is a slip, it caps nothing."
        for each in unknown_types(state, after)
        if each not in warned
    ]


def validate_queue(
    state: State, system: System, new: QueueObject, old: QueueObject | None
) -> Verdict:
    after, before = settings.read(system, new), settings.read(system, old) if old else None
    warnings = lint.queue_warnings(new.metadata.annotations)
    # A fault that is there already must not block the update that mends another.
    faults = [fault for fault in after.faults if before is None or fault not in before.faults]
    links = _bad_links(state, after, before)
    faults += [fault for fault in links if fault.problem.startswith(CYCLE)]
    overdrawn, oversold = shares.review(state.queues, after, before)
    if faults := faults + overdrawn:
        return Reject(QueueMisconfigured(faults[0]), tuple(warnings))
    warnings += _type_warnings(state, after, before) + oversold
    # A missing parent may be the next object that is applied.
    warnings += [f"{fault}; until that changes, the queue's pods are refused." for fault in links]
    return Admit(warnings=tuple(warnings))


def _bad_links(state: State, after: Queue, before: Queue | None) -> list[Fault]:
    """What would be wrong with the queue's ancestors, if its parent is new."""
    if before and (before.parent, before.own_parent) == (after.parent, after.own_parent):
        return []
    return state.queues.with_queue(after).lineage(after)[1]
