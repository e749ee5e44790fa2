"""`gpugate labeler`: GFD's flags and variables, and a few of our own."""

import logging
import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click

from common.logs import JsonFormatter
from gpugate.terminal import plain
from labeler.daemon import Daemon
from labeler.errors import LabelerError
from labeler.settings import DISCOVERY_STRATEGIES, FALLBACKS, MIG_STRATEGIES, duration

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class GoFlags(click.Command):
    """Takes each flag with one dash or two, as a Go program does: `-oneshot`, `-o=FILE`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {name.lstrip("-"): flag for flag in self.get_params(ctx) for name in flag.opts}
        rewritten, rest = [], iter(args)
        for argument in rest:
            name, equals, value = argument.partition("=")
            flag = flags.get(name[1:].removeprefix("-")) if name.startswith("-") else None
            if flag:
                name = max(flag.opts, key=len)
            elif re.fullmatch("-[a-z]{2}[-a-z]*", name):
                name = f"-{name}"  # An unknown flag: `-oneshoot` must not pass for `-o neshoot`.
            rewritten.append(name + equals + value)
            if flag and not equals and flag.type is not click.BOOL:
                rewritten += islice(rest, 1)  # its value, whatever that looks like
        return super().parse_args(ctx, rewritten)


def _option(names: str, variables: str, help: str, **more: Any) -> Decorator:
    """An option with no default here, so that the config file can fill in what is not given."""
    envvar = variables.split() or None
    return click.option(*names.split(), envvar=envvar, show_envvar=bool(envvar), help=help, **more)


def _switch(name: str, variables: str, help: str) -> Decorator:
    """A boolean in Go's manner: `--flag` or `--flag=false`."""
    return _option(name, variables, help, type=bool, is_flag=False, flag_value=True)


def _duration(name: str, variables: str, help: str, read: Callable[[str], float]) -> Decorator:
    return _option(name, variables, help, type=read, metavar="DURATION")


def _unused(names: str, variables: str) -> Decorator:
    return _option(names, variables, "Accepted, and not needed.", expose_value=False, hidden=True)


def _timeout(text: str) -> float:
    if not 0 < (seconds := duration(text)) <= 3600:
        raise ValueError(f"{text!r} must be above 0 and at most 1h")
    return seconds


def _fallbacks(text: str) -> tuple[str, ...]:
    chosen = tuple(text.replace(",", " ").split())
    if not set(chosen) <= set(FALLBACKS):
        raise ValueError(f"{text!r} is not a list of {', '.join(FALLBACKS)}")
    return chosen


@click.command("labeler", cls=GoFlags)
@_option(
    "--output-to",
    "GFD_OUTPUT_TO",
    "Where labels go. Without it, --use-node-feature-api and -o choose.",
    type=click.Choice(["node", "file", "nodefeature"]),
)
@_option("--output-file --output -o", "GFD_OUTPUT_FILE", "NFD's features file; - prints.")
@_switch(
    "--use-node-feature-api",
    "GFD_USE_NODE_FEATURE_API USE_NODE_FEATURE_API",
    "Write a NodeFeature (the default), or the file if false.",
)
@_switch("--oneshot", "GFD_ONESHOT", "Label once and exit.")
@_switch("--remove-labels", "", "Take away what the labeler published, and exit.")
@_duration("--sleep-interval", "GFD_SLEEP_INTERVAL", "Between passes (60s), or infinite.", duration)
@_option(
    "--timestamp",
    "GFD_TIMESTAMP",
    "What gfd.timestamp tells: the start (the default) or the last pass.",
    type=click.Choice(["start", "relabel"]),
)
@_switch("--no-timestamp", "GFD_NO_TIMESTAMP", "Leave gfd.timestamp out.")
@_option(
    "--mig-strategy",
    "GFD_MIG_STRATEGY MIG_STRATEGY",
    "The device plugin's MIG strategy (none).",
    type=click.Choice(MIG_STRATEGIES),
)
@_option("--config-file", "GFD_CONFIG_FILE CONFIG_FILE", "The device plugin's config.", type=Path)
@_option(
    "--config-dir",
    "GFD_CONFIG_DIR",
    "The device plugin's mounted ConfigMap. The node's label nvidia.com/device-plugin.config "
    "chooses the file.",
    type=Path,
)
@_option("--default-config", "DEFAULT_CONFIG", "The file for a node without that label.")
@_option(
    "--fallback-strategies",
    "FALLBACK_STRATEGIES",
    "Tried in order when neither names a file (named,single,empty).",
    type=_fallbacks,
    metavar="LIST",
)
@_switch(
    "--fail-on-init-error",
    "GFD_FAIL_ON_INIT_ERROR FAIL_ON_INIT_ERROR",
    "Exit when there is no driver (the default), or label the node as having no GPUs.",
)
@_duration("--init-timeout", "GFD_INIT_TIMEOUT", "How long to wait for a driver (60s).", duration)
@_duration("--nvml-timeout", "GFD_NVML_TIMEOUT", "When a GPU counts as hung (30s).", _timeout)
@_option(
    "--device-discovery-strategy",
    "DEVICE_DISCOVERY_STRATEGY",
    "Only auto and nvml are supported.",
    type=click.Choice(DISCOVERY_STRATEGIES),
)
@_option("--machine-type-file", "GFD_MACHINE_TYPE_FILE", "The source of gpu.machine.")
@_option("--sysfs-root", "", "Where sysfs is mounted (/sys).", type=Path)
@_option(
    "--metrics-port",
    "GFD_METRICS_PORT",
    "Serve /healthz, /readyz and /metrics on this port.",
    type=click.IntRange(1, 65535),
)
@_option("--metrics-host", "", "The address to serve them on (0.0.0.0).")
@_option("--node-name", "NODE_NAME", "This node.")
@_option("--namespace", "NAMESPACE", "Of the NodeFeature (default).")
@_option("--pod-name", "POD_NAME", "This pod, whose DaemonSet then owns the NodeFeature.")
@_option("--kubeconfig", "KUBECONFIG", "Used in place of the pod's service account.")
@_option("--context", "", "The kubeconfig's context.")
@_unused("--kube-api-qps", "KUBE_API_QPS")
@_unused("--kube-api-burst", "KUBE_API_BURST")
@_unused("--driver-root-ctr-path --container-driver-root", "DRIVER_ROOT_CTR_PATH")
def command(**options: Any) -> None:
    """Publish this node's GPU labels, as NVIDIA's GPU Feature Discovery does.

    To see them without a cluster: gpugate labeler --oneshot -o -
    """
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("config_file") == Path():  # an empty value, which to GFD means none
        del given["config_file"]
    if "config_file" in given and "config_dir" in given:
        raise click.UsageError("give --config-file (or CONFIG_FILE) or --config-dir, not both")
    handler = logging.StreamHandler()  # standard error, so that standard output holds labels alone
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("labeler").setLevel(logging.INFO)
    try:
        Daemon(given).run()
    except LabelerError as error:
        raise click.ClickException(plain(str(error))) from error
