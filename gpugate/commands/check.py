"""`gpugate check`: the webhook's decisions, for files or for the pods that a cluster has."""

import os
from typing import TYPE_CHECKING

import click

from gpugate import options
from gpugate.options import Forbidden, Origin, echo_json
from gpugate.terminal import plain, warn
from webhook.cache import sources
from webhook.cache.store import Store
from webhook.errors import InputError
from webhook.files.config_file import load_config
from webhook.files.documents import read_documents
from webhook.offline import replay
from webhook.offline.apiserver import Json
from webhook.offline.checker import Result
from webhook.offline.files import check_documents

if TYPE_CHECKING:
    from webhook.kube.api import Api

_COLOURS = {"admit": "green", "wait": "yellow", "reject": "red"}


@click.command("check")
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "-n", "--namespace", help="For objects that name none; with --existing, the only one to list."
)
@click.option(
    "--existing",
    is_flag=True,
    help="Replay the cluster's present pods, and list those that would be changed or refused.",
)
@options.live_or_snapshot
def command(
    files: tuple[str, ...], namespace: str | None, existing: bool, output: str, origin: Origin
) -> None:
    """Decide the pods and workloads in each FILE (- is standard input), and create nothing.

    Exits 0 if nothing is rejected, 1 if something is, and 2 if the input cannot be read.
    """
    if existing == bool(files):
        raise click.UsageError("give either files to check, or --existing")
    if (*files, *origin.snapshots, origin.config_file).count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    nothing = "no pod to check"
    if not existing:
        results = _check(origin, files, namespace)
    elif (affected := _replay(origin, namespace)) is not None:
        results = affected
        nothing = "no pod would be changed or refused"
    else:
        where = f"namespace {namespace!r}" if namespace else "the cluster"
        warn(f"{where} has no unfinished pod")
        results = []
    if output == "json":
        echo_json([result.output() for result in results])
    else:
        _print(results, nothing)
    raise SystemExit(int(any(result.verdict == "reject" for result in results)))


def _check(origin: Origin, files: tuple[str, ...], namespace: str | None) -> list[Result]:
    found = [each for path in files for each in read_documents(path)]
    try:
        store, default, _ = _read(origin, for_replay=False)
    except Forbidden:
        from gpugate.inspection import asking, tenant

        own = namespace or tenant.namespace_in(found)
        return asking.run(origin, own, lambda asker: tenant.check(asker, found))
    return check_documents(store, found, namespace or default, warn)


def _replay(origin: Origin, namespace: str | None) -> list[Result] | None:
    """The pods that are affected. None if there is no pod."""
    try:
        store, _, pods = _read(origin, for_replay=True)
    except Forbidden:
        from gpugate.inspection import asking, tenant

        return asking.run(origin, namespace, tenant.replay)
    pods += replay.pods_of(origin.snapshot_objects)
    if not pods and not origin.live:
        raise InputError(
            "--existing has nothing to replay: the snapshot holds no Pod. "
            "Add the output of `kubectl get pods -A -o yaml`, or read a cluster with --context."
        )
    replayed = [each for each in replay.replay(store, pods) if namespace in (None, each.namespace)]
    return list(filter(replay.is_affected, replayed)) if replayed else None


def _read(origin: Origin, *, for_replay: bool) -> tuple[Store, str, list[Json]]:
    """The store and the default namespace. For a replay, live pods come in a list instead."""
    if not origin.live:
        return origin.read_files(pods=not for_replay), "default", []
    # Imported here: they load aiohttp, which checking files does not need.
    from gpugate.inspection.reading import with_role_hint
    from gpugate.installed import installed_config
    from webhook.kube.listing import list_objects

    async def read(api: "Api") -> tuple[Store, str, list[Json]]:
        config = load_config(origin.config_file)
        if origin.config_file is None:
            config = await installed_config(api, origin.own_namespace) or config
        store, denied = await origin.list_cluster(api, config, pods=not for_replay)
        for name in denied:
            warn(f"not allowed to list {name}; going without")
        pods = list_objects(api, sources.PODS.path, Json, sources.PODS.params)
        return store, api.namespace, [pod async for pod in pods] if for_replay else []

    return origin.with_api(lambda api: with_role_hint(read(api)))


def _print(results: list[Result], nothing: str) -> None:
    colour = False if os.environ.get("NO_COLOR") else None
    for result in results:
        verdict = click.style(f"{result.verdict:6}", fg=_COLOURS[result.verdict], bold=True)
        name = plain(f"{result.kind} {result.namespace}/{result.name}")
        click.echo(f"{verdict} {name}", color=colour)
        if result.message != "admitted":
            click.echo(f"       {plain(result.message.removeprefix('admitted: '))}")
        for warning in result.warnings:
            click.echo(f"       warning: {plain(warning)}")
    if not results:
        click.echo(nothing)
