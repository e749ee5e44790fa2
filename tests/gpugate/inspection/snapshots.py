"""Builders of snapshots, and a way to run a command on one."""

import json
import time

from click.testing import CliRunner

from gpugate.cli import main
from tests.e2e import build

GATE = {"name": build.GATE}


def queue(name, **settings):
    annotations = {f"gpugate.io/{key.replace('_', '-')}": str(v) for key, v in settings.items()}
    return build.resource("v1", "Namespace", name, annotations=annotations)


def pod(name, gpus=1, *, namespace="a", second=0, status=None, **fields):
    made = build.pod(namespace, name, gpus=gpus, **fields)
    made["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:{second:02}Z"
    return made | {"status": status or {"phase": "Pending"}}


def running(name, gpus=1, node="h100", **fields):
    return pod(name, gpus, nodeName=node, status={"phase": "Running"}, **fields)


def gated(name, gpus=1, **fields):
    return pod(name, gpus, schedulingGates=[GATE], **fields)


def member(name, size, **fields):
    gang = {"labels": {"gpugate.io/gang": "g"}, "annotations": {"gpugate.io/gang-size": str(size)}}
    return gated(name, **gang, **fields)


def remembered(node):
    memory = json.dumps({"version": 1, "nodes": [{"node": node, "seen": int(time.time())}]})
    data = {"nodes.json": memory}
    return build.resource("v1", "ConfigMap", "gpugate-nodes", namespace="gpugate-system", data=data)


def stored_tree(*queues):
    """The ConfigMap that remembers deleted queues. Each is (system, name, parent)."""
    listed = [{"id": {"system": s, "name": name}, "parent": parent} for s, name, parent in queues]
    data = {"queues.json": json.dumps({"version": 1, "queues": listed})}
    return build.resource(
        "v1", "ConfigMap", "gpugate-queues", namespace="gpugate-system", data=data
    )


IN_BATCH = {"annotations": {"gpugate.io/charged-to": "Volcano/batch"}}


def files(folder, objects, config=None):
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
    (folder / "config.json").write_text(json.dumps(config or {}))
    return [f"--cluster={folder / 'cluster.json'}", f"--config={folder / 'config.json'}"]


def run(*args, status=0, **options):
    result = CliRunner(**options).invoke(main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def ask(*args, status=0):
    return json.loads(run(*args, "-o", "json", status=status))
