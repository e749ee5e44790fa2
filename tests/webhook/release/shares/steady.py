"""Steady demand under fair_share: every team always has pods waiting, and the oldest pod ends."""

from dataclasses import replace

from tests.webhook.release.model import NODES, PARENT
from tests.webhook.release.shares.model import FAIR, Queue, tree_of
from tests.webhook.release.shares.simulation import DEEP, DEEPER, FLAT
from tests.webhook.release.shares.world import World

# How many the tests run. `SteadyDemand(seed).run()` takes any.
SEEDS = 8
ROUNDS = 30
# The pods and the GPUs of each. No team's share may leave less than the largest to the others.
SHAPES, LARGEST = [(1, 1), (1, 1), (1, 2), (1, 3), (2, 1), (3, 1)], 3


class SteadyDemand(World):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        # Single GPUs among siblings, so that their shares can be worked out.
        self.even = seed % 2 == 0
        self.parents = FLAT if self.even else self.random.choice((FLAT, DEEP, DEEPER))
        self.teams = [name for name in self.parents if name not in self.parents.values()]
        self.cap = (8, 3, 2, 6, 12, 4)[seed % 6]

    def run(self) -> "SteadyDemand":
        self.cluster.write("nodes", NODES[0].name, NODES[0])
        self.divide()
        for _ in range(self.cap + ROUNDS):  # A sweep, older than all the others' pods.
            self.submit("red", 1)
        with self.running():
            self.start_replica()
            self.start_replica()
            self.settle(quiet=0.2)
            self.serve()
        if self.even:
            self.check_shares()
        return self

    def divide(self) -> None:
        random = self.random
        self.put_queue(Queue(PARENT, self.cap, order=FAIR, evicts=random.random() < 0.5))
        left, weights = max(0, self.cap - LARGEST), [*random.sample((1, 1, 2), 3), 1, 1, 1]
        for name in sorted(self.parents, key=lambda name: self.parents[name] != PARENT):
            queue = Queue(name, parent=self.parents[name], weight=weights.pop(0))
            if queue.parent == PARENT:
                queue = replace(queue, deserved=random.randint(0, left // 2 + bool(left)))
                left -= queue.deserved
            self.put_queue(queue)

    def serve(self) -> None:
        """A team waits at most for the cap to empty, and for each other team to have one turn."""
        waited, patience = dict.fromkeys(self.teams, 0), self.cap + LARGEST * len(self.teams)
        for _ in range(ROUNDS):
            self.top_up()
            self.settle_steadily(quiet=0.2)
            running = self.cluster.running
            for team in self.teams:
                waited[team] = 0 if any(pod.team == team for pod in running) else waited[team] + 1
                assert waited[team] <= patience, f"{team} starves behind {running}"
            self.finish(min(running, key=lambda pod: pod.started))
            if self.random.random() < 0.1:
                self.random.choice((self.replace_leader, self.freeze))()
        self.top_up()
        self.settle()

    def top_up(self) -> None:
        for team in self.teams:
            while sum(p.gpus for p in self.cluster.pods.values() if p.team == team and p.gated) < 3:
                size, gpus = (1, 1) if self.even else self.random.choice(SHAPES)
                self.submit(team, gpus, size)

    def check_shares(self) -> None:
        tree, queues = tree_of(self.cluster), [self.cluster.queues[team] for team in self.teams]
        left_over = self.cap - sum(queue.deserved for queue in queues)
        for queue in queues:
            share = queue.deserved + left_over * queue.weight / sum(q.weight for q in queues)
            use = tree.use(queue.name, self.cluster.running)
            assert abs(use - share) <= 1, f"far from its share of {share}: {use} in {queue}"
