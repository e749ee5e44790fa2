"""The loop: read the config, ask NVML, publish, wait. A failed pass changes no label."""

import contextlib
import logging
import queue
import signal
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from labeler import keys, sysfs
from labeler.api import Api
from labeler.errors import ConfigError, DriverError, LabelerError
from labeler.follow import FollowedConfig
from labeler.hardware import Gpus
from labeler.health import Health
from labeler.labels import Report, describe
from labeler.outputs import Output
from labeler.outputs.file import FeaturesFile, StandardOutput
from labeler.outputs.node import NodeOutput
from labeler.outputs.nodefeature import NodeFeatureOutput
from labeler.probe import Probe
from labeler.settings import FEATURES_FILE

log = logging.getLogger("labeler")

_FILE_POLL_SECONDS = 1
_NODE_POLL_SECONDS = 10
_LONGEST_RETRY_SECONDS = 30
_API_ALLOWANCE_SECONDS = 300  # more than every request of a pass needs to time out


class _Stopped(BaseException):
    """Raised by a signal, so that not even a hung pass delays the exit."""


class Daemon:
    def __init__(self, given: Mapping[str, Any]) -> None:
        """`given` holds the fields of `Settings` that flags or the environment set."""
        self._config = FollowedConfig(given, self._config_choice)
        self._health = Health()
        self._probe = Probe()
        self._outputs: dict[tuple[str, str | None], Output] = {}
        self._hangups: queue.SimpleQueue[int] = queue.SimpleQueue()  # safe in a signal handler
        self._started = int(time.time())
        self._driver_missing_since: float | None = None
        self._said: tuple[str, ...] = ()

    def run(self) -> None:
        """Label until a signal ends it. Raises `LabelerError` for what retrying cannot mend."""
        with contextlib.suppress(_Stopped):
            signal.signal(signal.SIGHUP, lambda number, _: self._hangups.put(number))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
                signal.signal(number, _stop)
            settings = self._config.settings
            if settings.metrics_port is not None:
                from labeler import endpoints

                endpoints.serve(self._health, settings.metrics_host, settings.metrics_port)
            self._loop()

    def _loop(self) -> None:
        retry = 1
        while True:
            self._beat()
            try:
                self._pass()
            except LabelerError as error:
                self._health.failures += 1
                self._health.not_ready = str(error)
                if self._is_fatal(error):
                    raise
                log.error("the pass failed, and the labels stay as they are: %s", error)
                self._wait(min(retry, self._config.settings.sleep_interval))
                retry = min(2 * retry, _LONGEST_RETRY_SECONDS)
                continue
            if self._once:
                return
            retry = 1
            self._wait(self._config.settings.sleep_interval)

    def _pass(self) -> None:
        began = time.monotonic()
        self._config.refresh(ask_node=True)
        settings, output = self._config.settings, self._output()
        if settings.remove_labels:
            output.publish(Report())
            return

        gpus, excuse = self._read_gpus()
        host = sysfs.read_host(settings.sysfs_root, settings.machine_type_file, gpus.cards)
        stamp = int(time.time()) if settings.timestamp == "relabel" else self._started
        report = describe(
            gpus,
            host,
            settings.mig_strategy,
            self._config.sharing,
            None if settings.no_timestamp else stamp,
        )
        problems = (*report.problems, *filter(None, [excuse, self._config.error]))
        outcome = output.publish(replace(report, problems=problems))

        self._say(*problems, *filter(None, [outcome.rival]))
        if outcome.wrote and not self._once:
            log.info("published the labels of %d GPUs", len(gpus.cards))
        health = self._health
        health.gpus, health.lost_gpus = len(gpus.cards), len(gpus.lost)
        health.problems, health.rival = len(self._said), outcome.rival is not None
        health.config_ok = self._config.error is None
        health.last_success, health.pass_seconds = time.time(), time.monotonic() - began
        health.writes += outcome.wrote
        health.passes += 1
        health.not_ready = None

    def _read_gpus(self) -> tuple[Gpus, str | None]:
        """The GPUs; or none, and why, where a node without a driver is tolerated."""
        settings = self._config.settings
        missing_since, self._driver_missing_since = self._driver_missing_since, None
        try:
            with_slices = settings.mig_strategy != "none"
            return self._probe.read(settings.nvml_timeout, with_slices=with_slices), None
        except DriverError as error:
            self._driver_missing_since = missing_since or time.monotonic()
            if settings.fail_on_init_error or not self._driver_is_overdue:
                raise
            return Gpus(), f"labelled as a node without GPUs: {error}"

    def _wait(self, seconds: float) -> None:
        """Sleep, unless SIGHUP or a change of config asks for a pass sooner."""
        now = time.monotonic()
        deadline, node_due = now + seconds, now + _NODE_POLL_SECONDS
        while (now := time.monotonic()) < deadline:
            self._beat()
            with contextlib.suppress(queue.Empty):
                self._hangups.get(timeout=min(deadline - now, _FILE_POLL_SECONDS))
                self._started = int(time.time())
                return
            if ask_node := now >= node_due:
                node_due = now + _NODE_POLL_SECONDS
            # If the Node cannot be read, the next pass says so.
            with contextlib.suppress(LabelerError):
                if self._config.loaded and self._config.refresh(ask_node=ask_node):
                    return

    def _output(self) -> Output:
        settings = self._config.settings
        key = (settings.output, settings.output_file)
        if key not in self._outputs:
            self._outputs[key] = self._new_output()
        return self._outputs[key]

    def _new_output(self) -> Output:
        settings = self._config.settings
        if settings.output == "file":
            if settings.output_file in ("", "-"):
                return StandardOutput()
            return FeaturesFile(Path(settings.output_file or FEATURES_FILE))
        if settings.output_file:
            log.warning("the output is %s, so the output file is not written", settings.output)
        node = settings.node_name or ""
        if settings.output == "node":
            return NodeOutput(self._api, node)
        return NodeFeatureOutput(self._api, node, settings.namespace, settings.pod_name)

    @cached_property
    def _api(self) -> Api:
        settings = self._config.settings
        return Api(settings.kubeconfig, settings.context, self._hold_off)

    def _hold_off(self, seconds: float) -> None:
        """Sleep within a pass because the API server asks for it, which is not being stuck."""
        self._health.overdue_at += seconds
        time.sleep(seconds)

    def _config_choice(self) -> str | None:
        labels = self._api.node_metadata(self._config.settings.node_name or "").get("labels") or {}
        return labels.get(keys.CONFIG_CHOICE)

    @property
    def _once(self) -> bool:
        return self._config.settings.oneshot or self._config.settings.remove_labels

    @property
    def _driver_is_overdue(self) -> bool:
        missing_for = time.monotonic() - (self._driver_missing_since or time.monotonic())
        return self._once or missing_for >= self._config.settings.init_timeout

    def _is_fatal(self, error: LabelerError) -> bool:
        if isinstance(error, DriverError):
            return self._driver_is_overdue and self._config.settings.fail_on_init_error
        return self._once or (isinstance(error, ConfigError) and not self._health.passes)

    def _say(self, *problems: str) -> None:
        """Log each problem when it begins, not on every pass."""
        for problem in problems:
            if problem not in self._said:
                log.warning("%s", problem)
        self._said = problems

    def _beat(self) -> None:
        allowance = 2 * self._config.settings.nvml_timeout + _API_ALLOWANCE_SECONDS
        self._health.overdue_at = time.monotonic() + allowance


def _stop(number: int, frame: object) -> None:
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        signal.signal(other, signal.SIG_IGN)
    raise _Stopped
