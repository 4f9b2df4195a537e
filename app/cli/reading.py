"""The commands that read runs. They need no server."""

import sys
from typing import Annotated

from typer import Argument, Option

from replan.cli.options import Json, RunId


def runs(json: Json = False) -> None:
    """List the runs, newest first."""
    from replan.api import runs as api
    from replan.cli import output

    (output.print_json if json else output.print_runs)(api.runs())


def status(
    run: RunId,
    all: Annotated[bool, Option("--all", "-a", help="List every node of a large run.")] = False,
    json: Json = False,
) -> None:
    """Show the state of a run and of its nodes."""
    from replan.activities.ledger.store import Ledger
    from replan.cli import output
    from replan.views.status import RunView

    with Ledger() as ledger:
        found = RunView(ledger, ledger.run(run)).full(outputs=json)
    if json:
        output.print_json(found)
    else:
        output.print_status(found, every_node=all)


def history(
    run: RunId,
    node: Annotated[str | None, Argument(metavar="[NODE]", help="Show one node, with its evidence.")] = None,
    json: Json = False,
) -> None:
    """Show what happened in a run, in order."""
    from replan.activities.ledger.store import Ledger
    from replan.cli import output
    from replan.views.history import in_parts

    with Ledger() as ledger:
        parts, width = in_parts(ledger, run, node)
        if json:
            output.print_history_as_json(parts)
        else:
            output.print_history(parts, width)


def logs(
    run: RunId,
    node: Annotated[str, Argument(metavar="NODE")],
    attempt: Annotated[int | None, Option(metavar="N", help="Show one attempt.")] = None,
    json: Json = False,
) -> None:
    """Print what a node's actions and checks wrote to stdout and stderr."""
    from replan.activities.ledger.store import Ledger
    from replan.cli import output
    from replan.views.logs import log_files

    with Ledger() as ledger:
        files = log_files(ledger, run, node, attempt)
    if not files and not json:
        print(f"{node} has printed nothing.", file=sys.stderr)
    (output.print_logs_as_json if json else output.print_logs)(files)


def inbox(json: Json = False) -> None:
    """List what waits for a person, with the commands that answer it."""
    from replan.api import runs as api
    from replan.cli import output

    (output.print_json if json else output.print_inbox)(api.inbox())
