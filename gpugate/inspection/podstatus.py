"""What the scheduler, the kubelet and our releaser have said of a pod."""

from gpugate import installed
from webhook.kube.api import Api
from webhook.kube.listing import list_objects
from webhook.policy.model.objects import ApiObject, Metadata

# What NVIDIA's device plugin and GKE's say when they will not give a container several replicas.
_SEVERAL_REPLICAS = (
    "maximum request size for shared resources is 1",
    "invalid request for sharing GPU",
)


class Remark(ApiObject, frozen=True):
    """The fields that a condition, a container's state, a pod's status and an Event share."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.reason, self.message)))


class _State(ApiObject, frozen=True):
    waiting: Remark | None = None


class _Container(ApiObject, frozen=True):
    name: str = ""
    state: _State = _State()


class Status(Remark, frozen=True):
    phase: str = ""
    conditions: tuple[Remark, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()

    @property
    def failed_for_several_replicas(self) -> bool:
        return any(words in self.message for words in _SEVERAL_REPLICAS)


class Reported(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    status: Status = Status()


class Reference(ApiObject, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class Event(Remark, frozen=True):
    metadata: Metadata = Metadata()
    involved_object: Reference = Reference()
    last_timestamp: str | None = None

    @property
    def last_seen(self) -> str:
        return self.last_timestamp or self.metadata.creation_timestamp or ""


async def last_event(api: Api, meta: Metadata) -> Event | None:
    """The latest of the Events that our releaser wrote on a pod."""
    path = f"/api/v1/namespaces/{installed.checked_name('namespace', meta.namespace)}/events"
    ours = {"fieldSelector": f"involvedObject.uid={meta.uid},source=gpugate"}
    events = [event async for event in list_objects(api, path, Event, ours)]
    return max(events, key=lambda event: event.metadata.creation_timestamp or "", default=None)
