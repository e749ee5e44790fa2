"""What the demo shows. Every outcome is read back from the cluster, and a wrong one is an error."""

import textwrap
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import click
import yaml

from gpugate.demo import kubelet, shipped
from gpugate.demo.api import Object, Reply, collection_path
from gpugate.demo.cluster import Cluster
from gpugate.demo.processes import DemoError

T = TypeVar("T")

RESEARCH, SERVING, INTERNS = "example-research", "example-serving", "example-interns"
GATE = {"name": "gpugate.io/queue"}
TIMEOUT_SECONDS = 60


class Conversion(NamedTuple):
    asked: str
    limits: dict[str, str]
    node: str


CONVERSIONS = {
    "plain": Conversion("1 whole H100", {"nvidia.com/gpu": "1"}, "h100"),
    "decimal": Conversion("0.5 of a GPU", {"nvidia.com/mig-3g.20gb": "1"}, "a100-mig"),
    "kai": Conversion("0.25 of a GPU", {"nvidia.com/gpu": "1"}, "t4-sliced"),
    "nvfractions": Conversion("8Gi", {"nvidia.com/gpu": "2"}, "rtx3090-sliced"),
    "hami": Conversion("3000 MiB", {"nvidia.com/gpu": "1"}, "t4-sliced"),
    "volcano": Conversion("4500 MiB", {"nvidia.com/mig-1g.5gb": "1"}, "a100-mig"),
    "graphics": Conversion("0.2, for graphics", {"nvidia.com/gpu": "1"}, "rtx3090-sliced"),
}
SPILLED = [
    Conversion("10Gi", {"nvidia.com/mig-3g.20gb": "1"}, "a100-mig"),
    Conversion("10Gi", {"nvidia.com/mig-3g.20gb": "1"}, "a100-mig"),
    Conversion("10Gi, none left", {"nvidia.com/gpu": "3"}, "rtx3090-sliced"),
]


class Line(NamedTuple):
    """The live pods of one Job, by their index in it."""

    running: list[int]
    waiting: list[int]

    def __str__(self) -> str:
        running, waiting = (" ".join(map(str, part)) or "none" for part in self)
        return f"running: {running:<8} waiting: {waiting}"


def example(name: str) -> list[Object]:
    text = (shipped.EXAMPLES / f"{name}.yaml").read_text()
    objects: list[Object] = list(yaml.safe_load_all(text))
    for obj in objects:
        if obj["kind"] != "Namespace":
            obj["metadata"].setdefault("namespace", "default")
    return objects


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


