"""The local cluster itself, and the demo's own judgement."""

import pytest

from gpugate.demo import kubelet, stage, story
from gpugate.demo.processes import DemoError
from tests.e2e import build
from tests.e2e.wait import eventually


def test_the_kubelet_leaves_a_marked_pod_alone(sandbox):
    sandbox.add(build.node("cpu"))
    namespace = sandbox.namespace()
    pods = [
        sandbox.api.create(build.pod(namespace, nodeName="cpu", labels=labels))
        for labels in ({kubelet.HANDS_OFF: ""}, {})
    ]
    sandbox.running(pods[1])
    for pod in pods:
        sandbox.api.delete(pod)
    eventually(lambda: sandbox.api.find(pods[1]) is None)
    assert sandbox.api.get(pods[0])["status"]["phase"] == "Pending"


def test_the_demo_fails_on_a_wrong_outcome(sandbox):
    sandbox.add(build.node("huge", "h100", labels={"nvidia.com/gpu.memory": "500000"}))
    with pytest.raises(DemoError, match=r"never-fits.yaml: expected .*, but it was admitted"):
        story.Story(sandbox.cluster).never_fits()
    sandbox.api.delete(*stage.example("never-fits"), gracePeriodSeconds=0)


def test_an_edited_config_map_reaches_the_webhook(sandbox):
    sandbox.set_config({"mode": "Disabled"})
    with pytest.raises(DemoError, match="sharing_disabled:"):
        sandbox.api.create(build.pod(sandbox.namespace(), gpus="0.5"))
