"""JSON over HTTPS to an API server, for code without an event loop. Threads may share a client."""

import json
from collections.abc import Mapping
from typing import Any

import urllib3

from common.credentials import Credentials

MOST_IDLE_CONNECTIONS = 256


class Client:
    def __init__(self, credentials: Credentials, timeout: float, retries: int = 0) -> None:
        """`credentials` may be replaced by ones that connect in the same way, for a new token."""
        self.credentials = credentials
        if not credentials.tls.check_hostname:  # It was asked for; kubectl does not warn either.
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        options: dict[str, Any] = {
            "ssl_context": credentials.tls,
            "server_hostname": credentials.server_name,
            "maxsize": MOST_IDLE_CONNECTIONS,
            "timeout": timeout,
            "retries": urllib3.Retry(retries, redirect=False, respect_retry_after_header=False),
        }
        self._pool = (
            urllib3.ProxyManager(credentials.proxy, **options)
            if credentials.proxy
            else urllib3.PoolManager(**options)
        )

    def request(
        self, method: str, path: str, body: object, headers: Mapping[str, str], *, wait: bool = True
    ) -> urllib3.BaseHTTPResponse:
        """Any answer, with its whole body unless `wait` is false. Raises ConnectionError."""
        try:
            return self._pool.request(
                method,
                self.credentials.server + path,
                headers=urllib3.HTTPHeaderDict([*self.credentials.headers, *headers.items()]),
                body=None if body is None else json.dumps(body),
                preload_content=wait,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(str(getattr(error, "reason", None) or error)) from error

    def close(self) -> None:
        self._pool.clear()
