"""Can gpugate count the cluster's resource claims, and do the DRA driver and the mode agree?"""

from collections.abc import AsyncIterator, Iterator

from gpugate.inspection.doctor.findings import Finding, Installation, fail, ok, skipped, warn
from webhook.cache import sources
from webhook.policy import query
from webhook.policy.dra import own
from webhook.policy.messages.wording import plural, some
from webhook.policy.model.config import Mode
from webhook.policy.model.devices import DRIVER
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.value import quote
from webhook.policy.state import State

_INSTALL = "Install NVIDIA's DRA driver with gpuResourcesEnabledOverride, or use another mode."


async def check(installation: Installation) -> AsyncIterator[Finding]:
    view, wanted = installation.view, sources.CLAIMS.api_version
    if view.state.cluster.claims.served:
        for finding in findings(view.state):
            yield finding
    elif sources.CLAIMS.name in view.denied:
        yield skipped("you may not list resource claims", "Ask for the ClusterRole gpugate-view.")
    elif view.state.config.mode is Mode.DRA:
        yield fail(f"mode is DRA, but {wanted} is not served", "Upgrade to Kubernetes 1.34.")
    elif await installation.get(f"/apis/{sources.CLAIMS.group}"):
        problem = f"DRA is on, but {wanted} is not served, so claims are not counted"
        yield warn(problem, "Upgrade to Kubernetes 1.34.")
    else:
        yield ok("the cluster has no DRA")


def findings(state: State) -> list[Finding]:
    nodes = {name: flavor for name, flavor in query.node_flavors(state).items() if flavor.devices}
    faults = [*_with_the_mode(state, nodes), *_in_the_cluster(state, nodes)]
    if not nodes:
        return faults or [ok(f"no node has devices of {DRIVER}")]
    shareable = sum(any(g.kind.shareable for g in flavor.devices) for flavor in nodes.values())
    return faults or [ok(f"{plural(len(nodes), 'node')} with DRA; {shareable} can share a GPU")]


def _with_the_mode(state: State, nodes: dict[str, Flavor]) -> Iterator[Finding]:
    if state.config.mode is not Mode.DRA:
        return
    kinds = [group.kind for flavor in nodes.values() for group in flavor.devices]
    if not kinds:
        yield fail(f"mode is DRA, but no node has a ResourceSlice of {DRIVER}", _INSTALL)
        return
    needed = {own.MIG_CLASS if kind.text("profile") else own.GPU_CLASS for kind in kinds}
    for name in sorted(needed - state.cluster.nodes.classes.selectors.keys()):
        yield fail(f"mode is DRA, but there is no DeviceClass {name}", _INSTALL)
    if not any(kind.shareable for kind in kinds):
        yield warn(
            "no device can be shared, so a fraction gets a MIG partition or a whole GPU",
            "Turn on the feature gate DRAConsumableCapacity, and the driver's ConsumableShares.",
        )


def _in_the_cluster(state: State, nodes: dict[str, Flavor]) -> Iterator[Finding]:
    both = [
        n for n, f in nodes.items() if any(o.vendor == "nvidia" and not o.dra for o in f.offers)
    ]
    if both:
        yield warn(
            f"the device plugin runs beside the DRA driver on {some(both)}",
            "Run only one of them on a node: each gives out the same GPUs.",
        )
    for name, error in query.failing_classes(state):
        yield fail(
            f"a selector of the DeviceClass {name} fails: {quote(error)}",
            "Correct it. Until then no pod with a claim of that class is scheduled.",
        )
    if kept := query.claims_kept_from_deletion(state):
        yield warn(
            f"claims were deleted after their pods were released: {some(kept)}",
            "Delete those pods, which cannot start. With the webhook down, run gpugate ungate.",
        )
