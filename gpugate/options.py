"""The options that commands share, and the state that those options describe."""

import functools
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from webhook.cache import sources
from webhook.cache.sources import Source
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.errors import InputError
from webhook.files import snapshot
from webhook.files.config_file import load_config
from webhook.files.documents import Document
from webhook.policy.model.config import Config
from webhook.policy.state import OWN_NAMESPACE, State

if TYPE_CHECKING:
    from webhook.kube.api import Api

T = TypeVar("T")

kubeconfig = click.option("--kubeconfig", metavar="FILE", help="As for kubectl.")
context = click.option("--context", metavar="NAME", help="As for kubectl.")
config = click.option(
    "--config",
    "config_file",
    metavar="FILE",
    help="The configuration. Default: the one installed in a live cluster, else the defaults.",
)
snapshots = click.option(
    "--cluster",
    "snapshots",
    metavar="FILE",
    multiple=True,
    help="Read this snapshot instead of a live cluster. Repeatable; a later object wins.",
)
own_namespace = click.option(
    "--gpugate-namespace",
    "own_namespace",
    default=OWN_NAMESPACE,
    envvar="GPUGATE_NAMESPACE",
    show_default=True,
    help="Where gpugate is installed.",
)
tenant_namespace = click.option(
    "-n",
    "--namespace",
    help="Whose view to show, if you may not read the whole cluster. Default: the context's.",
)
output = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")


class Forbidden(InputError):
    """The caller may not read the whole cluster."""


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=msgspec.to_builtins))


def live(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading a cluster. The command gets them as one argument, `origin`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        where = {each.name: given.pop(each.name) for each in fields(Origin) if each.name in given}
        command(origin=Origin(**where), **given)

    return kubeconfig(context(own_namespace(output(run))))


def live_or_snapshot(command: Callable[..., None]) -> Callable[..., None]:
    return snapshots(config(live(command)))


@dataclass(frozen=True)
class Origin:
    """Where a command's state comes from."""

    kubeconfig: str | None = None
    context: str | None = None
    snapshots: tuple[str, ...] = ()
    config_file: str | None = None
    own_namespace: str = OWN_NAMESPACE

    @property
    def live(self) -> bool:
        """Whether to read a cluster. Snapshots given with one are laid over it."""
        return not self.snapshots or bool(self.kubeconfig or self.context)

    @functools.cached_property
    def snapshot_objects(self) -> list[tuple[Source, Document]]:
        """Kept, because a snapshot may be a pipe, which can be read only once."""
        return snapshot.read(self.snapshots, self.own_namespace)

    def with_api(self, work: Callable[["Api"], Awaitable[T]]) -> T:
        # Imported here: deciding from files needs neither, and they take long to load.
        import asyncio

        from webhook.kube.api import Api, ApiError

        async def run() -> T:
            async with await Api.connect(self.kubeconfig, self.context) as api:
                return await work(api)

        try:
            return asyncio.run(run())
        except ApiError as error:
            raise InputError(f"cannot read the cluster: {error}") from None

    async def list_cluster(
        self, api: "Api", settings: Config, *, pods: bool = True
    ) -> tuple[Store, list[str]]:
        """The cluster with the snapshots laid over it, and the sources that may not be listed."""
        from webhook.cache.informers import list_once

        store = Store(State(settings, self.own_namespace), Clock())
        denied = await list_once(api, store, pods=pods)
        return self._overlay(store, pods=pods), denied

    def read_files(self, *, pods: bool = True) -> Store:
        state = State(load_config(self.config_file), self.own_namespace)
        return self._overlay(Store(state, Clock()), pods=pods)

    def _overlay(self, store: Store, *, pods: bool) -> Store:
        objects = self.snapshot_objects
        snapshot.load(store, (each for each in objects if pods or each[0] is not sources.PODS))
        return store
