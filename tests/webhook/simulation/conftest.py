import pytest

from tests.webhook.simulation.rig import Simulator


@pytest.fixture
def simulator(tmp_path):
    return Simulator(tmp_path)
