"""Where one pod stands: why it waits or cannot land, its place in line, and who holds the cap."""

from collections.abc import Iterable
from typing import NamedTuple

from webhook.policy.convert.diagnose import diagnose_scheduled
from webhook.policy.cycle.cycle import Cycles, Outcome
from webhook.policy.cycle.order import Line, Order, deciding_rule
from webhook.policy.cycle.order import Place as InLine
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.cycle.turns import turn_of
from webhook.policy.messages import wording
from webhook.policy.model.caps import Cap
from webhook.policy.model.refusals import QueueFull, Refusal, Rule
from webhook.policy.pending import EquivalenceClass
from webhook.policy.query.report import PodName, Report, number
from webhook.policy.query.shares import eviction
from webhook.policy.quota.podinfo import CHARGED, PodInfo
from webhook.policy.state import State


class Holder(Report):
    pod: PodName
    amount: float
    node: str | None


class HeldCap(Report):
    queue: str
    name: str
    limit: float
    used: float
    holders: list[Holder]


class Place(Report):
    position: int
    length: int
    scheduling: str
    # The pod that goes just before it, and the rule that puts that one ahead.
    behind: PodName | None
    rule: Rule | None


class Standing(NamedTuple):
    queue: str
    asks: str
    # What holds it at our gate; or, once past the gate, why no node could ever take it.
    obstacle: Refusal | None = None
    # It is past the gate, and fits only nodes that do not exist now.
    needs_new_node: bool = False
    place: Place | None = None
    cap: HeldCap | None = None
    # A code and a message, if it can be evicted or is being so.
    eviction: tuple[str, str] | None = None


def standing(state: State, uid: str) -> Standing | None:
    """None if the state does not have the pod. A waiting pod is tried in a cycle of its own."""
    if (pod := state.pods.by_uid.get(uid)) is None:
        return None
    found = Standing(str(pod.account.path.queue.id), wording.brief(pod.request.gpus))
    found = found._replace(eviction=eviction(state, pod))
    if pod.node:
        return found
    if pod.phase in CHARGED:
        if pod.claims and pod.claims.missing:
            return found._replace(obstacle=pod.claims.missing)
        cluster = pod.account.cluster
        feasible = cluster.feasible(pod.request, state.config)
        if feasible.assignments:
            return found._replace(needs_new_node=not feasible.present)
        return found._replace(obstacle=diagnose_scheduled(cluster.nodes, pod.request, state.config))
    cycles = Cycles(state)
    trial = cycles.run()
    if any(lifted.uid == uid for lifted in trial.lifts):
        return found
    found = found._replace(obstacle=reason_to_wait(cycles, pod, trial.usage))
    if isinstance(full := found.obstacle, QueueFull):
        return found._replace(
            place=_place(state, trial, pod, full.cap), cap=_held(state, trial, full.cap)
        )
    return found


def wait_codes(state: State, uids: Iterable[str]) -> dict[str, str]:
    """The code of what holds each of these pods at our gate, from one cycle for them all."""
    cycles = Cycles(state)
    trial = cycles.run()
    staying = state.pods.queued.keys() - {pod.uid for pod in trial.lifts}
    pods = (state.pods.queued[uid] for uid in uids if uid in staying)
    return {pod.uid: why.code for pod in pods if (why := reason_to_wait(cycles, pod, trial.usage))}


def _place(state: State, trial: Outcome, pod: PodInfo, cap: Cap) -> Place:
    """Among the pods that go on waiting and add to the cap, were they released one by one."""
    usage, lifted = trial.usage.snapshot(), {each.uid for each in trial.lifts}
    order = Order(usage)
    line: Line[EquivalenceClass] = Line(order)

    def join(waiting: EquivalenceClass, start: int) -> None:
        if start < len(waiting.pods):
            turn = turn_of(waiting, start, usage)
            line.add(InLine(waiting, turn, (turn.head.account.path.meets(cap) or cap).shares))

    def counts(other: PodInfo) -> bool:
        return other is pod or (other.uid not in lifted and bool(other.amount(cap)))

    length = ahead = 0
    for waiting in state.pending.classes.values():
        if count := sum(map(counts, waiting.pods)):
            length += count
            join(waiting, sum(each.uid in lifted for each in waiting.pods))
    behind, rule = None, None
    own = state.pending.class_of(pod)
    while (first := line.first()) and pod not in (batch := first.item.batch(first.turn.start)):
        line.discard(first.item)
        mine = line.place_of(own) if own else None
        behind, rule = batch[0], deciding_rule(first, mine, usage) if mine else "age"
        for other in batch:
            ahead += counts(other)
            usage.charge(other)
        usage.serve(batch[0], state.ledger.next_served())
        order.use_changed(batch[0])
        order.refresh(usage)
        join(first.item, first.turn.start + len(batch))
    return Place(1 + ahead, length, cap.order, PodName.of(behind) if behind else None, rule)


def _held(state: State, trial: Outcome, cap: Cap) -> HeldCap:
    charged = (pod for pod in state.pods.by_uid.values() if pod.phase in CHARGED)
    holders = [
        Holder(PodName.of(pod), number(cap.natural(amount)), pod.node or None)
        for pod in (*charged, *trial.lifts)
        if (amount := pod.amount(cap))
    ]
    holders.sort(key=lambda holder: (-holder.amount, str(holder.pod)))
    limit, used = (
        number(cap.natural(each)) for each in (trial.usage.limit(cap), trial.usage.used(cap))
    )
    return HeldCap(str(cap.queue), cap.name, limit, used, holders)
