"""Faults among queues, quotas and pods, which the installation itself does not show."""

from collections.abc import AsyncIterator, Iterator

from gpugate.inspection.doctor.findings import Finding, Installation, fail, ok, warn
from gpugate.inspection.podstatus import Reported
from webhook.cache import sources
from webhook.cache.sources import ResourceQuota
from webhook.kube.listing import list_objects
from webhook.policy import query
from webhook.policy.messages import wording
from webhook.policy.messages.wording import plural, some
from webhook.policy.model import keys, quantity
from webhook.policy.model.caps import Cap, Resource
from webhook.policy.state import State


async def queues(installation: Installation) -> AsyncIterator[Finding]:
    state = installation.view.state
    capped = plural(query.capped_queues(state), "queue")
    for finding in list(queue_faults(state)) or [
        ok(f"{capped} with caps, and no malformed setting")
    ]:
        yield finding


def queue_faults(state: State) -> Iterator[Finding]:
    for fault in query.faults(state):
        remedy = "Correct it. Until then the pods that it concerns are refused."
        yield fail(f"on {wording.queue(fault.queue)}, {fault}", remedy)
    for problem in query.overdrawn_caps(state):
        yield fail(problem, "Lower a guarantee or raise the cap. Until then, not all can be kept.")
    for queue, pods in query.waiting_in_deleted_queues(state).items():
        yield warn(
            f"{wording.queue(queue)} was deleted, and still holds {some(map(str, pods))} "
            "at the gate",
            "Create it again, or delete the pods and create them in another queue.",
        )
    # A home cluster's caps also count the nodes of its members, which we have not read.
    types = {} if state.config.clusters else query.caps_on_unknown_types(state)
    for queue, unknown in types.items():
        yield warn(
            f"{wording.queue(queue)} caps {some(map(str, unknown))}, which no known node has",
            "If that is a slip, it caps nothing. `gpugate nodes` lists the types.",
        )
    for queue, names in query.unjoined_namespaces(state).items():
        yield warn(
            f"{wording.queue(queue)} lists {some(names)} in {keys.NAMESPACES}, but its caps hold "
            "only the namespaces that have joined it",
            f"Annotate each Namespace with {keys.PARENT}={queue.name}, unless its pods are "
            f"meant to choose the queue with the label {keys.QUEUE}.",
        )


async def quotas(installation: Installation) -> AsyncIterator[Finding]:
    caps, clean = query.caps_by_namespace(installation.view.state), True
    async for quota in list_objects(installation.api, sources.QUOTAS.path, ResourceQuota):
        namespace = quota.metadata.namespace
        waiting = [cap for cap in caps.get(namespace, ()) if cap.waits]
        if found := blocking_limits(quota, waiting):
            clean = False
            yield warn(
                f"ResourceQuota {namespace}/{quota.metadata.name} limits {some(found)} where "
                "pods should wait. It counts gated pods, so it refuses those that would queue",
                f"Drop it from the quota and rely on the cap; {keys.DEPTH} bounds the line.",
            )
    if clean:
        yield ok("no ResourceQuota keeps pods from waiting")


def blocking_limits(quota: ResourceQuota, waiting: list[Cap]) -> list[str]:
    """The quota's limits on what the waiting caps count, and any used-up limit on pods."""
    if not waiting:
        return []
    resources = {cap.resource.name for cap in waiting if isinstance(cap.resource, Resource)}
    accelerators = any(not isinstance(cap.resource, Resource) for cap in waiting)
    found = []
    for key, hard in quota.spec.hard.items():
        resource = key.removeprefix("requests.").removeprefix("count/")
        counted = resource in resources or (accelerators and keys.vendor_of(resource))
        used = quantity.parse(quota.status.used.get(key, "0"))
        on_pods = resource.removeprefix("limits.") in ("pods", "cpu", "memory")
        if counted or (on_pods and used >= quantity.parse(hard)):
            found.append(f"{key} to {hard}")
    return found


async def failed_pods(installation: Installation) -> AsyncIterator[Finding]:
    failed = {"fieldSelector": "status.phase=Failed"}
    names = [
        f"{pod.metadata.namespace}/{pod.metadata.name}"
        async for pod in list_objects(installation.api, sources.PODS.path, Reported, failed)
        if pod.status.failed_for_several_replicas
    ]
    if names:
        yield warn(
            f"the device plugin failed {some(names)} for asking several replicas",
            "Have each container ask for one, and set multiReplica: never; or turn off "
            "failRequestsGreaterThanOne in NVIDIA's plugin. Then delete these pods.",
        )
    else:
        yield ok("the device plugin has failed no pod for asking several replicas")
