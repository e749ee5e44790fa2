"""Keeps a view of the cluster up to date, for `--watch`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from gpugate import installed
from gpugate.inspection import reading
from gpugate.inspection.reading import View
from gpugate.options import Origin
from webhook.cache import sources
from webhook.cache.informers import Informers, read_own_config_maps
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError
from webhook.policy.cluster import ClusterState
from webhook.policy.model.config import Member
from webhook.policy.state import State
from webhook.runtime import until_one_ends

WATCH_SECONDS = 30.0
FRAME_SECONDS = 0.25
# The configuration is polled: a caller may be allowed to get it and not to list ConfigMaps.
CONFIG_SECONDS = 5.0
# How long the first frame stays up for a member that it counts, and whose watch is still filling.
MEMBER_SECONDS = 30.0


async def follow(origin: Origin, api: Api, draw: Callable[[View], None]) -> None:
    """Call `draw` at once, and after each change. It ends only by an error."""
    while True:
        # A plain list first: it fails with the cause, where a watch would only keep trying.
        first = await reading.with_role_hint(reading.read_live(origin, api))
        draw(first)
        await _until_reconfigured(origin, api, first, draw)


async def _until_reconfigured(
    origin: Origin, api: Api, first: View, draw: Callable[[View], None]
) -> None:
    config, changed = first.state.config, asyncio.Event()
    state = State(config, origin.own_namespace)
    view = View(Store(state, Clock(), None, changed.set), first.denied)
    own = sources.own_config_maps(origin.own_namespace)
    by_name = not await installed.may(api, "watch", "", own.plural, own.namespace)
    denied = [*first.denied, own.name] if by_name else first.denied
    home = Informers(api, view.store, WATCH_SECONDS, skip=denied)
    members: dict[str, Informers | str] = {each.name: "not read yet" for each in config.clusters}

    async def watch_clusters() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(home.run())
            await home.synced.wait()
            for each in config.clusters:
                tasks.create_task(watch_member(each))

    async def watch_member(each: Member) -> None:
        try:
            async with await Api.connect(each.kubeconfig, None) as member_api:
                store = Store(state, Clock(), ClusterState(each.name), changed.set)
                members[each.name] = informers = Informers(member_api, store, WATCH_SECONDS)
                await informers.run()
        except InputError as error:
            members[each.name] = str(error)

    async def poll_config() -> None:
        await home.synced.wait()
        while True:
            with suppress(ApiError, InputError):
                if by_name:
                    await read_own_config_maps(api, view.store)
                if origin.config_file is None:
                    now = await installed.installed_config(api, origin.own_namespace)
                    if now not in (None, config):
                        return
            await asyncio.sleep(CONFIG_SECONDS)

    async def members_caught_up() -> None:
        """A frame drawn sooner would show the usage falling, and then coming back."""
        counted = members.keys() - first.unread.keys()
        with suppress(TimeoutError):
            async with asyncio.timeout(MEMBER_SECONDS):
                while not all(_synced(members[name]) for name in counted):
                    await asyncio.sleep(FRAME_SECONDS)

    async def redraw() -> None:
        await home.synced.wait()
        await members_caught_up()
        took = 0.0
        while True:
            # On a large cluster, most of the time must go to the watches.
            await asyncio.sleep(max(FRAME_SECONDS, 4 * took))
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), 1)
            changed.clear()
            view.remarks = list(first.remarks)
            if problem := home.problem():
                view.remarks.append(f"this may be out of date: {problem}")
            view.unread = {}
            for name, found in members.items():
                if isinstance(found, str):
                    view.unread[name] = found
                elif not found.synced.is_set():
                    view.unread[name] = found.problem() or "not read yet"
                elif problem := found.problem():
                    view.remarks.append(f"usage in cluster {name} is the last known: {problem}")
            started = time.monotonic()
            draw(view)
            took = time.monotonic() - started

    await until_one_ends(watch_clusters(), poll_config(), redraw())


def _synced(member: Informers | str) -> bool:
    return isinstance(member, Informers) and member.synced.is_set()
