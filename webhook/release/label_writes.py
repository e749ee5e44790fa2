"""Which Namespaces have another label than they should, and in which order to write to them.

A namespace is compared only when it or its wanted label has changed. Otherwise labelling thousands
of them, a few at a time, would take quadratic time.
"""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.policy.admit.routing import Skip

# Labels are added a few at a time, so that one that must be taken back never waits long.
BATCH = 8

_RANK = {skip.value: rank for rank, skip in enumerate(Skip)}


class Write(NamedTuple):
    namespace: str
    version: str
    label: str


class LabelWrites:
    """`labels` has each namespace's label and version. Call `changed` for each change to it."""

    def __init__(self, labels: Mapping[str, tuple[str, str]]) -> None:
        self._labels = labels
        self._wanted: dict[str, Skip] = {}
        self._changed = set(labels)
        self._to_add: dict[str, Write] = {}
        # Each namespace's last write, which is not repeated while the watch has yet to show it.
        self._sent: dict[str, Write] = {}

    def changed(self, namespace: str) -> None:
        self._changed.add(namespace)

    def retry(self, namespace: str) -> None:
        """Its last write has failed."""
        self._sent.pop(namespace, None)
        self._changed.add(namespace)

    def want(self, wanted: dict[str, Skip]) -> None:
        self._wanted = wanted
        self._to_add.clear()
        self._changed.update(n for n, (label, _) in self._labels.items() if label != wanted.get(n))

    @property
    def has_new_namespace(self) -> bool:
        """Whether there is one that `want` has not been told of."""
        return any(map(self._is_new, self._changed))

    def take(self, *, may_add: bool) -> list[Write]:
        """All labels that say too much, or else a batch of those that could say more."""
        writes = []
        for name in [each for each in self._changed if not self._is_new(each)]:
            self._changed.remove(name)
            self._to_add.pop(name, None)
            if name not in self._labels:
                self._sent.pop(name, None)
            elif write := self._write_for(name):
                if _RANK[write.label] > _RANK.get(self._labels[name][0], len(Skip)):
                    self._to_add[name] = write
                else:
                    writes.append(write)
        if may_add and not writes:
            writes = [self._to_add.popitem()[1] for _ in range(min(BATCH, len(self._to_add)))]
        self._sent.update((write.namespace, write) for write in writes)
        return writes

    def _is_new(self, name: str) -> bool:
        return name in self._labels and name not in self._wanted

    def _write_for(self, name: str) -> Write | None:
        label, version = self._labels[name]
        write = Write(name, version, self._wanted[name])
        return write if label != write.label and write != self._sent.get(name) else None
