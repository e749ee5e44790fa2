"""What a new pod is told about its gang: that it is too large, incomplete, or short of nodes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from webhook.policy.gangs import caps, nodes
from webhook.policy.messages import words
from webhook.policy.model.caps import CapKey
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import GangIncomplete, NodesFull, Refusal
from webhook.policy.quota.ledger import add
from webhook.policy.quota.podinfo import PodInfo
from webhook.policy.request.scheduling import PodRequest
from webhook.policy.room import placement
from webhook.policy.room.placement import Wanted
from webhook.policy.state import State


class _Others(NamedTuple):
    """A gang without the pod under review."""

    # How many members it still lacks, that pod included. Members beyond its size go singly.
    missing: int
    least: dict[CapKey, Number]
    requests: Counter[PodRequest]


def _others(state: State, pod: PodInfo) -> _Others | None:
    """None if the pod does not wait for others."""
    member = pod.gang
    if not (member and member.is_ganged and (pod.under_cap or pod.needs_nodes)):
        return None
    gang, missing = state.gangs.of(pod), member.size - state.gangs.present(pod)
    if gang is None:
        return _Others(missing, {}, Counter()) if missing > 0 else None
    if gang.gave_way:
        return None
    least, requests = dict(gang.least), Counter(gang.requests)
    if state.gangs.counting(pod.uid) is gang:  # It was reviewed before, and must not count twice.
        known = state.pods.by_uid[pod.uid]
        missing += 1
        requests -= Counter([known.request])
        for key, amount in caps.least_of([known]).items():
            add(least, key, -amount)
    return _Others(missing, least, requests) if missing > 0 else None


def _too_large(state: State, pod: PodInfo, others: _Others, copies: int) -> Refusal | None:
    members = others.requests + Counter({pod.request: copies})
    over_nodes = nodes.too_large(pod, members, state.config)
    return over_nodes or (caps.too_large(pod, others.least, copies) if pod.under_cap else None)


def too_large(state: State, pod: PodInfo) -> Refusal | None:
    """For the member that makes its gang larger than a cap or the nodes."""
    others = _others(state, pod) if pod.gang and not pod.gang.by_default else None
    return others and _too_large(state, pod, others, 1)


def incomplete(state: State, pod: PodInfo) -> GangIncomplete | None:
    others, member = _others(state, pod), pod.gang
    if not (member and others and others.missing > 1):
        return None
    return GangIncomplete(member.gang, member.size - others.missing + 1, member.size)


def has_kept_place(state: State, pod: PodInfo) -> bool:
    gang = state.gangs.of(pod)
    return bool(gang and len(gang.kept) > len(gang.queued))


def nodes_full(state: State, pod: PodInfo) -> NodesFull | None:
    """For the member that completes its gang, if the nodes plainly lack the places."""
    gang, member, cluster = state.gangs.of(pod), pod.gang, pod.account.cluster
    if not (gang and member and pod.needs_nodes and (others := _others(state, pod))):
        return None
    waiting = (state.pods.by_uid[uid].request for uid in gang.queued if uid != pod.uid)
    members = Counter((pod.request, *waiting))
    if members.total() < 2 or _too_large(state, pod, others, 1):
        return None
    if any(cluster.can_add_nodes(request, state.config) for request in members):
        return None
    room, wanted = state.room(cluster), Wanted(gang.name, members, member.topology, gang.domain)
    found = placement.place(room, wanted, room.unbound)
    return found if isinstance(found, NodesFull) and not found.contested else None


def warnings(state: State, pod: PodInfo) -> Iterator[str]:
    if not (member := pod.gang) or not member.joins:
        return
    if member.singly and member.size:
        yield words.singly(member.singly)
    others = _others(state, pod)
    copies = others and min(others.missing, member.alike or others.missing)
    if not (others and copies and (refusal := _too_large(state, pod, others, copies))):
        return
    if member.by_default:
        yield words.singly(words.detail(refusal))
    else:
        yield f"if its other members are this large, the last is refused: {words.say(refusal)}"
