"""The `replan` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from replan.cli import console, doctor, driving, keeping, mcp, operating, planning, quests, reading, selecting
from replan.client.memory import THRESHOLDS
from replan.planner.errors import BadInput, EngineError

BAD_INPUT, ENGINE_FAILED = 2, 70

app = typer.Typer(
    help="Run a long task as a typed plan that survives crashes, mends itself, and hands over with evidence.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(driving.run, driving.resume, driving.resolve, driving.cancel, planning.plan, planning.check, planning.schema),
    *(reading.runs, reading.status, reading.history, reading.logs, reading.inbox, planning.graph),
    *(keeping.dossier, keeping.export, keeping.fork, keeping.gc),
    *selecting.COMMANDS,
    *operating.COMMANDS,
    console.console,
    mcp.mcp,
    doctor.doctor,
)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(quests.quest, name="quest")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"replan {version('replan')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(*THRESHOLDS)  # Start-up, too, makes many objects and no garbage.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="replan")
    except (BadInput, EngineError) as error:
        from replan.cli.output import print_error

        print_error(error, as_json="--json" in sys.argv)
        sys.exit(BAD_INPUT if isinstance(error, BadInput) else ENGINE_FAILED)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        os._exit(ENGINE_FAILED)  # Flushing stdout may be what failed.
