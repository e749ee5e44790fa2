"""A simulated machine, and the ways to run the labeler on it."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families

from gpugate.demo import machines
from gpugate.demo.machines import Card, Machine, Slice
from gpugate.demo.processes import free_port
from labeler import config, sysfs
from labeler.labels import Report, describe
from labeler.probe import Probe
from tests.e2e.wait import eventually

GPUGATE = (sys.executable, "-m", "gpugate")
NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, UNKNOWN_ERROR = 4, 9, 15, 999

T4 = Card("Tesla T4", 15360, (7, 5))
L4 = Card("NVIDIA L4", 23034, (8, 9))
A100 = Card("NVIDIA A100-SXM4-40GB", 40960, (8, 0), mig=False)
SMALL = Slice("1g.5gb", 0, 4864, 14, 1, 1)
HALF = Slice("3g.20gb", 2, 19968, 42, 3, 3, (3, 2, 0, 0, 0))


def machine(*cards: Card, **fields) -> Machine:
    return Machine(cards, **fields)


def short(labels) -> dict[str, str]:
    """The `nvidia.com/` labels, without that prefix."""
    prefix = "nvidia.com/"
    return {key.removeprefix(prefix): v for key, v in labels.items() if key.startswith(prefix)}


def parsed(text: str) -> dict[str, str]:
    return short(dict(line.split("=", 1) for line in text.splitlines()))


class Running:
    """A labeler that keeps running."""

    def __init__(self, process: subprocess.Popen, port: int, log: Path) -> None:
        self.process, self.port, self._log = process, port, log

    def get(self, path: str) -> tuple[int, str]:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self.get("/metrics")[1])
        values = {sample.name: sample.value for family in families for sample in family.samples}
        return values[f"gpugate_labeler_{name}"]

    def wait_passes(self, count: int = 1, counter: str = "passes_total") -> None:
        (before,) = eventually(lambda: [self.metric(counter)], outage=True)
        eventually(lambda: self.metric(counter) >= before + count)

    def wait_ready(self) -> None:
        eventually(lambda: self.get("/readyz")[0] == 200, outage=True)

    def log(self) -> str:
        return self._log.read_text()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(30)


class Rig:
    def __init__(self, folder: Path, library: Path) -> None:
        self.folder, self._library = folder, library
        self.features = folder / "features.d" / "gfd"
        self.features.parent.mkdir()
        self.config_file = folder / "device-plugin.json"
        self.stack = ExitStack()
        self.set(machine(T4))

    def set(self, simulated: Machine) -> None:
        self.arguments, env = machines.prepare(simulated, self.folder, self._library)
        # Nothing is inherited that could point at a cluster, or set a flag.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | env

    def report(self, simulated: Machine | None = None, plugin: dict | None = None) -> Report:
        """One pass, through the real pynvml, without the command line around it."""
        if simulated:
            self.set(simulated)
        content = json.dumps(plugin).encode() if plugin else self.config_file.read_bytes()
        found = config.parse(content, "config")
        strategy = found.flags.get("mig_strategy", "none")
        with mock.patch.dict(os.environ, self.env):
            gpus = Probe().read(30, with_slices=strategy != "none")
        host = sysfs.read_host(self.folder / "sys", None, gpus.cards)
        return describe(gpus, host, strategy, found.sharing, None)

    def run(self, *arguments: object, **env: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*GPUGATE, "labeler", *self.arguments, *map(str, arguments)],
            env=self.env | env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
        )

    def start(self, *arguments: object, program=GPUGATE, **env: str) -> Running:
        """Run passes in quick succession; into `features`, unless the arguments say otherwise."""
        port = free_port()
        log = self.folder / f"log-{port}"
        argv = [*program, "labeler", *self.arguments, "--sleep-interval=50ms"]
        argv += ["--metrics-host=127.0.0.1", f"--metrics-port={port}"]
        if not any(str(argument).startswith("--output-to") for argument in arguments):
            argv += ["--use-node-feature-api=false", f"--output-file={self.features}"]
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [*argv, *map(str, arguments)], env=self.env | env, stderr=stderr
            )
        running = Running(process, port, log)
        self.stack.callback(running.stop)
        return running

    def published(self) -> dict[str, str]:
        return parsed(self.features.read_text())
