"""A pool that teams share, in a `Live` cluster whose leader also evicts."""

from collections import Counter

from tests.webhook.policy import build as b
from tests.webhook.policy.live import Live, owned
from webhook.policy.reclaim.claims import Claim, Plan
from webhook.policy.reclaim.victims import Obstacles

PREEMPTIBLE, VICTIMS = "gpugate.io/preemptible", "gpugate.io/victims"


def pool(gpus=8, name="org", **settings) -> b.Json:
    defaults = {"max_gpus": gpus, "scheduling": "fair_share", "namespaces": "*"}
    return b.namespace(name, **b.texts(defaults | settings))


def evicting(gpus=8, **settings) -> b.Json:
    return pool(gpus, **{"reclaim": "evict", "min_runtime": "0"} | settings)


def team(name, deserves=None, parent="org", **settings) -> b.Json:
    deserved = f"gpus={deserves}" if isinstance(deserves, int) else deserves
    defaults = {"parent": parent, "deserved": deserved, "namespaces": "*"}
    return b.namespace(name, **b.texts(defaults | settings))


def job(namespace, gpus=1, **more) -> b.Json:
    """A pod that a controller would replace."""
    return owned(b.gpus(gpus, ns=namespace, **more), "ReplicaSet")


class Org(Live):
    def running(self) -> dict[str, int]:
        """The GPUs of each namespace."""
        found = Counter()
        for name, pod in self.pods.items():
            if self.status(name) == "runs":
                limits = pod["spec"]["containers"][0]["resources"]["limits"]
                found[pod["metadata"]["namespace"]] += int(limits[b.GPU])
        return dict(found)

    def claims(self, **obstacles) -> list[Claim]:
        plan = Plan(self.state, Obstacles(self.store.clock.ago, **obstacles))
        return plan.without_spare_victims([c for c in plan.claims() if isinstance(c, Claim)])

    def evict(self, **obstacles) -> list[str]:
        """Carry out one plan, and name its victims. They stay until they are removed."""
        claims = self.claims(**obstacles)
        victims = [pod.name for claim in claims for pod in claim.victims]
        for claim in claims if victims else ():
            if not claim.is_recorded:
                self.record(claim.pod.name, *(pod.uid for pod in claim.victims))
        self.terminate(*victims)
        return sorted(victims)

    def record(self, claimant: str, *victims: str) -> None:
        self.pods[claimant]["metadata"].setdefault("annotations", {})[VICTIMS] = " ".join(victims)
        self.show(claimant)

    def terminate(self, *names: str) -> None:
        for name in names:
            self.pods[name]["metadata"]["deletionTimestamp"] = self._timestamp()
            self.show(name)
        self.settle()
