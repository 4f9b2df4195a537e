"""Bringing an overlay's changes into the workspace, all or nothing, and taking them back.

Before the workspace is touched, a journal lists each path as it was and as it will be, beside a backup of the old
content. After a crash the workspace may be part way; calling `commit` or `take_back` again settles it.
"""

import fcntl
import json
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from replan.activities.sandbox.files import Entry, lstat, printable, remove, save, sync
from replan.activities.sandbox.layers import Change, is_cache
from replan.activities.sandbox.overlay import Overlay
from replan.activities.sandbox.steps import Step, copy, look, place, take
from replan.planner.errors import EngineError
from replan.planner.evidence import Fact

_State = Literal["committing", "committed", "rolling back", "rolled back", "taking back", "taken back"]
_UNTOUCHED = "no change by anything else since the action began"


def commit(overlay: Overlay, since: float) -> list[Fact]:
    """Empty once the changes are in the workspace. Otherwise none of them is, and the facts say why."""
    with _turn(overlay):
        journal = _Journal.load(overlay)
        if journal and journal.state == "committed":
            return []
        if journal and journal.state == "committing":
            return journal.forward(resumed=True)
        if journal and journal.state in ("taking back", "taken back"):
            journal.back("taking back", "taken back")
            return [Fact(".", "changes to commit", "they were committed, and then taken back")]
        if journal:
            journal.back("rolling back", "rolled back")
        try:
            changes = overlay.differences()
            if conflicts := _conflicts(overlay, changes, since, journal):
                return conflicts
            journal = _Journal.begin(overlay, changes)
        except OSError as error:
            return [_failure(error)]
        return journal.forward(resumed=False)


def take_back(overlay: Overlay) -> list[Fact]:
    """Undo a commit, finished or not. The facts name the paths that were left, because something else changed them."""
    with _turn(overlay):
        journal = _Journal.load(overlay)
        return journal.back("taking back", "taken back") if journal else []


def put_back(overlay: Overlay) -> list[Fact]:
    """Make a commit again that was taken back, less the paths that were left. Empty once it is in the workspace."""
    with _turn(overlay):
        journal = _Journal.load(overlay)
        return journal.again() if journal else [Fact(".", "changes to put back", "they are gone")]


def recover(overlay: Overlay) -> bool:
    """Whether a commit has begun, and so the action is not to run again: `commit` will give the outcome."""
    return _Journal.load(overlay) is not None


