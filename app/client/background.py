"""Handing a run to the shared workers, or else to a `replan resume` that outlives this process."""

import asyncio
import subprocess
import threading
import time

from replan.activities.processes.commands import tail
from replan.activities.processes.forks import python
from replan.planner.errors import EngineError
from replan.views.status import RunView

_UNTROUBLED = (None, 0, 1, 3)
"""It still runs, or it exited because the run is verified, aborted or waiting."""


def drive_in_background(view: RunView, wait: bool) -> None:
    """Returns once a worker has the run, so that a failure to start is reported here."""
    if view.context.on_workers:
        from replan.client.drive import drive

        asyncio.run(drive(view, answer_only=True))
        return
    folder = view.ledger.home.run(view.run.key)
    log = folder.path / "driver.log"
    with log.open("ab") as file:
        command = python("replan.cli.main", "resume", view.run.id, *["--wait"] * wait)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True)
    while not (view.started and view.is_driven()) and process.poll() is None:
        time.sleep(0.02)
        view.catch_up()
    if process.returncode not in _UNTROUBLED:
        raise EngineError(tail(log).removeprefix("error: "))
    threading.Thread(target=process.wait, daemon=True).start()  # A caller that lives on must not collect zombies.
