"""Fixtures on a real control plane.

`sandbox`       The cheap way: a share of the one Cluster of this test run, which has one webhook
                replica and no nodes. Use `sandbox.namespace(annotations)`, `.add(node, ...)`,
                `.set_config({...})`, `.api`, `.kubectl`, `.cluster`; all is undone afterwards.
`make_cluster`  `make_cluster(replicas=3, config={...}, webhook_flags=[...])`: a Cluster
                (gpugate/demo/cluster.py) for this test alone, to kill, freeze and restart things
                in (gpugate/demo/replica.py). Call it twice for two clusters.
`plane`         A ControlPlane (gpugate/demo/controlplane.py) of etcd and kube-apiserver alone,
                with nothing installed, shared by the tests of one file.
`make_plane`    `make_plane(scheduler=True, controllers=True, apiserver_flags=[...])`: a
                ControlPlane for this test alone.

Beside them: `build` (nodes, pods, workloads), `crds` (other projects' kinds), `wait`
(`eventually`), `proxy` (a link that fails), `transit` (requests that arrive late), `direct` (any
bytes to a replica), `pool` (queues with shares) and `neighbour` (another project's webhook). In a
Cluster, bound pods run until they are deleted or `kubelet.finish` ends them.
A test that fails shows the end of each replica's log.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from gpugate.demo.cluster import Cluster
from gpugate.demo.controlplane import ControlPlane
from tests.e2e.sandbox import BASE_CONFIG, Sandbox

_CLUSTERS = pytest.StashKey[list[Cluster]]()


@pytest.fixture(scope="session")
def shared_cluster() -> Iterator[Cluster]:
    with Cluster(config=BASE_CONFIG) as cluster:
        yield cluster


@pytest.fixture
def sandbox(shared_cluster: Cluster) -> Iterator[Sandbox]:
    made = Sandbox(shared_cluster)
    yield made
    made.close()


@pytest.fixture
def make_cluster(request: pytest.FixtureRequest) -> Iterator[Callable[..., Cluster]]:
    with ExitStack() as stack:

        def make(**options: Any) -> Cluster:
            cluster = stack.enter_context(Cluster(**options))
            request.node.stash.setdefault(_CLUSTERS, []).append(cluster)
            return cluster

        yield make


@pytest.fixture(scope="module")
def plane() -> Iterator[ControlPlane]:
    with ControlPlane() as started:
        yield started


@pytest.fixture
def make_plane() -> Iterator[Callable[..., ControlPlane]]:
    with ExitStack() as stack:

        def make(**options: Any) -> ControlPlane:
            return stack.enter_context(ControlPlane(**options))

        yield make


def _clusters_of(item: pytest.Function) -> Iterator[Cluster]:
    """Those that the test made, and those that its fixtures gave it, alone or in a tuple."""
    yield from item.stash.get(_CLUSTERS, [])
    for value in item.funcargs.values():
        parts = value if isinstance(value, tuple) else [value]
        yield from (each for each in parts if isinstance(each, Cluster))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function, call: pytest.CallInfo[None]) -> Any:
    report = yield
    if call.when == "call" and report.failed:
        for cluster in _clusters_of(item):
            for replica in cluster.replicas:
                tail = "\n".join(replica.process.log().splitlines()[-30:])
                report.sections.append((f"{replica.name} of {cluster.url}", tail))
    return report
