"""All that a decision reads."""

from webhook.policy.cluster import ClusterState
from webhook.policy.model.config import Config
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.tree import Queues

OWN_NAMESPACE = "gpugate-system"


class State:
    def __init__(self, config: Config, namespace: str = OWN_NAMESPACE) -> None:
        self.cluster = ClusterState()
        self.queues = Queues()
        self.ledger = Ledger(self.queues, config, namespace)

    @property
    def config(self) -> Config:
        return self.ledger.config
