"""The claimants that a plan has found room for, and the victims that none of them needs."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from webhook.policy.cycle.turns import Landing
from webhook.policy.nodes.shapes import Shape
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.reclaim.trial import Trial, members_by_domain, occupy
from webhook.policy.reclaim.victims import Victim
from webhook.policy.state import State


class Served:
    """Make it before its victims are taken. It can then be put on the trial, and taken off."""

    def __init__(
        self, state: State, trial: Trial, batch: Sequence[PodInfo], landing: Landing
    ) -> None:
        self._trial, self._cluster = trial, batch[0].account.cluster
        self._caps, self._needs = state.holding(batch[0]), landing.usage
        self.full_caps = trial.usage.short_of(self._caps, self._needs)
        self._pods = [_landed(pod, landing) for pod in batch]
        self._domains = members_by_domain(state, batch, landing)
        self._placed: list[tuple[int, Shape]] = []
        self.at_first: tuple[bool, ...] = ()

    def admit(self) -> tuple[bool, bool]:
        """Whether its caps had room for it, and whether the nodes had."""
        trial, cluster = self._trial, self._cluster
        in_caps = not trial.usage.short_of(self._caps, self._needs)
        for pod in self._pods:
            trial.usage.charge(pod)
        members = next((each for each in self._domains if trial.has_room(cluster, each)), None)
        self._placed = occupy(trial.free(cluster), members or {})
        self.at_first = self.at_first or (in_caps, members is not None)
        return in_caps, members is not None

    def withdraw(self) -> None:
        for pod in self._pods:
            self._trial.usage.charge(pod, -1)
        for slot, shape in self._placed:
            self._trial.free(self._cluster).add(slot, shape.demand, 1)


def _landed(pod: PodInfo, landing: Landing) -> PodInfo:
    there = tuple(each for each in pod.feasible.assignments if each.flavor in landing.flavors)
    feasible = replace(pod.feasible, assignments=there) if there else pod.feasible
    return replace(
        pod, feasible=feasible, charge=pod.account.charge(pod.request.requests, feasible)
    )


def spare(trial: Trial, served: Sequence[Served], victims: Iterable[Victim]) -> list[Victim]:
    """Put back, in this order, each victim without which every claimant fares as well."""

    def admit_again() -> list[bool]:
        for each in served:
            each.withdraw()
        return [had_room for each in served for had_room in each.admit()]

    full, spared = {cap for each in served for cap in each.full_caps}, []
    # As they were first admitted: placed anew, one claimant may take another's node.
    before = [had_room for each in served for had_room in each.at_first]
    for victim in victims:
        # Most victims leave nothing over, which is quick to tell.
        if any(victim.amount(c) > trial.usage.available(c) for c in full if victim.path.meets(c)):
            continue
        trial.put_back(victim)
        if all(now or not then for then, now in zip(before, admit_again(), strict=True)):
            spared.append(victim)
        else:
            trial.take(victim)
    return spared
