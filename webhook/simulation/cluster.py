"""The cluster that a trace is replayed on, from snapshots, and its simulated clock."""

from collections.abc import Iterable, Iterator, Sequence

from webhook.cache import sources
from webhook.cache.sources import Source
from webhook.cache.store import Store
from webhook.clock import Clock, timestamp
from webhook.errors import InputError
from webhook.files import snapshot
from webhook.files.documents import Document
from webhook.policy.messages.wording import plural, some
from webhook.policy.model.config import Config
from webhook.policy.model.objects import Pod
from webhook.policy.model.requests import Invalid
from webhook.policy.model.value import quote
from webhook.policy.request import podfacts
from webhook.policy.state import State
from webhook.simulation import gpus
from webhook.simulation.traces.submitted import asked_for
from webhook.simulation.traces.trace import Trace, namespaces

Objects = Sequence[tuple[Source, Document]]


class SimulatedClock(Clock):
    """It stands at `seconds`, which are the trace's."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def now(self) -> float:
        return self.seconds

    def monotonic(self) -> float:
        return self.seconds

    def timestamp(self) -> str:
        return timestamp(self.seconds)


class Cluster:
    """It starts with no GPU pod. Bound pods without a GPU, such as DaemonSets', stay throughout."""

    def __init__(self, layers: Iterable[Objects], config: Config, own_namespace: str) -> None:
        """The objects of a later layer add to, or replace, those of the earlier ones."""
        self.clock = SimulatedClock()
        self.state = State(config, own_namespace)
        self.store = Store(self.state, self.clock)
        self._has_quotas = False
        pods: dict[object, tuple[Pod, Document]] = {}
        for objects in layers:
            # What a quota had in use when it was exported says nothing of the trace's times.
            self._has_quotas |= any(source is sources.QUOTAS for source, _ in objects)
            left_out = sources.PODS, sources.QUOTAS
            snapshot.load(self.store, (each for each in objects if each[0] not in left_out))
            for document in (document for source, document in objects if source is sources.PODS):
                pod: Pod = snapshot.typed(sources.PODS, document)
                pods[pod.metadata.namespace, pod.metadata.name or document.where] = pod, document
        self.gpu_pods: list[Document] = []
        for pod, document in pods.values():
            self._add(pod, document)
        self.capacity = gpus.capacity(self.state.cluster.nodes)
        if not self.state.cluster.nodes.schedulable:
            raise InputError("the cluster has no node that is ready and not cordoned")

    def _add(self, pod: Pod, document: Document) -> None:
        try:
            if asked_for(self.state.read(self.state.cluster, pod), pod):
                self.gpu_pods.append(document)
            elif pod.spec.node_name and not podfacts.finished(pod):
                self.store.put(sources.PODS, pod)
        except Invalid as error:
            raise document.error(error) from None

    def warnings(self, trace: Trace, *, existing: bool) -> Iterator[str]:
        """In what the replay will differ from what a user may expect."""
        state = self.state
        known = {queue.name for queue in state.queues.by_id if queue.system == "Namespace"}
        # A snapshot of nodes alone is a way to ask what fits, and needs no warning.
        if known and (unknown := namespaces(trace.pods) - known):
            names = some(map(quote, unknown))
            yield f"these namespaces are not in the cluster, and so have no caps: {names}"
        if self.gpu_pods and not existing:
            count = plural(len(self.gpu_pods), "GPU pod")
            yield f"the replay starts without the cluster's {count}; see --existing"
        if state.cluster.autoscaler or state.config.node_pools:
            yield "no node is added, whatever an autoscaler or a node pool would do"
        if any(offer.overlaps for flavor in state.cluster.nodes.flavors for offer in flavor.offers):
            yield "dynamic MIG partitions are taken not to overlap, so too many pods may fit"
        if state.config.clusters:
            yield "the pods of member clusters are left out"
        if self._has_quotas:
            yield "ResourceQuotas are left out"
