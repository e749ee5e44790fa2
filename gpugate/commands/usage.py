"""`gpugate usage`: GPU-hours, waits and idle pods, from Prometheus."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.console import Console

from gpugate import html
from gpugate.inspection import screen
from gpugate.terminal import warn
from gpugate.usage import dcgm, hours, render
from gpugate.usage.prometheus import Prometheus
from gpugate.usage.report import IdleReport, UsageReport
from gpugate.usage.spans import Span
from webhook.clock import timestamp
from webhook.errors import InputError
from webhook.files.syntax import read_text
from webhook.policy.model.value import quote

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
MOST_DAYS = 1100
_AMOUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdwy]) ?")
_HEADER = re.compile(r"([\w-]+): *([ -~]*)", re.ASCII)
_MATCHER = re.compile(r"""([a-zA-Z_][a-zA-Z0-9_]*)=(?!~)(["']?)(.*)\2""")


@click.command("usage")
@click.option(
    "--prometheus",
    "url",
    metavar="URL",
    required=True,
    envvar="GPUGATE_PROMETHEUS",
    show_envvar=True,
    help="Its address, with any path prefix. It may hold user:password@.",
)
@click.option("--since", metavar="DURATION", help="Such as 12h or 7d. Default: 30d.")
@click.option("--from", "start", metavar="TIME", help="A date or an RFC 3339 time; UTC by default.")
@click.option("--to", "end", metavar="TIME", help="The same. Default: now.")
@click.option("--by", metavar="NAMES", help="Of queue, namespace and type. Default: queue.")
@click.option("--idle", is_flag=True, help="List the pods that hold GPUs and do not use them.")
@click.option("-o", "--output", type=click.Choice(["text", "json", "csv"]), default="text")
@html.option
@click.option("--match", multiple=True, metavar="LABEL=VALUE", help="Read only such series.")
@click.option("--token-file", metavar="FILE", help="Holds a bearer token.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="Send this too.")
@click.option("--ca-file", metavar="FILE", help="The CA of Prometheus' certificate.")
def command(
    *,
    url: str,
    since: str | None,
    start: str | None,
    end: str | None,
    by: str | None,
    idle: bool,
    output: str,
    html_file: Path | None,
    match: tuple[str, ...],
    token_file: str | None,
    headers: tuple[str, ...],
    ca_file: str | None,
) -> None:
    """Report the GPU-hours that were asked for, charged and idle, and how long pods waited."""
    if idle and by:
        raise click.UsageError("--idle lists pods, so it takes no --by")
    span, names = _span(since, start, end), _names(by or "queue")
    prometheus = Prometheus(url, _headers(headers, token_file), ca_file, _labels(match))
    report: UsageReport | IdleReport
    # A month of a large cluster takes minutes. The spinner shows only on a terminal.
    with Console(stderr=True).status("Querying Prometheus"):
        if idle:
            report = dcgm.idle_pods(prometheus, span)
            title, page = "Pods that hold unused GPUs", render.idle_page(report)
        else:
            report, history = hours.measure(prometheus, span, names)
            title, page = "GPU usage", render.usage_page(report, history)
    if output == "csv":
        click.echo(render.as_csv(report).encode(), nl=False)
        for remark in render.remarks(report):
            warn(remark)
    else:
        screen.show(output, report, render.text(report))
    if html_file:
        html.write(html_file, title, page)


def _span(since: str | None, start: str | None, end: str | None) -> Span:
    if since is not None and start is not None:
        raise click.UsageError("give --since or --from, and not both")
    now = round(time.time(), 3)
    last = now if end is None else min(now, _time("--to", end))
    first = last - _duration(since or "30d") if start is None else _time("--from", start)
    if first > now:
        raise InputError(f"--from {quote(start or '')} is in the future")
    if last - first > MOST_DAYS * UNITS["d"]:
        raise InputError(f"the period is longer than {MOST_DAYS} days")
    if last - first < 1:
        raise InputError(
            f"the period is empty: it runs from {timestamp(first)} to {timestamp(last)}"
        )
    return Span(first, last)


def _duration(text: str) -> float:
    """Only the case of M matters: 1M might mean a month."""
    written = re.sub("[SHDWY]", lambda unit: unit[0].lower(), text.strip())
    if not written or _AMOUNT.sub("", written):
        raise InputError(f"--since {quote(text)} is not a duration such as 90m, 12h, 30d or 2w")
    return sum(float(number) * UNITS[unit] for number, unit in _AMOUNT.findall(written))


def _time(flag: str, text: str) -> float:
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text.strip()):
        return float(text)
    try:
        read = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InputError(
            f"{flag} {quote(text)} is not a time such as 2026-03-01, 2026-03-01T09:00:00+01:00 "
            "or Unix seconds"
        ) from None
    if read.year < 1971:
        raise InputError(f"{flag} {quote(text)} is too long ago")
    return read.replace(tzinfo=read.tzinfo or UTC).timestamp()


def _names(by: str) -> list[str]:
    names = list(dict.fromkeys(by.lower().replace(",", " ").split()))
    if not names or not set(names) <= hours.LABELS.keys():
        raise InputError(f"--by {quote(by)} is not a list of queue, namespace and type")
    return names


def _labels(matchers: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for text in matchers:
        if not (found := _MATCHER.fullmatch(text)) or not text.isprintable():
            raise InputError(f"--match {quote(text)} is not a label and a value: cluster=east")
        labels[found[1]] = found[3]
    return labels


def _headers(given: tuple[str, ...], token_file: str | None) -> dict[str, str]:
    """The messages leave the values out, since those may be secret."""
    headers = {}
    for text in given:
        if not (found := _HEADER.fullmatch(text)):
            raise InputError("--header must be ASCII on one line, such as 'X-Scope-OrgID: team'")
        headers[found[1].title()] = found[2]
    if token_file:
        token = read_text(token_file).strip().removeprefix("Bearer ")
        if not re.fullmatch("[!-~]+", token):
            raise InputError(f"{token_file}: must hold a token and nothing else")
        headers["Authorization"] = f"Bearer {token}"
    return headers
