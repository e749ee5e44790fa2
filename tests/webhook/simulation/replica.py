"""A webhook replica that logs the pods that end."""

from itertools import count

import msgspec

from tests.webhook.policy.build import running
from tests.webhook.policy.rig import Cluster
from webhook.cache.informers import PodSink
from webhook.clock import timestamp
from webhook.policy.model.objects import Pod
from webhook.simulation.cluster import SimulatedClock
from webhook.simulation.pod_log import PodLog

NOON = 1772452800


class Replica:
    """Pods go through the webhooks, and then through the watch's sink."""

    def __init__(self, *objects, **config):
        self.cluster, self.leads, self.lines = Cluster(*objects, **config), True, []
        self.clock = self.cluster.store.clock = SimulatedClock()
        self.log = PodLog(self.cluster.store, lambda: self.leads, self.lines.append, 30)
        self.sink, self._numbers = PodSink(self.cluster.store), count()

    def start(self, body, node, created=0, bound=None):
        name = f"p{next(self._numbers)}"
        result = self.cluster.check(body | {"metadata": body["metadata"] | {"name": name}})
        self.cluster.state.forget("new-0")
        made = running(result.pod, node, uid=name, creationTimestamp=timestamp(NOON + created))
        if node:
            made["spec"].pop("schedulingGates", None)
            since = timestamp(NOON + (created if bound is None else bound))
            condition = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
            made["status"]["conditions"] = [condition]
        self.sink.put(pod := msgspec.convert(made, Pod))
        return pod

    def end(self, pod, at=100):
        self.clock.seconds = NOON + at
        self.sink.delete(pod)

    @property
    def text(self):
        return "".join(line.decode() + "\n" for line in self.lines)
