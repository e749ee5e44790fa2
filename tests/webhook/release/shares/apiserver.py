"""The API server's answers about evictions, PodDisruptionBudgets and the record of victims."""

from collections.abc import Callable

from tests.webhook.release import apiserver
from tests.webhook.release.apiserver import CONFLICT, NOT_FOUND, Answer
from tests.webhook.release.shares.model import GUARDED, Cluster, Pod

VICTIMS = "gpugate.io/victims"
OVER_BUDGET = 429, "Cannot evict pod as it would violate the pod's disruption budget."


def is_eviction(body: dict) -> bool:
    return body.get("kind") == "Eviction"


def is_dry_run(body: dict) -> bool:
    return bool(body.get("deleteOptions", {}).get("dryRun"))


def recorded_victims(body: dict) -> tuple[int, ...] | None:
    written = body.get("metadata", {}).get("annotations", {}).get(VICTIMS)
    return None if written is None else tuple(map(int, written.split()))


def named(pods: dict[int, Pod], name: int) -> Pod | None:
    return next((pod for pod in pods.values() if pod.name == name), None)


class ApiServer(apiserver.ApiServer):
    cluster: Cluster

    def __init__(self, cluster: Cluster, evict: Callable[[Pod], None]) -> None:
        super().__init__(cluster)
        self._evict = evict

    def patch_pod(self, number: int, patch: dict, judged_from: int) -> Answer:
        """Evictions come here too, so that the network treats them as it does patches."""
        if (pod := named(self.cluster.pods, number)) is None:
            return NOT_FOUND
        if is_eviction(patch):
            return self._eviction(pod, patch)
        if (victims := recorded_victims(patch)) is None:
            return super().patch_pod(pod.number, patch, judged_from)
        if int(patch["metadata"].get("resourceVersion", pod.version)) != pod.version:
            return CONFLICT
        if victims != pod.victims:
            self.cluster.record(pod, victims)
        return 200, {}

    def _eviction(self, pod: Pod, body: dict) -> Answer:
        """No budget protects a pod that has not started, or that is being deleted."""
        protected = pod.guarded and pod.node and not pod.deleting
        if protected and not self.cluster.disruptions_allowed(pod.team):
            return OVER_BUDGET
        if int(body["deleteOptions"].get("preconditions", {}).get("uid", pod.number)) != pod.number:
            return CONFLICT
        if not is_dry_run(body) and not pod.deleting:
            self._evict(pod)
        return 200, {}

    def namespaced_list(self, path: str, params: dict) -> list[dict] | None:
        """A namespace's budgets, or the pods that one selects. None for any other list."""
        cluster, (namespace, kind) = self.cluster, path.split("/")[-2:]
        team = namespace.removesuffix("-jobs")
        if kind == "poddisruptionbudgets":
            budget = {
                "metadata": {"name": team, "uid": f"budget-{team}"},
                "spec": {"selector": {"matchLabels": {GUARDED: "yes"}}},
                "status": {"disruptionsAllowed": cluster.disruptions_allowed(team)},
            }
            return [budget] if team in cluster.budgets else []
        if kind == "pods" and params.get("labelSelector") == f"{GUARDED}=yes":
            selected = (pod for pod in cluster.pods.values() if pod.team == team and pod.guarded)
            return [apiserver.manifest("pods", pod) for pod in selected]
        return None
