"""The network, with evictions and records of victims among what it delays, loses and refuses."""

from collections.abc import Callable

from tests.webhook.release import invariants, network
from tests.webhook.release.apiserver import Answer, pod_number
from tests.webhook.release.loop import Loop
from tests.webhook.release.network import Patch
from tests.webhook.release.shares import apiserver
from tests.webhook.release.shares.apiserver import is_dry_run, is_eviction, recorded_victims
from tests.webhook.release.shares.evictions import Evictions, Knowledge
from webhook.kube.api import ApiError

DENIED = 403, "admission webhook denied the request"
REFUSED = 0.03


class Network(network.Network):
    server: apiserver.ApiServer
    evictions: Evictions
    # While this is set, real evictions go into `held`.
    holding_evictions = False

    def connect(self, loop: Loop, identity: str) -> "Connection":
        return Connection(self, loop, identity)

    def send(self, patch: Patch) -> None:
        reclaims = is_eviction(patch.body) or recorded_victims(patch.body) is not None
        evicts = is_eviction(patch.body) and not is_dry_run(patch.body)
        if reclaims and not self.calm and self.random.random() < REFUSED:
            patch.reply(self.random.choice((DENIED, (500, "etcd is unavailable"))))
        elif self.holding_evictions and evicts:
            self.held.append(patch)
        else:
            # Most other requests are spared, or a storm would seldom come as far as an eviction.
            calm = self.calm
            self.calm |= not evicts and self.random.random() < (0.5 if reclaims else 0.8)
            super().send(patch)
            self.calm = calm


class Connection(network.Connection):
    network: Network

    def __init__(self, *args) -> None:
        super().__init__(*args)
        self._evicted: set[int] = set()

    async def request(self, method, path, *, body=None, **options) -> bytes:
        if (name := pod_number(path)) is None:
            return await super().request(method, path, body=body, **options)
        pod = apiserver.named(self.told.pods, name)
        uid = body.get("deleteOptions", {}).get("preconditions", {}).get("uid")
        number, status = int(uid or (pod.number if pod else name)), 0
        if is_eviction(body) and not is_dry_run(body):
            self._judge_eviction(number)
        try:
            answer = await super().request(method, path, body=body, **options)
            status = 200
            return answer
        except ApiError as error:
            status = error.status
            raise
        finally:
            self._note_outcome(number, body, status)

    def _note_outcome(self, number: int, body: dict, status: int) -> None:
        """The status is 0 if there was no answer."""
        evictions = self.network.evictions
        if status in (200, 404, 409):
            if is_eviction(body) and not (status == 200 and is_dry_run(body)):
                self._evicted.add(number)
        elif is_eviction(body):
            evictions.failed(number, refused=is_dry_run(body) or status // 100 == 4)
            if status == 403:
                evictions.denied[number] = self.loop.time()
        elif "spec" in body and status == 403:
            evictions.set_aside[number] = self.loop.time()

    def _judge_eviction(self, victim: int) -> None:
        """The complaint is raised outside the replica's task, which could swallow it."""
        told, network = self.told, self.network
        lifting = {p.number for p in told.pods.values() if (p.number, p.version) in self.patched}
        # A process that wakes reads and decides all at once, so what it had read is not known.
        certain = self.loop.woke_at < self.loop.time()
        knowledge = Knowledge(self.identity, told, lifting, self._evicted, certain)
        try:
            if not network.closed:
                invariants.check_sender(self.identity, network.server.lease_holder)
                network.evictions.sent(victim, knowledge)
        except AssertionError as error:
            network.timeline.after(0, _raise, error)

    def _list(self, path: str, params: dict, reply: Callable[[Answer], None]) -> None:
        if (items := self.network.server.namespaced_list(path, params)) is None:
            super()._list(path, params, reply)
        else:
            reply((200, {"metadata": {"resourceVersion": "1"}, "items": items}))

    def _note_patch(self, number: int, body: dict) -> int:
        network = self.network
        oldest = min(each.told_revision["namespaces"] for each in (self, *network.connections))
        if is_eviction(body) or recorded_victims(body) is not None:
            return oldest
        if "spec" in body:
            network.timeline.after(0, self._judge_sender, network.server.lease_holder)
        pod = apiserver.named(self.told.pods if "spec" in body else network.cluster.pods, number)
        return self.patched.setdefault((pod.number, pod.version), oldest) if pod else oldest

    def _judge_sender(self, lease_holder: str) -> None:
        if not self.network.closed:
            invariants.check_sender(self.identity, lease_holder)


def _raise(error: AssertionError) -> None:
    raise error
