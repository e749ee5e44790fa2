"""All configured plugins applied to one pod: which nodes are out, and how the rest rank."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.extender.placement import facts, formulas
from webhook.extender.placement.facts import Amounts, Footprint, Load, Request, Room
from webhook.extender.placement.formulas import Row
from webhook.extender.placement.settings import FIT, Placement
from webhook.policy.model.flavor import Kind
from webhook.policy.model.value import Memo

TOP = 10
# The gap below the top lets the best node win against the scheduler's own small preferences.
RUNNER_UP = 8


class Objection(NamedTuple):
    reason: str
    # Whether evicting pods could help.
    resolvable: bool = True


class Judge:
    """`loads` holds the nodes' metrics, and `now` is the Unix time that they age by."""

    def __init__(
        self, settings: Placement, request: Request, loads: Mapping[str, Load], now: float
    ) -> None:
        self.settings, self.request = settings, request
        self._loads, self._oldest = loads, now - formulas.STALE_SECONDS
        self._draws = formulas.gpu_draws(request.ask.demand) if settings.device_share else []
        self._by_kind = Memo(self._prepare)

    def _prepare(self, kind: Kind) -> tuple[Amounts, list[Row]]:
        ask, own, fit = self.request.ask, self.request.strategies, self.settings.fit
        asked = facts.taken(kind, ask.demand, ask.host)
        return asked, formulas.rows(fit.strategies if own is None else own, asked) if fit else []

    def asked(self, kind: Kind) -> Amounts:
        return self._by_kind[kind][0]

    def load(self, name: str) -> Load | None:
        load = self._loads.get(name)
        return load if load and load.at >= self._oldest else None

    @property
    def filters(self) -> bool:
        """Whether any node could be objected to."""
        settings = self.settings
        grouped = settings.node_group and self.request.groups
        return bool(settings.proportions or grouped or (settings.usage and self._loads))

    def objection(self, name: str, room: Room) -> Objection | None:
        settings, groups = self.settings, self.request.groups
        bound_by_groups = settings.node_group and self.request.enforced
        if bound_by_groups and groups and room.kind.group not in groups.allowed:
            return Objection("nodegroup: the node is in no group that the queue may use", False)
        load = self.load(name)
        if settings.usage and load and (reason := formulas.overloaded(settings.usage, load)):
            return Objection(reason, False)
        if settings.proportions and (
            reason := formulas.proportional(settings.proportions, self.asked(room.kind), room)
        ):
            return Objection(reason)
        return None

    def terms(
        self, rooms: Mapping[str, Room], unmeasured: Mapping[str, Sequence[Footprint]]
    ) -> dict[str, dict[str, float]]:
        """Plugin -> node -> score."""
        settings, prepared, each = self.settings, self._by_kind, rooms.items()
        terms: dict[str, dict[str, float]] = {}
        if fit := settings.fit:
            terms[FIT] = {
                name: formulas.strategy_fit(fit.weight, prepared[room.kind][1], room)
                for name, room in each
            }
        if scarce := settings.scarce:
            terms["sra"] = {
                name: formulas.scarce(scarce, prepared[room.kind][0], room) for name, room in each
            }
        if share := settings.device_share:
            draws = self._draws if self._shares(rooms.values()) else []
            terms["deviceshare"] = {
                name: formulas.device_share(share, draws, prepared[room.kind][0], room)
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
                name: formulas.node_group(node_group, groups, room.kind.group) if groups else 0
                for name, room in each
            }
        return terms

    def _shares(self, rooms: Iterable[Room]) -> bool:
        """Whether the pod could get part of a card on any of the nodes.

        All are then scored alike, or a plain `nvidia.com/gpu` would be drawn to sliced cards.
        """
        if self.request.ask.demand.shares:
            return True
        return any(
            (offer := kind.offer(name)) and not offer.whole
            for kind in {room.kind for room in rooms}
            for name, _ in self._draws
        )

    def packs(self, rooms: Mapping[str, Room]) -> bool:
        """Whether a term favours nodes that are fuller."""
        share, fit = self.settings.device_share, self.settings.fit
        if share and share.binpack and self._shares(rooms.values()):
            return True
        kinds = {room.kind for room in rooms.values()} if fit and fit.weight else ()
        return any(strategy.most for kind in kinds for *_, strategy in self._by_kind[kind][1])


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
