"""The device plugin's config file: which one applies to this node, and what it says.

The file is shared with the device plugin, so keys that do not bear on labels are ignored.
"""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from common import pasted
from labeler.errors import ConfigError
from labeler.keys import CONFIG_CHOICE, NVIDIA
from labeler.settings import DISCOVERY_STRATEGIES, MIG_STRATEGIES, Settings, duration

_LARGEST_FILE = 1 << 20  # what a ConfigMap can hold
_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_UUID = r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
_DEVICE = re.compile(rf"[0-9]+(:[0-9]+)?|(GPU|MIG)-{_UUID}|MIG-GPU-{_UUID}/[0-9]+/[0-9]+")


@dataclass(frozen=True)
class Sharing:
    strategy: str = "none"
    renamed: bool = False
    replicas: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Config:
    flags: Mapping[str, Any] = field(default_factory=dict)  # by their names in `Settings`
    sharing: Sharing = field(default_factory=Sharing)


def choose(settings: Settings, label: str | None) -> Path | None:
    """The file for a node with this config label, as NVIDIA's config-manager picks it."""
    folder = settings.config_dir
    if folder is None:
        return settings.config_file
    try:
        # The kubelet keeps a ConfigMap's versions in entries that start with two dots.
        names = sorted(p.name for p in folder.iterdir() if p.is_file() and p.name[:2] != "..")
    except OSError as error:
        raise ConfigError(f"cannot list {folder}: {error.strerror}") from error
    if wanted := label or settings.default_config:
        if wanted in names:
            return folder / wanted
        asker = f"the node's label {CONFIG_CHOICE}" if label else "--default-config"
        raise ConfigError(f"{asker} names {wanted!r}, but {folder} holds {names}")
    for fallback in settings.fallback_strategies:
        if fallback == "named" and "default" in names:
            return folder / "default"
        if fallback == "single" and len(names) == 1:
            return folder / names[0]
        if fallback == "empty":
            return None
    raise ConfigError(
        f"none of {names} in {folder} is chosen: label the node with {CONFIG_CHOICE}, "
        "or set --default-config"
    )


def read(path: Path | None) -> bytes:
    if path is None:
        return b""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > _LARGEST_FILE:
        raise ConfigError(f"{path} is larger than 1 MiB, so it is not a device plugin config")
    return content


def parse(content: bytes, source: str) -> Config:
    try:
        return _config(_document(content))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{source}{line}: {error.problem}"
    except (yaml.YAMLError, ValueError) as error:
        message = f"{source}: {str(error).splitlines()[0]}"
    except RecursionError:
        message = f"{source}: nested too deeply"
    text = content.decode(json.detect_encoding(content), "replace")
    raise ConfigError(pasted.with_hint(message, pasted.hint(text)))


def _document(content: bytes) -> object:
    with contextlib.suppress(ValueError):  # JSON first: PyYAML refuses the tabs that JSON allows
        return json.loads(content)
    documents = [found for found in yaml.safe_load_all(content) if found is not None]
    if len(documents) > 1:
        raise ValueError(f"holds {len(documents)} YAML documents, and a config is one")
    return documents[0] if documents else None


def _config(document: object) -> Config:
    top = _any_case(document, "the config")
    if top.get("kind") == "ConfigMap":
        raise ValueError("is a ConfigMap; give one of the files under its `data`")
    if top.get("version") not in (None, "", "v1"):
        raise ValueError(f"version must be v1, not {_shown(top['version'])}")
    flags = _any_case(top.get("flags"), "flags")
    sections = {"flags": flags, "flags.gfd": _any_case(flags.get("gfd"), "flags.gfd")}
    values = {}
    for name, (section, key, convert) in _FLAGS.items():
        if (value := sections[section].get(key.lower())) is not None:
            values[name] = convert(value, f"{section}.{key}")

    sharing = _any_case(top.get("sharing"), "sharing")
    sliced = _sharing(sharing.get("timeslicing"), "sharing.timeSlicing", "time-slicing")
    mps = _sharing(sharing.get("mps"), "sharing.mps", "mps")
    return Config(values, mps or sliced or Sharing())


