"""The shipped alerts and dashboard, in a real Prometheus, over what a replica and a labeler export.

Prometheus scrapes through a relay, which shows the one replica twice, as two replicas. A test
makes a fault by rewriting a value on its way; it cannot add a series that is not exported.
"""

import json
import re
import subprocess
import threading
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from gpugate.demo import machines, shipped, tools
from gpugate.demo.cluster import GPUGATE
from gpugate.demo.processes import Processes, free_port
from tests.e2e import build
from tests.e2e.direct import ask
from tests.e2e.prometheus import Prometheus
from tests.e2e.sandbox import Sandbox
from tests.e2e.wait import eventually

MONITORING = shipped.MANIFESTS / "monitoring"
RULES = yaml.safe_load((MONITORING / "rules.yaml").read_text())
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
MANUAL = (shipped.MANIFESTS.parent / "docs" / "monitoring.md").read_text()
TARGETS = "first", "second", "labeler"


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


class Rig:
    def __init__(self, stack, cluster):
        self.sandbox = Sandbox(cluster)
        stack.callback(self.sandbox.close)
        self._processes = stack.enter_context(Processes())
        labeler = free_port()
        webhook = self.sandbox.replica.metrics_port
        self.ports = dict(zip(TARGETS, (webhook, webhook, labeler), strict=True))
        # (targets, pattern of a series, its value)
        self.faults = []
        self._start_prometheus(self._start_relay(stack))
        self._start_labeler(labeler)
        self.prometheus.wait_ready()
        eventually(lambda: self.values("gpugate_counted_seconds_total > 0"))
        self._fill_a_queue()

    def _start_labeler(self, port):
        folder = self._processes.folder
        flags, env = machines.prepare(machines.H100, folder / "n", machines.build_library(folder))
        output = "--output-to=file", f"--output-file={folder / 'labels'}", f"--metrics-port={port}"
        self._processes.start("labeler", [*GPUGATE, "labeler", *output, *flags], env)

    def _start_relay(self, stack):
        rig = self

        class Relay(BaseHTTPRequestHandler):
            def do_GET(self):
                target = self.path.strip("/")
                try:
                    text = get(rig.ports[target], "/metrics")
                except (KeyError, OSError):
                    return self.send_error(503)
                for targets, series, value in rig.faults:
                    if target in targets:
                        text = re.sub(rf"(?m)^({series}) \S+$", rf"\1 {value}", text)
                self.send_response(200)
                self.end_headers()
                return self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Relay))
        server.handle_error = lambda *_: None  # Prometheus hangs up on a scrape that is late.
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)
        return server.server_port

    def _start_prometheus(self, relay):
        """It loads the rules as shipped, and beside them a copy that fires without waiting."""
        folder = self._processes.folder
        hasty = [{**rule, "for": "0s", "labels": {"copy": "hasty"}} for rule in ALERTS]
        (folder / "hasty.yaml").write_text(json.dumps({"groups": [{"name": "h", "rules": hasty}]}))
        targets = [
            {
                "targets": [f"127.0.0.1:{relay}"],
                "labels": {"__metrics_path__": f"/{name}", "instance": name},
            }
            for name in TARGETS
        ]
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "100ms"},
            "rule_files": [str(MONITORING / "rules.yaml"), str(folder / "hasty.yaml")],
            "scrape_configs": [{"job_name": "any", "static_configs": targets}],
        }
        self.prometheus = Prometheus(self._processes, config)

    def _fill_a_queue(self):
        sandbox = self.sandbox
        sandbox.add(build.node("monitored", "h100"))
        pool = sandbox.namespace({"gpugate.io/max-gpus": "8", "gpugate.io/namespaces": "*"})
        share = {"parent": pool, "deserved": "gpus=2", "guaranteed": "gpus=0.5"}
        settings = share | {"max-gpus": "4", "when-full": "wait"}
        self.namespace = sandbox.namespace({f"gpugate.io/{k}": v for k, v in settings.items()})
        self.queue = f"Namespace/{self.namespace}"
        # A wait has a rate only once Prometheus has seen an earlier one.
        for gpus in 1, 2:
            sandbox.running(sandbox.api.create(build.pod(self.namespace, gpus=gpus)))
            waits = f'gpugate_wait_seconds_count{{queue="{self.queue}"}} == {gpus}'
            eventually(lambda waits=waits: self.values(waits))
        sandbox.api.create(build.pod(self.namespace, gpus=2))

    def values(self, expr, queue=".*"):
        expr = expr.replace("$__rate_interval", "1m").replace("$queue", queue)
        return self.prometheus.values(expr)

    def alerts(self, name, *, hasty=True):
        return [
            alert
            for alert in self.prometheus.ask("alerts")["alerts"]
            if alert["labels"]["alertname"] == name and ("copy" in alert["labels"]) == hasty
        ]


