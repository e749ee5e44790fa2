"""A cluster's ResourceClaims and templates, and what a pod's entries come to with them."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from webhook.policy.dra import entries as dra_entries
from webhook.policy.dra import own, selectors
from webhook.policy.dra.entries import Entry
from webhook.policy.dra.specs import StoredClaim
from webhook.policy.model.cache import shared
from webhook.policy.model.claims import Claim, ClaimSpec, DeviceAsk
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import ClaimMissing
from webhook.policy.model.requests import Requests
from webhook.policy.model.value import Value, quote
from webhook.policy.nodes import claims
from webhook.policy.nodes.index import NodeIndex, until_a_flavor_changes
from webhook.policy.request.scheduling import PodRequest

# A namespace and a name.
Key = tuple[str, str]


class PodClaims(Value, frozen=True):
    """A pod's entries, and what was found for them."""

    entries: tuple[Entry, ...]
    # Those that get GPUs, or may.
    gpus: tuple[Claim, ...] = ()
    # The name and uid of each of its claims that exists. A lift applies to these and no others.
    existing: tuple[tuple[str, str], ...] = ()
    # The first thing that it needs, and that does not exist. Its charge is not known until it does.
    missing: ClaimMissing | None = None
    # A claim is about to be made from a template, and the pod is charged by that meanwhile.
    pending: ClaimMissing | None = None
    # The pod is bound, and all of its claims have their devices.
    allocated: bool = False
    # False if we cannot read the cluster's claims.
    counted: bool = True

    @property
    def replaceable(self) -> bool:
        """Whether a tenant could swap one. The scheduler makes the claim for a resource itself."""
        return self.counted and any(not each.resource for each in self.entries)

    def added_to(self, request: PodRequest) -> PodRequest:
        return shared(replace(request, gpus=replace(request.gpus, claims=self.gpus)))

    def following(self, earlier: "PodClaims | None") -> "PodClaims":
        """A running pod keeps its devices, even if somebody forces its claim out or replaces it."""
        if (
            earlier
            and earlier.allocated
            and not (self.allocated and self.existing == earlier.existing)
        ):
            return earlier
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        """Pods that have these and their request in common fare alike when the nodes change."""
        return tuple(each.template or each.resource or each.claim for each in self.entries)

    @property
    def names(self) -> Iterator[str]:
        """Those of the claims and templates that it depends on."""
        return (name for each in self.entries for name in (each.claim, each.template) if name)


class _Found(NamedTuple):
    source: str
    spec: ClaimSpec
    stored: StoredClaim | None


