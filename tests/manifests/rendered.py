"""The chart's objects, and the committed base's, as dicts."""

import json
import tempfile

import yaml

from gpugate.demo.api import Api, Object
from scripts import render


def chart(values: Object | None = None, namespace: str = "gpugate-system") -> list[Object]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(values or {}, file)
        file.flush()
        text = render.template("--values", file.name, namespace=namespace)
    return [found for found in yaml.safe_load_all(text) if found]


def base(*stems: str) -> list[Object]:
    texts = ((render.BASE / f"{stem}.yaml").read_text() for stem in stems)
    return [found for text in texts for found in yaml.safe_load_all(text)]


def install(api: Api, *stems: str) -> None:
    """Create our namespace, and the objects of these files of the base."""
    api.create(yaml.safe_load((render.MANIFESTS / "namespace.yaml").read_text()))
    for found in base(*stems):
        api.create(found)


def one(objects: list[Object], kind: str, name: str | None = None) -> Object:
    (found,) = (o for o in objects if o["kind"] == kind and name in (None, o["metadata"]["name"]))
    return found


EVERY_OPTION = {
    "config": {"enforcement": "warn", "runtimeClassName": "", "exemptNamespaces": ["infra"]},
    "imagePullSecrets": [{"name": "pull"}],
    "webhook": {
        "replicas": 3,
        "podAnnotations": {"a": "b"},
        "tolerations": [{"key": "infra", "operator": "Exists"}],
        "extraArgs": ["--lease-seconds=30"],
    },
    "tls": {"source": "secret", "secretName": "mine", "caBundle": "PEM", "clientCAConfigMap": "ca"},
    "networkPolicy": {"admissionFrom": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]},
    "members": [{"name": "east", "secretName": "east-access"}],
    "reclaim": {"enabled": True},
    "labeler": {
        "outputTo": "file",
        "timestamp": "relabel",
        "sleepInterval": "2m",
        "migStrategy": "mixed",
        "devicePluginConfigMap": "plugin",
        "runtimeClassName": "nvidia",
        "nodeSelector": {"gpu": "yes"},
    },
}
