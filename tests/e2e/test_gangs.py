"""Gangs go together or not at all."""

import pytest

from gpugate.demo.api import Object, collection_path
from tests.e2e import build, crds
from tests.e2e.observer import Cap, Observer
from tests.e2e.team import Team, member_of
from tests.e2e.wait import eventually


@pytest.fixture
def team(sandbox):
    """It refuses single pods when it is full; members of a gang wait all the same."""
    sandbox.add(build.node("h100", "h100"))
    return Team.new(sandbox, max_gpus=4)


def test_two_interleaved_gangs_that_each_need_the_whole_cap_run_one_after_the_other(team):
    first, second = ([f"{number}-{gang}" for number in range(4)] for gang in "ab")
    with Observer(team.api) as observer:
        for a, b in zip(first, second, strict=True):
            if a == first[-1]:
                team.event(first[0], "GangIncomplete", "of its 4 pods")
                team.runs()
            team.submit(a, **member_of("a", 4))
            team.submit(b, **member_of("b", 4))
        team.runs(*first)
        team.finish(*first[:3])
        team.event(second[0], "QueueFull", 'gang "b" needs 4')
        team.runs(first[3])
        team.finish(first[3])
        team.runs(*second)
        eventually(lambda: len(observer.releases([team.name])) == 8)
    assert "".join(name[-1] for name in observer.releases([team.name])) == "aaaabbbb"
    assert observer.peak(Cap(4, [team.name])) == 4


def test_an_incomplete_gang_blocks_nobody(team):
    team.submit("a", gpus=2, **member_of("pair", 2))
    team.submit("b", gpus=4)
    team.runs("b")


def test_a_gang_larger_than_the_cap_is_warned_and_then_refused(team):
    pod = team.pod("a", gpus=3, **member_of("pair", 2))
    reply = team.api.request("POST", collection_path(pod), pod)
    assert reply.status == 201
    assert "the last is refused" in " ".join(reply.warnings)
    team.is_told('exceeds_cap: gang "pair" needs 6', gpus=3, **member_of("pair", 2))


def test_a_pod_group_is_a_gang_and_further_members_go_singly(sandbox, team):
    crds.install(team.api, crds.POD_GROUP)
    sandbox.add(crds.POD_GROUP("job", namespace=team.name, spec={"minMember": 3}))
    member = {"annotations": {"scheduling.k8s.io/group-name": "job"}}
    team.submit("a", gpus=2)
    # The webhook looks for a kind that was missing only every few seconds.
    eventually(lambda: _warns_of_gang(team, member))
    team.submit("b", "c", **member)
    team.event("b", "GangIncomplete", "of its 3 pods")
    team.submit("d", "e", "f", **member)
    team.event("b", "QueueFull", 'gang "job" needs 3')
    team.runs("a")
    team.finish("a")
    team.runs(*"bcde")
    team.finish("b")
    team.runs(*"cdef")


def _warns_of_gang(team: Team, member: dict) -> bool:
    pod = team.pod("probe", gpus=2, **member)
    reply = team.api.request("POST", collection_path(pod), pod, dryRun="All")
    return any('gang "job"' in warning for warning in reply.warnings)


def test_a_pytorch_job_is_a_gang_by_default_under_a_cap(sandbox, team):
    """Its CRD comes while the webhook runs. The test makes the pods, as the operator would."""
    with crds.installed(team.api, crds.PYTORCH_JOB):
        template = {"spec": team.pod("-")["spec"]}
        roles = {"Master": 1, "Worker": 2}
        specs = {role: {"replicas": count, "template": template} for role, count in roles.items()}
        job = crds.PYTORCH_JOB("train", namespace=team.name, spec={"pytorchReplicaSpecs": specs})
        job = team.api.create(job)
        master, *workers = (
            _pod_of(team, job, role.lower(), index)
            for role, count in roles.items()
            for index in range(count)
        )
        # The webhook looks for a kind that was missing only every few seconds.
        eventually(lambda: "1 of its 3 pods" in sandbox.told(master)[1])
        team.submit("before", gpus=2)
        team.api.create(master)
        team.event("train", "GangIncomplete", 'gang "train" has 1 of its 3 pods')
        for worker in workers:
            team.api.create(worker)
        team.event("train", "QueueFull", 'gang "train" needs 3')
        team.runs("before")
        team.finish("before")
        team.runs("train-master-0", "train-worker-0", "train-worker-1")


def _pod_of(team: Team, job: Object, role: str, index: int) -> Object:
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    labels = {
        "operator-name": "pytorchjob-controller",
        "job-name": name,
        "replica-type": role,
        "replica-index": str(index),
    }
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    pod = team.pod(f"{name}-{role}-{index}", labels=labels)
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name, "uid": uid}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


def test_a_warm_pool_stays_charged_while_idle_and_replaces_a_lost_member(team):
    team.api.create(build.deployment(team.name, "pool", replicas=3, gpus=1, **member_of("pool", 3)))

    def pool(without: str = "") -> dict[str, str]:
        placed = team.placed()
        return placed if len(placed) == 3 and all(placed.values()) and without not in placed else {}

    lost = min(eventually(pool))
    team.is_told("uses 3 of max-gpus 4", gpus=2)
    team.api.delete(team.pod(lost))
    eventually(lambda: pool(without=lost))
    team.is_told("uses 3 of max-gpus 4", gpus=2)
