"""`gpugate usage` over a month of series, which are written into a real Prometheus.

Two replicas are replaced one after the other on day 10. One restarts in place on day 15.
Prometheus is down for five hours on day 20. Its limit of samples is too low for a whole query.
"""

import csv
import io
import json
import math
import time
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from gpugate.cli import main
from gpugate.demo.processes import Processes
from tests.e2e.prometheus import FOR_HISTORY, Prometheus
from tests.gpugate.html.parsed import Page
from webhook.clock import timestamp
from webhook.usage.totals import WAIT_BUCKETS

MINUTE, HOUR, DAY = 60, 3600, 86400
END = (int(time.time()) // DAY - 1) * DAY
START, SCRAPE = END - 30 * DAY, 4 * MINUTE
OUTAGE = 20 * DAY + 20 * MINUTE, 20 * DAY + 5 * HOUR + 20 * MINUTE
PERIOD = "--from", timestamp(START), "--to", timestamp(END)
A100, T4, MIG = "NVIDIA-A100-SXM4-40GB", "Tesla-T4", "NVIDIA-A100-SXM4-40GB/3g.20gb"
HOSTILE = '=cmd|"<script>$x$研究'


class Job(NamedTuple):
    """Times are from START."""

    queue: str
    namespace: str
    type: str
    asked: float
    charged: float
    start: int
    end: int
    wait: int

    def seconds(self, start, end):
        return max(0, min(end, self.end) - max(start, self.start))

    @property
    def hours(self):
        return (self.seconds(0, 30 * DAY) - self.seconds(*OUTAGE)) / HOUR


JOBS = [
    Job("Namespace/research", "research", A100, 8, 8, -HOUR, 31 * DAY, 0),
    Job("Volcano/batch", "research", A100, 4, 4, 9 * DAY, 16 * DAY, 2 * HOUR),
    Job("Namespace/students", "students", T4, 0.3, 0.5, 5 * DAY, 31 * DAY, 30),
    Job("Namespace/serving", "serving", MIG, 0.4, 0.5, 18 * DAY, 31 * DAY, 3 * DAY),
    # It begins and ends between two scrapes.
    Job(HOSTILE, "brief", T4, 16, 16, 28 * DAY + 100, 28 * DAY + 145, 5),
]
# Each process: its instance, and when it ran.
REPLICAS = [
    ("a", -2 * HOUR, 10 * DAY + 20 * MINUTE),
    ("b", -2 * HOUR + 70, 10 * DAY + 30 * MINUTE),
    ("c", 10 * DAY + 11 * MINUTE, 15 * DAY + 30 * MINUTE),
    ("c", 15 * DAY + 45 * MINUTE, 30 * DAY + HOUR),
    ("d", 10 * DAY + 22 * MINUTE, 30 * DAY + HOUR),
]


def scraped(start, end, value):
    times = range(start, min(end, 30 * DAY + 1), SCRAPE)
    return [(START + t, value(t)) for t in times if not OUTAGE[0] < t < OUTAGE[1]]


def write_replica(prometheus, instance, born, died):
    target = {"instance": instance, "namespace": "gpugate-system", "cluster": "east"}
    counted = scraped(born, died, lambda t: t - born)
    prometheus.write("gpugate_counted_seconds_total", target, counted)
    for job in JOBS:
        if not job.seconds(born, died):
            continue
        labels = target | {"queue": job.queue, "pod_namespace": job.namespace, "type": job.type}
        times = [t for t, _ in counted if job.start <= t - START < job.end + DAY]
        seconds = [(t, job.seconds(born, t - START)) for t in times]
        for name, gpus in ("asked", job.asked), ("charged", job.charged):
            samples = [(t, gpus * each) for t, each in seconds]
            prometheus.write(f"gpugate_{name}_gpu_seconds_total", labels, samples)
        if job.start > born:
            # These do not change, so the first hours tell all.
            times = times[:40]
            prometheus.write("gpugate_wait_seconds_sum", labels, [(t, job.wait) for t in times])
            for bound in (*WAIT_BUCKETS, math.inf):
                bucket = labels | {"le": str(float(bound)).replace("inf", "+Inf")}
                samples = [(t, job.wait <= bound) for t in times]
                prometheus.write("gpugate_wait_seconds_bucket", bucket, samples)


def write_dcgm(prometheus):
    """In each of the ways in which the exporter and Prometheus name a GPU's holder."""
    exporter = {"namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p", "cluster": "east"}
    a100 = exporter | {"modelName": "NVIDIA A100-SXM4-40GB"}

    def write(labels, start, value, metric="DCGM_FI_DEV_GPU_UTIL", end=31 * DAY):
        prometheus.write(metric, labels, scraped(start, end, value))

    # Two of a pod's eight GPUs are not used in the last six days.
    for gpu in range(8):
        labels = a100 | {"UUID": f"GPU-{gpu}", "exported_namespace": "research"}
        labels["exported_pod"] = "train"
        write(labels, 20 * DAY, lambda t, gpu=gpu: 90 * (gpu >= 2 or t < 24 * DAY))
    write(labels, 20 * DAY, lambda _: 0, "DCGM_FI_PROF_GR_ENGINE_ACTIVE")
    write(a100 | {"UUID": "GPU-free"}, 20 * DAY, lambda _: 0)
    write(labels | {"UUID": "GPU-9", "exported_pod": "gone"}, 2 * HOUR, lambda _: 0, end=3 * HOUR)
    # A time-sliced card: the card's series, and one for each of a pod's two replicas.
    t4 = exporter | {"modelName": "Tesla T4", "UUID": "GPU-t4"}
    write(t4, 5 * DAY, lambda _: 50)
    for replica in "0", "1":
        holder = {"namespace": "students", "pod": "notebook", "vgpu": replica}
        write(t4 | holder, 5 * DAY, lambda _: 0)
    partition = {"GPU_I_PROFILE": "3g.20gb", "GPU_I_ID": "1", "uuid": "GPU-mig"}
    partition |= {"pod_name": "model", "pod_namespace": "serving"}
    write(
        a100 | partition, 18 * DAY, lambda t: 0.4 * (t < 27 * DAY), "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
    )


@pytest.fixture(scope="module")
def prometheus():
    with Processes() as processes:
        started = Prometheus(processes, {}, *FOR_HISTORY, "--query.max-samples=20000")
        started.wait_ready()
        for replica in REPLICAS:
            write_replica(started, *replica)
        write_dcgm(started)
        yield started


def usage(prometheus, *args):
    result = CliRunner().invoke(main, ["usage", f"--prometheus={prometheus.url}", *map(str, args)])
    assert result.exit_code == 0, (result.output, result.exception)
    return result


@pytest.fixture(scope="module")
def month(prometheus):
    found = usage(prometheus, *PERIOD, "--by=queue,namespace,type", "-o", "json")
    return json.loads(found.stdout)


@pytest.mark.parametrize("job", JOBS, ids=[job.namespace for job in JOBS])
def test_hours_and_waits_count_once(month, job):
    (row,) = (row for row in month["rows"] if row["queue"] == job.queue)
    assert (row["namespace"], row["type"]) == (job.namespace, job.type)
    assert row["askedGpuHours"] == pytest.approx(job.asked * job.hours, rel=0.001)
    assert row["chargedGpuHours"] == pytest.approx(job.charged * job.hours, rel=0.001)
    waits = [row[name] for name in ("podsStarted", "waitMeanSeconds", "waitP95AtMostSeconds")]
    bound = next((each for each in WAIT_BUCKETS if each >= job.wait), None)
    assert waits == ([1, job.wait, bound] if job.start > 0 else [0, None, None])


def test_the_outage_is_the_only_gap(month):
    (gap,) = month["gaps"]
    # A sample stands for two scrape intervals.
    assert timestamp(START + OUTAGE[0]) <= gap["from"] <= timestamp(START + OUTAGE[0] + 2 * SCRAPE)
    assert timestamp(START + OUTAGE[1]) <= gap["to"] <= timestamp(START + OUTAGE[1] + 2 * SCRAPE)


def test_idle_hours_are_a_part_of_the_charged(month):
    idle = {row["queue"]: row["idleGpuHours"] for row in month["rows"]}
    assert idle == {
        "Namespace/research": pytest.approx(2 * 6 * 24 + 1, rel=0.002),
        "Namespace/students": pytest.approx(0.5 * JOBS[2].hours, rel=0.002),
        "Namespace/serving": pytest.approx(0.5 * 3 * 24, rel=0.002),
        "Volcano/batch": None,
        HOSTILE: None,
    }
    assert month["notes"] == [
        "dcgm-exporter saw 34% of the charged hours. The rest may have been idle too."
    ]


def test_idle_pods(prometheus):
    pods = json.loads(usage(prometheus, *PERIOD, "--idle", "-o", "json").stdout)["pods"]
    assert [list(pod.values()) for pod in pods] == [
        ["students", "notebook", T4, 1, 1, 25 * DAY],
        ["research", "train", A100, 8, 2, 6 * DAY],
        ["serving", "model", MIG, 1, 1, 3 * DAY],
    ]


LAST_DAYS = "--since", "3d", "--to", timestamp(END)


def test_text_csv_and_html_agree_and_keep_names_as_text(prometheus, tmp_path):
    text = usage(prometheus, *LAST_DAYS, "--html", tmp_path / "a.html").stdout
    assert " ".join(text.splitlines()[3].split()) == "Namespace/research 576.0 576.0 144.0 0 - - -"
    assert " ".join(text.splitlines()[6].split()) == f"{HOSTILE} 0.2 0.2 - 1 5s <=10s <=10s"

    rows = list(csv.DictReader(io.StringIO(usage(prometheus, *LAST_DAYS, "-o", "csv").stdout)))
    assert float(rows[0]["chargedGpuHours"]) == 576
    assert (rows[-1]["queue"], rows[-1]["idleGpuHours"]) == (f"'{HOSTILE}", "")

    page = Page(tmp_path / "a.html")
    assert {HOSTILE, "576.0"} <= set(page.texts["td"])
    assert (page.tags["svg"], page.tags["script"]) == (2, 0)


def test_the_list_of_idle_pods_in_each_form(prometheus, tmp_path):
    text = usage(prometheus, *LAST_DAYS, "--idle", "--html", tmp_path / "a.html").stdout
    assert " ".join(text.splitlines()[3].split()) == f"research train {A100} 2 of 8 3d"
    assert "2 of 8" in Page(tmp_path / "a.html").texts["td"]
    lines = usage(prometheus, *LAST_DAYS, "--idle", "-o", "csv").stdout.splitlines()
    assert lines[0] == "namespace,pod,type,gpus,idleGpus,idleSeconds"


@pytest.mark.parametrize(("cluster", "rows"), [("east", 1), ('w"e\\st}', 0)])
def test_match_chooses_an_installation(prometheus, cluster, rows):
    found = usage(prometheus, *LAST_DAYS, "--by=namespace", f"--match=cluster={cluster}").stdout
    assert found.count("research") == rows
    assert ("Does it scrape gpugate?" in found) == (not rows)


def test_two_installations_are_noticed(prometheus):
    start = -9 * DAY
    for name in "x", "y":
        labels = {"instance": name, "cluster": name}
        for metric, value in (
            ("counted_seconds_total", lambda t: t - start),
            ("leader", lambda _: 1),
        ):
            prometheus.write(f"gpugate_{metric}", labels, scraped(start, start + DAY, value))
    period = "--since=2d", f"--to={START + start + DAY}"
    assert "choose one with --match" in usage(prometheus, *period).stdout
    assert "--match" not in usage(prometheus, *period, "--match=cluster=x").stdout


def test_a_period_between_two_scrapes_is_not_taken_for_an_empty_one(prometheus):
    found = usage(prometheus, "--since=20s", f"--to={END + 30}").stdout
    assert "the period holds too few scrapes" in found


def test_idle_needs_dcgm_exporter(prometheus):
    args = ["usage", f"--prometheus={prometheus.url}", "--idle", f"--to={START}"]
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 2
    assert "--idle needs Prometheus to scrape NVIDIA's dcgm-exporter" in result.stderr
