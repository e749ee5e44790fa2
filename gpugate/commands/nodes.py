"""`gpugate nodes`: each flavor of GPU node, as the webhook reads it."""

import time

import click

from gpugate import options
from gpugate.inspection import nodes, reading, screen
from gpugate.options import Origin


@click.command("nodes")
@options.live_or_snapshot
def command(output: str, origin: Origin) -> None:
    """Show each kind of GPU node: what it offers, and how much of that pods hold."""
    found = nodes.report(reading.read(origin, members=False), time.time())
    screen.show(output, found, nodes.render(found))
