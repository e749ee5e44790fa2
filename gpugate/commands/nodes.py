"""`gpugate nodes`: each flavor of GPU node, as the webhook reads it."""

import time

import click

from gpugate import options
from gpugate.inspection import asking, nodes, reading, screen, tenant
from gpugate.options import Forbidden, Origin


@click.command("nodes")
@options.tenant_namespace
@options.live_or_snapshot
def command(namespace: str | None, output: str, origin: Origin) -> None:
    """Show each kind of GPU node: what it offers, and how much of that pods hold."""
    try:
        found = nodes.report(reading.read(origin, members=False), time.time())
    except Forbidden:
        found = asking.run(origin, namespace, tenant.nodes_report)
    screen.show(output, found, nodes.render(found))
