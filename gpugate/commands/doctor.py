"""`gpugate doctor`: faults in the installation, each with what to do about it."""

import click

from gpugate import options
from gpugate.inspection import screen
from gpugate.inspection.doctor import examine
from gpugate.options import Origin


@click.command("doctor")
@options.config
@options.live
def command(output: str, origin: Origin) -> None:
    """Look for faults in the installation, and change nothing.

    Exits 1 if a check fails, and 2 if the cluster cannot be read. Warnings leave it 0.
    """
    found = origin.with_api(lambda api: examine.examine(origin, api))
    screen.show(output, found, examine.render(found))
    raise SystemExit(int(not found.healthy))