@pytest.fixture(scope="module")
def started(shared_cluster):
    with ExitStack() as stack:
        rig = Rig(stack, shared_cluster)
        waiting = f'gpugate_waiting_pods{{queue="{rig.queue}"}}'
        eventually(lambda: rig.values(waiting) == [1, 1])
        eventually(lambda: rig.values("gpugate_labeler_ready") == [1])
        yield rig


@pytest.fixture
def rig(started):
    yield started
    started.faults = []


def test_every_query_of_the_dashboard_gives_numbers(rig):
    def answers(expr):
        for route in "/mutate", "/validate":
            ask(rig.sandbox.replica, route, build.pod("default", "probe", gpus=1))
        found = rig.values(expr)
        assert found, expr
        assert not any(value != value for value in found), expr
        return True

    for panel in PANELS.values():
        for target in panel["targets"]:
            eventually(lambda target=target: answers(target["expr"]))
    variable = DASHBOARD["templating"]["list"][1]["query"]
    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable).groups()
    assert rig.queue in rig.prometheus.ask(f"label/{label}/values", **{"match[]": series})


SHOWN = {
    "Use of each cap": [[0.75]],
    "GPUs charged, and their caps": [[3], [4]],
    "GPUs used, deserved and guaranteed": [[3], [2], [0.5]],
    "GPUs borrowed": [[1]],
    "GPUs held, by queue": [[3]],
    "GPUs held, by namespace": [[3]],
    "GPUs held, by type": [[3]],
    "GPUs asked and charged": [[3], [3]],
    "Waiting pods": [[1]],
    "Waiting pods by queue": [[1]],
    "Ready replicas": [[2]],
    "GPUs that answer": [[8]],
}


@pytest.mark.parametrize(("title", "want"), SHOWN.items(), ids=SHOWN.keys())
def test_two_replicas_do_not_count_a_cap_twice(rig, title, want):
    targets = PANELS[title]["targets"]
    eventually(lambda: [rig.values(each["expr"], rig.queue) for each in targets] == want)


def test_a_replica_that_is_not_ready_is_not_believed(rig):
    rig.faults = [(["first"], "gpugate_ready", 0), (["first"], r"gpugate_cap_used\{.*\}", 99)]
    eventually(lambda: 99 in rig.values("gpugate_cap_used"))
    rules = {rule["alert"]: rule["expr"] for rule in ALERTS}
    assert rig.values(rules["GpugateCapExceeded"]) == []
    assert rig.values(rules["GpugateWebhookDown"]) == []
    assert rig.values(PANELS["Use of each cap"]["targets"][0]["expr"], rig.queue) == [0.75]


ONE, BOTH, LABELER = ["first"], ["first", "second"], ["labeler"]
FAULTS = {
    "GpugateReplicaNotReady": (ONE, "gpugate_ready", 0),
    "GpugateNoReleaser": (BOTH, "gpugate_leader", 0),
    "GpugateCacheStale": (ONE, r'gpugate_cache_age_seconds\{.*"pods"\}', 600),
    "GpugateCertificateExpiring": (ONE, "gpugate_certificate_expiry_timestamp_seconds", 1),
    "GpugateConfigRefused": (ONE, "gpugate_config_valid", 0),
    "GpugateInternalErrors": (ONE, "gpugate_internal_errors_total", 10**6),
    "GpugateSlowReviews": (ONE, r'gpugate_review_duration_seconds_bucket\{le="\+Inf".*\}', 10**9),
    "GpugateLiftsFailing": (ONE, r'gpugate_lifts_total\{outcome="failed"\}', 10**6),
    "GpugateLongWait": (BOTH, r'gpugate_oldest_wait_seconds\{queue="QUEUE"\}', 5 * 3600),
    "GpugateLabelerNotReady": (LABELER, "gpugate_labeler_ready", 0),
    "GpugateGpuLost": (LABELER, "gpugate_labeler_lost_gpus", 1),
    "GpugateLabelerConfigRefused": (LABELER, "gpugate_labeler_config_ok", 0),
    "GpugateRivalLabeler": (LABELER, "gpugate_labeler_rival", 1),
    "GpugateWebhookDown": (BOTH, "gpugate_ready", 0),
}
# These are made in the cluster itself. A malformed cap gets in only past the webhook.
SETTINGS = {"GpugateCapExceeded": "2", "GpugateQueueMisconfigured": "many"}


