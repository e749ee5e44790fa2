"""The entry point. A command's module is imported only when it runs, so each starts quickly."""

from contextlib import suppress
from importlib import import_module

import click

from gpugate.terminal import plain
from webhook.errors import InputError

COMMANDS = {
    "check": "Decide pods and workloads from files, and create nothing.",
    "demo": "Run a local control plane with simulated GPU nodes.",
    "doctor": "Look for faults in the installation.",
    "labeler": "Publish this node's GPU labels.",
    "nodes": "Show each kind of GPU node.",
    "queues": "Show the queue tree and the use of each cap.",
    "simulate": "Replay a trace of pods on a cluster, in simulated time.",
    "ungate": "Lift gpugate's scheduling gates.",
    "usage": "Report GPU-hours and waits from Prometheus.",
    "webhook": "Serve admission reviews.",
    "why": "Explain why a pod waits or is pending.",
}


class Failure(click.ClickException):
    exit_code = 2


class LazyGroup(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Bad input ends any command with its cause and status 2, and never with a traceback."""
        try:
            with suppress(MemoryError):
                super().invoke(ctx)
                return
        except InputError as error:
            raise Failure("\n".join(map(plain, str(error).split("\n")))) from None
        # Out here, the traceback has let go of the data, so there is memory to report with.
        raise Failure("out of memory. Give it more, or a smaller input.")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"gpugate.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpugate")
def main() -> None:
    """GPU admission control for Kubernetes."""
