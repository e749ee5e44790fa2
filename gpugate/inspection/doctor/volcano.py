"""Does Volcano's scheduler have the plugins for what gpugate leaves to it?"""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

import yaml

from gpugate.inspection.doctor.findings import Finding, Installation, Json, fail, ok, skipped, warn
from webhook.errors import InputError
from webhook.kube.listing import list_objects
from webhook.policy import query
from webhook.policy.messages.wording import some
from webhook.policy.model import keys, schema
from webhook.policy.model.config import Mode
from webhook.policy.model.objects import ApiObject

# The first release whose nodegroup plugin reads limits. Earlier ones ignore the annotation.
LIMITS_SINCE = (1, 16)
_EXAMPLE = "as in gpugate's manifests/scheduler/volcano.yaml"
_OUR_CAPS = f"{keys.MAX_GPUS} and {keys.MAX_ACCELERATORS} hold under any scheduler"


class Plugin(ApiObject, frozen=True):
    name: str = ""
    enable_predicate: bool | None = None
    arguments: dict[str, Any] | None = None


class _Tier(ApiObject, frozen=True):
    plugins: tuple[Plugin, ...] = ()


class _Conf(ApiObject, frozen=True):
    tiers: tuple[_Tier, ...] = ()


class Scheduler(NamedTuple):
    # None if the image's tag does not tell.
    release: tuple[int, int] | None
    # The plugins that filter nodes, by name.
    plugins: dict[str, Plugin]


async def check(installation: Installation) -> AsyncIterator[Finding]:
    state = installation.view.state
    limited = query.queues_with_volcano_group_limits(state)
    vgpus = state.config.mode is Mode.VOLCANO_VGPU
    if not (limited or vgpus):
        yield ok("no node-group limit or vGPU is left to Volcano's scheduler")
        return
    try:
        scheduler = await _read_scheduler(installation)
    except InputError as error:
        needed = ["nodegroup"] * bool(limited) + ["deviceshare"] * vgpus
        yield skipped(str(error), f"See that it has {' and '.join(needed)}, {_EXAMPLE}.")
        return
    found = list(faults(scheduler, limited, vgpus=vgpus))
    for finding in found or [ok("Volcano's scheduler has the plugins for what is left to it")]:
        yield finding


def faults(scheduler: Scheduler, limited: list[str], *, vgpus: bool) -> Iterator[Finding]:
    """`limited` names the queues with node-group limits."""
    unheld = f"nobody holds the node-group limits of {some(limited)} for Volcano's pods"
    if limited and scheduler.release and scheduler.release < LIMITS_SINCE:
        yield warn(
            f"{unheld}: Volcano {_dotted(scheduler.release)} does not read them",
            f"They need Volcano {_dotted(LIMITS_SINCE)} with its nodegroup plugin; {_OUR_CAPS}.",
        )
    elif limited and "nodegroup" not in scheduler.plugins:
        yield warn(
            f"{unheld}: Volcano's nodegroup plugin is off",
            f"Turn it on, {_EXAMPLE}; it keeps a Queue without spec.affinity off grouped nodes.",
        )
    arguments = scheduler.plugins.get("deviceshare", Plugin()).arguments or {}
    if vgpus and str(arguments.get("deviceshare.VGPUEnable")).lower() != "true":
        yield fail(
            "mode is VolcanoVgpu, but Volcano's scheduler hands out no vGPUs",
            f"Give it the plugin deviceshare with deviceshare.VGPUEnable: true, {_EXAMPLE}.",
        )


def _dotted(release: tuple[int, int]) -> str:
    return "{}.{}".format(*release)


async def _read_scheduler(installation: Installation) -> Scheduler:
    """Found by the label that Volcano's chart and manifests give it, in any namespace."""
    labelled = {"labelSelector": "app=volcano-scheduler"}
    async for each in list_objects(installation.api, "/apis/apps/v1/deployments", Json, labelled):
        pod = each["spec"]["template"]["spec"]
        container = pod["containers"][0]
        if keys.VOLCANO_SCHEDULER not in (_flag(container, "scheduler-name") or ["volcano"]):
            continue
        plugins = {}
        # Without the flag it runs Volcano's default plugins, which include neither of ours.
        for path in _flag(container, "scheduler-conf")[-1:]:
            text, where = await _mounted(installation, each["metadata"]["namespace"], pod, path)
            plugins = read_plugins(text, where)
        return Scheduler(release_of(container["image"]), plugins)
    raise InputError("cannot find Volcano's scheduler: no Deployment has app=volcano-scheduler")


def _flag(container: Json, name: str) -> list[str]:
    line = " ".join([*container.get("command", []), *container.get("args", [])])
    return re.findall(rf"--{name}[= ](\S+)", line)


async def _mounted(
    installation: Installation, namespace: str, pod: Json, path: str
) -> tuple[str, str]:
    """The text of a file that a pod mounts from a ConfigMap, and that ConfigMap's name."""
    key = path.rpartition("/")[2]
    for name in (v["configMap"].get("name") for v in pod.get("volumes", []) if "configMap" in v):
        found = await installation.get(f"/api/v1/namespaces/{namespace}/configmaps/{name}")
        if found and key in found.get("data", {}):
            return found["data"][key], f"ConfigMap {namespace}/{name}"
    raise InputError(f"Volcano's scheduler reads {path}, which none of its ConfigMaps holds")


def release_of(image: str) -> tuple[int, int] | None:
    tag = re.search(r":v?([0-9]{1,4})\.([0-9]{1,4})[^/]*$", image)
    return (int(tag[1]), int(tag[2])) if tag else None


def read_plugins(text: str, where: str) -> dict[str, Plugin]:
    """The plugins of a volcano-scheduler.conf that filter nodes."""
    try:
        conf: _Conf = schema.convert(yaml.safe_load(text) or {}, _Conf)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {where}: {' '.join(str(error).split())}") from None
    plugins = (plugin for tier in conf.tiers for plugin in tier.plugins)
    return {plugin.name: plugin for plugin in plugins if plugin.enable_predicate is not False}
