"""Which known name a user's unknown one misspells."""

import re
from collections.abc import Collection
from difflib import get_close_matches

# Each is a letter or two from a word of our own names, but is no slip: it means something else.
_OTHER_MEANINGS = frozenset({"min", "max", "cpu", "cpus", "tpu", "tpus", "npu", "npus", "model"})


def words(name: str) -> list[str]:
    """The words of `max-gpus`, `max_gpus` or `maxGpus`."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:256]).lower())


def letters(name: str) -> str:
    return "".join(words(name))


def misspelt(written: str, known: Collection[str], cutoff: float) -> str | None:
    """The known name that is most like this one, if their likeness from 0 to 1 reaches `cutoff`."""
    meant = _OTHER_MEANINGS.intersection(words(written))
    possible = {letters(name): name for name in known if meant.issubset(words(name))}
    close = get_close_matches(letters(written), possible, 1, cutoff)
    return possible[close[0]] if close else None