class ClaimIndex:
    def __init__(self, nodes: NodeIndex, charged_as: dict[str, Flavor]) -> None:
        # False if the API server has no `resource.k8s.io/v1`, or we may not read it.
        self.served = True
        self.claims: dict[Key, StoredClaim] = {}
        self.templates: dict[Key, ClaimSpec] = {}
        # The claims that have our finalizer, and the templates that we made, with their versions.
        self.guarded: dict[Key, str] = {}
        self.own_templates: dict[Key, str] = {}
        self._nodes, self._charged_as = nodes, charged_as

    def of_pod(self, pod: Pod, requests: Requests, node: str = "") -> PodClaims | None:
        """None for a pod that has no claim. `node` is the pod's, if it is bound."""
        found = dra_entries.of_pod(pod, requests, self._nodes.classes)
        return (
            self.look_up(found, (pod.metadata.namespace, pod.metadata.name), node)
            if found
            else None
        )

    def look_up(self, entries: tuple[Entry, ...], pod: Key, node: str) -> PodClaims:
        if not self.served:
            return PodClaims(entries, counted=False)
        gpus, existing, missing, pending, allocated = [], [], None, None, bool(node)
        for entry in entries:
            if (found := self._find(entry, pod[0])) is None:
                missing, allocated = missing or _absent(entry), False
                continue
            source, spec, stored = found
            if stored and not entry.resource:
                existing.append((entry.claim, stored.uid))
            if node and stored and stored.allocated is not None:
                claim = self._as_allocated(entry, found, pod[1], node)
            else:
                claim, lacking = requested(self._nodes, source, spec)
                claim = (
                    self._as_named(claim, stored, pod[1]) if claim and _is_named(entry) else claim
                )
                missing, allocated = missing or lacking, False
            if stored and stored.deleted:
                missing = missing or ClaimMissing("ResourceClaim", entry.claim, deleted=True)
            if entry.template and not stored:
                pending = pending or ClaimMissing("ResourceClaim", template=entry.template)
            gpus += [claim] if claim else []
        return PodClaims(entries, _each_once(gpus), tuple(existing), missing, pending, allocated)

    def _find(self, entry: Entry, namespace: str) -> _Found | None:
        """A claim that exists counts, whatever has become of its template."""
        stored = self.claims.get((namespace, entry.claim))
        if entry.ask:
            return _Found(f"resource {quote(entry.resource)}", ((entry.ask,),), stored)
        source = (
            f"template {quote(entry.template)}" if entry.template else f"claim {quote(entry.claim)}"
        )
        if stored:
            return _Found(source, stored.spec, stored)
        spec = self.templates.get((namespace, entry.template))
        if spec is None and entry.own:
            spec = own.spec_of(entry.own)
        return None if spec is None else _Found(source, spec, None)

    def _as_allocated(self, entry: Entry, found: _Found, pod: str, node: str) -> Claim | None:
        source, _, stored = found
        assert stored
        pairs = stored.allocated or ()
        devices = tuple(
            d for request, d in pairs if not entry.resource or request in entry.requests
        )
        if not devices:
            return None
        elsewhere = _is_named(entry) and stored.has_other_first_user(pod)
        return Claim(
            source,
            allocated=devices,
            demand=()
            if elsewhere
            else claims.demand_of_devices(devices, self._charged_as.get(node)),
            shared=stored.uid if _is_named(entry) else "",
            counted_elsewhere=elsewhere,
        )

    def _as_named(self, claim: Claim, stored: StoredClaim | None, pod: str) -> Claim:
        """It takes no room, since we cannot tell how many of its pods will share the devices."""
        assert stored
        flavor, elsewhere = self._charged_as.get(stored.node), stored.has_other_first_user(pod)
        return replace(
            claim, demand=(), shared=stored.uid, flavor=flavor, counted_elsewhere=elsewhere
        )


def _absent(entry: Entry) -> ClaimMissing:
    if entry.template:
        return ClaimMissing("ResourceClaimTemplate", entry.template)
    return ClaimMissing("ResourceClaim", entry.claim)


def _is_named(entry: Entry) -> bool:
    return not (entry.template or entry.resource)


def _each_once(found: list[Claim]) -> tuple[Claim, ...]:
    """Two entries can name the same claim."""
    return tuple({claim.shared or position: claim for position, claim in enumerate(found)}.values())


@until_a_flavor_changes
def requested(
    nodes: NodeIndex, source: str, spec: ClaimSpec
) -> tuple[Claim | None, ClaimMissing | None]:
    """A claim's requests for GPUs, if it has any; and the first class that it lacks."""
    requests, may_be_other, missing = [], False, None
    for alternatives in spec:
        if unknown := [a for a in alternatives if a.device_class not in nodes.classes.selectors]:
            missing = missing or ClaimMissing("DeviceClass", unknown[0].device_class)
            continue
        asks = [nodes.classes.with_selectors(each) for each in alternatives]
        for_gpus = tuple(ask for ask in asks if _only_gpus(nodes, ask) or _may_match(nodes, ask))
        if any(ask.count is None for ask in for_gpus) and not nodes.has_devices:
            missing = missing or ClaimMissing("ResourceSlice")  # Nothing tells how many `All` is.
        elif for_gpus:
            requests.append(for_gpus)
            may_be_other |= not all(_only_gpus(nodes, ask) for ask in asks)
    if not requests:
        return None, missing
    demand = claims.demand_of_requests(tuple(requests), nodes.flavors)
    return Claim(source, tuple(requests), demand=demand, may_be_other=may_be_other), missing


def _only_gpus(nodes: NodeIndex, ask: DeviceAsk) -> bool:
    """A GPU is a device of NVIDIA's driver, whatever its class is called."""
    of_class = nodes.classes.selectors[ask.device_class]
    return selectors.only_gpus(of_class) or selectors.only_gpus(ask.selectors)


def _may_match(nodes: NodeIndex, ask: DeviceAsk) -> bool:
    kinds = (group.kind for flavor in nodes.flavors for group in flavor.devices)
    return any(selectors.select(ask.selectors, kind).matches is not False for kind in kinds)
