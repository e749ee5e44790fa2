"""Each mode's output passes the API server and its own system's webhook, whichever runs first."""

import pytest

from gpugate.demo.api import collection_path
from tests.e2e import build, crds, neighbour
from tests.e2e.build import GPU
from tests.e2e.sandbox import Sandbox
from tests.e2e.wait import eventually

REQUEST = "nvidia.com/container.main.gpu-memory.request"
# A quarter of a T4, in each style.
STYLES = {
    "decimal": {"gpus": "0.25"},
    "KAI fraction": {"annotations": {"gpu-fraction": "0.25"}},
    "KAI memory": {"annotations": {"gpu-memory": "3840"}},
    "NvFractions": {"annotations": {REQUEST: "3840Mi"}},
    "HAMi": {"gpus": 1, "limits": {"nvidia.com/gpumem": 3840}},
    "Volcano": {"limits": {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 3840}},
}
HAMI_NODE = {
    "annotations": {"hami.io/node-nvidia-register": '[{"type": "Tesla T4", "devmem": 15360}]'},
    "capacity": {GPU: 10},
}
VOLCANO_NODE = {
    "annotations": {"volcano.sh/node-vgpu-register": "GPU-1,10,15360,Tesla T4,true,hami-core:"},
    "capacity": {GPU: 0, "volcano.sh/vgpu-number": 10, "volcano.sh/vgpu-memory": 15360},
}
KAI = "kai-scheduler", build.node("t4", "t4")
# Mode -> its scheduler, a node, the neighbour's mutation, and what a fraction and memory become.
MODES = {
    "DevicePlugin": ("default-scheduler", build.node("t4", "t4-sliced"), [], [{GPU: "1"}] * 2),
    "NonMemoryEnforced": (
        *KAI,
        [neighbour.kai_mutate],
        [{"gpu-fraction": "0.25"}, {"gpu-memory": "3840"}],
    ),
    "HamiCore": (*KAI, [neighbour.kai_mutate], [{"gpu-fraction": "0.25"}, {"gpu-memory": "3840"}]),
    "NvFractions": (
        *KAI,
        [neighbour.nvfractions_mutate],
        [{"gpu-fraction": "0.25"}, {REQUEST: "3840Mi"}],
    ),
    "Hami": (
        "hami-scheduler",
        build.node("t4", "t4", **HAMI_NODE),
        [neighbour.hami_mutate],
        [{GPU: "1", "nvidia.com/gpumem-percentage": "25"}, {GPU: "1", "nvidia.com/gpumem": "3840"}],
    ),
    "VolcanoVgpu": (
        "volcano",
        build.node("t4", "t4", **VOLCANO_NODE),
        [],
        [{"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "3840"}] * 2,
    ),
}
# Configurations run in the order of their names, and ours is 00-gpugate.
ORDERS = {"before": "0-neighbour", "after": "neighbour"}


@pytest.fixture(scope="module")
def set_config(shared_cluster):
    """One reload for each mode, and one at the end."""
    keeper = Sandbox(shared_cluster)
    yield keeper.set_config
    keeper.close()


def add_neighbour(sandbox, configuration, name, mutations):
    """A capped namespace, whose pods also go through the neighbour."""
    namespace = sandbox.namespace({"gpugate.io/max-gpus": "8"})
    again = "Never" if neighbour.hami_mutate in mutations else "IfNeeded"
    rules = [*mutations, neighbour.inject]
    sandbox.add(
        configuration("Validating", name, namespace, [neighbour.kai_validate]),
        configuration("Mutating", name, namespace, rules, reinvocationPolicy=again),
    )
    devices = {"gpu-fraction-num-devices": "2"}
    refused = build.pod(namespace, annotations=devices, schedulerName="kai-scheduler")
    eventually(lambda: "the neighbour says" in sandbox.told(refused)[1])
    plain = build.pod(namespace)
    eventually(lambda: len(sandbox.api.create(plain, dryRun="All")["spec"]["containers"]) == 2)
    return namespace


def mutations_in(replica, namespace):
    return [
        entry.get("patched", False)
        for entry in replica.logs()
        if (entry.get("route"), entry.get("namespace")) == ("mutate", namespace)
        and not entry.get("dryRun")
    ]


@pytest.mark.parametrize("mode", MODES)
def test_every_style_is_accepted_and_charged_alike(sandbox, set_config, mode):
    scheduler, node, mutations, (as_fraction, as_memory) = MODES[mode]
    set_config({"mode": mode})
    sandbox.add(node)
    replica = sandbox.replica
    with neighbour.serving(sandbox.cluster) as configuration:
        spaces = [add_neighbour(sandbox, configuration, n, mutations) for n in ORDERS.values()]
        for namespace in spaces:
            for style, asked in STYLES.items():
                reply = sandbox.api.request(
                    "POST", collection_path(pod := build.pod(namespace, **asked)), pod
                )
                assert reply.status == 201, (style, reply.body["message"])
                annotations, spec = reply.body["metadata"]["annotations"], reply.body["spec"]
                limits = spec["containers"][0]["resources"].get("limits", {})
                want = as_fraction if style in ("decimal", "KAI fraction") else as_memory
                assert limits == (want if scheduler != "kai-scheduler" else {}), style
                assert want.items() <= (annotations | limits).items(), style
                assert spec["schedulerName"] == scheduler
                assert spec["schedulingGates"] == [{"name": build.GATE}]
                assert (neighbour.CONFIG_MAP in annotations) == (neighbour.kai_mutate in mutations)

    def released():
        for namespace in spaces:
            assert not any(pod["spec"].get("schedulingGates") for pod in sandbox.pods(namespace))
            used = replica.metric("gpugate_cap_used", queue=f"Namespace/{namespace}")
            assert used == len(STYLES) / 4
        # After the neighbour's change we are called again, and have nothing to add.
        return mutations_in(replica, spaces[1]) == [True, False] * len(STYLES)

    eventually(released)


def test_disabled_refuses_each_style_and_admits_a_whole_gpu(sandbox, set_config):
    set_config({"mode": "Disabled"})
    sandbox.add(build.node("t4", "t4"))
    namespace = sandbox.namespace()
    for asked in STYLES.values():
        status, text = sandbox.told(build.pod(namespace, **asked))
        assert (status, "sharing_disabled:" in text) == (403, True), text
    assert sandbox.told(build.pod(namespace, gpus=1)) == (201, "")


def test_a_cluster_policy_takes_effect_as_it_is_installed_changed_and_removed(sandbox, set_config):
    set_config({})
    api, replica = sandbox.api, sandbox.replica
    runtime = build.resource("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia")
    sandbox.add(runtime, build.node("t4", "t4-sliced"))
    pod = build.pod(sandbox.namespace(), annotations={"gpu-fraction": "0.25"})

    def state():
        features = [
            replica.metric("gpugate_gpu_operator_feature", feature=f) for f in ("cdi", "nri")
        ]
        return api.create(pod, dryRun="All")["spec"].get("runtimeClassName"), *features

    eventually(lambda: state() == ("nvidia", 0, 0))
    crds.install(api, crds.CLUSTER_POLICY)
    cdi = {"enabled": True, "nriPluginEnabled": True}
    policy = crds.CLUSTER_POLICY("cluster-policy", spec={"cdi": cdi})
    sandbox.add(policy)
    eventually(lambda: state() == (None, 1, 1))
    api.patch(policy, {"spec": {"cdi": {"nriPluginEnabled": False, "default": True}}})
    eventually(lambda: state() == ("nvidia", 1, 0))
    api.delete(crds.CLUSTER_POLICY.definition())
    eventually(lambda: state() == ("nvidia", 0, 0))
    eventually(lambda: api.find(crds.CLUSTER_POLICY.definition()) is None)
