"""The `placement:` section as typed values, under Volcano's plugin names and argument keys."""

import re
from collections.abc import Iterator, Mapping

from webhook.extender.placement.arguments import Arguments, unknown
from webhook.policy.model import config, quantity
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.value import Value

FIT = "resource-strategy-fit"
MOST, LEAST = "MostAllocated", "LeastAllocated"
PLUGINS = (FIT, "deviceshare", "usage", "nodegroup")

# These tell Volcano how to hand out cards, which is not our job.
_ALLOCATION_KEYS = (
    "VGPUEnable",
    "GPUSharingEnable",
    "GPUNumberEnable",
    "NodeLockEnable",
    "KnownGeometriesCMName",
    "KnownGeometriesCMNamespace",
)


class Strategy(Value, frozen=True):
    # A resource, or a prefix and `*`.
    pattern: str
    most: bool = False
    weight: float = 1


class StrategyFit(Value, frozen=True):
    weight: float = 10
    strategies: tuple[Strategy, ...] = (Strategy("cpu"), Strategy("memory"))


class Scarce(Value, frozen=True):
    weight: float
    resources: tuple[tuple[str, float], ...]


class Proportion(Value, frozen=True):
    """What stays free for each idle unit of a resource: millicores, and bytes."""

    resource: str
    cpu: int = 1000
    memory: int = 10**9


class DeviceShare(Value, frozen=True):
    weight: float
    binpack: bool = True


class Estimator(Value, frozen=True):
    request_ratio: float = 0.7
    burst_ratio: float = 0
    risk_factor: float = 1.2
    risk_threshold: float = 0.6
    # Thousandths of a core and of a byte, as all amounts are.
    best_effort: tuple[int, int] = (250, 200 * quantity.MIB * 1000)


class Source(Value, frozen=True):
    # Prometheus; without one, metrics-server's API.
    address: str = ""
    interval: float = 30
    verify: bool = True


class Usage(Value, frozen=True):
    weight: float = 5
    cpu_weight: float = 1
    memory_weight: float = 1
    # Percentages of CPU and memory; None filters nothing.
    thresholds: tuple[float, float] | None = (80, 80)
    estimator: Estimator = Estimator()
    source: Source = Source()


class NodeGroup(Value, frozen=True):
    ordered: bool = False


class Placement(Value, frozen=True):
    fit: StrategyFit | None = None
    scarce: Scarce | None = None
    proportions: tuple[Proportion, ...] = ()
    device_share: DeviceShare | None = None
    usage: Usage | None = None
    node_group: NodeGroup | None = None
    # What is written, but by Volcano's defaults does nothing.
    idle: tuple[str, ...] = ()


def read(written: Mapping[str, object]) -> Placement:
    """Raises ValueError, which names the key."""
    for name in written:
        if name in ("sra", "proportional"):
            raise ValueError(f"placement: {name} is no plugin of its own: write it under {FIT}")
        if name not in (*PLUGINS, "metrics"):
            raise unknown("placement", "plugin", name, PLUGINS)
    given = {name: Arguments(f"placement.{name}", value) for name, value in written.items()}
    fit, share, usage, group = (given.get(name) for name in PLUGINS)
    if "metrics" in given and not usage:
        raise ValueError("placement: metrics is read only by the plugin usage, which is missing")
    idle: list[str] = []
    placement = Placement(
        _fit(fit) if fit else None,
        _scarce(fit, idle) if fit else None,
        _proportions(fit, idle) if fit else (),
        _device_share(share, idle) if share else None,
        _usage(usage, given.get("metrics")) if usage else None,
        _node_group(group) if group else None,
        tuple(idle),
    )
    for arguments in given.values():
        arguments.close()
    return placement


def _fit(given: Arguments) -> StrategyFit:
    weight = given.number("resourceStrategyFitWeight", 10)
    return StrategyFit(weight, tuple(_strategies(given)) or StrategyFit().strategies)


def _strategies(given: Arguments) -> Iterator[Strategy]:
    names = []
    for rest in given.under("resources"):
        name, _, last = rest.rpartition(".")
        if last in ("type", "weight"):
            names.append(name)
        elif (value := given.take(f"resources.{rest}")) is None:
            names.append(rest)
        else:
            raise given.error(f"resources.{rest}", "a resource's keys type and weight", value)
    for name in dict.fromkeys(names):
        given.resource("resources", name, wildcards=True)
        most = given.choice(f"resources.{name}.type", LEAST, MOST) == MOST
        yield Strategy(name, most, given.number(f"resources.{name}.weight", 1, least=1))
    yield from map(Strategy, given.resources("resources", wildcards=True))


