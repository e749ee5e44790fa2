"""What has changed since a plan was made, other than by its own evictions."""

from collections.abc import Sequence
from typing import Self

from webhook.policy.model.caps import CapKey
from webhook.policy.quota.ledger import Charged, Ended
from webhook.policy.reclaim.claims import Claim
from webhook.policy.state import State


class Changes:
    def __init__(self, state: State, claims: Sequence[Claim]) -> None:
        victims = [pod for claim in claims for pod in claim.victims]
        self._gang_of = {pod.uid: state.gangs.counting(pod.uid) for pod in victims}
        self._state, self._paths = state, {pod.uid: pod.account.path for pod in victims}
        self._terminating = set(state.pods.terminating)
        self._changed: set[CapKey] = set()

    def __enter__(self) -> Self:
        self._state.ledger.listeners.append(self._on_ledger)
        return self

    def __exit__(self, *_: object) -> None:
        self._state.ledger.listeners.remove(self._on_ledger)

    def _on_ledger(self, event: Charged | Ended) -> None:
        if event.pod.uid not in self._paths and event.pod.uid not in self._terminating:
            self._changed.update(cap.key for cap in event.pod.account.path.caps)

    def call_off(self, claim: Claim, position: int) -> bool:
        """Whether to plan anew before this victim goes. The rest of a gang must go regardless."""
        pods, victim = self._state.pods, claim.victims[position]
        gang = self._gang_of[victim.uid]
        follows = position and gang is self._gang_of[claim.victims[position - 1].uid]
        if gang and (follows or gang.needed):
            return False
        now = pods.by_uid.get(victim.uid, victim)
        return (
            pods.by_uid.get(claim.pod.uid) is not claim.pod
            or now.account.path is not self._paths[victim.uid]
            or any(cap.key in self._changed for cap in claim.pod.account.path.caps)
            or bool(pods.terminating.keys() - self._terminating - self._paths.keys())
        )
