"""Whether Volcano should start a job's pods, or leave the job pending because of our caps."""

from webhook.policy.model import keys
from webhook.policy.model.caps import PodGroup
from webhook.policy.model.objects import Metadata, Pod, PodSpec
from webhook.policy.model.requests import GpuRequest
from webhook.policy.nodes.assignments import Assignment, assign
from webhook.policy.quota.charge import amount_of
from webhook.policy.quota.ledger import Snapshot
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import CHARGED
from webhook.policy.request import podfacts
from webhook.policy.state import State


def obstacle(state: State, job: Metadata, queue: str, minimum: PodSpec) -> str | None:
    """Why the job should stay pending, if it should. `minimum` has its PodGroup's `minResources`.

    This only avoids pods that would wait or be refused: gates enforce the caps. Raises Invalid.
    """
    if not state.enforced(job.namespace) or _started(state, job):
        return None
    ref = QueueRef(job.namespace, None, job.name, keys.VOLCANO_SCHEDULER)
    path = state.queues.path(ref, PodGroup(queue or "default", 0))
    if path.refusal:
        return f"queue {queue} cannot take it: {path.refusal.code}"
    request = podfacts.request(Pod(spec=minimum), state.config)
    caps = (*path.caps, *state.cluster.quotas.get(job.namespace, ()))
    assignments = _assignments(state, request.gpus)
    needs = {
        resource: min(amount_of(resource, request.requests, each) for each in assignments)
        for resource in (*path.resources, *(cap.resource for cap in caps))
    }
    grows = state.cluster.can_add_nodes(request, state.config)
    for cap in caps:
        need = needs[cap.resource]
        # Volcano queues for its own limits, and may preempt to make room under them. And only
        # pods that exist can have others evicted, or nodes added.
        gets_room = state.ledger.may_reclaim_any(cap.shares, needs)
        held = cap in path.holding and not (gets_room or (cap.follows_nodes and grows))
        usage = state.ledger if held else Snapshot()
        if usage.short_of([cap], needs):
            return (
                f"it needs {cap.show(need)} of {cap.name} {cap.show(usage.limit(cap))} "
                f"of {cap.queue}, where {cap.show(usage.used(cap))} is in use"
            )
    return None


def _started(state: State, job: Metadata) -> bool:
    """Pods that exist before their PodGroup is enqueued may be charged already."""
    return any(
        pod.phase in CHARGED
        for (cluster, ref), account in state.accounts.items()
        if ref.pod_group == job.name and ref.namespace == job.namespace
        for pod in state.pods.of_account(account)
        if cluster is state.cluster
    )


def _assignments(state: State, gpus: GpuRequest) -> list[Assignment]:
    """A job spans nodes, so each flavor with its resources counts, however few it has of them."""
    units = gpus.units()
    flavors = [f for f in state.cluster.nodes.flavors if all(f.offer(name) for name, _ in units)]
    return [assign(flavor, gpus) for flavor in flavors] or [assign(None, GpuRequest())]
