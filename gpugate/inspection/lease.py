"""Whether some replica lifts gates, as far as its Lease shows."""

from gpugate import installed
from gpugate.inspection import reading, screen
from webhook.kube.api import Api
from webhook.policy.model.objects import ApiObject
from webhook.release.lease import NAME

# The holder's clock wrote the time, and ours reads it.
SKEW_SECONDS = 5


class _Spec(ApiObject, frozen=True):
    holder_identity: str | None = None
    renew_time: str | None = None
    lease_duration_seconds: int = 15


class _Lease(ApiObject, frozen=True):
    spec: _Spec = _Spec()


async def vacancy(api: Api, namespace: str, now: float) -> str | None:
    """Why it seems that nobody holds the Lease; None if somebody does."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{NAME}"
    lease = await installed.find(api, path, _Lease)
    if lease is None:
        return f"the Lease {namespace}/{NAME} does not exist"
    age = reading.age(lease.spec.renew_time, now)
    if not lease.spec.holder_identity or age is None:
        return f"nobody holds the Lease {namespace}/{NAME}"
    if age > lease.spec.lease_duration_seconds + SKEW_SECONDS:
        return f"the Lease {namespace}/{NAME} was last renewed {screen.duration(age)} ago"
    return None
