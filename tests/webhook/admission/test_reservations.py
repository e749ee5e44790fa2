"""An admitted pod counts against its cap before the watch has shown it."""

import json

import msgspec

from tests.e2e import build, nonsense
from webhook.admission import review
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.admit.verdict import Reject
from webhook.policy.model.config import Config
from webhook.policy.state import State


def test_of_200_pods_at_once_against_a_cap_of_8_only_8_are_admitted_for_2_seconds():
    store = Store(State(Config()), Clock())
    team = build.resource("v1", "Namespace", "team", annotations={"gpugate.io/max-gpus": "8"})
    for source, obj in (sources.NODES, build.node("h100", "h100")), (sources.NAMESPACES, team):
        store.put(source, msgspec.convert(obj, source.type))

    def admitted(now):
        count = 0
        for n in range(200):
            pod = build.pod("team", gpus=1, schedulingGates=[{"name": "gpugate.io/queue"}])
            pod["metadata"]["uid"] = f"{now}/{n}"
            request = review.read(json.dumps(nonsense.review(pod)).encode())
            count += not isinstance(review.on_validate(store.state, request, now), Reject)
        return count

    assert [admitted(now) for now in (100, 101.9, 102)] == [8, 0, 8]
