"""The queues as a tree, with a bar for each cap."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from gpugate.inspection import screen
from gpugate.inspection.reading import View
from gpugate.inspection.screen import Line, line
from gpugate.terminal import duration
from webhook import clock
from webhook.errors import InputError
from webhook.policy import query
from webhook.policy.messages.private import ANOTHER_POD
from webhook.policy.messages.wording import plural
from webhook.policy.model import keys, quantity
from webhook.policy.query import CapUse, Head, PartlyBoundGang, PodName, QueueUse, Report
from webhook.tenants.protocol import OTHERS

WARNS_ONLY = "enforcement is warn: caps hold only in namespaces that are set to enforce"


class QueuesReport(Report):
    queues: list[QueueUse]
    notes: list[str]
    partly_bound: list[PartlyBoundGang] = []


def report(view: View, name: str | None = None) -> QueuesReport:
    queues, notes = query.queue_uses(view.state, name), view.notes
    if name is not None and not queues:
        raise InputError(f"there is no Namespace, Volcano Queue or KAI Queue named {name!r}")
    if view.state.config.enforcement == "warn":
        notes.append(WARNS_ONLY)
    shown = {queue.id for queue in queues}
    gangs = [each for each in view.partly_bound() if name is None or each.queue in shown]
    return QueuesReport(queues, notes, gangs)


def shown_as(cap: str, value: float) -> str:
    """An amount of a cap, as people write it."""
    resource = cap.rpartition(" ")[2]
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        exact = quantity.binary(round(value))
        return exact if len(exact) <= 7 or value < 2**30 else f"{value / 2**30:.1f}Gi"
    return f"{value:.3f}".rstrip("0").rstrip(".")


def named(pod: PodName) -> str:
    return ANOTHER_POD if pod == OTHERS else str(pod)


def _tree(queues: list[QueueUse]) -> Iterator[tuple[QueueUse, str, str]]:
    """Each queue once, under its first parent, with the prefixes of its first and later lines."""
    ids, seen = {queue.id for queue in queues}, set()
    children: dict[str | None, list[QueueUse]] = defaultdict(list)
    for queue in queues:
        children[next((each for each in queue.parents if each in ids), None)].append(queue)
    fork, end, stem = screen.glyphs("├─ ,└─ ,│  ", "|- ,`- ,|  ").split(",")
    # No root leads to the queues of a cycle, so every queue is tried after the roots.
    pending = [(queue, "", "") for queue in reversed([*children[None], *queues])]
    while pending:
        queue, first, rest = pending.pop()
        if queue.id not in seen:
            seen.add(queue.id)
            below = [child for child in children[queue.id] if child.id not in seen]
            yield queue, first, rest + (stem if below else "")
            for i, child in enumerate(reversed(below)):
                pending.append((child, rest + (fork if i else end), rest + (stem if i else "   ")))


def render(found: QueuesReport, now: float | None) -> list[Line]:
    """Without `now` there are no ages, so the lines change only when the queues do."""
    tree = list(_tree(found.queues))
    lines = _wide(tree, now)
    if not screen.fits(lines):
        lines = [each for branch in tree for each in _stacked(*branch, now)]
    if not tree:
        lines = [line(f"No queue has a cap or a GPU pod. Annotate a Namespace: {keys.MAX_GPUS}=8")]
    if shares := _shares(tree):
        lines += [line(), *shares]
    footer = []
    for queue, _, _ in tree:
        footer += [_head_of_line(queue, c, c.head_of_line) for c in queue.caps if c.head_of_line]
        footer += [line(("misconfigured: ", "red"), f"{queue.name}: {f}") for f in queue.faults]
        if queue.state == "Deleted" and queue.waiting:
            text = f"{queue.name}: its pods wait until it is created again"
            footer.append(line(("deleted: ", "red"), text))
    footer += [line(("partly bound: ", "red"), each.message) for each in found.partly_bound]
    footer += screen.notes(found.notes)
    return [*lines, *([line(), *footer] if footer else [])]


def _wide(tree: list[tuple[QueueUse, str, str]], now: float | None) -> list[Line]:
    rows: list[list[str | Text]] = [[*screen.header("QUEUE", "CAP", "", "USED", "WAITING", "")]]
    for queue, first, rest in tree:
        uses: list[list[str | Text]] = [
            [cap.name, screen.bar(cap.used, cap.limit), _ratio(cap)] for cap in queue.caps
        ] or [[line(("none", "dim")), "", _gpus(queue)]]
        waits = line((_waiting(queue, now), "yellow") if queue.waiting else ("-", "dim"))
        rows.append([_name(queue, first), *uses[0], waits, line((_settings(queue), "dim"))])
        rows += [[line((rest, "dim")), *use, "", ""] for use in uses[1:]]
    return screen.table(rows)


def _stacked(queue: QueueUse, first: str, rest: str, now: float | None) -> list[Line]:
    """The same facts, for a terminal that the table does not fit."""
    waits = f"  waiting: {_waiting(queue, now)}" if queue.waiting else ""
    settings = _settings(queue) if queue.caps else f"no cap, {_gpus(queue)}"
    stem = rest.ljust(len(first) + 3), "dim"
    return [
        line(_name(queue, first), "  ", (settings, "dim"), (waits, "yellow")),
        *(line(stem, screen.bar(c.used, c.limit), f"  {_ratio(c)}  {c.name}") for c in queue.caps),
    ]


def _shares(tree: list[tuple[QueueUse, str, str]]) -> list[Line]:
    titles = "QUEUE", "WEIGHT", "SHARE", "GUARANTEED", "DESERVES", "USES", "BORROWS"
    rows: list[list[str | Text]] = []
    for queue, _, _ in tree:
        for position, share in enumerate(queue.shares):
            first = ["", ""] if position else [_name(queue, ""), f"{queue.weight:g}"]
            amounts = share.guaranteed, share.deserved, share.used, share.borrowed
            *cells, borrows = ("all" if n is None else shown_as(share.resource, n) for n in amounts)
            colour = "yellow" if share.borrowed else ""
            rows.append([*first, share.resource, *cells, line((borrows, colour))])
    return screen.table([[*screen.header(*titles)], *rows]) if rows else []


def _name(queue: QueueUse, prefix: str) -> Line:
    kind = "" if queue.kind == "Namespace" else f" ({queue.kind})"
    return line((prefix, "dim"), (queue.name, "bold"), kind)


def _ratio(cap: CapUse) -> str:
    use = f"{shown_as(cap.name, cap.used)}/{shown_as(cap.name, cap.limit)}"
    return f"{use} (all)" if cap.follows_nodes else use


def _gpus(queue: QueueUse) -> str:
    return f"{shown_as('', queue.gpus)} GPU{'' if queue.gpus == 1 else 's'}"


def _waiting(queue: QueueUse, now: float | None) -> str:
    oldest = clock.age(queue.oldest_waiting_since, now) if now else None
    return str(queue.waiting) + ("" if oldest is None else f" for {duration(oldest)}")


def _settings(queue: QueueUse) -> str:
    words = [] if queue.state == "Open" else [queue.state]
    if queue.caps:
        words.append(queue.scheduling if queue.when_full == "wait" else "reject")
    if queue.reclaim == "evict":
        words.append("evict")
    if queue.priority != "medium":
        words.append(f"priority {queue.priority}")
    words += [f"also under {parent}" for parent in queue.parents[1:]]
    return ", ".join(words)


def _head_of_line(queue: QueueUse, cap: CapUse, head: Head) -> Line:
    who = f"gang {head.gang} ({head.pod})" if head.gang else named(head.pod)
    free = shown_as(cap.name, max(0, cap.limit - cap.used - cap.guaranteed_idle))
    behind = f"; {plural(head.behind, 'pod')} behind it" if head.behind else ""
    return line(
        (f"head of line in {queue.name}: ", "bold yellow"),
        f"{who} needs {shown_as(cap.name, head.needs)} of {cap.name}, {free} free{behind}",
    )
