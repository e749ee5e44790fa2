"""A namespace of the sandbox, with the few verbs that tests of waiting need."""

from collections.abc import Mapping

from gpugate.demo import kubelet
from gpugate.demo.api import Api, Object
from tests.e2e import build
from tests.e2e.sandbox import Sandbox, dry_run
from tests.e2e.wait import eventually


def settings(**values: object) -> dict[str, str]:
    """`max_gpus=8` is the annotation `gpugate.io/max-gpus: "8"`."""
    return {f"gpugate.io/{key.replace('_', '-')}": str(value) for key, value in values.items()}


def member_of(gang: str, size: int) -> dict[str, Mapping[str, str]]:
    return {"labels": settings(gang=gang), "annotations": settings(gang_size=size)}


class Team:
    def __init__(self, api: Api, name: str) -> None:
        self.api, self.name = api, name

    @classmethod
    def new(cls, sandbox: Sandbox, more: Mapping[str, str] | None = None, **values) -> "Team":
        return cls(sandbox.api, sandbox.namespace(settings(**values) | dict(more or {})))

    def pod(self, name: str, gpus: object = 1, **fields) -> Object:
        return build.pod(self.name, name, gpus=gpus, **fields)

    def submit(self, *names: str, **fields) -> None:
        """Pods of one second are ordered by name, so tests name theirs in order."""
        for name in names:
            self.api.create(self.pod(name, **fields))

    def answer(self, **fields) -> str:
        """Why such a pod is refused, or "admitted". It is a dry run."""
        pod = self.pod("probe", **fields)
        reply = dry_run(self.api, pod)
        return "admitted" if reply.status == 201 else reply.body["message"]

    def is_told(self, reason: str, **fields) -> str:
        def check() -> str:
            answer = self.answer(**fields)
            assert reason in answer, answer
            return answer

        return eventually(check)

    def get(self, name: str) -> Object:
        return self.api.get(self.pod(name))

    def finish(self, *names: str) -> None:
        for name in names:
            kubelet.finish(self.api, self.pod(name))

    def annotate(self, **values: object) -> None:
        patch = {"metadata": {"annotations": settings(**values)}}
        self.api.patch(f"/api/v1/namespaces/{self.name}", patch)

    def placed(self) -> dict[str, str]:
        """The node of each live pod that has no gate; empty for one that is not bound."""
        return {
            pod["metadata"]["name"]: pod["spec"].get("nodeName", "")
            for pod in self.api.items(f"/api/v1/namespaces/{self.name}/pods")
            if not pod["spec"].get("schedulingGates")
            and pod["status"]["phase"] not in ("Succeeded", "Failed")
        }

    def runs(self, *names: str) -> dict[str, str]:
        """Wait until just these pods are bound, and no other is released."""

        def check() -> list[dict[str, str]]:
            placed = self.placed()
            assert placed.keys() == set(names), placed
            assert all(placed.values()), placed
            return [placed]

        return eventually(check)[0]

    def runs_any(self, count: int) -> dict[str, str]:
        """The same for so many pods, whose names a controller has chosen."""

        def check() -> dict[str, str]:
            placed = self.placed()
            assert len(placed) == count, placed
            assert all(placed.values()), placed
            return placed

        return eventually(check)

    def event(self, name: str, reason: str, saying: str = "") -> Object:
        """Wait for an Event of ours. It also shows that a round has left the pod waiting."""
        path = f"/api/v1/namespaces/{self.name}/events"
        chosen = f"involvedObject.name={name},source=gpugate,reason={reason}"

        def check() -> Object:
            events = self.api.items(path, fieldSelector=chosen)
            found = [event for event in events if saying in event["message"]]
            assert found, f"no Event {reason} on {name} says {saying!r}: {events}"
            return found[0]

        return eventually(check)
