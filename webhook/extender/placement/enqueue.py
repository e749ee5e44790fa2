"""Whether Volcano should start a job's pods, or leave the job pending because of our caps."""

from webhook.policy.model import keys
from webhook.policy.model.caps import PodGroup
from webhook.policy.model.objects import Metadata, Pod, PodSpec
from webhook.policy.model.requests import Demand
from webhook.policy.nodes.assignments import Landing, land
from webhook.policy.quota.charge import amount_of
from webhook.policy.quota.tree import Address
from webhook.policy.request import podfacts
from webhook.policy.state import World


def obstacle(world: World, job: Metadata, queue: str, least: PodSpec) -> str | None:
    """`least` asks for the PodGroup's `minResources`. Raises Invalid.

    The answer saves pods that would only wait or be refused; the gates still keep the caps.
    """
    ledger, site = world.ledger, world.site
    enforcement = world.queues.namespace(job.namespace).enforcement or world.config.enforcement
    if enforcement != "enforce" or ledger.exempt(job.namespace) or _started(world, job):
        return None
    address = Address(job.namespace, None, job.name, keys.VOLCANO_SCHEDULER)
    route = world.queues.route(address, PodGroup(queue or "default", 0))
    if route.refusal:
        return f"queue {queue} cannot take it: {route.refusal.code}"
    ask = podfacts.ask(Pod(spec=least), world.config.mode)
    caps = (*route.caps, *site.quotas.get(job.namespace, ()))
    landings = _anywhere(world, ask.demand)
    for index, cap in enumerate(caps):
        need = min(amount_of(cap.meter, ask.host, landing) for landing in landings)
        # Volcano queues for its own limits, and may preempt to make room under them.
        held = ledger.tally(cap).charged if index in route.holding else 0
        if need and held + need > cap.limit:
            return (
                f"it needs {cap.show(need)} of {cap.name} {cap.show(cap.limit)} "
                f"of {cap.queue}, where {cap.show(held)} is in use"
            )
    return None


def _started(world: World, job: Metadata) -> bool:
    """Pods that exist before their PodGroup is enqueued may be charged already."""
    return any(
        entry.column == "charged"
        for (site, address), book in world.ledger.books.items()
        if address.pod_group == job.name and address.namespace == job.namespace
        for entry in book.entries
        if site is world.site
    )


def _anywhere(world: World, demand: Demand) -> list[Landing]:
    """A job spans nodes, so each kind with its resources counts, however few it has of them."""
    units = demand.units()
    kinds = [k for k in world.site.fleet.kinds if all(k.offer(name) for name, _ in units)]
    return [land(kind, demand) for kind in kinds] or [land(None, Demand())]
