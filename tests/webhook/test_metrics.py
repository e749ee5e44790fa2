from collections import Counter

import pytest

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
    status = metrics.Replica(False, False, False, None, [], Counter())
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
