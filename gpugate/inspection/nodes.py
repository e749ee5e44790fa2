"""Each kind of GPU node: what it offers, how much of that is taken, and how old its labels are."""

from rich.text import Text

from gpugate.inspection import screen
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, count, line
from webhook.policy import query
from webhook.policy.query import Device, FlavorUse, OfferUse, Report


class NodesReport(Report):
    kinds: list[FlavorUse]
    nodes_without_gpus: int
    notes: list[str]


def report(view: View, now: float) -> NodesReport:
    flavors = query.flavor_uses(view.state, now)
    return NodesReport(flavors, query.nodes_without_gpus(view.state), view.gaps)


def render(found: NodesReport) -> list[Line]:
    lines = _wide(found) if found.kinds else [line("No node has a GPU or GPU labels.")]
    if found.kinds and not screen.fits(lines):
        lines = [each for kind in found.kinds for each in _stacked(kind)]
    if found.nodes_without_gpus:
        lines.append(line((f"{count(found.nodes_without_gpus, 'node')} without GPUs", "dim")))
    return [*lines, *screen.notes(found.notes)]


def _wide(found: NodesReport) -> list[Line]:
    names = "PRODUCT TYPE MEMORY MODE SHARING CUDA RESOURCE USED LABELS NODES"
    rows: list[list[str | Text]] = [[*screen.header(*names.split())]]
    for kind in found.kinds:
        shared: list[str | Text] = [_label_age(kind), _where(kind)]
        for offer in kind.offers:
            use = _use(kind, offer)
            for device in offer.devices:
                rows.append(
                    [
                        line((device.product or "unknown", "bold")),
                        device.type or "-",
                        _memory(device),
                        kind.mode or "-",
                        _sharing(offer),
                        kind.cuda or "-",
                        *use,
                        *shared,
                    ]
                )
                use, shared = ["", ""], ["", line(("same", "dim"))]
    return screen.table(rows)


def _stacked(kind: FlavorUse) -> list[Line]:
    """The same facts, for a terminal that the table does not fit."""
    products = dict.fromkeys(d.product or "unknown" for o in kind.offers for d in o.devices)
    facts = f"  mode {kind.mode or '-'}, CUDA {kind.cuda or '-'}, labels "
    rows: list[list[str | Text]] = [
        [device.type or "-", _memory(device), _sharing(offer), *([] if i else _use(kind, offer))]
        for offer in kind.offers
        for i, device in enumerate(offer.devices)
    ]
    title = line((", ".join(products), "bold"), "  ", _where(kind))
    return [title, line(facts, _label_age(kind)), *screen.table(rows, "  ")]


def _memory(device: Device) -> str:
    return f"{round(device.memory_mib / 1024, 1):g}Gi" if device.memory_mib else "-"


def _use(kind: FlavorUse, offer: OfferUse) -> list[str | Text]:
    return [offer.resource.removeprefix("nvidia.com/"), _used(kind, offer)]


def _sharing(offer: OfferUse) -> str:
    parts = ["mig"] if offer.partition else []
    if offer.sharing != "none":
        parts.append(offer.sharing + (f" x{offer.replicas}" if offer.replicas > 1 else ""))
    return ", ".join(parts) or "none"


def _used(kind: FlavorUse, offer: OfferUse) -> Text:
    if kind.source != "nodes":
        return line((f"-/{offer.per_node or '?'}", "dim"))
    text = f"{round(offer.used, 3):g}/{'?' if offer.total is None else offer.total}"
    return line((text, "red" if offer.total and offer.used >= offer.total else ""))


def _label_age(kind: FlavorUse) -> Text:
    if kind.label_age_seconds is None:
        return line("-")
    age = screen.duration(kind.label_age_seconds)
    return line((f"{age} stale", "red") if kind.stale else age)


def _where(kind: FlavorUse) -> Text:
    if kind.source != "nodes":
        words = [f"pool {kind.pool}" if kind.pool else "gone, remembered"]
    else:
        words = [kind.nodes[0] + (f" and {len(kind.nodes) - 1} more" if kind.nodes[1:] else "")]
        if unready := len(kind.nodes) - kind.ready:
            words.append(f"{unready} not ready")
    words += [f"group {kind.group}"] if kind.group else []
    words += [f"taint {taint}" for taint in kind.taints]
    return line((", ".join(words), "" if kind.source == "nodes" else "cyan"))