def _scarce(given: Arguments, idle: list[str]) -> Scarce | None:
    names = given.resources("sra.resources")
    weights = tuple((name, given.number(f"sra.resourceWeight.{name}", 1)) for name in names)
    enabled, weight = given.flag("sra.enable"), given.number("sra.weight", 0)
    _only_listed(given, "sra", "resourceWeight")
    if enabled and weight and any(each for _, each in weights):
        return Scarce(weight, weights)
    if names or enabled:
        idle.append("sra is off: it needs enable: true, resources and a weight above 0")
    return None


def _proportions(given: Arguments, idle: list[str]) -> tuple[Proportion, ...]:
    key = "proportional.resourceProportion"
    found = tuple(
        Proportion(
            name,
            round(given.number(f"{key}.{name}.cpu", 1) * 1000),
            round(given.number(f"{key}.{name}.memory", 1) * 10**9),
        )
        for name in given.resources("proportional.resources")
    )
    enabled = given.flag("proportional.enable")
    _only_listed(given, "proportional", "resourceProportion")
    if enabled != bool(found):
        idle.append("proportional is off: it needs enable: true and resources")
    return found if enabled else ()


def _only_listed(given: Arguments, section: str, key: str) -> None:
    for rest in given.under(f"{section}.{key}"):
        suffix = ", then .cpu or .memory" if section == "proportional" else ""
        raise given.error(f"{section}.{key}", f"one of {section}.resources{suffix}", rest)
    if (value := given.take(f"{section}.{key}")) is not None:
        raise given.error(f"{section}.{key}", "keys with values", value)


def _device_share(given: Arguments, idle: list[str]) -> DeviceShare | None:
    policy = given.choice("deviceshare.SchedulePolicy", "binpack", "spread")
    weight = given.number("deviceshare.ScheduleWeight", 0)
    given.ignore(*(f"deviceshare.{key}" for key in _ALLOCATION_KEYS))
    if not weight:
        idle.append("deviceshare is off: it needs a deviceshare.ScheduleWeight above 0")
    return DeviceShare(weight, policy == "binpack") if weight else None


def _usage(given: Arguments, metrics: Arguments | None) -> Usage:
    limits = given.number("thresholds.cpu", 80, 0, 100), given.number("thresholds.mem", 80, 0, 100)
    if metrics and given.under("metrics"):
        raise ValueError("placement: metrics is given twice, beside usage and under it")
    estimator = Estimator(
        given.number("estimator.request_ratio", 0.7, 0, 1),
        given.number("estimator.burst_ratio", 0, 0, 1),
        given.number("estimator.risk_factor", 1.2, 1),
        given.number("estimator.risk_threshold", 0.6, 0, 1),
        (_amount(given, "estimator.be_cpu", "250m"), _amount(given, "estimator.be_mem", "200Mi")),
    )
    return Usage(
        given.number("usage.weight", 5),
        given.number("cpu.weight", 1),
        given.number("memory.weight", 1),
        limits if given.flag("enablePredicate", True) else None,
        estimator,
        _source(metrics, "") if metrics else _source(given, "metrics."),
    )


def _amount(given: Arguments, key: str, default: str) -> int:
    text = given.text(key, default)
    try:
        amount = quantity.milli(text)
    except BadValue:
        amount = -1
    if amount < 0:
        raise given.error(key, f"a quantity such as {default}", text)
    return amount


def _source(given: Arguments, prefix: str) -> Source:
    address = given.text(f"{prefix}address", "")
    flavors = ("prometheus",) if address else ("metrics_server", "metrics-server", "prometheus")
    prometheus = given.choice(f"{prefix}type", *flavors) == "prometheus"
    if prometheus and not re.fullmatch(r"https?://(?![:/])(?:(?![?#])[!-~])+", address):
        raise given.error(f"{prefix}address", "a URL such as http://prometheus:9090", address)
    text = given.text(f"{prefix}interval", "30s")
    try:
        interval = config.seconds(text)
    except BadValue:
        interval = 0
    if not 0.1 <= interval < 300:
        raise given.error(f"{prefix}interval", "a duration from 100ms to under 5m", text)
    return Source(address.rstrip("/"), interval, not given.flag(f"{prefix}tls.insecureSkipVerify"))


def _node_group(given: Arguments) -> NodeGroup:
    # Affinity is always inherited here, and `nodeGroupIsolation` stands for `strict`.
    given.flag("strict")
    given.flag("enableHierarchy")
    return NodeGroup(given.flag("enablePreferredOrder"))
