"""The values in a CSV trace. Each reader raises BadValue, and guesses nothing."""

import re
from datetime import UTC, datetime

from webhook.policy.model import quantity
from webhook.policy.model.quantity import MIB, BadValue, Number
from webhook.simulation.traces.trace import MAX_DURATION

SECONDS = "a number of seconds"
# As Unix time, the year 2286.
MAX_SUBMIT = 10**10

_DECIMAL_COMMA = re.compile(r"[0-9]*,[0-9]+([eE][+-]?[0-9]+|[A-Za-z]*)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([.,'\u2019\s])[0-9]{3})+([.,][0-9]+)?[A-Za-z]*")
_NUMBER = re.compile(r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?")
_DATE_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:")


def with_point(text: str, delimiter: str) -> str:
    """Turn a decimal comma into a point. Refuse digits that may be grouped in thousands.

    Where commas part the cells, `1.234` is no such case: those locales write a decimal point.
    """
    grouped = _GROUPED.fullmatch(text)
    if grouped and not (delimiter == "," and grouped[1] == "." and text.count(".") == 1):
        raise BadValue(
            "may have a thousands separator. Save numbers without those, and with other than "
            "three decimals"
        )
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _number(text: str, what: str) -> Number:
    if not _NUMBER.fullmatch(text):
        raise BadValue(f"is not {what}")
    if (value := quantity.parse(text, "60 or 0.5")) < 0:
        raise BadValue("is negative")
    return value


def moment(text: str) -> tuple[float, str]:
    """Seconds, and in words how they were written. A time without a zone is taken as UTC."""
    if not _DATE_AND_TIME.match(text):
        seconds = _number(text, f"{SECONDS}, or a time such as 2026-03-02T09:14:07Z")
        if seconds > MAX_SUBMIT:
            raise BadValue(f"is more than {MAX_SUBMIT:,} seconds. Is it in milliseconds?")
        return float(seconds), SECONDS
    try:
        found = datetime.fromisoformat(text.upper())
    except ValueError:
        raise BadValue("is not a time such as 2026-03-02T09:14:07Z") from None
    if found.tzinfo:
        return found.timestamp(), "a time with a zone"
    return found.replace(tzinfo=UTC).timestamp(), "a time without a zone"


def duration(text: str) -> float:
    if (seconds := _number(text, f"{SECONDS}, such as 3600")) > MAX_DURATION:
        raise BadValue(f"is more than {MAX_DURATION:,} seconds")
    return float(seconds)


def namespace(text: str) -> str:
    """No namespace has a capital letter, but a spreadsheet adds one as it is typed."""
    return text.lower() if re.fullmatch(r"[A-Za-z0-9-]+", text) else text


def gpus(text: str) -> str:
    """Digits for a count, and a decimal for a fraction."""
    value = _number(text, "a count such as 2, or a fraction such as 0.5")
    if value > 1 and not isinstance(value, int):
        raise BadValue("is neither a whole number nor a fraction below 1")
    return quantity.decimal(value)


def cpu(text: str) -> str:
    if quantity.parse(text, "4 or 500m") < 0:
        raise BadValue("is negative")
    return text


def memory(text: str) -> str:
    if (size := quantity.parse(text, "16Gi")) and size < MIB:
        raise BadValue("is less than 1Mi, since a bare number counts bytes. Add a unit, as in 16Gi")
    return text
