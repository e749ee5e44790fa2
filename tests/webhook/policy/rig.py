"""A cluster in this process, and the form of a table's row."""

import base64
import copy
import json
from dataclasses import dataclass
from itertools import count

import jsonpatch
import pytest

from tests.webhook.policy import rules
from tests.webhook.policy.build import Json
from webhook.admission import review
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.files import snapshot
from webhook.files.config_file import parse_config
from webhook.files.documents import Document
from webhook.offline import apiserver
from webhook.offline.checker import Checker, Result
from webhook.policy.state import State

_SOURCES = (*sources.BEFORE_PODS, sources.PODS)
INFEASIBLE = ("gpu_type_unspecified", "no_node_fits", "exceeds_cap")


def _source(body: Json):
    group = body["apiVersion"].rpartition("/")[0]
    return next(s for s in _SOURCES if (s.kind, s.group) == (body["kind"], group))


def defaulted(body: Json) -> Json:
    """A missing request is its limit."""
    body = copy.deepcopy(body)
    for container in rules.containers(body) if body["kind"] == "Pod" else ():
        if limits := rules.limits(container):
            container["resources"]["requests"] = limits | container["resources"].get("requests", {})
    return body


@dataclass
class Answer:
    """`reason` is a refusal's code, or `admit`."""

    reason: str
    message: str
    warnings: list[str]
    pod: Json
    # The same as `reason`, or `wait`.
    outcome: str


class MovableClock(Clock):
    ahead = 0.0

    def now(self) -> float:
        return super().now() + self.ahead


class Cluster:
    clock_type: type[Clock] = MovableClock

    def __init__(self, *objects: Json, **config) -> None:
        self.config = config
        self.state = State(parse_config(json.dumps(config), "config.yaml"))
        self.store = Store(self.state, self.clock_type())
        self.nodes: dict[str, Json] = {}
        self._numbers = count()
        self._checker = None
        self.put(*sorted(objects, key=lambda body: _SOURCES.index(_source(body))))

    def _named(self, body: Json) -> Json:
        body = defaulted(body)
        body["metadata"].setdefault("name", f"p{next(self._numbers):04}")
        return body

    def put(self, *objects: Json) -> None:
        self.nodes |= {o["metadata"]["name"]: o for o in objects if o["kind"] == "Node"}
        snapshot.load(self.store, [(_source(o), Document(self._named(o), "-", 1)) for o in objects])

    def delete(self, body: Json) -> None:
        source = _source(body)
        self.store.delete(source, snapshot.typed(source, Document(body, "-", 1)).metadata)
        if body["kind"] == "Node":
            self.nodes.pop(body["metadata"]["name"], None)
        self.store.tick()

    def pass_time(self, seconds: float) -> None:
        self.store.tick()
        self.store.clock.ahead += seconds
        self.store.tick()

    def configure(self, **config) -> None:
        self.config = config
        self.store.configure(parse_config(json.dumps(config), "config.yaml"))

    def check(self, body: Json) -> Result:
        """As `gpugate check` does: an admitted pod is released and charged."""
        self._checker = self._checker or Checker(self.state, "team")
        return self._checker.check(Document(self._named(body), "-", 1))

    def lands(self, pod: Json) -> set[str]:
        return {name for name, node in self.nodes.items() if rules.lands(pod, node)}

    def _send(self, handler, body: Json, old: Json | None, now: float, fields: Json) -> Answer:
        meta = body["metadata"]
        request = {
            "uid": f"review-{next(self._numbers)}",
            "kind": {"group": body["apiVersion"].rpartition("/")[0], "kind": body["kind"]},
            "operation": "UPDATE" if old else "CREATE",
            "namespace": meta.get("namespace", ""),
            "object": defaulted(body),
            "oldObject": old and defaulted(old),
        } | fields
        read = review.read(json.dumps({"request": request}).encode())
        verdict = handler(self.state, read, now)
        response = json.loads(review.respond(read, verdict))["response"]
        assert response["uid"] == request["uid"]
        patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
        assert not patch or handler is review.on_mutate
        message = response.get("status", {}).get("message", "")
        reason = message.removeprefix("INFEASIBLE ").partition(":")[0] or "admit"
        assert response["allowed"] == (reason == "admit")
        patched = defaulted(jsonpatch.apply_patch(request["object"], patch))
        outcome = verdict.outcome if response["allowed"] else reason
        return Answer(reason, message, response.get("warnings", []), patched, outcome)

    def mutate(self, body: Json, old: Json | None = None, now: float = 0, **fields) -> Answer:
        return self._send(review.on_mutate, body, old, now, fields)

    def validate(self, body: Json, old: Json | None = None, now: float = 0, **fields) -> Answer:
        return self._send(review.on_validate, body, old, now, fields)

    def _with_runtime_class(self, body: Json) -> Json:
        """The API server merges a pod's RuntimeClass in before each webhook."""
        body = copy.deepcopy(body)
        if found := self.state.cluster.runtime_classes.get(body["spec"].get("runtimeClassName")):
            apiserver.merge_runtime_class(body, found)
        return body

    def create(self, body: Json, now: float = 0, **fields) -> Answer:
        """Both webhooks over the wire format, with the patch applied by `jsonpatch`."""
        first = self.mutate(self._with_runtime_class(body), now=now, **fields)
        if first.reason != "admit":
            return first
        second = self.validate(self._with_runtime_class(first.pod), now=now, **fields)
        second.warnings[:0] = first.warnings
        return second


