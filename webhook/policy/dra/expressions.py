"""What the text of a selector tells before it is evaluated.

Caps rely on a selector's "no", and reviews wait while one is evaluated. So we evaluate only those
that mean the same to our library as to Kubernetes, and that are sure to be quick.
"""

import re
from collections import Counter
from collections.abc import Iterable

from webhook.policy.dra import cel
from webhook.policy.model.cache import cached
from webhook.policy.model.value import Value

# Costs are in characters handled, for one kind of device. This is some milliseconds' worth, and
# the most for a selector, and for all selectors of a claim together.
MAX_COST = 5_000_000
# To compile a selector or a pattern: this much to begin with, and this much for each character.
_COMPILE_COST, _CHARACTER_COST = 30_000, 1_000
# Repeats such as `{100}` and classes such as `\pL` are slow to compile. Escapes could spell them.
_SLOW_PATTERN = re.compile(r"\{|\\[pPxXuU0-7]")
# Stands for the selectors of a claim that are past MAX_COST. Like them, it is not evaluated.
TOO_MANY = "tooManySelectors()"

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
# A string that is never closed runs to the end, or else the search would take quadratic time.
_RAW_STRINGS = (rf"\b[rR]{q}(.*?)(?:{q}|\Z)" for q in _QUOTES)
_STRINGS = (rf"{q}((?:\\.|\\\Z|[^\\])*?)(?:{q}|\Z)" for q in _QUOTES)
_STRING_OR_COMMENT = re.compile("|".join([*_RAW_STRINGS, *_STRINGS, r"//[^\n]*"]), re.DOTALL)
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
    # 0 for one that we do not evaluate.
    cost: int = 0

    @property
    def supported(self) -> bool:
        return self.cost > 0


@cached
def scan(text: str) -> Expression:
    if _compile_cost(text) > MAX_COST:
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
    patterns = [strings[int(n)] for n in re.findall(r"\.matches\(\$(\d+)\)", code)]
    quick = len(patterns) == calls["matches"] and not any(map(_SLOW_PATTERN.search, patterns))
    cost = _compile_cost(text) + _run_cost(text, code, strings, patterns, calls)
    return Expression(
        frozenset((*re.findall(r"\w+", code), *strings)),
        tuple(strings),
        frozenset(domains),
        frozenset(name or strings[int(position)] for name, position in compared),
        bool(re.search(r"[<>]=?(?:quantity|semver)\(\$\d+\)(?!\.)", code)),
        cost if reads_by_name and calls.keys() <= _CALLS and quick and cost <= MAX_COST else 0,
    )


class Budget:
    """What one claim's selectors may still cost. A claim can have thousands."""

    def __init__(self) -> None:
        self._left = MAX_COST

    def take(self, texts: Iterable[str]) -> tuple[str, ...]:
        taken: list[str] = []
        for text in texts:
            if self._left > 0:
                self._left -= scan(text).cost or _compile_cost(text)
            if self._left <= 0:
                return (*taken, TOO_MANY)
            taken.append(text)
        return tuple(taken)


def _compile_cost(text: str) -> int:
    return _COMPILE_COST + _CHARACTER_COST * len(text)


def _run_cost(
    text: str, code: str, strings: list[str], patterns: list[str], calls: Counter[str]
) -> int:
    """An upper bound. With variables, a `+` can double a string and a `replace` square it."""
    loops = sum(calls[name] for name in _LOOPS)
    has_variables = bool(loops or calls["bind"])
    size = max(len(text), 128) << (code.count("+") if has_variables else 0)
    longest = max((64, *map(len, strings)))
    for _ in range(sum(calls[name] for name in _GROWING)):
        size = min(size * (size if has_variables else longest), MAX_COST + 1)
    matching = sum(_compile_cost(each) + size * len(each) for each in patterns)
    # A loop goes through a list that is written out, a string's parts, or a device's 32 keys.
    steps = size if calls["split"] else code.count(",") + 32
    return int(steps ** min(loops, 8) * (size + matching))
