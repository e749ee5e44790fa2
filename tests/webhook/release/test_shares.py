"""With shares, gangs and changes of leader, seeded orders of events keep the invariants."""

import pytest

from tests.webhook.release.shares import simulation, steady
from tests.webhook.release.shares.simulation import SharesSimulation
from tests.webhook.release.shares.steady import SteadyDemand
from tests.webhook.release.simulation import run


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
