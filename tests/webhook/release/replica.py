"""One replica of the product, wired as `webhook.service` wires it, on a simulated loop."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

import msgspec

from tests.webhook.release import apiserver, model
from tests.webhook.release.loop import Loop, Timeline
from tests.webhook.release.network import Network
from webhook.admission import review
from webhook.cache.clusters import Clusters
from webhook.clock import Clock
from webhook.kube.budget import TimeBudget
from webhook.policy.model.config import Config
from webhook.policy.state import State
from webhook.release.lease import Election
from webhook.release.releaser import Releaser

LEASE_SECONDS = 3.0
WATCH_SECONDS = 30.0
_START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()


class SimulatedClock(Clock):
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def now(self) -> float:
        return _START + self._timeline.now

    def monotonic(self) -> float:
        return self._timeline.now


class Replica:
    def __init__(self, network: Network, identity: str) -> None:
        self.loop = Loop(network.timeline)
        self.api = network.connect(self.loop, identity)
        self.clock = SimulatedClock(network.timeline)
        pools = [apiserver.pool(node) for node in network.cluster.pools]
        self.state = State(msgspec.convert({"nodePools": pools}, Config), apiserver.NAMESPACE)
        self.clusters = Clusters(self.api, self.state, self.clock, WATCH_SECONDS)
        election = Election(self.api, self.clock, apiserver.NAMESPACE, identity, LEASE_SECONDS)
        releaser = Releaser(self.clusters, election)
        self._following = self.loop.create_task(self.clusters.run())
        self._releasing = self.loop.create_task(releaser.run())

    @property
    def serving(self) -> bool:
        return self.clusters.home.synced.is_set() and not self.loop.frozen

    def validate(self, pod: model.Pod) -> None:
        review.on_validate(self.state, review.read(apiserver.review(pod)), self.clock.monotonic())

    def stop(self) -> None:
        """As on SIGTERM: it gives up the Lease, and ends."""
        self._following.cancel()
        self._releasing.cancel()

    def check_ended_well(self) -> None:
        assert not self.loop.errors, self.loop.errors
        for task in self._following, self._releasing:
            assert task.cancelled(), f"a loop has failed or hangs: {task}"


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Seed the product's back-off, and let its work take no CPU time. Fails if it logs an error."""
    errors: list[logging.LogRecord] = []
    handler = logging.Handler()
    handler.emit = errors.append
    log, state = logging.getLogger("webhook"), random.getstate()
    level = log.level
    random.seed(seed)
    log.setLevel(logging.ERROR)
    log.addHandler(handler)
    try:
        with (
            patch("time.thread_time", lambda: 0.0),
            patch("webhook.kube.watch.TimeBudget", partial(TimeBudget, lambda: 0.0)),
        ):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        random.setstate(state)
    assert not errors, handler.format(errors[0])
