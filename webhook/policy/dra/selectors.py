"""Whether a claim's selectors accept a kind of device."""

from collections.abc import Iterable
from contextlib import suppress

from webhook.policy.dra import cel, expressions
from webhook.policy.dra.slices import is_per_device
from webhook.policy.model.cache import cached
from webhook.policy.model.devices import DRIVER, DeviceKind, Version
from webhook.policy.model.value import Value

_USE_COMPARE_TO = "Use compareTo, isGreaterThan or isLessThan, with quantity(..) or semver(..)"


class Answer(Value, frozen=True):
    # None if we cannot tell, or if the scheduler would fail. Such a device counts as a match.
    matches: bool | None
    # The selector that would fail, and its error.
    failure: tuple[str, str] | None = None


@cached
def select(selectors: tuple[str, ...], kind: DeviceKind) -> Answer:
    """As in the scheduler, a selector is not evaluated once an earlier one has said no."""
    sure = True
    for text in selectors:
        try:
            matches = _evaluate(text, kind)
        except cel.Unsupported:
            sure = False
        except cel.Failed as error:
            return Answer(None, (text, str(error)))
        else:
            if not matches:
                return Answer(False)
    return Answer(sure or None)


def _evaluate(text: str, kind: DeviceKind) -> bool:
    found = expressions.scan(text)
    if found.orders_by_operator:
        raise cel.Failed(f"quantities and versions have no < or >. {_USE_COMPARE_TO}")
    per_device = (_split(name)[1] for name, _ in kind.attributes if is_per_device(name))
    if not found.supported or found.words.intersection(per_device):
        raise cel.Unsupported
    attributes = _by_domain(kind.attributes, found.domains)
    amounts = ((each.name, cel.of_quantity(each.value)) for each in kind.capacities)
    capacity = _by_domain(amounts, found.domains)
    device = {"attributes": attributes, "capacity": capacity}
    if cel.evaluate(text, {"driver": DRIVER, "allowMultipleAllocations": kind.shareable} | device):
        return True
    # The library calls values of different types unequal, where Kubernetes fails.
    for values in (*attributes.values(), *capacity.values()):
        for name in found.compared & values.keys():
            if isinstance(values[name], bytes):
                raise cel.Failed(
                    f"no such overload: {name} is no string or number. {_USE_COMPARE_TO}"
                )
    return False


def _split(name: str) -> tuple[str, str]:
    domain, _, bare = name.rpartition("/")
    return domain or DRIVER, bare


def _by_domain(
    values: Iterable[tuple[str, object]], domains: Iterable[str]
) -> dict[str, dict[str, object]]:
    """To Kubernetes, a domain that the device lacks is an empty map."""
    found: dict[str, dict[str, object]] = {domain: {} for domain in domains}
    for name, value in values:
        domain, bare = _split(name)
        carried = cel.of_version(value.text) if isinstance(value, Version) else value
        found.setdefault(domain, {})[bare] = carried
    return found


def only_gpus(selectors: tuple[str, ...]) -> bool:
    """Whether they accept NVIDIA's GPU driver and no other, judged by a driver's name alone."""
    named = {string for text in selectors for string in expressions.scan(text).strings}
    others = ["other.example", *sorted(named - {DRIVER})[:16]]
    return _may_accept(selectors, DRIVER) and not any(_may_accept(selectors, d) for d in others)


def _may_accept(selectors: tuple[str, ...], driver: str) -> bool:
    """Reading anything else fails, and in CEL `false && error` is still false."""
    for text in selectors:
        with suppress(cel.Failed, cel.Unsupported):
            if expressions.scan(text).supported and not cel.evaluate(text, {"driver": driver}):
                return False
    return True
