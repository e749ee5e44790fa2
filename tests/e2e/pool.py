"""A parent queue whose children share its cap, for tests of shares."""

import itertools
from collections.abc import Callable, Sequence

from gpugate.demo import kubelet
from gpugate.demo.api import Object
from gpugate.demo.cluster import Cluster
from tests.e2e import storm
from tests.e2e.observer import Cap, Observer
from tests.e2e.sandbox import Sandbox
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually

EVICTING = {"reclaim": "evict", "min_runtime": "0s"}
# A pod with no controller is evicted only if it says so.
PREEMPTIBLE = {"annotations": settings(preemptible="true")}


def slow_to_stop(seconds: int) -> Object:
    return {"labels": {kubelet.SLOW_TO_STOP: ""}, "terminationGracePeriodSeconds": seconds}


def start(team: Team, *names: str, **fields) -> None:
    """Submit pods and wait until they run, so that any later pod is newer."""
    team.submit(*names, **fields)
    eventually(lambda: all(team.get(name)["status"]["phase"] == "Running" for name in names))


class Pool:
    def __init__(
        self, clusters: Sequence[Cluster], create: Callable[[dict[str, str]], str], **values
    ) -> None:
        """`create` makes a namespace with these annotations, and gives its name."""
        self._clusters, self._create, self._limit = clusters, create, values["max_gpus"]
        self.name = create(settings(scheduling="fair_share", namespaces="*", **values))
        self.names: list[str] = []

    @classmethod
    def new(cls, sandbox: Sandbox, **values) -> "Pool":
        return cls([sandbox.cluster], sandbox.namespace, **values)

    @classmethod
    def in_clusters(cls, clusters: Sequence[Cluster], prefix: str, **values) -> "Pool":
        """The settings are written in the first cluster alone."""
        serial = itertools.count()

        def create(annotations: dict[str, str]) -> str:
            name = f"{prefix}-{next(serial)}"
            clusters[0].create_namespace(name, annotations=annotations)
            for member in clusters[1:]:
                member.create_namespace(name)
            return name

        return cls(clusters, create, **values)

    def team(self, **values) -> Team:
        name = self._create(settings(parent=self.name, **values))
        for cluster in self._clusters:
            eventually(lambda cluster=cluster: storm.gates_pods(cluster, name))
        self.names.append(name)
        return Team(self._clusters[0].api, name)

    @property
    def cap(self) -> Cap:
        return Cap(self._limit, self.names)


def witness(pool: Pool, observer: Observer) -> None:
    """Have a share taken back in another pool, which must evict and have a cap of 1.

    Each plan weighs every claimant. So by the end, any that waited before has had its chance.
    """
    borrower, owner = pool.team(), pool.team(deserved="gpus=1")
    start(borrower, "witness", **PREEMPTIBLE)
    owner.submit("witness")
    eventually(lambda: observer.names(owner.name, "bound"))
