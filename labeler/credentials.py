"""Chooses the labeler's credentials: the pod's own, unless it is given a kubeconfig."""

import os

from common.credentials import SERVICE_ACCOUNT, Credentials, CredentialsError, in_cluster
from labeler.errors import ConfigError, LabelerError


def load(listed: str | None, context: str | None, old: Credentials | None) -> Credentials:
    """`listed` is one kubeconfig, or several as in KUBECONFIG, where some may be missing."""
    if not listed and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        try:
            return in_cluster(SERVICE_ACCOUNT, old)
        except CredentialsError as error:
            raise LabelerError(str(error)) from error

    from common import kubeconfig

    paths = (listed or "~/.kube/config").split(os.pathsep)
    existing = [path for path in paths if os.path.exists(os.path.expanduser(path))]
    try:
        return kubeconfig.load(existing or paths, context, old, refresh=True)
    except CredentialsError as error:
        hint = "`--oneshot -o -` prints the labels without a cluster"
        raise ConfigError(f"cannot use the kubeconfig {error} ({hint})") from error
