"""A ServiceAccount with the stock role `edit` in one namespace, beside another team."""

import asyncio
import json
from contextlib import suppress

import pytest
import yaml

from gpugate.demo import dra as driver
from gpugate.demo.cluster import WEBHOOK_CONFIGURATIONS
from gpugate.inspection import asking, tenant
from gpugate.options import Origin
from tests.e2e import build
from tests.e2e.command import gpugate
from tests.e2e.team import Team, member_of
from tests.e2e.wait import eventually
from tests.gpugate.inspection.snapshots import ask, run
from tests.manifests.rendered import chart, one
from tests.webhook.policy import dra

HIDDEN = {"namespace": "", "name": "", "cluster": None}


def account_in(cluster, namespace, role="edit"):
    """Its kubeconfig names no namespace."""
    cluster.api.create(build.resource("v1", "ServiceAccount", role, namespace=namespace))
    binding = build.role_binding(namespace, role, role)
    binding["subjects"] = [{"kind": "ServiceAccount", "name": role, "namespace": namespace}]
    cluster.api.create(binding)
    account = cluster.service_account(namespace, role)
    eventually(lambda: account.api.find(f"/api/v1/namespaces/{namespace}/pods"))
    return account


def as_(identity):
    return f"--kubeconfig={identity.kubeconfig}"


@pytest.fixture
def teams(sandbox):
    """Of 6 GPUs we hold 1 and they 3. Their gang waits for 4, and our pod `late` behind it."""
    sandbox.add(build.node("shared", "h100"))
    org = Team.new(sandbox, max_gpus=6, when_full="wait", namespaces="*")
    ours, theirs = (Team.new(sandbox, parent=org.name, max_gpus=5 + n) for n in (0, 2))
    ours.submit("early")
    theirs.submit("classified-run", gpus=3)
    ours.runs("early")
    theirs.runs("classified-run")
    theirs.submit("classified-0", "classified-1", gpus=2, **member_of("classified-gang", 2))
    ours.submit("late")
    return org, ours, theirs


def test_a_tenant_runs_all_four_commands_and_sees_no_other_pod(sandbox, teams, tmp_path):
    org, ours, theirs = teams
    account, admin = account_in(sandbox.cluster, ours.name), as_(sandbox.cluster)
    own = as_(account)
    ours.event("late", "QueueFull", "behind a pod of another namespace")

    assert ask("nodes", own)["kinds"] == ask("nodes", admin)["kinds"] != []

    queues = {each["name"]: each for each in ask("queues", own)["queues"]}
    (cap,) = queues[org.name]["caps"]
    assert queues.keys() == {org.name, ours.name}
    assert (cap["limit"], cap["used"], cap["waiting"]) == (6, 4, 5)
    assert cap["headOfLine"] == {"pod": HIDDEN, "gang": None, "needs": 4, "behind": 1}

    why = ask("why", "late", "-n", ours.name, own)
    assert (why["line"]["position"], why["line"]["length"], why["line"]["behind"]) == (3, 3, HIDDEN)
    holders = [(each["pod"]["name"], each["amount"]) for each in why["cap"]["holders"]]
    assert holders == [("", 3), ("early", 1)]
    assert "uses 4 of max-gpus 6" in why["reasons"][0]["message"]
    assert why["notes"][0].startswith(f"this is the view of namespace {ours.name}, at most ")

    secret = build.resource("v1", "Secret", "key", stringData={"key": "hunter2"})
    objects = [ours.pod("new"), ours.pod("huge", 9), build.job(ours.name, "sweep", gpus=7), secret]
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(objects))
    checked, whole = (
        gpugate(sandbox.cluster, "check", file, "-ojson", kubeconfig=each.kubeconfig)
        for each in (account, sandbox.cluster)
    )
    ahead = f"{theirs.name}/classified-0"
    assert checked.stdout == whole.stdout.replace(ahead, "a pod of another namespace")
    verdicts = [each["reason"] for each in json.loads(checked.stdout)]
    assert (checked.returncode, verdicts) == (1, ["queue_full", "no_node_fits", "exceeds_cap"])

    commands = ["nodes"], ["queues"], ["why", f"{ours.name}/late"], ["check", "--existing"]
    seen = [run(*each, own, "-o", form) for each in commands for form in ("text", "json")]
    assert "head of line in" in seen[2]
    assert "other namespaces" in seen[4]
    assert "no pod would be changed or refused" in seen[6]
    seen.append(everything_readable(sandbox, account, ours.name))
    uids = [pod["metadata"]["uid"] for pod in sandbox.pods(theirs.name)]
    assert [each for each in ("classified", *uids) if each in "".join(seen)] == []
    assert "may use no queue named" in run("queues", theirs.name, own, status=2)
    assert "rights to list its pods" in run("queues", "-n", theirs.name, own, status=2)

    theirs.finish("classified-run")
    theirs.runs("classified-0", "classified-1")
    ours.runs("early", "late")
    assert ask("queues", org.name, own)["queues"][0]["caps"][0]["used"] == 6


