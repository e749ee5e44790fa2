"""The ResourceClaimTemplates that mode DRA makes.

A review makes no API call. So a converted pod names its templates and describes them in an
annotation, and the leader creates them from that. A template's name is a hash of its description.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec

from webhook.policy.dra import specs
from webhook.policy.dra.objects import ResourceClaimSpec
from webhook.policy.model import quantity
from webhook.policy.model.claims import MAX_DEVICES, ClaimSpec
from webhook.policy.model.devices import DRIVER, MEMORY
from webhook.policy.model.objects import ApiObject

# Begins the names of our templates, and of a pod's entries that use them.
PREFIX = "gpugate-"
LABELS = {"app.kubernetes.io/managed-by": "gpugate"}
GPU_CLASS, MIG_CLASS = "gpu.nvidia.com", "mig.nvidia.com"

_ATTRIBUTES, _CAPACITY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
_Mib = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class OwnTemplate(ApiObject, frozen=True, cache_hash=True):
    count: Annotated[int, msgspec.Meta(ge=1)] = 1
    # The MiB to take of each device, which must be shareable; or the MiB that each must have.
    share: _Mib = 0
    memory: _Mib = 0
    profile: str = ""
    # The products that will do; or where no node has one, the words of each type's name.
    products: tuple[str, ...] = ()
    types: tuple[tuple[str, ...], ...] = ()
    cuda: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        return PREFIX + hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]

    @property
    def device_class(self) -> str:
        return MIG_CLASS if self.profile else GPU_CLASS

    def __str__(self) -> str:
        if self.share:
            gpus = "one GPU" if self.count == 1 else f"each of {self.count} GPUs"
            return f"{quantity.show_mib(self.share)} of {gpus}"
        what = f"{self.profile} partition" if self.profile else "whole GPU"
        return f"{self.count} {what}{'' if self.count == 1 else 's'}"

    def spec(self) -> dict[str, Any]:
        """A ResourceClaim's spec."""
        request: dict[str, Any] = {"deviceClassName": self.device_class, "count": self.count}
        if selectors := [{"cel": {"expression": each}} for each in self._selectors()]:
            request["selectors"] = selectors
        devices: dict[str, Any] = {"requests": [{"name": "gpu", "exactly": request}]}
        if self.share:
            request["capacity"] = {"requests": {MEMORY: f"{self.share}Mi"}}
        if self.share and self.count > 1:  # Or two of the shares could lie on one GPU.
            devices["constraints"] = [{"distinctAttribute": f"{DRIVER}/uuid"}]
        return {"devices": devices}

    def _selectors(self) -> Iterator[str]:
        """Each guards with `has`, since an error on any one device blocks the pod everywhere."""
        if self.share:
            # An API server that would drop the amount refuses this selector, and so the template.
            yield "device.allowMultipleAllocations"
        if self.memory:
            yield _test(_CAPACITY, MEMORY, f".compareTo(quantity('{self.memory}Mi')) >= 0")
        if self.profile:
            yield _test(_ATTRIBUTES, "profile", f" == {json.dumps(self.profile)}")
        if self.products:
            yield _test(_ATTRIBUTES, "productName", f" in {json.dumps(self.products)}")
        elif self.types:
            names = "|".join(".*".join(map(re.escape, words)) for words in self.types)
            pattern = json.dumps(rf"(?i)\b({names})\b")
            yield _test(_ATTRIBUTES, "productName", f".matches({pattern})")
        if self.cuda:
            least = "semver('{}.{}.0')".format(*self.cuda)
            yield _test(_ATTRIBUTES, "cudaDriverVersion", f".compareTo({least}) >= 0")


def _test(holder: str, key: str, test: str) -> str:
    return f"has({holder}.{key}) && {holder}.{key}{test}"


def spec_of(template: OwnTemplate) -> ClaimSpec:
    return specs.read_spec(msgspec.convert(template.spec(), ResourceClaimSpec))


class _Annotation(ApiObject, frozen=True):
    v: int
    templates: Annotated[tuple[OwnTemplate, ...], msgspec.Meta(max_length=8 * MAX_DEVICES)] = ()


def write(templates: Iterable[OwnTemplate]) -> str:
    return msgspec.json.encode(_Annotation(1, tuple(dict.fromkeys(templates)))).decode()


def read(annotation: str) -> dict[str, OwnTemplate]:
    """By name. A tenant can write the annotation, but so gets only a claim that is charged."""
    try:
        templates = msgspec.json.decode(annotation, type=_Annotation).templates
    except (ValueError, RecursionError):
        return {}
    return {each.name: each for each in templates}
