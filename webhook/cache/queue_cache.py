"""The queues in force: this cluster's own, or those that its home cluster publishes to it."""

import logging
from typing import Any

import msgspec
from msgspec.structs import replace

from webhook.policy.model.caps import QueueId, System
from webhook.policy.model.keys import is_queue_setting
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.quota import settings
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.quota.settings import QueueObject
from webhook.policy.state import State

log = logging.getLogger(__name__)

CONFIG_MAP = "gpugate-home"
KEY = "queues.json"


class Published(ApiObject, frozen=True):
    version: int
    queues: tuple[tuple[System, QueueObject], ...] = ()


class QueueCache:
    def __init__(self, state: State) -> None:
        self._state = state
        self._own: dict[QueueId, QueueObject] = {}
        # Whether a home cluster defines the caps here, and lifts the gates.
        self.homed = False
        self._published: str | None = None

    def update(self, name: QueueId, source: QueueObject | None) -> None:
        """Take one of this cluster's own queues; None if it was deleted."""
        if source:
            ours = {k: v for k, v in source.metadata.annotations.items() if is_queue_setting(k)}
            source = replace(source, metadata=Metadata(name.name, annotations=ours))
        if self._own.get(name) == source:
            return
        self._published = None
        set_or_remove(self._own, name, source)
        if not self.homed:
            state = self._state
            set_or_remove(state.queues.by_id, name, source and settings.read(name.system, source))
            state.resolve_again(a for a in state.accounts.values() if _concerns(a, name))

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
        queues = (settings.read(system, source) for system, source in sources)
        self._state.queues.by_id = {each.id: each for each in queues}
        self._state.resolve_again(self._state.accounts.values())


def _concerns(account: QueueAccount, name: QueueId) -> bool:
    """Whether a change to this queue could change the account's path."""
    path, ref = account.path, account.ref
    if path.refusal or (ref.pod_group and name.system == "Volcano"):
        return True
    return any(
        name.name in (each.id.name, each.parent, each.own_parent, each.default_queue)
        for each in path.queues
    )


def set_or_remove(mapping: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
