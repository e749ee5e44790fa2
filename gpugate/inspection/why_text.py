"""The answer of `gpugate why`, in words."""

from gpugate.inspection import reading, screen
from gpugate.inspection.queues import shown_as
from gpugate.inspection.screen import Line, line
from gpugate.inspection.why import WhyReport
from webhook.policy.query import HeldCap

HOLDERS_SHOWN = 10
_COLOURS = {"running": "green", "succeeded": "green", "failed": "red"}


def render(found: WhyReport, now: float) -> list[Line]:
    verb = "has" if found.state in ("succeeded", "failed") else "is"
    word = "being deleted" if found.state == "deleting" else found.state
    age = reading.age(found.created, now)
    lines = [
        line(
            (f"{found.namespace}/{found.name}", "bold"),
            f" {verb} ",
            (word, _COLOURS.get(found.state, "yellow")),
            f" on {found.node}" if found.node else "",
            "" if age is None else f", created {screen.duration(age)} ago",
        )
    ]
    rows = [["queue", found.queue]] if found.queue else []
    rows += [["asks for", found.asks]] if found.asks else []
    if place := found.line:
        rows.append(["in line", f"{place.position} of {place.length} ({place.scheduling})"])
    lines += screen.table(rows, "  ")
    for reason in found.reasons:
        lines += [line(), line((f"{reason.code}: ", "bold"), reason.message)]
    if cap := found.cap:
        lines += [line(), *_holders(cap)]
    return [*lines, *([line()] if found.notes else []), *screen.notes(found.notes)]


def _holders(cap: HeldCap) -> list[Line]:
    use = f"{shown_as(cap.name, cap.used)}/{shown_as(cap.name, cap.limit)}"
    title = line(f"{cap.name} of {cap.queue}  ", screen.bar(cap.used, cap.limit), f"  {use}")
    rows = [
        [shown_as(cap.name, each.amount), str(each.pod), each.node or "not bound yet"]
        for each in cap.holders[:HOLDERS_SHOWN]
    ]
    lines = [title, *screen.table(rows, "  ")]
    if more := len(cap.holders[HOLDERS_SHOWN:]):
        lines.append(line(f"  and {more} more; -o json lists them all"))
    return lines
