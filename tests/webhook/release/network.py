"""What lies between the replicas and the API server: delays, losses, repeats and refusals."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from random import Random

import msgspec

from tests.webhook.release import apiserver, invariants, model
from tests.webhook.release.apiserver import Answer, ApiServer
from tests.webhook.release.loop import Loop, Timeline
from webhook.kube.api import ApiError

LOST = 0, "no answer"
# What may become of the patch of a pod in bad weather, and how often.
FATES = {"prompt": 10, "slow": 3, "held": 3, "twice": 1, "unanswered": 1, "cut": 1, "busy": 0.5}
REFUSED = 0.04


@dataclass(eq=False)
class Patch:
    """It can arrive at any later time, also after its sender is gone."""

    number: int
    body: dict
    judged_from: int
    reply: Callable[[Answer], None] = lambda answer: None

    @property
    def lifts(self) -> bool:
        return "spec" in self.body


class Network:
    def __init__(self, cluster: model.Cluster, timeline: Timeline, random: Random) -> None:
        self.cluster, self.timeline, self.random = cluster, timeline, random
        self.server = ApiServer(cluster)
        self.connections: list[Connection] = []
        # In calm weather every message arrives once, and soon.
        self.calm = True
        # While this is set, each patch of a pod goes into `held`, to stay until it is delivered.
        self.holding = False
        self.held: list[Patch] = []
        self.closed = False
        self.history: list[tuple] = []

    def connect(self, loop: Loop, identity: str) -> "Connection":
        return Connection(self, loop, identity)

    def latency(self) -> float:
        return self.random.uniform(0.001, 0.005 if self.calm else 0.04)

    def send(self, patch: Patch) -> None:
        fate = "held" if self.holding else "prompt"
        if not self.calm and not self.holding:
            (fate,) = self.random.choices(list(FATES), list(FATES.values()))
            if patch.lifts and self.random.random() < REFUSED:
                patch.reply((403, "admission webhook denied the request"))
                return
        unheard = Patch(patch.number, patch.body, patch.judged_from)
        if fate == "busy":
            patch.reply((429, "too many requests"))
        elif fate == "held":
            self.held.append(patch)
        elif fate == "cut":  # The sender hears of a failure, and the patch is still on its way.
            self.held.append(unheard)
            patch.reply(LOST)
        elif fate == "unanswered":
            self.timeline.after(self.latency(), self._arrive, unheard)
            patch.reply(LOST)
        else:
            delay = self.random.uniform(0.2, 2) if fate == "slow" else self.latency()
            self.timeline.after(delay, self._arrive, patch)
            if fate == "twice":
                self.held.append(unheard)

    def deliver(self, patch: Patch) -> None:
        self.held.remove(patch)
        self._arrive(patch)

    def _arrive(self, patch: Patch) -> None:
        if self.closed:
            return
        # The worst moment for a late lift is the last one: just before the fence voids it.
        if not self.calm and not patch.lifts and self.random.random() < 0.5:
            for late in [p for p in self.held if p.lifts and p.number == patch.number]:
                self.deliver(late)
        patch.reply(self.server.patch_pod(patch.number, patch.body, patch.judged_from))


class Connection:
    """One replica's `Api`. It keeps what the replica was told, to judge its lifts by."""

    server = "https://model.invalid"

    def __init__(self, network: Network, loop: Loop, identity: str) -> None:
        self.network, self.loop, self.identity = network, loop, identity
        self.told = model.Objects(network.cluster.pools)
        self.told_revision = dict.fromkeys(self.told.kinds, network.cluster.revision)
        # Until when the watch of each kind brings nothing, and requests for the Lease are lost.
        self.stalled_until = dict.fromkeys([*self.told.kinds, "leases"], 0.0)
        self.watches: dict[str, Stream] = {}
        # Each pod and version that it has sent a patch for, and so may be counting as released.
        self.patched: dict[tuple[int, int], int] = {}
        self._just_lifted: dict[model.Pod, model.Terms] = {}
        network.connections.append(self)

    async def request(
        self, method, path, *, params=None, body=None, content_type=None, timeout=10
    ) -> bytes:
        network, answered = self.network, self.loop.create_future()
        network.history.append((self.loop.time(), self.identity, method, path))
        body = msgspec.json.decode(msgspec.json.encode(body))

        def receive(answer: Answer, told: Callable[[], None] | None = None) -> None:
            if not answered.done():
                answered.set_result(answer)
                if told:
                    told()

        def reply(*answer) -> None:
            self.loop.call_later(network.latency(), receive, *answer)

        if network.closed or (
            "/leases" in path and self.loop.time() < self.stalled_until["leases"]
        ):
            reply(LOST)
        elif (number := apiserver.pod_number(path)) is not None:
            network.send(Patch(number, body, self._note_patch(number, body), reply))
        elif method == "GET" and "/leases" not in path:
            network.timeline.after(network.latency(), self._list, path, params or {}, reply)
        else:
            answer = network.server.answer
            network.timeline.after(network.latency(), lambda: reply(answer(method, path, body)))
        timer = self.loop.call_later(timeout, receive, LOST)
        try:
            status, content = await answered
        finally:
            timer.cancel()
        if status != 200:
            raise ApiError(status, f"{method} {path}: {status} {content}")
        return msgspec.json.encode(content)

    def _list(self, path: str, params: dict, reply: Callable) -> None:
        cluster, kind = self.network.cluster, apiserver.kind_of(path, params)
        revision, found = cluster.revision, dict(cluster.kinds.get(kind, {}))

        def told() -> None:
            self.told.kinds[kind].clear()
            self.told.kinds[kind].update(found)
            self.told_revision[kind] = revision

        items = [apiserver.manifest(kind, obj) for obj in found.values()]
        page = {"metadata": {"resourceVersion": str(revision)}, "items": items}
        reply((200, page), told if kind else None)

    @asynccontextmanager
    async def stream(self, path, params, *, silence):
        kind = apiserver.kind_of(path, params)
        stream = Stream(self, kind, int(params["resourceVersion"]))
        timer = self.loop.call_later(int(params["timeoutSeconds"]), stream.receive, None)
        watchers = self.network.cluster.watchers.get(kind, [])
        watchers.append(stream.notify)
        if kind:
            self.watches[kind] = stream
            stream.notify()
        try:
            yield stream
        finally:
            timer.cancel()
            watchers.remove(stream.notify)

    def _note_patch(self, number: int, body: dict) -> int:
        """Gives the oldest revision of the queues that any replica may be deciding by."""
        network = self.network
        oldest = min(each.told_revision["namespaces"] for each in network.connections)
        if "spec" not in body:
            if pod := network.cluster.pods.get(number):
                self.patched.setdefault((number, pod.version), oldest)
            return oldest
        key = number, int(body["metadata"]["resourceVersion"])
        # A moment later, the cycle has sent its other lifts and no task can swallow a failure.
        network.timeline.after(1e-9, self._judge, network.server.lease_holder)
        # A process that wakes reads and decides all at once, so what it had read is not known.
        if key not in self.patched and self.loop.woke_at < self.loop.time():
            self._just_lifted[self.told.pods[number]] = apiserver.terms(body["spec"])
        return self.patched.setdefault(key, oldest)

    def _judge(self, lease_holder: str) -> None:
        if self.network.closed:
            return
        invariants.check_sender(self.identity, lease_holder)
        lifted, self._just_lifted = self._just_lifted, {}
        for pod, terms in lifted.items():
            invariants.check_destination(pod, terms, self.told)
        patched = {
            p.number for p in self.told.pods.values() if (p.number, p.version) in self.patched
        }
        invariants.check_lifts(list(lifted), patched, self.told, self.network.cluster)


