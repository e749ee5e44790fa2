"""Simulated GPU nodes whose labels come from the real labeler, under its shipped credentials."""

from functools import partial

from gpugate.demo import dra, kubelet, machines
from gpugate.demo.api import Object
from gpugate.demo.cluster import GPUGATE, NAMESPACE, Cluster
from gpugate.demo.machines import Machine
from gpugate.demo.processes import Process
from webhook.policy.model import keys

NODES = {
    "h100": machines.H100,
    "t4-sliced": machines.T4_SLICED,
    "rtx3090-sliced": machines.RTX3090_SLICED,
    "a100-mig": machines.A100_MIG,
    "l4-dra": machines.L4,
}
# It has the DRA driver in place of the device plugin, and shares its GPU by memory.
DRA_NODE = "l4-dra"


def add_nodes(cluster: Cluster) -> list[Object]:
    """Register a node and start a labeler for each machine. Returns the nodes, once labelled."""
    for obj in *dra.classes(), dra.resource_slice(DRA_NODE, NODES[DRA_NODE], shareable=True):
        cluster.api.create(obj)
    for name, machine in NODES.items():
        capacity = {} if name == DRA_NODE else machines.capacity(machine)
        # The GPU Operator's mark, which draws the shipped DaemonSet's pod to the node.
        present = {"nvidia.com/gpu.present": "true"}
        cluster.api.create(kubelet.node(name, capacity, present))
    labelers = {name: _start_labeler(cluster, name, machine) for name, machine in NODES.items()}
    for name, labeler in labelers.items():
        labeler.wait_until(partial(_is_labelled, cluster, name))
    return [cluster.api.get(f"/api/v1/nodes/{name}") for name in NODES]


def describe(node: Object) -> str:
    labels = node["metadata"]["labels"]
    units = ", ".join(
        f"{count} {resource.removeprefix('nvidia.com/')}"
        for resource, count in node["status"]["capacity"].items()
        if resource.startswith("nvidia.com/")
    )
    cards = f"{labels['nvidia.com/gpu.count']} x {labels['nvidia.com/gpu.product']}"
    return f"{node['metadata']['name']:<16}{cards:<36}offers {units or 'shares, through DRA'}"


def _start_labeler(cluster: Cluster, node: str, machine: Machine) -> Process:
    """Start a labeler with the DaemonSet pod's token, which alone may label that node."""
    library = machines.build_library(cluster.folder)
    pods = partial(
        cluster.api.items,
        f"/api/v1/namespaces/{NAMESPACE}/pods",
        fieldSelector=f"spec.nodeName={node},spec.serviceAccountName=gpugate-labeler",
    )
    cluster.controller_manager.wait_until(pods)
    pod = pods()[0]["metadata"]["name"]
    account = cluster.service_account(NAMESPACE, "gpugate-labeler", pod=pod)
    flags, env = machines.prepare(machine, cluster.folder / node, library)
    return cluster.processes.start(
        f"gpugate-labeler-{node}",
        [*GPUGATE, "labeler", "--output-to=node", f"--kubeconfig={account.kubeconfig}", *flags],
        env | {"NODE_NAME": node, "NAMESPACE": NAMESPACE, "POD_NAME": pod},
    )


def _is_labelled(cluster: Cluster, name: str) -> bool:
    return keys.PRODUCT in cluster.api.get(f"/api/v1/nodes/{name}")["metadata"]["labels"]
