"""`gpugate labeler` for one pass: flags, variables, outputs and errors."""

import stat
from dataclasses import replace

import pytest

from gpugate.demo.machines import HANG
from labeler.settings import Settings
from tests.labeler.rig import DRIVER_NOT_LOADED, GPU_IS_LOST, T4, machine, parsed

PRINT = ("--oneshot", "-o", "-")

# The config file says `single`.
PRECEDENCE = {
    "the file": ([], {}, "single"),
    "the left variable": ([], {"GFD_MIG_STRATEGY": "mixed", "MIG_STRATEGY": "none"}, "mixed"),
    "the flag": (["--mig-strategy=none"], {"MIG_STRATEGY": "mixed"}, None),
}

# The arguments, and the file that gets the labels.
SPELLINGS = {
    "one dash": ("-oneshot -output-file gfd", "gfd"),
    "one dash and an equals sign": ("-oneshot=true -output=gfd", "gfd"),
    "a letter and an equals sign": ("-o=gfd -oneshot", "gfd"),
    "a letter with two dashes": ("--o gfd --oneshot", "gfd"),
    "a letter with its value attached": ("--oneshot -o./gfd", "gfd"),
    "a switch with its value apart": ("--oneshot true -o gfd", "gfd"),
    "a value that looks like a flag": ("-oneshot -o -context", "-context"),
}

OUTPUTS = {
    "GFD's default": ({"node_name": "a"}, "nodefeature"),
    "GFD ignores the file": ({"node_name": "a", "output_file": "f"}, "nodefeature"),
    "GFD's switch": ({"node_name": "a", "use_node_feature_api": False}, "file"),
    "a dash always prints": ({"node_name": "a", "output_file": "-"}, "file"),
    "a file, outside a cluster": ({"output_file": "f"}, "file"),
    "our flag wins": ({"output_to": "node", "use_node_feature_api": False}, "node"),
}

ERRORS = {
    "no driver": (machine(fault=DRIVER_NOT_LOADED), PRINT, "cannot start NVML: Driver Not Loaded"),
    "every GPU lost": (machine(replace(T4, fault=GPU_IS_LOST)), PRINT, "GPU 0: GPU is lost"),
    "a start that hangs": (machine(fault=HANG), [*PRINT, "--nvml-timeout=1ms"], "no answer within"),
    "no node": (machine(), [], "needs --node-name"),
    "no kubeconfig": (machine(), ["--node-name=a", "--kubeconfig=absent"], "kubeconfig absent"),
    "no folder": (machine(), ["--oneshot", "-o", "absent/gfd"], "cannot write absent/gfd: No such"),
    "no config": (machine(), [*PRINT, "--config-file=\x1b[2J"], r"cannot read \x1b[2J"),
    "no unit": (machine(), ["--sleep-interval=60"], "'60' is not a duration"),
    "vfio": (machine(), [*PRINT, "--device-discovery-strategy=vfio"], "NVML only"),
}


@pytest.mark.parametrize(("flags", "env", "want"), PRECEDENCE.values(), ids=PRECEDENCE)
def test_flags_come_before_variables_and_the_file(rig, flags, env, want):
    rig.set(machine(T4, mig_strategy="single"))
    done = rig.run(*PRINT, *flags, **env)
    assert (done.returncode, done.stderr) == (0, "")
    assert parsed(done.stdout).get("mig.strategy") == want


@pytest.mark.parametrize(("given", "want"), OUTPUTS.values(), ids=OUTPUTS)
def test_which_output(given, want):
    assert Settings(**given).output == want


@pytest.mark.parametrize(("line", "file"), SPELLINGS.values(), ids=SPELLINGS)
def test_flags_are_spelt_as_for_a_go_program(rig, line, file):
    before = set(rig.folder.iterdir())
    done = rig.run("-mig-strategy", "mixed", *line.split())
    assert (done.returncode, set(rig.folder.iterdir()) - before) == (0, {rig.folder / file})
    assert parsed((rig.folder / file).read_text())["mig.strategy"] == "mixed"


def test_a_misspelt_flag_is_not_taken_for_a_file_name(rig):
    done = rig.run("--oneshot", "-oneshoot")
    assert (done.returncode, (rig.folder / "neshoot").exists()) == (2, False)
    assert "--oneshoot" in done.stderr


def test_a_command_line_written_for_gfd(rig):
    (rig.folder / "model").write_text("DGX A100\n")
    done = rig.run(
        *("--use-node-feature-api=false", "--no-timestamp=false", "--kube-api-qps", "5"),
        *("--container-driver-root=/driver-root", "--machine-type-file", "model"),
        GFD_ONESHOT="true",
        GFD_NO_TIMESTAMP="true",
        GFD_OUTPUT_FILE=str(rig.features),
        NODE_NAME="a",
    )
    assert done.returncode == 0, done.stderr
    assert rig.published()["gpu.machine"] == "DGX-A100"
    assert "gfd.timestamp" in rig.published()
    assert stat.S_IMODE(rig.features.stat().st_mode) == 0o644
    assert list(rig.features.parent.iterdir()) == [rig.features]


def test_a_missing_driver_can_be_tolerated(rig):
    rig.set(machine(T4, fault=DRIVER_NOT_LOADED))
    done = rig.run(*PRINT, "--fail-on-init-error=false", "--no-timestamp")
    assert (done.returncode, parsed(done.stdout)) == (0, {"vgpu.present": "false"})
    assert "Driver Not Loaded" in done.stderr


def test_a_hung_gpu_hides_no_other(rig):
    rig.set(machine(replace(T4, fault=HANG), T4, T4))
    done = rig.run(*PRINT, "--nvml-timeout=2s")
    assert parsed(done.stdout)["gpu.count"] == "2"
    assert "GPU 0 is left out: no answer within 2s" in done.stderr


@pytest.mark.parametrize(("simulated", "flags", "cause"), ERRORS.values(), ids=ERRORS)
def test_an_error_names_its_cause(rig, simulated, flags, cause):
    rig.set(simulated)
    done = rig.run(*flags)
    assert done.returncode in (1, 2)
    assert cause in done.stderr
    assert (done.stdout, "Traceback" in done.stderr) == ("", False)
