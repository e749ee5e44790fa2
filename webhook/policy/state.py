"""All that a decision reads."""

from webhook.policy.cluster import Site
from webhook.policy.model.config import Config
from webhook.policy.quota.ledger import Ledger
from webhook.policy.quota.tree import Queues

OWN_NAMESPACE = "gpugate-system"


class World:
    def __init__(self, config: Config, namespace: str = OWN_NAMESPACE) -> None:
        self.site = Site()
        self.queues = Queues()
        self.ledger = Ledger(self.queues, config, namespace)

    @property
    def config(self) -> Config:
        return self.ledger.config
