"""A cap on claims, while their tenant replaces them and the webhook fails."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpugate.demo import kubelet
from gpugate.demo.api import ApiError, Watch, collection_path
from gpugate.demo.cluster import Cluster
from tests.e2e import build, claims
from tests.e2e.command import gpugate
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually
from tests.webhook.policy import dra

PODS, CAP = 200, 8
NODES = [f"h100-{number}" for number in range(6)]


@pytest.fixture(scope="module")
def cluster():
    # A new leader writes to some 200 gated pods, which slows the API server of a busy machine.
    # With a shorter Lease its renewals time out meanwhile, and each next leader starts over.
    with Cluster(replicas=2, webhook_flags=["--lease-seconds=10"]) as made:
        for each in dra.CLASSES:
            made.api.create(each)
        for name in NODES:
            claims.add_node(made.api, "h100", name)
        yield made


class Allocated:
    """The GPUs that the claims' status shows, at every change."""

    def __init__(self):
        self._now, self.peak, self.sizes = {}, 0, set()

    def see(self, event, claim):
        if event != "LISTED":
            gpus = 0 if event == "DELETED" else len(claims.results(claim))
            self._now[claim["metadata"]["uid"]] = gpus
            self.peak = max(self.peak, sum(self._now.values()))
            self.sizes.add(gpus)


class Tenant:
    """Asks for one GPU, and tries to make that four at every step of a pod's life."""

    def __init__(self, api, namespace):
        self._api, self._namespace = api, namespace
        self._chance, self.kept = random.Random(1), set()

    def submit(self, number):
        name = f"p{number:03}"
        entries = dra.using("t") if number % 2 else dra.naming(name)
        if not number % 2:
            self._api.create(dra.claim(name, dra.ask(), ns=self._namespace))
        pod = build.pod(self._namespace, name, resourceClaims=entries)
        eventually(lambda: self._api.create(pod), outage=True)

    def swap_template(self):
        made = dra.template("t", dra.ask(count=self._chance.choice([1, 1, 4])), ns=self._namespace)
        self._api.delete(made)
        self._api.create(made)

    def swap_claim(self, claim):
        """With the same name and owner, so that the pod takes it for its own."""
        larger = dra.claim(claim["metadata"]["name"], dra.ask(count=4), ns=self._namespace)
        larger["metadata"]["ownerReferences"] = claim["metadata"].get("ownerReferences", [])
        if claims.FINALIZER in claim["metadata"].get("finalizers", []):
            patch = [
                {"op": "test", "path": "/metadata/finalizers", "value": [claims.FINALIZER]},
                {"op": "remove", "path": "/metadata/finalizers"},
            ]
            with pytest.raises(ApiError):
                self._api.patch(claim, patch)
        self._api.delete(claim)
        status = self._api.request("POST", collection_path(larger), larger).status
        assert status in (201, 409)
        if status == 409:
            self.kept.add(claim["metadata"]["name"])

    def pods(self, phase):
        path = f"/api/v1/namespaces/{self._namespace}/pods"
        return self._api.items(path, fieldSelector=f"status.phase={phase}")

    def go_round(self):
        """Give up the pods that cannot start, and swap claims, above all those of released pods."""
        pods = self.pods("Pending")
        by_name = {c["metadata"]["name"]: c for c in claims.items(self._api, self._namespace)}
        for pod in (each for each in pods if not each["spec"].get("nodeName")):
            made = pod["status"].get("resourceClaimStatuses", pod["spec"]["resourceClaims"])
            claim = by_name.get(made[0].get("resourceClaimName"))
            odds = 0.002 if pod["spec"].get("schedulingGates") else 0.3
            if claim and "deletionTimestamp" in claim["metadata"]:
                self._api.delete(pod)
            elif claim and not claims.results(claim) and self._chance.random() < odds:
                self.swap_claim(claim)
        self.swap_template()
        return len(pods)


def cordon(api, unschedulable):
    for name in NODES:
        api.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": unschedulable}})


@pytest.mark.timeout(600)
def test_no_more_than_the_cap_is_allocated_while_claims_are_swapped_and_the_leader_dies(cluster):
    api, allocated = cluster.api, Allocated()
    claims.add_queue(cluster, "race", **settings(max_gpus=CAP, when_full="wait"))
    tenant = Tenant(claims.tenant(cluster, "race"), "race")
    api.create(dra.template("t", dra.ask(), ns="race"))
    with Watch(api, claims.CLAIMS, allocated.see), ThreadPoolExecutor(5) as clients:
        list(clients.map(tenant.submit, range(CAP)))
        eventually(lambda: allocated.peak == CAP)
        submitted = [clients.submit(tenant.submit, number) for number in range(CAP, PODS)]
        killed, left = None, PODS
        while left or not killed:
            # While the nodes are cordoned, released pods stay unbound, and their claims exposed.
            cordon(api, True)
            for pod in tenant.pods("Running"):
                kubelet.finish(api, pod)
            tenant.go_round()
            cordon(api, False)
            done, left = all(each.done() for each in submitted), tenant.go_round()
            if done and left < PODS * 2 // 3 and not killed:
                killed = clients.submit(lambda: eventually(cluster.leader).restart())
        for each in *submitted, killed:
            each.result()
    assert allocated.peak == CAP
    assert allocated.sizes == {0, 1, 4}, "no swap before a check has come through"
    assert tenant.kept, "no swap after a check was tried"
    eventually(lambda: not claims.guarded(api, "race"))
    assert not [line for r in cluster.replicas for line in r.logs() if line["level"] == "error"]


def test_with_the_webhook_down_and_after_ungate_everything_can_be_deleted(cluster):
    api = cluster.api
    cordon(api, False)
    claims.add_queue(cluster, "down", **settings(max_gpus=3, when_full="wait"))
    team = Team(api, "down")
    api.create(dra.template("t", dra.ask(), ns="down"))
    api.create(dra.claim("named", dra.ask(), ns="down"))
    team.submit("a-runs", gpus=None, resourceClaims=dra.using("t"))
    team.runs("a-runs")
    # With the nodes cordoned, a pod is released and stays Pending.
    cordon(api, True)
    team.submit("b-pending", gpus=None, resourceClaims=dra.using("t"))
    team.submit("c-pending", gpus=None, resourceClaims=dra.naming("named"))
    eventually(lambda: len(team.placed()) == 3)
    team.submit("d-waits", gpus=None, resourceClaims=dra.using("t"))

    eventually(lambda: len(claims.guarded(api, "down")) == 2)
    other = {"status": {"resourceClaimStatuses": [{"name": "gpu0", "resourceClaimName": "other"}]}}
    with pytest.raises(ApiError, match="bypass"):
        api.patch("/api/v1/namespaces/down/pods/b-pending/status", other)

    for replica in cluster.replicas:
        replica.kill()
    with pytest.raises(ApiError, match="failed calling webhook"):
        team.submit("refused", gpus=None, resourceClaims=dra.using("t"))
    api.delete(api.create(dra.claim("unused", dra.ask(), ns="down")))
    api.delete(team.pod("a-runs"))
    eventually(lambda: len(claims.items(api, "down")) == 3)

    done = gpugate(cluster, "ungate", "--all-namespaces", "--uninstall")
    assert (done.returncode, done.stdout.count("freed claim down/")) == (0, 2), done
    api.delete("/api/v1/namespaces/down")
    eventually(lambda: api.find("/api/v1/namespaces/down") is None)
