"""Reloads the configuration file when it changes, and keeps the last good one."""

import asyncio
import logging
import os
from collections.abc import Callable

from webhook.errors import InputError
from webhook.files import syntax
from webhook.files.config_file import parse_config
from webhook.policy.model.config import Config

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# An empty file means the defaults, but `generate > file` leaves one for as long as it runs.
EMPTY_POLLS = 10


async def follow_config(
    path: str, apply: Callable[[Config], None], report: Callable[[str | None], None]
) -> None:
    """Until cancelled, apply each configuration that two polls in a row agree on.

    The first one is applied too, since the file may have changed after the caller loaded it.
    """
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        await asyncio.Event().wait()  # a pipe can be read only once
    seen: tuple[str, str | None] | None = None
    applied: Config | None = None
    reported: str | None = None
    settled = False
    polls = 0
    while True:
        # By name each time, which follows a ConfigMap's swap of symbolic links.
        now = await asyncio.to_thread(_read, path)
        if now != seen:
            seen, polls, settled = now, 0, False
        elif not settled:
            polls += 1
            text, problem = now
            try:
                config = None if problem else parse_config(text, path)
                if config is None and not problem and polls >= EMPTY_POLLS:
                    config = Config()
                if config is not None and config != applied:
                    apply(config)
                    log.info("following %s" if applied is None else "reloaded %s", path)
                    applied = config
                settled = config is not None
            except Exception as error:
                # Tried again at each poll: `apply` may lack a file that is yet to be mounted.
                problem = str(error) if isinstance(error, InputError) else f"{path}: {error!r}"
            if problem != reported and (problem or settled):
                if problem:
                    log.error("keeping the last good configuration: %s", problem)
                report(reported := problem)
        await asyncio.sleep(POLL_SECONDS)


def _read(path: str) -> tuple[str, str | None]:
    try:
        return syntax.read_text(path), None
    except InputError as error:
        return "", str(error)
