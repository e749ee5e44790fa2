"""Kubernetes quantities, read and written exactly."""

import math
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fractions import Fraction as Fraction
else:
    # The same class, compiled. A review needs it to stay within half of what OPA takes.
    # Never give it text of one character: version 1.24 then overwrites Python's shared b"\0".
    from quicktions import Fraction

Number = int | Fraction

MIB = 2**20
MAX_LENGTH = 64
MAX_EXPONENT = 64

_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": MIB, "Ki": 2**10}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_GRAMMAR = re.compile(
    r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE]?))"
)


class BadValue(ValueError):
    """A value that a user wrote is wrong. The message says how, and continues a sentence."""


def exact(value: Number) -> Number:
    """Whole numbers become `int`, whose arithmetic is far quicker than `Fraction`'s."""
    return value.numerator if value.denominator == 1 else value


def ratio(part: Number, total: Number) -> Number:
    return part if total == 1 else exact(Fraction(part, total))


def parse(text: str, example: str = "2, 0.5 or 8Gi") -> Number:
    """Raises BadValue, with the right spelling if it can be guessed and else with the example."""
    if len(text) > 4 * MAX_LENGTH or len(text := text.strip(" \t\r\n")) > MAX_LENGTH:
        raise BadValue(f"is longer than {MAX_LENGTH} characters")
    match = _GRAMMAR.fullmatch(text)
    if not match:
        better = _respell(text)
        raise BadValue(
            f"is not a number: write {better}"
            if better
            else f"is not a number in Kubernetes' form, such as {example}"
        )
    digits, exponent, unit = match.groups()
    number = int(digits) if digits.isdigit() else Fraction(digits)
    if unit in _BINARY:
        return exact(number * _BINARY[unit])
    power = int(exponent) if exponent else _DECIMAL[unit]
    if abs(power) > MAX_EXPONENT:
        raise BadValue(f"has an exponent beyond {MAX_EXPONENT}")
    return exact(number * 10**power if power >= 0 else Fraction(number, 10**-power))


def _respell(text: str) -> str | None:
    """What the writer of a malformed quantity most likely meant."""
    text = re.sub(r"[\s_]", "", text)
    text = re.sub(r"(?<=[1-9]),(?=[0-9]{3}(?![0-9]))", "", text).replace(",", ".")
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)%", text):
        return decimal(Fraction(f"{match[1]}e-2"))
    if match := re.fullmatch(r"([0-9]+)/([1-9][0-9]*)", text):
        return decimal(Fraction(int(match[1]) * 1000 // int(match[2]), 1000))
    if match := re.fullmatch(r"([0-9.]+)([kmgt])i?b?", text, re.IGNORECASE | re.ASCII):
        text = f"{match[1]}{match[2].upper()}i"
    return text if _GRAMMAR.fullmatch(text) else None


def unit_of(text: str) -> str:
    """The suffix of a valid quantity; empty for a bare number or an exponent."""
    match = _GRAMMAR.fullmatch(text.strip())
    return (match[3] or "") if match else ""


def milli(text: str) -> int:
    """Thousandths, rounded up: the precision at which the API server keeps resources."""
    return math.ceil(parse(text) * 1000)


def whole(text: str, least: int = 0) -> int:
    value = parse(text, "4; it must be a whole number")
    if not isinstance(value, int) or value < least:
        raise BadValue(f"must be a whole number, {least} or more")
    return value


def label_number(text: str | None) -> int | None:
    """A label's value as a whole number, or None if it is not one."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None


def decimal(value: Number, places: int = 9) -> str:
    """Plain decimal notation, rounded up at the last place."""
    units, rest = divmod(math.ceil(value * 10**places), 10**places)
    return f"{units}.{rest:0{places}}".rstrip("0").rstrip(".")


def binary(amount: int) -> str:
    """A count of bytes with the largest exact binary suffix: 4096Mi is 4Gi."""
    for suffix, size in _BINARY.items():
        if amount and amount % size == 0:
            return f"{amount // size}{suffix}"
    return str(amount)


def show_mib(mib: Number) -> str:
    return binary(math.ceil(mib) * MIB)


def show_resource(name: str, thousandths: Number) -> str:
    """An amount of a resource as people write it."""
    amount = Fraction(thousandths, 1000)
    if name in ("memory", "ephemeral-storage") or name.startswith("hugepages-"):
        return binary(math.ceil(amount))
    return decimal(amount, 3)
