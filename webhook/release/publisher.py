"""What the leader stores in ConfigMaps: node templates, the queue tree, and members' queues."""

import asyncio
import logging
import time
from collections import defaultdict

from common.logs import LogOnce
from webhook.cache import node_cache, queue_cache
from webhook.cache.clusters import Clusters
from webhook.cache.informers import Informers
from webhook.errors import InputError
from webhook.kube.api import Api, ApiError
from webhook.policy.model.config import Member

log = logging.getLogger(__name__)

SECONDS = 1.0
# How often what is stored is written again, in case somebody has deleted it.
REWRITE_SECONDS = 60.0
# The share of the event loop's time that encoding the node templates may take.
NODES_SHARE = 0.002


class Publisher:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._written: dict[tuple[str, str], tuple[str, float]] = {}
        self._problems = defaultdict[tuple[str, str], LogOnce](lambda: LogOnce(log.warning))

    async def run(self) -> None:
        await asyncio.gather(self._publish_nodes(), self._publish_tree(), self._publish_queues())

    async def _publish_tree(self) -> None:
        home = self._clusters.home
        while True:
            text = home.store.queue_cache.dump()
            await self._write(home.api, queue_cache.TREE_CONFIG_MAP, queue_cache.KEY, text)
            await asyncio.sleep(SECONDS)

    async def _publish_nodes(self) -> None:
        home = self._clusters.home
        known, text = None, ""
        while True:
            now, spent = self._clusters.clock.now(), 0.0
            state = home.store.cluster.nodes.revision, now // node_cache.STAMP_SECONDS
            if state != known:
                known, began = state, time.thread_time()
                text = home.store.node_cache.dump(now)
                spent = time.thread_time() - began
            await self._write(home.api, node_cache.CONFIG_MAP, node_cache.KEY, text)
            await asyncio.sleep(max(SECONDS, spent / NODES_SHARE))

    async def _publish_queues(self) -> None:
        """Each member has a task of its own, so that one that is silent delays no other."""
        serving: dict[Member, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                serving = {member: task for member, task in serving.items() if not task.done()}
                for member, informers in self._clusters.members.items():
                    if member not in serving and informers.synced.is_set():
                        serving[member] = tasks.create_task(self._publish_to(member))
                await asyncio.sleep(SECONDS / 5)

    async def _publish_to(self, member: Member) -> None:
        while informers := self._clusters.members.get(member):
            await self.tell(informers)
            await asyncio.sleep(SECONDS)
        while self._has_left(member) and not await self._withdraw_queues(member):
            await asyncio.sleep(5 * SECONDS)

    def _has_left(self, member: Member) -> bool:
        """Whether a member was removed from the configuration, and not just renamed or moved."""
        listed = self._clusters.state.config.clusters
        return all(m.name != member.name and m.kubeconfig != member.kubeconfig for m in listed)

    async def tell(self, member: Informers) -> bool:
        """Give a member our queues. Its own releaser stands down when it sees them."""
        text = self._clusters.home.store.queue_cache.published()
        return await self._write(member.api, queue_cache.CONFIG_MAP, queue_cache.KEY, text)

    async def _withdraw_queues(self, member: Member) -> bool:
        """Empty a former member's ConfigMap, so that it lifts its own gates. False: try again."""
        try:
            async with await Api.connect(member.kubeconfig, None) as api:
                return await self._write(api, queue_cache.CONFIG_MAP, queue_cache.KEY, "")
        except InputError as error:
            text = "cluster %s lifts no gate until you delete its ConfigMap %s: %s"
            log.warning(text, member.name, queue_cache.CONFIG_MAP, error)
            return True

    async def _write(self, api: Api, name: str, key: str, text: str) -> bool:
        """Write one key of a ConfigMap. False if a gpugate in that cluster may still lack it."""
        place = api.server, name
        last, at = self._written.get(place, (None, 0.0))
        if last == text and self._clusters.clock.monotonic() < at + REWRITE_SECONDS:
            return True
        path = f"/api/v1/namespaces/{self._clusters.namespace}/configmaps"
        body = {"metadata": {"name": name}, "data": {key: text}}
        try:
            try:
                merge = "application/merge-patch+json"
                await api.request("PATCH", f"{path}/{name}", body=body, content_type=merge)
            except ApiError as error:
                if error.status != 404:
                    raise
                await api.request("POST", path, body=body)
        except ApiError as error:
            # A conflict is another task of ours that made it first; the next try is a patch.
            if error.status != 409:
                problem = f"cannot write the ConfigMap {name} at {api.server}: {error}"
                self._problems[place].log(problem)
            self._written.pop(place, None)
            return error.status == 404  # Without our namespace, no gpugate runs there.
        self._written[place] = text, self._clusters.clock.monotonic()
        self._problems.pop(place, None)
        return True
