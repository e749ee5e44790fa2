"""How the demo submits examples, waits for their outcomes and prints them."""

import textwrap
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import click
import yaml

from gpugate.demo import shipped
from gpugate.demo.api import Object, Reply, collection_path
from gpugate.demo.cluster import NAMESPACE, Cluster
from gpugate.demo.processes import DemoError

T = TypeVar("T")

GATE = {"name": "gpugate.io/queue"}
TIMEOUT_SECONDS = 60


def example(name: str) -> list[Object]:
    text = (shipped.EXAMPLES / f"{name}.yaml").read_text()
    objects: list[Object] = list(yaml.safe_load_all(text))
    for obj in objects:
        if obj["kind"] != "Namespace":
            obj["metadata"].setdefault("namespace", "default")
    return objects


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def quote(message: str) -> None:
    click.echo(textwrap.indent(textwrap.fill(message, 96, break_on_hyphens=False), "    "))


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise DemoError(f"{what}: expected {wanted!r}, but found {found!r}")


def until(what: str, read: Callable[[], T], wanted: T) -> T:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.05)
    expect(what, found, wanted)
    return found


def is_gated(pod: Object) -> bool:
    return GATE in pod["spec"].get("schedulingGates", [])


class Stage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._created: list[Object] = []
        self._namespaces = ["default"]

    def create_queues(self, queues: list[Object]) -> None:
        """They outlast `clear`. The last one must be under a cap."""
        for queue in queues:
            self._cluster.create_namespace(**queue["metadata"])
            self._namespaces.append(queue["metadata"]["name"])
        # One watch brings all namespaces, in order: when the last one's cap is seen, all are.
        (probe,), last = example("plain"), self._namespaces[-1]
        probe["metadata"]["namespace"] = last

        def gated() -> bool:
            reply = self._submit(probe, dryRun="All")
            return reply.status == 201 and is_gated(reply.body)

        until(f"a gate on pods in {last}", gated, True)

    def _submit(self, obj: Object, **query: str) -> Reply:
        return self._api.request("POST", collection_path(obj), obj, "application/json", **query)

    def create(self, obj: Object) -> Object:
        self._created.append(self._api.create(obj))
        return self._created[-1]

    def refused(self, what: str, obj: Object, code: str) -> None:
        reply = self._submit(obj)
        if reply.status < 300:
            raise DemoError(f"{what}: expected {code}, but it was admitted")
        message = reply.body["message"].split("denied the request: ", 1)[-1]
        if not message.startswith(f"{code}:"):
            raise DemoError(f"{what}: expected {code}, but got {message}")
        click.echo(f"  {what}: {click.style('refused', fg='red')}")
        quote(message)

    def events(self, namespace: str, reason: str, **about: str) -> list[Object]:
        """Keywords are fields of the object that they are about."""
        fields = (f"involvedObject.{key}={value}" for key, value in about.items())
        chosen = ",".join([f"reason={reason}", *fields])
        return self._api.items(f"/api/v1/namespaces/{namespace}/events", fieldSelector=chosen)

    def event(self, about: Object, reason: str) -> str:
        """Wait for an Event on the object, and return its message."""
        meta = about["metadata"]
        events = partial(self.events, meta["namespace"], reason, uid=meta["uid"])
        until(f"an Event {reason} on {meta['name']}", lambda: bool(events()), True)
        return str(events()[0]["message"])

    def running(self, pod: Object) -> Object:
        name = pod["metadata"]["name"]
        until(f"pod {name}", lambda: self._api.get(pod)["status"]["phase"], "Running")
        return dict(self._api.get(pod))

    def pods(self, namespace: str, phase: str | None = None, **query: str) -> list[Object]:
        pods = self._api.items(f"/api/v1/namespaces/{namespace}/pods", **query)
        return [pod for pod in pods if phase in (None, pod["status"]["phase"])]

    def show_queues(self, *names: str) -> None:
        click.secho(f"\n$ {' '.join(('gpugate', 'queues', *names))}", dim=True)
        if self._cluster.show("queues", *names) != 0:
            raise DemoError("`gpugate queues` failed")
        click.echo()

    def clear(self) -> None:
        while self._created:
            self._api.delete(self._created.pop(), propagationPolicy="Background")
        for namespace in self._namespaces:
            self._api.delete(f"/api/v1/namespaces/{namespace}/pods")
        left = {"fieldSelector": f"metadata.namespace!={NAMESPACE}"}
        until("pods left", lambda: len(self._api.items("/api/v1/pods", **left)), 0)
