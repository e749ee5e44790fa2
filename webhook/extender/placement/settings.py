"""The `placement:` section as typed values, under Volcano's plugin names and argument keys."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from webhook.extender.placement.arguments import Arguments, Factor, Percent, Ratio, Weight
from webhook.policy.model import config, quantity, schema
from webhook.policy.model.quantity import BadValue
from webhook.policy.model.value import Value, quote

FIT = "resource-strategy-fit"
MOST, LEAST = "MostAllocated", "LeastAllocated"
PLUGINS = (FIT, "deviceshare", "usage", "nodegroup")

_RESOURCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/+-]*")
_URL = re.compile(r"https?://(?![:/])(?:(?![?#])[!-~])+")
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
            hint = schema.hint(name, PLUGINS, "plugins")
            raise ValueError(f"placement: unknown plugin {quote(name)}. {hint}")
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
    weight = given.take("resourceStrategyFitWeight", Weight, 10)
    return StrategyFit(weight, tuple(_strategies(given)) or StrategyFit().strategies)


def _strategies(given: Arguments) -> Iterator[Strategy]:
    """A resource is given with its type and weight, as a key without them, or in a list."""
    names = (re.sub(r"\.(type|weight)$", "", rest) for rest in given.under("resources"))
    for name in dict.fromkeys(names):
        key = f"resources.{_resource(given, 'resources', name)}"
        if (value := given.take(key, Any, None)) is not None:
            raise given.error(key, "a resource's keys type and weight", value)
        kind = given.take(f"{key}.type", Literal["LeastAllocated", "MostAllocated"], LEAST)
        yield Strategy(name, kind == MOST, given.take(f"{key}.weight", Factor, 1))
    yield from map(Strategy, _resources(given, "resources"))


def _resources(given: Arguments, key: str) -> list[str]:
    """A YAML list, or names apart by commas."""
    listed = given.take(key, str | list[str], "")
    text = listed if isinstance(listed, str) else ",".join(listed)
    names = dict.fromkeys(name.strip() for name in text.split(","))
    return [_resource(given, key, name) for name in names if name]


def _resource(given: Arguments, key: str, name: str) -> str:
    wildcards = key == "resources"
    if not _RESOURCE.fullmatch(name.removesuffix("*") if wildcards else name):
        also = ", or a prefix and one * at its end" if wildcards else ""
        raise given.error(key, f"a resource such as nvidia.com/gpu{also}", name)
    return name


def _scarce(given: Arguments, idle: list[str]) -> Scarce | None:
    names = _resources(given, "sra.resources")
    weights = tuple((name, given.take(f"sra.resourceWeight.{name}", Weight, 1)) for name in names)
    enabled, weight = given.take("sra.enable", bool, False), given.take("sra.weight", Weight, 0)
    _only_listed(given, "sra.resourceWeight", "one of sra.resources")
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
            round(given.take(f"{key}.{name}.cpu", Weight, 1) * 1000),
            round(given.take(f"{key}.{name}.memory", Weight, 1) * 10**9),
        )
        for name in _resources(given, "proportional.resources")
    )
    enabled = given.take("proportional.enable", bool, False)
    _only_listed(given, key, "one of proportional.resources, then .cpu or .memory")
    if enabled != bool(found):
        idle.append("proportional is off: it needs enable: true and resources")
    return found if enabled else ()


def _only_listed(given: Arguments, key: str, expected: str) -> None:
    """Refuse what is left below a key once the settings of the listed resources are taken."""
    if rest := given.under(key):
        raise given.error(key, expected, rest[0])
    given.take(key, dict, None)


def _device_share(given: Arguments, idle: list[str]) -> DeviceShare | None:
    policy = given.take("deviceshare.SchedulePolicy", Literal["binpack", "spread"], "binpack")
    weight = given.take("deviceshare.ScheduleWeight", Weight, 0)
    for key in _ALLOCATION_KEYS:
        given.take(f"deviceshare.{key}", Any, None)
    if not weight:
        idle.append("deviceshare is off: it needs a deviceshare.ScheduleWeight above 0")
    return DeviceShare(weight, policy == "binpack") if weight else None


def _usage(given: Arguments, metrics: Arguments | None) -> Usage:
    limits = given.take("thresholds.cpu", Percent, 80), given.take("thresholds.mem", Percent, 80)
    if metrics and given.under("metrics"):
        raise ValueError("placement: metrics is given twice, beside usage and under it")
    estimator = Estimator(
        given.take("estimator.request_ratio", Ratio, 0.7),
        given.take("estimator.burst_ratio", Ratio, 0),
        given.take("estimator.risk_factor", Factor, 1.2),
        given.take("estimator.risk_threshold", Ratio, 0.6),
        (_amount(given, "estimator.be_cpu", "250m"), _amount(given, "estimator.be_mem", "200Mi")),
    )
    return Usage(
        given.take("usage.weight", Weight, 5),
        given.take("cpu.weight", Weight, 1),
        given.take("memory.weight", Weight, 1),
        limits if given.take("enablePredicate", bool, True) else None,
        estimator,
        _source(metrics, "") if metrics else _source(given, "metrics."),
    )


def _amount(given: Arguments, key: str, default: str) -> int:
    text = str(given.take(key, str | int | float, default))
    with suppress(BadValue):
        if (amount := quantity.milli(text)) >= 0:
            return amount
    raise given.error(key, f"a quantity such as {default}", text)


def _source(given: Arguments, prefix: str) -> Source:
    address = given.take(f"{prefix}address", str, "")
    any_kind = Literal["metrics_server", "metrics-server", "prometheus"]
    kind = given.take(f"{prefix}type", Literal["prometheus"] if address else any_kind, "")
    if (address or kind == "prometheus") and not _URL.fullmatch(address):
        raise given.error(f"{prefix}address", "a URL such as http://prometheus:9090", address)
    verify = not given.take(f"{prefix}tls.insecureSkipVerify", bool, False)
    text = str(given.take(f"{prefix}interval", Any, "30s"))
    with suppress(BadValue):
        if 0.1 <= (interval := config.seconds(text)) < 300:
            return Source(address.rstrip("/"), interval, verify)
    raise given.error(f"{prefix}interval", "a duration from 100ms to under 5m", text)


def _node_group(given: Arguments) -> NodeGroup:
    # Affinity is always inherited here, and `nodeGroupIsolation` stands for `strict`.
    given.take("strict", bool, False)
    given.take("enableHierarchy", bool, False)
    return NodeGroup(given.take("enablePreferredOrder", bool, False))
