"""Pods written straight into the local etcd, far faster than the API server would take them.

One pod of each shape is created through the API server. Its stored bytes are the mould for others,
with names replaced by names of equal length, which keeps the protobuf valid.
"""

import base64
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from http.client import HTTPConnection
from itertools import cycle, islice
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from benchmarks import pods
from benchmarks.pods import Ask
from benchmarks.results import Invalid
from gpugate.demo.api import Api, Object, path_of

NAMESPACE = "mould-ns"
_NODE, _OWNER = "node-mould", "owner-of-mould"
_OWNER_UID = "00000000-0000-4000-8000-000000000000"
UPDATES_PER_POD = 8
_TRANSACTION = 128  # etcd's limit


class Stored(NamedTuple):
    namespace: str
    name: str
    uid: str
    data: bytes


def _key(namespace: str, name: str) -> bytes:
    return f"/registry/pods/{namespace}/{name}".encode()


class Etcd:
    """Through its JSON gateway, where bytes travel in base64, as msgspec writes them."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=120)

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, body: Object) -> Object:
        self._connection.request("POST", f"/v3/kv/{method}", msgspec.json.encode(body))
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise Invalid(f"etcd refused a {method}: {answer[:300]!r}")
        return msgspec.json.decode(answer)

    def get(self, namespace: str, name: str) -> bytes:
        found = self._call("range", {"key": _key(namespace, name)})
        return base64.b64decode(found["kvs"][0]["value"])

    def put(self, pod: Stored) -> None:
        self._call("put", {"key": _key(pod.namespace, pod.name), "value": pod.data})

    def delete(self, pod: Stored) -> None:
        self._call("deleterange", {"key": _key(pod.namespace, pod.name)})

    def put_all(self, stored: Iterable[Stored]) -> None:
        """Many to a revision. A watch that resumes there misses some, so none may be news to it."""
        puts = ({"requestPut": {"key": _key(*pod[:2]), "value": pod.data}} for pod in stored)
        while batch := list(islice(puts, _TRANSACTION)):
            self._call("txn", {"success": batch})


class Mould(NamedTuple):
    name: str
    uid: str
    data: bytes

    def cast(self, namespace: str, name: str, uid: str, node: str = _NODE) -> Stored:
        data = self.data
        for old, new in (
            (NAMESPACE, namespace),
            (self.name, name),
            (self.uid, uid),
            (_NODE, node),
            (_OWNER, f"job-{uid[:10]}"),
            (_OWNER_UID, uid[:-8] + "0" * 8),
        ):
            if len(old) != len(new):
                raise ValueError(f"{new!r} is not as long as {old!r}")
            data = data.replace(old.encode(), new.encode())
        return Stored(namespace, name, uid, data)


def _varint(seconds: int) -> bytes:
    """A time as protobuf writes it: seven bits to a byte, five bytes in this century."""
    return bytes(seconds >> 7 * i & 0x7F | (0x80 if i < 4 else 0) for i in range(5))


def moulds(api: Api, etcd_url: str, asks: Iterable[Ask]) -> dict[Ask, Mould]:
    """A running pod for each ask that names a node, and a gated one for each other."""
    made, now = {}, int(time.time())
    with closing(Etcd(etcd_url)) as etcd:
        for i, ask in enumerate(asks):
            name, bound = f"mould--{i:07}", ask._replace(node=ask.node and _NODE)
            pod = pods.full(bound, NAMESPACE, name, owner=_OWNER, owner_uid=_OWNER_UID)
            del pod["metadata"]["managedFields"]
            if ask.units:
                pod["metadata"]["labels"]["gpugate.io/asks-for"] = "gpu"
            if not ask.node:
                pod["spec"] |= pods.GATED
            meta = api.create(pod, fieldManager="kube-controller-manager")["metadata"]
            if ask.node:
                status = {"status": pods.running()}
                api.patch(f"{path_of(pod)}/status", status, fieldManager="kubelet")
            # All get one creation time, so that their names alone give their order in a line.
            created = int(datetime.fromisoformat(meta["creationTimestamp"]).timestamp())
            data = etcd.get(NAMESPACE, name).replace(_varint(created), _varint(now))
            made[ask] = Mould(name, meta["uid"], data)
            etcd.delete(Stored(NAMESPACE, name, meta["uid"], data))
    return made


def churn(etcd_url: str, stored: list[Stored], rate: float, seconds: float) -> float:
    """Replace one pod after another, and update the newest. Returns events written in a second."""
    newest: deque[Stored] = deque(maxlen=UPDATES_PER_POD)
    events, started = 0, time.monotonic()
    with closing(Etcd(etcd_url)) as etcd:
        for pod in cycle(stored):
            if time.monotonic() - started >= seconds:
                break
            # A successor, as a StatefulSet would make: the same name with another uid.
            uid = f"{events:08x}{pod.uid[8:]}"
            newest.append(pod._replace(data=pod.data.replace(pod.uid.encode(), uid.encode())))
            for write, subject, count in (
                (etcd.delete, pod, 1),
                (etcd.put, newest[-1], 1),
                (etcd.put_all, newest, len(newest)),
            ):
                time.sleep(max(0, started + events / rate - time.monotonic()))
                write(subject)
                events += count
    return events / (time.monotonic() - started)
