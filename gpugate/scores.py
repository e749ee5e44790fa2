"""Each node's placement score for one pod, term by term, as `gpugate why --scores` shows it."""

import time
from typing import Any

from gpugate.terminal import plain, warn
from webhook.cache.store import Store
from webhook.errors import InputError
from webhook.extender.loads import Loads, Unreadable
from webhook.extender.placement import settings
from webhook.extender.placement.explain import explain
from webhook.kube.api import Api
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import Invalid


async def node_scores(api: Api | None, store: Store, pod: Pod) -> list[dict[str, Any]]:
    """Best first: `node`, `score` (0 to 10), `total`, `terms`, and why it is `filtered`."""
    written = store.state.config.placement
    if written is None:
        raise InputError(
            "there are no scores: the configuration has no placement: section, "
            "so the scheduler extender is off"
        )
    placement = settings.read(written)
    for note in placement.idle:
        warn(note)
    loads = Loads(api, store.cluster.nodes)
    try:
        if placement.usage:
            await loads.read(placement.usage.source)
    except Unreadable as error:
        warn(f"usage scores 0 here, for want of metrics: {error}")
    try:
        return explain(store.state, placement, pod, loads.by_node, time.time())
    except Invalid as error:
        raise InputError(f"the pod cannot be scored: {error}") from None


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
