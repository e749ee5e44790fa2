"""With shares, gangs and changes of leader, seeded orders of events keep the invariants."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.webhook.release.shares import simulation, steady
from tests.webhook.release.shares.simulation import SharesSimulation
from tests.webhook.release.shares.steady import SteadyDemand


def run(kind, seed: int):
    try:
        return kind(seed).run()
    except AssertionError as error:
        error.add_note(f"Replay it with {kind.__name__}({seed}).run()")
        raise


def test_the_invariants_hold_in_every_order():
    runs = [run(SharesSimulation, seed) for seed in range(simulation.SEEDS)]
    evictions = [each for world in runs for each in world.evictions.log]
    assert len(evictions) > simulation.SEEDS
    assert any(len(each.victims) > 1 for each in evictions)
    assert any(each.interrupted for each in evictions)


@pytest.mark.parametrize("seed", range(steady.SEEDS))
def test_under_steady_demand_every_team_is_served(seed):
    run(SteadyDemand, seed)


def test_a_seed_repeats_its_run_exactly():
    first, again = run(SharesSimulation, 0), run(SharesSimulation, 0)
    assert first.network.history == again.network.history
    assert first.cluster.logs == again.cluster.logs


def test_the_judges_import_nothing_of_the_product():
    code = (
        "import sys; from tests.webhook.release.shares import apiserver, evictions, model, rest;"
        "print([name for name in sys.modules if name.startswith(('webhook', 'gpugate'))])"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"
