"""Why one pod is still at our gate, for Events and for the command line."""

from msgspec.structs import replace

from webhook.policy.convert.choice import ConversionRequest
from webhook.policy.convert.diagnose import diagnose
from webhook.policy.cycle.cycle import Cycle
from webhook.policy.model.refusals import ExceedsCap, QueueFull, QueueMisconfigured, Refusal
from webhook.policy.quota.charge import excess
from webhook.policy.quota.podinfo import PodInfo


def hold(latest: Cycle, entry: PodInfo) -> Refusal | None:
    """What holds a waiting pod, as of a round. None if it waits only for a moment to pass."""
    lane = latest.ledger.line.waiting.get(entry)
    if lane is None:
        return _stuck(latest, entry) if entry.stuck else None
    found = latest.holds.get(lane)
    head = latest.ledger.line.lanes[lane][0]
    if isinstance(found, QueueFull) and found.cap.strict and not found.gang and head is not entry:
        caps = entry.account.path.caps
        needed = entry.price.most[caps.index(found.cap)] if found.cap in caps else found.needed
        return replace(found, needed=needed, behind=found.behind or str(head))
    return found


def _stuck(latest: Cycle, entry: PodInfo) -> Refusal:
    path, price, request = entry.account.path, entry.price, entry.request
    if fault := path.fault(accelerators=bool(request.gpus), capped=price.capped):
        return QueueMisconfigured(fault)
    if price.rows:
        i = excess(path.caps, price.rows[0], price.avoidable)[0]
        return ExceedsCap(path.caps[i], price.rows[0][i])
    wanted = ConversionRequest(request.gpus, (), latest.ledger.config.multi_replica)
    return diagnose(
        entry.account.cluster.nodes, wanted, request.requests.size, request.constraints, None
    )
