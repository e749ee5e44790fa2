"""What the demo shows. Every outcome is read back from the cluster, and a wrong one is an error."""

from functools import partial
from typing import NamedTuple

import click

from gpugate.demo import kubelet
from gpugate.demo.api import Object
from gpugate.demo.cluster import Cluster
from gpugate.demo.stage import Stage, example, expect, heading, is_gated, quote, until

RESEARCH, SERVING, INTERNS = "example-research", "example-serving", "example-interns"
LAB, VISION, SPEECH = "example-lab", "example-vision", "example-speech"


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


class Story:
    def __init__(self, cluster: Cluster) -> None:
        self._stage, self._api = Stage(cluster), cluster.api

    def tell(self) -> None:
        self._stage.create_queues(example("queues"))
        for act in (
            self.conversions,
            self.never_fits,
            self.over_cap,
            self.spill,  # Not right after conversions: the webhook may still count their pods.
            self.two_teams,
            self.nodes_full,
            self.shares,
            self.claims,
        ):
            act()
            self._stage.clear()

    def conversions(self) -> None:
        heading("Any request style is converted, and the stock scheduler binds it")
        pods = {name: self._stage.create(*example(name)) for name in CONVERSIONS}
        for name, wanted in CONVERSIONS.items():
            _show_conversion(f"{name}.yaml", self._stage.running(pods[name]), wanted)

    def never_fits(self) -> None:
        heading("What can never fit is refused at once")
        for name in "never-fits", "never-fits-job":
            self._stage.refused(f"{name}.yaml", example(name)[0], "INFEASIBLE no_node_fits")

    def over_cap(self) -> None:
        heading("What is over its cap is refused")
        too_large, first, second = example("over-cap")
        self._stage.refused("over-cap.yaml, 4 GPUs", too_large, "INFEASIBLE exceeds_cap")
        node = self._stage.running(self._stage.create(first))["spec"]["nodeName"]
        click.echo(f"  over-cap.yaml, 2 GPUs: {click.style('bound', fg='green')} to {node}")
        self._stage.refused("over-cap.yaml, 1 more", second, "queue_full")

    def spill(self) -> None:
        heading("When the smallest offer is taken, a fraction spills to one that is idle")
        self._stage.create(*example("spill"))
        running = partial(self._stage.pods, "default", "Running")
        until("running pods of spill.yaml", lambda: len(running()), len(SPILLED))
        by_node = sorted(running(), key=lambda pod: pod["spec"]["nodeName"])
        for pod, wanted in zip(by_node, SPILLED, strict=True):
            _show_conversion("spill.yaml", pod, wanted)

    def two_teams(self) -> None:
        heading("Two teams share a pool: a sweep waits its turn while the other team runs")
        sweep = self._stage.create(*example("sweep"))
        self._show_line("sweep.yaml, 7 trials, cap 3", sweep, Line([0, 1, 2], [3, 4, 5, 6]))
        self._stage.create(*example("serving"))
        until("running pods of serving.yaml", lambda: len(self._stage.pods(SERVING, "Running")), 2)
        click.echo(f"  {'serving.yaml, the other team':<32}running: both pods")
        self._stage.show_queues()
        # The Job controller creates pods in parallel, so their age need not follow their index.
        trials = [_index(pod) for pod in sorted(self._stage.pods(RESEARCH), key=_age)]
        while len(trials) > 1:
            self._finish(ended := trials.pop(0))
            wanted = Line(sorted(trials[:3]), sorted(trials[3:]))
            self._show_line(f"trial {ended} ends", sweep, wanted)

        heading("A gang goes together or not at all")
        gang = self._stage.create(*example("gang"))
        self._show_line("gang.yaml, 3 pods, 2 GPUs free", gang, Line([], [0, 1, 2]))
        self._finish(*trials)
        self._show_line("the sweep's last trial ends", gang, Line([0, 1, 2], []))
        self._stage.show_queues()

    def nodes_full(self) -> None:
        heading("With no cap, a gang waits until the nodes have room for all of it")
        in_the_way = self._stage.running(self._stage.create(*example("plain")))
        click.echo(f"  {'plain.yaml, 1 of the 8 H100s':<32}running")
        job, workers = self._stage.create(*example("indexed-job")), [0, 1, 2, 3]
        why = self._stage.event(job, "NodesFull")
        self._show_line("indexed-job.yaml, 4 x 2 H100s", job, Line([], workers))
        quote(why)
        kubelet.finish(self._api, in_the_way)
        self._show_line("plain.yaml ends", job, Line(workers, []))

    def shares(self) -> None:
        heading("One team borrows the pool, and the other gets its share back")
        self._stage.create_queues(example("shares"))
        self._stage.create(*example("borrow"))
        self._show_use("borrow.yaml, 8 pods", {VISION: 8, SPEECH: 0})
        self._stage.show_queues(LAB)
        self._stage.create(*example("take-back"))
        self._show_use("take-back.yaml, 6 pods", {VISION: 4, SPEECH: 4})
        evictions = partial(self._stage.events, VISION, "Reclaimed", kind="Pod")
        until("evictions", lambda: len(evictions()), 4)
        click.echo(
            f"  4 pods of borrow.yaml are {click.style('evicted', fg='yellow')}. One is told:"
        )
        quote(evictions()[0]["message"])
        self._stage.show_queues(LAB)

    def claims(self) -> None:
        heading("Resource claims (DRA) count against a cap, each by its part of a GPU")
        template, deployment = example("claim")
        self._stage.create(template)
        self._stage.create(deployment | {"spec": deployment["spec"] | {"replicas": 0}})
        # One at a time: kube-scheduler 1.34.3 can miss the last share of a GPU if all come at once.
        for count in 1, 2, 3:
            self._api.patch(deployment, {"spec": {"replicas": count}})
            until("claim.yaml", lambda: len(self._stage.pods(INTERNS, "Running")), count)
        self._show_use("claim.yaml, 3 thirds of an L4", {INTERNS: 3})
        self._stage.show_queues(INTERNS)

    def _show_use(self, event: str, wanted: dict[str, int]) -> None:
        def use() -> dict[str, int]:
            return {team: len(self._stage.pods(team, "Running")) for team in wanted}

        found = until(f"running pods after {event}", use, wanted)
        click.echo(f"  {event:<32}running: {', '.join(f'{n} in {t}' for t, n in found.items())}")

    def _show_line(self, event: str, job: Object, wanted: Line) -> None:
        namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]

        def line() -> Line:
            pods = self._stage.pods(namespace, labelSelector=f"job-name={name}")
            return Line(
                sorted(_index(pod) for pod in pods if pod["status"]["phase"] == "Running"),
                sorted(_index(pod) for pod in pods if is_gated(pod)),
            )

        click.echo(f"  {event:<32}{until(f'Job {name}', line, wanted)}")

    def _finish(self, trial: int) -> None:
        trials = self._stage.pods(RESEARCH, "Running", labelSelector="job-name=sweep")
        kubelet.finish(self._api, next(pod for pod in trials if _index(pod) == trial))


def _show_conversion(file: str, pod: Object, wanted: Conversion) -> None:
    spec = pod["spec"]
    limits = spec["containers"][0]["resources"].get("limits", {})
    expect(file, (limits, spec["nodeName"]), (wanted.limits, wanted.node))
    given = ", ".join(f"{resource}: {count}" for resource, count in limits.items())
    click.echo(
        f"  {file:<17}{wanted.asked:<18}-> {given:<26}"
        f"{click.style('bound', fg='green')} to {spec['nodeName']}"
    )


def _age(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])
