"""`gpugate webhook`: the admission server."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

import certs
from certs.mounted import Mounted
from gpugate import options
from webhook import logs
from webhook.errors import InputError
from webhook.eventloop import Loop
from webhook.files.config_file import load_config
from webhook.kube.api import Api
from webhook.policy.state import OWN_NAMESPACE
from webhook.service import Service, Settings

_FILE = click.Path(path_type=Path)
_PORT = click.IntRange(0, 65535)
_SECONDS = click.FloatRange(1, 3600)


@click.command("webhook", context_settings={"show_default": True})
@click.option("--host", default="0.0.0.0", help="The address to listen on.")
@click.option("--port", type=_PORT, default=8443, help="TLS: /mutate and /validate.")
@click.option("--metrics-port", type=_PORT, default=8080, help="HTTP: /healthz, /readyz, /metrics.")
@click.option("--config", "config_file", metavar="FILE", help="Reloaded when it changes.")
@options.snapshots
@options.kubeconfig
@options.context
@click.option("--namespace", default=OWN_NAMESPACE, envvar="POD_NAMESPACE", help="Our own.")
@click.option("--tls-cert", type=_FILE, help="Replaces the self-managed certificate.")
@click.option("--tls-key", type=_FILE, help="The key of --tls-cert.")
@click.option("--client-ca", type=_FILE, help="Take reviews only with a certificate from this CA.")
@click.option(
    "--drain-seconds",
    type=click.FloatRange(0, 3600),
    default=5.0,
    help="How long to go on answering after SIGTERM.",
)
@click.option("--lease-seconds", type=_SECONDS, default=15.0, help="How long a lost leader lasts.")
@click.option("--watch-seconds", type=_SECONDS, default=30.0, help="Longest silence of a watch.")
@click.option(
    "--tenant-view/--no-tenant-view",
    default=True,
    help="Answer the commands of users who may read only their own namespace.",
)
def command(
    kubeconfig: str | None,
    context: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    client_ca: Path | None,
    **rest: Any,
) -> None:
    """Serve admission reviews, and lift scheduling gates while elected."""
    settings = Settings(client_certs=client_ca is not None, **rest)
    if (tls_cert is None) != (tls_key is None):
        raise click.UsageError("--tls-cert and --tls-key go together")
    if settings.snapshots and tls_cert is None:
        raise click.UsageError("with --cluster there is no Secret: give --tls-cert and --tls-key")
    config = load_config(settings.config_file)

    async def run() -> None:
        async with AsyncExitStack() as stack:
            api = None
            if not settings.snapshots:
                api = await stack.enter_async_context(await Api.connect(kubeconfig, context))
            certificate: certs.Source
            if tls_cert and tls_key:
                certificate = Mounted(tls_cert, tls_key, client_ca)
            else:
                from certs.managed import Managed

                assert api
                certificate = Managed(api, settings.namespace, client_ca)
            await Service(settings, config, api, certificate).run()

    logs.setup()
    try:
        with asyncio.Runner(loop_factory=Loop) as runner:
            runner.run(run())
    except certs.CertError as error:
        raise InputError(str(error)) from None
