"""Another project's admission webhook, beside ours: the rules of KAI v0.17 and of HAMi v2.10.

A rule changes the pod in place, or raises Refused.
"""

import base64
import copy
import json
import re
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonpatch

from tests.e2e import build
from tests.e2e.build import GPU

SEEN = "example.com/seen"
CONFIG_MAP = "runai/shared-gpu-configmap"
_KAI_VARIABLES = "NVIDIA_VISIBLE_DEVICES", "RUNAI_NUM_OF_GPUS", "GPU_PORTION"
_NVFRACTIONS = re.compile(r"nvidia\.com/container\.(.+)\.gpu-memory\.(request|limit)")
_HAMI = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"


class Refused(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Refused(rule)


def _containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


def _limits(container):
    return container.get("resources", {}).get("limits", {})


def inject(pod):
    """Like a service mesh: it changes every pod, so each earlier webhook is called again."""
    if SEEN not in pod["metadata"].setdefault("annotations", {}):
        pod["metadata"]["annotations"][SEEN] = "true"
        pod["spec"]["containers"].append(build.container("proxy"))


def add_a_gpu(pod):
    """Like a notebook platform, which turns a profile's name into resources."""
    resources = pod["spec"]["containers"][0].setdefault("resources", {})
    for side in "limits", "requests":
        resources.setdefault(side, {}).setdefault(GPU, pod["metadata"]["annotations"]["profile"])


def add_a_fraction(pod):
    pod["metadata"].setdefault("annotations", {})["gpu-fraction"] = "0.5"


def kai_mutate(pod):
    annotations, spec = pod["metadata"].get("annotations", {}), pod["spec"]
    if spec["schedulerName"] != "kai-scheduler" or not {"gpu-fraction", "gpu-memory"} & {
        *annotations
    }:
        return
    name = annotations.get("gpu-fraction-container-name", spec["containers"][0]["name"])
    targets = [container for container in _containers(pod) if container["name"] == name]
    require(targets, "no such container")
    shared = annotations.setdefault(CONFIG_MAP, "pod-abcdefg-shared-gpu") + "-0"
    targets[0]["env"] = [
        *(each for each in targets[0].get("env", []) if each["name"] not in _KAI_VARIABLES),
        *(
            {"name": key, "valueFrom": {"configMapKeyRef": {"name": shared, "key": key}}}
            for key in _KAI_VARIABLES
        ),
    ]
    targets[0]["envFrom"] = [{"configMapRef": {"name": f"{shared}-evar"}}]


def kai_validate(pod):
    annotations = pod["metadata"].get("annotations", {})
    if pod["spec"]["schedulerName"] != "kai-scheduler":
        return
    fraction, memory = annotations.get("gpu-fraction"), annotations.get("gpu-memory")
    newer = [key for key in annotations if key.startswith("nvidia.com/container.")]
    require(fraction is None or memory is None, "both gpu-fraction and gpu-memory")
    require(fraction is None or re.fullmatch(r"0?\.[0-9]*[1-9][0-9]*", fraction), "gpu-fraction")
    require(memory is None or re.fullmatch("[1-9][0-9]*", memory), "gpu-memory")
    if fraction or memory or newer:
        require(all(GPU not in _limits(each) for each in _containers(pod)), f"also {GPU}")
    else:
        require("gpu-fraction-num-devices" not in annotations, "devices of no fraction")
    for key in newer:
        match = _NVFRACTIONS.fullmatch(key)
        require(match and match[1] in (each["name"] for each in _containers(pod)), key)
        require(match[2] == "request" or not (fraction or memory), "a limit beside an older key")


def nvfractions_mutate(pod):
    annotations = pod["metadata"].get("annotations", {})
    if pod["spec"]["schedulerName"] == "kai-scheduler" and "gpu-memory" in annotations:
        key = f"nvidia.com/container.{pod['spec']['containers'][0]['name']}.gpu-memory.request"
        require(annotations["gpu-memory"].isdigit(), "gpu-memory")
        mib = int(annotations["gpu-memory"])
        canonical = f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"
        require(annotations.setdefault(key, canonical) == canonical, "the two spellings differ")


def hami_mutate(pod):
    spec = pod["spec"]
    if spec["schedulerName"] not in ("default-scheduler", "hami-scheduler"):
        return
    for limits in map(_limits, _containers(pod)):
        if any(name in limits for name in _HAMI):
            limits.setdefault(GPU, "1")
        if limits.get(GPU, "0").isdigit() and limits.get(GPU, "0") != "0":
            spec["schedulerName"] = "hami-scheduler"
            require(int(limits.get(_HAMI[1], 0)) <= 100, "a percentage above 100")
            if _HAMI[0] not in limits and limits.get(_HAMI[1], "100") == "100":
                limits.setdefault(_HAMI[2], "100")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = review["response"] = {"uid": request["uid"], "allowed": True}
        pod = copy.deepcopy(request["object"])
        try:
            for rule in self.path[1:].partition("?")[0].split("/"):
                _RULES[rule](pod)
        except Refused as error:
            response |= {"allowed": False, "status": {"message": f"the neighbour says: {error}"}}
        if response["allowed"] and (patch := jsonpatch.make_patch(request["object"], pod)):
            text = base64.b64encode(patch.to_string().encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": text}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


_RULES = {
    rule.__name__: rule
    for rule in (
        inject,
        add_a_gpu,
        add_a_fraction,
        kai_mutate,
        kai_validate,
        nvfractions_mutate,
        hami_mutate,
    )
}


@contextmanager
def serving(plane):
    """Yields a function that makes a webhook configuration, for one namespace, out of rules."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*plane.authority.issue(plane.folder / "neighbour", "neighbour"))
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)

    def configuration(kind, name, namespace, rules, **more):
        path = "/".join(rule.__name__ for rule in rules)
        hook = {
            "name": "neighbour.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE"],
                    "resources": ["pods"],
                }
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/{path}",
                "caBundle": base64.b64encode(plane.authority.file.read_bytes()).decode(),
            },
            **more,
        }
        version = "admissionregistration.k8s.io/v1"
        return build.resource(version, f"{kind}WebhookConfiguration", name, webhooks=[hook])

    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield configuration
    finally:
        server.shutdown()
        server.server_close()
