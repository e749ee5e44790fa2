"""Collects what `gpugate why` reasons from, as far as the caller's rights go."""

import time

from gpugate import installed
from gpugate.inspection import podstatus, reading
from gpugate.inspection.podstatus import Reported
from gpugate.inspection.why import Facts
from gpugate.options import Origin
from webhook.cache import sources
from webhook.files import snapshot
from webhook.files.documents import decode
from webhook.kube import wire
from webhook.kube.api import Api, ApiError, tolerating
from webhook.policy.model.objects import Pod
from webhook.policy.request import podfacts


def from_files(origin: Origin, namespace: str, name: str) -> Facts:
    for source, document in reversed(snapshot.read(origin.snapshots, origin.own_namespace)):
        if source is sources.PODS:
            pod = snapshot.typed(source, document)
            if (pod.metadata.namespace, pod.metadata.name) == (namespace, name):
                status = decode(document, Reported, lenient=True).status
                return Facts(pod, status, reading.read(origin))
    raise installed.no_pod(namespace, name)


async def from_cluster(origin: Origin, api: Api, namespace: str, name: str) -> Facts:
    await installed.pod(api, namespace, name)  # A typo should fail before the long list.
    view, own = None, origin.own_namespace
    notes: list[str] = []
    with tolerating(403):
        view = await reading.read_live(origin, api)
    if view is None:
        notes.append(
            "its place in line, who holds the cap and whether it can ever fit need the right to "
            "list nodes, namespaces and all pods (ClusterRole gpugate-view), which you lack"
        )
    # Read the pod again, so that it is not older than the state it is compared with.
    answer = await api.request("GET", installed.pod_path(namespace, name))
    pod = wire.decode(answer, Pod)
    facts = Facts(pod, wire.decode(answer, Reported).status, view, notes=notes)
    if view:
        view.store.put(sources.PODS, pod)
    if not podfacts.gated(pod):
        return facts
    try:
        facts.event = await podstatus.last_event(api, pod.metadata)
    except ApiError as error:
        notes.append(f"cannot read its Events: {error}")
    try:
        if view and not view.store.queue_cache.homed:
            facts.lease_problem = await installed.lease_problem(api, own, time.time())
    except ApiError as error:
        notes.append(f"cannot tell whether a releaser runs: {error}")
    return facts
