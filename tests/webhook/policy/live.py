"""A cluster in which things happen: pods are created, released, bound, and end.

The webhooks, the store and the release cycles are real. The API server and scheduler are played.
"""

import copy
from collections import Counter
from functools import cache
from itertools import groupby

import jsonpatch
import msgspec

from tests.webhook.policy import build as b
from tests.webhook.policy import rules
from tests.webhook.policy.build import Json
from tests.webhook.policy.rig import Answer, Cluster
from webhook.cache import sources
from webhook.cache.informers import PodSink
from webhook.clock import Clock, timestamp
from webhook.policy.convert.patch import PodPatch
from webhook.policy.cycle.cycle import Cycles
from webhook.policy.cycle.reasons import reason_to_wait
from webhook.policy.messages import words
from webhook.policy.model.objects import Pod
from webhook.policy.quota.podinfo import PodInfo

GANG, SIZE, TOPOLOGY = "gpugate.io/gang", "gpugate.io/gang-size", "gpugate.io/gang-topology"
OTHER_GATE = [{"name": "example.com/hold"}]
AUTOSCALER = b.thing("karpenter.sh/v1", "NodePool", "default")
_amount = cache(rules.amount)


def nodes(count, gpus=8, prefix="n", **more) -> list[Json]:
    return [b.whole("h100", gpus, f"{prefix}{number}", **more) for number in range(count)]


def capped(gpus, name="team", **settings) -> Json:
    return b.namespace(name, max_gpus=gpus, **{"when_full": "wait"} | settings)


def owned(body, kind, name="app", labels=None) -> Json:
    """The pod as this workload's controller creates it. A workload's uid is its name."""
    body = copy.deepcopy(body)
    owner = {"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": True}
    meta = body["metadata"]
    meta |= {"ownerReferences": [owner], "labels": meta.get("labels", {}) | b.texts(labels)}
    return body


def member(gang, size, body=None, *, job=None, topology=None) -> Json:
    """By default it takes all 8 GPUs of a node."""
    body = copy.deepcopy(body or b.gpus(8))
    meta = body["metadata"]
    meta["labels"] = meta.get("labels", {}) | b.texts({GANG: gang})
    meta["annotations"] = meta.get("annotations", {}) | b.texts({SIZE: size, TOPOLOGY: topology})
    return owned(body, "Job", job) if job else body


def _asks(pod: Json) -> Counter:
    asked = Counter(pods=1)
    for container in pod["spec"]["containers"]:
        requests = container.get("resources", {}).get("requests", {})
        asked.update({name: _amount(text) for name, text in requests.items()})
    return +asked


class StoppedClock(Clock):
    """It moves when it is told to. No two readings of a monotonic clock are the same."""

    ahead = 0.0

    def now(self) -> float:
        return 1_800_000_000 + self.ahead

    def monotonic(self) -> float:
        self.ahead += 1e-7
        return 1000 + self.ahead


