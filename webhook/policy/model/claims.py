"""What a ResourceClaim asks of GPUs, or has been given."""

from webhook.policy.model.flavor import Flavor
from webhook.policy.model.quantity import Number
from webhook.policy.model.value import Value

# The most devices that Kubernetes gives one claim.
MAX_DEVICES = 32
# Stands for the memory of a node's shareable GPUs where room is counted, in bytes.
SHARED_MEMORY = "gpu.nvidia.com/memory"


class DeviceAsk(Value, frozen=True):
    """A request's `exactly`, or one of its alternatives under `firstAvailable`."""

    device_class: str
    # None for `allocationMode: All`.
    count: int | None = 1
    # Once the class has been looked up, its selectors come first.
    selectors: tuple[str, ...] = ()
    capacity: tuple[tuple[str, Number], ...] = ()


# Each request of a claim, with its alternatives.
ClaimSpec = tuple[tuple[DeviceAsk, ...], ...]


class AllocatedDevice(Value, frozen=True):
    name: str
    # The bytes that it consumes of a shared device. 0 if it names no amount.
    memory: Number = 0


class Claim(Value, frozen=True):
    """One of a pod's claims that gets GPUs, or may."""

    # For messages, such as `template "two-gpus"`.
    source: str
    # Only its requests for GPUs. They count until the pod is bound, and then `allocated` does.
    requests: ClaimSpec = ()
    allocated: tuple[AllocatedDevice, ...] | None = None
    # What it takes of a node's room, where that does not depend on the node.
    demand: tuple[tuple[str, int], ...] = ()
    # Another driver's device could serve it too.
    may_be_other: bool = False
    # The rest is for a claim that the pod names, and that other pods may name too. Its uid:
    shared: str = ""
    # The flavor of the node on which another pod has had it allocated.
    flavor: Flavor | None = None
    # Another pod is first among those that it is reserved for, so totals over pods leave it out.
    counted_elsewhere: bool = False
