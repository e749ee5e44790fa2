"""From a new pod to what it should become: its route, its offer, and the nodes it may use."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook.policy.convert import annotation, choice, modes, pinning
from webhook.policy.convert.annotation import ConvertedAnnotation
from webhook.policy.convert.choice import Candidate, ConversionRequest, DeviceRequest
from webhook.policy.convert.diagnose import diagnose
from webhook.policy.convert.pinning import AffinityRequest
from webhook.policy.model import gputype
from webhook.policy.model.caps import OfType
from webhook.policy.model.config import Mode
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import Pod, Preference, Taint, Term
from webhook.policy.model.refusals import (
    GpuTypeUnspecified,
    NoNodeFits,
    QueueMisconfigured,
    Refusal,
    SharingDisabled,
)
from webhook.policy.model.requests import ContainerRequest, GpuRequest, Requests
from webhook.policy.model.value import Value
from webhook.policy.nodes.assignments import Fit
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.nodes.matching import FlavorMatches
from webhook.policy.quota import tree
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.request import podfacts, reading, resources, scheduling
from webhook.policy.request.scheduling import NodeConstraints, PodRequest
from webhook.policy.state import State


class Conversion(Value, frozen=True):
    """The outcome of weighing the kinds of node. Without a candidate, none of them fits."""

    candidate: Candidate | None
    device_requests: tuple[DeviceRequest, ...]
    gpus: GpuRequest
    terms: tuple[Term, ...]
    preferred: tuple[Preference, ...]
    # The GPU taints of the kinds that the pod may use.
    taints: tuple[Taint, ...]
    # One of GFD's labels that a node must have, if there is any such.
    needs_label: str | None
    rounded_up: bool


@dataclass(slots=True)
class Plan:
    pod: Pod
    containers: tuple[ContainerRequest, ...]
    requests: Requests
    # The selection as the pod has it, and with the class that we would inject merged in.
    own: NodeConstraints
    constraints: NodeConstraints
    asked: GpuRequest
    wanted: ConversionRequest
    scheduler: str
    account: QueueAccount
    record: ConvertedAnnotation | None
    gang: tuple[str | None, int]
    accelerated: bool = False
    # A DaemonSet's pod without a GPU: charged, but never held.
    free: bool = False
    groups: Term | None = None
    default_types: tuple[GpuType, ...] = ()
    runtime_class: str | None = None
    # None if there is nothing to convert or to narrow.
    choice: Conversion | None = None
    request: PodRequest = field(init=False)

    def refusal(self, mode: Mode) -> Refusal | None:
        """What is wrong before the nodes and the caps are weighed."""
        asked, path = self.asked, self.account.path
        if mode is Mode.DISABLED and asked.fractional:
            return SharingDisabled(asked)
        if path.refusal:
            return path.refusal
        if path.faults and (fault := path.fault(accelerators=bool(asked), capped=False)):
            return QueueMisconfigured(fault)
        if (name := self.wanted.untyped_other) and not self.constraints.pins(TYPE_KEYS):
            typed = next((cap for cap in path.caps if isinstance(cap.resource, OfType)), None)
            return GpuTypeUnspecified(name, typed.queue) if typed else None
        return None

    def unfit(self) -> NoNodeFits:
        nodes = self.account.cluster.nodes
        found = diagnose(nodes, self.wanted, self.requests.size, self.constraints, self.groups)
        by_default = self.default_types or (self.record and self.record.default_type)
        return replace(found, default_type=True) if by_default else found

    @property
    def rounded_up(self) -> bool:
        """Whether a share gets a whole GPU, for want of a shared one."""
        if self.choice and self.wanted.converted:
            return self.choice.rounded_up
        return bool(self.record and self.record.rounded_up)


def make(state: State, pod: Pod) -> Plan:
    """Raises Invalid."""
    config, cluster = state.config, state.cluster
    meta, spec = pod.metadata, pod.spec
    containers, requests = resources.split(pod)
    written = reading.gpu_annotations(meta.annotations)
    asked = reading.asked(containers, written)
    gang = podfacts.gang(meta)
    scheduler = spec.scheduler_name
    if asked.shares:
        scheduler = modes.scheduler(config.mode, scheduler)
    account = state.ledger.account(cluster, tree.ref(meta, scheduler, recorded=False))
    own = scheduling.of(spec)

    types = _default_types(state, account, asked, own)
    gpus = replace(asked, constraints=replace(asked.constraints, types=types)) if types else asked
    wanted = modes.wanted(gpus, config.mode, config.multi_replica)
    known = annotation.read(meta) if written else None
    plan = Plan(pod, containers, requests, own, own, asked, wanted, scheduler, account, known, gang)
    plan.default_types = types
    plan.accelerated = bool(asked)
    plan.free = not plan.accelerated and podfacts.controller(meta) == "DaemonSet"
    if not plan.free:
        plan.groups = pinning.group_term(account.path.groups, config.node_group_isolation)
    if asked.shares and not spec.runtime_class_name and asked.fractional:
        _inject_class(state, plan)

    confined = plan.constraints.narrowed([plan.groups]) if plan.groups else plan.constraints
    settled = known and own.terms and not types
    if wanted.converted or (not settled and gpus.constraints):
        chosen = plan.choice = _choose(plan, confined)
        plan.request = PodRequest(chosen.gpus, plan.requests, confined.narrowed(chosen.terms))
    else:
        plan.request = PodRequest(choice.served(wanted, ()), plan.requests, confined)
    return plan


def _default_types(
    state: State, account: QueueAccount, asked: GpuRequest, own: NodeConstraints
) -> tuple[GpuType, ...]:
    configured = state.config.default_gpu_type
    if not (account.path.default_types or configured) or not asked or asked.constraints.types:
        return ()
    if own.pins(TYPE_KEYS):
        return ()
    types = account.path.default_types or gputype.parse_list(configured or "")
    return tuple(each for each in types if {each.vendor} == asked.vendors())


def _inject_class(state: State, plan: Plan) -> None:
    cluster, name = state.cluster, state.config.runtime_class_name
    if name == "auto":
        name = "nvidia" if "nvidia" in cluster.runtime_classes and not cluster.nri else None
    plan.runtime_class = name or None
    # The API server merges the class in after us; the choice must already allow for it.
    if name and (found := cluster.runtime_classes.get(name)):
        if found.scheduling.node_selector or found.scheduling.tolerations:
            plan.constraints = plan.own.under(found.scheduling)
        if found.overhead.pod_fixed:
            spec = replace(plan.pod.spec, overhead=found.overhead.pod_fixed)
            plan.requests = resources.split(replace(plan.pod, spec=spec))[1]


def _choose(plan: Plan, confined: NodeConstraints) -> Conversion:
    """The best candidate that the pod can reach and that no cap rules out."""
    account, requests, wanted = plan.account, plan.requests, plan.wanted
    nodes = account.cluster.nodes
    reachable = nodes.flavor_memo(_reachable)[wanted, nodes.view(confined).holding(requests.size)]
    for candidate, alone in reachable:
        if account.price(requests, alone).possible:
            return nodes.flavor_memo(_choice)[wanted, candidate]
    return nodes.flavor_memo(_choice)[wanted, reachable[0][0] if reachable else None]


def _reachable(
    nodes: NodeIndex, key: tuple[ConversionRequest, FlavorMatches]
) -> list[tuple[Candidate, Feasible]]:
    """Best first; those on nodes that only might match come last."""
    wanted, matches = key
    return [
        (candidate, Feasible((candidate.assignment,)))
        for sure in (True, False)
        if (flavors := {s.flavor for s in matches.each if s.tolerated and s.sure == sure})
        for candidate in nodes.flavor_memo(choice.candidates)[wanted]
        if candidate.flavor in flavors
    ]


def _choice(nodes: NodeIndex, key: tuple[ConversionRequest, Candidate | None]) -> Conversion:
    wanted, best = key
    candidates = nodes.flavor_memo(choice.candidates)[wanted]
    device_requests = best.device_requests if best else choice.whole_gpus(wanted)
    fit = best.fit if best else Fit.MAYBE
    good = [
        each
        for each in candidates
        if each.fit <= fit and choice.suffices(device_requests, each, wanted)
    ]
    gpus = choice.served(wanted, device_requests)
    flavors = tuple(
        sorted(dict.fromkeys(each.flavor for each in good), key=lambda flavor: flavor.labels)
    )
    by_memory = any(share.memory for share in wanted.converted)
    terms = nodes.flavor_memo(pinning.required)[
        AffinityRequest(flavors, gpus, wanted.kept.constraints, device_requests, by_memory)
    ]
    preferred: tuple[Preference, ...] = ()
    smallest = [
        each.flavor
        for each in good
        if best and (each.device_requests, each.size) == (device_requests, best.size)
    ]
    if smallest and len(set(smallest)) < len(flavors):
        preferred = pinning.favouring(smallest, device_requests)
    taints = tuple(sorted({taint for flavor in flavors for taint in flavor.gpu_taints}))
    needed = (r.key for t in terms for r in t.match_expressions if not scheduling.holds(r, None))
    label = min((key for key in needed if key.startswith("nvidia.com/")), default=None)
    whole = any(
        not (p.shared or s.whole) for s, p in zip(wanted.converted, device_requests, strict=True)
    )
    return Conversion(best, device_requests, gpus, terms, preferred, taints, label, whole)
