"""Each flavor of GPU node: what it offers, how much is in use, and how old its labels are."""

from rich.text import Text

from gpugate.inspection import screen
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, line
from gpugate.terminal import duration
from webhook.policy import query
from webhook.policy.messages.wording import plural
from webhook.policy.query import Device, FlavorUse, OfferUse, Report


class NodesReport(Report):
    kinds: list[FlavorUse]
    nodes_without_gpus: int
    notes: list[str]


def report(view: View, now: float) -> NodesReport:
    without_gpus = sum(not flavor.offers for flavor in query.node_flavors(view.state).values())
    return NodesReport(query.flavor_uses(view.state, now), without_gpus, view.gaps)


def render(found: NodesReport) -> list[Line]:
    lines = _wide(found) if found.kinds else [line("No node has a GPU or GPU labels.")]
    if found.kinds and not screen.fits(lines):
        lines = [each for flavor in found.kinds for each in _stacked(flavor)]
    if found.nodes_without_gpus:
        lines.append(line((f"{plural(found.nodes_without_gpus, 'node')} without GPUs", "dim")))
    return [*lines, *screen.notes(found.notes)]


def _wide(found: NodesReport) -> list[Line]:
    names = "PRODUCT TYPE MEMORY MODE SHARING CUDA RESOURCE USED LABELS NODES"
    rows: list[list[str | Text]] = [[*screen.header(*names.split())]]
    for flavor in found.kinds:
        shared: list[str | Text] = [_label_age(flavor), _where(flavor)]
        for offer in flavor.offers:
            use = _use(flavor, offer)
            for device in offer.devices:
                model = line((device.product or "unknown", "bold")), device.type or "-"
                setup = flavor.mode or "-", _sharing(offer), flavor.cuda or "-"
                rows.append([*model, _memory(device), *setup, *use, *shared])
                use, shared = ["", ""], ["", line(("same", "dim"))]
    return screen.table(rows)


def _stacked(flavor: FlavorUse) -> list[Line]:
    """The same facts, for a terminal that the table does not fit."""
    products = dict.fromkeys(d.product or "unknown" for o in flavor.offers for d in o.devices)
    facts = f"  mode {flavor.mode or '-'}, CUDA {flavor.cuda or '-'}, labels "
    rows: list[list[str | Text]] = [
        [device.type or "-", _memory(device), _sharing(offer), *([] if i else _use(flavor, offer))]
        for offer in flavor.offers
        for i, device in enumerate(offer.devices)
    ]
    title = line((", ".join(products), "bold"), "  ", _where(flavor))
    return [title, line(facts, _label_age(flavor)), *screen.table(rows, "  ")]


def _memory(device: Device) -> str:
    return f"{round(device.memory_mib / 1024, 1):g}Gi" if device.memory_mib else "-"


def _use(flavor: FlavorUse, offer: OfferUse) -> list[str | Text]:
    how = " (DRA, by claim)" if offer.claim_only else " (DRA)" if offer.dra else ""
    return [offer.resource.removeprefix("nvidia.com/") + how, _used(flavor, offer)]


def _sharing(offer: OfferUse) -> str:
    parts = ["mig"] if offer.partition else []
    if offer.sharing != "none":
        parts.append(offer.sharing + (f" x{offer.replicas}" if offer.replicas > 1 else ""))
    return ", ".join(parts) or "none"


def _used(flavor: FlavorUse, offer: OfferUse) -> Text:
    if flavor.source != "nodes":
        return line((f"-/{offer.per_node or '?'}", "dim"))
    text = f"{round(offer.used, 3):g}/{'?' if offer.total is None else offer.total}"
    if offer.unavailable:
        text += f", {round(offer.free or 0, 3):g} free"
    return line((text, "red" if offer.free == 0 else ""))


def _label_age(flavor: FlavorUse) -> Text:
    if flavor.label_age_seconds is None:
        return line("-")
    age = duration(flavor.label_age_seconds)
    return line((f"{age} stale", "red") if flavor.stale else age)


def _where(flavor: FlavorUse) -> Text:
    if flavor.source != "nodes":
        words = [f"pool {flavor.pool}" if flavor.pool else "gone, remembered"]
    else:
        words = [
            flavor.nodes[0] + (f" and {len(flavor.nodes) - 1} more" if flavor.nodes[1:] else "")
        ]
        if unready := len(flavor.nodes) - flavor.ready:
            words.append(f"{unready} not ready")
        if flavor.cordoned:
            words.append(f"{flavor.cordoned} cordoned")
        if flavor.lost_gpus:
            words.append(f"{plural(flavor.lost_gpus, 'GPU')} lost")
    words += [f"group {flavor.group}"] if flavor.group else []
    words += [f"taint {taint}" for taint in flavor.taints]
    return line((", ".join(words), "" if flavor.source == "nodes" else "cyan"))
