"""Weights, guarantees and `all` on a real control plane. test_reclaim.py has the evictions."""

import itertools

import pytest

from tests.e2e import build, crds
from tests.e2e.observer import Cap, Observer
from tests.e2e.pool import EVICTING, PREEMPTIBLE, Pool, start
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually


@pytest.fixture
def observer(sandbox):
    sandbox.add(build.node("one", "h100"), build.node("two", "h100"))
    with Observer(sandbox.api) as watching:
        yield watching


def test_use_settles_within_one_pod_of_each_teams_weight(sandbox, observer):
    """One team starts with the whole pool. The longest-running pod ends, and is resubmitted."""
    pool = Pool.new(sandbox, max_gpus=12)
    teams = {team.name: team for team in (pool.team(weight=weight) for weight in (1, 1, 2))}
    names = (f"pod-{number:03}" for number in itertools.count())

    def full(released: int) -> bool:
        return len(observer.pods(teams, "bound", "ended")) == released

    for team in teams.values():
        team.submit(*itertools.islice(names, 12))
        eventually(lambda: full(12))
    uses = []
    for ended in range(36):
        name = observer.releases(teams)[ended]
        (team,) = (teams[pod.namespace] for pod in observer.pods(teams) if pod.name == name)
        team.submit(next(names))
        team.finish(name)
        eventually(lambda ended=ended: full(13 + ended), interval=0.01)
        uses.append([len(observer.names(each, "bound")) for each in teams])
    for use in uses[11:]:
        assert use == pytest.approx([3, 3, 6], abs=1), uses
    assert observer.peak(pool.cap) == 12


def test_a_guarantee_is_never_lent(sandbox, observer):
    pool = Pool.new(sandbox, max_gpus=5)
    owner, other = pool.team(guaranteed="gpus=2"), pool.team()
    other.submit(*"abcde")
    other.event("d", "QueueFull", f'2 more are guaranteed to "{owner.name}"')
    start(owner, "x", "y")
    owner.finish("x", "y")
    other.finish("a")
    other.runs("b", "c", "d")
    start(owner, "z", gpus=2)
    eventually(lambda: observer.names(owner.name, "bound") == {"z"})
    assert observer.peak(Cap(3, [other.name])) == 3
    assert observer.peak(pool.cap) == 5


def test_guarantees_in_volcanos_own_field_cannot_overdraw_the_cap(sandbox):
    crds.install(sandbox.api, crds.VOLCANO_QUEUE)

    def guarantee(gpus):
        return {"guarantee": {"resource": {build.GPU: gpus}}}

    parent = crds.VOLCANO_QUEUE(
        "divided", annotations=settings(max_gpus=4, scheduling="fair_share")
    )
    child = crds.VOLCANO_QUEUE("guaranteed", spec={"parent": "divided", **guarantee(1)})
    sandbox.add(parent, child)

    def answer(gpus):
        patch, media = {"spec": guarantee(gpus)}, "application/merge-patch+json"
        return sandbox.api.request("PATCH", child, patch, media, dryRun="All")

    eventually(lambda: "more than max-gpus 4" in answer(5).body.get("message", ""))
    assert answer(4).status == 200


@pytest.mark.usefixtures("observer")
def test_whether_a_pod_is_preemptible_is_fixed_at_creation(sandbox):
    team = Pool.new(sandbox, max_gpus=2, **EVICTING).team(deserved="gpus=1")
    start(team, "a", **PREEMPTIBLE)
    for change in "gpugate.io/preemptible=false", "gpugate.io/preemptible-":
        done = sandbox.kubectl(
            "annotate", "--overwrite", "-n", team.name, "pod/a", change, check=False
        )
        assert "denied the request" in done.stderr
        assert "gpugate.io/preemptible" in done.stderr


def test_a_cap_of_all_follows_a_cordon(sandbox, observer):
    team = Team.new(sandbox, max_gpus="all")
    start(team, "a", gpus=8)
    (idle,) = {"one", "two"} - {*team.placed().values()}
    sandbox.kubectl("cordon", idle)
    probe = team.pod("probe")
    eventually(lambda: "queue_full" in sandbox.told(probe)[1])
    team.submit("b")
    team.event("b", "QueueFull", "uses 8 of max-gpus")
    assert team.placed().keys() == {"a"}
    sandbox.kubectl("uncordon", idle)
    assert team.runs("a", "b")["b"] == idle
