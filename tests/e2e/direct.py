"""Talks to a webhook process as the API server does, but with any bytes."""

import base64
import json
import ssl
import uuid
from http.client import HTTPSConnection


class Direct:
    def __init__(self, port, client=None):
        # The certificate names the Service, so only the API server's calls can check it.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if client:
            context.load_cert_chain(*client)
        self._connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=90)

    def post(self, path, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request("POST", path, data, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        return response.status, response.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()


def ask(replica, path, pod):
    """The `response` of one replica to a dry run of creating a pod."""
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "operation": "CREATE",
        "namespace": pod["metadata"]["namespace"],
        "userInfo": {"username": "admin"},
        "dryRun": True,
        "object": pod,
    }
    with Direct(replica.port) as direct:
        status, answer = direct.post(path, {"request": request})
    assert status == 200, answer
    return json.loads(answer)["response"]


def gates(replica, pod) -> bool:
    """Whether the replica would put our gate on the pod."""
    return b"schedulingGates" in base64.b64decode(ask(replica, "/mutate", pod).get("patch", ""))
