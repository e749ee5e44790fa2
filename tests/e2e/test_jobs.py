"""A gang's life after its start, mostly under the real Job controller: tails, retries, deletes."""

import time

import pytest

from gpugate.demo.api import Object, path_of
from tests.e2e import build
from tests.e2e.team import Team, member_of, settings
from tests.e2e.wait import eventually
from webhook.cache.gang_cache import KEEP_SECONDS
from webhook.clock import timestamp


@pytest.fixture(autouse=True)
def node(sandbox):
    sandbox.add(build.node("h100", "h100"))


def start_job(team: Team, completions: int, **gang) -> Object:
    job = build.job(team.name, "job", parallelism=4, gpus=1, **gang)
    job["spec"]["completions"] = completions
    return team.api.create(job)


def is_complete(team: Team, job: Object) -> bool:
    return "completionTime" in team.api.get(job)["status"]


def fail(team: Team, name: str) -> None:
    """The Job controller waits 10 s from a container's end, so this one ended a while ago."""
    ended = {"terminated": {"exitCode": 1, "finishedAt": timestamp(time.time() - 60)}}
    container = {"name": "main", "image": "busybox", "ready": False, "state": ended}
    status = {"phase": "Failed", "containerStatuses": [container]}
    team.api.patch(f"{path_of(team.pod(name))}/status", {"status": status})


def gets_the_place(team: Team, name: str) -> None:
    """It gives up before a kept place would have run out."""
    eventually(lambda: team.placed().get(name), timeout=KEEP_SECONDS / 2)


def test_a_job_of_six_completions_with_a_gang_of_four_ends(sandbox):
    """Two Jobs go side by side, since the Job controller takes a second for each step."""
    gangs = {"annotations": settings(gang_size="auto")}, member_of("job", 4)
    teams = [Team.new(sandbox, max_gpus=4) for _ in gangs]
    jobs = []
    for team, gang in zip(teams, gangs, strict=True):
        team.submit("before")
        jobs.append(start_job(team, 6, **gang))
    for team in teams:
        team.event("job", "QueueFull", 'gang "job" needs 4')
        team.runs("before")
        team.finish("before")
    for count in 4, 2:
        for team in teams:
            team.finish(*team.runs_any(count))
    for team, job in zip(teams, jobs, strict=True):
        eventually(lambda team=team, job=job: is_complete(team, job))


def test_the_place_of_a_failed_member_goes_to_its_replacement_and_not_to_an_older_pod(sandbox):
    team = Team.new(sandbox, max_gpus=4, when_full="wait")
    job = start_job(team, 4, annotations=settings(gang_size="auto"))
    failed, first, *others = team.runs_any(4)
    team.submit("a-older")
    fail(team, failed)
    (replacement,) = team.runs_any(4).keys() - {first, *others}
    assert replacement.startswith("job-")

    team.finish(first)
    gets_the_place(team, "a-older")
    team.finish(replacement, *others)
    eventually(lambda: is_complete(team, job))


@pytest.mark.parametrize("grace", [30, 0], ids=["gracefully", "by force"])
def test_no_place_is_kept_for_a_member_that_is_deleted(sandbox, grace):
    """The watch of pods ends a failed pod with the same event, but for the deletion time."""
    team = Team.new(sandbox, max_gpus=2, when_full="wait")
    team.submit("a", "b", **member_of("pair", 2))
    team.runs("a", "b")
    team.submit("c")
    team.api.delete(team.pod("a"), gracePeriodSeconds=grace)
    gets_the_place(team, "c")
