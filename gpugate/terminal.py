"""Text for a terminal, where a name or a message from a cluster must stay text."""

import click


def plain(text: str) -> str:
    """Spell out control characters, so that nothing can move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def duration(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def warn(text: str) -> None:
    click.echo(f"warning: {plain(text)}", err=True)
