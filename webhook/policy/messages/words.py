"""The one place where a refusal becomes words: what was asked, what there is, what to change."""

from webhook.policy.messages import claims, gangs, shares
from webhook.policy.messages.unfit import explain
from webhook.policy.messages.wording import asks, plural, queue
from webhook.policy.model import keys, refusals
from webhook.policy.model.caps import Cap
from webhook.policy.model.flavor import Flavor
from webhook.policy.model.requests import GpuRequest
from webhook.policy.model.value import quote
from webhook.policy.nodes.assignments import unregistered
from webhook.policy.workloads.templates import InTemplate


def say(refusal: refusals.Refusal) -> str:
    """The whole message: the reason's code, then the detail."""
    return f"{'INFEASIBLE ' if refusal.infeasible else ''}{refusal.code}: {detail(refusal)}"


def detail(refusal: refusals.Refusal) -> str:
    match refusal:
        case InTemplate(template, inner):
            return f"template {quote(template)}: {detail(inner)}"
        case refusals.InvalidRequest(problem):
            return problem
        case refusals.SharingDisabled(gpus):
            return (
                f"{asks(gpus)}, but this cluster does not share GPUs (mode: Disabled). "
                "Ask for whole GPUs with nvidia.com/gpu, or for a MIG partition."
            )
        case refusals.QueueNotFound(name, key, system):
            kinds = f"{system} Queue" if system else "Volcano Queue, KAI Queue or Namespace"
            kinds = "Namespace" if system == "Namespace" else kinds
            return (
                f"{key} names the queue {quote(name)}, but there is no {kinds} of that name. "
                "Correct the name, or create the queue."
            )
        case refusals.QueueDeleted(name):
            return (
                f"{queue(name)} was deleted. Its waiting pods go on when it is created again. "
                "Create it, or use another queue."
            )
        case refusals.QueueClosed(name, state):
            return (
                f"{queue(name)} is {quote(state)}, not Open. Use another queue, or have it opened."
            )
        case refusals.QueueForbidden(name, namespace):
            return (
                f"{queue(name)} does not take pods from namespace {quote(namespace)}. "
                f"Use another queue, or have the namespace added to its {keys.NAMESPACES}."
            )
        case refusals.QueueMisconfigured(fault):
            return f"on {queue(fault.queue)}, {fault}. Its administrator must correct it."
        case refusals.GpuTypeUnspecified(resource, name):
            return (
                f"the pod asks for {resource} of no type, and {queue(name)} caps accelerators by "
                f"type. Add the annotation {keys.GPU_TYPE}, or a node selector for the model."
            )
        case refusals.NoNodeFits():
            return explain(refusal)
        case refusals.ExceedsCap(cap, needed, _, True) if cap.limit == cap.ceiling:
            return (
                f"no shared GPU is large enough for this pod, so it gets a whole GPU and needs "
                f"{cap.show(needed)}; {queue(cap.queue)} has {_limit(cap)} in all. Ask for a share "
                "that a shared GPU can give, or have the cap raised."
            )
        case refusals.ExceedsCap(cap, needed, gang):
            who = f"gang {quote(gang)}" if gang else "this pod"
            return shares.exceeds(refusal, who) or (
                f"{who} needs {cap.show(needed)}, and {queue(cap.queue)} has {_limit(cap)} in all. "
                "Ask for less, or have the cap raised."
            )
        case refusals.Bypass():
            return _bypass(refusal)
        case refusals.QueueDepth(name, depth, size) if size:
            remedy = "Make the gang smaller" if size > depth else "Try again when pods end"
            return (
                f"{queue(name)} has a depth of {depth} pods, running or waiting, and no room in it "
                f"for all {size} of this gang. {remedy}, or have {keys.DEPTH} raised."
            )
        case refusals.QueueDepth(name, depth):
            return (
                f"{queue(name)} already holds its depth of {depth} pods, running or waiting. "
                f"Try again when one ends, or have {keys.DEPTH} raised."
            )
        case refusals.QueueFull():
            return _full(refusal)
        case refusals.GangIncomplete(gang, present, size, held) if held:
            return (
                f"gang {quote(gang)} has {present} of its {size} pods ready, and {held} more that "
                "another gate holds or that cannot run. They start together once enough are ready."
            )
        case refusals.GangIncomplete(gang, present, size):
            return (
                f"gang {quote(gang)} has {present} of its {size} pods. "
                "They start together once the rest are created."
            )
        case refusals.PodGroupMissing(name):
            what = f"its PodGroup {quote(name)}" if name else "the PodGroup that KAI makes for it"
            return f"the pod waits for {what}, which tells its queue and its gang, to exist."
        case refusals.ClaimMissing():
            return claims.waits(refusal)
        case refusals.NodesAbsent(gpus):
            return (
                f"{asks(gpus)}; no node that fits exists now, and no autoscaler or node pool is "
                "known to add one. It waits, uncharged, until one joins. If your cluster adds "
                "nodes by itself, list them in nodePools or set infeasible: warn."
            )
        case refusals.GangExceedsNodes():
            return gangs.exceeds_nodes(refusal)
        case refusals.NodesFull():
            return gangs.nodes_full(refusal)
        case refusals.VictimsLeaving(victims):
            return f"it waits for the node of {plural(victims, 'pod')} evicted for it."
        case refusals.RoomSpokenFor(""):
            return (
                "it could take the room that pods were evicted from, for another pod. "
                "It starts by itself once that one has its node."
            )
        case refusals.RoomSpokenFor(gang, cap) if cap:
            return (
                f"it could take the nodes that gang {quote(gang)} waits for, which is ahead of it "
                f"in the line of {queue(cap.queue)}. It starts by itself after that gang."
            )
        case refusals.RoomSpokenFor(gang):
            return (
                f"it could take the room that is kept for gang {quote(gang)}. "
                "It starts by itself once that gang has its nodes."
            )
    raise AssertionError(refusal)


