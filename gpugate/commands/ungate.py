"""`gpugate ungate`: lift our gates, in an emergency or before uninstalling."""

import click

from gpugate import installed, options
from gpugate.inspection import screen, ungate
from gpugate.options import Origin
from webhook.kube.api import Api


@click.command("ungate")
@click.argument("pods", metavar="[POD]...", nargs=-1)
@click.option("-n", "--namespace", help="The namespace of each POD; alone, all of its pods.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Every gated pod in the cluster.")
@click.option(
    "--uninstall",
    is_flag=True,
    help="With -A: first delete gpugate's webhook configurations, so that no new pod is gated.",
)
@click.option("--dry-run", is_flag=True, help="List what would be done, and change nothing.")
@options.live
def command(
    pods: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    uninstall: bool,
    dry_run: bool,
    output: str,
    origin: Origin,
) -> None:
    """Lift gpugate's scheduling gate, whatever the caps say. Works with the webhook down.

    It also takes gpugate's finalizer off the resource claims of those pods or namespaces.

    Exits 1 if a gate could not be lifted, and 2 if nothing could be tried.
    """
    if all_namespaces == bool(pods or namespace):
        raise click.UsageError("give either pods or -n NAMESPACE, or else --all-namespaces")
    if uninstall and not all_namespaces:
        raise click.UsageError("--uninstall needs --all-namespaces")
    if namespace is not None:
        installed.checked_name("namespace", namespace)

    async def work(api: Api) -> ungate.UngateReport:
        if uninstall:
            return await ungate.uninstall(api, dry_run=dry_run)
        names = list(dict.fromkeys(name.removeprefix("pod/") for name in pods))
        return await ungate.lift(api, namespace, names, dry_run=dry_run)

    found = origin.with_api(work)
    screen.show(output, found, ungate.render(found))
    raise SystemExit(int(found.failed))
