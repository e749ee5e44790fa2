"""Google's CEL library, with the functions that Kubernetes adds for quantities and versions.

The library carries no type of ours, so such a value travels as bytes that begin with its type.
Equal values have equal bytes, and so `==` works on them.
"""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from webhook.policy.model import quantity
from webhook.policy.model.cache import cached
from webhook.policy.model.quantity import Fraction, Number

_NUMBER, _LABELS = "(0|[1-9][0-9]*)", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?")


class Unsupported(Exception):
    """Kubernetes may be able to evaluate the expression, but this library is not."""


class Failed(Exception):
    """Kubernetes would fail on the expression too."""


def of_quantity(amount: Number) -> bytes:
    return f"quantity {amount}".encode()


def of_version(text: str, normalise: bool = False) -> bytes:
    """`normalise` is the second argument of `semver`, which lets `v1.02` stand for `1.2.0`."""
    if normalise and (loose := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})(.*)", text)):
        numbers = [*map(int, loose[1].split(".")), 0, 0][:3]
        text = ".".join(map(str, numbers)) + loose[2]
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is no version: it needs three numbers, as in 10.0.0")
    return f"version {text.partition('+')[0]}".encode()


def _parsed_quantity(text: str) -> bytes:
    with suppress(ValueError):
        if text == text.strip():
            return of_quantity(quantity.parse(text))
    raise ValueError(f"{text!r} is no quantity, such as 40Gi")


def _content(value: bytes, wanted: str) -> str:
    kind, _, text = value.decode().partition(" ")
    if kind != wanted:
        raise ValueError(f"no such overload: a {kind} is used as a {wanted}")
    return text


def _amount(value: bytes | int) -> Number:
    if isinstance(value, int):
        return value
    return Fraction(*map(int, _content(value, "quantity").split("/")))


def _precedence(value: bytes) -> tuple[Any, ...]:
    """Major, minor and patch; and then a pre-release comes before its release."""
    release, _, pre = _content(value, "version").partition("-")
    labels = [(0, int(each)) if each.isdigit() else (1, each) for each in pre.split(".")]
    return *map(int, release.split(".")), not pre, labels


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _precedence if left.startswith(b"version") else _amount
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _as_integer(value: bytes) -> int:
    if (amount := _amount(value)).denominator != 1 or abs(int(amount)) >= 2**63:
        raise ValueError("cannot convert value to integer")
    return int(amount)


def _arithmetic(apply: Callable[[Number, Number], Number], left: bytes, right: Any) -> bytes:
    return of_quantity(apply(_amount(left), _amount(right)))


def _succeeds(function: Callable[..., object], *arguments: object) -> bool:
    with suppress(ValueError):
        function(*arguments)
        return True
    return False


# Name -> its result's type, its overloads by their parameters' types, and what it does.
_FUNCTIONS: dict[str, tuple[str, list[str], Callable[..., object]]] = {
    "quantity": ("bytes", ["string"], _parsed_quantity),
    "isQuantity": ("bool", ["string"], partial(_succeeds, _parsed_quantity)),
    "semver": ("bytes", ["string", "string bool"], of_version),
    "isSemver": ("bool", ["string", "string bool"], partial(_succeeds, of_version)),
    "compareTo": ("int", ["bytes bytes"], _compare),
    "isGreaterThan": ("bool", ["bytes bytes"], lambda a, b: _compare(a, b) > 0),
    "isLessThan": ("bool", ["bytes bytes"], lambda a, b: _compare(a, b) < 0),
    "add": ("bytes", ["bytes bytes", "bytes int"], partial(_arithmetic, operator.add)),
    "sub": ("bytes", ["bytes bytes", "bytes int"], partial(_arithmetic, operator.sub)),
    "sign": ("int", ["bytes"], lambda value: _compare(value, of_quantity(0))),
    "asInteger": ("int", ["bytes"], _as_integer),
    "isInteger": ("bool", ["bytes"], partial(_succeeds, _as_integer)),
    "asApproximateFloat": ("double", ["bytes"], lambda value: float(_amount(value))),
    "major": ("int", ["bytes"], lambda value: _precedence(value)[0]),
    "minor": ("int", ["bytes"], lambda value: _precedence(value)[1]),
    "patch": ("int", ["bytes"], lambda value: _precedence(value)[2]),
}
FUNCTIONS = frozenset(_FUNCTIONS)


@cache
def _environment() -> Any:
    # Imported here: it takes 15 MiB, which a cluster without DRA must not pay.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    def overload(name: str, result: str, parameters: str, call: Callable[..., object]) -> Any:
        returned, *taken = (
            getattr(cel.Type, each.upper()) for each in (result, *parameters.split())
        )
        is_method = parameters.startswith("bytes")
        return cel.Overload(f"{name} {parameters}", returned, taken, is_method, call)

    functions = [
        cel.FunctionDecl(name, [overload(name, result, each, call) for each in overloads])
        for name, (result, overloads, call) in _FUNCTIONS.items()
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            cel.CelExtension("kubernetes", functions),
        ],
    )


def evaluate(expression: str, device: Mapping[str, object]) -> bool:
    """Raises Failed or Unsupported."""
    try:
        result = _compiled(expression).eval(data={"device": device})
    except (RuntimeError, UnicodeError) as error:
        if found := re.search(r"Syntax error: .*", str(error)):
            raise Failed(found[0]) from None
        raise Unsupported from None
    if result.type().name() == "ERROR":
        raise Failed(_in_kubernetes_words(result.value()))
    if result.type().name() != "BOOL":
        raise Failed("its result is not true or false")
    return bool(result.value())


@cached
def _compiled(expression: str) -> Any:
    return _environment().compile(expression)


def _in_kubernetes_words(error: str) -> str:
    text = re.sub(r"^[A-Z_]+: ", "", error).replace("Key not found in map :", "no such key:")
    text = re.sub(r"No matching overloads found :", "no such overload:", text)
    return re.sub(r"\bbytes\b", "quantity or version", text)
