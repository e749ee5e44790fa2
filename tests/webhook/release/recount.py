"""A replica's running totals and its incremental cycle, held against a fresh start."""

import msgspec
from msgspec.structs import replace

from tests.webhook.release import apiserver, invariants, model
from tests.webhook.release.replica import Replica
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.policy.admit.validate import validate
from webhook.policy.admit.verdict import Admit
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.model.objects import Pod
from webhook.policy.model.refusals import Refusal
from webhook.policy.quota.naming import QueueRef
from webhook.policy.quota.podinfo import Phase
from webhook.policy.state import State

_FIELDS = {"max-gpus": "gpus", "max-accelerators": "l4"}


def _totals(state: State, refs: list[QueueRef]) -> dict:
    ledger, found = state.ledger, {}
    accounts = [state.account(state.cluster, ref) for ref in refs]
    for account in accounts:
        for cap in account.path.caps:
            found[cap.key] = ledger.used(cap), ledger.uncertain(cap), ledger.waiting(cap)
            for each in cap, *cap.guarantees:
                found["idle", each.key] = (ledger.idle_guarantees(each),)
            found["room", cap.key, account.path.queue.id] = (ledger.available(cap),)
        for total in account.path.share_totals:
            found[total.key] = (ledger.used(total),)
        for queue in account.path.queues:
            found[queue.id] = (ledger.depth(queue.id),)
    phases = {uid: pod.phase for uid, pod in state.pods.by_uid.items()}
    line = sorted([pod.uid for pod in each.pods] for each in state.pending.classes.values())
    room = state.room(state.cluster)
    free = {
        n.name: room.free.total(apiserver.GPU, 1 << n.slot)
        for n in room.nodes.each(room.nodes.schedulable)
    }
    others = {"line": line, "free": free, "unbound": room.unbound}
    return {key: sums for key, sums in found.items() if any(sums)} | phases | others


def _recounted(replica: Replica) -> State:
    """A new state that is told only where this one has arrived, and not how."""
    state, told = replica.state, replica.api.told
    fresh = State(state.config)
    fresh.cluster = state.cluster
    store = Store(fresh, replica.clock)
    for name in state.cluster.nodes.by_name:
        fresh.room(state.cluster).recount(name)
    for queue in state.queues.by_id.values():
        if queue.deleted:
            fresh.queues.put(queue)
    for source in sources.NAMESPACES, sources.PODS:
        for obj in told.kinds[source.plural].values():
            store.put(source, msgspec.convert(apiserver.manifest(source.plural, obj), source.type))
    for uid, pod in state.pods.by_uid.items():
        if pod.reserved:
            account = fresh.account(state.cluster, pod.account.ref)
            fresh.reserve(fresh.recharged(replace(pod, account=account)))
        elif pod.lift:
            fresh.start_lift(lifted := fresh.lifted(fresh.pods.by_uid[uid], pod.lift.steered))
            if pod.phase is Phase.HELD:
                fresh.cancel_lift(lifted, hold=True)
    return fresh


def check_totals(replica: Replica) -> None:
    replica.state.refresh(replica.state.cluster)
    fresh = _recounted(replica)
    refs = [ref for _, ref in replica.state.accounts | fresh.accounts]
    running, recounted = _totals(replica.state, refs), _totals(fresh, refs)
    differing = {
        key: (running.get(key), recounted.get(key))
        for key in running | recounted
        if running.get(key) != recounted.get(key)
    }
    assert not differing, f"the totals have drifted: {differing}"


def _refusal(replica: Replica, pod: model.Pod) -> Refusal | None:
    """What the replica would say against a new pod."""
    sent = msgspec.convert(apiserver.manifest("pods", pod), Pod)
    verdict = validate(replica.state, sent, replica.clock.monotonic(), reserve=False)
    return None if isinstance(verdict, Admit) else verdict.refusal


def unrest(leader: Replica, cluster: model.Cluster) -> str | None:
    """What keeps a leader from being at rest, once every released pod is bound."""
    state = leader.state
    for cap in {
        cap.key: cap for each in state.accounts.values() for cap in each.path.caps
    }.values():
        used = cluster.used((cap.queue.name, _FIELDS.get(cap.source, "g1")))
        if cap.natural(state.ledger.used(cap)) != used:
            return f"the totals have drifted: the model counts {used} of {cap}"
    for team in model.TEAMS:
        new = model.Pod(9999, team, 1)
        if invariants.has_room(cluster, new) and (refusal := _refusal(leader, new)):
            return f"a queue is full though it has room: {refusal}"
    return asleep(leader)


def asleep(leader: Replica) -> str | None:
    """A new cycle remembers nothing, so it tries every pod that the leader's may have missed."""
    if lifts := Cycles(leader.state).run().lifts:
        return f"a full cycle would release it, and it stays gated: {lifts[0]}"
    return None
