import msgspec
import pytest

from tests.e2e import build, crds
from webhook.cache import sources
from webhook.cache.informers import PodSink
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Metadata
from webhook.policy.state import State


@pytest.fixture
def store():
    return Store(State(Config(), "gpugate-system"), Clock())


def take(store, source, obj):
    obj["metadata"]["uid"] = obj["metadata"]["name"]
    store.take(source, msgspec.convert(obj, source.type))


POLICIES = {
    "nothing set": ({}, "", (False, False)),
    "enabled on an old operator": ({"enabled": True}, "v25.3.0", (False, False)),
    "the default on an old operator": ({"enabled": True, "default": True}, "v24.9", (True, False)),
    "unset from 25.10": ({}, "v25.10.0", (True, False)),
    "turned off": ({"enabled": False}, "v26.3.0", (False, False)),
    "NRI": ({"enabled": True, "nriPluginEnabled": True}, "devel", (True, True)),
}


@pytest.mark.parametrize(("cdi", "version", "want"), POLICIES.values(), ids=POLICIES)
def test_cdi_and_nri(store, cdi, version, want):
    policy = crds.CLUSTER_POLICY("a", spec={"cdi": cdi})
    policy["metadata"]["labels"] = {"app.kubernetes.io/version": version}
    take(store, sources.CLUSTER_POLICIES, policy)
    assert (store.cluster.cdi, store.cluster.nri) == want
    store.delete(sources.CLUSTER_POLICIES, Metadata("a"))
    assert (store.cluster.cdi, store.cluster.nri) == (False, False)


QUOTAS = {
    "requests alone are caps": ({"hard": {"cpu": "2", "limits.cpu": "4", "pods": "9"}}, [2000]),
    "a GPU": ({"hard": {"requests.nvidia.com/gpu": "8"}}, [8000]),
    "a scope leaves it to the API server": ({"hard": {"cpu": "2"}, "scopes": ["Terminating"]}, []),
    "a number beyond our limit": ({"hard": {"cpu": "1e100"}}, []),
}


@pytest.mark.parametrize(("spec", "want"), QUOTAS.values(), ids=QUOTAS)
def test_a_quota_replaces_its_earlier_self(store, spec, want):
    for each in {"hard": {"cpu": "1"}}, spec:
        quota = build.resource("v1", "ResourceQuota", "a", namespace="team", spec=each)
        take(store, sources.QUOTAS, quota)
    assert [cap.limit for cap in store.cluster.quotas.get("team", ())] == want


def test_a_new_list_drops_missing_pods_but_not_one_that_has_become_unreadable(store):
    def listed(name, **more):
        body = build.pod("team", name, gpus=1, **more)
        body["metadata"]["uid"] = name
        return msgspec.convert(body, sources.PODS.type)

    sink = PodSink(store)
    for name in "listed", "missing", "unreadable":
        sink.put(listed(name))
    sink.begin()
    sink.put(listed("listed"))
    sink.put(listed("unreadable", limits={"cpu": "1e100"}))
    sink.end()
    assert sorted(store.state.pods.by_uid) == ["listed", "unreadable"]


def test_an_autoscaler_is_seen_until_its_last_sign_goes(store):
    for name in "ab":
        take(store, sources.KARPENTER_POOLS, crds.NODE_POOL(name))
    seen = []
    for name in "ab":
        store.delete(sources.KARPENTER_POOLS, Metadata(name))
        seen.append(store.cluster.autoscaler)
    assert seen == [True, False]
