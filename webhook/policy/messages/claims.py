"""The words for resource claims: what one asks, what it lacks, and why no node can serve it."""

from collections.abc import Sequence

from webhook.policy.messages.wording import devices, some
from webhook.policy.model import quantity
from webhook.policy.model.claims import Claim, DeviceAsk
from webhook.policy.model.devices import DRIVER, MEMORY, DeviceKind
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.refusals import ClaimMissing
from webhook.policy.model.value import quote
from webhook.policy.nodes import claims
from webhook.policy.nodes.devices import offer_of


def absent(missing: ClaimMissing) -> str:
    if missing.kind == "ResourceSlice":
        return f"no ResourceSlice of {DRIVER} tells how many devices allocationMode: All takes"
    if missing.template:
        return f"no claim has been made from the template {quote(missing.template)} yet"
    state = "is being deleted" if missing.deleted else "does not exist"
    return f"the {missing.kind} {quote(missing.name)} {state}"


def waits(missing: ClaimMissing) -> str:
    hint = (
        "If that lasts, the pod's Event FailedResourceClaimCreation says why."
        if missing.template
        else "It joins the line once that has changed."
    )
    return f"{absent(missing)}, so the pod cannot be charged. {hint}"


def selector_fails(claim: Claim, selector: str, error: str) -> str:
    shown = "".join(each if each.isprintable() else " " for each in error[:200])
    return (
        f"{claim.source}: the selector {quote(selector)} fails in the scheduler, which leaves the "
        f"pod Pending even if another node matches: {shown}."
    )


def selector_unknown(claim: Claim) -> str:
    return (
        f"{claim.source} has a selector that gpugate cannot evaluate, such as one on a UUID. "
        "Until it is allocated, it is charged for any GPU that its other selectors allow."
    )


def unfit(wanted: Sequence[Claim], flavors: Sequence[Flavor]) -> tuple[str, str]:
    """The facts and the advice, for the first request that no node can serve by itself."""
    for claim in wanted:
        for alternatives in claim.requests:
            most = {ask: max(claims.places(ask, f) for f in flavors) for ask in alternatives}
            if all(places < (ask.count or 1) for ask, places in most.items()):
                return _short(claim, *max(most.items(), key=lambda each: each[1]), flavors)
    return "no one node has the devices for all of that at once", "Ask for fewer"


def _short(claim: Claim, ask: DeviceAsk, most: int, flavors: Sequence[Flavor]) -> tuple[str, str]:
    if most:
        return (
            f"{claim.source} needs {devices(ask)}, and the most that match on one node are {most}",
            f"Ask for {most} or fewer, or spread the work over several pods",
        )
    kinds = some((_kind(group.kind) for flavor in flavors for group in flavor.devices), most=8)
    return (
        f"no device matches the class, selectors and capacity of {claim.source}. Here are {kinds}",
        "Loosen the selectors, or ask for less",
    )


def _kind(kind: DeviceKind) -> str:
    """With the very words and amounts that a selector must match."""
    memory = kind.capacity(MEMORY)
    facts = [
        quote(kind.text("productName")),
        offer_of(kind).profile or "",
        f"with {quantity.binary(int(memory.value))}" if memory else "",
    ]
    return " ".join(filter(None, facts))
