"""What a new pod should become: its default type, RuntimeClass, node groups, offer and affinity."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.cluster import ClusterState
from webhook.policy.convert import affinity, annotation, claims
from webhook.policy.convert.annotation import ConvertedAnnotation
from webhook.policy.convert.blocks import block_size, in_mib
from webhook.policy.convert.candidates import (
    WHOLE_ONLY,
    Candidate,
    ConversionRequest,
    DeviceRequest,
    candidates,
)
from webhook.policy.convert.modes import TARGETS
from webhook.policy.model import gputype, keys
from webhook.policy.model.config import Config, Mode
from webhook.policy.model.gputype import GpuType
from webhook.policy.model.objects import Pod, Preference, RuntimeClass, Taint, Term
from webhook.policy.model.requests import CardTypes, GpuRequest, Invalid, Requests
from webhook.policy.model.value import Value
from webhook.policy.nodes.assignments import Fit
from webhook.policy.nodes.cloud import TYPE_KEYS
from webhook.policy.nodes.feasibility import Feasible
from webhook.policy.nodes.index import NodeIndex, until_a_flavor_changes
from webhook.policy.nodes.matching import matching_flavors
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.request import cardtypes, podfacts, resources
from webhook.policy.request.scheduling import PodRequest


class Choice(Value, frozen=True):
    """The offer that a pod gets, with the affinity and tolerations that go with it."""

    # None if no known flavor fits. The pod then asks for whole GPUs, in case a node appears.
    candidate: Candidate | None
    given: tuple[DeviceRequest, ...]
    required: tuple[Term, ...]
    preferred: tuple[Preference, ...]
    # The GPU taints of the flavors that the pod may use.
    taints: tuple[Taint, ...]


class Conversion(NamedTuple):
    wanted: ConversionRequest
    # Its queue's or the cluster's default, if the pod names no type.
    default_types: tuple[GpuType, ...]
    # The class that we add, if any.
    runtime_class: str | None
    # The term that keeps it within its queue's node groups.
    groups: Term | None
    # What an earlier call of the mutating webhook wrote on the pod.
    earlier: ConvertedAnnotation | None
    # None if there is no share to convert, and no type, mode or CUDA version to select nodes by.
    choice: Choice | None
    # The pod with its RuntimeClass merged in, and then as the scheduler will see it.
    before: PodRequest
    after: PodRequest
    # The offers whose nodes the pod accepts, best first.
    accepted: Sequence[Candidate] = ()

    @property
    def offer(self) -> Candidate | None:
        return self.choice.candidate if self.choice else None

    @property
    def own_templates(self) -> bool:
        """Whether the pod gets claims from templates that we make."""
        return bool(self.wanted.to_claims and self.choice)

    @property
    def unserved(self) -> bool:
        """Whether it needs an offer, and no known flavor has one."""
        return self.choice is not None and self.choice.candidate is None

    @property
    def rounded_up(self) -> bool:
        """Whether a share gets a whole GPU, for want of a shared one."""
        if self.choice and self.wanted.converted:
            pairs = zip(self.wanted.converted, self.choice.given, strict=True)
            return any(not (share.whole or device.shared) for share, device in pairs)
        return bool(self.earlier and self.earlier.rounded_up)


def convert(
    pod: Pod,
    asked: PodRequest,
    scheduler: str,
    account: QueueAccount,
    config: Config,
) -> Conversion:
    """Raises Invalid if the mode's scheduler can take no such request."""
    gpus, nodes = asked.gpus, account.cluster.nodes
    cards = _card_types(pod, gpus, scheduler, config)
    types = () if cards else _default_types(asked, account, config)
    if types:
        gpus = replace(gpus, constraints=replace(gpus.constraints, types=types))
    elif cards:
        gpus = replace(gpus, constraints=replace(gpus.constraints, cards=cards))

    before, runtime_class = asked, None
    if gpus.fractional and not pod.spec.runtime_class_name:
        runtime_class = account.cluster.runtime_class_for_shares(config)
        if found := account.cluster.runtime_classes.get(runtime_class or ""):
            before = _with_runtime_class(pod, asked, found)

    groups = None
    if not podfacts.never_held(pod.metadata, gpus):
        groups = affinity.group_term(account.path.groups, config.node_group_isolation)
    constraints = before.constraints.narrowed([groups] if groups else [])
    within_groups = replace(before, constraints=constraints) if groups else before

    can_grow = account.cluster.can_grow(config)
    if TARGETS[config.mode].gives_claims:
        wanted = _split_for_claims(gpus, account.cluster, config)
    else:
        wanted = _split(gpus, nodes, within_groups, config, can_grow=can_grow)
    earlier, choice = annotation.read(pod.metadata), None
    accepted: list[Candidate] = []
    has_our_affinity = earlier and asked.constraints.terms and not types
    if wanted.converted or (gpus.constraints and not has_our_affinity):
        accepted = _accepted(nodes, wanted, within_groups, remembered=can_grow)
        if nodes.remembered and not can_grow:
            # Nothing brings such nodes back, so the pod waits for them only if no other will do.
            accepted += _accepted(nodes, wanted, within_groups, remembered=True)
        choice = _choice(nodes, wanted, _first(accepted, before, account))
        constraints = constraints.narrowed(choice.required)
        if earlier and choice.candidate and not (wanted.converted or choice.required or types):
            choice = None  # The earlier call had no affinity to write: no label tells the type.
    served = wanted.served_by(choice.given if choice else ())
    after = replace(before, gpus=served, constraints=constraints)
    return Conversion(
        wanted, types, runtime_class, groups, earlier, choice, before, after, accepted
    )


