"""What the text of a selector tells before it is evaluated.

Caps rely on a selector's "no", and reviews wait while one is evaluated. So we evaluate only those
that mean the same to our library as to Kubernetes, and that are sure to be quick.
"""

import re
from collections import Counter

from webhook.policy.dra import cel
from webhook.policy.model.cache import cached
from webhook.policy.model.value import Value

# As for the API server.
MAX_LENGTH = 10 * 1024
# In characters handled, for one kind of device.
MAX_COST = 5_000_000
# Compiling a pattern costs far more than its length, above all with `{100}` or `\pL` in it.
_PATTERN_COST, _HARD_PATTERN_COST = 20_000, 1_000_000

_LOOPS = frozenset({"all", "exists", "exists_one"})
_GROWING = frozenset({"format", "join", "replace"})
# Not `map` and `filter`, whose order differs, nor `type`, which would show a quantity as bytes.
_CALLS = (cel.FUNCTIONS | _LOOPS | _GROWING).union(
    ("bind", "double", "dyn", "has", "in", "int", "size", "string", "uint"),
    ("hasValue", "none", "of", "or", "orValue", "value"),
    ("charAt", "contains", "endsWith", "indexOf", "lastIndexOf", "lowerAscii", "matches"),
    ("quote", "reverse", "split", "startsWith", "substring", "trim", "upperAscii"),
)
_QUOTES = ('"{3}', "'{3}", '"', "'")
_STRING_OR_COMMENT = re.compile(
    "|".join(
        [*(rf"\b[rR]{q}(.*?){q}" for q in _QUOTES), *(rf"{q}((?:\\.|[^\\])*?){q}" for q in _QUOTES)]
    )
    + r"|//[^\n]*",
    re.DOTALL,
)
# In the code, a string stands as `$` and its position among the strings.
_KEY = r"\[\??\$(\d+)\]"
_INDEX = r"(?<!\bin)(?<=[\w)\]])\["


class Expression(Value, frozen=True):
    # Every identifier and string in it, and the strings alone.
    words: frozenset[str] = frozenset()
    strings: tuple[str, ...] = ()
    # The domains of attributes and capacities that it reads.
    domains: frozenset[str] = frozenset()
    # The keys whose value it holds against a string or a number with `==`.
    compared: frozenset[str] = frozenset()
    # It has `>` or the like before a quantity or a version.
    orders_by_operator: bool = False
    supported: bool = False


@cached
def scan(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        return Expression()
    strings: list[str] = []

    def put_aside(match: re.Match[str]) -> str:
        if not match.lastindex:
            return " "
        strings.append(match[match.lastindex])
        return f"${len(strings) - 1}"

    spaced = _STRING_OR_COMMENT.sub(put_aside, text.replace("$", "\0"))
    code = re.sub(r" (?![\w$])|(?<!\w) ", "", " ".join(spaced.split()))
    calls = Counter(re.findall(r"\b([A-Za-z_]\w*)\(", code))
    keys = [strings[int(position)] for position in re.findall(_INDEX[:-2] + _KEY, code)]
    domains = [strings[int(n)] for n in re.findall(rf"\.(?:attributes|capacity){_KEY}", code)]
    compared = re.findall(rf"(?:\.(\w+)|{_KEY})==(?:\$\d+|[0-9.]+)(?![\w.])", code)
    # We must be able to tell from the text which attributes it reads.
    reads_by_name = (
        not re.search(rf"[{{`]|\b[bB]\$|{_INDEX}(?!\??\$?\d+\])", code)
        and not any("\\" in key for key in keys)
        and len(domains) == len(re.findall(r"\b(?:attributes|capacity)\b", code))
        and not re.search(r"\bdevice\b(?!\.)", code)
    )
    return Expression(
        frozenset((*re.findall(r"\w+", code), *strings)),
        tuple(strings),
        frozenset(domains),
        frozenset(name or strings[int(position)] for name, position in compared),
        bool(re.search(r"[<>]=?(?:quantity|semver)\(\$\d+\)(?!\.)", code)),
        reads_by_name and calls.keys() <= _CALLS and _cost(text, code, strings, calls) <= MAX_COST,
    )


def _cost(text: str, code: str, strings: list[str], calls: Counter[str]) -> int:
    """An upper bound. With variables, a `+` can double a string and a `replace` square it."""
    loops = sum(calls[name] for name in _LOOPS)
    has_variables = bool(loops or calls["bind"])
    size = max(len(text), 128) << (code.count("+") if has_variables else 0)
    longest = max((64, *map(len, strings)))
    for _ in range(sum(calls[name] for name in _GROWING)):
        size = min(size * (size if has_variables else longest), MAX_COST + 1)
    hard = any("{" in each or "\\p" in each.lower() or "\\x" in each for each in strings)
    patterns = calls["matches"] * (_HARD_PATTERN_COST if hard else _PATTERN_COST)
    # A loop goes through a list that is written out, a string's parts, or a device's 32 keys.
    steps = size if calls["split"] else code.count(",") + 32
    return int(steps ** min(loops, 8) * (size + patterns))
