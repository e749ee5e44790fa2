import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpugate.demo.processes import DemoError, Processes
from tests.e2e.leftovers import MARK, marked
from tests.e2e.wait import eventually

PARENT = """
import signal, sys
from gpugate.demo.processes import Processes

with Processes() as processes:
    processes.start("stubborn", ["sh", "-c", "trap '' TERM HUP INT; sleep 600 & sleep 601"])
    processes.start("frozen", ["sleep", "602"]).send(signal.SIGSTOP)
    print(processes.folder, flush=True)
    sys.stdin.read()
"""
ENDINGS = {
    "a return": lambda parent: parent.stdin.close(),
    "Ctrl-C": lambda parent: os.killpg(parent.pid, signal.SIGINT),
    "SIGTERM": lambda parent: parent.terminate(),
    "kill -9": lambda parent: parent.kill(),
    "kill -9 of its group": lambda parent: os.killpg(parent.pid, signal.SIGKILL),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS.keys())
def test_nothing_outlives_the_parent(end, tmp_path):
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{PARENT}"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, MARK: str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        folder = Path(parent.stdout.readline().strip())
        sleepers = {"sleep 600 ", "sleep 601 ", "sleep 602 "}
        eventually(lambda: sleepers <= set(marked(str(tmp_path)).values()))
        end(parent)
        parent.wait(60)
    eventually(lambda: not marked(str(tmp_path)))
    assert not folder.exists()


def test_a_program_that_ends_early_is_reported_with_its_log():
    with Processes() as processes:
        program = processes.start("etcd", ["sh", "-c", "echo port taken; exit 3"])
        with pytest.raises(DemoError, match=r"etcd ended with status 3. Its log ends:\nport taken"):
            program.wait_until(lambda: False)


def test_the_users_cluster_settings_are_not_inherited(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "production.yaml")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "production")
    with Processes() as processes:
        program = processes.start("env", ["env"])
        program.wait()
        assert [line for line in program.log().splitlines() if line.startswith("KUBE")] == [
            f"KUBECONFIG={os.devnull}"
        ]


def test_two_programs_are_not_given_one_port_before_either_listens():
    script = """
from gpugate.demo import processes

processes._PORTS = range(15000, 15050)
print(*(processes.free_port() for _ in range(20)), flush=True)
input()
"""
    argv = [sys.executable, "-c", script]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        ports = first.stdout.readline().split()
        ports += subprocess.check_output(argv, input="\n", text=True).split()
        first.communicate("\n")
    assert len(set(ports)) == 40