def with_offer(conversion: Conversion, offer: Candidate, nodes: NodeIndex) -> Conversion:
    """The same pod with another of the offers that it accepts."""
    wanted, before, groups = conversion.wanted, conversion.before, conversion.groups
    choice = _choice(nodes, wanted, offer)
    constraints = before.constraints.narrowed([groups] if groups else []).narrowed(choice.required)
    after = replace(before, gpus=wanted.served_by(choice.given), constraints=constraints)
    return conversion._replace(choice=choice, after=after)


def _card_types(pod: Pod, gpus: GpuRequest, scheduler: str, config: Config) -> CardTypes | None:
    """The types that the pod names for HAMi or Volcano, if one of them chooses its cards."""
    if config.mode is Mode.VOLCANO_VGPU and gpus.shares:
        return cardtypes.for_volcano(pod.metadata.annotations)
    # HAMi's webhook moves the default scheduler's GPU pods to its own.
    moved = config.mode is Mode.HAMI and scheduler in ("", keys.DEFAULT_SCHEDULER)
    if (moved or scheduler == keys.HAMI_SCHEDULER) and gpus.vendors() == {gputype.NVIDIA}:
        return cardtypes.for_hami(pod.metadata.annotations)
    return None


def _default_types(asked: PodRequest, account: QueueAccount, config: Config) -> tuple[GpuType, ...]:
    """The default is for a pod that names no type, by annotation or by node selector."""
    of_queue, configured, gpus = account.path.default_types, config.default_gpu_type, asked.gpus
    if not (of_queue or configured) or not (gpus.plain or gpus.shares) or gpus.constraints.types:
        return ()
    if asked.constraints.pins(TYPE_KEYS):
        return ()
    types = of_queue or gputype.parse_list(configured or "")
    return tuple(each for each in types if {each.vendor} == gpus.vendors())


def _split(
    gpus: GpuRequest, nodes: NodeIndex, request: PodRequest, config: Config, *, can_grow: bool
) -> ConversionRequest:
    """Part the shares that the mode's scheduler takes from those for which we choose devices."""
    if not gpus.shares:
        return ConversionRequest(gpus, (), config.multi_replica)
    target, block = TARGETS[config.mode], 1
    if target.block_style:
        block = block_size(nodes, target.block_style)
        gpus = in_mib(nodes, gpus, target.block_style)
    multi_replica = config.multi_replica if target.uses_shared_devices else WHOLE_ONLY
    as_devices = ConversionRequest(
        replace(gpus, shares=()), gpus.shares, multi_replica, target.gives_vgpus
    )
    if not (scheduled := target.scheduled_shares(gpus, block)):
        return as_devices
    taken = {share.container for share in scheduled}
    rest = tuple(share for share in gpus.shares if share.container not in taken)
    as_shares = ConversionRequest(
        replace(gpus, shares=scheduled), rest, config.multi_replica, target.gives_vgpus
    )
    # The scheduler rounds memory, so it may have no room for a share that a whole card holds.
    by_memory = any(share.memory for share in scheduled)
    if by_memory and not _accepted(nodes, as_shares, request, remembered=can_grow):
        whole = _accepted(nodes, as_devices, request, remembered=can_grow)
        return as_devices if whole else as_shares
    return as_shares


