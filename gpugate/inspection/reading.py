"""Rebuilds the releaser's state with the caller's rights, and notes what could not be read."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar

from gpugate import installed
from gpugate.options import Forbidden, Origin
from webhook.cache.informers import list_once
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.errors import InputError
from webhook.files.config_file import load_config
from webhook.kube.api import Api, ApiError
from webhook.policy import query
from webhook.policy.cluster import ClusterState
from webhook.policy.model.config import Config, Member
from webhook.policy.query import PartlyBoundGang
from webhook.policy.state import State

T = TypeVar("T")

MEMBER_SECONDS = 5.0


@dataclass
class View:
    """The state as a command could read it."""

    store: Store
    # Sources that the caller may not list.
    denied: list[str] = field(default_factory=list)
    # Member clusters whose pods are not counted, and why.
    unread: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def state(self) -> State:
        return self.store.state

    @property
    def long_ago(self) -> str:
        """A gang is reported if it has been partly bound since before then."""
        return self.store.clock.ago(query.PARTLY_BOUND_SECONDS)

    def partly_bound(self) -> list[PartlyBoundGang]:
        return query.partly_bound_gangs(self.state, self.long_ago)

    @property
    def gaps(self) -> list[str]:
        """What could not be read of this cluster."""
        denied = [f"you may not list {', '.join(self.denied)}, so they are left out"]
        return self.remarks + (denied if self.denied else [])

    @property
    def notes(self) -> list[str]:
        """Each way in which usage may differ from what the releaser counts."""
        return self.gaps + usage_notes(self.unread, homed=self.store.queue_cache.homed)


def usage_notes(unread: dict[str, str], *, homed: bool) -> list[str]:
    found = [f"usage leaves out cluster {name}: {why}" for name, why in unread.items()]
    if homed:
        found.append(
            "a home cluster sets these caps and lifts the gates. "
            "Usage here leaves out the other clusters; ask the home cluster for all of it"
        )
    return found


async def with_role_hint(work: Awaitable[T]) -> T:
    """Await `work`, and turn a 403 into an error that names the role to ask for."""
    try:
        return await work
    except ApiError as error:
        if error.status != 403:
            raise
        raise Forbidden(f"{error}. Ask for the ClusterRole gpugate-view.") from None


def read(origin: Origin, *, members: bool = True) -> View:
    if origin.live:
        return origin.with_api(lambda api: with_role_hint(read_live(origin, api, members=members)))
    view = View(origin.read_files())
    if members:
        names = (member.name for member in view.state.config.clusters)
        view.unread = dict.fromkeys(names, "a snapshot holds one cluster")
    return view


async def read_live(origin: Origin, api: Api, *, members: bool = True) -> View:
    config, remarks = await _config(origin, api)
    store, denied = await origin.list_cluster(api, config)
    view = View(store, denied, remarks=remarks)
    if members:
        await asyncio.gather(*(_read_member(view, each) for each in config.clusters))
    return view


async def _config(origin: Origin, api: Api) -> tuple[Config, list[str]]:
    """The configuration, or else the defaults and a note: a broken one must not stop a repair."""
    if origin.config_file is not None:
        return load_config(origin.config_file), []
    namespace = installed.checked_name("namespace", origin.own_namespace)
    try:
        if config := await installed.installed_config(api, namespace):
            return config, []
        cause = f"cannot read the ConfigMap {namespace}/{installed.CONFIG_MAP}"
    except InputError as error:
        cause = str(error)
    return Config(), [f"the default configuration is assumed: {cause}"]


async def _read_member(view: View, member: Member) -> None:
    store = Store(view.state, Clock(), ClusterState(member.name))
    try:
        async with await Api.connect(member.kubeconfig, None) as api:
            await api.request("GET", "/version", timeout=MEMBER_SECONDS)
            await list_once(api, store)
    except (ApiError, InputError) as error:
        view.unread[member.name] = str(error)
        store.drop_cluster()
