"""Attending a run from the command line: signals, the background, the closing words and the exit code."""

import asyncio
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from replan.activities.ledger import tables
from replan.activities.ledger.store import Ledger
from replan.cli import output
from replan.cli.progress import progress
from replan.client.background import drive_in_background
from replan.planner.errors import EngineError, RunLost
from replan.planner.run.messages import Answer
from replan.views.status import RunView

T = TypeVar("T")

VERIFIED, ABORTED, WAITING, INTERRUPTED = 0, 1, 3, 130


def attend(
    ledger: Ledger,
    run: tables.Run,
    answer: Answer | None = None,
    *,
    wait: bool | float = False,
    detach: bool = False,
    quiet: bool = False,
    json: bool = False,
) -> int:
    """Drive a run, report where it stands, and give the exit code."""
    view, interrupted = RunView(ledger, run), False
    view.catch_up()
    if answer or not (detach or view.ended):
        try:
            from replan.client.drive import drive

            with progress(view, quiet) as show:
                work = drive(view, answer=answer, wait=wait, answer_only=detach, on_change=show)
                asyncio.run(until_signalled(work, f"Go on with: replan resume {run.id}"))
        except (KeyboardInterrupt, asyncio.CancelledError):
            interrupted = True
        except RunLost:
            raise
        except EngineError as error:
            raise EngineError(f"{error}\nNothing is lost. Go on with: replan resume {run.id}") from error
    if detach and not interrupted and not view.ended:
        drive_in_background(ledger, run, *["--wait"] * bool(wait))
    status = view.full(outputs=json)
    with suppress(BrokenPipeError):  # The exit code is about the run, whoever stopped reading.
        output.print_ending(status)
        if json:
            output.print_json(status)
        elif detach:
            print(run.id)
        sys.stdout.flush()
    output.drop_unread()
    if view.ended:
        return VERIFIED if status.status == "verified" else ABORTED
    return INTERRUPTED if interrupted else 0 if detach else WAITING


async def until_signalled(work: Coroutine[Any, Any, T], way_on: str) -> T:
    """The first signal stops the work in good order. A second ends the process at once, as a crash would."""
    task, loop = asyncio.create_task(work), asyncio.get_running_loop()

    def stop() -> None:
        if not task.cancelling():
            task.cancel()
            return
        os.write(2, f"\n{way_on}\n".encode())
        os._exit(INTERRUPTED)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            loop.add_signal_handler(number, stop)
    return await task