def _split_for_claims(gpus: GpuRequest, cluster: ClusterState, config: Config) -> ConversionRequest:
    gpus = claims.with_plain_as_shares(cluster.nodes, gpus)
    if not gpus.shares:
        return ConversionRequest(gpus, (), config.multi_replica)
    if not cluster.claims.served:
        # An older API server would drop the claim, and start the pod with no GPU.
        raise Invalid(
            "mode DRA turns this request into a claim, but gpugate cannot read resource.k8s.io/v1, "
            "which Kubernetes has from 1.34. Ask the administrator to run gpugate doctor."
        )
    context = claims.context(cluster.nodes, gpus.constraints)
    return ConversionRequest(replace(gpus, shares=()), gpus.shares, "never", to_claims=context)


def _with_runtime_class(pod: Pod, asked: PodRequest, found: RuntimeClass) -> PodRequest:
    """The API server merges the class in after us, so the choice must already allow for it."""
    requests = asked.requests
    if overhead := found.overhead.pod_fixed:
        requests = resources.split(replace(pod, spec=replace(pod.spec, overhead=overhead)))[1]
    return replace(asked, requests=requests, constraints=asked.constraints.merged(found.scheduling))


def _accepted(
    nodes: NodeIndex, wanted: ConversionRequest, request: PodRequest, *, remembered: bool
) -> list[Candidate]:
    """The candidates whose nodes the pod accepts. Nodes that only might match come last.

    `remembered` says whether nodes that are gone count.
    """
    each = matching_flavors(nodes, request.constraints, request.requests.size).each
    matches = [match for match in each if match.tolerated and (remembered or not match.remembered)]
    return [
        candidate
        for sure in (True, False)
        if (flavors := {m.flavor for m in matches if m.sure == sure})
        for candidate in candidates(nodes, wanted)
        if candidate.flavor in flavors
    ]


def within_caps(candidate: Candidate, request: PodRequest, account: QueueAccount) -> bool:
    """Whether the pod's caps would have room for this offer if they were empty."""
    # Its CPU and memory are the same for every offer, so only a node group's cap tells by them.
    requests = request.requests if candidate.assignment.group else Requests()
    charge = account.charge(requests, Feasible((candidate.assignment,)))
    return charge.fits_empty(account.path.caps)


def _first(
    accepted: list[Candidate], request: PodRequest, account: QueueAccount
) -> Candidate | None:
    """The best candidate that no cap rules out; or else the best, which is then refused."""
    within = (each for each in accepted if within_caps(each, request, account))
    return next(within, accepted[0] if accepted else None)


@until_a_flavor_changes
def _choice(nodes: NodeIndex, wanted: ConversionRequest, best: Candidate | None) -> Choice:
    """The best candidate fixes the resources. Affinity admits every flavor where they suffice."""
    given, fit = (best.given, best.fit) if best else (wanted.whole_gpus(), Fit.MAYBE)
    good = [
        each
        for each in candidates(nodes, wanted)
        if each.fit <= fit and each.is_served_by(given, wanted.multi_replica)
    ]
    flavors = sorted(dict.fromkeys(each.flavor for each in good), key=lambda flavor: flavor.labels)
    smallest = [c.flavor for c in good if best and (c.given, c.size) == (given, best.size)]
    prefers = 0 < len(set(smallest)) < len(flavors) and not wanted.to_claims
    return Choice(
        best,
        given,
        affinity.required(nodes, flavors, wanted, given),
        affinity.preferred(smallest, given) if prefers else (),
        tuple(sorted({taint for flavor in flavors for taint in flavor.gpu_taints})),
    )
