"""What a command can learn of the installation in a live cluster."""

import re
from typing import TypeVar

import msgspec

from gpugate.terminal import duration
from webhook import clock
from webhook.cache.sources import ConfigMap
from webhook.errors import InputError
from webhook.files.config_file import parse_config
from webhook.kube import wire
from webhook.kube.api import Api, ApiError, tolerating
from webhook.policy.model.config import Config
from webhook.policy.model.objects import ApiObject, Pod
from webhook.release import lease

T = TypeVar("T")

CONFIG_MAP = "gpugate-config"
# Allowed between the clock of the Lease's holder and ours.
SKEW_SECONDS = 5


class _LeaseSpec(ApiObject, frozen=True):
    holder_identity: str | None = None
    renew_time: str | None = None
    lease_duration_seconds: int = 15


class _Lease(ApiObject, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


async def find(api: Api, path: str, type: type[T]) -> T | None:
    """GET one object; None if it does not exist."""
    with tolerating(404):
        try:
            return wire.decode(await api.request("GET", path), type)
        except ValueError as error:
            raise ApiError(0, f"GET {path}: the answer is not that object: {error}") from None
    return None


def checked_name(kind: str, name: str) -> str:
    """Return a name that a user typed, once it is known to be safe in a URL."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot be the name of a {kind}")
    return name


def pod_path(namespace: str, name: str) -> str:
    namespace, name = checked_name("namespace", namespace), checked_name("pod", name)
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def no_pod(namespace: str, name: str) -> InputError:
    return InputError(f"there is no pod {name!r} in namespace {namespace!r}; name another with -n")


async def pod(api: Api, namespace: str, name: str) -> Pod:
    found = await find(api, pod_path(namespace, name), Pod)
    if found is None:
        raise no_pod(namespace, name)
    return found


async def may(api: Api, verb: str, group: str, resource: str, namespace: str = "") -> bool:
    """Whether the caller has this right, in a namespace or else in the whole cluster."""
    spec = {"resourceAttributes": _attributes(verb, group, resource, namespace)}
    return await _is_allowed(api, "selfsubjectaccessreviews", spec)


async def account_may(
    api: Api, namespace: str, account: str, verb: str, group: str, resource: str
) -> bool:
    """Whether a ServiceAccount has this right in the whole cluster. Few callers may ask."""
    accounts = "system:serviceaccounts"
    spec = {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": [accounts, f"{accounts}:{namespace}", "system:authenticated"],
        "resourceAttributes": _attributes(verb, group, resource, ""),
    }
    return await _is_allowed(api, "subjectaccessreviews", spec)


def _attributes(verb: str, group: str, resource: str, namespace: str) -> dict[str, str]:
    resource, _, subresource = resource.partition("/")
    named = {"group": group, "resource": resource, "subresource": subresource}
    return {"verb": verb, "namespace": namespace, **named}


async def _is_allowed(api: Api, reviews: str, spec: object) -> bool:
    path = f"/apis/authorization.k8s.io/v1/{reviews}"
    answer = await api.request("POST", path, body={"spec": spec})
    return bool(msgspec.json.decode(answer)["status"]["allowed"])


async def installed_config(api: Api, namespace: str) -> Config | None:
    """The configuration in the ConfigMap; None if it is absent or the caller may not read it."""
    path = f"/api/v1/namespaces/{checked_name('namespace', namespace)}/configmaps/{CONFIG_MAP}"
    with tolerating(403):
        if found := await find(api, path, ConfigMap):
            text = found.data.get("config.yaml", "")
            return parse_config(text, f"ConfigMap {namespace}/{CONFIG_MAP}")
    return None


async def lease_problem(api: Api, namespace: str, now: float) -> str | None:
    """Why no replica seems to hold the releaser's Lease, or None if one does."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease.NAME}"
    found, name = await find(api, path, _Lease), f"the Lease {namespace}/{lease.NAME}"
    if found is None:
        return f"{name} does not exist"
    age = clock.age(found.spec.renew_time, now)
    if not found.spec.holder_identity or age is None:
        return f"nobody holds {name}"
    if int(age) > found.spec.lease_duration_seconds + SKEW_SECONDS:
        return f"{name} was last renewed {duration(age)} ago"
    return None
