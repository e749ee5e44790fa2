"""Keeps the devices that the DRA driver publishes for each node, and the DeviceClasses."""

from typing import NamedTuple

from webhook.cache.node_cache import NodeCache
from webhook.policy.dra import slices
from webhook.policy.dra.objects import DeviceClass, ResourceSlice
from webhook.policy.model.devices import DRIVER, Devices
from webhook.policy.nodes.index import NodeIndex

# A driver withdraws its slices while it is upgraded. That must not make its pods infeasible.
WITHDRAWN_SECONDS = 600.0


class _Slice(NamedTuple):
    pool: str
    generation: int
    devices: Devices


class DeviceCache:
    def __init__(self, nodes: NodeIndex, node_cache: NodeCache) -> None:
        self._nodes, self._node_cache = nodes, node_cache
        # The node of each slice, and each node's slices by their names.
        self._node_of: dict[str, str] = {}
        self._slices: dict[str, dict[str, _Slice]] = {}
        # When each node lost its last device.
        self._withdrawn: dict[str, float] = {}

    def device_class(self, name: str, obj: DeviceClass | None) -> None:
        if self._nodes.classes.update(name, obj):
            self._nodes.classes_changed()
            for node in list(self._nodes.devices):
                self._node_cache.devices_changed(node)

    def slice(self, name: str, obj: ResourceSlice | None, now: float) -> None:
        """`obj` is None if it is gone. NVIDIA's driver publishes only slices for one node."""
        touched = []
        if node := self._node_of.pop(name, None):
            del self._slices[node][name]
            touched.append(node)
        if obj and obj.spec.driver == DRIVER and (node := obj.spec.node_name):
            pool, devices = obj.spec.pool, slices.read(obj.spec.devices)
            self._node_of[name] = node
            self._slices.setdefault(node, {})[name] = _Slice(pool.name, pool.generation, devices)
            touched.append(node)
        for node in touched:
            self._publish(node, now)

    def _publish(self, node: str, now: float) -> None:
        """Only the slices of a pool's highest generation count."""
        found = self._slices.get(node, {}).values()
        latest = {each.pool: each.generation for each in sorted(found, key=lambda s: s.generation)}
        current = (each.devices for each in found if each.generation == latest[each.pool])
        if devices := slices.merge(group for each in current for group in each):
            self._withdrawn.pop(node, None)
            self._nodes.devices[node] = devices
            self._node_cache.devices_changed(node)
        else:
            self._withdrawn.setdefault(node, now)
        if not found:
            self._slices.pop(node, None)

    def tick(self, now: float) -> None:
        for node, since in list(self._withdrawn.items()):
            if since + WITHDRAWN_SECONDS <= now or node not in self._nodes.by_name:
                del self._withdrawn[node]
                self._nodes.devices.pop(node, None)
                self._node_cache.devices_changed(node)
