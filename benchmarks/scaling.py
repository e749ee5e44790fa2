"""The CPU of `gpugate check` for ten times the waiting queues, or ten times the gang members."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import hardware, pods
from benchmarks.hardware import H100, ZONES, Node
from benchmarks.options import Options
from benchmarks.pods import Ask
from benchmarks.results import Figure, Invalid, Outcome
from gpugate.demo.api import Object

ROUNDS = 5
_ASK = Ask(1000, 1024, units=1)


class Scenario(NamedTuple):
    queues: list[Object]
    pods: list[Object]
    # How many of the pods must be told to wait.
    waiting: int
    nodes: int = 1


def _queue(name: str, gpus: int, **settings: str) -> Object:
    settings |= {"max-gpus": str(gpus), "when-full": "wait", "depth": "0"}
    metadata = {"name": name, "annotations": {f"gpugate.io/{k}": v for k, v in settings.items()}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _own_caps(count: int) -> Scenario:
    """Each queue runs one pod, and a second waits for that queue's cap."""
    names = [f"team-{i}" for i in range(count)]
    made = [pods.bare(_ASK, name, pod) for name in names for pod in ("first", "second")]
    return Scenario([_queue(name, 1) for name in names], made, count)


def _one_parent(order: str, count: int) -> Scenario:
    """Each queue has room for its pod, but their parent has room for only one."""
    names = [f"team-{i}" for i in range(count + 1)]
    parent = _queue("parent", 1, scheduling=order, namespaces="*")
    queues = [parent, *(_queue(name, 1, parent="parent") for name in names)]
    return Scenario(queues, [pods.bare(_ASK, name, "first") for name in names], count)


def _gang(count: int) -> Scenario:
    """Each member waits, until the last one lets them all go."""
    members = [pods.bare(_ASK, "team", f"member-{i}") for i in range(count)]
    for member in members:
        member["metadata"]["labels"] = {"gpugate.io/gang": "job"}
        member["metadata"]["annotations"]["gpugate.io/gang-size"] = str(count)
    return Scenario([_queue("team", count)], members, count - 1, -(-count // H100.cards))


def _cpu_seconds(scenario: Scenario) -> float:
    """The median for the whole command, its start included."""
    with tempfile.TemporaryDirectory() as folder:
        cluster, new = Path(folder, "cluster.json"), Path(folder, "pods.json")
        nodes = (Node(f"node-{i}", H100, ZONES[0], H100.gib * 2**20) for i in range(scenario.nodes))
        cluster.write_text(json.dumps([*map(hardware.manifest, nodes), *scenario.queues]))
        new.write_text(json.dumps(scenario.pods))
        argv = [sys.executable, "-m", "gpugate", "check", "-ojson", f"--cluster={cluster}", new]
        costs = []
        for _ in range(ROUNDS):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            done = subprocess.run(argv, capture_output=True, text=True, check=False)
            costs.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    if done.returncode:
        raise Invalid(f"gpugate check failed: {done.stdout[-500:]}{done.stderr[-500:]}")
    verdicts = Counter(result["verdict"] for result in json.loads(done.stdout))
    if verdicts["wait"] != scenario.waiting:
        raise Invalid(f"{scenario.waiting} pods should wait, but check says {dict(verdicts)}")
    return statistics.median(costs)


def measure(options: Options) -> Outcome:
    queues, members = options.waiting_queues, options.gang
    cases: list[tuple[str, Callable[[int], Scenario], int]] = [
        ("queues, each at its own cap", _own_caps, queues),
        ("queues under one `strict_fifo` cap", partial(_one_parent, "strict_fifo"), queues),
        ("queues under one `greedy_capacity` cap", partial(_one_parent, "greedy_capacity"), queues),
        ("members of one gang", _gang, members),
    ]
    figures = []
    for name, build, count in cases:
        large, small, start = (_cpu_seconds(build(n)) for n in (count, count // 10, 1))
        what, tenth = f"CPU for {count:,} {name}", f"{count // 10:,}"
        figures.append(Figure(what, large, "s", tenth, small, 10))
        figures.append(
            Figure("- less the command's start", large - start, "s", tenth, small - start)
        )
    return Outcome("`gpugate check` with ten times as much waiting", figures)
