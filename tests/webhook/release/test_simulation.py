"""Seeded orders of events keep the invariants."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.webhook.release.simulation import SEEDS, Simulation, run

BATCH = 20


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_invariants_hold_in_every_order(first):
    released = sum(
        len(run(Simulation, seed).cluster.released) for seed in range(first, first + BATCH)
    )
    assert released > 5 * BATCH


def test_a_seed_repeats_its_run_exactly():
    first, other, again = run(Simulation, 0), run(Simulation, 1), run(Simulation, 0)
    assert first.network.history == again.network.history != other.network.history
    assert first.cluster.logs == again.cluster.logs


@pytest.mark.parametrize(
    "judges",
    [
        "from tests.webhook.release import apiserver, invariants, model",
        "from tests.webhook.release.shares import apiserver, evictions, model, rest",
    ],
    ids=["caps", "shares"],
)
def test_the_judges_import_nothing_of_the_product(judges):
    code = (
        f"import sys; {judges};"
        "print([name for name in sys.modules if name.startswith(('webhook', 'gpugate'))])"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"