def assert_fires_once(rig, name):
    (alert,) = eventually(lambda: rig.alerts(name))
    assert alert["state"] == "firing"
    assert not re.search("<no value>|<error|  | \\.$", alert["annotations"]["summary"])
    assert len(eventually(lambda: rig.alerts(name, hasty=False))) == 1


@pytest.mark.parametrize("name", FAULTS)
def test_an_alert_is_quiet_until_its_fault(rig, name):
    targets, series, value = FAULTS[name]
    eventually(lambda: not rig.alerts(name))
    rig.faults = [(targets, series.replace("QUEUE", rig.queue), value)]
    assert_fires_once(rig, name)


@pytest.mark.parametrize(("name", "cap"), SETTINGS.items())
def test_an_alert_follows_a_queue(rig, name, cap):
    def set_cap(text):
        return api.patch(namespace, {"metadata": {"annotations": {"gpugate.io/max-gpus": text}}})

    api, namespace = rig.sandbox.api, f"/api/v1/namespaces/{rig.namespace}"
    eventually(lambda: not rig.alerts(name))
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/gpugate"
    where = (
        f"/webhooks/{[h['name'] for h in api.get(hooks)['webhooks']].index('queues.gpugate.io')}"
    )
    nothing = {"matchLabels": {"no-such": "label"}}
    api.patch(hooks, [{"op": "replace", "path": f"{where}/objectSelector", "value": nothing}])
    try:
        eventually(lambda: set_cap(cap))
        assert_fires_once(rig, name)
        assert rig.alerts(name)[0]["labels"]["queue"] == rig.queue
    finally:
        api.patch(hooks, [{"op": "replace", "path": f"{where}/objectSelector", "value": {}}])
        eventually(lambda: set_cap("4"))


def test_the_webhook_is_down_when_nothing_can_be_scraped(rig, monkeypatch):
    eventually(lambda: not rig.alerts("GpugateWebhookDown"))
    monkeypatch.setattr(rig, "ports", {"labeler": rig.ports["labeler"]})
    assert_fires_once(rig, "GpugateWebhookDown")


def test_every_alert_is_tried_and_documented():
    names = {rule["alert"] for rule in ALERTS}
    assert names == FAULTS.keys() | SETTINGS.keys()
    assert names == set(re.findall(r"`(Gpugate\w+)`", MANUAL))


def test_every_metric_of_the_webhook_is_documented(rig):
    exported = re.findall(r"(?m)^# TYPE (gpugate_\w+)", rig.sandbox.replica.get("/metrics")[1])
    assert set(exported) == set(re.findall(r"(?m)^\| `(gpugate_\w+)`", MANUAL))


def test_the_operator_gets_the_same_rules_and_finds_both_programs():
    def rendered(folder):
        kubectl = tools.fetch(*tools.CONTROL_PLANE) / "kubectl"
        text = subprocess.check_output([kubectl, "--kubeconfig=/dev/null", "kustomize", folder])
        return {each["kind"]: each for each in yaml.safe_load_all(text)}

    monitoring, base = rendered(MONITORING), rendered(shipped.MANIFESTS)
    assert monitoring["PrometheusRule"]["spec"] == RULES
    assert json.loads(monitoring["ConfigMap"]["data"]["dashboard.json"]) == DASHBOARD
    monitor = monitoring["PodMonitor"]["spec"]
    for kind in "Deployment", "DaemonSet":
        pod = base[kind]["spec"]["template"]
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        ports = [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
        assert monitor["podMetricsEndpoints"][0]["port"] in ports
