import msgspec
import pytest

from tests.e2e import build
from tests.webhook.policy.build import unlike
from webhook.cache import node_cache
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.policy.model.config import Config, NodePool
from webhook.policy.model.objects import Node
from webhook.policy.state import State

HOUR = 3600
NOW = 500_000 * HOUR


class Rig:
    def __init__(self, **config):
        store = Store(State(Config(**config), "gpugate-system"), Clock())
        self.node_cache, self.nodes = store.node_cache, store.cluster.nodes

    def put(self, name, kind, now=NOW, **fields):
        self.node_cache.put(msgspec.convert(build.node(name, kind, **fields), Node), now)

    def absent(self):
        return sorted(
            machine.labels.get("nvidia.com/gpu.product", "cpu")
            for machine in self.nodes.by_name.values()
            if not machine.present
        )


def test_a_kind_is_remembered_from_its_last_node_until_its_time_is_up():
    rig = Rig(remember_nodes_for="2h")
    for name in "ab":
        rig.put(name, "t4")
    rig.node_cache.remove("a", NOW)
    assert rig.absent() == []
    rig.node_cache.remove("b", NOW + HOUR)
    rig.node_cache.tick(NOW + 3 * HOUR - 1)
    assert rig.absent() == ["Tesla-T4"]
    rig.node_cache.tick(NOW + 3 * HOUR)
    assert rig.absent() == []


def test_a_kind_that_returns_or_is_reconfigured_is_not_remembered():
    rig = Rig()
    rig.put("a", "t4")
    rig.node_cache.remove("a", NOW)
    rig.put("b", "t4")
    rig.put("b", "t4-sliced")
    assert list(rig.nodes.by_name) == ["b"]


@pytest.mark.parametrize("churning", ["cpu", "t4"])
def test_the_churn_of_one_pool_does_not_push_another_out(churning):
    rig = Rig()
    rig.put("rare", "l4")
    rig.node_cache.remove("rare", NOW)
    for n in range(2 * node_cache.MAX_REMEMBERED):
        rig.put("node", churning, labels={"rack": str(n)})
        rig.node_cache.remove("node", NOW + 1 + n)
    rig.node_cache.tick(NOW + HOUR)
    assert len(rig.absent()) == node_cache.MAX_REMEMBERED
    assert "NVIDIA-L4" in rig.absent()


RESTARTS = {
    "gone before and gone meanwhile": (HOUR, ["NVIDIA-L4", "Tesla-T4"]),
    "too long ago": (169 * HOUR, []),
}


@pytest.mark.parametrize(("later", "want"), RESTARTS.values(), ids=RESTARTS)
def test_a_later_process_recalls_what_has_gone(later, want):
    first, second = Rig(), Rig()
    for kind in "t4", "l4", "h100":
        first.put(kind, kind)
    first.node_cache.remove("t4", NOW)
    second.put("replacement", "h100")
    second.node_cache.restore(first.node_cache.dump(NOW), NOW + later)
    assert second.absent() == want
    assert "kubernetes.io/hostname" not in first.node_cache.dump(NOW)


def test_a_node_with_different_cards_is_recalled_with_all_of_them():
    first, second = Rig(), Rig()
    first.node_cache.put(msgspec.convert(unlike("t4", "a100"), Node), NOW)
    second.node_cache.restore(first.node_cache.dump(NOW), NOW)
    (kind,) = second.nodes.flavors
    assert sorted(card.memory for card in kind.offers[0].cards) == [15360, 40960]


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1, "nodes": [1]}'])
def test_a_spoilt_memory_is_logged_and_ignored(text, caplog):
    rig = Rig()
    rig.node_cache.restore(text, NOW)
    assert rig.absent() == []
    assert "ignoring the ConfigMap gpugate-nodes" in caplog.text


def test_pools_follow_the_configuration():
    def pools(*products):
        return tuple(NodePool(name, {"nvidia.com/gpu.product": name}) for name in products)

    rig = Rig(node_pools=pools("A", "B"))
    rig.node_cache.set_pools(Config(node_pools=pools("B", "C")))
    assert rig.absent() == ["B", "C"]


def test_labels_grow_stale_and_a_new_pass_freshens_them():
    rig = Rig(max_label_age="10m")
    stale = []
    for stamp, now in (NOW, NOW + 599), (NOW, NOW + 601), (NOW + 700, NOW + 701):
        rig.put("a", "t4", labels={"nvidia.com/gfd.timestamp": str(stamp)})
        rig.node_cache.tick(now)
        stale.append(rig.nodes.by_name["a"].flavor.stale)
    assert stale == [False, True, False]
