"""Applies a cluster's objects to the state, whether they come from a watch or a snapshot."""

import logging
import re
from collections.abc import Callable
from typing import Any

from webhook.cache import node_cache, queue_cache, sources
from webhook.cache.claim_cache import ClaimCache
from webhook.cache.device_cache import DeviceCache
from webhook.cache.gang_cache import GangCache
from webhook.cache.node_cache import NodeCache
from webhook.cache.pod_group_cache import PodGroupCache
from webhook.cache.queue_cache import QueueCache, set_or_remove
from webhook.cache.sources import ClusterPolicy, ConfigMap, ResourceQuota, Source
from webhook.clock import Clock, timestamp
from webhook.policy.cluster import KAI_NAMESPACE, ClusterState
from webhook.policy.model import keys, quantity
from webhook.policy.model.cache import caches
from webhook.policy.model.caps import Cap, QueueId, Resource, System
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Metadata, Pod
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.requests import SIZED, Invalid
from webhook.policy.quota.settings import QueueObject
from webhook.policy.state import State
from webhook.policy.workloads.sizes import WorkloadObject

log = logging.getLogger(__name__)

# How long a pod that the scheduler cannot place goes on counting against the nodes' room.
UNSCHEDULABLE_SECONDS = 60.0
SYSTEMS: dict[Source, System] = {
    sources.NAMESPACES: "Namespace",
    sources.VOLCANO_QUEUES: "Volcano",
    sources.KAI_QUEUES: "KAI",
}


