"""A new leader on a real API server carries on from its watches."""

from gpugate.demo.cluster import NAMESPACE
from tests.e2e import build
from tests.e2e.team import Team, settings
from tests.e2e.wait import eventually
from tests.webhook.policy import dra

TERM = "gpugate.io/term"


def test_it_lists_neither_pods_nor_claims_again(make_cluster):
    cluster = make_cluster(replicas=2, controllers=False, webhook_flags=["--lease-seconds=2"])
    api, team = cluster.api, Team(cluster.api, "team")
    api.create(build.node("h100", "h100"))
    cluster.create_namespace("team", annotations=settings(max_gpus=1, when_full="wait"))
    own = api.create(build.pod(NAMESPACE, "gpugate-webhook", nodeName="localhost"))
    claim = api.create(dra.claim("unused", dra.ask(), ns="team"))
    eventually(lambda: all(each.metric("gpugate_cap_limit") for each in cluster.replicas))
    team.submit("a", "b")
    team.runs("a")
    old = eventually(cluster.leader)
    (new,) = (each for each in cluster.replicas if each is not old)

    old.kill()
    team.finish("a")
    team.runs("b")

    eventually(lambda: '"releasing"' in new.process.log())
    assert "again, to be sure" not in new.process.log()
    (term,) = (line["term"] for line in new.logs() if line["message"] == "releasing")
    for each in own, claim, team.pod("b"):
        assert api.get(each)["metadata"]["annotations"][TERM].startswith(term)
