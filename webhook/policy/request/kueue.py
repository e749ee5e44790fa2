"""Kueue gives a pod its flavor's tolerations and node selector, but only when it admits it."""

from collections.abc import Mapping

from webhook.policy.model.objects import Named, Pod, Toleration

QUEUE = "kueue.x-k8s.io/queue-name"
GATE = Named("kueue.x-k8s.io/admission")
# Kueue puts this label on the pods of a workload that it has admitted.
_POD_SET = "kueue.x-k8s.io/podset"
# What stands in for the tolerations of a flavor that is not chosen yet.
ANY_TOLERATIONS = (Toleration(operator="Exists"),)


def will_admit(pod: Pod) -> bool:
    """A template has only the label, and so has a pod before Kueue's webhook adds the gate."""
    labels = pod.metadata.labels
    return GATE in pod.spec.scheduling_gates or (QUEUE in labels and _POD_SET not in labels)


def inherited(workload: Mapping[str, str]) -> dict[str, str]:
    """Of a workload's labels, the one to judge its template with: Kueue reads it there."""
    return {QUEUE: workload[QUEUE]} if QUEUE in workload else {}
