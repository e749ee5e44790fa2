"""`gpugate webhook` as a process, on a snapshot: its start, its log and its end."""

import json
import socket
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from gpugate.demo.cluster import GPUGATE
from gpugate.demo.pki import Authority
from gpugate.demo.processes import Processes, free_port
from tests.e2e import build
from tests.e2e.direct import Direct
from tests.e2e.nonsense import review
from tests.e2e.wait import eventually

SNAPSHOT = "--cluster=cluster.json"
TLS = "--tls-cert=tls.crt", "--tls-key=tls.key"


@pytest.fixture
def processes():
    with Processes() as made:
        Authority(made.folder).issue(made.folder / "tls", "webhook")
        (made.folder / "cluster.json").write_text(json.dumps(build.node("t4", "t4-sliced")))
        (made.folder / "bad.yaml").write_text("mode: hami\n")
        yield made


def argv(port, metrics_port, *flags):
    ports = f"--port={port}", f"--metrics-port={metrics_port}"
    return [*GPUGATE, "webhook", "--host=127.0.0.1", *ports, *flags]


def readyz(port):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/readyz") as response:
            return response.read()
    except HTTPError as error:
        return error.read()


@contextmanager
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


STARTS = {
    "a certificate without its key": ([SNAPSHOT, TLS[0]], "go together"),
    "a snapshot without a certificate": ([SNAPSHOT], "give --tls-cert and --tls-key"),
    "a key that is none": ([SNAPSHOT, TLS[0], "--tls-key=bad.yaml"], "bad.yaml"),
    "a bad configuration": ([SNAPSHOT, *TLS, "--config=bad.yaml"], "bad.yaml: mode: 'hami'"),
    "a bad snapshot": (["--cluster=bad.yaml", *TLS], "bad.yaml:1: not a Kubernetes object"),
    "an empty snapshot": ([SNAPSHOT, "--cluster=/dev/null", *TLS], "holds no object"),
    "a port in use": ([SNAPSHOT, *TLS], "Address already in use"),
}


@pytest.mark.parametrize(("flags", "cause"), STARTS.values(), ids=STARTS)
def test_a_start_that_fails_names_the_cause(processes, flags, cause):
    with taken_port() as port:
        command = argv(port, free_port(), *flags)
        done = subprocess.run(
            command, cwd=processes.folder, capture_output=True, text=True, check=False, timeout=120
        )
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert "Traceback" not in done.stderr


def test_it_decides_logs_and_ends_cleanly(processes):
    port, metrics_port = free_port(), free_port()
    process = processes.start(
        "webhook", argv(port, metrics_port, SNAPSHOT, *TLS, "--drain-seconds=0")
    )
    eventually(lambda: readyz(metrics_port) == b"ok\n", outage=True)
    secret = build.container(limits={build.GPU: 99}, env=[{"name": "KEY", "value": "hunter2"}])
    body = review(build.pod("team", "train", containers=[secret]), uid="7")
    with Direct(port) as direct:
        status, answer = direct.post("/validate", body)
    response = json.loads(answer)["response"]
    assert (status, response["uid"], response["allowed"]) == (200, "7", False)

    assert process.terminate() == 0
    assert "hunter2" not in process.log()
    entries = [json.loads(line) for line in process.log().splitlines()]
    decisions = [(e["namespace"], e["reason"]) for e in entries if e["message"] == "decision"]
    assert decisions == [("team", "no_node_fits")]
    assert entries[-1]["message"] == "draining"