class Stream:
    """One watch. Its events arrive in order, a few at a time, and late if it is stalled."""

    def __init__(self, connection: Connection, kind: str | None, revision: int) -> None:
        self._connection, self._kind = connection, kind
        self._log = connection.network.cluster.logs.get(kind, [])
        self._sent = bisect_right(self._log, revision, key=lambda change: change.revision)
        self._sending = False
        self._received: asyncio.Queue = asyncio.Queue()

    def notify(self) -> None:
        if not self._sending and self._sent < len(self._log):
            self._sending = True
            self._connection.network.timeline.after(self._connection.network.latency(), self._send)

    def _send(self) -> None:
        connection, network = self._connection, self._connection.network
        if network.timeline.now < connection.stalled_until[self._kind]:
            network.timeline.after(network.random.uniform(0.1, 0.3), self._send)
            return
        changes = self._log[self._sent :][: network.random.choice((1, 1, 3, 100))]
        self._sent += len(changes)
        self._sending = False
        connection.loop.call_soon(self.receive, changes)
        self.notify()

    def receive(self, item: list[model.Change] | ApiError | None) -> None:
        """None ends the watch in good order."""
        self._received.put_nowait(item)

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> bytes:
        changes = await self._received.get()
        if not isinstance(changes, list):
            raise changes or StopAsyncIteration
        for change in changes:
            self._connection.told.apply(self._kind, change)
            self._connection.told_revision[self._kind] = change.revision
        events = [apiserver.event(self._kind, change) for change in changes]
        return b"".join(msgspec.json.encode(each) + b"\n" for each in events)