class Store:
    """One cluster. `on_change` is called after each object, and must be cheap."""

    def __init__(
        self,
        state: State,
        clock: Clock,
        cluster: ClusterState | None = None,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.state = state
        self.clock = clock
        self.cluster = cluster or state.cluster
        self.node_cache = NodeCache(state, self.cluster)
        self.device_cache = DeviceCache(self.cluster.nodes, self.node_cache)
        self.claim_cache = ClaimCache(state, self.cluster)
        self.queue_cache = QueueCache(state)
        self.pod_group_cache = PodGroupCache(state, self.cluster)
        self.gang_cache = GangCache(state, self.cluster)
        self.on_change = on_change
        # Called with each pod that leaves the watch, before the state forgets it.
        self.on_pod_end: Callable[[Pod], None] = lambda _: None
        # Each Namespace's label SKIP_CPU_PODS, or "", with the Namespace's version.
        self.skip_labels: dict[str, tuple[str, str]] = {}
        self.on_namespace_change: Callable[[str], None] = lambda _: None
        # Called when a queue or the configuration may have changed.
        self.on_settings_change: Callable[[], None] = lambda: None
        self._autoscalers: set[tuple[str, str]] = set()
        self._policies: dict[str, tuple[bool, bool]] = {}
        if not self.cluster.name:
            self.node_cache.set_pools(state.config)

    def put(self, source: Source, obj: Any) -> None:
        self._change(source, obj.metadata, obj)

    def take(self, source: Source, obj: Any) -> None:
        """Like `put`, but log and skip an object with a number beyond our limits."""
        try:
            self.put(source, obj)
        except (Invalid, BadValue) as error:
            meta = obj.metadata
            log.warning("skipping %s %s/%s: %s", source.kind, meta.namespace, meta.name, error)
            if source is not sources.PODS:  # A pod keeps its last charge.
                self.delete(source, meta)

    def delete(self, source: Source, meta: Metadata) -> None:
        self._change(source, meta, None)

    def finished(self, meta: Metadata) -> None:
        """A pod has Succeeded or failed, and so has left the watch of pods."""
        pod = self.state.pods.by_uid.get(meta.uid)
        self.gang_cache.finished(meta.uid, self.clock.monotonic())
        self.claim_cache.pod_ended(pod)
        self.on_change()

    def set_served(self, source: Source, served: bool) -> None:
        """Say whether the API server has a kind at all. A snapshot does not tell."""
        if system := sources.POD_GROUPS.get(source):
            self.pod_group_cache.set_served(system, served)
        elif source is sources.CLAIMS:
            self.claim_cache.set_served(served)

    def drop_cluster(self) -> None:
        """Stop counting the pods of a member cluster."""
        self.gang_cache.drop()
        self.state.forget_cluster(self.cluster)
        self.on_change()

    def configure(self, config: Config) -> None:
        self.state.config = config
        self.node_cache.set_pools(config)
        self.state.resolve_again(self.state.accounts.values())
        self.on_settings_change()
        self.tick()

    def tick(self) -> None:
        """Apply what the passing of time changes. Call it about once a second."""
        now, state = self.clock.now(), self.state
        self.device_cache.tick(now)
        self.node_cache.tick(now)
        self.queue_cache.tick(now)
        self.pod_group_cache.tick()
        self.gang_cache.tick(self.clock.monotonic())
        state.refresh(self.cluster)
        state.stall(self.clock.ago(UNSCHEDULABLE_SECONDS))
        state.expire_reservations(self.clock.monotonic())
        state.sweep(timestamp(now))
        caches.trim()
        self.on_change()

    def _change(self, source: Source, meta: Metadata, obj: Any) -> None:
        """`obj` is None if the object is gone."""
        cluster, name = self.cluster, meta.name
        if source is sources.PODS and obj:
            self._pod(obj)
        elif source is sources.PODS:
            pod = self.state.pods.by_uid.get(meta.uid)
            self.state.forget(meta.uid)
            self.claim_cache.pod_ended(pod)
        elif source is sources.SUCCEEDED:
            self.gang_cache.succeeded(meta, exists=obj is not None)
        elif source.type is WorkloadObject:
            self.gang_cache.workload(source.kind, meta, obj)
        elif source is sources.NODES and obj:
            self.node_cache.put(obj, self.clock.now())
        elif source is sources.NODES:
            self.node_cache.remove(name, self.clock.now())
        elif source is sources.CLAIMS:
            self.claim_cache.claim(meta, obj)
        elif source is sources.CLAIM_TEMPLATES:
            self.claim_cache.template(meta, obj)
        elif source is sources.SLICES:
            self.device_cache.slice(name, obj, self.clock.now())
        elif source is sources.DEVICE_CLASSES:
            self.device_cache.device_class(name, obj)
        elif system := SYSTEMS.get(source):
            self._queue(QueueId(system, name), obj)
        elif system := sources.POD_GROUPS.get(source):
            self.pod_group_cache.update(system, meta, obj)
        elif source is sources.KAI_CONFIGS:
            cluster.kai_namespace = (obj and obj.spec.namespace) or KAI_NAMESPACE
        elif source is sources.QUOTAS:
            self._quota(meta, obj)
        elif source is sources.RUNTIME_CLASSES:
            set_or_remove(cluster.runtime_classes, name, obj)
        elif source is sources.PRIORITY_CLASSES:
            set_or_remove(cluster.priority_classes, name, obj)
        elif source is sources.CLUSTER_POLICIES:
            self._cluster_policy(name, obj)
        elif source in (sources.AUTOSCALER, sources.KARPENTER_POOLS):
            (self._autoscalers.add if obj else self._autoscalers.discard)((source.kind, name))
            cluster.autoscaler = bool(self._autoscalers)
        else:
            self._own_config_map(name, obj)
        self.on_change()

    def _pod(self, pod: Pod) -> None:
        """A snapshot has finished pods too. A watch shows none."""
        if pod.status.phase == "Succeeded":
            self.gang_cache.succeeded(pod.metadata, exists=True)
        self.state.observe(self.cluster, pod, self.clock.monotonic())

    def _queue(self, name: QueueId, obj: QueueObject | None) -> None:
        self.queue_cache.update(name, obj)
        if name.system == "Namespace":
            meta = obj and obj.metadata
            label = meta and (meta.labels.get(keys.SKIP_CPU_PODS, ""), meta.resource_version)
            set_or_remove(self.skip_labels, name.name, label)
            self.on_namespace_change(name.name)
        self.on_settings_change()

    def _quota(self, meta: Metadata, obj: ResourceQuota | None) -> None:
        quota = QueueId("ResourceQuota", meta.name)
        known = self.cluster.quotas.get(meta.namespace, {})
        caps = {cap: used for cap, used in known.items() if cap.queue != quota}
        # A quota with scopes covers only some pods; it is left to the API server.
        if obj and not obj.spec.scopes and obj.spec.scope_selector is None:
            for key, text in obj.spec.hard.items():
                if key in SIZED or key.startswith(("requests.", "hugepages-")):
                    resource = Resource(key.removeprefix("requests."))
                    cap = Cap(quota, "hard", resource, quantity.milli(text))
                    caps[cap] = quantity.milli(obj.status.used.get(key, "0"))
        set_or_remove(self.cluster.quotas, meta.namespace, caps or None)

    def _cluster_policy(self, name: str, obj: ClusterPolicy | None) -> None:
        set_or_remove(self._policies, name, _features(obj) if obj else None)
        features = self._policies[min(self._policies)] if self._policies else (False, False)
        if features != (self.cluster.cdi, self.cluster.nri):
            self.cluster.cdi, self.cluster.nri = features
            log.info("GPU Operator features", extra={"cdi": features[0], "nri": features[1]})

    def _own_config_map(self, name: str, obj: ConfigMap | None) -> None:
        data = obj.data if obj else {}
        may_have_home = not self.cluster.name and not self.state.config.clusters
        if name == queue_cache.CONFIG_MAP and may_have_home:
            self.queue_cache.follow(data.get(queue_cache.KEY))
            self.on_settings_change()
        elif name == queue_cache.TREE_CONFIG_MAP and queue_cache.KEY in data:
            self.queue_cache.restore(data[queue_cache.KEY])
        elif name == node_cache.CONFIG_MAP and node_cache.KEY in data:
            self.node_cache.restore(data[node_cache.KEY], self.clock.now())


def _features(policy: ClusterPolicy) -> tuple[bool, bool]:
    """CDI and NRI. From release 25.10 of the operator, CDI is on unless it is turned off."""
    cdi = policy.spec.cdi
    label = policy.metadata.labels.get("app.kubernetes.io/version", "")
    version = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", label)
    recent = bool(version and (int(version[1]), int(version[2])) >= (25, 10))
    nri = bool(cdi.nri_plugin_enabled)
    enabled = recent if cdi.enabled is None else cdi.enabled
    return enabled and (recent or nri or bool(cdi.default)), nri
