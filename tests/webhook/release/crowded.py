"""The simulation on nodes of four GPUs, where gangs wait for nodes as well as for caps.

The scheduler here is the worst that a gang can meet: it binds released pods in any order, each to
any node that has room.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from math import inf

from tests.webhook.release import model, recount
from tests.webhook.release.model import GROUP, PARENT, TEAMS, Pod
from tests.webhook.release.simulation import PATIENCE_SECONDS, TERMS, Simulation

# How many the tests run.
SEEDS = 20
# Longer than a failed member's place is kept.
KEPT_SECONDS = 62


class CrowdedSimulation(Simulation):
    nodes = tuple(replace(node, gpus=4) for node in model.NODES)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.cluster.pools = ()
        self.by_kind = self.random.random() < 0.3
        # The gangs that have had a member released, and how many were seen to start whole.
        self.begun: set[str] = set()
        self.started_whole = 0

    def storm(self) -> None:
        super().storm()
        self.begun = set(self.gangs())  # Their lifts may have been lost, or their nodes taken away.

    def calm(self) -> None:
        super().calm()
        self.drain()

    def drain(self) -> None:
        """With wide caps, and each pod ending in turn, all that fits the empty nodes must run."""
        cluster = self.cluster
        for name in PARENT, *TEAMS:
            strict = self.random.random() < self.share_strict
            cluster.write("namespaces", name, model.Queue(name, 1000, strict=strict))
        self.timeline.run(KEPT_SECONDS)
        self.settle()
        while pod := self.some(lambda p: p.node):
            cluster.write("pods", pod.number, None)
            self.settle()
        self.timeline.run(PATIENCE_SECONDS)
        self.settle()
        if self.some(lambda p: p.node):
            self.drain()
            return
        for members in self.gangs().values():
            ready = all(pod.in_line for pod in members) and len(members) == members[0].gang[1]
            assert not (ready and fits(cluster, members)), f"it fits, and stays gated: {members}"

    def gangs(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.cluster.pods.values():
            if pod.gang and not pod.deleting:
                found[pod.gang[0]].append(pod)
        return found

    def settle(self) -> None:
        deadline = self.timeline.now + PATIENCE_SECONDS
        self.timeline.run(pause := 0.04)
        while True:
            while self.bind() or self.clear_stranded():
                self.timeline.run(self.random.choice((0, 0, 0.04)))
                deadline = self.timeline.now + PATIENCE_SECONDS
            self.timeline.run(pause)
            complaint = recount.asleep(self.leader) if self.leader else "nobody leads"
            if self.bind():
                continue
            if not complaint:
                break
            assert self.timeline.now < deadline, complaint
            pause = min(2 * pause, 1)
        self.check_gangs_are_whole()

    def check_gangs_are_whole(self) -> None:
        for name, members in self.gangs().items():
            if name not in self.begun and not all(pod.gated for pod in members):
                assert all(pod.node for pod in members), f"partly bound: {members}"
                if members[0].topology:
                    assert len({pod.node.group for pod in members}) == 1, f"spread: {members}"
                self.begun.add(name)
                self.started_whole += 1

    def create(self) -> None:
        random, team = self.random, self.random.choice(TEAMS)
        size, terms = random.choice((1, 1, 2, 2, 3, 4)), random.choice(TERMS)
        sizes = random.choices((1, 1, 2, 3, 4), k=random.choice((1, 1, 2)))
        pods = [Pod(next(self.numbers), team, random.choice(sizes), terms) for _ in range(size)]
        if size > 1:
            gang, topology = (f"gang-{pods[0].number}", size), random.choice(("", "", GROUP))
            pods = [replace(pod, gang=gang, topology=topology) for pod in pods]
            # A single pod that follows at once is the likeliest to take the gang's room.
            pods += [Pod(next(self.numbers), team, 1) for _ in range(random.choice((0, 1, 2)))]
        for pod in pods:
            if random.random() < 0.3 and (replica := random.choice(self.replicas)).serving:
                replica.validate(pod)
            self.cluster.update(pod)

    def bind(self) -> bool:
        cluster = self.cluster

        def with_room(pod: Pod) -> list[model.Node]:
            return [node for node in cluster.nodes_for(pod) if cluster.free(node) >= pod.gpus]

        pod = self.some(lambda p: not (p.gated or p.node or p.deleting) and with_room(p))
        if pod:
            cluster.bind(pod, self.random.choice(with_room(pod)))
        return pod is not None

    def clear_stranded(self) -> bool:
        pod = self.some(lambda p: p.node and p.node not in self.cluster.nodes.values())
        if pod:
            self.cluster.write("pods", pod.number, None)
        return pod is not None

    def end(self) -> None:
        """Some members fail, and their Job replaces them."""
        pod = self.some(lambda p: p.node and p.gang and not p.deleting)
        if pod is None or self.random.random() < 0.7:
            super().end()
            return
        self.cluster.update(pod, failed=True)
        self.cluster.write("pods", pod.number, None)
        self.timeline.run(self.random.choice((0, 0.1)))
        self.cluster.update(
            Pod(next(self.numbers), pod.team, pod.gpus, gang=pod.gang, topology=pod.topology)
        )

    def set_queue(self, name: str) -> None:
        """Every pod is under the parent's cap, since room binds only pods that something holds."""
        super().set_queue(name)
        queue = self.cluster.queues[name]
        wider = min(3 * queue.gpus, 24 if name == PARENT else inf)
        self.cluster.write("namespaces", name, replace(queue, gpus=wider))


def fits(cluster: model.Objects, members: list[Pod]) -> bool:
    """Whether the empty nodes could hold all of a gang."""
    for nodes in product(*map(cluster.nodes_for, members)):
        placed = list(zip(members, nodes, strict=True))
        within = all(sum(p.gpus for p, on in placed if on == node) <= node.gpus for node in nodes)
        if within and not (members[0].topology and len({node.group for node in nodes}) > 1):
            return True
    return False
