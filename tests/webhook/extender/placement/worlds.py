"""Small clusters for the placement tests, fed through the real store."""

import msgspec

from tests.e2e import build
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Pod
from webhook.policy.state import State

GPU = build.GPU
FIT = "resource-strategy-fit"
BINPACK = {"deviceshare": {"deviceshare.ScheduleWeight": 1}}
SPREAD = {"deviceshare": BINPACK["deviceshare"] | {"deviceshare.SchedulePolicy": "spread"}}
_SOURCES = {
    "Node": sources.NODES,
    "Pod": sources.PODS,
    "Namespace": sources.NAMESPACES,
    "Queue": sources.VOLCANO_QUEUES,
    "ResourceQuota": sources.QUOTAS,
}


def pod(name="new", *, on=None, cpu=None, memory=None, limits=None, **fields):
    sized = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value}
    made = build.pod("team", name, limits=sized | (limits or {}), **fields)
    made["metadata"]["uid"] = name
    made["spec"] |= {"nodeName": on} if on else {}
    return made


def typed(made):
    return msgspec.convert(made, Pod)


def put(store, *objects):
    for obj in objects:
        source = _SOURCES[obj["kind"]]
        store.put(source, msgspec.convert(obj, source.type))


def cluster(placement, *objects, **config):
    store = Store(State(Config(placement=placement, **config)), Clock())
    put(store, *objects)
    return store
