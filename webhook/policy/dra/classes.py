"""A cluster's DeviceClasses, and the extended resources that they serve."""

from msgspec.structs import replace

from webhook.policy.dra.objects import DeviceClass
from webhook.policy.model.claims import DeviceAsk

# With a class's name after it, a container can ask for that class as for any resource.
RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


class DeviceClasses:
    def __init__(self) -> None:
        self.selectors: dict[str, tuple[str, ...]] = {}
        # An `extendedResourceName` -> the class that serves it.
        self.serving: dict[str, str] = {}
        self._objects: dict[str, DeviceClass] = {}

    def update(self, name: str, obj: DeviceClass | None) -> bool:
        """`obj` is None if the class is gone. False if nothing that we read has changed."""
        before = self.selectors, self.serving
        self._objects.pop(name, None)
        if obj:
            self._objects[name] = obj
        # Of classes that serve one resource, the scheduler takes the newest, then the first name.
        ranked = sorted(self._objects.items(), reverse=True)
        ranked.sort(key=lambda item: item[1].metadata.creation_timestamp or "")
        self.selectors = {n: tuple(s.cel.expression for s in c.spec.selectors) for n, c in ranked}
        self.serving = {c.spec.extended_resource_name: n for n, c in ranked}
        self.serving.pop("", None)
        return before != (self.selectors, self.serving)

    def of_resource(self, resource: str) -> str | None:
        if resource.startswith(RESOURCE_PREFIX):
            return resource.removeprefix(RESOURCE_PREFIX)
        return self.serving.get(resource)

    def with_selectors(self, ask: DeviceAsk) -> DeviceAsk:
        """A class that is not known adds none."""
        return replace(ask, selectors=self.selectors.get(ask.device_class, ()) + ask.selectors)
