"""Keeping a SQLite file to one machine at a time.

Its write-ahead log is indexed in shared memory. Two machines that open it over a network file system each have an
index of their own, and corrupt the file.
"""

from pathlib import Path
from typing import BinaryIO

from replan.activities.home import boot_id, lock, try_lock
from replan.planner.errors import BadInput


def claim(database: Path) -> BinaryIO:
    """No other machine opens the database while the returned file is open."""
    folder, machine = database.with_name(f"{database.name}-machines"), boot_id() or "other"
    try:
        folder.mkdir(exist_ok=True)
        with lock(folder / "turn"):
            for other in (each for each in folder.glob("*.lock") if each.stem != machine):
                if not (free := try_lock(other)):
                    raise BadInput(
                        f"another machine has {database} open, and SQLite cannot be shared over a network; "
                        "give each machine a REPLAN_HOME on its own disk, or set REPLAN_DATABASE_URL to PostgreSQL"
                    )
                with free:
                    other.unlink()
            return lock(folder / f"{machine}.lock", shared=True)
    except OSError as error:
        raise BadInput(f"cannot use {database} as the ledger: {error.strerror}") from None
