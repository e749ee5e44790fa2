"""The promises of docs/shares.md about each eviction, judged by what its sender had been told."""

from collections import Counter
from dataclasses import dataclass

from tests.webhook.release.loop import Timeline
from tests.webhook.release.model import Objects
from tests.webhook.release.shares.model import Cluster, Pod, gpus, have_nodes, tree_of, units

# Longer than a watch of the queues or nodes is late, or than a refusal is remembered.
LATE_SECONDS = 11


@dataclass(frozen=True)
class Knowledge:
    """What a replica had been told, and what it had done without seeing the outcome."""

    identity: str
    told: Objects
    lifting: set[int]
    evicted: set[int]
    # False if what it had been told is not known.
    certain: bool = True

    def is_leaving(self, pod: Pod) -> bool:
        return pod.deleting or pod.number in self.evicted

    def staying(self, *, at_most: bool) -> list[Pod]:
        """A pod whose lift is in flight may run or not."""
        pods = (pod for pod in self.told.pods.values() if not self.is_leaving(pod))
        return [p for p in pods if not p.gated or (at_most and p.number in self.lifting)]

    def unit_of(self, member: Pod) -> list[Pod]:
        """The pod; or the members of its gang that wait as it does, or run as it does."""
        pods = [p for p in self.told.pods.values() if p.gated == member.gated and not p.deleting]
        return next((unit for unit in units(pods) if member in unit), [member])


@dataclass
class Eviction:
    """Of a pod, or of a gang's running members, as the first request for it was sent."""

    victims: list[Pod]
    claimant: Pod
    sender: str
    at: float
    # Some request for it failed, or its sender ended before all were sent.
    interrupted: bool = False

    @property
    def numbers(self) -> set[int]:
        return {pod.number for pod in self.victims}


