import pytest
import yaml

from tests.e2e import build, crds
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.errors import InputError
from webhook.files import snapshot
from webhook.policy.model.config import Config
from webhook.policy.state import State

OURS = "gpugate-system"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*objects):
        (tmp_path / "c.yaml").write_text(yaml.safe_dump_all(objects))
        return snapshot.read(["c.yaml"], OURS)

    return run


def config_map(namespace, name):
    return build.resource("v1", "ConfigMap", name, namespace=namespace)


SOURCES = {
    "pods come last": (
        [build.pod("team"), build.node("a"), build.resource("v1", "Namespace", "team")],
        [sources.NAMESPACES, sources.NODES, sources.PODS],
    ),
    "a Queue goes by its group": (
        [crds.KAI_QUEUE("a"), build.resource("example.com/v1", "Queue", "a")],
        [sources.KAI_QUEUES],
    ),
    "another project's Node": (
        [build.resource("longhorn.io/v1beta2", "Node", "a"), build.pod("team")],
        [sources.PODS],
    ),
    "only the autoscaler's ConfigMap": (
        [
            config_map("kube-system", "coredns"),
            config_map("team", sources.AUTOSCALER_STATUS),
            config_map("kube-system", sources.AUTOSCALER_STATUS),
        ],
        [sources.AUTOSCALER],
    ),
    "no apiVersion": ([{"kind": "Node", "metadata": {"name": "a"}}], [sources.NODES]),
}


@pytest.mark.parametrize(("objects", "want"), SOURCES.values(), ids=SOURCES)
def test_what_is_read(read, objects, want):
    assert [source for source, _ in read(*objects)] == want


FAULTS = {
    "a kind in lower case": (build.node("a") | {"kind": "node"}, 'no kind "node" in "v1"'),
    "the wrong group": (build.resource("v1", "RuntimeClass", "a"), "apiVersion: node.k8s.io/v1"),
    "whose Queue": ({"kind": "Queue", "metadata": {"name": "a"}}, "needs its apiVersion"),
    "no name": (build.node(""), "the Node has no metadata.name"),
    "a pod's quantity": (build.pod("team", limits={"memory": "8GB"}), "write 8Gi"),
    "a quota's quantity": (
        build.resource("v1", "ResourceQuota", "a", spec={"hard": {"memory": "8GB"}}),
        "write 8Gi",
    ),
    "a node's quantity": (build.node("a", capacity={"memory": "512GB"}), "write 512Gi"),
}


@pytest.mark.parametrize(("obj", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_names_its_place(read, obj, cause):
    with pytest.raises(InputError, match=r"^c\.yaml:1: ") as caught:
        snapshot.load(Store(State(Config(), OURS), Clock()), read(obj))
    assert cause in str(caught.value)
