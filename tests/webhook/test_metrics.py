import asyncio
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from webhook import metrics
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config, Member
from webhook.policy.model.objects import Metadata
from webhook.policy.quota.settings import QueueObject
from webhook.policy.state import State


def registry(namespaces, config=None):
    store = Store(State(config or Config()), Clock())
    for name, settings in namespaces.items():
        annotations = {f"gpugate.io/{key}": value for key, value in settings.items()}
        store.put(sources.NAMESPACES, QueueObject(Metadata(name, annotations=annotations)))
    status = metrics.Replica(False, False, False, None, [], Counter(), Counter())
    return metrics.registry(store.state, store.clock, lambda: status)


FAULTS = {
    "a sound queue": ({"a": {"max-gpus": "1"}}, None),
    "a malformed cap": ({"a": {"max-gpus": "one"}}, 1),
    "a missing parent": ({"a": {"parent": "b"}}, 1),
    "a parent that does not consent": ({"a": {"parent": "b"}, "b": {}}, 1),
    "a cycle": (
        {"a": {"parent": "b", "namespaces": "*"}, "b": {"parent": "a", "namespaces": "*"}},
        1,
    ),
}


@pytest.mark.parametrize(("namespaces", "want"), FAULTS.values(), ids=FAULTS.keys())
def test_queue_faults(namespaces, want):
    labels = {"queue": "Namespace/a"}
    assert registry(namespaces).get_sample_value("gpugate_queue_faults", labels) == want


def test_a_member_that_was_never_reached_has_a_cache_age():
    made = registry({}, Config(clusters=(Member("east", "absent.kubeconfig"),)))
    labels = {"cluster": "east", "resource": "pods"}
    assert made.get_sample_value("gpugate_cache_age_seconds", labels) > 0


@pytest.mark.parametrize("count", [0, 1, metrics.PART_SAMPLES, 2 * metrics.PART_SAMPLES + 1])
async def test_a_scrape_has_each_family_once_and_whole(count):
    made = registry({f"q{i}": {"max-gpus": str(i)} for i in range(count)})
    text = (await metrics.scrape(made)).decode()
    (limits,) = (f for f in text_string_to_metric_families(text) if f.name == "gpugate_cap_limit")
    found = [(sample.labels["queue"], sample.value) for sample in limits.samples]
    assert found == [(f"Namespace/q{i}", i) for i in range(count)]
    headers = [line for line in text.splitlines() if line.startswith("#")]
    assert len(headers) == len(set(headers))


async def test_other_work_gets_turns_within_a_large_family(monkeypatch):
    monkeypatch.setattr(metrics, "SLICE_SECONDS", 0)
    made = registry({f"q{i}": {"max-gpus": "1"} for i in range(1000)})
    scraping, turns = asyncio.create_task(metrics.scrape(made)), 0
    while not scraping.done():
        turns += 1
        await asyncio.sleep(0)
    assert turns > scraping.result().count(b"# TYPE") * 2


def test_looking_for_faults_is_cut_into_parts_even_if_none_is_found():
    made = registry({f"q{i}": {"max-gpus": "1"} for i in range(5 * metrics.PART_SAMPLES)})
    parts = [part for part in made.collect() if part.name == "gpugate_queue_faults"]
    assert len(parts) >= 5
    assert not any(part.samples for part in parts)
