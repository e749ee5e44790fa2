"""A claim that several pods name counts once against each cap, at the most that any is charged."""

from collections import Counter

from webhook.policy.model.caps import Cap, CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.quota.charge import Charge


class SharedClaims:
    """Like a snapshot of the ledger, it can be a layer over another."""

    def __init__(self, base: "SharedClaims | None" = None) -> None:
        self._base = base
        # For a claim's uid and a cap: how many pods are charged each amount.
        self._pods: dict[tuple[str, CapKey], Counter[Number]] = {}

    def _amounts(self, key: tuple[str, CapKey]) -> Counter[Number]:
        found = self._base._amounts(key) if self._base else Counter()
        found.update(self._pods.get(key, ()))
        return found

    def _counted(self, claim: str, cap: Cap) -> Number:
        return max(+self._amounts((claim, cap.key)), default=0)

    def paid(self, charge: Charge, cap: Cap) -> Number:
        """The part of a pod's charge that a cap counts already, for other pods."""
        claims = charge.shared.items()
        return sum(min(usage[cap.resource], self._counted(uid, cap)) for uid, usage in claims)

    def count(self, charge: Charge, cap: Cap, times: int) -> Number:
        """Add pods with this charge, or take them out. Gives what the cap's total changes by."""
        change = times * charge.most[cap.resource]
        for uid, usage in charge.shared.items():
            amount, before = usage[cap.resource], self._counted(uid, cap)
            pods = self._pods.setdefault((uid, cap.key), Counter())
            pods[amount] += times
            if not pods[amount]:
                del pods[amount]
            if not pods:
                del self._pods[uid, cap.key]
            change += self._counted(uid, cap) - before - times * amount
        return change
