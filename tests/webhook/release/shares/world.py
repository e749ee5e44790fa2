"""A cluster in which pods can be evicted, with the kubelets and controllers that then act."""

from dataclasses import replace

from tests.webhook.release import recount, simulation
from tests.webhook.release.replica import Replica
from tests.webhook.release.shares import rest
from tests.webhook.release.shares.apiserver import ApiServer
from tests.webhook.release.shares.evictions import Evictions
from tests.webhook.release.shares.model import Cluster, Pod, Queue
from tests.webhook.release.shares.network import Network

# Longer than a refused eviction is put off, twice over.
PATIENCE_SECONDS = 30
# Longer than the pause between two plans.
QUIET_SECONDS = 1.6


class World(simulation.Simulation):
    cluster: Cluster
    network: Network

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.cluster = Cluster(self.timeline)
        self.network = Network(self.cluster, self.timeline, self.random)
        self.network.server = ApiServer(self.cluster, self._evict)
        self.network.evictions = self.evictions = Evictions(self.cluster, self.timeline)
        # How many entries of the log of evictions have been judged at rest.
        self._judged = 0

    def put_queue(self, queue: Queue) -> None:
        self.cluster.write("namespaces", queue.name, queue)
        self.evictions.changed_at = self.timeline.now

    def submit(self, team: str, gpus: int, size: int = 1, **fields) -> list[Pod]:
        """A workload of one pod, or a gang."""
        numbers = [next(self.numbers) for _ in range(size)]
        gang = (f"gang-{numbers[0]}", size) if size > 1 else None
        pods = [Pod(n, team, gpus, gang=gang, **{"job": numbers[0]} | fields) for n in numbers]
        for pod in pods:
            self.cluster.update(pod)
        return pods

    def finish(self, pod: Pod) -> None:
        """Its workload is deleted, so nothing replaces it or its gang."""
        for each in list(self.cluster.pods.values()):
            if each.number == pod.number or (pod.job is not None and each.job == pod.job):
                self.cluster.write("pods", each.number, None)

    def _evict(self, pod: Pod) -> None:
        """A StatefulSet replaces a pod once it is gone, under its name; a ReplicaSet at once."""
        self.evictions.arrived(pod)
        at_once = pod.job is not None and pod.job % 2 == 0
        self.cluster.update(pod, deleting=True)
        if at_once:
            self._replace(pod, None)
        self.timeline.after(pod.grace if pod.node else 0, self._gone, pod, not at_once)

    def _gone(self, pod: Pod, replaced: bool) -> None:
        if pod.number in self.cluster.pods:
            self.cluster.write("pods", pod.number, None)
            if replaced and pod.job is not None:
                self._replace(pod, pod.name)

    def _replace(self, pod: Pod, name: int | None) -> None:
        new = replace(pod, number=next(self.numbers), named_after=name, victims=None, term="")
        self.cluster.update(new, gated=True, node=None, terms=pod.asked)

    def bind(self) -> bool:
        """Any released pod, to any node that has room."""
        cluster = self.cluster

        def with_room(pod: Pod) -> list:
            return [node for node in cluster.nodes_for(pod) if cluster.free(node) >= pod.gpus]

        pod = self.some(lambda p: not (p.gated or p.node or p.deleting) and with_room(p))
        if pod:
            cluster.bind(pod, self.random.choice(with_room(pod)))
        return pod is not None

    def remove_replica(self, replica: Replica, *, kill: bool) -> None:
        super().remove_replica(replica, kill=kill)
        self.evictions.interrupt(replica.api.identity)

    def unrest(self) -> str | None:
        if leaving := self.some(lambda pod: pod.deleting):
            return f"evictions go on: {leaving}"
        if self.leader is None or self.leader.loop.frozen:
            return "nobody leads"
        if self.leader.api.told.pods != self.cluster.pods:
            return "the leader's watch is late"
        now = self.timeline.now
        return recount.asleep(self.leader) or rest.unrest(self.cluster, self.evictions, now)

    def settle(self, quiet: float = QUIET_SECONDS) -> None:
        """Bind pods as they are released, until no pod has changed for a while."""
        timeline, log = self.timeline, self.cluster.logs["pods"]
        deadline, pause = timeline.now + PATIENCE_SECONDS, 0.05
        seen, changed_at = len(log), timeline.now
        while True:
            timeline.run(pause)
            while self.bind():
                pass
            pause = min(2 * pause, 0.8)
            if len(log) > seen:
                seen, changed_at, pause = len(log), timeline.now, 0.05
            complaint = "pods go on changing"
            if timeline.now >= changed_at + quiet and not (complaint := self.unrest()):
                break
            assert timeline.now < deadline + quiet, complaint
        rest.check_gangs_went_whole(
            self.evictions.log[self._judged :], self.cluster, self.evictions
        )
        self._judged = len(self.evictions.log)

    def settle_steadily(self, quiet: float = QUIET_SECONDS) -> None:
        """After one change to a cluster at rest, with no request lost."""
        first = len(self.evictions.log)
        try:
            self.settle(quiet)
        finally:
            rest.check_not_in_turn(self.evictions.log[first:])
        rest.check_claimants_run(self.evictions.log[first:], self.cluster, self.evictions)
