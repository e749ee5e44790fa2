"""The command line's one way into the state. No query changes it.

The reports are also the commands' JSON. Users rely on their fields: add to them, and rename none.
"""

from webhook.policy.query.dra import claims_kept_from_deletion, failing_classes
from webhook.policy.query.explained import Explained, Reason, explain
from webhook.policy.query.gangs import PARTLY_BOUND_SECONDS, PartlyBoundGang, partly_bound_gangs
from webhook.policy.query.gaps import (
    caps_on_unknown_types,
    queues_with_volcano_group_limits,
    unbound_holders,
    unjoined_namespaces,
)
from webhook.policy.query.nodes import (
    Device,
    FlavorUse,
    OfferUse,
    flavor_uses,
    flavors,
    node_flavors,
)
from webhook.policy.query.pods import HeldCap, Place, Standing, standing, wait_codes
from webhook.policy.query.queues import (
    CapUse,
    Head,
    QueueUse,
    capped_queues,
    caps_by_namespace,
    faults,
    queue_uses,
    waiting_in_deleted_queues,
)
from webhook.policy.query.report import PodName, Report
from webhook.policy.query.shares import ShareUse, all_share_uses, evicting_queues, overdrawn_caps
