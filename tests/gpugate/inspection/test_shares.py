"""What `queues`, `why` and `check` say of shares, on snapshots."""

from pathlib import Path

import yaml

from tests.e2e import build
from tests.gpugate.inspection.snapshots import ask, files, gated, queue, run, running
from tests.webhook.policy.live import nodes
from tests.webhook.policy.org import Org, job

ROOT = Path(__file__).parents[3]
BORROWS = {"annotations": {"gpugate.io/preemptible": "true"}}
POOL = [
    build.node("h100", "h100"),
    queue("pool", max_gpus="all", namespaces="*", scheduling="fair_share", reclaim="evict"),
    queue("a", parent="pool", deserved="gpus=2", weight=2),
    queue("b", parent="pool", deserved="gpus=6", guaranteed="gpus=2"),
    running("r", 5, **BORROWS),
    running("s", 1, namespace="b"),
    gated("old", 1, second=1, **BORROWS),
    gated("new", 4, second=2, namespace="b"),
]


def test_queues_shows_the_table_of_the_docs(tmp_path):
    text = run("queues", *files(tmp_path, POOL))
    table = text.split("\n\n")[1]
    assert table.startswith("QUEUE  WEIGHT")
    assert f"```console\n{table}\n```" in (ROOT / "docs" / "inspection.md").read_text()
    assert "6/8 (all)" in text
    assert "fair_share, evict" in text


def test_the_json_of_a_share(tmp_path):
    a, _, pool = ask("queues", *files(tmp_path, POOL))["queues"]
    share = {"resource": "gpus", "guaranteed": 0, "deserved": 2, "used": 5, "borrowed": 3}
    assert (a["weight"], a["shares"], a["whenFull"]) == (2, [share], "wait")
    (cap,) = pool["caps"]
    assert (cap["limit"], cap["followsNodes"], cap["guaranteedIdle"]) == (8, True, 1)
    assert (pool["reclaim"], pool["shares"]) == ("evict", [])


def test_why_names_who_is_ahead_and_the_rule(tmp_path):
    text = run("why", "a/old", *files(tmp_path, POOL))
    assert "2 of 2 (fair_share)" in text
    assert "b/new, which is ahead because it stays within what its queue deserves" in text


def test_why_tells_a_borrower_and_a_claimant(tmp_path):
    def reasons(pod):
        return ask("why", pod, *files(tmp_path, POOL))["reasons"]

    assert [each["code"] for each in reasons("a/r")] == ["can_be_evicted"]
    assert reasons("b/s") == []
    assert "pods that borrow are evicted for it" in reasons("b/new")[0]["message"]


def test_the_organisation_of_the_docs_does_what_they_say():
    queues = list(yaml.safe_load_all((ROOT / "examples" / "organisation.yaml").read_text()))
    org = Org(*nodes(8))
    for each in queues:
        answer = org.validate(each)
        assert (answer.reason, answer.warnings) == ("admit", [])
        org.change(each)
    org.submit("vision", job("vision", 4), 16)
    assert org.running() == {"vision": 56}
    org.pass_time(602)
    org.submit("ranking", job("ranking", 4), 4)
    victims = org.evict()
    assert victims == [f"vision-{n}" for n in range(10, 14)]
    org.remove(*victims)
    org.submit("serving", job("serving", 4), 2)
    assert org.running() == {"vision": 40, "ranking": 16, "serving": 8}
