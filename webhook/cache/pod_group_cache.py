"""Keeps a cluster's PodGroups, which tell their pods' queue and gang to KAI and Volcano."""

from msgspec.structs import replace

from webhook.cache.sources import PodGroupObject
from webhook.policy.cluster import ClusterState
from webhook.policy.model.caps import PodGroup, System
from webhook.policy.model.objects import Metadata
from webhook.policy.state import State


class PodGroupCache:
    def __init__(self, state: State, cluster: ClusterState) -> None:
        self._state, self._cluster = state, cluster
        self._deleted: set[tuple[System, str, str]] = set()

    def update(self, system: System, meta: Metadata, obj: PodGroupObject | None) -> None:
        """A deleted one is kept while pods name it: they take a while to end, and stay charged."""
        key, groups = (system, meta.namespace, meta.name), self._cluster.pod_groups
        if obj:
            group = PodGroup(obj.spec.queue, obj.spec.min_member - obj.status.succeeded)
            self._deleted.discard(key)
        elif key in groups:
            group = replace(groups[key], deleted=True)
            self._deleted.add(key)
        else:
            return
        if groups.get(key) != group:
            groups[key] = group
            accounts = self._state.accounts.values()
            self._state.resolve_again(a for a in accounts if a.ref.pod_group == meta.name)

    def set_served(self, system: System, served: bool) -> None:
        """Say whether the API server has this system's kind of PodGroup."""
        systems = self._cluster.pod_groups_served
        if served != (system in systems):
            systems ^= {system}
            self._state.resolve_again(a for a in self._state.accounts.values() if a.ref.scheduler)

    def tick(self) -> None:
        """Forget the deleted ones that no pod names any more."""
        if not self._deleted:
            return
        accounts = self._state.accounts.values()
        named = {a.ref.pod_group_key for a in accounts if a.uids and a.cluster is self._cluster}
        unused, self._deleted = self._deleted - named, self._deleted & named
        for key in unused:
            del self._cluster.pod_groups[key]
        self._state.resolve_again(a for a in accounts if a.ref.pod_group_key in unused)
