"""The words for a gang that the nodes have no room for."""

from webhook.policy.messages.wording import plural
from webhook.policy.model import quantity
from webhook.policy.model.refusals import GangExceedsNodes, NodesFull, Shortfall
from webhook.policy.model.value import quote


def exceeds_nodes(refusal: GangExceedsNodes) -> str:
    shortfall, topology = refusal.shortfall, refusal.topology
    where = f"the nodes with any one value of {topology}" if topology else "all nodes together"
    gang = f"gang {quote(refusal.gang)}"
    facts = f"gpugate finds no way to fit the pods of {gang} on {where}, even when empty."
    if shortfall:
        facts = f"{gang} needs {_needs(shortfall)}, and {where} have {shortfall.places} when empty."
    return f"{facts} Make the gang smaller, or have nodes added."


def nodes_full(refusal: NodesFull) -> str:
    gang, shortfall = f"gang {quote(refusal.gang)}", refusal.shortfall
    nodes = f"the nodes with one value of {refusal.topology}" if refusal.topology else "the nodes"
    if shortfall:
        facts = f"{gang} needs {_needs(shortfall)}, and {nodes} have {shortfall.places} free."
    elif refusal.contested:
        facts = f"pods that have no node yet may take the room that {gang} needs."
    else:
        facts = f"{nodes} have no room for the {refusal.pods} pods of {gang} together."
    return f"{facts} It waits, uncharged, and starts whole when there is room."


def partly_bound(gang: str, bound: int, size: int, pod: str) -> str:
    return (
        f"gang {quote(gang)} has long had nodes for only {bound} of its {size} pods, which hold "
        f"them in vain. Run `gpugate why {pod}`, or delete the workload."
    )


def _needs(shortfall: Shortfall) -> str:
    """Such as `2 places of 8 nvidia.com/gpu, 16 cpu`."""
    asked = [(name, amount) for name, amount in shortfall.demand if name != "pods"][:8]
    size = ", ".join(f"{quantity.show_resource(name, n)} {name[:80]}" for name, n in asked)
    return plural(shortfall.needed, "place") + (f" of {size}" if size else "")
