"""The rules of the systems around us, written apart from the product so that they can judge it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from tests.webhook.policy import build as b
from tests.webhook.policy.build import Json

_UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9}
_UNITS |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGT", 1)}
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
# HAMi's scheduler is told to ignore these when it fits a pod to a node.
_NOT_ON_NODES = (b.GPUMEM, b.PERCENT, b.CORES, "nvidia.com/priority")


def amount(text: str) -> Fraction:
    digits, unit = re.fullmatch(r"([0-9.]+(?:e-?[0-9]+)?)([A-Za-z]*)", text).groups()
    return Fraction(Decimal(digits)) * _UNITS[unit]


def containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def limits(container: Json) -> dict[str, str]:
    return container.get("resources", {}).get("limits", {})


def extended(container: Json) -> dict[str, Fraction]:
    return {name: amount(text) for name, text in limits(container).items() if "/" in name}


def notes(pod: Json) -> dict[str, str]:
    return pod["metadata"].get("annotations", {})


def node_affinity(pod: Json) -> Json:
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {})


def _holds(requirement: Json, labels: dict[str, str]) -> bool:
    have, values = labels.get(requirement["key"]), requirement.get("values", ())
    match requirement["operator"]:
        case "In" | "NotIn" as operator:
            return (have in values) == (operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (have is not None) == (operator == "Exists")
        case operator if have and have.isdigit():
            return int(have) > int(values[0]) if operator == "Gt" else int(have) < int(values[0])
    return False


def matches(term: Json, node: Json) -> bool:
    meta = node["metadata"]
    results = [_holds(each, meta["labels"]) for each in term.get("matchExpressions", ())]
    results += [_holds(r, {"metadata.name": meta["name"]}) for r in term.get("matchFields", ())]
    return bool(results) and all(results)


def selects(pod: Json, node: Json) -> bool:
    spec, meta, required = pod["spec"], node["metadata"], node_affinity(pod).get(b.REQUIRED)
    return (
        spec.get("nodeName", meta["name"]) == meta["name"]
        and spec.get("nodeSelector", {}).items() <= meta["labels"].items()
        and (not required or any(matches(term, node) for term in required["nodeSelectorTerms"]))
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (
            toleration.get("operator") == "Exists" or toleration.get("value", "") == taint["value"]
        )
    )


def effective(pod: Json, name: str) -> Fraction:
    def own(container: Json) -> Fraction:
        requests = limits(container) | container.get("resources", {}).get("requests", {})
        return amount(requests.get(name, "0"))

    spec, sidecars, starting = pod["spec"], Fraction(0), Fraction(0)
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += own(container)
        else:
            starting = max(starting, sidecars + own(container))
    total = max(starting, sidecars + sum(map(own, spec["containers"])))
    return total + amount(spec.get("overhead", {}).get(name, "0"))


def lands(pod: Json, node: Json) -> bool:
    """Whether kube-scheduler would put the pod on the node, were it empty."""
    names = {"cpu", "memory"}.union(*map(limits, containers(pod))) - {*_NOT_ON_NODES}
    room, tolerations = node["status"]["allocatable"], pod["spec"].get("tolerations", ())
    taints = [t for t in node["spec"].get("taints", ()) if t["effect"] != "PreferNoSchedule"]
    return (
        selects(pod, node)
        and all(any(_tolerates(each, taint) for each in tolerations) for taint in taints)
        and all(effective(pod, name) <= amount(room.get(name, "0")) for name in names)
    )


def score(pod: Json, node: Json) -> int:
    preferred = node_affinity(pod).get(b.PREFERRED, ())
    return sum(each["weight"] for each in preferred if matches(each["preference"], node))


def api_server(pod: Json) -> Iterator[str]:
    """What kube-apiserver would refuse in a new pod."""
    spec = pod["spec"]
    for key, value in notes(pod).items():
        if not _KEY.fullmatch(key) or not isinstance(value, str):
            yield f"annotation {key}"
    for container in containers(pod):
        requests = container.get("resources", {}).get("requests", {})
        for name in (name for name in {*requests, *limits(container)} if "/" in name):
            limit = limits(container).get(name)
            if limit is None or amount(requests.get(name, limit)) != amount(limit):
                yield f"{name}: the request differs from the limit"
            elif amount(limit).denominator != 1:
                yield f"{name}: not a whole number"
        if any(each.get("value") and "valueFrom" in each for each in container.get("env", ())):
            yield "a variable has both value and valueFrom"
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    if len(set(gates)) < len(gates) or (gates and spec.get("nodeName")):
        yield "gates repeat, or stand beside nodeName"
    if any(t.get("operator") == "Exists" and t.get("value") for t in spec.get("tolerations", ())):
        yield "a toleration with Exists has a value"
    yield from _affinity(node_affinity(pod))


def _affinity(affinity: Json) -> Iterator[str]:
    terms = []
    if b.REQUIRED in affinity and not (terms := affinity[b.REQUIRED].get("nodeSelectorTerms", [])):
        yield "required affinity has no term"
    preferred = affinity.get(b.PREFERRED, ())
    if not all(1 <= each["weight"] <= 100 for each in preferred):
        yield "a weight is not 1 to 100"
    for term in (*terms, *(each["preference"] for each in preferred)):
        for each in term.get("matchExpressions", ()):
            values = each.get("values", ())
            legal = {
                **dict.fromkeys(("In", "NotIn"), bool(values)),
                **dict.fromkeys(("Exists", "DoesNotExist"), not values),
                **dict.fromkeys(("Gt", "Lt"), len(values) == 1 and values[0].isdigit()),
            }[each["operator"]]
            spelt = all(re.fullmatch(f"({_NAME})?", value) for value in values)
            if not (legal and spelt and _KEY.fullmatch(each["key"])):
                yield f"requirement {each}"
        for each in term.get("matchFields", ()):
            if each["key"] != "metadata.name" or len(each.get("values", ())) != 1:
                yield f"field requirement {each}"


def kai(pod: Json, *, nvfractions: bool) -> Iterator[str]:
    """What KAI's admission would refuse."""
    have, names = notes(pod), [container["name"] for container in containers(pod)]
    if pod["spec"].get("schedulerName") != "kai-scheduler":
        return
    share, mib = have.get("gpu-fraction"), have.get("gpu-memory")
    per_container = [key for key in have if nvfractions and key.startswith("nvidia.com/container.")]
    fractional = share is not None or mib is not None or per_container
    if share is not None and not (re.fullmatch(r"[0-9.e-]+", share) and 0 < float(share) < 1):
        yield "gpu-fraction is not a float between 0 and 1"
    for key in "gpu-memory", "gpu-fraction-num-devices":
        if key in have and not (re.fullmatch("[0-9]+", have[key]) and int(have[key])):
            yield f"{key} is not digits"
    if share is not None and (mib is not None or per_container):
        yield "gpu-fraction stands beside memory"
    if fractional and any(b.GPU in limits(container) for container in containers(pod)):
        yield "a fraction stands beside nvidia.com/gpu"
    if not fractional and "gpu-fraction-num-devices" in have:
        yield "gpu-fraction-num-devices stands alone"
    if fractional and have.get("gpu-fraction-container-name", names[0]) not in names:
        yield "gpu-fraction-container-name names no container"
    if per_container:
        yield from _nvfractions(pod, {key.split(".")[2] for key in per_container}, names)


