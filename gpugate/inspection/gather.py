"""Collects what `gpugate why` reasons from, as far as the caller's rights go."""

import time
from contextlib import aclosing, suppress

from gpugate import installed
from gpugate.inspection import asking, podstatus, reading, why_workload, workloads
from gpugate.inspection.podstatus import Reported
from gpugate.inspection.reading import View
from gpugate.inspection.why import Facts, Known
from gpugate.inspection.why_workload import WorkloadFacts
from gpugate.inspection.workloads import Target, Workload
from gpugate.options import Origin
from webhook.cache import sources
from webhook.errors import InputError
from webhook.files import snapshot
from webhook.files.documents import Document, decode
from webhook.kube import wire
from webhook.kube.api import Api, ApiError, tolerating
from webhook.kube.listing import raw_pages
from webhook.policy import query
from webhook.policy.model.objects import Pod
from webhook.policy.query import Explained
from webhook.policy.request import podfacts


async def has_pod(origin: Origin, api: Api | None, namespace: str, name: str) -> bool:
    if api is None:
        return (namespace, name) in _pods_in_files(origin)
    with tolerating(403):
        return await installed.find(api, installed.pod_path(namespace, name), Pod) is not None
    return False


async def of_pod(origin: Origin, api: Api | None, namespace: str, name: str) -> Facts:
    if api is None:
        if (found := _pods_in_files(origin).get((namespace, name))) is None:
            raise installed.no_pod(namespace, name)
        return _explained(_from_document(*found, reading.read(origin)))
    await installed.pod(api, namespace, name)  # A typo should fail before the long list.
    view = await _view(origin, api)
    facts = _from_answer(await api.request("GET", installed.pod_path(namespace, name)), view)
    await _explain(origin, api, [facts])
    return facts


async def of_workload(origin: Origin, api: Api | None, target: Target) -> WorkloadFacts:
    named = f"{target.kind.name} {target.name!r} in namespace {target.namespace!r}"
    if api is None:
        view = reading.read(origin)
        own = (each for each in _pods_in_files(origin).values() if target.owns(each[0].metadata))
        if not (pods := [_from_document(*each, view) for each in own]):
            raise InputError(f"the snapshot has no pod of {named}; name another with -n")
        groups = why_workload.grouped(pods, query.wait_codes(view.state, _gated(pods)))
        return WorkloadFacts(target, [[_explained(oldest), *rest] for oldest, *rest in groups])
    facts = WorkloadFacts(target, [])
    try:
        facts.workload = await installed.find(api, target.path, Workload)
        if facts.workload is None:
            raise InputError(f"there is no {named}; name another with -n")
    except ApiError as error:
        if error.status != 403:
            raise
        facts.notes.append(f"you may not read the {target.kind.name}, so this goes by its pods")
    try:
        facts.failed_create = await workloads.last_failed_create(api, target)
    except ApiError as error:
        facts.notes.append(f"cannot read its Events: {error}")
    live = await _view(origin, api)
    pods = await _pods_in_cluster(api, target, live)
    if live:
        codes = query.wait_codes(live.state, _gated(pods))
    else:
        codes = await _ask_for_codes(origin, api, target.namespace, _gated(pods))
    facts.groups = why_workload.grouped(pods, codes)
    await _explain(origin, api, [oldest for oldest, *_ in facts.groups])
    return facts


def _pods_in_files(origin: Origin) -> dict[tuple[str, str], tuple[Pod, Document]]:
    """By namespace and name. A later pod replaces an earlier one."""
    documents = (each for source, each in origin.snapshot_objects if source is sources.PODS)
    pods = ((snapshot.typed(sources.PODS, each), each) for each in documents)
    return {(pod.metadata.namespace, pod.metadata.name): (pod, each) for pod, each in pods}


def _from_document(pod: Pod, document: Document, view: View) -> Facts:
    return Facts(pod, decode(document, Reported, lenient=True).status, view)


async def _view(origin: Origin, api: Api) -> View | None:
    with tolerating(403):
        return await reading.read_live(origin, api)
    return None


async def _pods_in_cluster(api: Api, target: Target, view: View | None) -> list[Facts]:
    path, found = f"/api/v1/namespaces/{target.namespace}/pods", []
    async with aclosing(raw_pages(api, path, {})) as pages:
        async for page in pages:
            for item in page.items or ():
                pod = wire.decode_or_skip(item, Pod, path)
                if pod and target.owns(pod.metadata):
                    found.append(_from_answer(bytes(item), view))
    return found


def _from_answer(answer: bytes, view: View | None) -> Facts:
    """For a pod that was read after the view, so that it is not older than what it is held to."""
    facts = Facts(wire.decode(answer, Pod), wire.decode(answer, Reported).status, view)
    if view:
        view.store.put(sources.PODS, facts.pod)
    return facts


def _gated(pods: list[Facts]) -> list[str]:
    return [each.pod.metadata.uid for each in pods if podfacts.gated(each.pod)]


async def _explain(origin: Origin, api: Api, pods: list[Facts]) -> None:
    """Add all that takes more than the pod itself. The pods are of one namespace."""
    if pods and pods[0].view is None:
        await _ask_why(origin, api, pods)
    for facts in pods:
        await _add_releasers_word(origin, api, _explained(facts))


def _explained(facts: Facts) -> Facts:
    if view := facts.view:
        standing = query.explain(view.state, facts.pod.metadata.uid, view.long_ago)
        facts.known = Known(standing, bool(view.unread) or view.store.queue_cache.homed)
        facts.notes += view.notes
    return facts


async def _ask_for_codes(
    origin: Origin, api: Api, namespace: str, uids: list[str]
) -> dict[str, str]:
    with suppress(InputError):  # `_ask_why` meets the same cause, and notes it.
        if len(uids) > 1:
            asker = await asking.asker(origin, api, namespace)
            return (await asker.ask("codes", dict[str, str], uids=uids)).found
    return {}


async def _ask_why(origin: Origin, api: Api, pods: list[Facts]) -> None:
    try:
        asker = await asking.asker(origin, api, pods[0].pod.metadata.namespace)
        uids = [each.pod.metadata.uid for each in pods]
        told = await asker.ask("why", list[Explained | None], uids=uids)
    except InputError as error:
        missing = "its place in line, who holds the cap and whether it can ever fit are not known"
        for facts in pods:
            facts.notes.append(f"{missing}: {error}")
        return
    conditions = told.conditions
    for facts, standing in zip(pods, told.found, strict=True):
        facts.notes += [told.heading(), *told.usage_notes]
        if standing:
            facts.known = Known(standing, bool(conditions.unread) or conditions.homed)
        elif not podfacts.finished(facts.pod):
            facts.notes.append("the webhook has not seen this pod yet")
        if conditions.leaderless:
            facts.lease_problem = "none holds the Lease"


async def _add_releasers_word(origin: Origin, api: Api, facts: Facts) -> None:
    """For a pod at our gate: the releaser's last Event, and whether a releaser runs."""
    if not podfacts.gated(facts.pod):
        return
    try:
        facts.event = await podstatus.last_event(api, facts.pod.metadata)
    except ApiError as error:
        facts.notes.append(f"cannot read its Events: {error}")
    try:
        if facts.view and not facts.view.store.queue_cache.homed:
            own = origin.own_namespace
            facts.lease_problem = await installed.lease_problem(api, own, time.time())
    except ApiError as error:
        facts.notes.append(f"cannot tell whether a releaser runs: {error}")
