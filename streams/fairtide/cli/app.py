"""The list of commands, and what they share: environment variables, errors and exit statuses."""

import gc
import io
import sys
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from fairtide.cli.common.options import with_option_groups
from fairtide.model.errors import FairtideError, InputError

# Name: ("module:function" in `commands`, summary). A module is imported only when it runs.
COMMANDS = {
    "demo": ("demo:demo", "Schedule and replay a generated day of a shared GPU cluster."),
    "simulate": ("simulate:simulate", "Run a trace through the scheduler in simulated time."),
    "plan": ("plan:plan", "Show what one round would do with Kubernetes objects."),
    "import": ("import_policy:import_policy", "Make a policy of Kueue's or Volcano's queues."),
    "objects": ("objects:objects", "Print a policy as Kubernetes objects."),
    "run": ("run:run", "Schedule a pool on Kafka until stopped."),
    "gateway": ("gateway:gateway", "Serve teams' topics and a JSON feed until stopped."),
    "bridge": ("bridge:bridge", "Connect a Kubernetes cluster to a pool until stopped."),
    "webhook": ("webhook:webhook", "Send labelled workloads to Fairtide until stopped."),
    "submit": ("submit:submit", "Send Kubernetes objects and policy to a pool."),
    "watch": ("watch:watch", "Show committed decisions."),
    "queues": ("queues:queues", "Show what each queue is entitled to, holds and waits for."),
    "nodes": ("nodes:nodes", "Show capacity by node type and by node."),
    "rounds": ("rounds:rounds", "Show the latest rounds."),
    "usage": ("usage:usage", "Show what each queue held over time, for chargeback."),
    "explain": ("explain:explain", "Say why a pod or workload waits or was preempted."),
    "serve": ("serve:serve", "Serve the web page and its API, from a log folder or Redis."),
    "views": ("views:views", "Keep a pool's tables and Redis up to date until stopped."),
    "pause": ("control:pause", "Stop placing and preempting pods, or only preempting."),
    "resume": ("control:resume", "End a pause."),
    "replay": ("replay:replay", "Verify a log by deciding its rounds again."),
    "history": ("history:history", "Tell a pod's or workload's life, and what caused each step."),
    "state": ("state:state", "Show the queues, nodes and pods as they were."),
    "what-if": ("what_if:what_if", "Simulate a log's workload under another policy."),
    "export": ("export:export", "Copy a range of rounds into a log folder."),
    "trim": ("trim:trim", "Drop the history on Kafka that an export holds."),
    "archive": ("archive:archive", "Export what is new, verify it, and trim Kafka."),
    "restore": ("restore:restore", "Seed an empty pool from an export's last state."),
    "adopt": ("adopt:adopt", "Tell a restored pool of jobs that already run."),
}

_HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}
_USERS_MISTAKES = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def _load_command(name: str) -> Any:
    module, _, function = COMMANDS[name][0].partition(":")
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    callback = getattr(import_module(f"fairtide.cli.commands.{module}"), function)
    single.command(name)(with_option_groups(callback))
    command = typer.main.get_command(single)
    for option in command.params:
        if isinstance(option, TyperOption) and option.envvar is None:
            flag = max(option.opts, key=len)
            option.envvar = "FAIRTIDE_" + flag.lstrip("-").replace("-", "_").upper()
            option.show_envvar = False
    return command


class _LazyGroup(TyperGroup):
    """Lists commands by their summaries, and loads only the one that is asked for."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.add_command(_load_command(args[0]))
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings=_HELP_OPTIONS,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fairtide {version('fairtide')}")
        raise typer.Exit


@app.callback()
def _fairtide(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A batch scheduler for shared Kubernetes clusters.

    Any option can be set in the environment: FAIRTIDE_OUTPUT=json stands for --output json.
    """


def _fail(message: str, status: int) -> NoReturn:
    from fairtide.cli.render.output import note

    note(message)
    sys.exit(status)


def main() -> None:
    """Run the command line. Bad input exits with status 2, any other explained failure with 1."""
    # A ledger is millions of long-lived objects, which the default thresholds would keep scanning.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="fairtide")
    except FairtideError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}", 2 if isinstance(error, _USERS_MISTAKES) else 1)
