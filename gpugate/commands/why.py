"""`gpugate why`: what keeps one pod from running."""

import asyncio
import time

import click

from gpugate import options
from gpugate.inspection import gather, screen, why
from gpugate.inspection.scores import node_scores, render
from gpugate.options import Origin
from webhook.errors import InputError
from webhook.kube.api import Api


@click.command("why")
@click.argument("pod")
@click.option("-n", "--namespace", help="Default: the context's.")
@click.option("--scores", is_flag=True, help="Add each node's placement score, term by term.")
@options.live_or_snapshot
def command(pod: str, namespace: str | None, scores: bool, output: str, origin: Origin) -> None:
    """Explain why POD waits or is pending, its place in line, and who holds the cap.

    POD is a name, pod/NAME, or NAMESPACE/NAME as `gpugate queues` prints it.
    """
    prefix, _, name = pod.rpartition("/")
    if prefix not in ("", "pod", "pods"):
        if namespace not in (None, prefix):
            raise click.UsageError("POD names one namespace and -n another")
        namespace = prefix

    async def answer(api: Api | None) -> why.WhyReport:
        if api:
            facts = await gather.from_cluster(origin, api, namespace or api.namespace, name)
        else:
            facts = gather.from_files(origin, namespace or "default", name)
        found = why.report(facts)
        if scores:
            if facts.view is None:
                raise InputError("--scores needs to list nodes and pods (ClusterRole gpugate-view)")
            found.scores = await node_scores(api, facts.view.store, facts.pod)
        return found

    found = origin.with_api(answer) if origin.live else asyncio.run(answer(None))
    lines = why.render(found, time.time())
    if found.scores is not None:
        lines += [screen.line(), *render(found.scores)]
    screen.show(output, found, lines)
