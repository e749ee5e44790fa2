"""Judges caps and order from the API server's own stream of pods. It uses nothing of webhook/.

A pod counts from the event that shows it without a gate until the one that shows it ended or gone.
One cluster's stream is totally ordered, so the recount is exact. Two streams have no common order:
there the test calls `ending` before it ends a pod, and the pod counts until then.
"""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from gpugate.demo.api import Api, Object, Watch


class Pod(NamedTuple):
    cluster: int
    namespace: str
    name: str
    created: str
    gpus: int
    node: str
    # gated, released, bound or ended
    state: str
    gang: str = ""
    # By the Eviction API. It counts until it has ended, like any other.
    evicted: bool = False

    @property
    def key(self) -> tuple[int, str, str]:
        return self[:3]

    @property
    def age(self) -> tuple[str, str]:
        return self.created, self.name


@dataclass(frozen=True)
class Cap:
    limit: int
    namespaces: Collection[str]
    # If given, only pods that are bound to these nodes count.
    nodes: Collection[str] | None = None

    def used(self, pods: Collection[Pod]) -> int:
        return sum(
            pod.gpus
            for pod in pods
            if pod.state in ("released", "bound")
            and pod.namespace in self.namespaces
            and (self.nodes is None or pod.node in self.nodes)
        )


def places(pods: Collection[Pod], nodes: Mapping[str, int], gpus: int) -> int:
    """How many more pods of this size fit beside the bound ones, on nodes with so many GPUs."""
    free = dict(nodes)
    for pod in pods:
        if pod.state == "bound":
            free[pod.node] -= pod.gpus
    return sum(each // gpus for each in free.values())


class Observer:
    def __init__(self, *apis: Api) -> None:
        self._apis = apis
        self._lock = threading.Lock()
        self._history: list[Pod] = []
        self._now: dict[tuple[int, str, str], Pod] = {}
        self._lists = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for cluster, api in enumerate(self._apis):
                stack.enter_context(Watch(api, "/api/v1/pods", partial(self._see, cluster)))
            self._watches = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._watches.close()

    def _see(self, cluster: int, event: str, obj: Object) -> None:
        if event == "LISTED":
            self._lists += 1
            return
        meta, spec, phase = obj["metadata"], obj["spec"], obj["status"]["phase"]
        if event == "DELETED" or phase in ("Succeeded", "Failed"):
            state = "ended"
        elif spec.get("schedulingGates"):
            state = "gated"
        else:
            state = "bound" if spec.get("nodeName") else "released"
        limits = [container["resources"].get("limits", {}) for container in spec["containers"]]
        gpus = sum(int(each.get("nvidia.com/gpu", 0)) for each in limits)
        names = meta["namespace"], meta["name"], meta["creationTimestamp"]
        gang = meta.get("labels", {}).get("gpugate.io/gang", "")
        conditions = obj["status"].get("conditions", [])
        evicted = any(each.get("reason") == "EvictionByEvictionAPI" for each in conditions)
        self._record(Pod(cluster, *names, gpus, spec.get("nodeName", ""), state, gang, evicted))

    def ending(self, pod: Pod) -> None:
        if len(self._apis) > 1:
            self._record(pod._replace(state="ended"))

    def _record(self, pod: Pod) -> None:
        with self._lock:
            before = self._now.get(pod.key)
            if before != pod and not (before and before.state == "ended"):
                self._now[pod.key] = pod
                self._history.append(pod)

    def all_pods(self) -> list[Pod]:
        with self._lock:
            return list(self._now.values())

    def pods(self, namespaces: Collection[str], *states: str) -> list[Pod]:
        pods = self.all_pods()
        return [p for p in pods if p.namespace in namespaces and (p.state in states or not states)]

    def names(self, namespace: str, state: str) -> set[str]:
        return {pod.name for pod in self.pods([namespace], state)}

    def evicted(self, *namespaces: str) -> set[str]:
        return {pod.name for pod in self.pods(namespaces) if pod.evicted}

    def _replay(self) -> Iterator[tuple[Pod, bool, dict]]:
        """Each change, whether it is a release, and the live pods after it, as they appeared."""
        assert self._lists == len(self._apis), "the observer has missed a part of the stream"
        live: dict[tuple[int, str, str], Pod] = {}
        for pod in self._history.copy():
            before = live.get(pod.key)
            live[pod.key] = pod
            if pod.state == "ended":
                del live[pod.key]
            freed = pod.state in ("released", "bound") and (not before or before.state == "gated")
            yield pod, freed, live

    def peak(self, cap: Cap) -> int:
        return max((cap.used(live.values()) for _, _, live in self._replay()), default=0)

    def releases(self, namespaces: Collection[str]) -> list[str]:
        return [p.name for p, freed, _ in self._replay() if freed and p.namespace in namespaces]

    def gang_starts(self) -> Iterator[tuple[Pod, list[Pod]]]:
        """The first member of each gang to be released, and the live pods at that moment."""
        started = set()
        for pod, freed, live in self._replay():
            if freed and pod.gang and (pod.namespace, pod.gang) not in started:
                started.add((pod.namespace, pod.gang))
                yield pod, list(live.values())

    def overtakings(self, line: Collection[str], caps: Collection[Cap]) -> list[str]:
        """Releases that left no room for the older pods that were waiting in the same cluster.

        `line` is namespaces whose pods are all under the same `caps`. Lifts that fit together are
        sent together, so it is room and not the order of arrival that `strict_fifo` promises.
        """
        found = []
        for pod, freed, live in self._replay():
            if freed and pod.namespace in line:
                pods = list(live.values())
                older = [
                    other
                    for other in pods[: pods.index(pod)]
                    if (other.state, other.cluster) == ("gated", pod.cluster)
                    and other.namespace in line
                    and other.age < pod.age
                ]
                needed = sum(other.gpus for other in older)
                if older and any(cap.used(pods) + needed > cap.limit for cap in caps):
                    found.append(f"{pod.name} passed {older[0].name}")
        return found
