"""Stand-ins for other projects' CRDs: their names and scopes, with no schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpugate.demo.api import Api, Object
from tests.e2e import build
from tests.e2e.wait import eventually


class Crd(NamedTuple):
    group: str
    version: str
    kind: str
    plural: str
    scope: str = "Cluster"
    status: bool = True
    """Whether `status` is a subresource, and so dropped from creates and ordinary updates."""

    @property
    def path(self) -> str:
        return f"/apis/{self.group}/{self.version}/{self.plural}"

    def __call__(self, name: str, **fields: Any) -> Object:
        """An object of this kind. Keywords as for `build.resource`."""
        return build.resource(f"{self.group}/{self.version}", self.kind, name, **fields)

    def definition(self) -> Object:
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}} if self.status else {},
        }
        return build.resource(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            f"{self.plural}.{self.group}",
            spec={
                "group": self.group,
                "scope": self.scope,
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [version],
            },
        )


VOLCANO_QUEUE = Crd("scheduling.volcano.sh", "v1beta1", "Queue", "queues")
POD_GROUP = Crd("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", "Namespaced")
KAI_QUEUE = Crd("scheduling.run.ai", "v2", "Queue", "queues")
KAI_POD_GROUP = Crd("scheduling.run.ai", "v2alpha2", "PodGroup", "podgroups", "Namespaced")
CLUSTER_POLICY = Crd("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies")
NODE_POOL = Crd("karpenter.sh", "v1", "NodePool", "nodepools")
NODE_FEATURE = Crd(
    "nfd.k8s-sigs.io", "v1alpha1", "NodeFeature", "nodefeatures", "Namespaced", status=False
)
PYTORCH_JOB = Crd("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs", "Namespaced")
WORKFLOW = Crd("argoproj.io", "v1alpha1", "Workflow", "workflows", "Namespaced", status=False)


def install(api: Api, *crds: Crd) -> None:
    """Define these kinds, unless they exist, and wait until they are served."""
    for crd in crds:
        if api.find(crd.definition()) is None:
            api.create(crd.definition())
    eventually(lambda: all(api.find(crd.path) for crd in crds))


@contextmanager
def installed(api: Api, crd: Crd) -> Iterator[None]:
    """For a kind that other tests need to be absent. It must not exist yet."""
    api.create(crd.definition())
    try:
        eventually(lambda: api.find(crd.path))
        yield
    finally:
        api.delete(crd.definition())
        eventually(lambda: api.find(crd.definition()) is None)
