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
from webhook.policy.nodes.assignments import Fit
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota.charge import Charge, amount_of, excess
from webhook.policy.quota.tree import QueueRef
from webhook.policy.request import lint, podfacts
from webhook.policy.state import State


@dataclass(slots=True)
class Evaluation:
    """A pod that could run, were its queues empty."""

    plan: Plan
    reach: Feasible
    price: Charge
    # Whether a cap holds it.
    capped: bool


def judge(state: State, pod: Pod, verdict: Verdict) -> Evaluation | None:
    """None if the verdict is final."""
    try:
        planned = plan.make(state, pod)
    except Invalid as error:
        account = state.ledger.account(state.cluster, QueueRef(pod.metadata.namespace))
        verdict.refuse(InvalidRequest(str(error)), enforced=account.enforced)
        return None
    verdict.queue = planned.account.queue_name
    verdict.warnings += lint.pod_warnings(pod, planned.containers, asks=planned.accelerated)
    outcome = planned.refusal(state.config.mode) or _weigh(state, planned, verdict)
    if isinstance(outcome, Evaluation):
        return outcome
    verdict.refuse(outcome, enforced=planned.account.enforced)
    return None


def _weigh(state: State, planned: Plan, verdict: Verdict) -> Evaluation | Refusal:
    account, request, pod = planned.account, planned.request, planned.pod
    path, cluster = account.path, account.cluster
    record = planned.record
    # The mutating webhook has said so already, and more exactly.
    warned = record is not None and not record.fits
    found = feasibility.reach(cluster.nodes, request)
    if planned.choice and not planned.choice.candidate:
        found = Feasible()
    unfit = not found.assignments
    if unfit:
        found = feasibility.unforeseen(request)
    price = account.price(request.requests, found)
    capped = price.capped and not planned.free
    if path.faults and (fault := path.fault(accelerators=planned.accelerated, capped=capped)):
        return QueueMisconfigured(fault)
    # A pod without accelerators is our business only where its queue makes it so.
    if planned.accelerated or capped or planned.groups:
        if unfit and not (
            cluster.tolerates_unfit(state.config) or feasibility.may_appear(cluster.nodes, request)
        ):
            if account.enforced or not warned:
                return planned.unfit()
        elif unfit:
            if not warned:
                verdict.warnings.append(unfit_warning(state, planned))
        elif found.fit > Fit.SURE and (record is None or request.gpus.shares):
            verdict.warnings.append(words.fit(found.assignments[0].flavor, request.gpus))
    if not planned.free and (too_large := _too_large(planned, found, price)):
        return too_large
    if pod.spec.resource_claims and path.holding:
        verdict.warnings.append(
            "devices that the pod gets through resource claims (DRA) are not counted against "
            f"the caps of queue {path.queue.id.name}."
        )
    return Evaluation(planned, found, price, capped)


def _too_large(planned: Plan, found: Feasible, price: Charge) -> ExceedsCap | None:
    caps, requests = planned.account.path.caps, planned.request.requests
    if not price.possible:
        over = [_sure_excess(caps, found, price, row) for row in range(len(price.rows))]
        if all(over):
            common = [i for i in over[0] if all(i in each for each in over)]
            i = (common or over[0])[0]
            needed = price.least[i] if common else price.rows[0][i]
            of_gpus = not isinstance(caps[i].resource, Resource)
            return ExceedsCap(caps[i], needed, rounded_up=of_gpus and planned.rounded_up)
    for quota in planned.account.cluster.quotas.get(planned.pod.metadata.namespace, ()):
        needed = min(
            amount_of(quota.resource, requests, assignment) for assignment in found.assignments
        )
        counted = quota.name.endswith(keys.GPU) and planned.request.gpus.shares
        if needed > quota.limit and not counted:  # A quota does not see shares as we do.
            return ExceedsCap(quota, needed)
    return None


def _sure_excess(caps: tuple[Cap, ...], found: Feasible, price: Charge, row: int) -> list[int]:
    """A node that does not say its type yet may turn out to be of none that is capped."""
    untyped = any(device.untyped for device in found.assignments[row].devices)
    over = excess(caps, price.rows[row], price.avoidable)
    return [i for i in over if not (untyped and isinstance(caps[i].resource, OfType))]


def node_name_bypass(judged: Evaluation) -> Bypass | None:
    name = judged.plan.pod.spec.node_name
    return Bypass("node_name", name) if name and judged.capped else None


def visible_devices(state: State, planned: Plan, verdict: Verdict) -> Bypass | None:
    spec, setting = planned.pod.spec, state.config.visible_devices
    if planned.accelerated or setting == "allow":
        return None
    for container in spec.containers + spec.init_containers:
        if podfacts.shows_gpus(container):
            found = Bypass("devices", container.name)
            if setting == "reject":
                return found
            verdict.warnings.append(words.detail(found))
    return None
