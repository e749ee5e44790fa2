"""Each node's placement score for one pod, term by term, as `gpugate why --scores` shows it."""

from typing import Any

from gpugate.inspection import screen
from gpugate.inspection.screen import Line, line
from gpugate.terminal import warn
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
    loads = Loads(api, store.cluster.nodes, store.clock)
    try:
        if placement.usage:
            await loads.read(placement.usage.source)
    except Unreadable as error:
        warn(f"usage scores 0 here, for want of metrics: {error}")
    try:
        return explain(store.state, placement, pod, loads.by_node, store.clock.now())
    except Invalid as error:
        raise InputError(f"the pod cannot be scored: {error}") from None


def render(scores: list[dict[str, Any]]) -> list[Line]:
    """A table, with a column for each term. A filtered node has its reason in their place."""
    if not scores:
        return [line("There are no nodes to score.")]
    heads = [name.rjust(8) for name in ("TOTAL", *scores[0]["terms"])]
    rows = [["NODE", "SCORE", *heads]]
    for row in scores:
        if row["filtered"]:
            rows.append([row["node"], "-".rjust(5), f"filtered: {row['filtered']}"])
        else:
            numbers = zip((row["total"], *row["terms"].values()), heads, strict=True)
            cells = (f"{number:{len(head)}.1f}" for number, head in numbers)
            rows.append([row["node"], f"{row['score']:5}", *cells])
    return screen.table(rows)
