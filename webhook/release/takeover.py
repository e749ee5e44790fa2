"""What a new leader does in a cluster before it lifts any gate there.

An earlier leader may still send a lift, for any version of a pod that it read before we took the
Lease. So we change the version of every gated pod. Our own cache says which pods those are and
what became of them, once it has caught up. docs/architecture.md has the proof.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from webhook.cache import sources
from webhook.cache.informers import Informers
from webhook.kube.api import Api, ApiError
from webhook.kube.watch import Watch
from webhook.policy.model import keys
from webhook.policy.quota.podinfo import PodInfo
from webhook.release import claim_writes, lifts, parallel

log = logging.getLogger(__name__)

# How many objects are tried for a write, and how long the watch gets to show it.
TRIES = 3
PATIENCE_SECONDS = 5.0

# Writes a term on the object of a namespace and a name. False if it was not written.
Stamp = Callable[[Api, str, str, str], Awaitable[bool]]


def new_stamp(term: str) -> str:
    """A value that no object has yet. Tenants may write the annotation, but cannot guess this."""
    return f"{term}.{secrets.token_hex(8)}"


async def take_over(informers: Informers, term: str) -> dict[str, str]:
    """Gives the uid and version of each gated pod that could not be written."""
    await catch_up_on_pods(informers, term)
    unfenced = await fence(informers, term)
    await catch_up_on_pods(informers, term)
    await catch_up_on_claims(informers, term)
    return unfenced


async def fence(informers: Informers, term: str) -> dict[str, str]:
    """Stamp every gated pod, which voids any lift in flight."""
    failed = {}

    async def write(pod: PodInfo) -> None:
        try:
            await lifts.stamp(informers.api, pod.namespace, pod.name, term)
        except ApiError:
            failed[pod.uid] = pod.version

    await parallel.for_each(_gated(informers), write, at_once=lifts.PARALLEL)
    return failed


async def catch_up_on_pods(informers: Informers, term: str) -> None:
    """The write goes to one of gpugate's own pods; failing that, to a gated or a GPU pod."""
    state, cluster = informers.store.state, informers.store.cluster
    own = (
        pod
        for account in state.accounts.values()
        if account.cluster is cluster and account.ref.namespace == state.own_namespace
        for pod in state.pods.of_account(account)
    )
    with_gpus = (
        pod
        for pod in state.pods.by_uid.values()
        if pod.request.gpus and pod.account.cluster is cluster and not pod.reserved
    )
    names = ((pod.namespace, pod.name) for pod in chain(own, _gated(informers), with_gpus))
    await _catch_up(informers.api, informers.watches[sources.PODS], lifts.stamp, names, term)


async def catch_up_on_claims(informers: Informers, term: str) -> None:
    """Pods are charged by their claims. One that has our finalizer has the annotation already."""
    claims, watch = informers.store.cluster.claims, informers.watches[sources.CLAIMS]
    names = chain(claims.guarded, claims.claims)
    await _catch_up(informers.api, watch, claim_writes.stamp, names, term)


def _gated(informers: Informers) -> list[PodInfo]:
    unbound, cluster = informers.store.state.pods.unbound.values(), informers.store.cluster
    return [p for p in unbound if p.version and not p.reserved and p.account.cluster is cluster]


async def _catch_up(
    api: Api, watch: Watch[Any], stamp: Stamp, names: Iterable[tuple[str, str]], term: str
) -> None:
    """Return once the cache has every change that was made before this call.

    A watch brings changes in order, so it is enough to write to one object and see that come back.
    If there is no object to write to, or the watch is stuck, a list does the same more slowly.
    """
    mark = new_stamp(term)
    with (
        watch.expecting(lambda obj: obj.metadata.annotations.get(keys.TERM) == mark) as shown,
        suppress(TimeoutError),
    ):
        async with asyncio.timeout(PATIENCE_SECONDS):
            for namespace, name in list(islice(names, TRIES)):
                with suppress(ApiError):
                    if await stamp(api, namespace, name, mark):
                        await shown.wait()
                        return
    log.info("listing %s again, to be sure of its latest changes", watch.path)
    await watch.relist()
