"""What a namespace is told: the administrator's facts, without the pods of any other."""

import json
import random
import zlib

import msgspec
import pytest

from tests.webhook.policy import build as b
from tests.webhook.policy import dra
from tests.webhook.policy.live import Live, capped, member, nodes
from tests.webhook.policy.org import Org, evicting, job, pool, team
from webhook.errors import InputError
from webhook.files.documents import Document
from webhook.offline.files import check_documents
from webhook.policy import query
from webhook.policy.cluster import ClusterState
from webhook.policy.model.objects import Pod
from webhook.tenants import protocol
from webhook.tenants.answers import Answers
from webhook.tenants.protocol import Answer, Conditions, Question


def ask(live, topic, namespace="ours", **fields):
    own = [name for name, pod in live.pods.items() if pod["metadata"]["namespace"] == namespace]
    question = Question(protocol.VERSION, **{"proof": [(name, name) for name in own]} | fields)
    return answer_to(live, topic, protocol.pack_question(question), namespace)


def answer_to(live, topic, data, namespace="ours"):
    return json.loads(zlib.decompress(Answers(live.store, Conditions()).to(topic, namespace, data)))


def new_pod(namespace="ours"):
    pod = b.gpus(1, ns=namespace)
    return [Document(pod | {"metadata": {"name": "new", "namespace": namespace}}, "new.yaml", 1)]


def one_line(gpus=8):
    parent = capped(gpus, "org", namespaces="*")
    return Live(*nodes(2), parent, team("ours"), team("theirs"))


def behind_a_pod():
    live = one_line()
    live.submit("own-running", b.gpus(1, ns="ours"))
    live.submit("secret-running", b.gpus(2, ns="theirs"), 2)
    live.submit("secret-waiting", b.gpus(4, ns="theirs"))
    live.submit("own", b.gpus(1, ns="ours"))
    return live


def behind_a_gang_that_waits_for_nodes():
    live = one_line(100)
    live.submit("secret-running", b.gpus(1, ns="theirs"))
    live.submit("secret", member("secret-gang", 2, b.gpus(8, ns="theirs")), 2)
    live.submit("own", b.gpus(1, ns="ours"))
    return live


def behind_a_sibling_that_deserves_more():
    org = Org(*nodes(2), pool(4), team("ours", 0), team("theirs", 4))
    org.submit("own-running", job("ours", 2))
    org.submit("secret", job("theirs", 4))
    org.submit("own", job("ours"))
    return org


def evicted():
    org = Org(*nodes(1), evicting(2), team("ours", 0), team("theirs", 2))
    org.submit("own", job("ours", 2))
    org.submit("secret", job("theirs", 2))
    assert org.evict() == ["own-0"]
    return org


SCENES = {
    behind_a_pod: "It waits behind a pod of another namespace, which is ahead",
    behind_a_gang_that_waits_for_nodes: "the nodes that a gang of another namespace waits for",
    behind_a_sibling_that_deserves_more: "behind a pod of another namespace",
    evicted: "It is evicted for a pod of another queue",
}


@pytest.mark.parametrize(("scene", "said"), SCENES.items(), ids=[s.__name__ for s in SCENES])
def test_no_answer_names_a_pod_or_gang_of_another_namespace(scene, said):
    live = scene()
    assert b"secret" in msgspec.json.encode(query.explain(live.state, "own-0", ""))
    uids = list(live.pods)
    why = ask(live, "why", uids=uids)["found"]
    assert said in json.dumps(why[uids.index("own-0")])
    assert [each is None for each in why] == [uid.startswith("secret") for uid in uids]
    others = ask(live, "nodes"), ask(live, "queues"), ask(live, "codes", uids=uids)
    told = [why, *(each["found"] for each in others)]
    told.append(ask(live, "check", documents=new_pod())["found"])
    pods = [Document(p, "pod", 1) for name, p in live.pods.items() if name.startswith("own")]
    told.append(ask(scene(), "existing", documents=pods)["found"])
    assert "secret" not in json.dumps(told)


@pytest.mark.parametrize("scene", SCENES)
def test_check_gives_the_administrators_verdict(scene):
    (whole,) = check_documents(scene().store, new_pod(), "ours", pytest.fail)
    (own,) = ask(scene(), "check", documents=new_pod())["found"]["results"]
    assert own | {"message": ""} == whole.output() | {"message": ""}


def test_a_replay_counts_what_the_others_hold_and_not_what_they_wait_for():
    live = behind_a_pod()
    live.submit("own-large", b.gpus(3, ns="ours"))
    pods = [Document(p, "pod", 1) for name, p in live.pods.items() if name.startswith("own")]
    results = ask(live, "existing", documents=pods)["found"]["results"]
    assert [(each["name"], each["verdict"]) for each in results] == [("own-large-0", "wait")]


