"""`gpugate demo`: the whole product on a real local control plane."""

import shlex
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from gpugate.demo import handover, nodes, shipped, tools
from gpugate.demo.api import UNREACHABLE
from gpugate.demo.cluster import Cluster
from gpugate.demo.stage import heading
from gpugate.demo.story import Story
from webhook.errors import InputError

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster up, until interrupted.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="With --keep: the folder to write `kubeconfig` to, once all is ready.",
)
def command(keep: bool, folder: Path | None) -> None:
    """Run a local control plane with simulated GPU nodes, and submit the examples to it.

    It needs no GPU, cluster or container engine, and never reads your kubeconfig.
    """
    if folder and not keep:
        raise click.UsageError("--dir needs --keep.")
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)
    try:
        _run(keep, folder)
    except Interrupted as interrupted:
        click.echo("\nInterrupted. The cluster is gone.", err=True)
        raise SystemExit(128 + interrupted.number) from None
    except InputError as error:
        raise click.ClickException(str(error)) from None
    except BrokenPipeError:
        raise  # click ends quietly when the reader of our output has gone.
    except UNREACHABLE as error:
        raise click.ClickException(f"The local cluster failed: {error}") from None
    click.echo("The cluster is gone." + ("" if keep else " To keep one: gpugate demo --keep"))


def _interrupt(number: int, _frame: object) -> None:
    for each in _SIGNALS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(each, signal.SIG_IGN)
    raise Interrupted(number)


def _run(keep: bool, folder: Path | None) -> None:
    with ExitStack() as stack:
        file = stack.enter_context(handover.claim(folder)) if folder else None
        heading("Starting a cluster on 127.0.0.1")
        click.echo(f"  Kubernetes and etcd from conda-forge, kept in {tools.cache_folder()}")
        tools.fetch(*tools.CONTROL_PLANE)
        click.echo("  etcd, API server, scheduler, controller manager; kubectl apply -k manifests")
        cluster = stack.enter_context(Cluster(replicas=0))
        click.echo("  Simulated nodes, as the labeler reports them:")
        for node in nodes.add_nodes(cluster):
            click.echo(f"    {nodes.describe(node)}")
        click.echo("  The webhook, with a certificate of its own")
        cluster.start_replicas(1)
        Story(cluster).tell()
        click.secho("Every outcome was as expected.", fg="green")
        if keep:
            with suppress(Interrupted):
                _keep(cluster, file)


def _keep(cluster: Cluster, file: Path | None) -> None:
    heading("The cluster is up, and its GPUs are free again. In another terminal:")
    path = shlex.quote(f"{cluster.bin}:{Path(sys.executable).parent}")
    for line in (
        f"export KUBECONFIG={shlex.quote(str(file or cluster.kubeconfig))}",
        f'export PATH={path}:"$PATH"',
        f"kubectl apply -f {shlex.quote(str(shipped.EXAMPLES / 'sweep.yaml'))}",
        "gpugate queues --watch",
    ):
        click.echo(f"  {line}")
    click.echo(f"Logs are in {cluster.folder}. Ctrl-C stops everything.")
    if file:
        handover.publish(cluster.kubeconfig, file)
    while True:
        for process in cluster.processes.started:
            if not process.running:
                raise process.failure(f"ended with status {process.wait()}")
        time.sleep(0.5)
