"""Each kind of GPU node: what it offers, how much of that is taken, and how old its labels are."""

from collections import defaultdict
from contextlib import suppress

from rich.text import Text

from gpugate.inspection import screen
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, Report, count, line, number
from webhook.policy.model import gputype, keys, quantity
from webhook.policy.model.flavor import Card, Flavor, Offer
from webhook.policy.model.quantity import BadValue, Number
from webhook.policy.nodes.index import NodeInfo

_SOURCES = ("nodes", "pool", "remembered")


class Device(Report):
    product: str | None
    type: str | None
    memory_mib: int | None


class OfferUse(Report):
    resource: str
    devices: list[Device]
    partition: str | None
    sharing: str
    replicas: int
    per_node: int | None
    used: float
    total: int | None


class KindUse(Report):
    source: str
    pool: str | None
    nodes: list[str]
    ready: int
    mode: str | None
    cuda: str | None
    group: str | None
    taints: list[str]
    label_age_seconds: int | None
    stale: bool
    offers: list[OfferUse]


class NodesReport(Report):
    kinds: list[KindUse]
    nodes_without_gpus: int
    notes: list[str]


def report(view: View, now: float) -> NodesReport:
    groups: dict[tuple[Flavor, str, str | None], list[NodeInfo]] = defaultdict(list)
    without = 0
    for node in view.state.cluster.nodes.by_name.values():
        if not node.flavor.offers:
            without += node.present
        elif node.present:
            groups[node.flavor, "nodes", None].append(node)
        elif node.name.startswith("pool/"):
            groups[node.flavor, "pool", node.name.removeprefix("pool/")] = []
        else:
            groups[node.flavor, "remembered", None] = []
    kinds = [_kind(view, *key, by_name, now) for key, by_name in groups.items()]
    kinds.sort(
        key=lambda k: (_SOURCES.index(k.source), k.offers[0].devices[0].type or "~", k.nodes)
    )
    return NodesReport(kinds=kinds, nodes_without_gpus=without, notes=view.gaps)


def _kind(
    view: View, kind: Flavor, source: str, pool: str | None, by_name: list[NodeInfo], now: float
) -> KindUse:
    ledger = view.state.ledger
    used: dict[str, Number] = defaultdict(int)
    for node in by_name:
        for entry in ledger.on_node(view.state.cluster, node.name):
            for resource, thousandths in ledger.reach(entry).assignments[0].resources:
                # A share is charged as nvidia.com/gpu, also where Volcano advertises the cards.
                moved = resource == keys.GPU and kind.offer(keys.VGPU) and not kind.offer(keys.GPU)
                used[keys.VGPU if moved else resource] += quantity.ratio(thousandths, 1000)
    stamps = [node.labelled_at for node in by_name if node.labelled_at is not None]
    return KindUse(
        source=source,
        pool=pool,
        nodes=sorted(node.name for node in by_name),
        ready=sum(node.ready for node in by_name),
        mode=kind.mode,
        cuda="{}.{}".format(*kind.cuda) if kind.cuda else None,
        group=kind.group,
        taints=[f"{t.key}{'=' if t.value else ''}{t.value}:{t.effect}" for t in kind.taints],
        label_age_seconds=max(0, int(now) - min(stamps)) if stamps else None,
        stale=kind.stale,
        offers=[_offer(offer, used[offer.resource], len(by_name)) for offer in kind.offers],
    )


def _offer(offer: Offer, used: Number, nodes: int) -> OfferUse:
    return OfferUse(
        resource=offer.resource,
        devices=[_device(offer, card) for card in offer.cards],
        partition=offer.profile,
        sharing="slots" if offer.register else offer.strategy,
        replicas=offer.replicas,
        per_node=offer.units,
        used=number(used),
        total=None if offer.units is None else offer.units * nodes,
    )


def _device(offer: Offer, card: Card) -> Device:
    product, name = card.product or offer.cloud_model or None, None
    with suppress(BadValue):
        name = str(
            gputype.parse(product or "")._replace(vendor=offer.vendor, profile=offer.profile)
        )
    return Device(product=product, type=name, memory_mib=card.memory)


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


def _stacked(kind: KindUse) -> list[Line]:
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


def _use(kind: KindUse, offer: OfferUse) -> list[str | Text]:
    return [offer.resource.removeprefix("nvidia.com/"), _used(kind, offer)]


def _sharing(offer: OfferUse) -> str:
    parts = ["mig"] if offer.partition else []
    if offer.sharing != "none":
        parts.append(offer.sharing + (f" x{offer.replicas}" if offer.replicas > 1 else ""))
    return ", ".join(parts) or "none"


def _used(kind: KindUse, offer: OfferUse) -> Text:
    if kind.source != "nodes":
        return line((f"-/{offer.per_node or '?'}", "dim"))
    text = f"{round(offer.used, 3):g}/{'?' if offer.total is None else offer.total}"
    return line((text, "red" if offer.total and offer.used >= offer.total else ""))


def _label_age(kind: KindUse) -> Text:
    if kind.label_age_seconds is None:
        return line("-")
    age = screen.duration(kind.label_age_seconds)
    return line((f"{age} stale", "red") if kind.stale else age)


def _where(kind: KindUse) -> Text:
    if kind.source != "nodes":
        words = [f"pool {kind.pool}" if kind.pool else "gone, remembered"]
    else:
        words = [kind.nodes[0] + (f" and {len(kind.nodes) - 1} more" if kind.nodes[1:] else "")]
        if unready := len(kind.nodes) - kind.ready:
            words.append(f"{unready} not ready")
    words += [f"group {kind.group}"] if kind.group else []
    words += [f"taint {taint}" for taint in kind.taints]
    return line((", ".join(words), "" if kind.source == "nodes" else "cyan"))
