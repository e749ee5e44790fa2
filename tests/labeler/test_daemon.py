"""The labeler over time, writing NFD's features file."""

import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from gpugate.demo.machines import HANG, T4_SLICED
from tests.e2e.wait import eventually
from tests.labeler.rig import DRIVER_NOT_LOADED, T4, UNKNOWN_ERROR, machine, parsed

NEVER = "--sleep-interval=infinite"


def wait_past(timestamp: str) -> None:
    eventually(lambda: time.time() >= int(timestamp) + 1)


def children(pid: int) -> list[str]:
    def parent(stat: Path) -> str:
        try:
            return stat.read_text().rpartition(")")[2].split()[1]
        except OSError:
            return ""

    return [s.parent.name for s in Path("/proc").glob("[0-9]*/stat") if parent(s) == str(pid)]


def test_later_passes_keep_the_timestamp_and_write_nothing(rig):
    began = int(time.time())
    labeler = rig.start()
    labeler.wait_ready()
    first, written = rig.published(), rig.features.stat().st_mtime_ns
    assert began <= int(first["gfd.timestamp"]) <= time.time()
    wait_past(first["gfd.timestamp"])
    labeler.wait_passes(2)
    assert (rig.published(), rig.features.stat().st_mtime_ns) == (first, written)
    assert (labeler.metric("writes_total"), labeler.metric("gpus")) == (1, 1)


def test_the_relabel_timestamp_moves(rig):
    rig.start("--timestamp=relabel").wait_ready()
    first = int(rig.published()["gfd.timestamp"])
    eventually(lambda: int(rig.published()["gfd.timestamp"]) > first)


def test_sighup_relabels_at_once_and_nvml_is_released_in_between(rig):
    labeler = rig.start(NEVER)
    labeler.wait_ready()
    pid, first = labeler.process.pid, rig.published()["gfd.timestamp"]
    assert children(pid) == []
    assert "libnvidia-ml" not in Path(f"/proc/{pid}/maps").read_text()

    rig.set(machine(T4, driver="580.95.05"))
    wait_past(first)
    with rig.features.open() as reader:
        labeler.process.send_signal(signal.SIGHUP)
        eventually(lambda: rig.published()["cuda.driver-version.full"] == "580.95.05")
        assert parsed(reader.read())["gfd.timestamp"] == first  # replaced, not rewritten
    assert int(rig.published()["gfd.timestamp"]) > int(first)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_a_signal_ends_even_a_hung_pass_and_keeps_the_labels(rig, number):
    rig.features.write_text("nvidia.com/gpu.count=1\n")
    rig.set(machine(T4, fault=HANG))
    labeler = rig.start("--nvml-timeout=10m")
    (child,) = eventually(lambda: children(labeler.process.pid))
    eventually(lambda: "libnvidia-ml" in Path(f"/proc/{child}/maps").read_text())
    assert (labeler.get("/healthz")[0], labeler.get("/readyz")[0]) == (200, 503)
    labeler.process.send_signal(number)
    assert labeler.process.wait(60) == 0
    assert not Path(f"/proc/{child}").exists()
    assert rig.published() == {"gpu.count": "1"}


def test_the_config_is_followed_and_a_bad_one_is_ignored(rig):
    labeler = rig.start(NEVER)
    labeler.wait_ready()
    rig.set(T4_SLICED)
    eventually(lambda: rig.published()["gpu.replicas"] == "4")
    rig.config_file.with_suffix(".new").write_text("version: v2")
    rig.config_file.with_suffix(".new").replace(rig.config_file)
    eventually(lambda: labeler.metric("config_ok") == 0)
    assert rig.published()["gpu.replicas"] == "4"
    assert "version must be v1" in labeler.log()


def test_labels_survive_failed_passes(rig):
    labeler = rig.start()
    labeler.wait_ready()
    before = rig.published()
    for broken, cause in (
        (machine(replace(T4, fault=UNKNOWN_ERROR)), "no GPU answers"),
        (machine(T4, fault=DRIVER_NOT_LOADED), "Driver Not Loaded"),
    ):
        rig.set(broken)
        eventually(lambda cause=cause: cause in labeler.get("/readyz")[1], outage=True)
        assert (rig.published(), labeler.metric("ready")) == (before, 0)
    rig.set(machine(T4, T4))
    labeler.wait_ready()
    assert rig.published() == before | {"gpu.count": "2"}


def test_a_missing_driver_is_not_ready_and_then_an_exit(rig):
    rig.set(machine(T4, fault=DRIVER_NOT_LOADED))
    labeler = rig.start("--init-timeout=2s")
    eventually(lambda: "Driver Not Loaded" in labeler.get("/readyz")[1], outage=True)
    assert labeler.process.wait(60) == 1
    assert labeler.log().splitlines()[-1].startswith("Error: cannot start NVML: Driver Not Loaded")


def test_a_tolerated_missing_driver_is_tried_again(rig):
    rig.set(machine(T4, fault=DRIVER_NOT_LOADED))
    rig.start("--fail-on-init-error=false", "--init-timeout=0").wait_ready()
    assert set(rig.published()) == {"gfd.timestamp", "vgpu.present"}
    rig.set(machine(T4))
    eventually(lambda: rig.published().get("gpu.count") == "1")


def test_a_file_that_gfd_writes_is_left_to_it_until_it_goes(rig):
    labeler = rig.start()
    labeler.wait_ready()
    theirs = rig.folder / "theirs"
    theirs.write_text("nvidia.com/gfd.timestamp=1\n")
    theirs.replace(rig.features)
    eventually(lambda: labeler.metric("rival") == 1)
    labeler.wait_passes(2)
    assert rig.published() == {"gfd.timestamp": "1"}
    assert labeler.log().count("another labeler writes") == 1
    rig.features.unlink()  # as GFD does when it stops
    eventually(lambda: rig.published()["gpu.count"] == "1")
