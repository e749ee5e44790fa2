"""The few calls that the labeler makes to the API server, as plain JSON over HTTPS."""

import json
import logging
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from common import retry
from common.client import Client
from common.credentials import Credentials
from labeler import credentials
from labeler.errors import LabelerError

log = logging.getLogger("labeler")

Json = dict[str, Any]

_ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class ApiError(LabelerError):
    def __init__(
        self, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


def path(template: str, *names: str) -> str:
    return template.format(*(quote(name, safe="") for name in names))


class Api:
    def __init__(
        self, kubeconfig: str | None, context: str | None, sleep: Callable[[float], None]
    ) -> None:
        self._sleep = sleep
        self._kubeconfig = kubeconfig
        self._client = _client(credentials.load(kubeconfig, context, None))
        self._refused = False

    def node_metadata(self, name: str) -> Json:
        node = self.call("GET", path("/api/v1/nodes/{}", name), accept=_ONLY_METADATA)
        metadata: Json = node["metadata"]
        return metadata

    def patch_node_metadata(self, name: str, changes: Json) -> None:
        self.call("PATCH", path("/api/v1/nodes/{}", name), {"metadata": changes}, _ONLY_METADATA)

    def call(
        self, method: str, where: str, body: Json | None = None, accept: str = "application/json"
    ) -> Json:
        """Wait for every Retry-After, also before giving up, since the next pass tries again."""
        retries = 0
        while True:
            try:
                return self._send(method, where, body, accept)
            except ApiError as error:
                if error.status is None or error.retry_after is None:
                    raise
                if error.retry_after > retry.ROUTINE_SECONDS:
                    log.warning("waiting %gs, as the API server asks: %s", error.retry_after, error)
                self._sleep(error.retry_after)
                if not retry.may_resend(method, error.status, retries):
                    raise
                retries += 1

    def _send(self, method: str, where: str, body: Json | None, accept: str) -> Json:
        headers = {"Accept": accept, "User-Agent": "gpugate-labeler"}
        if body is not None:
            kind = "merge-patch+json" if method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{kind}"
        if self._refused or time.time() >= self._client.credentials.renew_at:
            self._renew()
        try:
            response = self._client.request(method, where, body, headers)
        except OSError as error:
            server = self._client.credentials.server
            raise ApiError(f"cannot reach the API server at {server}: {error}") from error
        self._refused = response.status == 401
        try:
            answer = json.loads(response.data)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            answer = {"message": response.data[:200].decode(errors="replace").strip()}
        if response.status >= 300 or "metadata" not in answer:
            cause = answer.get("message", "not a Kubernetes object")
            pause = retry.asked_pause(response.status, response.headers.get("Retry-After", ""))
            raise ApiError(f"{method} {where}: {response.status} {cause}", response.status, pause)
        return answer

    def _renew(self) -> None:
        """Read the credentials again, because tokens and certificates rotate."""
        old = self._client.credentials
        try:
            new = credentials.load(self._kubeconfig, old.context, old)
        except LabelerError as error:
            log.warning("keeping the old credentials: %s", error)
            return
        if (new.tls, new.proxy, new.server_name) == (old.tls, old.proxy, old.server_name):
            self._client.credentials = new
        else:
            self._client = _client(new)


def _client(found: Credentials) -> Client:
    # One more try covers a kept connection that the server closed between passes.
    return Client(found, timeout=15, retries=1)
