"""`gpugate demo`, run as a user runs it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from gpugate.demo import shipped, tools
from tests.e2e.leftovers import MARK, marked
from tests.e2e.wait import eventually

DEMO = [sys.executable, "-m", "gpugate", "demo"]


class Run:
    """A demo with its own temporary folder, and a user's kubeconfig that nothing could parse."""

    def __init__(self, folder, args):
        self.folder, self.temporary, self._output = folder, folder / "tmp", folder / "output"
        self.temporary.mkdir()
        (folder / "users-kubeconfig").write_text("{ not a kubeconfig")
        env = {
            MARK: str(folder),
            "TMPDIR": str(self.temporary),
            "KUBECONFIG": str(folder / "users-kubeconfig"),
        }
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*DEMO, *args],
                env=os.environ | env,
                cwd=folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def output(self):
        return self._output.read_text()

    def programs(self):
        return marked(str(self.folder))

    def wait_for(self, condition):
        while not condition():  # The test's own timeout bounds this.
            assert self.process.poll() is None, self.output()
            time.sleep(0.05)

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def assert_ends_cleanly(self, status):
        assert self.process.wait(240) == status, self.output()
        assert "Traceback" not in self.output()
        assert self.programs() == {}
        assert list(self.temporary.iterdir()) == []


@contextmanager
def demo(folder, *args):
    run = Run(folder, args)
    try:
        yield run
    finally:
        run.process.kill()
        run.process.wait()


def test_it_shows_each_outcome_and_ends_by_itself(tmp_path):
    with demo(tmp_path) as run:
        run.assert_ends_cleanly(0)
    shown = " ".join(run.output().split())
    for outcome in (
        "decimal.yaml 0.5 of a GPU -> nvidia.com/mig-3g.20gb: 1 bound to a100-mig",
        "INFEASIBLE no_node_fits:",
        "INFEASIBLE exceeds_cap:",
        "queue_full:",
        "running: 0 1 2 waiting: 3 4 5 6",
        "2 GPUs free running: none waiting: 0 1 2",
        "spill.yaml 10Gi, none left -> nvidia.com/gpu: 3 bound to rtx3090-sliced",
        'nodes_full: gang "indexed-job" needs 4 places',
        "plain.yaml ends running: 0 1 2 3 waiting: none",
        "borrow.yaml, 8 pods running: 8 in example-vision, 0 in example-speech",
        "take-back.yaml, 6 pods running: 4 in example-vision, 4 in example-speech",
        "evicted for pod example-speech/take-back-",
        "claim.yaml, 3 thirds of an L4 running: 3 in example-interns",
    ):
        assert outcome in shown
    assert "example-pool" in shown.split("$ gpugate queues")[1]
    assert "\x1b" not in shown


def test_ctrl_c_while_it_starts_leaves_nothing(tmp_path):
    with demo(tmp_path) as run:
        run.wait_for(lambda: any("kube-apiserver" in line for line in run.programs().values()))
        run.ctrl_c()
        run.assert_ends_cleanly(130)


def test_kill_9_leaves_nothing(tmp_path):
    with demo(tmp_path) as run:
        run.wait_for(lambda: any("gpugate webhook" in line for line in run.programs().values()))
        run.process.kill()
        eventually(lambda: not run.programs())
        run.assert_ends_cleanly(-signal.SIGKILL)


def test_keep_hands_over_a_ready_cluster_until_ctrl_c(tmp_path):
    kubeconfig = tmp_path / "new folder" / "kubeconfig"

    def kubectl(*args):
        program = tools.fetch(*tools.CONTROL_PLANE) / "kubectl"
        flags = f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path / 'cache'}"
        return subprocess.run([program, *flags, *args], capture_output=True, text=True, check=False)

    with demo(tmp_path, "--keep", "--dir", "new folder") as run:
        run.wait_for(kubeconfig.exists)
        assert f"export KUBECONFIG='{kubeconfig}'" in run.output()
        assert kubeconfig.stat().st_mode & 0o777 == 0o600
        assert "no_node_fits" in kubectl("apply", "-f", shipped.EXAMPLES / "never-fits.yaml").stderr
        assert kubectl("apply", "-f", shipped.EXAMPLES / "kai.yaml").stdout == "pod/kai created\n"
        where = "get", "pod", "kai", "-o", "jsonpath={.status.phase} {.spec.nodeName}"
        eventually(lambda: kubectl(*where).stdout == "Running t4-sliced")
        assert kubectl("delete", "pod", "kai", "--timeout=60s").returncode == 0

        second = subprocess.run(
            [*DEMO, "--keep", "--dir", kubeconfig.parent], capture_output=True, check=False
        )
        assert (second.returncode, kubeconfig.exists()) == (1, True)
        assert b"Another demo is using" in second.stderr

        run.ctrl_c()
        run.assert_ends_cleanly(0)
    assert not kubeconfig.exists()


MISUSES = {
    "--dir alone": (["--dir", "."], 2, "--dir needs --keep"),
    "--dir is a file": (["--keep", "--dir", "kubeconfig"], 2, "is a file"),
    "--dir is under a file": (["--keep", "--dir", "kubeconfig/sub"], 1, "Not a directory"),
    "someone's kubeconfig is there": (["--keep", "--dir", "."], 1, "is not a demo's"),
}


@pytest.mark.parametrize(("args", "status", "message"), MISUSES.values(), ids=MISUSES.keys())
def test_a_wrong_folder_is_named_and_left_alone(tmp_path, args, status, message):
    (tmp_path / "kubeconfig").write_text("clusters: [production]")
    with demo(tmp_path, *args) as run:
        run.assert_ends_cleanly(status)
    assert message in run.output()
    assert (tmp_path / "kubeconfig").read_text() == "clusters: [production]"
