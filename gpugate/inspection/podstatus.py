"""What the scheduler, the kubelet and our releaser have said of a pod."""

from gpugate import installed
from webhook.kube.api import Api
from webhook.kube.listing import list_objects
from webhook.policy.model.objects import ApiObject, Metadata

# NVIDIA's device plugin says so when it will not give one container several replicas.
SEVERAL_REPLICAS = "maximum request size for shared resources is 1"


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


class Reported(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    status: Status = Status()


class Event(Remark, frozen=True):
    metadata: Metadata = Metadata()


async def last_event(api: Api, meta: Metadata) -> Event | None:
    """The latest of the Events that our releaser wrote on a pod."""
    path = f"/api/v1/namespaces/{installed.checked_name('namespace', meta.namespace)}/events"
    ours = {"fieldSelector": f"involvedObject.uid={meta.uid},source=gpugate"}
    events = [event async for event in list_objects(api, path, Event, ours)]
    return max(events, key=lambda event: event.metadata.creation_timestamp or "", default=None)
