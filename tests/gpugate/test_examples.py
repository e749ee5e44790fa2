"""The examples of docs/workloads.md are the gangs that their comments say they are."""

import json

import pytest
import yaml
from click.testing import CliRunner

from gpugate.cli import main
from gpugate.demo import shipped, stage
from tests.e2e import build

# Each example's gang: the GPUs that it needs at once, and its verdict under a cap of one less.
GANGS = {
    "indexed-job": (8, "reject"),
    "pytorchjob": (3, "admit"),
    "raycluster": (2, "admit"),
    "leaderworkerset": (4, "reject"),
}


@pytest.fixture
def check(tmp_path):
    """Judges an example on eight H100s, with the shipped queues and then these objects."""

    def run(name, *more):
        cluster = tmp_path / "cluster.yaml"
        objects = build.node("h100", "h100"), *stage.example("queues"), *more
        cluster.write_text(yaml.safe_dump_all(objects))
        command = ["check", f"--cluster={cluster}", "-ojson", f"{shipped.EXAMPLES / name}.yaml"]
        (found,) = json.loads(CliRunner().invoke(main, command, catch_exceptions=False).stdout)
        return found

    return run


@pytest.mark.parametrize("name", GANGS)
def test_it_is_admitted_without_a_warning(check, name):
    found = check(name)
    assert (found["verdict"], found["warnings"]) == ("admit", [])


@pytest.mark.parametrize("name", GANGS)
def test_too_small_a_cap_refuses_an_auto_gang_and_warns_of_a_default_one(check, name):
    gpus, verdict = GANGS[name]
    namespace = stage.example(name)[0]["metadata"]["namespace"]
    cap = {"gpugate.io/max-gpus": str(gpus - 1)}
    found = check(name, build.resource("v1", "Namespace", namespace, annotations=cap))
    assert found["verdict"] == verdict
    assert f'gang "{name}" needs {gpus},' in " ".join([found["message"], *found["warnings"]])
