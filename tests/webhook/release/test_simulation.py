"""Seeded orders of events keep the invariants."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.webhook.release.simulation import SEEDS, Simulation

BATCH = 20


def run(seed: int) -> Simulation:
    try:
        return Simulation(seed).run()
    except AssertionError as error:
        error.add_note(f"Replay it with Simulation({seed}).run()")
        raise


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_invariants_hold_in_every_order(first):
    released = sum(len(run(seed).cluster.released) for seed in range(first, first + BATCH))
    assert released > 5 * BATCH


def test_a_seed_repeats_its_run_exactly():
    first, other, again = run(0), run(1), run(0)
    assert first.network.history == again.network.history != other.network.history
    assert first.cluster.logs == again.cluster.logs


def test_the_judges_import_nothing_of_the_product():
    code = (
        "import sys; from tests.webhook.release import apiserver, invariants, model;"
        "print([name for name in sys.modules if name.startswith(('webhook', 'gpugate'))])"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"
