"""What must be so once every message has arrived, and nothing changes any more."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from tests.webhook.release.shares.evictions import Eviction, Evictions
from tests.webhook.release.shares.model import Cluster, Pod, Tree, gpus, tree_of, units

# The search for victims tries every choice of up to so many pods and gangs.
MOST_VICTIMS = 3
# How long a pod is left alone after a policy has denied its eviction.
DENIED_SECONDS = 121


def _heads(cluster: Cluster, tree: Tree) -> Iterator[list[Pod]]:
    """Each queue's oldest, unless priority puts another before it."""
    waiting = units(pod for pod in cluster.pods.values() if pod.in_line)
    for team in cluster.queues:
        own = sorted((u for u in waiting if u[0].team == team), key=lambda u: u[-1].number)
        first = own and own[0][0].priority == max(unit[0].priority for unit in own)
        if first and tree.fits(own[0], []):
            yield own[0]


def unrest(cluster: Cluster, evictions: Evictions, now: float) -> str | None:
    """A pod that should not be waiting."""
    tree, running = tree_of(cluster), cluster.running
    denied = {number for number, at in evictions.denied.items() if now < at + DENIED_SECONDS}
    for unit in _heads(cluster, tree):
        team = cluster.queues[unit[0].team]
        within = tree.use(team.name, running) + gpus(unit) <= team.guaranteed
        # A gang also waits for released pods to bind, and a parent's own pods have no guarantee.
        plain = len(unit) == 1 and not tree.children[team.name]
        if within and plain and tree.fits(unit, running):
            return f"it is within its guarantee, and stays gated: {unit}"
        if victims := _victims_for(unit, cluster, denied, now):
            return f"it starves, though it could take its share back: {unit} from {victims}"
    return None


def _victims_for(unit: list[Pod], cluster: Cluster, denied: set[int], now: float) -> Sequence[Pod]:
    tree, running = tree_of(cluster), cluster.running
    if not (full := tree.full(unit, running)):
        return ()

    def may_go(pod: Pod) -> bool:
        old = now - pod.started > cluster.queues[pod.team].min_runtime + 1
        shares_a_cap = not full.isdisjoint(tree.line(pod))
        evictable = old and pod.preemptible and pod.number not in denied
        return evictable and shares_a_cap and tree.may_take(unit, pod, running)

    candidates = [each for each in units(running) if all(map(may_go, each))]
    for count in range(1, MOST_VICTIMS + 1):
        for choice in combinations(candidates, count):
            victims = [pod for each in choice for pod in each]
            staying = [pod for pod in running if pod not in victims]
            allowed = _within_budgets(victims, cluster) and _borrow(choice, unit[0], staying, tree)
            # A released pod that has no node yet could take the room first.
            if allowed and all(pod.node for pod in staying) and tree.fits(unit, staying):
                return victims
    return ()


def _within_budgets(victims: list[Pod], cluster: Cluster) -> bool:
    guarded = [pod.team for pod in victims if pod.guarded and pod.node]
    return all(guarded.count(team) <= cluster.disruptions_allowed(team) for team in guarded)


def _borrow(choice: Sequence[list[Pod]], claimant: Pod, staying: list[Pod], tree: Tree) -> bool:
    """Whether each one's queues are above what they deserve, even if it is the last to go."""
    return all(
        tree.use(name, staying) + gpus(victim) > tree.deserved(name)
        for victim in choice
        for name in tree.parting(claimant, victim[0])[2]
    )


def check_not_in_turn(steady: Sequence[Eviction]) -> None:
    """Of evictions between which nothing else has changed."""
    pairs = {(each.claimant.team, each.victims[0].team) for each in steady}
    for one, other in sorted(pairs):
        assert (other, one) not in pairs, f"{one} and {other} evict each other in turn: {steady}"


def check_claimants_run(steady: Sequence[Eviction], cluster: Cluster, evictions: Evictions) -> None:
    """A claimant is not pinned to the node that was cleared, so the scheduler may give it away."""
    for each in steady:
        if claimant := cluster.pods.get(each.claimant.number):
            assert not claimant.gated, f"evicted in vain, as its claimant stays gated: {each}"
            if not claimant.node:
                bound = (pod for pod in cluster.pods.values() if pod.node)
                taken = any(pod.started >= each.at for pod in bound)
                assert taken, f"evicted in vain, as its claimant gets no node: {each}"
                evictions.excused["another released pod took the claimant's node"] += 1


def check_gangs_went_whole(log: Sequence[Eviction], cluster: Cluster, evictions: Evictions) -> None:
    """Once a claimant is released or deleted, nobody takes up its interrupted evictions again."""
    for each in log:
        if each.numbers & evictions.done.keys() and each.numbers & cluster.pods.keys():
            assert each.interrupted, f"a gang was evicted in part: {each}"
            evictions.excused["a gang in part, after an interruption"] += 1
