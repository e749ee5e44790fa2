"""What YAML or JSON picks up when it is copied from a web page, a chat or a document.

A parser blames the wrong thing for these, and an editor does not show most of them.
"""

import re
import unicodedata

# Spaces that are ordinary letters to YAML and JSON.
_ODD = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000]"
# One in the indentation, after punctuation, or at the end. Between words it may be meant.
_MISPLACED = rf"(?:^|[-:,\[{{])[ \t]*({_ODD})|({_ODD})(?::|[ \t\r]*$)"
_FENCE = re.compile(r" {0,3}(```|~~~)")


def has_stray_space(word: str) -> bool:
    """Whether a key or a name has swallowed such a space, which was meant to set it apart."""
    return not word.isascii() and re.search(_MISPLACED, word) is not None


def with_hint(message: str, hint: str | None) -> str:
    """An error's message, and then the hint for its file if there is one."""
    if hint is None:
        return message
    return f"{message} {hint}" if message.endswith((".", "?")) else f"{message}. {hint}"


def hint(text: str) -> str | None:
    """A sentence for any error about this text, if it shows signs of having been pasted."""
    if text.isascii() and "```" not in text and "~~~" not in text:
        return None
    for number, line in enumerate(text.split("\n"), 1):
        if fence := _FENCE.match(line):
            return f"Line {number} is a Markdown fence ({fence[1]}): remove the fences."
        if line.isascii() or line.lstrip(" ").startswith("#"):
            continue
        if found := re.search(_MISPLACED, line):
            space = found[1] or found[2]
            name = f"{unicodedata.name(space).lower()} (U+{ord(space):04X})"
            return f"Line {number} has a {name}: replace each with a plain space."
    return None
