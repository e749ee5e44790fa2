"""`gpugate simulate`: what a cluster's queues and nodes would make of a trace of pods."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gpugate import html, options
from gpugate.inspection import screen, simulation
from gpugate.terminal import warn
from webhook.files import snapshot, syntax
from webhook.files.config_file import load_config
from webhook.simulation.cluster import Cluster
from webhook.simulation.replay import Replay
from webhook.simulation.report import report
from webhook.simulation.traces import existing as existing_pods
from webhook.simulation.traces import files


@click.command("simulate")
@click.argument("trace_file", metavar="[TRACE]", required=False)
@click.option(
    "--cluster",
    "snapshots",
    metavar="FILE",
    multiple=True,
    required=True,
    help="Nodes, namespaces and queues, as kubectl prints them. Repeatable; a later object wins.",
)
@click.option("--config", "config_file", metavar="FILE", help="The configuration.")
@click.option(
    "--vs",
    "changes",
    metavar="FILE",
    help="Show a second run, in which these objects add to or replace those of the cluster.",
)
@click.option("--existing", is_flag=True, help="Take the cluster's GPU pods as the trace.")
@options.own_namespace
@options.output
@html.option
def command(
    trace_file: str | None,
    snapshots: tuple[str, ...],
    config_file: str | None,
    changes: str | None,
    existing: bool,
    own_namespace: str,
    output: str,
    html_file: Path | None,
) -> None:
    """Replay TRACE through gpugate's own admission and release, in simulated time.

    TRACE (- is standard input) is the webhook's log, or a CSV file with the columns name,
    namespace, submit, duration and gpus, and optionally gpu_memory, gpu_type, cpu, memory and gang.
    """
    if existing == (trace_file is not None):
        raise click.UsageError("give either a trace, or --existing")
    if (trace_file, *snapshots, config_file, changes).count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    config, objects = load_config(config_file), snapshot.read(snapshots, own_namespace)
    clusters = {simulation.BASE: Cluster([objects], config, own_namespace)}
    if changes is not None:
        layers = objects, snapshot.read([changes], own_namespace)
        title = f"with {Path(syntax.source_name(changes)).name}"
        clusters[title] = Cluster(layers, config, own_namespace)
    given = None if trace_file is None else files.read(trace_file)
    reports, warnings = {}, list[str]()
    for title, cluster in clusters.items():
        trace = given or existing_pods.trace(cluster.state, cluster.gpu_pods)
        for text in (*trace.warnings, *cluster.warnings(trace, existing=existing)):
            if text not in warnings:
                warnings.append(text)
                warn(text)
        with _progress(title, len(trace.pods)) as progress:
            reports[title] = report(Replay(cluster, trace.pods).run(progress), cluster.capacity)
    if output == "json":
        first, *second = map(msgspec.to_builtins, reports.values())
        options.echo_json(first | {"vs": second[0]} if second else first)
    else:
        screen.write(simulation.lines(reports))
    if html_file:
        html.write(html_file, "gpugate simulate", simulation.blocks(reports, warnings))


@contextmanager
def _progress(title: str, pods: int) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal. It is gone when the run ends."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("First run" if title == simulation.BASE else "Second run", total=pods)
        yield lambda done: bar.update(task, completed=done)
