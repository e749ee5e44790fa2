"""Changes to a pod, gathered as a JSON patch. A change that is already there adds nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from webhook.policy.model.objects import (
    Affinity,
    Container,
    EnvVar,
    Named,
    NodeAffinity,
    NodeSelector,
    Pod,
    Preference,
    Term,
)
from webhook.policy.model.requests import ContainerRequest, Role

Patch = list[dict[str, Any]]


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class PodPatch:
    """Values in the patch may be the structs of `objects`; msgspec encodes them."""

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.operations: Patch = []
        self.annotations = dict(pod.metadata.annotations)
        self._labels = dict(pod.metadata.labels)
        self._lists: set[str] = set()

    def set(self, path: str, value: object, op: str = "add") -> None:
        self.operations.append({"op": op, "path": path, "value": value})

    def append(self, path: str, existing: Sequence[object], value: object) -> None:
        if existing or path in self._lists:
            self.set(f"{path}/-", value)
        else:
            self.set(path, [value])
            self._lists.add(path)

    def annotate(self, key: str, value: str | None) -> None:
        """None removes the annotation."""
        self._set_key("/metadata/annotations", self.annotations, key, value)

    def label(self, key: str, value: str | None) -> None:
        self._set_key("/metadata/labels", self._labels, key, value)

    def _set_key(self, parent: str, present: dict[str, str], key: str, value: str | None) -> None:
        if present.get(key) == value:
            return
        path = f"{parent}/{_escape(key)}"
        if value is None:
            del present[key]
            self.operations.append({"op": "remove", "path": path})
            return
        if present:
            self.set(path, value)
        else:
            self.set(parent, {key: value})
        present[key] = value

    def container(self, container: ContainerRequest) -> tuple[str, Container]:
        spec, index = self.pod.spec, container.index
        if container.role is Role.MAIN:
            return f"/spec/containers/{index}", spec.containers[index]
        return f"/spec/initContainers/{index}", spec.init_containers[index]

    def resources(
        self, target: ContainerRequest, drop: Iterable[str], add: Mapping[str, str]
    ) -> None:
        """Change requests and limits alike: the API server has copied one into the other."""
        path, container = self.container(target)
        old = container.resources
        if old is None:
            if add:
                self.set(f"{path}/resources", {"limits": add, "requests": add})
            return
        for side, amounts in ("limits", old.limits), ("requests", old.requests):
            new = {name: text for name, text in amounts.items() if name not in drop} | dict(add)
            if new != amounts:
                self.set(f"{path}/resources/{side}", new)

    def use_claim(self, target: ContainerRequest, entry: str) -> None:
        path, container = self.container(target)
        if container.resources is None:
            self.set(f"{path}/resources", {"claims": [Named(entry)]})
        else:
            self.append(f"{path}/resources/claims", container.resources.claims, Named(entry))

    def env(self, target: ContainerRequest, name: str, value: str) -> None:
        path, container = self.container(target)
        wanted = EnvVar(name, value)
        places = [i for i, variable in enumerate(container.env) if variable.name == name]
        if not places:
            self.append(f"{path}/env", container.env, wanted)
        for i in places:
            if container.env[i] != wanted:
                self.set(f"{path}/env/{i}", wanted, "replace")

    def node_affinity(self, terms: tuple[Term, ...], prefer: Sequence[Preference] = ()) -> None:
        """Set the required terms, and add preferences. Call it once."""
        affinity = self.pod.spec.affinity
        old = (affinity and affinity.node_affinity) or NodeAffinity()
        preferred = old.preferred_during_scheduling_ignored_during_execution
        required = old.required_during_scheduling_ignored_during_execution
        added = tuple(each for each in prefer if each not in preferred)
        new = NodeAffinity(NodeSelector(terms) if terms else required, preferred + added)
        if new == old:
            return
        if affinity is None:
            self.set("/spec/affinity", Affinity(new))
        else:
            self.set("/spec/affinity/nodeAffinity", new)
