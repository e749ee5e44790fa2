"""The mutating webhook's warnings: where a pod gets something else than its author expects."""

from collections.abc import Iterator

from webhook.policy.admit import checks
from webhook.policy.admit.evaluate import Evaluation
from webhook.policy.convert.candidates import Candidate
from webhook.policy.convert.modes import TARGETS
from webhook.policy.messages import wording, words
from webhook.policy.model import keys, quantity
from webhook.policy.model.flavor import Offer
from webhook.policy.model.requests import ContainerRequest, Role, Share
from webhook.policy.model.value import quote
from webhook.policy.nodes import cloud
from webhook.policy.nodes.assignments import Fit
from webhook.policy.nodes.matching import matching_flavors
from webhook.policy.request.scheduling import holds
from webhook.policy.request.styles import kai
from webhook.policy.state import State

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# A pod that selects nodes by one of these labels knows how their GPUs are cut.
_SHARING_LABELS = frozenset(
    {keys.PRODUCT, f"{keys.GPU}.sharing-strategy", f"{keys.GPU}.replicas"}
    | {cloud.GKE_SHARING, cloud.GKE_CLIENTS, cloud.GKE_PARTITION}
)


def on_the_choice(state: State, new: Evaluation, passed_over: Candidate | None) -> Iterator[str]:
    """Where the pod gets more than it asked for, or may not get a node.

    `passed_over` is the smallest offer, if the pod gets another.
    """
    wanted, choice = new.conversion.wanted, new.conversion.choice
    if choice is None:
        return
    if choice.candidate is None:
        yield checks.unfit_warning(state, new)
        return
    if passed_over:
        yield _spilled(new, choice.candidate, passed_over)
    for share, device in zip(wanted.converted, choice.given, strict=True):
        if not (device.shared or share.whole or passed_over):
            yield (
                f"container {quote(share.container.name)} asks for {share} but gets, and is "
                f"charged, {wording.plural(device.count, 'whole GPU')}: "
                f"{_why_whole(state, new, share)}."
            )
    if choice.candidate.fit > Fit.SURE:
        yield words.might_fit(choice.candidate.flavor, new.info.request.gpus)
    if not new.info.feasible.present:
        needed = (r.key for t in choice.required for r in t.match_expressions if not holds(r, None))
        if label := min((key for key in needed if key.startswith("nvidia.com/")), default=None):
            yield (
                f"only node pools that are scaled to zero fit, and the pod needs the label "
                f"{label}. An autoscaler adds a node only if its template has that label."
            )


def _spilled(new: Evaluation, given: Candidate, first: Candidate) -> str:
    def offer(candidate: Candidate) -> str:
        cost = quantity.decimal(candidate.gpus, 3)
        return f"{', '.join(map(str, candidate.given))} (charged {cost})"

    return (
        f"{wording.asks(new.asked.gpus)} and gets {offer(given)}, since there is too little room "
        f'for the smallest offer, {offer(first)}. With {keys.SPILL}: "0" on its queue it waits '
        "for the smallest."
    )


def _why_whole(state: State, new: Evaluation, share: Share) -> str:
    target = TARGETS[state.config.mode]
    if target.gives_claims:
        return (
            "no device that the pod may use can be shared, or is a partition that is large enough. "
            "Sharing needs the gate DRAConsumableCapacity, and the driver's ConsumableShares"
        )
    if target.uses_shared_devices and share.devices > 1:
        return "the device plugin cannot give a share of each of several GPUs"
    if target.uses_shared_devices:
        return "no shared GPU that the pod may use is large enough"
    if target.gives_vgpus and share.fraction:
        return "Volcano takes only memory, and the nodes do not say how much their cards have"
    if target.scheduled_shares(new.asked.gpus, 1):
        return f"as {target.scheduler} rounds memory, only a whole card holds that much"
    return "KAI shares a GPU only with a pod's one GPU container"


def on_shares(state: State, new: Evaluation) -> Iterator[str]:
    """What the mode cannot express, and a share that goes to an unlikely container."""
    target, as_devices = TARGETS[state.config.mode], bool(new.conversion.wanted.converted)
    shares, annotations = new.asked.gpus.shares, new.pod.metadata.annotations
    yield from target.losses(new.pod, shares, as_devices=as_devices)
    if target.takes_nvfractions and not as_devices and not state.cluster.fraction_nodes:
        yield (
            "no node reports the condition gpu-fractioning.nvidia.com/Ready yet; "
            "KAI will not schedule this fraction until one does."
        )
    default = annotations.get(_DEFAULT_CONTAINER)
    if default and kai.CONTAINER not in annotations:
        first = next((share.container for share in shares if share.style == kai.STYLE), None)
        others = (each.name for each in new.containers if each != first and each.role is Role.MAIN)
        if first and default in others:
            yield (
                f"the share of a GPU goes to the first container, {quote(first.name)}, though "
                f"{quote(default)} is the default container. If it is meant for that one, name it "
                f"in the annotation {kai.CONTAINER}."
            )


def on_replicas(new: Evaluation) -> Iterator[str]:
    """Where a container that asks for several units can land on a node that cuts its GPUs."""
    for container, units in new.asked.gpus.plain:
        for resource, count in units:
            if count > 1 and (warning := _on_units(new, container, resource, count)):
                yield warning


def _on_units(
    new: Evaluation, container: ContainerRequest, resource: str, count: int
) -> str | None:
    cut = _cut_offers(new, resource, count)
    if not cut:
        return None
    asks = f"container {quote(container.name)} asks for {count} {resource}"
    remedy = f'For whole GPUs, ask with {kai.FRACTION}: "1" and {kai.DEVICES}: "{count}".'
    if any(offer.strategy == "mps" for offer in cut):
        return (
            f"{asks}, and can land on MPS replicas. There NVIDIA's device plugin by default fails "
            f"a container that asks for more than one, as GKE's does on a node with several GPUs. "
            f"{remedy}"
        )
    if any(offer.strategy == "time-sharing" for offer in cut):
        return (
            f"{asks}, and can land on GKE's time-shared GPUs, where the device plugin fails a "
            f"container that asks for more than one. {remedy}"
        )
    types = new.conversion.wanted.kept.constraints.types
    knows = new.asked.constraints.pins(_SHARING_LABELS) or any(each.profile for each in types)
    if resource != keys.GPU or knows:
        return None
    parts = "partitions" if cut[0].profile else f"replicas, {cut[0].replicas} to a GPU"
    return f"{asks}, and can land on a node where those are {parts}. {remedy}"


def _cut_offers(new: Evaluation, resource: str, count: int) -> list[Offer]:
    """The replicas and partitions on which the scheduler could put this many units."""
    request, nodes = new.info.request, new.info.account.cluster.nodes
    cut = {
        flavor: offer
        for flavor in nodes.flavors
        for offer in flavor.offers
        if offer.resource == resource and not offer.whole and (offer.units or 0) >= count
    }
    if not cut:
        return []
    matches = matching_flavors(nodes, request.constraints, request.requests.size).each
    return [cut[m.flavor] for m in matches if m.flavor in cut and m.tolerated and m.sure]
