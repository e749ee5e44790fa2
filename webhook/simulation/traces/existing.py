"""`simulate --existing`: the GPU pods of a snapshot as a trace."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from webhook.cache import sources
from webhook.errors import InputError
from webhook.files import snapshot
from webhook.files.documents import Document, decode
from webhook.policy.model.objects import ApiObject, Pod
from webhook.policy.model.value import quote
from webhook.policy.request import podfacts
from webhook.policy.state import State
from webhook.simulation.traces.submitted import as_submitted
from webhook.simulation.traces.trace import Trace, TracePod, from_zero, with_gang_sizes


class _Terminated(ApiObject, frozen=True):
    finished_at: str = ""


class _ContainerState(ApiObject, frozen=True):
    terminated: _Terminated = _Terminated()


class _ContainerStatus(ApiObject, frozen=True):
    state: _ContainerState = _ContainerState()


class _Status(ApiObject, frozen=True):
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Ends(ApiObject, frozen=True):
    """When a pod's containers ended. No decision reads that, so `Pod` leaves it out."""

    status: _Status = _Status()


def trace(state: State, gpu_pods: Iterable[Document]) -> Trace:
    """A pod that has finished runs as long as it did. The others never end."""
    found = [each for document in gpu_pods if (each := _traced(state, document))]
    if not found:
        raise InputError(
            "--existing has nothing to replay: the cluster holds no GPU pod. "
            "Add the output of `kubectl get pods -A -o yaml`."
        )
    # A pod that was written by hand may not say when it was created.
    first = min((each.submit for each in found if each.submit), default=0)
    found = [each if each.submit else replace(each, submit=first) for each in found]
    return Trace(with_gang_sizes(from_zero(sorted(found, key=lambda each: each.submit))))


def _traced(state: State, document: Document) -> TracePod | None:
    """None for a pod that has finished, and does not say when."""
    pod: Pod = snapshot.typed(sources.PODS, document)
    meta, duration = pod.metadata, None
    if podfacts.finished(pod):
        statuses = decode(document, _Ends, lenient=True).status.container_statuses
        ended = max((each.state.terminated.finished_at for each in statuses), default="")
        if not (ended and (started := podfacts.started(pod))):
            return None
        duration = max(0, _seconds(ended, document) - _seconds(started, document))
    submitted = as_submitted(state, state.read(state.cluster, pod), pod)
    name = meta.name or meta.generate_name
    named = replace(submitted.metadata, name=name, namespace=meta.namespace)
    submit = _seconds(meta.creation_timestamp, document) if meta.creation_timestamp else 0
    return TracePod(replace(submitted, metadata=named), submit, duration)


def _seconds(stamp: str, document: Document) -> float:
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError):
        raise document.error(f"{quote(stamp)} is not a time such as 2026-03-02T09:14:07Z") from None
