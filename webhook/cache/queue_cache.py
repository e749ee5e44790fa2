"""The queues in force: this cluster's own, or those that its home cluster publishes to it.

A queue that is deleted stays in the tree, without caps, for as long as it has pods. Its waiting
pods then go on waiting, and its running pods stay charged to its ancestors. The leader stores the
tree in a ConfigMap, so that a replica which starts later knows those ancestors too.
"""

import logging
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from webhook.policy.model.caps import QueueId, System
from webhook.policy.model.keys import VOLCANO_QUEUE, is_queue_setting
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.quota import settings
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.quota.settings import DELETED, Queue, QueueObject
from webhook.policy.quota.tree import Queues
from webhook.policy.state import State

log = logging.getLogger(__name__)

CONFIG_MAP = "gpugate-home"
TREE_CONFIG_MAP = "gpugate-queues"
KEY = "queues.json"
# How long a deleted queue is kept once no pod is in it. A new replica reads the pods last.
KEEP_SECONDS = 60.0


class Published(ApiObject, frozen=True):
    version: int
    queues: tuple[tuple[System, QueueObject], ...] = ()


class StoredQueue(ApiObject, frozen=True):
    """A queue's place in the tree."""

    id: QueueId
    parent: str | None = None
    own_parent: str | None = None
    namespaces: tuple[str, ...] | None = None


class StoredTree(ApiObject, frozen=True):
    version: int
    queues: tuple[StoredQueue, ...] = ()


class QueueCache:
    def __init__(self, state: State) -> None:
        self._state = state
        self._own: dict[QueueId, QueueObject] = {}
        # Whether a home cluster defines the caps here, and lifts the gates.
        self.homed = False
        self._published: str | None = None
        self._dumped: str | None = None
        self._restored = False
        # When each deleted queue last had a pod; None until the next tick.
        self._deleted: dict[QueueId, float | None] = {}

    def update(self, name: QueueId, source: QueueObject | None) -> None:
        """Take one of this cluster's own queues; None if it was deleted."""
        if source:
            written = source.metadata.annotations.items()
            ours = {k: v for k, v in written if is_queue_setting(k) or k == VOLCANO_QUEUE}
            source = replace(source, metadata=Metadata(name.name, annotations=ours))
        if self._own.get(name) == source:
            return
        self._published = None
        set_or_remove(self._own, name, source)
        if self.homed:
            return
        old = self._state.queues.by_id.get(name)
        if source:
            self._set(name, settings.read(name.system, source))
        elif old and old != Queue(name):
            self._set(name, replace(old, caps=(), faults=(), closed=DELETED))
        else:
            self._set(name, None)  # It had no cap and no parent, so no pod loses one.

    def _set(self, name: QueueId, queue: Queue | None) -> None:
        state, self._dumped = self._state, None
        self._deleted.pop(name, None)
        before = self._division(name)
        if queue is None:
            state.queues.remove(name)
            state.ledger.forget_queue(name)
        else:
            state.queues.put(queue)
            if queue.deleted:
                self._deleted[name] = None
        after = self._division(name)
        # A queue's share also concerns the pods of its siblings.
        names = {name, *(each for each in before | after if before.get(each) != after.get(each))}
        state.resolve_again(a for a in state.accounts.values() if _concerns(a, names))

    def _division(self, name: QueueId) -> dict[QueueId, object]:
        """Thousands of queues are read at the start, when no pod can be concerned yet."""
        return self._state.queues.division(name) if self._state.accounts else {}

    def tick(self, now: float) -> None:
        """Forget the deleted queues that have had no pod for a while."""
        if not self._deleted:
            return
        accounts = self._state.accounts.values()
        in_use = {queue.id for each in accounts if each.uids for queue in each.path.queues}
        for name, used_at in list(self._deleted.items()):
            if used_at is None or name in in_use:
                self._deleted[name] = now
            elif now > used_at + KEEP_SECONDS:
                self._set(name, None)

    def dump(self) -> str:
        """The tree as JSON, for `restore`. Any queue in it may be deleted while no replica runs."""
        if self._dumped is None:
            queues = sorted(self._state.queues.by_id.values(), key=lambda queue: str(queue.id))
            stored = (
                StoredQueue(queue.id, queue.parent, queue.own_parent, queue.namespaces)
                for queue in queues
                if queue != Queue(queue.id)
            )
            self._dumped = msgspec.json.encode(StoredTree(1, tuple(stored))).decode()
        return self._dumped

    def restore(self, text: str) -> None:
        """Keep the queues that an earlier process knew. Call it once the real ones are known."""
        if self._restored or self.homed:
            return
        self._restored = True
        try:
            stored = msgspec.json.decode(text, type=StoredTree).queues
        except (ValueError, RecursionError) as error:
            log.warning("ignoring the ConfigMap %s: %s", TREE_CONFIG_MAP, error)
            return
        for each in stored:
            if each.id not in self._state.queues.by_id:
                self._set(each.id, Queue(**asdict(each), closed=DELETED))

    def published(self) -> str:
        """The queues, as a member cluster's webhook reads them."""
        if self._published is None:
            queues = [
                (name.system, source)
                for name, source in sorted(self._own.items(), key=lambda item: str(item[0]))
                if name.system != "Namespace" or source.metadata.annotations
            ]
            self._published = msgspec.json.encode(Published(1, tuple(queues))).decode()
        return self._published

    def follow(self, text: str | None) -> None:
        """Use the queues that a home cluster has published, or our own again if there are none."""
        if not text and not self.homed:
            return
        self.homed = bool(text)
        sources = [(name.system, source) for name, source in self._own.items()]
        if text:
            try:
                sources = list(msgspec.json.decode(text, type=Published).queues)
            except (ValueError, RecursionError) as error:
                log.error("cannot read the ConfigMap %s; the queues stay: %s", CONFIG_MAP, error)
                return
        self._state.queues, self._deleted, self._dumped = Queues(), {}, None
        for system, source in sources:
            self._state.queues.put(settings.read(system, source))
        self._state.resolve_again(self._state.accounts.values())


def _concerns(account: QueueAccount, names: set[QueueId]) -> bool:
    """Whether a change to these queues could change the account's path."""
    path, ref = account.path, account.ref
    if path.refusal or (
        (ref.pod_group or ref.scheduler) and ref.system in {n.system for n in names}
    ):
        return True
    return any(
        name.name in (each.id.name, each.parent, each.own_parent, each.default_queue)
        for each in path.queues
        for name in names
    )


def set_or_remove(mapping: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
