"""The nodes' amounts, which are kept by binary digit, against plain dictionaries."""

from random import Random

import pytest

from tests.webhook.policy.build import GPU
from webhook.policy.nodes.amounts import NodeAmounts

RESOURCES = (GPU, "cpu", "memory")
SCALE = {GPU: 1000, "cpu": 250, "memory": 2**30 * 1000 + 1}
SLOTS = (0, 1, 2, 5, 63, 64, 130)


def bits(slots):
    return sum(1 << slot for slot in slots)


def some_amounts(random, least, most):
    names = random.sample(RESOURCES, random.randint(1, 3))
    return tuple((name, random.randint(least, most) * SCALE[name]) for name in names)


def changed_at_random(random):
    amounts, plain = NodeAmounts(), {}
    for slot in [*SLOTS, *random.choices(SLOTS, k=30)]:
        if slot not in plain or random.random() < 0.3:
            plain[slot] = {name: random.randint(0, 40) * SCALE[name] for name in RESOURCES}
            amounts.put(slot, plain[slot])
            continue
        demand, times = some_amounts(random, 1, 12), random.choice((-2, -1, 1))
        amounts.add(slot, demand, times)
        for name, amount in demand:
            plain[slot][name] += amount * times
    return amounts, plain


@pytest.mark.parametrize("seed", range(10))
def test_every_answer_is_that_of_a_walk_over_the_nodes(seed):
    random = Random(seed)
    amounts, plain = changed_at_random(random)
    for _ in range(50):
        among = random.sample(SLOTS, random.randint(0, len(SLOTS)))
        demand, spare = some_amounts(random, 1, 5), dict(some_amounts(random, 0, 3))
        holds = {
            slot: max(0, min((plain[slot][name] - spare.get(name, 0)) // n for name, n in demand))
            for slot in among
        }
        times, enough = random.randint(1, 4), random.randint(1, 60)
        holding = amounts.holding(demand, bits(among), times, spare)
        assert holding == bits(slot for slot in among if holds[slot] >= times)
        places = amounts.places(demand, bits(among), enough, spare)
        assert min(places, enough) == min(sum(holds.values()), enough)
        most = max((min(plain[slot][name] // n for name, n in demand) for slot in among), default=0)
        assert amounts.most_on_one(demand, bits(among)) == max(0, most)
        left = {slot: max(0, plain[slot][GPU]) for slot in among}
        assert amounts.total(GPU, bits(among)) == sum(left.values())
        fullest = amounts.fullest_first(GPU, bits(among))
        assert [left[slot] for slot in fullest] == sorted(set(left.values()))


def test_a_copy_is_apart_from_its_original():
    amounts = NodeAmounts()
    amounts.put(0, {GPU: 8})
    amounts.copy().add(0, ((GPU, 3),), -1)
    amounts.add(0, ((GPU, 1),), -1)
    assert amounts.total(GPU, 1) == 7


def test_a_resource_that_no_node_reports_is_ignored_unless_it_is_an_accelerator():
    amounts = NodeAmounts()
    amounts.put(0, {"cpu": 1})
    assert [amounts.holding(((name, 1),), 1) for name in ("example.com/seat", GPU)] == [1, 0]
