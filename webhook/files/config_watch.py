"""Reloads the configuration file when it changes, and keeps the last good one."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable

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
    applied: Config | None = None
    accepted_text: str | None = None
    reported: str | None = None
    async for text, unreadable, repeats in _steady_readings(path):
        problem = unreadable
        if not problem and (text != accepted_text or reported):
            try:
                config = parse_config(text, path)
                if config is None and repeats < EMPTY_POLLS:
                    continue
                if (config := config or Config()) != applied:
                    apply(config)
                    log.info("following %s" if applied is None else "reloaded %s", path)
                applied, accepted_text = config, text
            except Exception as error:
                # Tried again at each poll: `apply` may lack a file that is yet to be mounted.
                problem = str(error) if isinstance(error, InputError) else f"{path}: {error!r}"
        if problem != reported:
            if problem:
                log.error("keeping the last good configuration: %s", problem)
            report(reported := problem)


async def _steady_readings(path: str) -> AsyncIterator[tuple[str, str | None, int]]:
    """Poll the file, and yield each reading that repeats the last, with how often it has."""
    last, repeats = None, 0
    while True:
        # By name each time, which follows a ConfigMap's swap of symbolic links.
        reading = await asyncio.to_thread(_read, path)
        last, repeats = reading, repeats + 1 if reading == last else 0
        if repeats:
            yield *reading, repeats
        await asyncio.sleep(POLL_SECONDS)


def _read(path: str) -> tuple[str, str | None]:
    """The text, or why there is none."""
    try:
        return syntax.read_text(path), None
    except InputError as error:
        return "", str(error)
