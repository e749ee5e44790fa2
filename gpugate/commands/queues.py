"""`gpugate queues`: the queue tree and the use of each cap, once or live."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import click
from rich.live import Live
from rich.text import Text

from gpugate import options
from gpugate.inspection import asking, follow, queues, reading, screen, tenant
from gpugate.inspection.queues import QueuesReport
from gpugate.options import Forbidden, Origin, echo_json


@click.command("queues")
@click.argument("name", required=False)
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@options.tenant_namespace
@options.live_or_snapshot
def command(
    name: str | None, namespace: str | None, watch: bool, output: str, origin: Origin
) -> None:
    """Show the queue tree, the use of each cap, and the pod at the head of each line.

    NAME narrows it to one queue, with its ancestors and descendants.
    """
    if not watch:
        try:
            found = queues.report(reading.read(origin), name)
        except Forbidden:
            found = asking.run(origin, namespace, partial(tenant.queues_report, name=name), name)
        screen.show(output, found, queues.render(found, time.time()))
        return
    if origin.snapshots:
        raise click.UsageError("--watch needs a live cluster, and --cluster is a snapshot")
    with suppress(KeyboardInterrupt), _display(output) as draw:
        try:
            origin.with_api(
                lambda api: follow.follow(origin, api, lambda view: draw(queues.report(view, name)))
            )
        except Forbidden:
            asking.run(origin, namespace, partial(tenant.follow_queues, name=name, draw=draw), name)


@contextmanager
def _display(output: str) -> Iterator[Callable[[QueuesReport], None]]:
    """Yield a function that redraws a terminal, or that writes each changed report to a pipe."""
    console = screen.console()
    last: QueuesReport | None = None

    def append(found: QueuesReport) -> None:
        nonlocal last
        if found != last and output == "json":
            echo_json(found)
        elif found != last:
            screen.write([screen.line(time.strftime("%X")), *queues.render(found, None), Text()])
        last = found

    if output == "json" or not console.is_interactive:
        yield append
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda found: live.update(
            Text("\n").join(queues.render(found, time.time())), refresh=True
        )
