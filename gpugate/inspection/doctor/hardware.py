"""Do the nodes' labels, the mode and the container runtime agree with what is installed?"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from gpugate.inspection.doctor.findings import Finding, Installation, fail, ok, warn
from webhook.cache import sources
from webhook.kube.listing import list_objects
from webhook.policy import query
from webhook.policy.messages.wording import plural, some
from webhook.policy.model import keys, quantity
from webhook.policy.model.config import KAI_MODES, Mode
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.objects import Node
from webhook.policy.state import State

_LABELER = "See that gpugate's labeler, or NVIDIA's GFD, runs there and is ready."
_REGISTERS = {
    keys.HAMI_REGISTER: ("HAMi", Mode.HAMI),
    keys.VOLCANO_REGISTER: ("Volcano", Mode.VOLCANO_VGPU),
}


async def labels(installation: Installation) -> AsyncIterator[Finding]:
    flavors = query.node_flavors(installation.view.state)
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    seen = 0
    async for node in list_objects(installation.api, sources.NODES.path, Node):
        flavor = flavors.get(node.metadata.name)
        if flavor and flavor.offers:
            seen += 1
            for fault in label_faults(node, flavor):
                faults[fault].append(node.metadata.name)
    for (problem, remedy), names in faults.items():
        yield warn(f"{problem} on {some(names)}", remedy)
    if not seen:
        remedy = "Install the device plugin, or list the pools that can appear in nodePools."
        yield warn("no node has a GPU, so no GPU pod can be judged", remedy)
    elif not faults:
        yield ok(f"labels agree with capacity on {plural(seen, 'GPU node')}")


def label_faults(node: Node, flavor: Flavor) -> Iterator[tuple[str, str]]:
    """Each problem, with its remedy."""
    written, capacity = node.metadata.labels, node.status.capacity
    partitioned = any(offer.profile for offer in flavor.offers)
    if flavor.stale:
        yield "the labels are older than maxLabelAge", f"{_LABELER} It needs --timestamp relabel."
    if quantity.label_number(written.get(keys.LOST)):
        yield "a GPU does not answer", "Run nvidia-smi there, and look for Xid errors in dmesg."
    for offer in flavor.offers:
        if offer.vendor != "nvidia" or offer.register or offer.dra or offer.resource == keys.VGPU:
            continue
        prefix = offer.prefix
        devices = quantity.label_number(written.get(f"{prefix}.count"))
        replicas = quantity.label_number(written.get(f"{prefix}.replicas")) or 1
        # gpu.count takes in cards that are partitioned, and leaves out those that are lost.
        uncounted = keys.LOST in written or (partitioned and not offer.profile)
        if capacity.get(offer.resource, "0") == "0":
            remedy = "See that the driver is up and the device plugin runs there."
            yield f"the labels show GPUs, but capacity has no {offer.resource}", remedy
        elif not any(map(offer.model, offer.cards)):
            yield f"{offer.resource} has no product label, so its type is unknown", _LABELER
        elif devices and devices * replicas != offer.units and not uncounted:
            yield (
                f"{prefix}.count x replicas is {devices} x {replicas}, "
                f"but capacity has {offer.units} {offer.resource}",
                "Give the labeler the device plugin's config. Until then capacity is believed.",
            )


async def mode(installation: Installation) -> AsyncIterator[Finding]:
    kai = await installation.get(f"/apis/{sources.KAI_QUEUES.api_version}")
    volcano = await installation.get(f"/apis/{sources.VOLCANO_QUEUES.api_version}")
    yield mode_finding(installation.view.state, bool(kai), bool(volcano))


def mode_finding(state: State, kai: bool, volcano: bool) -> Finding:
    chosen = state.config.mode
    name = f"mode is {chosen.value}"
    offered = [offer for f in query.flavors(state) for offer in f.offers if not offer.claim_only]
    registers = {offer.register for offer in offered}
    if chosen in KAI_MODES and not kai:
        return fail(f"{name}, but KAI is not installed", "Install KAI, or use mode: DevicePlugin.")
    if chosen is Mode.VOLCANO_VGPU and not volcano:
        remedy = "Install Volcano, or use mode: DevicePlugin."
        return fail(f"{name}, but Volcano is not installed", remedy)
    if chosen is Mode.NV_FRACTIONS and not state.cluster.fraction_nodes:
        remedy = "Install NVIDIA's GPU fractioning on the nodes, or use mode: NonMemoryEnforced."
        return warn(f"{name}, but no node reports that it is ready for fractions", remedy)
    for key, (system, its_mode) in _REGISTERS.items():
        if chosen is its_mode and key not in registers:
            # With no GPU node, a pool may only be scaled to zero.
            present = any(flavor.offers for flavor in query.node_flavors(state).values())
            return (fail if present else warn)(
                f"{name}, but no node has the annotation {key}",
                f"Install {system}'s device plugin, or use mode: DevicePlugin.",
            )
        if chosen is Mode.DEVICE_PLUGIN and key in registers:
            return warn(
                f"{name}, but {system}'s device plugin runs on some nodes",
                f"Use mode: {its_mode.value} for fractions to share those nodes' cards.",
            )
    if chosen is not Mode.DRA and not offered and state.cluster.nodes.has_devices:
        remedy = "Use mode: DRA, which turns any request into a claim."
        return warn(f"{name}, but only resource claims can get this cluster's GPUs", remedy)
    if chosen is Mode.DEVICE_PLUGIN and offered and all(offer.whole for offer in offered):
        return ok(f"{name}; no node is time-sliced or partitioned, so a fraction gets a whole GPU")
    return ok(f"{name}, which fits what is installed")


async def runtime(installation: Installation) -> AsyncIterator[Finding]:
    yield runtime_finding(installation.view.state)


def runtime_finding(state: State) -> Finding:
    cluster, name = state.cluster, state.cluster.runtime_class_for_shares(state.config)
    seen = f"CDI is {'on' if cluster.cdi else 'off'} and NRI is {'on' if cluster.nri else 'off'}"
    if name and name not in cluster.runtime_classes:
        return fail(
            f"{seen}; runtimeClassName is {name}, but there is no such RuntimeClass",
            "Create it, or set runtimeClassName: auto. Until then fractional pods are refused.",
        )
    if name and cluster.nri:
        remedy = "NRI needs no RuntimeClass: set runtimeClassName: auto."
        return warn(f"{seen}, yet fractional pods get the RuntimeClass {name}", remedy)
    given = f"the RuntimeClass {name}" if name else "no RuntimeClass"
    return ok(f"{seen}; fractional pods get {given}")
