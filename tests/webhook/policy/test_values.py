"""Quantities and type names, read and written."""

from fractions import Fraction

import pytest

from tests.webhook.policy.rig import table
from webhook.policy.model import gputype, quantity
from webhook.policy.model.quantity import BadValue

QUANTITIES = {
    "1.": 1,
    "+.5": Fraction(1, 2),
    "1500m": Fraction(3, 2),
    "1u": Fraction(1, 10**6),
    "1n": Fraction(1, 10**9),
    "8k": 8000,
    "1E": 10**18,
    "1E3": 1000,
    "1e-3": Fraction(1, 1000),
    "1.5Gi": 1536 * 2**20,
    "1Ei": 2**60,
    "007": 7,
    " 2\n": 2,
}
NO_QUANTITIES = (
    "",
    ".",
    "1K",
    "1ki",
    "1GB",
    "1 Gi",
    "1e",
    "1e1.5",
    "1e3k",
    "--1",
    "\uff11",
    "9" * 999,
)
CANONICAL = {2**32: "4Gi", 1536 * 2**20: "1536Mi", 1000 * 2**20: "1000Mi", 2**40: "1Ti"}
NAMES = {
    "H100": "nvidia_gpu/nvidia-h100",
    "nvidia-h100": "nvidia_gpu/nvidia-h100",
    "NVIDIA_GPU/NVIDIA-H100": "nvidia_gpu/nvidia-h100",
    "Tesla T4": "nvidia_gpu/nvidia-t4",
    "V100": "nvidia_gpu/nvidia-v100",
    "A100-80GB": "nvidia_gpu/nvidia-a100-80gb",
    "A100/1g.5gb": "nvidia_gpu/nvidia-a100/1g.5gb",
}


@table(("text", "value"), {repr(text): (text, value) for text, value in QUANTITIES.items()})
def test_a_quantity_is_exact(text, value):
    assert quantity.parse(text) == value


@table("text", {repr(text[:8]): text for text in NO_QUANTITIES})
def test_what_kubernetes_refuses_is_no_quantity(text):
    with pytest.raises(BadValue):
        quantity.parse(text)


@table(("amount", "text"), {text: (amount, text) for amount, text in CANONICAL.items()})
def test_bytes_are_written_in_canonical_form(amount, text):
    assert quantity.binary(amount) == text


@table(("name", "canonical"), {name: (name, canonical) for name, canonical in NAMES.items()})
def test_a_type_has_one_canonical_name(name, canonical):
    assert str(gputype.parse(name)) == canonical
    assert gputype.parse(canonical) == gputype.parse(name)
