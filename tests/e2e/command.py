"""Runs a gpugate command against a cluster."""

import subprocess

from gpugate.demo.cluster import GPUGATE


def gpugate(cluster, *args, kubeconfig=None, input=""):
    """The caller checks its exit status."""
    argv = [*GPUGATE, *map(str, args), f"--kubeconfig={kubeconfig or cluster.kubeconfig}"]
    return subprocess.run(argv, input=input, capture_output=True, text=True, check=False)