@dataclass
class Step:
    """A pod, and what must come of it. What is left as None is not judged."""

    body: Json
    outcome: str = "admit"
    # Pieces of the message.
    says: tuple[str, ...] = ()
    # The first container's extended resources, or each named container's.
    gets: Json | None = None
    each_gets: dict[str, Json] | None = None
    lands: str | None = None
    prefers: str | None = None
    # Annotations or fields of the spec; None for absent.
    has: Json | None = None
    # A piece of a warning, or whether there is any.
    warns: str | bool | None = None
    times: int = 1

    def take(self, cluster: Cluster) -> None:
        # The webhooks are asked first, since `check` charges the pod and may overrule them.
        answer = (
            cluster.create(self.body, dryRun=True)
            if self.body["kind"] == "Pod"
            else cluster.validate(self.body)
        )
        assert answer.outcome == self.outcome, (answer.message, answer.warnings)
        result = cluster.check(self.body)
        told = f"{result.message} {result.warnings}"
        outcome = result.reason if result.verdict == "reject" else result.verdict
        assert outcome == self.outcome, told
        if result.verdict == "reject":
            assert result.message.startswith("INFEASIBLE " * (outcome in INFEASIBLE) + outcome)
            assert result.message.isprintable()
        assert [piece for piece in self.says if piece not in result.message] == [], told
        if isinstance(self.warns, str):
            assert any(self.warns in warning for warning in result.warnings), told
        elif self.warns is not None:
            assert bool(result.warnings) == self.warns, told
        if result.pod:
            self._judge(cluster, result.pod)

    def _judge(self, cluster: Cluster, pod: Json) -> None:
        assert rules.faults(pod, cluster.config.get("mode", "")) == []
        if self.gets is not None:
            assert rules.extended(pod["spec"]["containers"][0]) == self.gets
        if self.each_gets is not None:
            assert {c["name"]: rules.extended(c) for c in rules.containers(pod)} == self.each_gets
        if self.lands is not None:
            assert cluster.lands(pod) == set(self.lands.split()), rules.node_affinity(pod)
        if self.prefers is not None:
            scores = {name: rules.score(pod, cluster.nodes[name]) for name in cluster.lands(pod)}
            best = {name for name, score in scores.items() if score == max(scores.values())}
            assert best == set(self.prefers.split()), scores
        if self.has is not None:
            found = pod["spec"] | rules.notes(pod)
            assert {key: found.get(key) for key in self.has} == self.has


def admit(body: Json, **expected) -> Step:
    return Step(body, **expected)


def wait(body: Json, *says: str, **expected) -> Step:
    return Step(body, "wait", says, **expected)


def refuse(body: Json, reason: str, *says: str) -> Step:
    return Step(body, reason, says)


def invalid(body: Json, *says: str) -> Step:
    return refuse(body, "invalid_request", *says)


def unfit(body: Json, *says: str) -> Step:
    return refuse(body, "no_node_fits", *says)


def too_large(body: Json, *says: str) -> Step:
    return refuse(body, "exceeds_cap", *says)


def full(body: Json, *says: str) -> Step:
    return refuse(body, "queue_full", *says)


class Case:
    """Objects, the steps to take among them in order, and the configuration."""

    def __init__(self, objects: list[Json], *steps: Step, **config) -> None:
        self.objects, self.steps, self.config = objects, steps, config

    def run(self) -> None:
        cluster = Cluster(*self.objects, **self.config)
        for number, step in enumerate(self.steps, 1):
            try:
                for _ in range(step.times):
                    step.take(cluster)
            except AssertionError as error:
                raise AssertionError(f"step {number}: {error}") from error


def table(names: str, rows: dict):
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())