class Evictions:
    def __init__(self, cluster: Cluster, timeline: Timeline) -> None:
        self._cluster, self._timeline = cluster, timeline
        self.log: list[Eviction] = []
        # The pods that were indeed evicted, and when.
        self.done: dict[int, float] = {}
        # How often a promise was not kept, in each of the races that excuse it.
        self.excused: Counter[str] = Counter()
        self._sent: set[int] = set()
        self._refused: dict[int, float] = {}
        # When a policy last denied the eviction of each pod.
        self.denied: dict[int, float] = {}
        # When the lift of each pod was last refused.
        self.set_aside: dict[int, float] = {}
        # When queues, nodes or budgets last changed.
        self.changed_at = 0.0

    def failed(self, number: int, *, refused: bool) -> None:
        if refused:
            self._refused[number] = self._timeline.now
        for each in self.log:
            each.interrupted |= number in each.numbers

    def interrupt(self, sender: str) -> None:
        """Call this when a replica ends."""
        for each in self.log:
            each.interrupted |= each.sender == sender and not each.numbers <= self._sent

    def arrived(self, pod: Pod) -> None:
        assert pod.number in self._sent, f"evicted in place of an earlier pod of its name: {pod}"
        self.done[pod.number] = self._timeline.now

    def sent(self, number: int, known: Knowledge) -> None:
        self._sent.add(number)
        victim = known.told.pods.get(number)
        if victim is None or victim.deleting:
            return
        if self._follows_its_gang(victim):
            return  # The rest of a gang must follow, whatever has changed.
        claimants = self._claimants(victim, known)
        unit, complaints = known.unit_of(victim), []
        for claimant in claimants:
            eviction = Eviction(unit, claimant, known.identity, self._timeline.now)
            try:
                if known.certain:
                    self._judge(eviction, known)
            except AssertionError as complaint:
                complaints.append(complaint)
            else:
                self.log.append(eviction)
                return
        raise complaints[0]

    def _follows_its_gang(self, victim: Pod) -> bool:
        """Whether an eviction was sent for another member that is on one record with it."""
        recorded = self._cluster.recorded
        members = (p for each in self.log for p in each.victims if p.gang and p.gang == victim.gang)
        sent = {pod.number for pod in members} & self._sent - {victim.number}
        claimants = (claimant for claimant, number in recorded if number == victim.number)
        return any((claimant, number) in recorded for claimant in claimants for number in sent)

    def _claimants(self, victim: Pod, known: Knowledge) -> list[Pod]:
        """Those whose record names it, the latest first. An outdated record can name it too."""
        pods = [pod for pod in known.told.pods.values() if victim.number in (pod.victims or ())]
        if found := sorted((pod for pod in pods if pod.in_line), key=lambda pod: -pod.version):
            return found
        past = [c.object for c in self._cluster.logs["pods"]]
        found = [pod for pod in past if victim.number in (pod.victims or ())][-1:]
        assert found, f"evicted with no record: {victim}"
        assert not known.certain, f"evicted in vain, as its claimant no longer waits: {victim}"
        return found

    def _judge(self, eviction: Eviction, known: Knowledge) -> None:
        self._check_evictable(eviction, known)
        self._check_borrows(eviction, known)
        self._check_once(eviction, known)
        self._check_enough(eviction, known)
        self._check_needed(eviction, known)

    def _check_evictable(self, eviction: Eviction, known: Knowledge) -> None:
        for pod in eviction.victims:
            assert pod.preemptible, f"evicted, though not preemptible: {pod}"
            least = known.told.queues[pod.team].min_runtime
            young = pod.node and eviction.at - pod.started < least
            assert not young, f"evicted before its min-runtime: {pod}"

    def _check_borrows(self, eviction: Eviction, known: Knowledge) -> None:
        """Victims that are chosen together go in any order, so the largest is taken as the last."""
        tree, victim, claimant = tree_of(known.told), eviction.victims[0], eviction.claimant
        assert victim.team != claimant.team, f"evicted for its own queue: {victim}"
        staying = [pod for pod in known.staying(at_most=True) if pod not in eviction.victims]
        since = self._chosen_at(eviction)
        together = [eviction, *(each for each in self.log if each.at >= since)]
        for name in tree.parting(claimant, victim)[2]:
            largest = max(tree.use(name, each.victims) for each in together)
            assert tree.use(name, staying) + largest > tree.deserved(name), (
                f"evicted within what {name} deserves: {victim} for {claimant}"
            )
        may_take = tree.may_take(known.unit_of(claimant), victim, _after_all_claims(known))
        assert may_take, f"evicted for a pod that has no claim: {victim} for {claimant}"

    def _chosen_at(self, eviction: Eviction) -> float:
        """When its claimant's record first named it."""
        number, claimant = eviction.victims[0].number, eviction.claimant.number
        return self._cluster.recorded.get((claimant, number), eviction.at)

    def _check_once(self, eviction: Eviction, known: Knowledge) -> None:
        """Once evictions for a claimant have begun, it gets no further victims."""
        chosen_at, claimant = self._chosen_at(eviction), eviction.claimant
        earlier = [e for e in self.log if e.claimant.number == claimant.number and e.at < chosen_at]
        if not earlier:
            return
        cause = self._cause_of_more(eviction, earlier, known)
        first = [each.victims for each in earlier]
        assert cause, f"evicted twice for {claimant}: {first}, then {eviction.victims}"
        self.excused[f"further victims: {cause}"] += 1

    def _cause_of_more(self, new: Eviction, earlier: list[Eviction], known: Knowledge) -> str:
        """What has happened that can make a claimant's first victims too few. Empty if nothing."""
        cluster, claimant, last = self._cluster, new.claimant.number, earlier[-1]
        own = [victim for pod, victim in cluster.recorded if pod == claimant]
        if self.changed_at > last.at - LATE_SECONDS:
            return "settings or nodes changed"
        if any(self._refused.get(victim, 0) > last.at - LATE_SECONDS for victim in own):
            return "an eviction was refused"
        if self.set_aside.get(claimant, 0) > last.at:
            return "its lift was refused"
        unbound = {pod.number for each in earlier for pod in each.victims if not pod.node}
        if any(pod.node and pod.number in unbound for pod in known.staying(at_most=False)):
            return "a victim got a node while its eviction was in doubt"
        since = {n for n, at in cluster.released_at.items() if at >= earlier[0].at} | known.lifting
        for (other, victim), at in cluster.recorded.items():
            competes = other != claimant and (other in since or at >= earlier[0].at)
            if competes and victim not in self.done:
                return "another claimant took its room, and spared a victim of its own"
        tree = tree_of(known.told)
        passed = (pod for pod in known.told.pods.values() if pod.number in since)
        shared = {name for pod in passed for name in tree.line(pod)} & {*tree.line(new.claimant)}
        if any(tree.queues[name].guaranteed for name in shared & tree.queues.keys()):
            return "another pod used its queue's guarantee"
        return ""

    def _check_enough(self, eviction: Eviction, known: Knowledge) -> None:
        unit = known.unit_of(eviction.claimant)
        enough = tree_of(known.told).fits(unit, _after_all_claims(known))
        assert enough, f"evicted in vain, as it is not enough: {eviction.victims} for {unit}"

    def _check_needed(self, eviction: Eviction, known: Knowledge) -> None:
        """Without this victim, the claimant must lack room beside all others that have a record."""
        unit, running = known.unit_of(eviction.claimant), known.staying(at_most=True)
        others = []
        for pod in known.told.pods.values():
            if pod.in_line and pod.victims is not None and pod not in (*unit, *running, *others):
                others += [each for each in known.unit_of(pod) if each not in running]
        needed = _lacks_room(unit, running + others, known)
        assert needed, f"evicted in vain, as there is room: {eviction.victims} for {unit}"


def _lacks_room(unit: list[Pod], running: list[Pod], known: Knowledge) -> bool:
    """Nobody knows which nodes the unbound pods will take, so they may take from each."""
    tree, unbound = tree_of(known.told), gpus(pod for pod in running if not pod.node)
    free = {node: left - unbound for node, left in tree.free(running).items()}
    return bool(tree.full(unit, running)) or not have_nodes(unit, free)


def _after_all_claims(known: Knowledge) -> list[Pod]:
    """The pods that surely run once all victims on record are gone."""
    waiting = (pod for pod in known.told.pods.values() if pod.in_line)
    recorded = {number for pod in waiting for number in pod.victims or ()}
    return [pod for pod in known.staying(at_most=False) if pod.number not in recorded]