def test_the_other_namespaces_hold_the_cap_as_one():
    (why,) = ask(behind_a_pod(), "why", uids=["own-0"])["found"]
    holders = [
        (each["pod"]["name"], each["amount"], each["node"]) for each in why["cap"]["holders"]
    ]
    assert holders == [("", 4, None), ("own-running-0", 1, "n0")]
    assert (why["place"]["position"], why["place"]["behind"]["name"]) == (2, "")


def test_its_own_pods_are_named():
    live = behind_a_pod()
    live.submit("secret-last", b.gpus(1, ns="theirs"))
    (why,) = ask(live, "why", "theirs", uids=["secret-last-0"])["found"]
    assert "behind theirs/secret-waiting-0" in why["obstacle"]["message"]
    org, _ = ask(live, "queues", "theirs")["found"]["queues"]
    assert org["caps"][0]["headOfLine"]["pod"]["name"] == "secret-waiting-0"


def test_a_namespace_of_its_name_in_a_member_cluster_is_anothers():
    live = one_line()
    pod = b.running(b.gpus(8, ns="ours"), "n0", name="secret", uid="secret")
    live.state.observe(ClusterState("east"), msgspec.convert(pod, Pod), 0)
    live.submit("own", b.gpus(1, ns="ours"))
    own, theirs = ask(live, "why", uids=["own-0", "secret"])["found"]
    assert ([each["pod"]["name"] for each in own["cap"]["holders"]], theirs) == ([""], None)


QUEUES = {
    "its own and their ancestors": (None, ["org", "ours"]),
    "below an ancestor, only its own": ("org", ["org", "ours"]),
    "by id": ("Namespace/ours", ["org", "ours"]),
    "one that it may use": ("open", ["open"]),
    "one that it may not": ("closed", None),
    "one that does not exist, in the same words": ("typo", None),
}


@pytest.mark.parametrize(("name", "want"), QUEUES.values(), ids=QUEUES)
def test_which_queues_are_shown(name, want):
    others = capped(1, "open", namespaces="our*"), capped(1, "closed", parent="org")
    answer = ask(
        Live(capped(8, "org", namespaces="*"), team("ours"), *others), "queues", queue=name
    )
    if want is None:
        assert answer["badInput"] == f'namespace ours may use no queue named "{name}"'
    else:
        assert [each["name"] for each in answer["found"]["queues"]] == want


PROOFS = {
    "none": [],
    "another namespace's pod": [("secret-waiting-0", "secret-waiting-0")],
    "a uid without its name": [("guess", "own-0")],
    "a name without its uid": [("own-0", "guess")],
}


@pytest.mark.parametrize("proof", PROOFS.values(), ids=PROOFS)
def test_whoever_has_read_no_pod_of_the_namespace_gets_no_answer(proof):
    answer = ask(behind_a_pod(), "queues", proof=proof)
    assert (answer["askAgain"], "found" in answer) == (True, False)


@pytest.mark.parametrize("topic", ["check", "existing"])
def test_a_pod_of_another_namespace_is_not_checked(topic):
    answer = ask(behind_a_pod(), topic, documents=new_pod("theirs"))
    assert ("namespace ours" in answer["badInput"], "found" in answer) == (True, False)


def test_nor_is_a_claim_of_another_namespace():
    claim = Document(dra.template("gpu", dra.ask(), ns="theirs"), "claim.yaml", 1)
    assert "namespace ours" in ask(one_line(), "check", documents=[claim])["badInput"]


BAD = {
    "not compressed": ("why", b"{}", "cannot be read"),
    "not JSON": ("why", zlib.compress(b"{"), "cannot be read"),
    "a later version": ("why", zlib.compress(b'{"version": 2, "uids": 7}'), "it has version 2"),
    "no kind": (
        "check",
        zlib.compress(b'{"version": 1, "documents": [{"body": {}, "source": "", "line": 1}]}'),
        "has no kind",
    ),
    "large once unpacked": ("check", zlib.compress(b" " * 2**23), "larger than 4096 KiB"),
    "large for work that others share": ("queues", zlib.compress(b" " * 2**15), "than 16 KiB"),
}


@pytest.mark.parametrize(("topic", "data", "cause"), BAD.values(), ids=BAD)
def test_a_bad_question_is_told_its_cause(topic, data, cause):
    assert cause in answer_to(one_line(), topic, data)["badInput"]


def test_neither_a_question_nor_an_answer_outgrows_a_config_map():
    noise = random.Random(0).randbytes(2**20).hex()
    with pytest.raises(InputError, match="512 KiB compressed"):
        protocol.pack_question(Question(protocol.VERSION, uids=[noise]))
    answer = protocol.unpack_answer(protocol.pack_answer(Answer(protocol.VERSION, noise)), str)
    assert (answer.found, "larger than 1 MB" in answer.error) == (None, True)


def test_a_report_is_the_same_json_after_the_journey():
    uses = protocol.Queues(query.queue_uses(behind_a_pod().state), [])
    packed = protocol.pack_answer(Answer(protocol.VERSION, uses))
    found = protocol.unpack_answer(packed, protocol.Queues).found
    assert msgspec.json.encode(found) == msgspec.json.encode(uses)
