"""Read what a claim or a template asks for, and what a claim has been given."""

from functools import partial

from webhook.policy.dra.expressions import Budget
from webhook.policy.dra.objects import Consumer, ExactRequest, ResourceClaim, ResourceClaimSpec
from webhook.policy.dra.slices import amount
from webhook.policy.model.cache import shared
from webhook.policy.model.claims import AllocatedDevice, ClaimSpec, DeviceAsk
from webhook.policy.model.devices import DRIVER, MEMORY
from webhook.policy.model.value import Value


class StoredClaim(Value, frozen=True):
    """A ResourceClaim, as the state keeps it."""

    uid: str
    spec: ClaimSpec
    # Its GPUs, each after the name of its request. None until it is allocated.
    allocated: tuple[tuple[str, AllocatedDevice], ...] | None = None
    node: str = ""
    reserved_for: tuple[Consumer, ...] = ()
    deleted: bool = False

    def has_other_first_user(self, pod: str) -> bool:
        return bool(self.reserved_for) and self.reserved_for[0].name != pod


def read_spec(spec: ResourceClaimSpec) -> ClaimSpec:
    """Raises BadValue. A request with `adminAccess` takes nobody's device, and is left out."""
    requests = (each.first_available or (each.exactly or each,) for each in spec.devices.requests)
    ask = partial(_ask, budget=Budget())
    return shared(tuple(tuple(map(ask, each)) for each in requests if not each[0].admin_access))


def _ask(request: ExactRequest, budget: Budget) -> DeviceAsk:
    return DeviceAsk(
        request.device_class_name,
        None if request.allocation_mode == "All" else max(1, request.count),
        budget.take(each.cel.expression for each in request.selectors),
        tuple((name, amount(text)) for name, text in sorted(request.capacity.requests.items())),
    )


def read_claim(claim: ResourceClaim) -> StoredClaim:
    """Raises BadValue."""
    meta, status = claim.metadata, claim.status
    spec, deleted = read_spec(claim.spec), bool(meta.deletion_timestamp)
    if status.allocation is None:
        return StoredClaim(meta.uid, spec, deleted=deleted)
    results = status.allocation.devices.results
    gpus = [each for each in results if each.driver == DRIVER and not each.admin_access]
    allocated = tuple(
        (each.request, AllocatedDevice(each.device, amount(each.consumed_capacity.get(MEMORY, 0))))
        for each in gpus
    )
    terms = status.allocation.node_selector.node_selector_terms
    named = (name for term in terms for field in term.match_fields for name in field.values)
    # NVIDIA's driver names each pool after its node.
    node = next(named, gpus[0].pool if gpus else "")
    return StoredClaim(meta.uid, spec, shared(allocated), node, status.reserved_for, deleted)
