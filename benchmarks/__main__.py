"""`python -m benchmarks [PART]...`: run parts, print their figures, and keep them for `report`."""

import importlib
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import (
    burst,
    caches,
    check,
    cpu,
    decisions,
    dra,
    gang,
    latency,
    overhead,
    release,
    report,
    results,
    scaling,
    shares,
    simulate,
    soak,
    startup,
    takeover,
    tenants,
    usage,
)
from benchmarks.filled import Filled
from benchmarks.options import SMALLEST, Options
from benchmarks.results import Invalid, Outcome
from benchmarks.reviews import MIXES, ROUTES
from gpugate.demo.processes import DemoError

ALONE = {
    "overhead": overhead.measure,
    "cpu": cpu.measure,
    "shares": shares.measure,
    "dra": dra.measure,
    "tenants": tenants.measure,
    "burst": burst.measure,
    "check": check.measure,
    "scaling": scaling.measure,
    "caches": caches.measure,
    "usage": usage.measure,
    "simulate": simulate.measure,
}
# These share an API server and a leader. Those that measure memory come first, and `latency`
# last, as it slows the API server down for good.
ON_FILLED = {
    "startup": startup.measure,
    "soak": soak.measure,
    "takeover": takeover.measure,
    "release": release.measure,
    "gang": gang.measure,
    "latency": latency.measure,
}
# These print their own figures, which other pages of the docs hold.
PRINTING = ("labeler", "placement")
ORDER = (
    "overhead",
    "profile",
    "cpu",
    *ON_FILLED,
    "shares",
    "dra",
    "tenants",
    "burst",
    "check",
    "scaling",
    "caches",
    "usage",
    "simulate",
    *PRINTING,
    "report",
)
DEFAULT = tuple(part for part in ORDER if part not in ("profile", "soak", "report"))


class Run:
    def __init__(self, options: Options, file: Path) -> None:
        self._options, self._file = options, file
        self._filled: Filled | None = None
        self.stack = ExitStack()

    def part(self, name: str) -> None:
        if name in ON_FILLED:
            self._keep(name, ON_FILLED[name](self._cluster(), self._options))
            return
        self.stack.close()
        if name in ALONE:
            self._keep(name, ALONE[name](self._options))
        elif name == "profile":
            decisions.main(self._options)
        elif name == "report":
            found = results.read(self._file)
            found.pop("caches", None)  # The page gives only the range of its many rows.
            report.write([found[part] for part in ORDER if part in found])
        else:
            importlib.import_module(f"benchmarks.{name}").main()

    def _cluster(self) -> Filled:
        if self._filled is None:
            began = time.monotonic()
            self._filled = self.stack.enter_context(Filled(self._options.nodes))
            click.echo(f"Filled an API server in {time.monotonic() - began:.0f} s.")
        return self._filled

    def _keep(self, name: str, outcome: Outcome) -> None:
        click.echo(outcome.table())
        results.merge(self._file, name, outcome)


def _size(name: str, least: int, text: str):
    default = getattr(Options, name.replace("-", "_"))
    return click.option(f"--{name}", type=click.IntRange(least), default=default, help=text)


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(ORDER))
@_size("nodes", SMALLEST, "The largest cluster.")
@_size("reviews", 100, "cpu, profile: reviews timed for each server, route and mix.")
@_size("seconds", 1, "latency: the length of a phase. release and shares take a third of it.")
@_size("waiting", release.SHORT, "release: the long line. takeover has a fifth of it.")
@_size("waiting-queues", 20, "shares, scaling, latency: queues that each have a pod waiting.")
@_size("gang", 20, "scaling: the members of the gang.")
@_size("burst", 1, "burst: pods created at once. overhead: pods timed, and 4 x its burst.")
@_size("soak-seconds", 5, "soak: its length.")
@click.option("--mix", "mixes", multiple=True, type=click.Choice(MIXES), default=MIXES)
@click.option("--route", "routes", multiple=True, type=click.Choice(ROUTES), default=ROUTES)
@click.option(
    "--listing", type=click.Choice(["tottime", "cumtime"]), help="profile: print cProfile's, too."
)
@click.option(
    "--results",
    "file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default=results.FILE,
    show_default=False,
    help="Where figures gather, if not in benchmarks/results.json.",
)
def main(parts: tuple[str, ...], file: Path, **sizes: object) -> None:
    """Run some parts of the benchmark; with none named, all but profile, soak and report."""
    if not file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {file.parent}", param_hint="--results")
    run, failed = Run(Options(**sizes), file), []
    with run.stack:
        for part in (part for part in ORDER if part in (parts or DEFAULT)):
            began = time.monotonic()
            try:
                results.read(file)  # A damaged file is better found before the work than after.
                run.part(part)
            except (Invalid, DemoError) as error:
                click.echo(f"{part}: {error}", err=True)
                failed.append(part)
            click.echo(f"({part}: {time.monotonic() - began:.0f} s)\n")
    if failed:
        raise click.ClickException(f"these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
