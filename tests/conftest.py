"""Keeps the tests quick, above all by marking those that need a control plane."""

import gc
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.webhook.policy.rig", "tests.webhook.policy.live")

E2E = Path(__file__).with_name("e2e")


def pytest_configure(config):
    config.addinivalue_line("markers", "control_plane: is in tests/e2e, or uses a `plane` fixture")
    # Several control planes share the cores. With one thread each and fewer collections, their Go
    # programs need about a tenth less CPU.
    os.environ.setdefault("GOMAXPROCS", "1")
    os.environ.setdefault("GOGC", "400")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(E2E) or "plane" in item.fixturenames:
            item.add_marker("control_plane")


def pytest_collection_finish():
    # The garbage collector would otherwise walk every imported module and test again and again,
    # which takes a tenth of the unit tests' time.
    gc.freeze()
