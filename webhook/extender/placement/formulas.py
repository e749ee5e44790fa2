"""Each plugin's score or filter for one node. Scores are on Volcano's scale, and add up."""

from collections.abc import Iterable, Sequence

from webhook.extender.placement.facts import Amounts, Footprint, Load, NodeUsage
from webhook.extender.placement.settings import (
    DeviceShare,
    Estimator,
    NodeGroup,
    Proportion,
    Scarce,
    Strategy,
    Usage,
)
from webhook.policy.model import keys, quantity
from webhook.policy.model.requests import GpuRequest
from webhook.policy.quota.settings import Groups

# Older metrics filter nothing and score 0.
STALE_SECONDS = 300

# A requested resource, its amount, and how it is scored.
Row = tuple[str, int, Strategy]


def rows(strategies: Sequence[Strategy], asked: Amounts) -> list[Row]:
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


def strategy_fit(weight: float, scored: Iterable[Row], room: NodeUsage) -> float:
    total = weights = 0.0
    for name, amount, strategy in scored:
        weights += strategy.weight
        if has := room.allocatable.get(name):
            wanted = room.used.get(name, 0) + amount
            if wanted > has:
                return 0
            total += strategy.weight * (wanted if strategy.most else has - wanted) / has
    return 100 * weight * total / weights if weights else 0


def scarce(settings: Scarce, asked: Amounts, room: NodeUsage) -> float:
    has = room.allocatable.get
    if not all(map(has, asked)):
        return 0
    lacking = weights = 0.0
    for name, weight in settings.resources:
        weights += weight
        lacking += 0 if has(name) else weight
    return 100 * settings.weight * lacking / weights


def proportional(proportions: Sequence[Proportion], asked: Amounts, room: NodeUsage) -> str | None:
    """Why the pod would leave too little for the node's idle GPUs."""
    for each in proportions:
        if each.resource in asked:
            return None
    for each in proportions:
        idle = room.idle(each.resource)
        if idle <= 0:
            continue
        for name, kept in ("cpu", idle * each.cpu // 1000), ("memory", idle * each.memory):
            if name in room.allocatable and room.idle(name) - asked.get(name, 0) < kept:
                amount = f"{kept / 10**12:g}G" if name == "memory" else f"{kept / 1000:g}"
                units = quantity.show_resource(each.resource, idle)
                return f"proportional: {name} {amount} is kept for {units} idle {each.resource}"
    return None


def gpu_draws(gpus: GpuRequest) -> list[tuple[str, int]]:
    """Each of NVIDIA's resources that the pod draws on, and from how many cards."""
    draws = {name: 1 for name, _ in gpus.units() if keys.vendor_of(name) == "nvidia"}
    if gpus.shares:
        draws[keys.GPU] = sum(share.devices for share in gpus.shares)
    return list(draws.items())


def device_share(
    settings: DeviceShare, draws: Iterable[tuple[str, int]], asked: Amounts, room: NodeUsage
) -> float:
    """No API says which card a pod is on, so each card counts as full as the node's average."""
    total = 0.0
    for name, cards in draws:
        has, used = room.allocatable.get(name, 0), room.used.get(name, 0)
        if used + asked[name] > has:
            return 0
        total += cards * 100 * (used + asked[name] if settings.binpack else has - used) / has
    return total * settings.weight


def overloaded(settings: Usage, load: Load) -> str | None:
    if settings.thresholds:
        cpu, memory = settings.thresholds
        # Rounded, since 0.55 * 100 is above 55 in floating point.
        if round(load.cpu * 100, 6) > cpu:
            return f"usage: average CPU use is above {cpu:g}%"
        if round(load.memory * 100, 6) > memory:
            return f"usage: average memory use is above {memory:g}%"
    return None


def usage(settings: Usage, load: Load, unmeasured: Iterable[Footprint], room: NodeUsage) -> float:
    wc, wm, estimator = settings.cpu_weight, settings.memory_weight, settings.estimator
    if not wc + wm:
        return 0
    cpu, memory = load.cpu, load.memory
    for footprint in unmeasured:
        risky = (wc * cpu + wm * memory) / (wc + wm) >= estimator.risk_threshold
        more_cpu, more_memory = estimate(estimator, footprint, risky=risky)
        cpu += more_cpu / (room.allocatable.get("cpu") or float("inf"))
        memory += more_memory / (room.allocatable.get("memory") or float("inf"))
    free = wc * (1 - min(cpu, 1)) + wm * (1 - min(memory, 1))
    return 100 * settings.weight * free / (wc + wm)


def estimate(estimator: Estimator, footprint: Footprint, *, risky: bool) -> list[float]:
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


def node_group(settings: NodeGroup, groups: Groups, group: str | None) -> float:
    if group in groups.avoided:
        return -1
    score = 100.0 if group in groups.required else 0.0
    if group in groups.preferred:
        count = len(groups.preferred)
        score += 50 * (count - groups.preferred.index(group)) / count if settings.ordered else 50
    return score
