"""Whether a pod could run, were its queues empty: all that does not depend on present use."""

from dataclasses import dataclass

from webhook.policy.admit import plan
from webhook.policy.admit.mutate import unfit_warning
from webhook.policy.admit.plan import Plan
from webhook.policy.admit.verdict import Verdict
from webhook.policy.messages import words
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, OfType, Resource
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import (
    Bypass,
    ExceedsCap,
    InvalidRequest,
    QueueMisconfigured,
    Refusal,
)
from webhook.policy.model.requests import Invalid
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import Doubt
from webhook.policy.nodes.feasibility import Reach
from webhook.policy.quota.charge import Price, amount_of, excess
from webhook.policy.quota.tree import Address
from webhook.policy.request import lint, podfacts
from webhook.policy.state import World


@dataclass(slots=True)
class Judged:
    """A pod that could run, were its queues empty."""

    plan: Plan
    reach: Reach
    price: Price
    # Whether a cap holds it.
    capped: bool


def judge(world: World, pod: Pod, verdict: Verdict) -> Judged | None:
    """None if the verdict is final."""
    try:
        planned = plan.make(world, pod)
    except Invalid as error:
        book = world.ledger.book(world.site, Address(pod.metadata.namespace))
        verdict.refuse(InvalidRequest(str(error)), enforced=book.enforced)
        return None
    verdict.queue = planned.book.queue_name
    verdict.warnings += lint.pod_warnings(pod, planned.boxes, asks=planned.accelerated)
    outcome = planned.refusal(world.config.mode) or _weigh(world, planned, verdict)
    if isinstance(outcome, Judged):
        return outcome
    verdict.refuse(outcome, enforced=planned.book.enforced)
    return None


def _weigh(world: World, planned: Plan, verdict: Verdict) -> Judged | Refusal:
    book, ask, pod = planned.book, planned.ask, planned.pod
    route, site = book.route, book.site
    record = planned.record
    # The mutating webhook has said so already, and more exactly.
    warned = record is not None and not record.fits
    found = feasibility.reach(site.fleet, ask)
    if planned.choice and not planned.choice.candidate:
        found = Reach()
    unfit = not found.landings
    if unfit:
        found = feasibility.unforeseen(ask)
    price = book.price(ask.host, found)
    capped = price.capped and not planned.free
    if route.faults and (fault := route.fault(accelerators=planned.accelerated, capped=capped)):
        return QueueMisconfigured(fault)
    # A pod without accelerators is our business only where its queue makes it so.
    if planned.accelerated or capped or planned.groups:
        if unfit and not (
            site.tolerates_unfit(world.config) or feasibility.may_appear(site.fleet, ask)
        ):
            if book.enforced or not warned:
                return planned.unfit()
        elif unfit:
            if not warned:
                verdict.warnings.append(unfit_warning(world, planned))
        elif found.doubt > Doubt.NONE and (record is None or ask.demand.shares):
            verdict.warnings.append(words.doubt(found.landings[0].kind, ask.demand))
    if not planned.free and (too_large := _too_large(planned, found, price)):
        return too_large
    if pod.spec.resource_claims and route.holding:
        verdict.warnings.append(
            "devices that the pod gets through resource claims (DRA) are not counted against "
            f"the caps of queue {route.queue.id.name}."
        )
    return Judged(planned, found, price, capped)


def _too_large(planned: Plan, found: Reach, price: Price) -> ExceedsCap | None:
    caps, host = planned.book.route.caps, planned.ask.host
    if not price.possible:
        over = [_sure_excess(caps, found, price, row) for row in range(len(price.rows))]
        if all(over):
            common = [i for i in over[0] if all(i in each for each in over)]
            i = (common or over[0])[0]
            needed = price.least[i] if common else price.rows[0][i]
            of_gpus = not isinstance(caps[i].meter, Resource)
            return ExceedsCap(caps[i], needed, rounded_up=of_gpus and planned.rounded_up)
    for quota in planned.book.site.quotas.get(planned.pod.metadata.namespace, ()):
        needed = min(amount_of(quota.meter, host, landing) for landing in found.landings)
        counted = quota.name.endswith(keys.GPU) and planned.ask.demand.shares
        if needed > quota.limit and not counted:  # A quota does not see shares as we do.
            return ExceedsCap(quota, needed)
    return None


def _sure_excess(caps: tuple[Cap, ...], found: Reach, price: Price, row: int) -> list[int]:
    """A node that does not say its type yet may turn out to be of none that is capped."""
    untyped = any(device.untyped for device in found.landings[row].devices)
    over = excess(caps, price.rows[row], price.avoidable)
    return [i for i in over if not (untyped and isinstance(caps[i].meter, OfType))]


def node_name_bypass(judged: Judged) -> Bypass | None:
    name = judged.plan.pod.spec.node_name
    return Bypass("node_name", name) if name and judged.capped else None


def visible_devices(world: World, planned: Plan, verdict: Verdict) -> Bypass | None:
    spec, setting = planned.pod.spec, world.config.visible_devices
    if planned.accelerated or setting == "allow":
        return None
    for container in spec.containers + spec.init_containers:
        if podfacts.shows_gpus(container):
            found = Bypass("devices", container.name)
            if setting == "reject":
                return found
            verdict.warnings.append(words.detail(found))
    return None
