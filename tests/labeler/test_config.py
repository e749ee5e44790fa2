"""The device plugin's config: reading it, and choosing it."""

import math
import re

import pytest

from labeler import config
from labeler.config import Config, Sharing
from labeler.errors import ConfigError
from labeler.settings import Settings

SLICED = """\
version: v1
sharing:
  timeSlicing:
    resources:
    - name: nvidia.com/gpu
      replicas: 4
"""
FOUR = Config(sharing=Sharing("time-slicing", False, {"nvidia.com/gpu": 4}))
UUID = "b1028956-cfa2-0990-bf4a-5da9abb51763"


def entry(line):
    return f"{SLICED}      {line}\n"


GOOD = {
    "all devices": (entry("devices: all").encode(), FOUR),
    "a count of devices": (entry("devices: 2").encode(), FOUR),
    "a list of devices": (
        entry(f"devices: [0, '1', '0:1', GPU-{UUID}, MIG-{UUID}, MIG-GPU-{UUID}/3/0]").encode(),
        FOUR,
    ),
    "a new name, which the plugin ignores": (entry("rename: gpu-small").encode(), FOUR),
    "a key whose case the plugin minds": (f"{SLICED}    renamebydefault: true".encode(), FOUR),
    "a no-break space in a comment": (f"#\xa0Note:\xa0four\n{SLICED}".encode(), FOUR),
    "empty": (b"", Config()),
    "YAML": (SLICED.encode(), FOUR),
    "from Notepad": (SLICED.replace("\n", "\r\n").encode("utf-8-sig"), FOUR),
    "from PowerShell": (SLICED.encode("utf-16"), FOUR),
    "empty documents around it": (f"---\n---\n{SLICED}---\n".encode(), FOUR),
    "JSON with tabs": (
        b'{\n\t"sharing": {"timeSlicing": {"resources": [{"name": "gpu", "replicas": 4}]}}\n}',
        FOUR,
    ),
    "keys in another case": (SLICED.replace("timeSlicing", "timeslicing").encode(), FOUR),
    "the plugin's other keys": (
        f"{SLICED}imex: {{required: true}}\nflags: {{plugin: {{passDeviceSpecs: true}}}}".encode(),
        FOUR,
    ),
    "the first entry wins": (f"{SLICED}    - {{name: gpu, replicas: 9}}".encode(), FOUR),
    "MPS wins": (
        f"{SLICED}  mps: {{renameByDefault: true, resources: [{{name: a, replicas: 2}}]}}".encode(),
        Config(sharing=Sharing("mps", True, {"nvidia.com/a": 2})),
    ),
    "flags": (
        b"flags: {migStrategy: mixed, failOnInitError: false, gfd: {sleepInterval: 1m30s}}",
        Config({"mig_strategy": "mixed", "fail_on_init_error": False, "sleep_interval": 90}),
    ),
    "nanoseconds": (b"flags: {gfd: {sleepInterval: 5000000000}}", Config({"sleep_interval": 5})),
    "infinite": (b"flags: {gfd: {sleepInterval: infinite}}", Config({"sleep_interval": math.inf})),
}

BAD = {
    "another version": ("version: v2", "version must be v1, not 'v2'"),
    "not a mapping": ("- a", "the config must be a mapping"),
    "broken YAML": ("a: b\nc: [", "line 2"),
    "two configs": (f"{SLICED}---\n{SLICED}", "2 YAML documents"),
    "the ConfigMap itself": ("kind: ConfigMap\ndata: {}", "is a ConfigMap"),
    "one replica": (SLICED.replace("4", "1"), "resources[0].replicas must be an integer above 1"),
    "replicas as text": (SLICED.replace("4", "'4'"), "not '4'"),
    "replicas in capitals": (SLICED.replace("replicas", "Replicas"), "above 1, not nothing"),
    "devices as another word": (entry("devices: some"), "devices must be all, a count above 0"),
    "no devices": (entry("devices: 0"), "or a list, not 0"),
    "devices left empty": (entry("devices:"), "or a list, not nothing"),
    "a count of devices as text": (entry("devices: '2'"), "or a list, not '2'"),
    "devices as a boolean": (entry("devices: true"), "or a list, not True"),
    "a device that is none": (entry("devices: [0, x]"), "devices[1] must be an index such as"),
    "a negative index": (entry("devices: [-1]"), "UUID, not -1"),
    "half a UUID": (entry("devices: [GPU-b1028956]"), "UUID, not 'GPU-b1028956'"),
    "a bad new name": (entry("rename: Small GPU"), "rename must be a resource"),
    "a switch that bears on no label": (
        f"{SLICED}    failRequestsGreaterThanOne: 'no'",
        "failRequestsGreaterThanOne must be true or false",
    ),
    "a Markdown fence": (f"```yaml\n{SLICED}```\n", "Line 1 is a Markdown fence"),
    "indented with no-break spaces": (
        "flags:\n\xa0\xa0migStrategy: mixed",
        "Line 2 has a no-break space",
    ),
    "a no-break space after a colon": (SLICED.replace(": 4", ":\xa04"), "Line 6 has a no-break"),
    "no resources": ("sharing: {mps: {}}", "sharing.mps.resources must be a list"),
    "a bad name": (SLICED.replace("gpu", "GPU 0"), "name must be a resource"),
    "a mistyped strategy": ("flags: {migStrategy: mix}", "one of none, single, mixed, not 'mix'"),
    "seconds without a unit": ("flags: {gfd: {sleepInterval: 60}}", "add a unit"),
    "no duration": ("flags: {gfd: {sleepInterval: soon}}", "sleepInterval: 'soon' is not"),
    "a boolean as text": ("flags: {gfd: {oneshot: 'no'}}", "true or false"),
    "deep nesting": ("[" * 600, "nested too deeply"),
    "binary": ("\0\1", "unacceptable character"),
}

# The folder's files, the node's label, other settings, and the file that is chosen.
CHOICES = {
    "by label": (["default", "t4"], "t4", {"default_config": "default"}, "t4"),
    "the given default": (["default", "t4"], None, {"default_config": "t4"}, "t4"),
    "the one named default": (["default", "t4"], None, {}, "default"),
    "the only one": (["t4", "..data"], None, {}, "t4"),
    "none of several": (["a100", "t4"], None, {}, None),
    "no fallback to the only one": (["t4"], None, {"fallback_strategies": ("empty",)}, None),
}


@pytest.mark.parametrize(("content", "want"), GOOD.values(), ids=GOOD)
def test_parse(content, want):
    assert config.parse(content, "plugin.yaml") == want


@pytest.mark.parametrize(("text", "cause"), BAD.values(), ids=BAD)
def test_a_bad_config_is_named_with_its_cause(text, cause):
    with pytest.raises(ConfigError, match=rf"^plugin\.yaml.*{re.escape(cause)}"):
        config.parse(text.encode(), "plugin.yaml")


@pytest.mark.parametrize(("files", "label", "more", "want"), CHOICES.values(), ids=CHOICES)
def test_choose(tmp_path, files, label, more, want):
    for name in files:
        (tmp_path / name).touch()
    chosen = config.choose(Settings(config_dir=tmp_path, **more), label)
    assert chosen == (tmp_path / want if want else None)


def test_a_label_that_names_no_file_never_falls_back(tmp_path):
    (tmp_path / "default").touch()
    with pytest.raises(ConfigError, match=r"names 'h100', but .* holds \['default'\]"):
        config.choose(Settings(config_dir=tmp_path), "h100")
