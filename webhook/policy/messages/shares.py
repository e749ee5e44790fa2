"""The words for shares: who is ahead and why, guarantees, and evictions."""

from webhook.policy.messages.wording import plural, queue
from webhook.policy.model import keys
from webhook.policy.model.caps import Cap, Gpus, OfType
from webhook.policy.model.quantity import Number
from webhook.policy.model.refusals import ExceedsCap, QueueFull, Rule
from webhook.policy.model.value import quote
from webhook.policy.quota.podinfo import PodInfo

# Each continues "which is ahead of it in the line".
RULES: dict[Rule, str] = {
    "begun": "because it has begun to take its room",
    "deserved": "because it stays within what its queue deserves",
    "priority": "because its queue has a higher priority",
    "borrowed": "because its queue borrows less for its weight",
    "served": "because its queue was served longer ago",
    "pod_priority": "because it has a higher priority",
    "age": "because it is older",
}
_MAKE_PREEMPTIBLE = f'To borrow, run it in a Job, or annotate it {keys.PREEMPTIBLE}: "true".'


def resource(cap: Cap) -> str:
    """As it is written in a share."""
    if isinstance(cap.resource, Gpus):
        return "gpus"
    return str(cap.resource.type) if isinstance(cap.resource, OfType) else cap.resource.name


def _deserves(cap: Cap) -> str:
    return f"{queue(cap.queue)} deserves {resource(cap)}={cap.show(cap.limit)}"


def _others(cap: Cap) -> str:
    own = {each.queue for each in cap.guarantees}
    others = [quote(each.name) for each in cap.reserved_for if each not in own]
    return ", ".join(others[:3]) + " and others" * bool(others[3:]) or "other queues"


def exceeds(refusal: ExceedsCap, who: str) -> str | None:
    """None if shares have no part in it."""
    cap, needs = refusal.cap, f"{who} needs {refusal.cap.show(refusal.needed)}"
    if cap.not_preemptible:
        return (
            f"{needs} and is not preemptible, so it must stay within its share, and "
            f"{_deserves(cap)}. {_MAKE_PREEMPTIBLE}"
        )
    if refusal.needed > cap.limit or cap.ceiling == cap.limit:
        return None
    return (
        f"{needs}, and of {cap.name} {cap.show(cap.limit)} of {queue(cap.queue)}, "
        f"{cap.show(cap.limit - cap.ceiling)} are guaranteed to {_others(cap)}. "
        "Ask for less, or have the cap raised or a guarantee lowered."
    )


def not_preemptible(full: QueueFull, who: str) -> str:
    cap = full.cap
    then = "It waits until one of those ends." if full.waits else "Try again when one ends."
    return (
        f"{_deserves(cap)}, of which pods that are not preemptible use {cap.show(full.used)}, and "
        f"{who} needs {cap.show(full.needed)}. {then} {_MAKE_PREEMPTIBLE}"
    )


def guaranteed(full: QueueFull) -> str:
    return f"{full.cap.show(full.guaranteed)} more are guaranteed to {_others(full.cap)}."


def reclaims(full: QueueFull) -> str:
    if full.victims:
        return f"It waits for the end of {plural(full.victims, 'pod')} evicted for it."
    return (
        "It is within what its queue deserves, so pods that borrow are evicted for it, as soon as "
        "their min-runtime and disruption budgets allow."
    )


def evicted_for(victim: PodInfo, claimant: PodInfo) -> str:
    theirs, who = victim.account.path.queue.id, f"pod {claimant}"
    if (member := claimant.gang) and member.is_ganged:
        who = f"gang {quote(member.gang)} ({claimant})"
    return (
        f"evicted for {who} of {queue(claimant.account.path.queue.id)}, which takes back the "
        f"share that {queue(theirs)} had borrowed."
    )


def borrows(pod: PodInfo, deserved: Cap, used: Number) -> str:
    seconds = pod.account.path.min_runtime
    runtime = f"{seconds / 60:g}m" if seconds % 60 == 0 else f"{seconds:g}s"
    when = f", once it has run for {runtime}" if seconds else ""
    return (
        f"{_deserves(deserved)} and uses {deserved.show(used)}. While it borrows, this pod can be "
        f"evicted for a sibling that wants its share back{when}."
    )
