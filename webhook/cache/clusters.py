"""The cluster that we run in, and the members whose pods count against its caps."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from common.logs import LogOnce
from webhook.cache import sources
from webhook.cache.informers import Informers
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError
from webhook.policy.cluster import ClusterState
from webhook.policy.model.config import Config, Member
from webhook.policy.state import State

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 2.0
# How long a member that has left keeps its connection, for the leader's tasks to end.
LINGER_SECONDS = 2.0


class Clusters:
    def __init__(self, api: Api, state: State, clock: Clock, watch_seconds: float) -> None:
        self.state = state
        self.clock = clock
        self.namespace = state.own_namespace
        # Set whenever something has changed that could let a pod go.
        self.changed = asyncio.Event()
        self.home = Informers(api, Store(state, clock, None, self.changed.set), watch_seconds)
        self.members: dict[Member, Informers] = {}
        # Each member's identity, which is the uid of its kube-system, and each identity's watches.
        self._identities: dict[Member, str] = {}
        self._followed: dict[str, Informers] = {}
        self._seconds = watch_seconds
        self._reconfigured = asyncio.Event()

    @property
    def all_informers(self) -> list[Informers]:
        return [self.home, *self.members.values()]

    @property
    def complete(self) -> bool:
        """Whether every configured cluster is being watched."""
        return all(self._identities.get(m) in self._followed for m in self.state.config.clusters)

    def configure(self, config: Config) -> None:
        self.home.store.configure(config)
        self._reconfigured.set()

    async def run(self) -> None:
        following: dict[Member, asyncio.Task[None]] = {}
        mode = self.state.config.mode
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.home.run())
            await self.home.synced.wait()
            while True:
                self._reconfigured.clear()
                config = self.state.config
                for member in following.keys() - set(config.clusters):
                    following.pop(member).cancel()
                for member in set(config.clusters) - following.keys():
                    following[member] = tasks.create_task(self._follow(member))
                if config.mode is not mode:
                    # The mode decides which of a pod's keys are charged.
                    mode = config.mode
                    for informers in self.all_informers:
                        tasks.create_task(informers.relist_pods())
                await self._reconfigured.wait()

    async def _follow(self, member: Member) -> None:
        """Watch a member, unless it is watched under another name: two watches would conflict."""
        async with await _retry(member, lambda: Api.connect(member.kubeconfig, None)) as api:
            self._followed[await _retry(member, lambda: _identify(self.home.api))] = self.home
            identity = self._identities[member] = await _retry(member, lambda: _identify(api))
            try:
                if duplicate := self._followed.get(identity):
                    other = duplicate.store.cluster.name or "this one"
                    log.warning("cluster %s is the same as %s; it counts once", member.name, other)
                while identity in self._followed:
                    await asyncio.sleep(RETRY_SECONDS)
                await self._run_member(member, identity, api)
            finally:
                self._identities.pop(member, None)
                if member not in self.state.config.clusters:
                    await asyncio.sleep(LINGER_SECONDS)

    async def _run_member(self, member: Member, identity: str, api: Api) -> None:
        store = Store(self.state, self.clock, ClusterState(member.name), self.changed.set)
        informers = Informers(api, store, self._seconds)
        self.members[member] = self._followed[identity] = informers
        try:
            await informers.run()
        finally:
            del self.members[member], self._followed[identity]
            store.drop_cluster()


async def _identify(api: Api) -> str:
    answer = await api.request("GET", f"{sources.NAMESPACES.path}/kube-system")
    try:
        return msgspec.json.decode(answer, type=sources.Bare).metadata.uid
    except ValueError as error:
        raise ApiError(0, f"{api.server} is not a Kubernetes API server: {error}") from None


async def _retry(member: Member, attempt: Callable[[], Awaitable[T]]) -> T:
    problem = LogOnce(log.error)
    while True:
        try:
            return await attempt()
        except (InputError, ApiError) as error:
            unknown = "its usage is unknown, so no pod under a cap is released"
            problem.log(f"cluster {member.name}: {unknown}: {error}")
            await asyncio.sleep(RETRY_SECONDS)
