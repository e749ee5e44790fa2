"""The queues in force: this cluster's own, or those that its home cluster publishes to it."""

import logging

import msgspec

from webhook.policy.model import keys
from webhook.policy.model.caps import QueueId, System
from webhook.policy.model.objects import ApiObject, Metadata
from webhook.policy.quota import settings
from webhook.policy.quota.podinfo import QueueAccount
from webhook.policy.quota.settings import Queue, QueueObject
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

    def put(self, system: System, source: QueueObject) -> None:
        meta = source.metadata
        ours = {key: text for key, text in meta.annotations.items() if keys.is_queue_setting(key)}
        slim = QueueObject(Metadata(meta.name, annotations=ours), source.spec, source.status)
        name = QueueId(system, meta.name)
        if self._own.get(name) != slim:
            self._own[name], self._published = slim, None
            if not self.homed:
                self._set(name, settings.read(system, slim))

    def remove(self, system: System, name: str) -> None:
        self._published = None
        if self._own.pop(QueueId(system, name), None) and not self.homed:
            self._set(QueueId(system, name), None)

    def _set(self, name: QueueId, new: Queue | None) -> None:
        by_id, accounts = self._state.queues.by_id, self._state.accounts.values()
        if new is None:
            by_id.pop(name, None)
        else:
            by_id[name] = new
        self._state.resolve_again(account for account in accounts if _concerns(account, name))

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
        """Go by a home cluster's queues; without any text, by our own again."""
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