def _sharing(value: object, where: str, strategy: str) -> Sharing | None:
    """Refuses what the device plugin refuses, since a node without a plugin shares nothing."""
    if value is None:
        return None
    section = _mapping(value, where)
    resources = section.get("resources")
    if not isinstance(resources, list) or not resources:
        raise ValueError(f"{where}.resources must be a list with at least one entry")
    replicas: dict[str, int] = {}
    for index, item in enumerate(resources):
        replicas.setdefault(*_shared_resource(item, f"{where}.resources[{index}]"))
    for key in "renameByDefault", "failRequestsGreaterThanOne":
        if section.get(key) is not None:
            _boolean(section[key], f"{where}.{key}")
    return Sharing(strategy, bool(section.get("renameByDefault")), replicas)


def _shared_resource(value: object, where: str) -> tuple[str, int]:
    """Its name and replicas. The plugin checks `devices` and `rename`, and then ignores them."""
    entry = _mapping(value, where)
    replicas = _whole_number(count := entry.get("replicas"))
    if replicas is None or replicas < 2:
        raise ValueError(f"{where}.replicas must be an integer above 1, not {_shown(count)}")
    _check_devices(entry.get("devices", "all"), f"{where}.devices")
    if "rename" in entry:
        _resource(entry["rename"], f"{where}.rename")
    return _resource(entry.get("name"), f"{where}.name"), replicas


def _check_devices(value: object, where: str) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            named = isinstance(item, str) and _DEVICE.fullmatch(item)
            if not named and _whole_number(item) is None:
                forms = "an index such as 0 or 0:1, or a GPU's or partition's UUID"
                raise ValueError(f"{where}[{index}] must be {forms}, not {_shown(item)}")
    elif value != "all" and not _whole_number(value):
        raise ValueError(f"{where} must be all, a count above 0 or a list, not {_shown(value)}")


def _whole_number(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if 0 <= value < 2**63 and value == int(value) else None


def _resource(value: object, where: str) -> str:
    name = _string(value, where).removeprefix(NVIDIA)
    if len(NVIDIA + name) > 63 or not _SUBDOMAIN.fullmatch(name):
        raise ValueError(f"{where} must be a resource such as nvidia.com/gpu, not {_shown(value)}")
    return NVIDIA + name


def _mapping(value: object, where: str) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a mapping, not {_shown(value)}")
    found = {str(key): item for key, item in value.items()}
    for key in filter(pasted.has_stray_space, found):
        raise ValueError(f"{where} has a key with a stray space, {_shown(key)}")
    return found


def _any_case(value: object, where: str) -> dict[str, object]:
    """Keys in lower case. The plugin ignores their case, except below `timeSlicing` and `mps`."""
    return {key.lower(): item for key, item in _mapping(value, where).items()}


def _boolean(value: object, where: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{where} must be true or false, not {_shown(value)}")
    return value


def _string(value: object, where: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{where} must be text, not {_shown(value)}")
    return value


def _one_of(*choices: str) -> Callable[[object, str], object]:
    def convert(value: object, where: str) -> object:
        if value not in choices:
            raise ValueError(f"{where} must be one of {', '.join(choices)}, not {_shown(value)}")
        return value

    return convert


def _interval(value: object, where: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if not 1e6 <= value < 2**63:
            raise ValueError(f"{where}: a bare number counts nanoseconds; add a unit, as in 60s")
        return value / 1e9
    text = _string(value, where)
    try:
        return duration(text)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from error


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return "nothing" if value is None else repr(value)[:80]


_FLAGS: dict[str, tuple[str, str, Callable[[object, str], object]]] = {
    "mig_strategy": ("flags", "migStrategy", _one_of(*MIG_STRATEGIES)),
    "fail_on_init_error": ("flags", "failOnInitError", _boolean),
    "use_node_feature_api": ("flags", "useNodeFeatureAPI", _boolean),
    "device_discovery_strategy": (
        "flags",
        "deviceDiscoveryStrategy",
        _one_of(*DISCOVERY_STRATEGIES),
    ),
    "oneshot": ("flags.gfd", "oneshot", _boolean),
    "no_timestamp": ("flags.gfd", "noTimestamp", _boolean),
    "sleep_interval": ("flags.gfd", "sleepInterval", _interval),
    "output_file": ("flags.gfd", "outputFile", _string),
    "machine_type_file": ("flags.gfd", "machineTypeFile", _string),
}