def _nvfractions(pod: Json, targets: set[str], names: list[str]) -> Iterator[str]:
    have, (target, *others) = notes(pod), targets
    request, limit = have.get(b.nv("request", target)), have.get(b.nv("limit", target))
    if others or target not in names or have.get("gpu-fraction-container-name", target) != target:
        yield "not one container that exists"
    if request and limit and amount(limit) < amount(request):
        yield "the limit is below the request"
    if mib := have.get("gpu-memory"):
        if limit and limit != have.get("gpu-memory.limit"):
            yield "a limit stands beside gpu-memory, and is not the text of gpu-memory.limit"
        if request != (f"{int(mib) // 1024}Gi" if int(mib) % 1024 == 0 else f"{mib}Mi"):
            yield "the request is not gpu-memory in canonical form"
        if have.get("gpu-fraction-container-name", pod["spec"]["containers"][0]["name"]) != target:
            yield "gpu-memory goes to another container than the request"


def slots(pod: Json, mode: str) -> Iterator[str]:
    """What HAMi or Volcano would refuse, misread or never serve."""
    theirs = {"Hami": (b.GPU, b.GPUMEM, b.PERCENT, b.CORES)}
    theirs["VolcanoVgpu"] = (b.VGPU, b.VMEM, b.VPERCENT, b.VCORES)
    count, mib, percent, cores = theirs.pop(mode)
    (foreign,) = theirs.values()
    for container in containers(pod):
        have = extended(container)
        if not any(have.get(name) for name in (mib, percent, cores)):
            continue
        if have.get(count, 0) < 1 or any(have.get(name) for name in foreign):
            yield "no count of cards, or another system's resources"
        if have.get(percent, 0) > 100 or have.get(cores, 0) > 100 or have.get(mib, 0) >= 2**31:
            yield "an amount is out of range"
        if pod["spec"].get("schedulerName") != ("hami-scheduler" if mode == "Hami" else "volcano"):
            yield "another scheduler"
        if b.VPERCENT in have:
            yield "no node advertises a percentage"
        if mode == "VolcanoVgpu" and container not in pod["spec"]["containers"]:
            yield "Volcano does not read init containers"


def faults(pod: Json, mode: str) -> list[str]:
    found = [*api_server(pod), *kai(pod, nvfractions=mode == "NvFractions")]
    return found + list(slots(pod, mode) if mode in ("Hami", "VolcanoVgpu") else ())
