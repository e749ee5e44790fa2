"""The generators and the recount agree with the product, or the figures would mean nothing."""

import statistics
from collections import Counter

import pytest

from benchmarks import clusters, recount, reviews
from benchmarks.pods import Ask
from benchmarks.reviews import Sample
from webhook.admission import review
from webhook.policy.state import State

CLUSTER = clusters.generate(50)


@pytest.fixture(scope="module")
def varied() -> list[Sample]:
    return reviews.take(CLUSTER, "varied", 400)


def decide(state: State, sample: Sample) -> str:
    request = review.read(sample.validate)
    return recount.answered(review.respond(request, review.on_validate(state, request, 0)))


@pytest.mark.parametrize("mix", reviews.MIXES)
def test_verdicts_equal_the_recount(mix: str) -> None:
    state, samples = CLUSTER.store().state, reviews.take(CLUSTER, mix, 300)
    right = [recount.verdict(CLUSTER, each.template.queue, each.template.ask) for each in samples]
    assert [decide(state, each) for each in samples] == right
    assert [code != "admit" for code in right] == [s.template.kind == "refused" for s in samples]


def test_the_mix_holds_every_verdict(varied: list[Sample]) -> None:
    state = CLUSTER.store().state
    found = {decide(state, each) for each in varied}
    assert found == {"admit", "no_node_fits", "exceeds_cap", "queue_full"}


RECOUNTS = {
    "room and a node": (clusters.ROOMY[0], Ask(1000, 1024, units=8), "admit"),
    "more GPUs than any node": (clusters.ROOMY[0], Ask(1000, 1024, units=17), "no_node_fits"),
    "more CPU than any node": (clusters.ROOMY[0], Ask(192_000, 1024, units=1), "no_node_fits"),
    "over a type's cap": (clusters.FULL[0], Ask(1000, 1024, units=8, type="H100"), "exceeds_cap"),
    "a full queue": (clusters.FULL[0], Ask(1000, 1024, thousandths=100), "queue_full"),
}


@pytest.mark.parametrize(("queue", "ask", "want"), RECOUNTS.values(), ids=RECOUNTS.keys())
def test_recount(queue: str, ask: Ask, want: str) -> None:
    assert recount.verdict(CLUSTER, queue, ask) == want


def test_the_ledger_equals_the_recount() -> None:
    state = CLUSTER.store().state
    charged = {
        queue.id.name: cap.natural(state.ledger.used(cap))
        for queue in state.queues.by_id.values()
        for cap in queue.caps
        if cap.name == "max-gpus"
    }
    used = clusters.usage(CLUSTER.residents)
    assert charged == {queue: amounts["gpus"] for queue, amounts in used.items()}


def test_a_cluster_has_ten_pods_on_each_node() -> None:
    assert Counter(pod.node for pod in CLUSTER.residents) == dict.fromkeys(CLUSTER.nodes, 10)


def test_reviews_are_about_four_kilobytes(varied: list[Sample]) -> None:
    for route in reviews.ROUTES:
        assert 3700 < statistics.mean(len(getattr(each, route)) for each in varied) < 5000


def test_varied_pods_differ_in_size_and_replicas_only_in_name(varied: list[Sample]) -> None:
    replicas = reviews.take(CLUSTER, "replicas", 400)
    assert len({each.template.ask for each in varied}) > 0.9 * len(varied)
    assert len({each.template for each in replicas}) <= reviews.TEMPLATES
    assert len({each.validate for each in replicas}) == len(replicas)


def test_the_seed_decides_the_reviews(varied: list[Sample]) -> None:
    assert reviews.take(CLUSTER, "varied", 20) == varied[:20]
    assert reviews.take(CLUSTER, "varied", 20, seed=1) != varied[:20]
