"""Handing a run to the shared workers, or else to a `replan resume` that outlives this process."""

import asyncio
import subprocess
import threading
import time

from replan.activities.home import is_held, try_lock
from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.processes.commands import tail
from replan.activities.processes.forks import python
from replan.planner.errors import BadInput, EngineError

_UNTROUBLED = (None, 0, 1, 3)
"""It still runs, or it exited because the run is verified, aborted or waiting."""
_REFUSED = 2
LINGER_SECONDS = 60


def drive_in_background(ledger: Ledger, run: tables.Run, *options: str) -> None:
    """Returns once a worker has the run, so that a failure to start is reported here."""
    if Context.of(run).on_workers:
        from replan.client.drive import drive
        from replan.views.status import RunView

        asyncio.run(drive(RunView(ledger, run), answer_only=True))
        return
    if not (folder := ledger.home.run(run.key)).is_of_a_driver():
        raise BadInput(f"run {run.id} was started with another REPLAN_HOME, which holds its files")
    log = folder.path / "driver.log"
    with log.open("ab") as file:
        command, logged = python("replan.cli.main", "resume", run.id, *options), file.tell()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True)
    while not (is_held(folder.driver_lock) and ledger.standing(run.id)) and process.poll() is None:
        time.sleep(0.02)
    if process.returncode not in _UNTROUBLED and process.returncode > 0:  # One that was killed has said nothing.
        kind = BadInput if process.returncode == _REFUSED else EngineError
        raise kind(tail(log, min(1400, log.stat().st_size - logged)).removeprefix("error: "))
    threading.Thread(target=process.wait, daemon=True).start()  # A caller that lives on must not collect zombies.


async def wake(ledger: Ledger, run: tables.Run) -> bool:
    """See that something drives the run, for as long as it has news. True if that had to be started."""
    folder = ledger.home.run(run.key)
    if Context.of(run).on_workers:
        from replan.client.handover import require_workers

        require_workers(ledger, run)
        if ledger.standing(run.id):
            return False
    elif is_held(folder.driver_lock) or ledger.standing(run.id) in ("verified", "aborted"):
        return False
    if not (waking := try_lock(ledger.make_folder(run.key).path / "waking.lock")):
        return False  # Many agents may find it asleep at once.
    with waking:
        await asyncio.to_thread(drive_in_background, ledger, run, "--quiet", "--linger", str(LINGER_SECONDS))
    return True
