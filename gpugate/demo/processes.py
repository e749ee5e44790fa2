"""Child processes that cannot outlive their parent, however it ends.

They share a process group led by a shell that reads a pipe from the parent. The kernel closes that
pipe even after `kill -9`; the shell then kills its group, and a second one removes the folder.
"""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from webhook.errors import InputError

# A group that loses its parent while a member is stopped is sent SIGHUP.
_KEEPER = "trap '' HUP; read -r _; kill -KILL 0"
_JANITOR = 'read -r _; sleep 1; rm -rf "$1"'
# Below the ports that the kernel gives to outgoing connections, which could take ours meanwhile.
_PORTS = range(15000, 32000)
_MOST_RESERVED = 100
_reserved: list[socket.socket] = []


class DemoError(InputError):
    """A part of the local cluster failed. The message names it and quotes its log."""


class Closing:
    """Calls `close` at the end of a `with` block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def free_port() -> int:
    """A TCP port for a program that is yet to start.

    We hold the UDP port of the same number, so that no other demo or test chooses it meanwhile.
    """
    while True:
        address = "127.0.0.1", random.SystemRandom().choice(_PORTS)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            reservation.close()
            continue
        _reserved.append(reservation)
        if len(_reserved) > _MOST_RESERVED:
            _reserved.pop(0).close()
        return address[1]


class Process:
    """One program, with its output in a file. It can be started again after it has ended."""

    def __init__(self, name: str, argv: list[str], env: dict[str, str], log: Path, group: int):
        self.name, self.argv, self.env, self.log_file, self._group = name, argv, env, log, group
        self.start()

    def start(self) -> None:
        with self.log_file.open("ab") as log:
            self._popen = subprocess.Popen(
                self.argv,
                env=self.env,
                cwd=self.log_file.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._group,
            )

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait(self, timeout: float | None = None) -> int:
        return self._popen.wait(timeout)

    def send(self, number: signal.Signals) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        self._popen.kill()
        self._popen.wait()

    def terminate(self, timeout: float = 60) -> int:
        """Send SIGTERM, wait, and return the exit status."""
        self._popen.terminate()
        return self.wait(timeout)

    def failure(self, what: str) -> DemoError:
        tail = "\n".join(line[:400] for line in self.log().splitlines()[-15:])
        return DemoError(f"{self.name} {what}. Its log ends:\n{tail}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Poll `ready`, and give up as soon as the program ends."""
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.running:
                raise self.failure(f"ended with status {self.wait()}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:.0f} s")
            time.sleep(0.05)


class Processes(Closing):
    """A temporary folder and the programs that run in it. Both go when it closes."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gpugate-"))
        self.started: list[Process] = []
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "sh", self.folder],
            stdin=self._keeper.stdout,
            process_group=0,
        )

    def start(
        self, name: str, argv: Sequence[object], env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a program. Settings meant for the user's own cluster do not reach it."""
        foreign = ("KUBE", "ETCD_", "GFD_", "POD_NAMESPACE", "NODE_NAME")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
        for key in "NO_PROXY", "no_proxy":
            inherited[key] = ",".join(filter(None, [os.environ.get(key), "127.0.0.1,localhost"]))
        process = Process(
            name,
            [str(word) for word in argv],
            {**inherited, "KUBECONFIG": os.devnull, "TMPDIR": str(self.folder), **(env or {})},
            self.folder / f"{name}.log",
            self._keeper.pid,
        )
        self.started.append(process)
        return process

    def close(self) -> None:
        for process in reversed(self.started):
            process.kill()
        if not self._keeper.returncode:
            self._keeper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._janitor.poll() is None:
            os.killpg(self._janitor.pid, signal.SIGKILL)
            self._janitor.wait()
