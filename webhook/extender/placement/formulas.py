"""Each plugin's score or filter for one node. Scores are on Volcano's scale, and add up."""

from collections.abc import Iterable, Sequence

from webhook.extender.placement import settings
from webhook.extender.placement.facts import Amounts, Footprint, Load, NodeUsage
from webhook.policy.model import keys, quantity
from webhook.policy.model.requests import GpuRequest
from webhook.policy.quota.settings import Groups

# Older metrics filter nothing and score 0.
STALE_SECONDS = 300

# A requested resource, its amount, and how it is scored.
ScoredResource = tuple[str, int, settings.Strategy]


def scored_resources(
    strategies: Sequence[settings.Strategy], asked: Amounts
) -> list[ScoredResource]:
    """The resources that are both requested and configured. An exact name wins over a prefix."""
    found = []
    for name, amount in asked.items():
        matching = [each for each in strategies if each.pattern == name] or [
            each
            for each in strategies
            if each.pattern.endswith("*") and name.startswith(each.pattern[:-1])
        ]
        if matching:
            found.append((name, amount, max(matching, key=lambda each: len(each.pattern))))
    return found


def strategy_fit(weight: float, scored: Iterable[ScoredResource], node: NodeUsage) -> float:
    total = weights = 0.0
    for name, amount, strategy in scored:
        weights += strategy.weight
        if has := node.allocatable.get(name):
            wanted = node.used.get(name, 0) + amount
            if wanted > has:
                return 0
            total += strategy.weight * (wanted if strategy.most else has - wanted) / has
    return 100 * weight * total / weights if weights else 0


def scarce(plugin: settings.Scarce, asked: Amounts, node: NodeUsage) -> float:
    has = node.allocatable.get
    if not all(map(has, asked)):
        return 0
    lacking = sum(weight for name, weight in plugin.resources if not has(name))
    return 100 * plugin.weight * lacking / sum(weight for _, weight in plugin.resources)


def proportional(
    proportions: Sequence[settings.Proportion], asked: Amounts, node: NodeUsage
) -> str | None:
    """Why the pod would leave too little for the node's idle GPUs."""
    if any(each.resource in asked for each in proportions):
        return None
    for each in proportions:
        idle = node.idle(each.resource)
        if idle <= 0:
            continue
        for name, kept in ("cpu", idle * each.cpu // 1000), ("memory", idle * each.memory):
            if name in node.allocatable and node.idle(name) - asked.get(name, 0) < kept:
                amount = f"{kept / 10**12:g}G" if name == "memory" else f"{kept / 1000:g}"
                units = quantity.show_resource(each.resource, idle)
                return f"proportional: {name} {amount} is kept for {units} idle {each.resource}"
    return None


def cards_asked(gpus: GpuRequest) -> list[tuple[str, int]]:
    """Each NVIDIA resource that the pod asks for, and the number of cards that it takes it from."""
    wanted = {name: 1 for name, _ in gpus.units() if keys.vendor_of(name) == "nvidia"}
    if gpus.shares:
        wanted[keys.GPU] = sum(share.devices for share in gpus.shares)
    return list(wanted.items())


def device_share(
    plugin: settings.DeviceShare, wanted: Iterable[tuple[str, int]], asked: Amounts, node: NodeUsage
) -> float:
    """No API says which card a pod is on, so each card counts as full as the node's average."""
    total = 0.0
    for name, cards in wanted:
        has, used = node.allocatable.get(name, 0), node.used.get(name, 0)
        if used + asked[name] > has:
            return 0
        total += cards * 100 * (used + asked[name] if plugin.binpack else has - used) / has
    return total * plugin.weight


def overloaded(plugin: settings.Usage, load: Load) -> str | None:
    if plugin.thresholds:
        cpu, memory = plugin.thresholds
        # Rounded, since 0.55 * 100 is above 55 in floating point.
        if round(load.cpu * 100, 6) > cpu:
            return f"usage: average CPU use is above {cpu:g}%"
        if round(load.memory * 100, 6) > memory:
            return f"usage: average memory use is above {memory:g}%"
    return None


def usage(
    plugin: settings.Usage, load: Load, unmeasured: Iterable[Footprint], node: NodeUsage
) -> float:
    wc, wm, estimator = plugin.cpu_weight, plugin.memory_weight, plugin.estimator
    if not wc + wm:
        return 0
    cpu, memory = load.cpu, load.memory
    for footprint in unmeasured:
        risky = (wc * cpu + wm * memory) / (wc + wm) >= estimator.risk_threshold
        more_cpu, more_memory = estimate(estimator, footprint, risky=risky)
        cpu += more_cpu / (node.allocatable.get("cpu") or float("inf"))
        memory += more_memory / (node.allocatable.get("memory") or float("inf"))
    free = wc * (1 - min(cpu, 1)) + wm * (1 - min(memory, 1))
    return 100 * plugin.weight * free / (wc + wm)


def estimate(estimator: settings.Estimator, footprint: Footprint, *, risky: bool) -> list[float]:
    """The CPU and memory that a pod is taken to use until the metrics show it."""
    risk = estimator.risk_factor if risky else 1
    if not any(footprint.requests + footprint.limits):
        return [amount * risk for amount in estimator.best_effort]
    guesses = []
    for request, limit in zip(footprint.requests, footprint.limits, strict=True):
        most = max(request, limit)
        guess = estimator.request_ratio * request + estimator.burst_ratio * (most - request)
        guesses.append(min(guess * risk, most))
    return guesses


def node_group(plugin: settings.NodeGroup, groups: Groups, group: str | None) -> float:
    if group in groups.avoided:
        return -1
    score = 100.0 if group in groups.required else 0.0
    if group in groups.preferred:
        count = len(groups.preferred)
        score += 50 * (count - groups.preferred.index(group)) / count if plugin.ordered else 50
    return score
