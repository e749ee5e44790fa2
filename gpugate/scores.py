"""Each node's placement score for one pod, term by term, as `gpugate why --scores` shows it."""

import time
from typing import TYPE_CHECKING, Any

import click

from gpugate.terminal import plain
from webhook.cache.store import Store
from webhook.errors import InputError
from webhook.extender.placement import settings
from webhook.extender.placement.explain import explain
from webhook.extender.placement.facts import Load
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import Invalid

if TYPE_CHECKING:
    from webhook.kube.api import Api


async def node_scores(api: "Api | None", store: Store, pod: Pod) -> list[dict[str, Any]]:
    """Best first: `node`, `score` (0 to 10), `total`, `terms`, and why it is `filtered`."""
    written = store.state.config.placement
    if written is None:
        raise InputError(
            "there are no scores: the configuration has no placement: section, "
            "so the scheduler extender is off"
        )
    placement = settings.read(written)
    for note in placement.idle:
        _warn(note)
    loads = await _loads(api, store, placement.usage.source) if placement.usage else {}
    try:
        return explain(store.state, placement, pod, loads, time.time())
    except Invalid as error:
        raise InputError(f"the pod cannot be scored: {error}") from None


async def _loads(api: "Api | None", store: Store, source: settings.Source) -> dict[str, Load]:
    from webhook.extender.loads import (
        Loads,
        Unreadable,  # It brings in aiohttp.
    )

    loads = Loads(api, store.cluster.nodes)
    try:
        await loads.read(source)
    except Unreadable as error:
        _warn(f"usage scores 0 here, for want of metrics: {error}")
    return loads.by_node


def _warn(text: str) -> None:
    click.echo(f"warning: {plain(text)}", err=True)


def render(scores: list[dict[str, Any]]) -> list[str]:
    """A table, with a column for each term. A filtered node has its reason in their place."""
    if not scores:
        return ["There are no nodes to score."]
    terms = list(scores[0]["terms"])
    width = max(len("NODE"), *(len(plain(row["node"])) for row in scores))
    heads = ["SCORE", "TOTAL", *terms]
    widths = [max(len(head), 5 if head == "SCORE" else 8) for head in heads]

    def line(node: str, cells: list[str]) -> str:
        return "  ".join([plain(node).ljust(width), *map(str.rjust, cells, widths)])

    lines = [line("NODE", heads)]
    for row in scores:
        if row["filtered"]:
            lines.append(f"{line(row['node'], ['-'])}  filtered: {plain(row['filtered'])}")
        else:
            numbers = [row["total"], *(row["terms"][term] for term in terms)]
            lines.append(line(row["node"], [str(row["score"]), *(f"{n:.1f}" for n in numbers)]))
    return lines
