"""Noticing a ledger that has been restored. It lacks the receipts of what came later, so effects could repeat.

Restored alone, it is behind the workflow, which `Ledger.require` tells. Restored together with Temporal's store, it
is only known to be a copy, and a person must say whether the original went on.
"""

import json
import os
from dataclasses import asdict, replace

from sqlalchemy import text

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger


def mark_of(ledger: Ledger) -> str:
    """What no copy keeps: when a file's inode last changed, or which transaction wrote a row. A standby keeps it."""
    if not ledger.file:
        return " ".join(ledger.execute(text("SELECT CAST(tableoid AS text), CAST(xmin AS text) FROM identity"))[0])
    marker = os.open(f"{ledger.file}-mark", os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        return str(os.fstat(marker).st_ctime_ns)
    finally:
        os.close(marker)


def doubt(ledger: Ledger, id: str) -> str | None:
    """Why the run may not go on until a person vouches for it."""
    if Context.of(ledger.run(id)).ledger_mark in (None, mark_of(ledger)):
        return None
    return (
        f"run {id} had not ended when this ledger was copied or restored, and if the original went on, this copy "
        f"would repeat its effects. If it did not, use `replan resume {id} --restored`; otherwise cancel the run"
    )


def vouch(ledger: Ledger, run: tables.Run) -> None:
    run.context = json.dumps(asdict(replace(Context.of(run), ledger_mark=mark_of(ledger))))
    ledger.set_context(run.id, run.context)