def everything_readable(sandbox, account, namespace):
    """Each kind that the API server lists: in the cluster, in our namespace and in gpugate's."""
    groups = sandbox.api.get("/apis")["groups"]
    roots = ["/api/v1", *(f"/apis/{each['preferredVersion']['groupVersion']}" for each in groups)]
    paths = [
        f"{root}{scope}/{kind['name']}"
        for root in roots
        for kind in sandbox.api.get(root)["resources"]
        if "list" in kind["verbs"]
        for scope in ("", f"/namespaces/{namespace}", "/namespaces/gpugate-system")
    ]
    replies = {path: account.api.request("GET", path) for path in paths}
    found = {path: reply.body for path, reply in replies.items() if reply.status == 200}
    own = f"/api/v1/namespaces/{namespace}"
    assert found[f"{own}/events"]["items"]
    assert "gpugate" not in json.dumps(found[f"{own}/configmaps"]), "a question was stored"
    return json.dumps(found)


def test_why_groups_a_workloads_pods_by_the_webhooks_reasons(sandbox, teams):
    _, ours, _ = teams
    own = as_(account_in(sandbox.cluster, ours.name))
    sandbox.api.create(build.job(ours.name, "sweep", parallelism=3, gpus=1))

    def explained():
        (group,) = ask("why", "job/sweep", "-n", ours.name, own)["groups"]
        assert (len(group["pods"]), group["oldest"]["reasons"][0]["code"]) == (3, "queue_full")
        return True

    eventually(lambda: len(sandbox.pods(ours.name)) == 5)
    eventually(explained)


def test_claims_and_dra_nodes_are_as_an_administrator_sees_them(sandbox, tmp_path):
    slices = driver.resource_slice("claimed", dra.MACHINES["h100"])
    sandbox.add(*dra.CLASSES, slices, build.node("claimed"))
    team = Team.new(sandbox, max_gpus=2)
    own, admin = as_(account_in(sandbox.cluster, team.name)), as_(sandbox.cluster)
    wanted = {"fits": dra.ask(dra.H100), "many": dra.ask(count=3), "other": dra.ask(dra.T4)}
    objects = [dra.template(name, each, ns=team.name) for name, each in wanted.items()]
    objects += [build.pod(team.name, name, resourceClaims=dra.using(name)) for name in wanted]
    (file := tmp_path / "claims.yaml").write_text(yaml.safe_dump_all(objects))

    eventually(lambda: ask("nodes", own)["kinds"] == ask("nodes", admin)["kinds"] != [])
    results = ask("check", file, admin, status=1)
    assert [each["reason"] for each in results] == [None, "exceeds_cap", "no_node_fits"]
    assert run("check", file, own, "-ojson", status=1).endswith(
        json.dumps(results, indent=2) + "\n"
    )


def test_a_question_that_is_no_dry_run_is_an_ordinary_config_map(sandbox):
    namespace, data = sandbox.namespace(), {"question": "eA=="}
    labels = {"gpugate.io/question": "nodes"}
    sent = build.resource(
        "v1", "ConfigMap", "q", namespace=namespace, labels=labels, binaryData=data
    )
    assert sandbox.api.create(sent)["binaryData"] == data


def test_the_commands_say_when_the_view_is_absent_or_turned_off(make_cluster, monkeypatch):
    cluster = make_cluster(scheduler=False, webhook_flags=["--drain-seconds=0"])
    cluster.create_namespace("team", annotations={"gpugate.io/max-gpus": "4"})
    account, frames = account_in(cluster, "team"), []
    cluster.api.create(build.pod("team", "plain"))
    own = as_(account)

    def draw(report):
        frames.append(report)
        if len(frames) == 1:
            cluster.replicas[0].stop()
        else:
            asyncio.current_task().cancel()

    monkeypatch.setattr(tenant, "POLL_SECONDS", 0.1)
    with suppress(asyncio.CancelledError):
        origin = Origin(str(account.kubeconfig))
        asking.run(origin, None, lambda asker: tenant.follow_queues(asker, None, draw))
    assert frames[0].queues == frames[1].queues != []
    assert ["out of date since" in each.notes[0] for each in frames] == [False, True]
    assert "the webhook does not answer" in run("nodes", own, status=2)
    assert "the webhook does not answer" in ask("why", "team/plain", own)["notes"][0]

    off = chart({"tenantView": {"enabled": False}})
    (container,) = one(off, "Deployment")["spec"]["template"]["spec"]["containers"]
    cluster.start_replicas(1, container["args"][-1])
    assert "turned off (the chart's tenantView.enabled)" in run("queues", own, status=2)

    kept = {hook["name"] for hook in one(off, "MutatingWebhookConfiguration")["webhooks"]}
    hooks = [h for h in cluster.api.get(WEBHOOK_CONFIGURATIONS[0])["webhooks"] if h["name"] in kept]
    cluster.api.patch(
        WEBHOOK_CONFIGURATIONS[0], [{"op": "add", "path": "/webhooks", "value": hooks}]
    )
    eventually(lambda: "or gpugate is absent" in run("queues", own, status=2))