class Live(Cluster):
    """Pods are named `a-0`, `a-1` and so on, and `a` is called their group.

    Each step ends with release cycles and the scheduler, until neither has more to do.
    """

    clock_type = StoppedClock

    def __init__(self, *objects: Json, **config) -> None:
        self.pods: dict[str, Json] = {}
        self.scheduling = True
        self._made: Counter[str] = Counter()
        super().__init__(*objects, **config)
        self.cycles = Cycles(self.state)
        self.cycles.waitlist.follow()

    # What users and controllers do.

    def submit(self, group: str, body: Json, times: int = 1) -> Answer:
        """Create pods, and return the webhooks' answer to the last. Each is older than the next."""
        for _ in range(times):
            name = f"{group}-{self._made[group]}"
            self._made[group] += 1
            sent = body | {"metadata": body["metadata"] | {"name": name, "uid": name}}
            answer = self.create(sent, self.store.clock.monotonic())
            if answer.reason == "admit":
                self._store_new(answer.pod)
        return answer

    def occupy(self, group: str, body: Json, *on: str) -> None:
        """A pod on each of these nodes, which no webhook has seen."""
        for node in on:
            name = f"{group}-{self._made[group]}"
            self._made[group] += 1
            self._store_new(self._named(b.running(body, node, name=name, uid=name)))

    def change(self, *objects: Json) -> None:
        self.put(*objects)
        self.settle()

    def remove(self, *names: str) -> None:
        for name in self._names(names):
            meta = self._typed(name).metadata
            source = sources.SUCCEEDED if self._phase(name) == "Succeeded" else sources.PODS
            del self.pods[name]
            self.store.delete(source, meta)
        self.settle()

    def fail(self, *names: str) -> None:
        for name in self._names(names):
            PodSink(self.store).delete(self._typed(name))
            del self.pods[name]
        self.settle()

    def succeed(self, *names: str) -> None:
        """One watch loses the pod, and then another finds it if it has the label of a gang."""
        for name in self._names(names):
            PodSink(self.store).delete(self._typed(name))
            self.pods[name]["status"]["phase"] = "Succeeded"
            if GANG in self.pods[name]["metadata"].get("labels", {}):
                self.store.put(sources.SUCCEEDED, self._typed(name))
        self.settle()

    def lift_other_gates(self, *names: str) -> None:
        for name in self._names(names):
            spec = self.pods[name]["spec"]
            spec["schedulingGates"] = [g for g in spec["schedulingGates"] if g["name"] == b.GATE]
            self.show(name)
        self.settle()

    def pass_time(self, seconds: float) -> None:
        super().pass_time(seconds)
        self.settle()

    def restarted(self, objects: list[Json], order: list[str]) -> "Live":
        """A new process, which lists the Succeeded pods and then the others, in this order."""
        new = Live(*objects, **self.config)
        new.pods, new._made = copy.deepcopy(self.pods), self._made.copy()
        new.store.clock.ahead = self.store.clock.ahead
        for name in sorted(order, key=lambda name: self._phase(name) != "Succeeded"):
            done = self._phase(name) == "Succeeded"
            new.store.put(sources.SUCCEEDED if done else sources.PODS, self._typed(name))
        new.settle()
        return new

    # What there is to see.

    def status(self, name: str) -> str:
        """`runs`, `done`, `pending` with the scheduler, or the code of what holds it at a gate."""
        spec = self.pods[name]["spec"]
        if "nodeName" in spec:
            return "done" if self._phase(name) == "Succeeded" else "runs"
        if not spec.get("schedulingGates"):
            return "pending"
        return reason.code if (reason := self._reason(name)) else "gated"

    def says(self, name: str) -> str:
        return words.say(self._reason(name))

    def shows(self, **groups: str) -> None:
        """Assert the status of each group's pods, oldest first. Repeats are written once."""
        found = {
            group: " ".join(each for each, _ in groupby(map(self.status, self._names([group]))))
            for group in groups
        }
        assert found == groups

    def nodes_of(self, group: str) -> list[str]:
        return sorted(self.pods[name]["spec"].get("nodeName", "") for name in self._names([group]))

    def _reason(self, name: str):
        return reason_to_wait(self.cycles, self.state.pods.by_uid[name], self.state.ledger)

    # The releaser, the API server and the scheduler.

    def settle(self) -> None:
        while self.release() or (self.scheduling and self.schedule()):
            pass

    def release(self) -> list[PodInfo]:
        lifts = self.cycles.run(self.store.clock.monotonic()).lifts
        for lifted in [each for each in lifts if self.state.start_lift(each)]:
            patch = PodPatch(self._typed(lifted.name))
            patch.node_affinity(lifted.steering)
            body = self.pods[lifted.name]
            jsonpatch.apply_patch(body, msgspec.to_builtins(patch.operations), in_place=True)
            body["spec"]["schedulingGates"].remove({"name": b.GATE})
            self.show(lifted.name)
        return lifts

    def schedule(self) -> bool:
        """Like kube-scheduler it spreads pods, here the smallest first. It does not preempt."""
        changed = False
        unbound = [
            name
            for name, pod in self.pods.items()
            if not {"nodeName", "schedulerName"} & pod["spec"].keys()
            and not pod["spec"].get("schedulingGates")
        ]
        for name in sorted(unbound, key=lambda name: _asks(self.pods[name])[b.GPU]):
            pod, free = self.pods[name], self._free()
            fitting = [node for node in free if self._fits(pod, node, free[node])]
            if not fitting and pod["status"].get("conditions"):
                continue
            condition = {"status": "False", "reason": "Unschedulable"}
            if fitting:
                pod["spec"]["nodeName"] = max(fitting, key=lambda node: free[node][b.GPU])
                condition = {"status": "True"}
            condition |= {"type": "PodScheduled", "lastTransitionTime": self._timestamp()}
            pod["status"]["conditions"], changed = [condition], True
            self.show(name)
        return changed

    def _fits(self, pod: Json, name: str, free: Counter) -> bool:
        node = self.nodes[name]
        ready = node["status"]["conditions"][0]["status"] == "True"
        has_room = all(amount <= free[resource] for resource, amount in _asks(pod).items())
        usable = ready and not node["spec"].get("unschedulable")
        return usable and has_room and rules.lands(pod, node)

    def _free(self) -> dict[str, Counter]:
        free = {
            name: Counter({key: _amount(n) for key, n in node["status"]["allocatable"].items()})
            for name, node in self.nodes.items()
        }
        for name, pod in self.pods.items():
            if (node := pod["spec"].get("nodeName")) in free and self._phase(name) != "Succeeded":
                free[node].subtract(_asks(pod))
        return free

    def _store_new(self, body: Json) -> None:
        # Pods are created faster than the clock moves, so their number serves as their time.
        body["metadata"]["creationTimestamp"] = timestamp(1_700_000_000 + next(self._numbers))
        body.setdefault("status", {"phase": "Pending"})
        self.pods[body["metadata"]["name"]] = body
        self.show(body["metadata"]["name"])
        self.settle()

    def show(self, name: str) -> None:
        self.pods[name]["metadata"]["resourceVersion"] = str(next(self._numbers))
        self.store.put(sources.PODS, self._typed(name))

    def _typed(self, name: str) -> Pod:
        return msgspec.convert(self.pods[name], Pod)

    def _phase(self, name: str) -> str:
        return self.pods[name]["status"]["phase"]

    def _timestamp(self) -> str:
        return timestamp(self.store.clock.now())

    def _names(self, names) -> list[str]:
        """Each is the name of a pod or of a group."""
        found = [pod for pod in self.pods if pod in names or pod.rpartition("-")[0] in names]
        assert found, f"there is no pod {names}"
        return found
