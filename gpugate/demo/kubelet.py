"""The part of the kubelet that a control plane needs: node status, pod phases and final deletes.

Nothing is run. A bound pod is Running until it is deleted or `finish` ends it.
"""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from gpugate.demo.api import UNREACHABLE, Api, Object, Watch, path_of
from gpugate.demo.processes import Closing
from webhook.clock import timestamp

HANDS_OFF = "demo.gpugate.io/no-kubelet"
"""A pod with this label is left alone: it stays Pending when bound and Terminating when deleted."""
SLOW_TO_STOP = "demo.gpugate.io/slow-to-stop"
"""A pod with this label takes its whole grace period to go. Any other goes at once."""
_CAPACITY = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "250"}


def node(name: str, capacity: dict[str, str], labels: dict[str, str]) -> Object:
    """A Ready node, as a kubelet would register it."""
    capacity = _CAPACITY | capacity
    own = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": own | labels},
        "spec": {},
        "status": {
            "capacity": capacity,
            "allocatable": dict(capacity),
            "conditions": [_condition("Ready", "True") | {"reason": "KubeletReady"}],
        },
    }


def finish(api: Api, pod: Object, phase: str = "Succeeded") -> None:
    """End a pod as if its containers had exited."""
    api.patch(f"{path_of(pod)}/status", {"status": {"phase": phase}})


class Kubelet(Closing):
    """Serves every node of one cluster, from a single watch on the bound pods."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._closed = threading.Event()
        self._stopping: dict[str, threading.Timer] = {}
        self._workers = ThreadPoolExecutor(4, thread_name_prefix="kubelet")
        self._watch = Watch(
            api,
            "/api/v1/pods",
            self._notice,
            fieldSelector="spec.nodeName!=",
            labelSelector=f"!{HANDS_OFF}",
        )

    def close(self) -> None:
        self._closed.set()
        self._watch.close()
        for timer in self._stopping.values():
            timer.cancel()
            timer.join()
        self._workers.shutdown(cancel_futures=True)

    def _notice(self, event: str, pod: Object) -> None:
        metadata = pod["metadata"]
        if event == "DELETED" and (timer := self._stopping.pop(metadata["uid"], None)):
            timer.cancel()
        if event not in ("ADDED", "MODIFIED"):
            return
        if metadata.get("deletionGracePeriodSeconds"):
            self._stop(pod)
        elif pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in metadata:
            running = pod | {"status": _running(pod)}
            self._workers.submit(self._write, "PUT", f"{path_of(pod)}/status", running)

    def _stop(self, pod: Object) -> None:
        metadata, uid = pod["metadata"], pod["metadata"]["uid"]
        if SLOW_TO_STOP not in metadata.get("labels", {}):
            self._workers.submit(self._remove, pod)
        elif uid not in self._stopping:
            grace = metadata["deletionGracePeriodSeconds"]
            self._stopping[uid] = threading.Timer(grace, self._remove, [pod])
            self._stopping[uid].start()

    def _remove(self, pod: Object) -> None:
        path, same = path_of(pod), {"uid": pod["metadata"]["uid"]}
        # A Job's finalizer keeps the pod, and its podFailurePolicy waits for the last phase.
        if pod["metadata"].get("finalizers") and pod["status"]["phase"] in ("Pending", "Running"):
            failed = {"metadata": same, "status": {"phase": "Failed"}}
            self._write("PATCH", f"{path}/status", failed, "application/merge-patch+json")
        self._write("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": same})

    def _write(self, method: str, path: str, body: Object, media: str = "application/json") -> None:
        """Retry until the pod has changed, by this write or another: the watch shows either."""
        while not self._closed.is_set():
            with contextlib.suppress(*UNREACHABLE):
                status = self._api.request(method, path, body, media).status
                if status < 429:
                    return
            self._closed.wait(0.2)


def _running(pod: Object) -> Object:
    started = timestamp(time.time())
    ready = [_condition(kind, "True") for kind in ("Initialized", "ContainersReady", "Ready")]
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "ready": True,
            "started": True,
            "state": {"running": {"startedAt": started}},
        }
        for container in pod["spec"]["containers"]
    ]
    return {
        **pod["status"],
        "phase": "Running",
        "startTime": started,
        "conditions": [*pod["status"].get("conditions", []), *ready],
        "containerStatuses": containers,
    }


def _condition(kind: str, status: str) -> Object:
    return {"type": kind, "status": status, "lastTransitionTime": timestamp(time.time())}
