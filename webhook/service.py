"""One replica: its state, its loops and its listeners, run until it is told to stop."""

import asyncio
import logging
import secrets
import signal
import socket
import ssl
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from webhook import logs, metrics, runtime, server
from webhook.admission.counts import Counts
from webhook.admission.routes import MAX_BODY, Admission
from webhook.cache.clusters import Clusters
from webhook.cache.store import Store
from webhook.clock import Clock
from webhook.extender.routes import Extender
from webhook.files import snapshot
from webhook.files.config_watch import follow_config
from webhook.kube.api import Api
from webhook.policy.model.config import Config
from webhook.policy.state import State
from webhook.release.lease import Election
from webhook.release.namespace_labels import NamespaceLabels
from webhook.release.releaser import Releaser
from webhook.simulation.pod_log import PodLog
from webhook.tenants.route import TenantView, conditions

log = logging.getLogger(__name__)


class Certificate(Protocol):
    @property
    def context(self) -> ssl.SSLContext: ...
    @property
    def ready(self) -> asyncio.Event: ...
    @property
    def expires_at(self) -> float | None: ...
    async def run(self) -> None: ...


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    metrics_port: int
    namespace: str
    config_file: str | None
    snapshots: tuple[str, ...]
    client_certs: bool
    drain_seconds: float
    lease_seconds: float
    watch_seconds: float
    tenant_view: bool = True


class Service:
    """With no `api`, it decides from the snapshots, and lifts no gates."""

    def __init__(
        self, settings: Settings, config: Config, api: Api | None, certificate: Certificate
    ) -> None:
        self._settings = settings
        self._certificate = certificate
        self._config_error: str | None = None
        self.state = State(config, settings.namespace)
        self._clock = clock = Clock()
        self._clusters = self._election = self._releaser = None
        if api:
            self._clusters = Clusters(api, self.state, clock, settings.watch_seconds)
            identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
            self._election = Election(
                api, clock, settings.namespace, identity, settings.lease_seconds
            )
            self._releaser = Releaser(self._clusters, self._election)
            self._store = self._clusters.home.store
        else:
            self._store = Store(self.state, clock)
            snapshot.load(self._store, snapshot.read(settings.snapshots, settings.namespace))
        self._extender = Extender(self._store, api, self.synced, client_certs=settings.client_certs)
        self._tenant_view = TenantView(
            self._store,
            lambda: conditions(self._store, self._clusters, self._election),
            self.synced,
            enabled=settings.tenant_view,
            client_certs=settings.client_certs,
        )

    def synced(self) -> bool:
        return self._clusters is None or self._clusters.home.synced.is_set()

    def _leads(self) -> bool:
        return bool(self._election and self._election.held)

    def not_ready(self) -> str | None:
        problem = self._clusters.home.problem() if self._clusters else None
        return problem or (None if self._certificate.ready.is_set() else "no certificate yet")

    async def run(self) -> None:
        settings, stop = self._settings, asyncio.Event()
        registry = metrics.registry(self.state, self._clock, self._status)
        counts = Counts(registry)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        admission = Admission(
            self.state, self._clock, counts, self.synced, client_certs=settings.client_certs
        )
        serving = server.serve(
            routes=[*admission.routes(), *self._extender.routes(), *self._tenant_view.routes()],
            host=settings.host,
            port=settings.port,
            metrics_port=settings.metrics_port,
            context=self._certificate.context,
            not_ready=self.not_ready,
            registry=registry,
            stop=stop,
            drain_seconds=settings.drain_seconds,
            max_body=MAX_BODY,
        )
        # Only the server returns by itself. A loop that ends has failed, and stops the replica.
        await runtime.until_one_ends(serving, *self._loops(stop))

    def _loops(self, stop: asyncio.Event) -> list[Coroutine[Any, Any, None]]:
        loops = [self._certificate.run(), self._finish_loading(), self._extender.run()]
        loops += [self._tenant_view.run(), runtime.return_free_memory()]
        if self._clusters and self._releaser:
            loops += [self._clusters.run(), self._release(self._releaser, stop)]
            loops.append(NamespaceLabels(self._clusters.home, self._leads).run())
            # Twice the Lease's time covers the gap between a leader's death and its successor.
            keep_seconds = 2 * self._settings.lease_seconds
            loops.append(PodLog(self._store, self._leads, logs.record, keep_seconds).run())
        if path := self._settings.config_file:
            loops.append(follow_config(path, self._configure, self._set_config_error))
        return loops

    async def _release(self, releaser: Releaser, stop: asyncio.Event) -> None:
        """Give the Lease up as the drain starts, so that another replica takes over at once."""
        async with asyncio.TaskGroup() as tasks:
            leading = tasks.create_task(releaser.run())
            await stop.wait()
            leading.cancel()
        await asyncio.Event().wait()

    async def _finish_loading(self) -> None:
        with runtime.loading():
            if self._clusters:
                await self._clusters.home.synced.wait()
        log.info("synced", extra={"pods": len(self.state.pods.by_uid)})
        while True:
            await asyncio.sleep(1)
            if not self._clusters:
                self._store.tick()

    def _configure(self, config: Config) -> None:
        if config != self.state.config:
            (self._clusters or self._store).configure(config)

    def _set_config_error(self, error: str | None) -> None:
        self._config_error = error

    def _status(self) -> metrics.Replica:
        return metrics.Replica(
            ready=self.not_ready() is None,
            leader=self._leads(),
            config_valid=self._config_error is None,
            certificate_expiry=self._certificate.expires_at,
            informers=self._clusters.all_informers if self._clusters else [],
            lifts=self._releaser.outcomes if self._releaser else Counter(),
            evictions=self._releaser.evictions if self._releaser else Counter(),
        )
