"""The fields of `resource.k8s.io` objects that decisions read.

A file may still be in `v1beta1`, where a request has no `exactly` and a device is under `basic`.
"""

from webhook.policy.model.objects import ApiObject, Metadata, NodeSelector

# A file may leave a quantity unquoted.
Quantity = str | int


class Cel(ApiObject, frozen=True):
    expression: str = ""


class Selector(ApiObject, frozen=True):
    cel: Cel = Cel()


class DeviceClassSpec(ApiObject, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: DeviceClassSpec = DeviceClassSpec()


class AttributeValue(ApiObject, frozen=True, rename={"number": "int", "flag": "bool"}):
    string: str | None = None
    version: str | None = None
    number: int | None = None
    flag: bool | None = None


class ValidRange(ApiObject, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(ApiObject, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange = ValidRange()


class CapacityValue(ApiObject, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy = RequestPolicy()


class Device(ApiObject, frozen=True):
    name: str = ""
    attributes: dict[str, AttributeValue] = {}
    capacity: dict[str, CapacityValue] = {}
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[ApiObject, ...] = ()
    basic: "Device | None" = None


class Pool(ApiObject, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(ApiObject, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] = ()


class ResourceSlice(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: SliceSpec = SliceSpec()


class CapacityRequests(ApiObject, frozen=True):
    requests: dict[str, str] = {}


class ExactRequest(ApiObject, frozen=True):
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: CapacityRequests = CapacityRequests()


class Request(ExactRequest, frozen=True):
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceClaim(ApiObject, frozen=True):
    requests: tuple[Request, ...] = ()


class ResourceClaimSpec(ApiObject, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class Result(ApiObject, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] = {}


class Results(ApiObject, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(ApiObject, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector = NodeSelector()


class Consumer(ApiObject, frozen=True):
    name: str = ""
    uid: str = ""


class ClaimStatus(ApiObject, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimMetadata(Metadata, frozen=True):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(ApiObject, frozen=True):
    metadata: ClaimMetadata = ClaimMetadata()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(ApiObject, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(ApiObject, frozen=True):
    metadata: Metadata = Metadata()
    spec: TemplateSpec = TemplateSpec()
