"""How a pod names its queue: to us, and to KAI or Volcano, which each go by rules of their own."""

import re

from webhook.policy.model import keys
from webhook.policy.model.caps import System
from webhook.policy.model.objects import Metadata
from webhook.policy.model.value import Value

# The order in which a name of no given kind is looked up.
SYSTEMS: tuple[System, ...] = ("Volcano", "KAI", "Namespace")

KAI_POD_GROUP = "pod-group-name"
_KAI_PROJECT = "project"
_KAI_NODE_POOL = "kai.scheduler/node-pool"
_KAI_DEFAULT_QUEUE = "default-queue"
_MADE_BY_VOLCANO = re.compile(r"podgroup-[0-9a-f-]{36}")


class QueueName(Value, frozen=True):
    """A queue as a pod names it. Without a system, each is tried in turn."""

    name: str
    key: str
    system: System | None = None


class SchedulerQueue(Value, frozen=True):
    """The queue that KAI or Volcano will put a pod in, as far as the pod itself tells."""

    # Empty if nothing names one. Volcano then goes by the pod's namespace.
    name: str = ""
    # False if only the PodGroup will tell: its author, or the pod's owner, may name another.
    certain: bool = True


class QueueRef(Value, frozen=True):
    """All of a pod that decides which queues it is charged to."""

    namespace: str
    named: QueueName | None = None
    pod_group: str | None = None
    # Only the schedulers that queue for themselves are told apart.
    scheduler: str = ""
    scheduler_queue: SchedulerQueue = SchedulerQueue()
    # The queue was checked when the pod was created, and later rules do not move it.
    vouched: bool = False
    # Under `reclaim: evict`, a pod that cannot be evicted has further caps.
    preemptible: bool = True

    @property
    def system(self) -> System:
        """Whose PodGroups and queues the pod's are. Others' pods can name Volcano's too."""
        return "KAI" if self.scheduler == keys.KAI_SCHEDULER else "Volcano"

    @property
    def pod_group_key(self) -> tuple[System, str, str]:
        return self.system, self.namespace, self.pod_group or ""


_NONE = SchedulerQueue()


def queue_ref(
    meta: Metadata,
    scheduler: str,
    *,
    recorded: bool,
    vouched: bool = False,
    owner: Metadata | None = None,
) -> QueueRef:
    """`recorded` says whether to go by the queue that was written on the pod at its creation.

    `owner` is the workload that will make the pod, where its template is judged.
    """
    named = _recorded(meta) if recorded else None
    vouched = vouched and named is not None
    own, pod_group = _NONE, meta.annotations.get(keys.POD_GROUP)
    if scheduler == keys.KAI_SCHEDULER:
        pod_group = meta.annotations.get(KAI_POD_GROUP)
        own = _in_kai(meta, pod_group, owner)
    elif scheduler == keys.VOLCANO_SCHEDULER:
        name = meta.annotations.get(keys.VOLCANO_QUEUE, "").strip()
        from_pod = not pod_group or bool(_MADE_BY_VOLCANO.fullmatch(pod_group))
        own = SchedulerQueue(name, certain=from_pod)
    else:
        scheduler = ""
    named = named or _named(meta)
    return QueueRef(meta.namespace, named, pod_group, scheduler, own, vouched, preemptible(meta))


def preemptible(meta: Metadata) -> bool:
    """Unless it says, a pod may be evicted if a controller will replace it."""
    if (written := meta.annotations.get(keys.PREEMPTIBLE)) is not None:
        return written.strip().lower() == "true"
    return any(each.controller and each.kind != "Node" for each in meta.owner_references)


def _recorded(meta: Metadata) -> QueueName | None:
    if keys.CHARGED_TO not in meta.annotations:
        return None
    system, _, name = meta.annotations[keys.CHARGED_TO].partition("/")
    return next((QueueName(name, keys.CHARGED_TO, s) for s in SYSTEMS if s == system), None)


def _named(meta: Metadata) -> QueueName | None:
    if name := meta.labels.get(keys.QUEUE, ""):
        return QueueName(name, keys.QUEUE)
    if name := meta.labels.get(keys.KAI_QUEUE, ""):
        return QueueName(name, keys.KAI_QUEUE, "KAI")
    if name := meta.annotations.get(keys.VOLCANO_QUEUE, "").strip():
        return QueueName(name, keys.VOLCANO_QUEUE, "Volcano")
    return None


def _in_kai(meta: Metadata, pod_group: str | None, owner: Metadata | None) -> SchedulerQueue:
    """KAI's pod-grouper goes by the queue label, then by the project label. The top owner's win."""
    labels = meta.labels | owner.labels if owner else meta.labels
    name = labels.get(keys.KAI_QUEUE, "")
    # The PodGroup that it makes for a bare pod has that pod's uid in its name.
    foreign_group = pod_group and not (meta.uid and pod_group.endswith(meta.uid))
    if foreign_group or (owner or meta).owner_references:
        return SchedulerQueue(name, certain=False)
    if not name and (project := labels.get(_KAI_PROJECT)):
        pool = meta.labels.get(_KAI_NODE_POOL)
        name = f"{project}-{pool}" if pool else project
    return SchedulerQueue(name or _KAI_DEFAULT_QUEUE)
