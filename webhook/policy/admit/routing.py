"""The two labels by which the API server decides which of a pod's requests reach us.

A match condition costs the API server a conversion of the whole pod, and a label selector costs
next to nothing. Where either label is missing, the chart's conditions decide in its place.
"""

import re
from enum import StrEnum
from fnmatch import translate

from webhook.policy.admit.evaluate import Evaluation
from webhook.policy.model import keys
from webhook.policy.model.caps import Resource
from webhook.policy.model.config import KAI_MODES
from webhook.policy.quota.settings import Queue
from webhook.policy.quota.tree import Queues
from webhook.policy.request import lint, podfacts
from webhook.policy.state import State


class AsksFor(StrEnum):
    """The label on a pod. The chart's `claims.failClosed` says whether CLAIM goes with GPU."""

    GPU = "gpu"
    CLAIM = "claim"
    OTHER = "other"


class Skip(StrEnum):
    """The label on a namespace, from the least to the most that it keeps from us."""

    NOTHING = ""
    CREATE = "create"
    CREATE_AND_STATUS = "create-and-status"


def asks_for(new: Evaluation) -> AsksFor | None:
    """None if only its namespace can make the pod our business."""
    pod, gpus, info = new.pod, new.asked.gpus, new.info
    if gpus.plain or gpus.shares or keys.CLAIM_TEMPLATES in pod.metadata.annotations:
        return AsksFor.GPU
    if info.claims:
        return AsksFor.CLAIM
    ref, member = info.account.ref, info.member
    names_a_queue = ref.named or ref.pod_group or ref.scheduler
    in_a_gang = member and (member.joins or not member.by_default)
    sees_gpus = any(map(podfacts.shows_gpus, pod.spec.containers + pod.spec.init_containers))
    if names_a_queue or in_a_gang or sees_gpus or lint.pod_warnings(pod, new.containers, gpus):
        return AsksFor.OTHER
    return None


def reach(queues: Queues, queue: Queue) -> tuple[str, ...]:
    """The other namespaces, as globs, whose pods without GPUs this queue could hold.

    They count whether or not they use it, since a later webhook may put a pod in any open queue.
    """
    return queue.open_to if queue.open_to and _concerns_cpu_pods(queues, queue) else ()


class Skipping:
    """What each namespace may skip. `globs` is the `reach` of all queues."""

    def __init__(self, state: State, globs: set[str]) -> None:
        self._state, self._queues, config = state, state.queues, state.config
        queues = self._queues.by_id.values()
        # A DeviceClass can serve GPUs under a name that the chart's conditions do not know.
        served = state.cluster.nodes.classes.serving
        self._every_pod = (
            config.node_group_isolation != "off"
            or config.visible_devices == "reject"
            or not all(map(keys.vendor_of, served))
        )
        # An annotation gives KAI's pods a GPU, and a write to a pod's status can add one.
        self._kai = config.mode in KAI_MODES or any(each.id.system == "KAI" for each in queues)
        wildcards = sorted(glob for glob in globs if re.search(r"[*?\[]", glob))
        self._names = globs.difference(wildcards)
        self._pattern = re.compile("|".join(map(translate, wildcards))) if wildcards else None

    def of(self, namespace: str, *, unlabelled_pods: bool) -> Skip:
        """`unlabelled_pods` says that it has pods whose updates no label of their own selects."""
        if self._state.exempt(namespace) or self._every_pod or self._has_a_reason(namespace):
            return Skip.NOTHING
        return Skip.CREATE if unlabelled_pods or self._kai else Skip.CREATE_AND_STATUS

    def _has_a_reason(self, namespace: str) -> bool:
        if namespace in self._names or (self._pattern and self._pattern.match(namespace)):
            return True
        own = self._queues.namespace(namespace)
        if own.default_queue:
            default = self._queues.find(own.default_queue)
            if default is None or default.closed or not default.admits(namespace):
                return True  # Every pod is refused.
        return _concerns_cpu_pods(self._queues, own)


def _concerns_cpu_pods(queues: Queues, queue: Queue) -> bool:
    lineage, broken_links = queues.lineage(queue)
    return bool(broken_links) or any(map(_binds_cpu_pods, lineage))


def _binds_cpu_pods(queue: Queue) -> bool:
    capped = (cap.resource.name for cap in queue.caps if isinstance(cap.resource, Resource))
    malformed = any(fault.scope == "all" for fault in queue.faults)
    return bool(queue.groups) or queue.deleted or malformed or not all(map(keys.vendor_of, capped))
