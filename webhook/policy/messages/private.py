"""A refusal's words for a reader who may know the pods and gangs of one namespace alone."""

from webhook.policy.cluster import ClusterState
from webhook.policy.model.refusals import QueueFull, Refusal, RoomSpokenFor
from webhook.policy.model.value import quote
from webhook.policy.state import State

ANOTHER_POD = "a pod of another namespace"
_AT_HOME = "a pod in the home cluster"


def without_others(
    text: str, refusal: Refusal | None, state: State, cluster: ClusterState, namespace: str
) -> str:
    """Take other namespaces' names out of `text`, which says `refusal`."""
    match refusal:
        case QueueFull(behind=str(pod)):
            where = pod.partition(" in cluster ")[2]
            if where != cluster.name:
                return text.replace(pod, f"a pod in cluster {where}" if where else _AT_HOME)
            if not pod.startswith(f"{namespace}/"):
                return text.replace(pod, ANOTHER_POD)
        case RoomSpokenFor(name) if name:
            if not any(g.name == name and g.key[:2] == (cluster, namespace) for g in state.gangs):
                return text.replace(f"gang {quote(name)}", "a gang of another namespace")
    return text
