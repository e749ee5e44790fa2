"""CEL selectors on one kind of device: true, false, not known, or a failure in the scheduler."""

import msgspec
import pytest

from tests.webhook.policy import dra
from tests.webhook.policy.dra import A, C
from tests.webhook.policy.rig import table
from webhook.policy.dra import selectors, slices
from webhook.policy.dra.objects import ResourceSlice

(H100,) = slices.read(msgspec.convert(dra.node("h100")[1], ResourceSlice).spec.devices)
TEN = str(list(range(10)))

ANSWERS = {
    f"{A}.productName == 'NVIDIA H100 80GB HBM3'": True,
    f'{A}["productName"] in ["Tesla T4", "NVIDIA L4"]': False,
    f"{A}.productName.lowerAscii().matches(r'^.*h100\\s.*$')": True,
    f"{A}.productName.split(' ')[1] == 'H100'": True,
    f"{A}.productName.replace(' ', '-').startsWith('NVIDIA-H100')": True,
    f"// uuid, or not\n{A}.brand != 'it\\'s'": True,
    f"{C}.memory.compareTo(quantity('80Gi')) >= 0": False,
    f"{C}.memory.isGreaterThan(quantity('80G'))": True,
    f"{C}.memory == quantity('83516416Ki')": True,
    f"{C}.memory.sub(quantity('1Gi')).add(1).isLessThan({C}.memory)": True,
    f"{C}.memory.asInteger() / 1048576 == 81559 && {C}.memory.sign() == 1": True,
    "quantity('500m').asApproximateFloat() == 0.5 && !quantity('500m').isInteger()": True,
    "isQuantity('8Gi') && !isQuantity('8 GB') && isSemver('1.2.3') && !isSemver('1.2')": True,
    f"{A}.cudaComputeCapability.compareTo(semver('10.0.0')) >= 0": False,
    f"{A}.driverVersion.isGreaterThan(semver('99.0.0'))": True,
    f"{A}.driverVersion.major() == 570 && {A}.driverVersion.minor() == 133": True,
    f"{A}.cudaComputeCapability == semver('v9', true)": True,
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))": True,
    "semver('1.0.0-rc.1').isLessThan(semver('1.0.0+build'))": True,
    f"cel.bind(gpu, {A}, gpu.type == 'gpu' && gpu.brand == 'Nvidia')": True,
    f"{A}.?profile.orValue('') == ''": True,
    f"has({A}.profile) && {A}.profile == '1g.5gb'": False,
    f"{A}.profile == '1g.5gb' || true": True,
    "has(device.attributes['example.com'].model)": False,
    f"['A100', 'H100'].exists(name, {A}.productName.contains(name))": True,
    "device.allowMultipleAllocations": False,
    # What differs from one device to the next is not kept.
    f"{A}.uuid == 'GPU-1'": None,
    f"{A}['uu' + 'id'].startsWith('GPU-')": None,
    f"{A}['\\x75uid'].startsWith('GPU-')": None,
    f"{A}.exists(key, {A}[key] == 'GPU-1')": None,
    # Our library would say no, and Kubernetes yes.
    f"type({A}.driverVersion) != bytes": None,
    f"{A}.driverVersion != b'version 570.133.20'": None,
    "device.attributes[?'example.com'].hasValue() && !('example.com' in device.attributes)": None,
    "sets.contains([1], [1])": None,
    # Each of these would take seconds or gigabytes.
    f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, {TEN}.all(d, false))))": None,
    "cel.bind(a, 'aaaaaaaaaa', cel.bind(b, a.replace('a', a), b.replace('a', b) == ''))": None,
    f"cel.bind(a, 'a', {' + '.join('a' * 40)} == '')": None,
    f"{TEN}.exists(n, 'a'.matches('(\\\\pL{{100}}){{10}}'))": None,
    "'a'.matches('\\\\' + 'pL')": None,
    "false && " * 2000 + "false": None,
}


@pytest.mark.parametrize(("selector", "want"), ANSWERS.items(), ids=[s[:80] for s in ANSWERS])
def test_answer(selector, want):
    assert selectors.select((selector,), H100.kind) == selectors.Answer(want)


FAILURES = {
    "memory is a capacity": (f"{A}.memory >= 80", 'no such key: "memory"'),
    "index has left the driver": (f"{A}.index == 0", 'no such key: "index"'),
    "a version of two numbers": (f"{A}.driverVersion.isLessThan(semver('10.0'))", "three numbers"),
    "a version against a string": (f"{A}.cudaComputeCapability == '9.0.0'", "is no string"),
    "a quantity against a number": (f"{C}.memory > 80", "no such overload"),
    "an operator on quantities": (f"{C}.memory >= quantity('40Gi')", "Use compareTo"),
    "a version against a quantity": (f"{A}.driverVersion.compareTo({C}.memory) > 0", "quantity"),
    "no quantity": (f"{C}.memory.isLessThan(quantity('80GB'))", "'80GB' is no quantity"),
    "no boolean": (f"{A}.productName", "not true or false"),
    "no CEL": ("device.driver = 'x'", "Syntax error"),
}


@table("selector, error", FAILURES)
def test_failure(selector, error):
    answer = selectors.select((selector,), H100.kind)
    assert answer.matches is None
    assert answer.failure[0] == selector
    assert error in answer.failure[1]


def test_an_earlier_selector_shields_a_later_one():
    mig, failing = f"{A}.type == 'mig'", f"{A}.profile == '1g.5gb'"
    assert selectors.select((mig, failing), H100.kind) == selectors.Answer(False)
    assert selectors.select((failing, mig), H100.kind).failure


def test_one_selector_says_no_though_another_cannot_be_evaluated():
    assert selectors.select((f"{A}.uuid == 'GPU-1'", dra.T4), H100.kind).matches is False


DRIVERS = {
    "NVIDIA's class": (f"device.driver == 'gpu.nvidia.com' && {A}.type == 'mig'", True),
    "a channel": ("device.driver == 'compute-domain.nvidia.com'", False),
    "either of two": ("device.driver in ['gpu.nvidia.com', 'gpu.amd.com']", False),
    "no word of the driver": (f"{A}.type == 'gpu'", False),
}


@table("selector, want", DRIVERS)
def test_only_gpus(selector, want):
    assert selectors.only_gpus((selector,)) is want
