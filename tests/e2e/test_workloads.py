"""Other projects' workloads, applied to a real API server."""

import json

from gpugate.demo.api import path_of
from tests.e2e import build, crds
from tests.e2e.team import Team
from tests.e2e.wait import eventually


def test_a_kind_that_is_installed_later_is_checked_and_can_always_be_cleaned_up(sandbox):
    sandbox.add(build.node("h100", "h100"))
    team = Team.new(sandbox, max_gpus=4)
    # The webhook has been running without this CRD.
    sandbox.add(crds.PYTORCH_JOB.definition())
    eventually(lambda: sandbox.api.find(crds.PYTORCH_JOB.path))

    def apply(gpus, replicas):
        worker = {"replicas": replicas, "template": {"spec": team.pod("-", gpus)["spec"]}}
        job = crds.PYTORCH_JOB("train", namespace=team.name)
        job["spec"] = {"pytorchReplicaSpecs": {"Worker": worker}}
        return sandbox.kubectl("apply", "-f", "-", input=json.dumps(job), check=False)

    assert 'INFEASIBLE no_node_fits: template "Worker": ' in apply(64, 2).stderr
    assert apply(2, 2).returncode == 0

    # Its template can no longer run.
    team.annotate(max_gpus=1)
    team.is_told("exceeds_cap", gpus=2)
    assert 'exceeds_cap: template "Worker"' in apply(3, 2).stderr
    assert apply(2, 1).returncode == 0
    path = path_of(crds.PYTORCH_JOB("train", namespace=team.name))
    sandbox.api.patch(path, {"metadata": {"finalizers": ["example.com/keep"]}})
    sandbox.api.patch(f"{path}/status", {"status": {"phase": "Failed"}})
    sandbox.api.delete(path)
    sandbox.api.patch(path, {"metadata": {"finalizers": None}})
    assert sandbox.api.find(path) is None
