"""`--html FILE`: a report as one file that needs no network.

Jinja2 and matplotlib are optional and slow to load, so they are imported only to write a page.
"""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import click

from gpugate.html.blocks import Block
from webhook.errors import InputError


def _check(_ctx: click.Context, _param: click.Parameter, path: Path | None) -> Path | None:
    """Refuse what would fail at the end, before the work begins."""
    if path is None:
        return None
    if missing := [name for name in ("jinja2", "matplotlib") if not find_spec(name)]:
        raise InputError(
            f"--html needs {' and '.join(missing)}. "
            "Install the extra, in gpugate's folder: pip install '.[html]'"
        )
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: Permission denied")
    return path


option = click.option(
    "--html",
    "html_file",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=_check,
    help="Also write the report, with plots, to this file.",
)


def write(path: Path, title: str, blocks: Iterable[Block]) -> None:
    from gpugate.html.page import render

    text = render(title, blocks)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
