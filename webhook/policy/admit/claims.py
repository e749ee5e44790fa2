"""Warnings of claims that will not get their devices: for a pod, and for a claim by itself."""

from collections.abc import Iterator

from webhook.policy import claims as claim_index
from webhook.policy.admit.verdict import Admit, Verdict
from webhook.policy.claims import PodClaims
from webhook.policy.dra import selectors, specs
from webhook.policy.dra.objects import ResourceClaim, ResourceClaimTemplate
from webhook.policy.messages import claims as words
from webhook.policy.model.claims import Claim
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import quote
from webhook.policy.nodes import claims, feasibility
from webhook.policy.nodes.index import NodeIndex
from webhook.policy.quota.path import QueuePath
from webhook.policy.state import State


def warnings(state: State, found: PodClaims, path: QueuePath) -> Iterator[str]:
    if not found.counted and path.limits_gpus:
        yield (
            "gpugate cannot read resource.k8s.io/v1, so devices that the pod gets through resource "
            f"claims (DRA) are not counted against the caps of queue {path.queue.id.name}."
        )
    if found.missing:
        yield f"{words.absent(found.missing)}, so the pod cannot start yet, and is not checked."
    for claim in found.gpus:
        yield from _on_selectors(state.cluster.nodes, claim)


def validate_claim(state: State, obj: ResourceClaim | ResourceClaimTemplate) -> Verdict:
    """It is never refused. A pod that is applied with it can reach us before our watch shows it."""
    nodes, is_claim = state.cluster.nodes, isinstance(obj, ResourceClaim)
    source = f"{'claim' if is_claim else 'template'} {quote(obj.metadata.name)}"
    try:
        spec = specs.read_spec(obj.spec if isinstance(obj, ResourceClaim) else obj.spec.spec)
    except BadValue as error:
        return Admit().warned(f"{source} is not checked: a quantity {error}.")
    claim, missing = claim_index.requested(nodes, source, spec)
    found = [f"{source}: {words.absent(missing)}."] if missing else []
    if claim:
        found += _on_selectors(nodes, claim)
        gpus = GpuRequest(claims=(claim,))
        may_fit = any(claims.fits(flavor, gpus.claims) is not False for flavor in nodes.flavors)
        if not (may_fit or feasibility.awaits_devices(nodes, gpus)):
            facts, advice = words.unfit(gpus.claims, list(nodes.flavors))
            found.append(f"no node fits {source}: {facts}. {advice}.")
    return Admit().warned(*found)


def _on_selectors(nodes: NodeIndex, claim: Claim) -> tuple[str, ...]:
    """The first selector of each request that fails on some device, or else cannot be evaluated."""
    kinds = dict.fromkeys(group.kind for flavor in nodes.flavors for group in flavor.devices)
    found = []
    for ask in (ask for alternatives in claim.requests for ask in alternatives):
        answers = [selectors.select(ask.selectors, kind) for kind in kinds]
        if failure := next(filter(None, (each.failure for each in answers)), None):
            found.append(words.selector_fails(claim, *failure))
        elif any(each.matches is None for each in answers):
            found.append(words.selector_unknown(claim))
    return tuple(dict.fromkeys(found))
