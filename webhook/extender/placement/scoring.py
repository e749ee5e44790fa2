"""All configured plugins applied to one pod: which nodes are out, and how the rest rank."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from webhook.extender.placement import facts, formulas
from webhook.extender.placement.facts import Amounts, Footprint, IncomingPod, Load, NodeUsage
from webhook.extender.placement.formulas import ScoredResource
from webhook.extender.placement.settings import FIT, Placement
from webhook.policy.model.flavor import Flavor

TOP = 10
# The gap below the top lets the best node win against the scheduler's own small preferences.
RUNNER_UP = 8


class Filtered(NamedTuple):
    """Why a node is ruled out."""

    reason: str
    # Whether evicting pods could help.
    resolvable: bool = True


class Scorer:
    """`loads` holds the nodes' metrics, and `now` is the Unix time that they age by."""

    def __init__(
        self, settings: Placement, pod: IncomingPod, loads: Mapping[str, Load], now: float
    ) -> None:
        self.settings, self.pod = settings, pod
        self._loads, self._oldest = loads, now - formulas.STALE_SECONDS
        self._cards = formulas.cards_asked(pod.request.gpus) if settings.device_share else []
        self._by_flavor = cache(self._prepare)  # Thousands of nodes have a few flavors.

    def _prepare(self, flavor: Flavor) -> tuple[Amounts, list[ScoredResource]]:
        request, own, fit = self.pod.request, self.pod.strategies, self.settings.fit
        asked = facts.held_on(flavor, request.gpus, request.requests)
        if fit is None:
            return asked, []
        return asked, formulas.scored_resources(fit.strategies if own is None else own, asked)

    def asked(self, flavor: Flavor) -> Amounts:
        return self._by_flavor(flavor)[0]

    def load(self, name: str) -> Load | None:
        load = self._loads.get(name)
        return load if load and load.at >= self._oldest else None

    @property
    def filters(self) -> bool:
        """Whether any node could be filtered out."""
        settings = self.settings
        grouped = settings.node_group and self.pod.groups
        return bool(settings.proportions or grouped or (settings.usage and self._loads))

    def filtered(self, name: str, node: NodeUsage) -> Filtered | None:
        settings, groups = self.settings, self.pod.groups
        bound_by_groups = settings.node_group and self.pod.enforced
        if bound_by_groups and groups and node.flavor.group not in groups.allowed:
            return Filtered("nodegroup: the node is in no group that the queue may use", False)
        load = self.load(name)
        if settings.usage and load and (reason := formulas.overloaded(settings.usage, load)):
            return Filtered(reason, False)
        if settings.proportions and (
            reason := formulas.proportional(settings.proportions, self.asked(node.flavor), node)
        ):
            return Filtered(reason)
        return None

    def terms(
        self, nodes: Mapping[str, NodeUsage], unmeasured: Mapping[str, Sequence[Footprint]]
    ) -> dict[str, dict[str, float]]:
        """Plugin -> node -> score."""
        settings, prepared, each = self.settings, self._by_flavor, nodes.items()
        terms: dict[str, dict[str, float]] = {}
        if fit := settings.fit:
            terms[FIT] = {
                name: formulas.strategy_fit(fit.weight, prepared(node.flavor)[1], node)
                for name, node in each
            }
        if scarce := settings.scarce:
            terms["sra"] = {
                name: formulas.scarce(scarce, prepared(node.flavor)[0], node) for name, node in each
            }
        if share := settings.device_share:
            cards = self._cards if self._shares(nodes.values()) else []
            terms["deviceshare"] = {
                name: formulas.device_share(share, cards, prepared(node.flavor)[0], node)
                for name, node in each
            }
        if usage := settings.usage:
            terms["usage"] = {
                name: formulas.usage(usage, load, unmeasured.get(name, ()), node)
                if (load := self.load(name))
                else 0
                for name, node in each
            }
        if node_group := settings.node_group:
            groups = self.pod.groups
            terms["nodegroup"] = {
                name: formulas.node_group(node_group, groups, node.flavor.group) if groups else 0
                for name, node in each
            }
        return terms

    def _shares(self, nodes: Iterable[NodeUsage]) -> bool:
        """Whether the pod could get part of a card on any of the nodes.

        All are then scored alike, or a plain `nvidia.com/gpu` would be drawn to sliced cards.
        """
        if self.pod.request.gpus.shares:
            return True
        return any(
            (offer := flavor.offer(name)) and not offer.whole
            for flavor in {node.flavor for node in nodes}
            for name, _ in self._cards
        )

    def packs(self, nodes: Mapping[str, NodeUsage]) -> bool:
        """Whether a term favours nodes that are fuller."""
        share, fit = self.settings.device_share, self.settings.fit
        if share and share.binpack and self._shares(nodes.values()):
            return True
        flavors = {node.flavor for node in nodes.values()} if fit and fit.weight else ()
        return any(
            strategy.most for flavor in flavors for *_, strategy in self._by_flavor(flavor)[1]
        )


def totals(names: Iterable[str], terms: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    return {name: sum((scores[name] for scores in terms.values()), 0.0) for name in names}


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
