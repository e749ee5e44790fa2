"""`reclaim: evict` against the real Eviction API, disruption controller and Job controller."""

import re
import time
from pathlib import Path

import pytest
import yaml

from tests.e2e import build
from tests.e2e.observer import Observer
from tests.e2e.pool import EVICTING, PREEMPTIBLE, Pool, slow_to_stop, start, witness
from tests.e2e.team import Team, member_of
from tests.e2e.wait import eventually

GRACE = 2
DOCS = Path(__file__).parents[2] / "docs" / "shares.md"


@pytest.fixture
def observer(sandbox):
    sandbox.add(build.node("one", "h100"), build.node("two", "h100"))
    with Observer(sandbox.api) as watching:
        yield watching


def teams(sandbox, *, cap: int, owed: int) -> tuple[Pool, Team, Team]:
    """A pool, a borrower, and an owner that deserves so many of its GPUs."""
    pool = Pool.new(sandbox, max_gpus=cap, **EVICTING)
    return pool, pool.team(deserved=f"gpus={cap - owed}"), pool.team(deserved=f"gpus={owed}")


def let_claimants_try(sandbox, observer) -> None:
    witness(Pool.new(sandbox, max_gpus=1, **EVICTING), observer)


def protect(team: Team, labels: dict[str, str], *, keep: int, allowing: int) -> None:
    """Write the team's budget, and wait until the disruption controller has counted its pods."""
    spec = {"selector": {"matchLabels": labels}, "minAvailable": keep}
    budget = build.resource("policy/v1", "PodDisruptionBudget", "b", namespace=team.name, spec=spec)
    if team.api.find(budget):
        team.api.patch(budget, {"spec": spec})
    else:
        team.api.create(budget)
    eventually(lambda: team.api.get(budget)["status"]["disruptionsAllowed"] == allowing)


def test_a_team_gets_its_share_back_in_time_from_the_fewest_victims(sandbox, observer):
    """The newest pods are small, so taking those would cost twice as many."""
    pool, borrower, owner = teams(sandbox, cap=14, owed=6)
    lent = PREEMPTIBLE | slow_to_stop(GRACE)
    start(borrower, "large-0", gpus=2, **lent)
    start(borrower, "large-1", "large-2", "large-3", gpus=2, **lent)
    start(borrower, *(f"small-{number}" for number in range(6)), **lent)
    borrower.submit("waiting", **lent)

    began = time.monotonic()
    owner.submit("x", "y", "z", gpus=2)
    eventually(lambda: observer.names(owner.name, "bound") == {"x", "y", "z"})
    took = time.monotonic() - began
    assert GRACE < took < GRACE + 5

    victims = {"large-1", "large-2", "large-3"}
    assert observer.evicted(*pool.names) == victims
    messages = [borrower.event(name, "Reclaimed")["message"] for name in victims]
    assert {re.search(f"for pod {owner.name}/(.)", each)[1] for each in messages} == {"x", "y", "z"}
    assert observer.names(borrower.name, "gated") == {"waiting"}
    assert observer.peak(pool.cap) == 14


def test_a_disruption_budget_holds_and_nobody_is_evicted_in_vain(sandbox, observer):
    pool, borrower, owner = teams(sandbox, cap=4, owed=4)
    start(borrower, *"abcd", labels={"app": "web"}, **PREEMPTIBLE)
    protect(borrower, {"app": "web"}, keep=3, allowing=1)

    owner.submit("needs-two", gpus=2)
    let_claimants_try(sandbox, observer)
    assert observer.evicted(*pool.names) == set()

    owner.api.delete(owner.pod("needs-two"))
    owner.submit("x", "y")
    owner.runs("x")
    let_claimants_try(sandbox, observer)
    assert len(observer.evicted(*pool.names)) == 1
    assert observer.names(owner.name, "gated") == {"y"}
    assert observer.peak(pool.cap) == 4


def test_a_gang_loses_no_member_until_its_budget_allows_all(sandbox, observer):
    pool, borrower, owner = teams(sandbox, cap=3, owed=3)
    member = member_of("trio", 3)
    member["annotations"] |= PREEMPTIBLE["annotations"]
    start(borrower, *"abc", **member)
    protect(borrower, member["labels"], keep=1, allowing=2)

    owner.submit("x")
    let_claimants_try(sandbox, observer)
    assert observer.evicted(*pool.names) == set()

    protect(borrower, member["labels"], keep=0, allowing=3)
    owner.runs("x")
    eventually(lambda: observer.names(borrower.name, "ended") == {"a", "b", "c"})
    assert observer.evicted(*pool.names) == {"a", "b", "c"}
    assert observer.peak(pool.cap) == 3


def test_the_documented_failure_policy_keeps_an_eviction_from_failing_a_job(sandbox, observer):
    pool, borrower, owner = teams(sandbox, cap=2, owed=2)
    documented = yaml.safe_load(re.search(r"(?s)### Jobs.*?```yaml(.*?)```", DOCS.read_text())[1])
    plain, prepared = (build.job(borrower.name, name, gpus=1) for name in ("plain", "prepared"))
    prepared["spec"]["podFailurePolicy"] = documented["spec"]["podFailurePolicy"]
    for job in plain, prepared:
        job["spec"]["backoffLimit"] = 0
        sandbox.api.create(job)
    first = borrower.runs_any(2)

    def conditions(job):
        return {each["type"] for each in sandbox.api.get(job)["status"].get("conditions", [])}

    start(owner, "x", gpus=2)
    owner.finish("x")
    eventually(lambda: "Failed" in conditions(plain))
    borrower.finish(*borrower.runs_any(1))  # The Job controller takes 10 s to replace a pod.
    eventually(lambda: "Complete" in conditions(prepared))
    assert observer.evicted(*pool.names) == first.keys()
    assert observer.peak(pool.cap) == 2
