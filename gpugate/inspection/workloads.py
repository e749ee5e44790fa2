"""A workload as kubectl names it, which pods are its own, and what it says of itself."""

import re
from typing import NamedTuple

from gpugate import installed
from gpugate.inspection.podstatus import Event, Remark
from webhook.kube.api import Api
from webhook.kube.listing import list_objects
from webhook.policy.model.objects import ApiObject, Metadata


class Kind(NamedTuple):
    name: str
    group: str
    short: str | None = None
    # The kind through which it makes its pods, and the pattern that it adds to its name for those.
    makes: tuple[str, str] | None = None

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


POD = Kind("Pod", "", "po")
KINDS = (
    # The hash of the template, in an alphabet without vowels.
    Kind("Deployment", "apps", "deploy", ("ReplicaSet", "-[bcdfghjklmnpqrstvwxz2456789]{1,10}")),
    Kind("StatefulSet", "apps", "sts"),
    Kind("DaemonSet", "apps", "ds"),
    Kind("ReplicaSet", "apps", "rs"),
    Kind("Job", "batch"),
    # The time of the run, in minutes since 1970.
    Kind("CronJob", "batch", "cj", ("Job", "-[0-9]{8,}")),
    Kind("ReplicationController", "", "rc"),
)


def kind_named(text: str) -> Kind | None:
    """Reads `deploy`, `Deployment`, `deployments.apps` and the like."""
    resource, _, group = text.lower().partition(".")
    for kind in POD, *KINDS:
        spelt = resource in (kind.name.lower(), kind.plural, kind.short)
        if spelt and group in ("", kind.group, f"v1.{kind.group}"):
            return kind
    return None


class Target(NamedTuple):
    kind: Kind
    namespace: str
    name: str

    def covers(self, kind: str, name: str) -> bool:
        """Whether an object is this workload, or a ReplicaSet or Job that it has made.

        That goes by name, so it needs no more than the pods: a snapshot often has nothing else.
        """
        if self.kind.makes and kind == self.kind.makes[0]:
            return bool(re.fullmatch(re.escape(self.name) + self.kind.makes[1], name))
        return (kind, name) == (self.kind.name, self.name)

    def owns(self, pod: Metadata) -> bool:
        owners = pod.owner_references if pod.namespace == self.namespace else ()
        return any(self.covers(owner.kind, owner.name) for owner in owners)

    @property
    def path(self) -> str:
        api = f"/apis/{self.kind.group}/v1" if self.kind.group else "/api/v1"
        namespace = installed.checked_name("namespace", self.namespace)
        name = installed.checked_name(self.kind.name, self.name)
        return f"{api}/namespaces/{namespace}/{self.kind.plural}/{name}"


class _Spec(ApiObject, frozen=True):
    suspend: bool = False
    replicas: int | None = None


class _Status(ApiObject, frozen=True):
    conditions: tuple[Remark, ...] = ()


class Workload(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


async def last_failed_create(api: Api, target: Target) -> Event | None:
    """The latest Event in which its controller says that a pod was refused."""
    path = f"/api/v1/namespaces/{target.namespace}/events"
    events = [
        event
        async for event in list_objects(api, path, Event, {"fieldSelector": "reason=FailedCreate"})
        if target.covers(event.involved_object.kind, event.involved_object.name)
    ]
    return max(events, key=lambda event: event.last_seen, default=None)
