"""Whether a pod could ever run, were its queues empty. Pod templates get these checks too."""

from collections.abc import Iterator

from webhook.policy.admit import claims
from webhook.policy.admit.evaluate import Evaluation
from webhook.policy.messages import wording, words
from webhook.policy.model import keys
from webhook.policy.model.caps import OfType, Resource
from webhook.policy.model.config import Mode
from webhook.policy.model.refusals import (
    Bypass,
    ExceedsCap,
    GpuTypeUnspecified,
    InvalidRequest,
    QueueMisconfigured,
    Refusal,
    SharingDisabled,
)
from webhook.policy.model.value import quote
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.assignments import Fit
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.quota.charge import amount_of
from webhook.policy.request import kueue, lint, podfacts
from webhook.policy.state import State


def never_runs(state: State, new: Evaluation) -> Refusal | None:
    """The first reason, in the order of the reason codes."""
    if refusal := unacceptable(state, new):
        return refusal
    if fault := new.info.account.path.fault(accelerators=False, capped=new.info.under_cap):
        return QueueMisconfigured(fault)
    if _fit_matters(new) and unschedulable(state, new):
        # In warn mode the mutating webhook has said so already, and more exactly.
        repeats = not new.info.account.enforced and _warned_unfit(new)
        if not repeats:
            return new.no_node_fits()
    return None if new.info.never_held else _exceeds_cap(new) or _exceeds_quota(new)


def unacceptable(state: State, new: Evaluation) -> Refusal | None:
    """What is wrong with the request or its queue, whatever the nodes and caps are."""
    gpus, path = new.asked.gpus, new.info.account.path
    if state.config.mode is Mode.DISABLED and gpus.fractional:
        return SharingDisabled(gpus)
    if path.refusal:
        return path.refusal
    if fault := path.fault(accelerators=bool(gpus), capped=False):
        return QueueMisconfigured(fault)
    written = new.pod.metadata.annotations.get(keys.PREEMPTIBLE, "true") if path.evicts else "true"
    if written.strip().lower() not in ("true", "false"):
        return InvalidRequest(f'{keys.PREEMPTIBLE}: {quote(written)} must be "true" or "false".')
    other_vendor = next((name for name, _ in gpus.units() if name in keys.OTHER_VENDORS), None)
    if other_vendor and not new.conversion.wanted.kept.constraints.types:
        by_type = next((cap for cap in path.caps if isinstance(cap.resource, OfType)), None)
        selected = new.conversion.before.constraints.pins(TYPE_KEYS) or kueue.will_admit(new.pod)
        if by_type and not selected:
            return GpuTypeUnspecified(other_vendor, by_type.queue)
    return None


def unschedulable(state: State, new: Evaluation) -> bool:
    """Whether no known node fits the pod, and none can be expected to appear."""
    return not new.fits and not state.cluster.may_yet_fit(new.info.request, state.config)


def _fit_matters(new: Evaluation) -> bool:
    """A pod without accelerators is our business only under a cap, in a gang or in groups."""
    info = new.info
    return bool(new.asked.gpus or info.under_cap or info.needs_nodes or new.conversion.groups)


def _warned_unfit(new: Evaluation) -> bool:
    return new.conversion.earlier is not None and not new.conversion.earlier.fits


def _exceeds_cap(new: Evaluation) -> ExceedsCap | None:
    """A cap that is too small on every assignment. One that is so on all of them is named first."""
    charge, exceeded = new.info.charge, []
    for assignment, usage in charge.on.items():
        # A node that does not say its type yet may turn out to be of none that is capped.
        unknown = any(device.untyped for device in assignment.devices)
        caps = charge.exceeded(new.info.account.path.caps, usage)
        if not (caps := [c for c in caps if not (unknown and isinstance(c.resource, OfType))]):
            return None
        exceeded.append(caps)
    common = [cap for cap in exceeded[0] if all(cap in each for each in exceeded)]
    cap, usage = (common[0], charge.least) if common else (exceeded[0][0], charge.first)
    rounded_up = new.conversion.rounded_up and not isinstance(cap.resource, Resource)
    return ExceedsCap(cap, usage[cap.resource], rounded_up=rounded_up)


def _exceeds_quota(new: Evaluation) -> ExceedsCap | None:
    request, assignments = new.info.request, new.info.feasible.assignments
    for quota in new.info.account.cluster.quotas.get(new.info.namespace, ()):
        needed = min(amount_of(quota.resource, request.requests, each) for each in assignments)
        # A ResourceQuota does not count claims, or another scheduler's shares, as we do.
        of_gpus = quota.counts_nvidia and (request.gpus.shares or request.gpus.claims)
        if needed > quota.limit and not of_gpus:
            return ExceedsCap(quota, needed)
    return None


def names_its_node(new: Evaluation) -> Bypass | None:
    name = new.pod.spec.node_name
    return Bypass("node_name", name) if name and new.info.under_cap else None


def sees_gpus(state: State, new: Evaluation, setting: str = "reject") -> Bypass | None:
    """A container that is shown GPUs in a pod that asks for none, if `visibleDevices` is so set."""
    if new.asked.gpus or state.config.visible_devices != setting:
        return None
    spec = new.pod.spec
    shown = filter(podfacts.shows_gpus, spec.containers + spec.init_containers)
    return next((Bypass("devices", container.name) for container in shown), None)


def warnings(state: State, new: Evaluation, *, could_run: bool) -> Iterator[str]:
    """What a pod's author should know, whatever the verdict."""
    yield from lint.pod_warnings(new.pod, new.containers, new.asked.gpus)
    if not could_run:
        return
    info, path = new.info, new.info.account.path
    if _fit_matters(new):
        if not new.fits and not _warned_unfit(new):
            yield unfit_warning(state, new)
        # For a converted pod, the mutating webhook has warned of a doubtful fit.
        unwarned = new.conversion.earlier is None or info.request.gpus.shares
        if new.fits and info.feasible.fit > Fit.SURE and unwarned and not info.claims:
            yield words.might_fit(info.feasible.assignments[0].flavor, info.request.gpus)
    if path.not_a_leaf:
        yield (
            f"{wording.queue(path.not_a_leaf)} has child queues, and KAI runs pods only in a queue "
            "that has none. Name one of its children."
        )
    if info.claims:
        yield from claims.warnings(state, info.claims, path)
    if shown := sees_gpus(state, new, "warn"):
        yield words.detail(shown)


def unfit_warning(state: State, new: Evaluation) -> str:
    """Why a pod that fits no known node is admitted all the same."""
    cluster, request = state.cluster, new.info.request
    if (name := cluster.nodes.unseen_name(request.constraints)) is not None:
        return f"no node is named {quote(name)} yet; the pod stays Pending until one is."
    if feasibility.awaits_devices(cluster.nodes, request.gpus):
        return "no ResourceSlice has such a GPU yet; the pod stays Pending until one does."
    if feasibility.too_little_known(cluster.nodes, request):
        what = "GPU node" if request.gpus else "node"
        return f"the cluster has no {what} yet; the pod stays Pending until one that fits joins."
    if cluster.tolerates_unfit(state.config):
        return f"Pending until a node that fits joins: {words.say(new.no_node_fits())}"
    return f"would be refused: {words.say(new.no_node_fits())}"
