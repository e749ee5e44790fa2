"""Whether a cap stalls a Deployment's rolling update, which starts a pod before it stops one."""

from typing import NamedTuple

from webhook.policy.messages import wording
from webhook.policy.model.caps import Cap
from webhook.policy.model.objects import ApiObject
from webhook.policy.model.quantity import Number
from webhook.policy.quota.ledger import Ledger, Snapshot
from webhook.policy.quota.podinfo import PodInfo


class Rolling(ApiObject, frozen=True):
    max_unavailable: int | str = "25%"
    max_surge: int | str = "25%"


class Strategy(ApiObject, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: Rolling = Rolling()

    def unavailable(self, pods: int) -> int:
        """How many old pods a Deployment stops before a new one must run."""
        allowed = self.rolling_update.max_unavailable
        if self.type != "RollingUpdate":
            return pods
        if isinstance(allowed, str):
            digits = allowed.removesuffix("%")
            allowed = pods * int(digits) // 100 if digits.isdecimal() and len(digits) < 4 else 0
        # With no surge either, Kubernetes lets one pod go.
        return max(allowed, 1) if self.rolling_update.max_surge in (0, "0%") else allowed


class DeploymentSpec(ApiObject, frozen=True):
    replicas: int = 1
    strategy: Strategy = Strategy()


class DeploymentStatus(ApiObject, frozen=True):
    replicas: int = 0


class Deployment(ApiObject, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()
    status: DeploymentStatus = DeploymentStatus()


class Rollout(NamedTuple):
    # A pod of the template before the update, and one of the template after it.
    old: PodInfo
    new: PodInfo
    # How many pods must go on running throughout.
    kept: int
    # How many pods the Deployment has now.
    existing: int

    def peak(self, cap: Cap, *, costliest: bool) -> Number:
        """The most of a cap that it needs at once, with its running pods on those nodes.

        That is at its first step or its last. The pod that starts is steered to where it fits.
        """
        old = self.old.amount(cap)
        if old and not costliest:
            old = self.old.charge.least[cap.resource]
        starting = self.new.charge.least[cap.resource]
        new = self.new.amount(cap) if costliest else starting
        return old + (self.kept - 1) * max(old, new) + starting


def stall_warning(ledger: Ledger, rollout: Rollout, planned: Snapshot | None) -> str | None:
    """A stall that is sure is told before one that depends on where the pods land.

    `planned` is the use of workloads that are applied with this one. They may be running already.
    """
    new = rollout.new
    if rollout.kept <= 0 or not new.under_cap:
        return None
    caps = [cap for cap in new.account.path.holding if new.charge.least_each(cap.resource)]
    for costliest in False, True:
        for cap in caps:
            # Finding its own pods would take a walk, so they are taken at the most they can cost.
            others = max(0, ledger.used(cap) - rollout.existing * rollout.old.amount(cap))
            if planned:
                others = max(
                    others, planned.used(cap) - (0 if costliest else planned.uncertain(cap))
                )
            peak = rollout.peak(cap, costliest=costliest)
            if others + peak > cap.ceiling:
                return _words(cap, others if peak <= cap.ceiling else 0, sure=not costliest)
    return None


def _words(cap: Cap, others: Number, *, sure: bool) -> str:
    stalls = "will stall" if sure else "will stall if its pods run on the nodes that cost most"
    held = f", of which other pods take {cap.show(others)}," if others else ""
    return (
        f"a rolling update {stalls}: {wording.ceiling(cap)}"
        f"{held} leaves no room for one more pod, and the strategy lets no more old pods go first. "
        "Raise maxUnavailable, or use Recreate."
    )