def singly(why: str) -> str:
    return f"these pods start one by one, not as a gang: {why.removesuffix('.')}."


def _limit(cap: Cap) -> str:
    return f"{cap.name} {cap.show(cap.limit)}"


def _full(full: refusals.QueueFull) -> str:
    cap = full.cap
    who = f"gang {quote(full.gang)}" if full.gang else "this pod"
    if cap.not_preemptible:
        return shares.not_preemptible(full, who)
    used, waiting = full.used, ""
    limit = _limit(cap) + ("" if full.limit is None else f" ({cap.show(full.limit)} now)")
    if full.waiting and cap.waits:
        waiting = f", with {cap.show(full.waiting)} more waiting,"
    elif full.waiting:
        used += full.waiting
        waiting = f" ({cap.show(full.waiting)} of that for pods about to start)"
    facts = (
        f"{queue(cap.queue)} uses {cap.show(used)} of {limit}{waiting} "
        f"and {who} needs {cap.show(full.needed)}."
    )
    if full.guaranteed:
        facts += f" {shares.guaranteed(full)}"
    if full.reclaims:
        return f"{facts} {shares.reclaims(full)}"
    if full.untyped:
        return (
            f"{facts} The nodes that fit do not say their GPU type yet, so the pod waits until "
            f"they do. Name a type with {keys.GPU_TYPE} to go sooner."
        )
    if full.behind:
        why = f" {shares.RULES[full.rule]}" if cap.shares or full.rule != "age" else ""
        return f"{facts} It waits behind {full.behind}, which is ahead of it in the line{why}."
    if full.waits:
        return f"{facts} It waits, and starts by itself when there is room."
    if cap.waits:
        return f"{facts} It has no gate, so it cannot wait. Try again."
    if full.controlled:
        return (
            f"{facts} Its controller will retry, but ever more slowly; set "
            f"{keys.WHEN_FULL}=wait on the queue, and pods start as soon as there is room."
        )
    return f"{facts} Try again when a pod ends, or set {keys.WHEN_FULL}=wait on the queue."


def _bypass(bypass: refusals.Bypass) -> str:
    detail, cap = quote(bypass.detail), bypass.cap
    if cap:
        return (
            f"the resize adds {cap.show(bypass.needed)}, and {queue(cap.queue)} uses "
            f"{cap.show(bypass.used)} of {_limit(cap)}. Resize by less, or when a pod has ended."
        )
    return {
        "node_name": (
            "a pod with nodeName skips the scheduler, so its queue's caps could not hold it. "
            "Remove nodeName, and use required node affinity: matchFields: "
            f"[{{key: metadata.name, operator: In, values: [{detail}]}}]"
        ),
        "no_gate": (
            f"the pod is under a cap but lacks the scheduling gate {keys.GATE}: the cap is new, "
            "or another webhook changed the pod after ours. Create it again."
        ),
        "not_mutated": (
            "gpugate's mutating webhook did not answer, so the pod lacks the scheduling gate or "
            "the conversion that it needs. Create it again."
        ),
        "label": (
            f"the label {keys.ASKS_FOR} selects the webhooks that check this pod's updates, "
            "so it is fixed when the pod is created. Keep the label as it is."
        ),
        "daemon": (
            "the pod names a DaemonSet as its owner, but no DaemonSet controller sent it. "
            "Remove the owner reference."
        ),
        "groups": (
            "the pod's node affinity does not keep it within its queue's node groups: they are "
            "new, or another webhook changed the pod after ours. Create it again."
        ),
        "record": (
            f"{keys.CHARGED_TO} says {detail}, which is not the pod's queue. "
            "Remove the annotation, and create the pod again."
        ),
        "demand": (
            f"changing {detail} would change what the pod asks of GPUs, which is fixed when it "
            "is created. Create a new pod."
        ),
        "queue": (
            f"changing {detail} would move the pod to another queue, which is fixed when it "
            "is created. Create a new pod."
        ),
        "preemptible": (f"{keys.PREEMPTIBLE} is fixed when the pod is created. Create a new pod."),
        "claim": (
            f"the pod was released, and is charged, for the claim that its entry {detail} has. "
            "Create a new pod to get another."
        ),
        "devices": (
            f"container {detail} sets {keys.VISIBLE_DEVICES} in a pod that asks for no GPU, so it "
            "can use GPUs that are not counted. Ask for a GPU, or set the variable to void."
        ),
    }[bypass.how]


def might_fit(flavor: Flavor | None, gpus: GpuRequest) -> str:
    """The warning for a pod that only might fit."""
    why = "their labels do not tell all that this request depends on"
    cards = [card for offer in flavor.offers for card in offer.cards] if flavor else []
    if flavor and flavor.stale:
        why = "their labels are older than maxLabelAge"
    elif flavor and any(unregistered(flavor, share) for share in gpus.shares):
        why = "their cards are not registered with HAMi or Volcano"
    elif flavor and flavor.blank:
        why = "they do not report their GPUs yet"
    elif flavor and any(len(offer.cards) > 1 for offer in flavor.offers):
        why = "they hold different cards, and not all of those suffice"
    elif gpus.fractional and any(card.memory is None for card in cards):
        why += ", such as the GPU's memory"
    return f"no node is sure to fit this pod. It is admitted for nodes that might, but {why}."
