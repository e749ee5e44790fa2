"""`nodes`, `queues` and `check` for a tenant: the same reports, from the webhook's answers."""

import asyncio
import time
from collections.abc import Callable, Iterable

import click
import msgspec

from gpugate.inspection import queues
from gpugate.inspection.asking import Asker, NoView, Told
from gpugate.inspection.nodes import NodesReport
from gpugate.inspection.queues import QueuesReport
from gpugate.terminal import plain, warn
from webhook.files.documents import Document, normalised
from webhook.offline import claims, kinds
from webhook.offline.apiserver import Json
from webhook.offline.checker import Result
from webhook.policy.model.config import Config
from webhook.tenants.protocol import Checked, Nodes, Queues

POLL_SECONDS = 3.0


async def nodes_report(asker: Asker) -> NodesReport:
    told = await asker.ask("nodes", Nodes)
    return NodesReport(told.found.kinds, told.found.without_gpus, [told.heading()])


async def queues_report(asker: Asker, name: str | None) -> QueuesReport:
    return _queues(await asker.ask("queues", Queues, queue=name))


def _queues(told: Told[Queues], age: str | None = None) -> QueuesReport:
    notes = [told.heading(age), *told.usage_notes]
    notes += [queues.WARNS_ONLY] if told.conditions.warns_only else []
    return QueuesReport(told.found.queues, notes, told.found.partly_bound)


async def follow_queues(
    asker: Asker, name: str | None, draw: Callable[[QueuesReport], None]
) -> None:
    """Once there has been an answer, it stays up through an outage, marked as out of date."""
    told = await asker.ask("queues", Queues, queue=name)
    answered_at, problem = time.strftime("%X"), None
    while True:
        # An age in seconds would make each frame differ from the last.
        age = None if told.conditions.stale else f"asked for every {POLL_SECONDS:g}s"
        draw(_queues(told, f"out of date since {answered_at}: {problem}" if problem else age))
        await asyncio.sleep(POLL_SECONDS)
        try:
            told = await asker.ask("queues", Queues, queue=name)
            answered_at, problem = time.strftime("%X"), None
        except NoView as error:
            problem = error.cause


def _is_read(document: Document) -> bool:
    """Whether `check` reads it under any configuration."""
    return claims.is_claim(document) or kinds.is_checked(document, Config())


def namespace_in(documents: Iterable[Document]) -> str | None:
    """The first that a pod, workload or claim names."""
    checked = (normalised(each) for each in documents if _is_read(each))
    metadata = (body.get("metadata") for body in checked)
    names = (meta.get("namespace") for meta in metadata if isinstance(meta, dict))
    return next((name for name in names if name and isinstance(name, str)), None)


async def check(asker: Asker, documents: Iterable[Document]) -> list[Result]:
    """Only what has a spec can make pods, so no Secret or ConfigMap leaves this machine."""
    sent = []
    for each in documents:
        # The webhook's configuration may add kinds of workload, so it gets the others too.
        if (is_read := _is_read(each)) or "spec" in each.body:
            body = normalised(each, lenient=not is_read)
            sent.append(Document(body, each.source, each.line, each.hint))
        elif remark := kinds.unchecked(each):
            warn(remark)
    return _results(await asker.ask("check", Checked, documents=sent))


async def replay(asker: Asker) -> list[Result] | None:
    """Those of the namespace's pods that are affected. None if it has no pod."""
    if not (pods := [pod async for page in asker.pods(Json) for pod in page]):
        return None
    for pod in pods:
        pod["metadata"].pop("managedFields", None)
    documents = [Document(pod | {"kind": "Pod"}, pod["metadata"]["name"], 1) for pod in pods]
    return _results(await asker.ask("existing", Checked, documents=documents))


def _results(told: Told[Checked]) -> list[Result]:
    for text in told.found.warnings:
        warn(text)
    for text in told.heading(), *told.usage_notes:
        click.echo(f"note: {plain(text)}", err=True)
    return msgspec.convert(told.found.results, list[Result])
