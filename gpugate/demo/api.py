"""Kubernetes objects on the local API server, as plain dicts. Threads may share an `Api`."""

import contextlib
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3

from common.client import Client
from common.credentials import Credentials
from gpugate.demo.processes import Closing, DemoError

Object = dict[str, Any]
Target = str | Object
"""A REST path, or an object that stands for its own path."""

UNREACHABLE = (OSError, HTTPException, urllib3.exceptions.HTTPError)
TIMEOUT_SECONDS = 90


class ApiError(DemoError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Reply(NamedTuple):
    status: int
    body: Any
    warnings: list[str]

    def checked(self) -> Any:
        if self.status >= 300:
            text = self.body.get("message", "") if isinstance(self.body, dict) else self.body
            raise ApiError(self.status, text)
        return self.body


def collection_path(obj: Object) -> str:
    """Where to create an object. A namespaced one must name its namespace."""
    version, namespace = obj["apiVersion"], obj["metadata"].get("namespace")
    plural = re.sub("y$", "ie", re.sub("s$", "se", obj["kind"].lower())) + "s"
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"


def path_of(target: Target) -> str:
    if isinstance(target, str):
        return target
    return f"{collection_path(target)}/{target['metadata']['name']}"


class Api:
    """Keyword arguments become the query: `dryRun="All"`, `labelSelector="a=b"`."""

    def __init__(self, port: int, context: ssl.SSLContext, token: str | None = None) -> None:
        headers = (("Authorization", f"Bearer {token}"),) if token else ()
        self.credentials = Credentials(f"https://127.0.0.1:{port}", context, headers)
        self._client = Client(self.credentials, TIMEOUT_SECONDS)

    def request(
        self,
        method: str,
        target: Target,
        body: object = None,
        content_type: str = "application/json",
        **query: object,
    ) -> Reply:
        """Return any answer, with its warnings. The other methods raise ApiError on a refusal."""
        path = f"{path_of(target)}?{urlencode(query)}" if query else path_of(target)
        response = self._client.request(method, path, body, {"Content-Type": content_type})
        is_json = "json" in response.headers.get("Content-Type", "")
        return Reply(
            response.status,
            json.loads(response.data) if is_json else response.data.decode(errors="replace"),
            [_warning_text(value) for value in response.headers.getlist("Warning")],
        )

    def get(self, target: Target, **query: Any) -> Any:
        return self.request("GET", target, **query).checked()

    def find(self, target: Target) -> Any:
        """The object, or None if there is none."""
        reply = self.request("GET", target)
        return None if reply.status == 404 else reply.checked()

    def items(self, path: str, **query: Any) -> list[Object]:
        return _items(self.get(path, **query))

    def create(self, obj: Object, **query: Any) -> Any:
        return self.request("POST", collection_path(obj), obj, **query).checked()

    def patch(self, target: Target, patch: Object | list[Object], **query: Any) -> Any:
        """A dict is a merge patch, and a list a JSON Patch."""
        kind = "merge" if isinstance(patch, dict) else "json"
        media = f"application/{kind}-patch+json"
        return self.request("PATCH", target, patch, media, **query).checked()

    def delete(self, target: Target, **query: Any) -> None:
        """Delete an object or a collection, if it exists."""
        reply = self.request("DELETE", target, **query)
        if reply.status != 404:
            reply.checked()

    def close(self) -> None:
        self._client.close()


class Watch(Closing):
    """Calls `handle(type, object)` from a thread for every change to a collection, until closed.

    It lists at the start and whenever it cannot resume: `handle` then gets ("LISTED", the list),
    followed by "ADDED" for each item. An error in `handle` ends it and is raised by `close`.
    """

    def __init__(
        self, api: Api, path: str, handle: Callable[[str, Object], object], **query: object
    ) -> None:
        self._api, self._path, self._handle, self._query = api, path, handle, query
        self._closed = threading.Event()
        self._socket: socket.socket | None = None
        self._error: Exception | None = None
        self._version = self._list()
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        while self._thread.is_alive():
            if self._socket:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
            self._thread.join(0.05)
        if self._error:
            raise self._error

    def _list(self) -> str | None:
        listed = self._api.get(self._path, **self._query)
        self._handle("LISTED", listed)
        for item in _items(listed):
            self._handle("ADDED", item)
        return str(listed["metadata"]["resourceVersion"])

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                for event in self._events():
                    self._handle(event["type"], event["object"])
                    self._version = event["object"]["metadata"]["resourceVersion"]
                self._closed.wait(0.1)
        except Exception as error:
            self._error = error

    def _events(self) -> Iterator[Object]:
        # A client of its own, because `close` shuts the socket down.
        client = Client(self._api.credentials, TIMEOUT_SECONDS)
        with contextlib.closing(client), contextlib.suppress(ApiError, *UNREACHABLE):
            self._version = self._version or self._list()
            query = urlencode({**self._query, "watch": "true", "resourceVersion": self._version})
            response = client.request("GET", f"{self._path}?{query}", None, {}, wait=False)
            self._socket = getattr(response.connection, "sock", None)
            for line in response if response.status == 200 else ():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    self._version = None
                    return
                yield event


def _items(listed: Object) -> list[Object]:
    """Items of built-in lists come without their kind."""
    kind = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
    return [kind | item for item in listed["items"] or []]


def _warning_text(header: str) -> str:
    quoted = header.encode("latin-1").decode(errors="replace").split(" ", 2)[2]
    return re.sub(r"\\(.)", r"\1", quoted[1:-1])
