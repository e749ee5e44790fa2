"""All configured plugins applied to one pod: which nodes are out, and how the rest rank."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from webhook.extender.placement import facts, formulas
from webhook.extender.placement.facts import Amounts, Footprint, Load, NodeUsage, Request
from webhook.extender.placement.formulas import Row
from webhook.extender.placement.settings import FIT, Placement
from webhook.policy.model.flavor import Flavor

TOP = 10
# The gap below the top lets the best node win against the scheduler's own small preferences.
RUNNER_UP = 8


class Objection(NamedTuple):
    reason: str
    # Whether evicting pods could help.
    resolvable: bool = True


class Scorer:
    """`loads` holds the nodes' metrics, and `now` is the Unix time that they age by."""

    def __init__(
        self, settings: Placement, request: Request, loads: Mapping[str, Load], now: float
    ) -> None:
        self.settings, self.request = settings, request
        self._loads, self._oldest = loads, now - formulas.STALE_SECONDS
        self._draws = formulas.gpu_draws(request.request.gpus) if settings.device_share else []
        self._by_flavor = cache(self._prepare)  # Thousands of nodes have a few flavors.

    def _prepare(self, flavor: Flavor) -> tuple[Amounts, list[Row]]:
        request, own, fit = self.request.request, self.request.strategies, self.settings.fit
        asked = facts.taken(flavor, request.gpus, request.requests)
        return asked, formulas.rows(fit.strategies if own is None else own, asked) if fit else []

    def asked(self, flavor: Flavor) -> Amounts:
        return self._by_flavor(flavor)[0]

    def load(self, name: str) -> Load | None:
        load = self._loads.get(name)
        return load if load and load.at >= self._oldest else None

    @property
    def filters(self) -> bool:
        """Whether any node could be objected to."""
        settings = self.settings
        grouped = settings.node_group and self.request.groups
        return bool(settings.proportions or grouped or (settings.usage and self._loads))

    def objection(self, name: str, room: NodeUsage) -> Objection | None:
        settings, groups = self.settings, self.request.groups
        bound_by_groups = settings.node_group and self.request.enforced
        if bound_by_groups and groups and room.flavor.group not in groups.allowed:
            return Objection("nodegroup: the node is in no group that the queue may use", False)
        load = self.load(name)
        if settings.usage and load and (reason := formulas.overloaded(settings.usage, load)):
            return Objection(reason, False)
        if settings.proportions and (
            reason := formulas.proportional(settings.proportions, self.asked(room.flavor), room)
        ):
            return Objection(reason)
        return None

    def terms(
        self, rooms: Mapping[str, NodeUsage], unmeasured: Mapping[str, Sequence[Footprint]]
    ) -> dict[str, dict[str, float]]:
        """Plugin -> node -> score."""
        settings, prepared, each = self.settings, self._by_flavor, rooms.items()
        terms: dict[str, dict[str, float]] = {}
        if fit := settings.fit:
            terms[FIT] = {
                name: formulas.strategy_fit(fit.weight, prepared(room.flavor)[1], room)
                for name, room in each
            }
        if scarce := settings.scarce:
            terms["sra"] = {
                name: formulas.scarce(scarce, prepared(room.flavor)[0], room) for name, room in each
            }
        if share := settings.device_share:
            draws = self._draws if self._shares(rooms.values()) else []
            terms["deviceshare"] = {
                name: formulas.device_share(share, draws, prepared(room.flavor)[0], room)
                for name, room in each
            }
        if usage := settings.usage:
            terms["usage"] = {
                name: formulas.usage(usage, load, unmeasured.get(name, ()), room)
                if (load := self.load(name))
                else 0
                for name, room in each
            }
        if node_group := settings.node_group:
            groups = self.request.groups
            terms["nodegroup"] = {
                name: formulas.node_group(node_group, groups, room.flavor.group) if groups else 0
                for name, room in each
            }
        return terms

    def _shares(self, rooms: Iterable[NodeUsage]) -> bool:
        """Whether the pod could get part of a card on any of the nodes.

        All are then scored alike, or a plain `nvidia.com/gpu` would be drawn to sliced cards.
        """
        if self.request.request.gpus.shares:
            return True
        return any(
            (offer := flavor.offer(name)) and not offer.whole
            for flavor in {room.flavor for room in rooms}
            for name, _ in self._draws
        )

    def packs(self, rooms: Mapping[str, NodeUsage]) -> bool:
        """Whether a term favours nodes that are fuller."""
        share, fit = self.settings.device_share, self.settings.fit
        if share and share.binpack and self._shares(rooms.values()):
            return True
        flavors = {room.flavor for room in rooms.values()} if fit and fit.weight else ()
        return any(
            strategy.most for flavor in flavors for *_, strategy in self._by_flavor(flavor)[1]
        )


def totals(names: Iterable[str], terms: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    summed = dict.fromkeys(names, 0.0)
    for scores in terms.values():
        for name, score in scores.items():
            summed[name] += score
    return summed


def ranks(scores: Mapping[str, float], *, packing: bool) -> dict[str, int]:
    """Scores as the whole numbers from 0 to 10 that kube-scheduler takes.

    Only the best get 10, however small their lead: one replica of 64 must still count. The
    scheduler breaks ties at random, which would open a new node for each pod of a burst, so
    when packing the first by name is the only best.
    """
    if not scores:
        return {}
    low, high = min(scores.values()), max(scores.values())
    best = [name for name, score in scores.items() if score >= high - 1e-9]
    scale = RUNNER_UP / (high - low) if len(best) < len(scores) else 0
    ranked = {name: int((score - low) * scale + 1e-9) for name, score in scores.items()}
    ranked.update(dict.fromkeys(best, RUNNER_UP if packing else TOP))
    ranked[min(best)] = TOP
    return ranked
