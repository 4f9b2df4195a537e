"""Removing runs that have ended, and giving their space back.

A run's rows go first, in one transaction, and its folder after. So a kill at any moment leaves either
the whole run or a folder that belongs to none, which the next collection removes.
"""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from replan.activities.home import RunFolder, is_held, lock, try_lock
from replan.activities.ledger.store import Ledger
from replan.activities.sandbox.files import remove, walk
from replan.planner.errors import BadInput, EngineError
from replan.planner.plan.values import Duration
from replan.views.summary import Outline

DEFAULT_AGE = "30d"
_GRACE_SECONDS = 3600
"""A run's folder is made before its row, so a folder with no row is left alone while it is younger than this."""
_BRIEF_BYTES = 256 << 20
"""Compacting a ledger that holds more would keep a running run waiting for too long."""
_SPARE_BYTES = 16 << 20
_DOOMED = ".removed"
_FOLDER = re.compile(rf"[0-9a-f]{{16}}({re.escape(_DOOMED)})?")


@dataclass(frozen=True)
class Removed:
    id: str
    status: str
    ended: float
    bytes: int
    """In its folder."""


@dataclass
class Collection:
    """What was removed or, in a dry run, would be."""

    dry_run: bool
    removed: list[Removed] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Why each of the other runs stays."""
    orphans: list[str] = field(default_factory=list)
    """Folders that belonged to no run."""
    bytes: int = 0
    """Given back, by folders and the ledger together. A dry run counts folders only."""
    notes: list[str] = field(default_factory=list)


def collect(
    ledger: Ledger, ids: Sequence[str] = (), older_than: str | float | None = None, *, dry_run: bool = False
) -> Collection:
    """Remove the named runs or, with none named, every run that ended long enough ago."""
    age = _seconds(older_than if older_than is not None else 0 if ids else DEFAULT_AGE)
    done = Collection(dry_run)
    with lock(ledger.home.folder("ledger") / "gc.lock"):
        runs = [ledger.run(id) for id in dict.fromkeys(ids)] or ledger.runs()[::-1]
        outlines = Outline.of_each(ledger, runs)
        for outline in outlines if ids else ():
            if not outline.ended:
                id, standing = outline.run.id, outline.summary().status
                raise BadInput(f"run {id} has not ended: it is {standing}; `replan cancel {id}` ends it")
        unended = {outline.run.key for outline in outlines if not outline.ended}
        for outline in outlines:
            if not outline.ended:
                done.kept[outline.run.id] = "it has not ended"
            elif time.time() - outline.changed < age:
                done.kept[outline.run.id] = "it ended too recently"
            elif unended.intersection(outline.context.succeeds):
                done.kept[outline.run.id] = "it is a fork of a run that has not ended"
            else:
                _remove_run(ledger, outline, done)
        for folder in _orphans(ledger) if not ids else ():
            done.orphans.append(folder.name)
            _remove_folder(folder, done)
        if not dry_run:
            _compact(ledger, done)
    return done


def _seconds(age: str | float) -> float:
    if re.fullmatch(r"0+(\.0*)?(ms|[smhd])?", str(age)):
        return 0
    with suppress(ValidationError):
        if not isinstance(age, str) or age[-1:].isalpha():  # A bare 30 would be seconds, where days were meant.
            seconds: float = TypeAdapter(Duration).validate_python(age)
            return seconds
    raise BadInput(f"'{age}' is not an age; write a form like 30d, 12h or 0")


@contextmanager
def _undriven(folder: RunFolder) -> Iterator[bool]:
    """Whether no process drives the run. If so, none can start to until the block ends."""
    if not folder.path.is_dir():
        yield True
        return
    with try_lock(folder.driver_lock) or nullcontext() as held:
        yield held is not None


def _remove_run(ledger: Ledger, outline: Outline, done: Collection) -> None:
    run, folder = outline.run, ledger.home.run(outline.run.key)
    with _undriven(folder) as free:
        if not free:
            done.kept[run.id] = "a process still holds it"
            return
        if not done.dry_run:
            ledger.remove_run(run)
        done.removed.append(Removed(run.id, outline.status, outline.changed, _remove_folder(folder.path, done)))


def _remove_folder(folder: Path, done: Collection) -> int:
    """Gives the bytes that it held."""
    size = 0
    for _, entry in walk(folder):
        with suppress(OSError):
            size += entry.stat(follow_symlinks=False).st_blocks * 512
    try:
        if not done.dry_run and folder.exists():
            remove(folder.rename(folder.with_suffix(_DOOMED)))  # The name tells the next collection to finish.
    except OSError as error:
        done.notes.append(f"{folder} could not be removed: {error.strerror}")
        return 0
    done.bytes += size
    return size


def _orphans(ledger: Ledger) -> Iterator[Path]:
    folders = [each for each in sorted(ledger.home.folder("runs").iterdir()) if _FOLDER.fullmatch(each.name)]
    keys = {run.key for run in ledger.runs()}
    for folder in folders:
        if folder.suffix == _DOOMED or (folder.name not in keys and _is_abandoned(ledger, folder)):
            yield folder


def _is_abandoned(ledger: Ledger, folder: Path) -> bool:
    with suppress(OSError):
        old = time.time() - folder.stat().st_mtime > _GRACE_SECONDS
        return old and ledger.made(RunFolder(folder)) and not is_held(RunFolder(folder).driver_lock)
    return False


def _compact(ledger: Ledger, done: Collection) -> None:
    used, free = ledger.space()
    if free <= (0 if done.removed else used // 10):
        return
    if used > _BRIEF_BYTES and any(is_held(ledger.home.run(run.key).driver_lock) for run in ledger.runs()):
        done.notes.append("the ledger is large and in use, so it was not compacted; new runs use its free space")
        return
    # SQLite writes a copy, and then that copy into its log. To fill the disk would stop the runs that use it.
    if shutil.disk_usage(ledger.home.path).free < 2 * used + _SPARE_BYTES:
        done.notes.append("the disk has no room to compact the ledger; new runs use its free space")
        return
    try:
        ledger.compact()
    except EngineError as error:  # The copy goes to the folder for temporary files, which may be a smaller one.
        done.notes.append(f"the ledger was not compacted, since {error}")
        return
    done.bytes += max(0, used + free - sum(ledger.space()))
