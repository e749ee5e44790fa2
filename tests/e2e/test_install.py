"""The distribution, installed into a new virtual environment away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest

from tests.e2e import build

ROOT = Path(__file__).parents[2]


def run(*argv, cwd, status=0):
    env = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "GIT_DIR"))
    }
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree, so that changes not yet committed are tested too."""
    copy = tmp_path / "source"
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", *ignored), symlinks=True)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    run("git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Test", cwd=copy)
    return copy


def from_a_wheel(repository):
    # By way of the sdist, as a release is built.
    run(sys.executable, "-m", "build", cwd=repository)
    (wheel,) = (repository / "dist").glob("*.whl")
    return wheel.as_uri()


def from_a_git_url(repository):
    # An older pip refuses a URL with no host.
    return "git+" + repository.as_uri().replace("file://", "file://localhost")


def install(programs, source):
    """Install or replace gpugate, and return the content of each of its files."""
    pip = sys.executable, "-m", "pip", "--python", programs / "python"
    run(*pip, "uninstall", "--yes", "gpugate", cwd=programs)
    pins = "--constraint", ROOT / "constraints.txt"
    run(*pip, "install", "--no-compile", *pins, f"gpugate[demo] @ {source}", cwd=programs)
    (site,) = programs.parent.glob("lib/*/site-packages")
    (installed,) = metadata.distributions(name="gpugate", path=[str(site)])
    about_the_source = "direct_url.json", "RECORD"
    return {
        str(file): file.read_binary()
        for file in installed.files
        if file.name not in about_the_source
    }


@pytest.mark.timeout(600)
def test_check_and_demo_work_once_installed_from_a_git_url_or_a_wheel(tmp_path, repository):
    home, programs = tmp_path / "home", tmp_path / "venv" / "bin"
    home.mkdir()
    venv.create(programs.parent, symlinks=True)
    from_git = install(programs, from_a_git_url(repository))
    assert install(programs, from_a_wheel(repository)) == from_git
    assert "gpugate/cli.py" in from_git
    shutil.rmtree(repository)

    pods = [build.pod("default", name, gpus=n) for name, n in (("half", "0.5"), ("huge", 16))]
    (home / "pods.yaml").write_text("\n---\n".join(map(json.dumps, pods)))
    (home / "nodes.json").write_text(json.dumps(build.node("a100", "a100-mig")))
    check = "check", "pods.yaml", "--cluster", "nodes.json", "-o", "json"
    for name in "gpugate", "kubectl-gpugate":
        decisions = json.loads(run(programs / name, *check, cwd=home, status=1))
        assert [(each["verdict"], each["reason"]) for each in decisions] == [
            ("admit", None),
            ("reject", "no_node_fits"),
        ]

    assert "Every outcome was as expected." in run(programs / "gpugate", "demo", cwd=home)
