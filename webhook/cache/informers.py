"""Fills a store from a live cluster: by watching it, or by listing it once for a command."""

import asyncio
from collections.abc import Container
from contextlib import suppress
from typing import Any

from webhook.cache import node_cache, queue_cache, sources
from webhook.cache.sources import Source
from webhook.cache.store import Store
from webhook.kube.api import Api, ApiError, tolerating
from webhook.kube.listing import list_objects
from webhook.kube.watch import Watch
from webhook.policy.model.objects import Metadata, Pod

# How long the start waits for a list that is not essential.
PATIENCE_SECONDS = 10.0


class ObjectSink:
    """Feeds a watch into the store. It keeps the names, to delete those that a new list lacks."""

    def __init__(self, store: Store, source: Source) -> None:
        self._store, self._source = store, source
        self._known: set[tuple[str, str]] = set()
        self._unlisted: set[tuple[str, str]] = set()

    def begin(self) -> None:
        self._unlisted = set(self._known)

    def put(self, obj: Any) -> None:
        key = obj.metadata.namespace, obj.metadata.name
        self._known.add(key)
        self._unlisted.discard(key)
        self._store.take(self._source, obj)

    def delete(self, obj: Any) -> None:
        self._known.discard((obj.metadata.namespace, obj.metadata.name))
        self._store.delete(self._source, obj.metadata)

    def end(self) -> None:
        while self._unlisted:
            namespace, name = self._unlisted.pop()
            self.delete(sources.Bare(Metadata(name, namespace=namespace)))


class PodSink:
    """The same for pods. The state has their uids already, so no copy is kept between lists."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unlisted: set[str] = set()

    def begin(self) -> None:
        self._unlisted = {pod.uid for pod in self._store.state.pods.of_cluster(self._store.cluster)}

    def put(self, pod: Pod) -> None:
        self._unlisted.discard(pod.metadata.uid)
        self._store.take(sources.PODS, pod)

    def delete(self, pod: Pod) -> None:
        """The event for a pod that has finished is the same, but it has no deletion time."""
        self._store.on_pod_end(pod)
        if pod.metadata.deletion_timestamp:
            self._store.delete(sources.PODS, pod.metadata)
        else:
            self._store.finished(pod.metadata)

    def end(self) -> None:
        for uid in self._unlisted:
            self._store.on_pod_end(Pod(Metadata(uid=uid)))
            self._store.delete(sources.PODS, Metadata(uid=uid))
        self._unlisted = set()


def _stages(store: Store) -> list[tuple[Source, ...]]:
    """The order of reading: remembered nodes need the real ones, and pods need both."""
    first = sources.OF_MEMBERS if store.cluster.name else sources.BEFORE_PODS
    own = () if store.cluster.name else (sources.own_config_maps(store.state.own_namespace),)
    return [first, (*own, sources.SUCCEEDED), (sources.PODS,)]


class Informers:
    """The watches of one cluster, but for the sources named in `skip`. Pods start last."""

    def __init__(self, api: Api, store: Store, seconds: float, skip: Container[str] = ()) -> None:
        self.api = api
        self.store = store
        self._stages = [[s for s in stage if s.name not in skip] for stage in _stages(store)]
        self.watches: dict[Source, Watch[Any]] = {
            source: Watch(
                api,
                source.path,
                source.type,
                PodSink(store) if source is sources.PODS else ObjectSink(store, source),
                store.clock,
                params=source.params,
                missing_on=source.missing_on,
                seconds=seconds,
            )
            for stage in self._stages
            for source in stage
        }
        self.synced = self.watches[sources.PODS].synced

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for stage in self._stages:
                for source in stage:
                    tasks.create_task(self.watches[source].run())
                await asyncio.gather(*map(self._until_synced, stage))
                self._note_served()
            while True:
                self.store.tick()
                await asyncio.sleep(1)
                self._note_served()

    async def _until_synced(self, source: Source) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if source.essential else PATIENCE_SECONDS):
                await self.watches[source].synced.wait()

    def _note_served(self) -> None:
        for source, watch in self.watches.items():
            self.store.set_served(source, not watch.missing)

    def problem(self) -> str | None:
        """Why the state cannot be trusted, if it cannot."""
        for source, watch in self.watches.items():
            if source.essential and not watch.fresh:
                state = "is stale" if watch.synced.is_set() else "is not filled yet"
                cause = f": {watch.error}" if watch.error else ""
                return f"the cache of {source.name} {state}{cause}"
        return None

    async def relist_pods(self) -> None:
        """With their claims, by which they are charged."""
        wanted = sources.CLAIMS, sources.PODS
        await asyncio.gather(
            *(self.watches[each].relist() for each in wanted if each in self.watches)
        )


async def read_own_config_maps(api: Api, store: Store) -> bool:
    """Read our ConfigMaps by name, for a caller who may not list them. False if refused."""
    source = sources.own_config_maps(store.state.own_namespace)
    with tolerating(403):
        for name in node_cache.CONFIG_MAP, queue_cache.CONFIG_MAP, queue_cache.TREE_CONFIG_MAP:
            named = {"fieldSelector": f"metadata.name={name}"}
            async for found in list_objects(api, source.path, source.type, named):
                store.take(source, found)
        return True
    return False


async def list_once(api: Api, store: Store, *, pods: bool = True) -> list[str]:
    """Fill a store, and return the names of optional sources that the caller may not list."""
    needed = (sources.NODES, sources.NAMESPACES, sources.SUCCEEDED, sources.PODS)
    denied = []

    async def read(source: Source) -> None:
        try:
            async for obj in list_objects(api, source.path, source.type, source.params):
                store.take(source, obj)
            store.set_served(source, True)
        except ApiError as error:
            if source in needed or (source.essential and error.status not in (403, 404)):
                raise
            store.set_served(source, False)
            own = source.namespace == store.state.own_namespace and source is not sources.AUTOSCALER
            if error.status == 403 and not (own and await read_own_config_maps(api, store)):
                denied.append(source.name)

    for stage in _stages(store):
        wanted = (source for source in stage if pods or source.kind != "Pod")
        for outcome in await asyncio.gather(*map(read, wanted), return_exceptions=True):
            if outcome:
                raise outcome
    store.tick()
    return denied