class Story:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._created: list[Object] = []

    def tell(self) -> None:
        self._create_queues()
        for act in (
            self.conversions,
            self.never_fits,
            self.over_cap,
            self.spill,  # Not right after conversions: the webhook may still count their pods.
            self.two_teams,
            self.nodes_full,
        ):
            act()
            self._clear()

    def conversions(self) -> None:
        heading("Any request style is converted, and the stock scheduler binds it")
        pods = {name: self._create(*example(name)) for name in CONVERSIONS}
        for name, wanted in CONVERSIONS.items():
            _show_conversion(f"{name}.yaml", self._running(pods[name]), wanted)

    def never_fits(self) -> None:
        heading("What can never fit is refused at once")
        for name in "never-fits", "never-fits-job":
            self._refused(f"{name}.yaml", example(name)[0], "INFEASIBLE no_node_fits")

    def over_cap(self) -> None:
        heading("What is over its cap is refused")
        too_large, first, second = example("over-cap")
        self._refused("over-cap.yaml, 4 GPUs", too_large, "INFEASIBLE exceeds_cap")
        node = self._running(self._create(first))["spec"]["nodeName"]
        click.echo(f"  over-cap.yaml, 2 GPUs: {click.style('bound', fg='green')} to {node}")
        self._refused("over-cap.yaml, 1 more", second, "queue_full")

    def spill(self) -> None:
        heading("When the smallest offer is taken, a fraction spills to one that is idle")
        self._create(*example("spill"))
        running = partial(self._pods, "default", "Running")
        self._until("running pods of spill.yaml", lambda: len(running()), len(SPILLED))
        by_node = sorted(running(), key=lambda pod: pod["spec"]["nodeName"])
        for pod, wanted in zip(by_node, SPILLED, strict=True):
            _show_conversion("spill.yaml", pod, wanted)

    def two_teams(self) -> None:
        heading("Two teams share a pool: a sweep waits its turn while the other team runs")
        sweep = self._create(*example("sweep"))
        self._show_line("sweep.yaml, 7 trials, cap 3", sweep, Line([0, 1, 2], [3, 4, 5, 6]))
        self._create(*example("serving"))
        self._until("running pods of serving.yaml", lambda: len(self._pods(SERVING, "Running")), 2)
        click.echo(f"  {'serving.yaml, the other team':<32}running: both pods")
        self._bars()
        # The Job controller creates pods in parallel, so their age need not follow their index.
        trials = [_index(pod) for pod in sorted(self._pods(RESEARCH), key=_age)]
        while len(trials) > 1:
            self._finish(ended := trials.pop(0))
            wanted = Line(sorted(trials[:3]), sorted(trials[3:]))
            self._show_line(f"trial {ended} ends", sweep, wanted)

        heading("A gang goes together or not at all")
        gang = self._create(*example("gang"))
        self._show_line("gang.yaml, 3 pods, 2 GPUs free", gang, Line([], [0, 1, 2]))
        self._finish(*trials)
        self._show_line("the sweep's last trial ends", gang, Line([0, 1, 2], []))
        self._bars()

    def nodes_full(self) -> None:
        heading("With no cap, a gang waits until the nodes have room for all of it")
        in_the_way = self._running(self._create(*example("plain")))
        click.echo(f"  {'plain.yaml, 1 of the 8 H100s':<32}running")
        job, workers = self._create(*example("indexed-job")), [0, 1, 2, 3]
        why = self._event(job, "NodesFull")
        self._show_line("indexed-job.yaml, 4 x 2 H100s", job, Line([], workers))
        _quote(why)
        kubelet.finish(self._api, in_the_way)
        self._show_line("plain.yaml ends", job, Line(workers, []))

    def _create_queues(self) -> None:
        for queue in example("queues"):
            self._cluster.create_namespace(**queue["metadata"])
        # One watch brings all namespaces, in order: when the last one's cap is seen, all are.
        probe = example("over-cap")[1]

        def gated() -> bool:
            reply = self._submit(probe, dryRun="All")
            return reply.status == 201 and _is_gated(reply.body)

        self._until(f"a gate on pods in {INTERNS}", gated, True)

    def _submit(self, obj: Object, **query: str) -> Reply:
        return self._api.request("POST", collection_path(obj), obj, "application/json", **query)

    def _create(self, obj: Object) -> Object:
        self._created.append(self._api.create(obj))
        return self._created[-1]

    def _refused(self, what: str, obj: Object, code: str) -> None:
        reply = self._submit(obj)
        if reply.status < 300:
            raise DemoError(f"{what}: expected {code}, but it was admitted")
        message = reply.body["message"].split("denied the request: ", 1)[-1]
        if not message.startswith(f"{code}:"):
            raise DemoError(f"{what}: expected {code}, but got {message}")
        click.echo(f"  {what}: {click.style('refused', fg='red')}")
        _quote(message)

    def _event(self, about: Object, reason: str) -> str:
        """Wait for an Event on the object, and return its message."""
        meta = about["metadata"]
        events = partial(
            self._api.items,
            f"/api/v1/namespaces/{meta['namespace']}/events",
            fieldSelector=f"involvedObject.uid={meta['uid']},reason={reason}",
        )
        self._until(f"an Event {reason} on {meta['name']}", lambda: bool(events()), True)
        return str(events()[0]["message"])

    def _running(self, pod: Object) -> Object:
        name = pod["metadata"]["name"]
        self._until(f"pod {name}", lambda: self._api.get(pod)["status"]["phase"], "Running")
        return dict(self._api.get(pod))

    def _pods(self, namespace: str, phase: str | None = None, **query: str) -> list[Object]:
        pods = self._api.items(f"/api/v1/namespaces/{namespace}/pods", **query)
        return [pod for pod in pods if phase in (None, pod["status"]["phase"])]

    def _show_line(self, event: str, job: Object, wanted: Line) -> None:
        namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]

        def line() -> Line:
            pods = self._pods(namespace, labelSelector=f"job-name={name}")
            return Line(
                sorted(_index(pod) for pod in pods if pod["status"]["phase"] == "Running"),
                sorted(_index(pod) for pod in pods if _is_gated(pod)),
            )

        click.echo(f"  {event:<32}{self._until(f'Job {name}', line, wanted)}")

    def _finish(self, trial: int) -> None:
        trials = self._pods(RESEARCH, "Running", labelSelector="job-name=sweep")
        kubelet.finish(self._api, next(pod for pod in trials if _index(pod) == trial))

    def _bars(self) -> None:
        click.secho("\n$ gpugate queues", dim=True)
        if self._cluster.show("queues") != 0:
            raise DemoError("`gpugate queues` failed")
        click.echo()

    def _clear(self) -> None:
        while self._created:
            self._api.delete(self._created.pop(), propagationPolicy="Background")
        for namespace in "default", RESEARCH, SERVING, INTERNS:
            self._api.delete(f"/api/v1/namespaces/{namespace}/pods")
        left = {"fieldSelector": "metadata.namespace!=gpugate-system"}
        self._until("pods left", lambda: len(self._api.items("/api/v1/pods", **left)), 0)

    def _until(self, what: str, read: Callable[[], T], wanted: T) -> T:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (found := read()) != wanted and time.monotonic() < deadline:
            time.sleep(0.05)
        _expect(what, found, wanted)
        return found


def _show_conversion(file: str, pod: Object, wanted: Conversion) -> None:
    spec = pod["spec"]
    limits = spec["containers"][0]["resources"].get("limits", {})
    _expect(file, (limits, spec["nodeName"]), (wanted.limits, wanted.node))
    given = ", ".join(f"{resource}: {count}" for resource, count in limits.items())
    click.echo(
        f"  {file:<17}{wanted.asked:<18}-> {given:<26}"
        f"{click.style('bound', fg='green')} to {spec['nodeName']}"
    )


def _quote(message: str) -> None:
    click.echo(textwrap.indent(textwrap.fill(message, 96, break_on_hyphens=False), "    "))


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise DemoError(f"{what}: expected {wanted!r}, but found {found!r}")


def _is_gated(pod: Object) -> bool:
    return GATE in pod["spec"].get("schedulingGates", [])


def _age(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])
