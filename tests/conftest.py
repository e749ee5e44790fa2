"""Marks the tests that need a control plane, which `make test-unit` leaves out."""

from pathlib import Path

import pytest

E2E = Path(__file__).with_name("e2e")


def pytest_configure(config):
    config.addinivalue_line("markers", "control_plane: is in tests/e2e, or uses a `plane` fixture")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(E2E) or "plane" in item.fixturenames:
            item.add_marker("control_plane")