@contextmanager
def _turn(overlay: Overlay) -> Iterator[None]:
    """Lock the workspace's folder itself, which leaves no file in it and holds across state folders."""
    held = os.open(overlay.workspace, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield
    finally:
        os.close(held)


def _failure(error: OSError) -> Fact:
    return Fact(".", "the changes written to the workspace", printable(str(error)))


def _changed(paths: list[str]) -> list[Fact]:
    return [Fact(printable(path), _UNTOUCHED, "something else changed it") for path in paths]


def _conflicts(overlay: Overlay, changes: list[Change], since: float, undone: "_Journal | None") -> list[Fact]:
    first, now = (overlay.first_listing(), overlay.listing()) if changes else ({}, {})
    restored = {path: before for path, before, _ in undone.paths} if undone else {}
    facts = []
    for change in changes:
        path = change.path
        if is_cache(path) or (path in restored and restored[path] == change.before):  # A rollback moves time stamps.
            continue
        found = lstat(overlay.workspace / path) if change.before else None
        if first.get(path) != now.get(path) or (found and found.st_ctime > since):
            what = "added" if path not in first else "changed" if path in now else "deleted"
            facts.append(Fact(printable(path), _UNTOUCHED, f"something else {what} it"))
    return facts


@dataclass
class _Journal:
    overlay: Overlay
    paths: list[tuple[str, Entry | None, Entry | None]]
    """Each path, before and after."""
    stage_name: str
    state: _State = "committing"
    left: list[str] = field(default_factory=list)
    """The paths that undoing left alone."""

    @classmethod
    def load(cls, overlay: Overlay) -> "_Journal | None":
        if not overlay.journal.exists():
            return None
        kept = json.loads(overlay.journal.read_bytes())
        paths = [(path, old and Entry(**old), new and Entry(**new)) for path, old, new in kept.pop("paths")]
        return cls(overlay, paths, **kept)

    @classmethod
    def begin(cls, overlay: Overlay, changes: list[Change]) -> "_Journal":
        paths = {change.path: (change.before, change.after) for change in changes}
        # A read-only folder is opened for as long as it takes, so its mode has to be on record too.
        for folder in {os.path.dirname(path) for path in paths} - {"", *paths}:
            if (entry := look(overlay.workspace, folder)) and not entry.mode & stat.S_IWUSR:
                paths[folder] = (entry, entry)
        ordered = [(path, *paths[path]) for path in sorted(paths, key=lambda path: path.split("/"))]
        journal = cls(overlay, ordered, f".replan-{secrets.token_hex(6)}")
        journal._backups.mkdir(mode=0o700, parents=True, exist_ok=True)
        for step in journal._steps(back=True):
            if step.end and step.has_content:
                with place(overlay.workspace, step.path) as path:
                    copy(path, journal._backups / step.staged, step.end, exact=True)
        sync(journal._backups)
        journal._enter("committing")
        return journal

    def forward(self, *, resumed: bool) -> list[Fact]:
        try:
            steps, found = self._steps(back=False), self._look()
            foreign = [step.path for step in steps if not step.explains(found[step.path], resumed=resumed)]
            if not foreign:
                self._stage_new(steps, found)
                foreign = take(steps, self.overlay.workspace, self._stage)
            if not foreign:
                remove(self._stage)
                self._enter("committed")
                return []
            facts = _changed(foreign)
        except OSError as error:
            facts = [_failure(error)]
        self.back("rolling back", "rolled back")
        return facts

    def again(self) -> list[Fact]:
        if self.state == "committed":
            return []
        if not (resumed := self.state == "committing"):
            self.back("rolling back", "rolled back")
            if facts := self._foreign(resumed=False):  # A rollback would list them as left, for a repeat to skip.
                return facts
            self._enter("committing")
        return self.forward(resumed=resumed)

    def _foreign(self, *, resumed: bool) -> list[Fact]:
        found = self._look()
        return _changed([s.path for s in self._steps(back=False) if not s.explains(found[s.path], resumed=resumed)])

    def back(self, during: _State, after: _State) -> list[Fact]:
        if self.state not in ("rolled back", "taken back"):
            try:
                self._undo(during)
                self._enter(after)
            except OSError as error:
                raise EngineError(f"cannot undo the changes to {self.overlay.workspace}: {error}") from None
        return [Fact(printable(path), "as the commit left it", "changed since, so left alone") for path in self.left]

    def _undo(self, during: _State) -> None:
        resumed = self.state != "committed"
        steps, found = self._steps(back=True), self._look()
        foreign = {step.path for step in steps if not step.explains(found[step.path], resumed=resumed)}
        self.left = sorted(foreign.union(self.left))
        try:
            self._enter(during)
        except OSError:
            if during != "rolling back":  # That one is safe unrecorded, and may be what frees the disk.
                raise
        left = set(self.left)
        steps = [step for step in steps if step.path not in left]
        for step in steps:
            if step.end and step.has_content and found[step.path] != step.end:
                self._stage.mkdir(mode=0o700, exist_ok=True)
                if Entry.at(self._stage / step.staged) != step.end:
                    copy(self._backups / step.staged, self._stage / step.staged, step.end, exact=True)
            else:
                remove(self._stage / step.staged)
        self.left += take(steps, self.overlay.workspace, self._stage)
        remove(self._stage)

    def _stage_new(self, steps: list[Step], found: dict[str, Entry | None]) -> None:
        if steps:
            self._stage.mkdir(mode=0o700, exist_ok=True)
        for step, way_back in zip(steps, self._steps(back=True), strict=True):
            if step.end and step.has_content and found[step.path] != step.end:
                copy(self.overlay.layer / step.path, self._stage / step.staged, step.end, exact=False)
            if way_back.has_content and found[step.path] == step.start:
                # A second name keeps the old content's room on the disk. Without one, a rollback uses the backup.
                with suppress(OSError), place(self.overlay.workspace, step.path) as path:
                    os.link(path, self._stage / way_back.staged, follow_symlinks=False)

    def _steps(self, *, back: bool) -> list[Step]:
        return [
            Step(path, after, before, f"old-{number}") if back else Step(path, before, after, f"new-{number}")
            for number, (path, before, after) in enumerate(self.paths)
            if path not in self.left
        ]

    def _look(self) -> dict[str, Entry | None]:
        return {path: look(self.overlay.workspace, path) for path, _, _ in self.paths}

    def _enter(self, state: _State) -> None:
        paths = [(path, old and asdict(old), new and asdict(new)) for path, old, new in self.paths]
        kept = {"paths": paths, "stage_name": self.stage_name, "state": state, "left": self.left}
        save(self.overlay.journal, json.dumps(kept))
        self.state = state

    @property
    def _stage(self) -> Path:
        return self.overlay.workspace / self.stage_name

    @property
    def _backups(self) -> Path:
        return self.overlay.folder / "backups"
