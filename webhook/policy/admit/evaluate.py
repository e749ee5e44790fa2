"""A new pod's steps, up to the decision. /mutate, /validate and `check` all take these."""

from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.convert.conversion import Conversion, convert
from webhook.policy.convert.diagnose import diagnose
from webhook.policy.convert.modes import TARGETS
from webhook.policy.model import keys
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.model.refusals import NoNodeFits
from webhook.policy.model.requests import ContainerRequest
from webhook.policy.nodes import feasibility
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.quota import naming
from webhook.policy.quota.podinfo import Phase, PodInfo
from webhook.policy.request import kueue, podfacts, reading, resources, scheduling
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.state import State
from webhook.policy.workloads import members


class Evaluation(NamedTuple):
    """All that follows from a pod, its queues and the nodes. None of it depends on present use."""

    pod: Pod
    containers: tuple[ContainerRequest, ...]
    # What its author asked for, and what that becomes.
    asked: PodRequest
    scheduler: str
    conversion: Conversion
    # False if no known node could take it. It is then charged for any node that might appear.
    fits: bool
    # The record that the state would keep of it: its queues, assignments and charge.
    info: PodInfo

    def no_node_fits(self) -> NoNodeFits:
        conversion, nodes = self.conversion, self.info.account.cluster.nodes
        found = diagnose(nodes, conversion.wanted, conversion.before, conversion.groups)
        earlier = conversion.earlier
        by_default = bool(conversion.default_types or (earlier and earlier.default_type))
        return replace(found, default_type=by_default)


def evaluate(state: State, pod: Pod, now: float = 0, owner: Metadata | None = None) -> Evaluation:
    """Raises Invalid if the request is malformed. `owner` is the workload, for a template."""
    meta, spec, config = pod.metadata, pod.spec, state.config

    # 1. Read the request, in whichever style it is written.
    containers, requests = resources.split(pod)
    gpus = reading.asked(containers, reading.gpu_annotations(meta.annotations))
    if claims := state.cluster.claims.of_pod(pod, requests):
        gpus = replace(gpus, claims=claims.gpus)
    constraints = scheduling.of(spec)
    if kueue.will_admit(pod):
        constraints = replace(constraints, tolerations=kueue.ANY_TOLERATIONS)
    asked = PodRequest(gpus, requests, constraints)
    member = state.cluster.sized(meta.namespace, members.of(meta))

    # 2. Find its queues. Volcano and KAI enforce some caps themselves, so its scheduler matters.
    scheduler = spec.scheduler_name
    if gpus.shares:
        scheduler = TARGETS[config.mode].scheduler_for(scheduler)
    ref = naming.queue_ref(meta, scheduler, recorded=False, owner=owner)
    account = state.account(state.cluster, ref)

    # 3. Choose an offer for each share, and the node affinity that goes with it.
    conversion = convert(pod, podfacts.ranked(asked, spec, scheduler), scheduler, account, config)

    # 4. Find where it can land.
    feasible, fits = _landing(state, conversion)

    # 5. Compute its charge against each cap.
    charge = account.charge(conversion.after.requests, feasible)

    gated = podfacts.gated(pod)
    info = PodInfo(
        meta.uid or f"{meta.namespace}/{meta.name}",
        meta.name,
        account,
        conversion.after,
        feasible,
        charge,
        Phase.WAITING if gated else Phase.RELEASED,
        version="0" if gated else "",
        member=member,
        never_held=podfacts.never_held(meta, gpus) and not account.guards(claims),
        seen_at=now,
        other_gates=bool(podfacts.held_by_others(pod)),
        claims=claims,
    )
    # It joins its workload's gang if that was asked for, or if a cap holds it.
    if member and member.gang and not member.joins and (info.under_cap or not member.by_default):
        info = replace(info, member=replace(member, joins=True))
    return Evaluation(pod, containers, asked, scheduler, conversion, fits, info)


def converted_as(state: State, new: Evaluation, conversion: Conversion) -> Evaluation:
    """Steps 4 and 5 again, for another offer."""
    feasible, fits = _landing(state, conversion)
    charge = new.info.account.charge(conversion.after.requests, feasible)
    info = replace(new.info, request=conversion.after, feasible=feasible, charge=charge)
    return new._replace(conversion=conversion, fits=fits, info=info)


def _landing(state: State, conversion: Conversion) -> tuple[Feasible, bool]:
    """On the known nodes if any fits, and whether one does."""
    feasible = feasibility.on_known_nodes(state.cluster.nodes, conversion.after)
    if feasible.assignments and not conversion.unserved:
        return feasible, True
    return feasibility.on_future_nodes(conversion.after), False


def untouchable(state: State, pod: Pod) -> bool:
    """Mirror pods, and pods in exempt namespaces, are never changed or refused."""
    mirror = keys.MIRROR in pod.metadata.annotations and bool(pod.spec.node_name)
    return mirror or state.exempt(pod.metadata.namespace)
