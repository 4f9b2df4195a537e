"""The sandbox of one attempt: running in it, reading from it, and letting its changes into the workspace."""

import os
import pickle
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from replan.activities.attempts.bench import Bench
from replan.activities.attempts.protection import Protection
from replan.activities.attempts.rigging import rigged
from replan.activities.ledger import signing
from replan.activities.processes import host
from replan.activities.processes.calls import Setting
from replan.activities.processes.commands import Exit, fed, tail
from replan.activities.processes.forks import python
from replan.activities.processes.invoke import Call, Return
from replan.activities.sandbox import commit
from replan.activities.sandbox.bubblewrap import Bubblewrap, Unavailable, probe
from replan.activities.sandbox.overlay import Change, Overlay, Policy, base_environment
from replan.activities.selection.sealing import sealed_paths
from replan.activities.testing.watcher import watched
from replan.planner import limits
from replan.planner.errors import BadInput
from replan.planner.evidence import Evidence, Fact
from replan.planner.plan.expressions import Expr, template
from replan.planner.run.messages import Guard, Sealing

_DIFF_CHARS = 4000
_CODE = re.compile(
    r"(?i)(\.(pyw?|[cm]?[jt]sx?|(ba|z)?sh|rb|p[lm]|php|lua|r|jl|go|rs|c|cc|cpp|h|hpp|java|kt|scala|cs|swift|exs?|hs|"
    r"so|jar|class|wasm|mk|cmake|gradle|awk|sed|tcl)|makefile|justfile|cmakelists\.txt)$"
)
_MISSING, _NOT_A_FILE = 4, 3
_COPY = f'[ -e "$0" ] || exit {_MISSING}; [ -f "$0" ] || exit {_NOT_A_FILE}; exec cat <"$0"'


def _is_code(change: Change) -> bool:
    before, after = change.before, change.after
    if not after or after.type == "folder" or (before and before.content == after.content):
        return False
    return after.type == "link" or bool(after.mode & 0o111) or bool(_CODE.search(change.path))


def overlay_of(bench: Bench, bubblewrap: Bubblewrap, node: str, layer: int, policy: Policy) -> Overlay:
    key = [Path(file).expanduser().absolute() for file in [os.environ.get(signing.FILE_SETTING)] if file]
    policy = replace(policy, hidden=(*policy.hidden, *key, bench.ledger.home.path))
    return Overlay(bubblewrap, bench.workspace, bench.folder.attempt(node, layer) / "sandbox", policy)


@lru_cache(maxsize=8)
def _trouble(bubblewrap: Bubblewrap, workspace: Path, home: Path, folder: Path) -> str | None:
    """Why no sandbox can start over this workspace, if none can."""
    try:
        overlay = Overlay(bubblewrap, workspace, folder / f"probe-{time.time_ns()}", Policy(hidden=(home,)))
    except BadInput as error:
        return str(error)
    try:
        return overlay.trouble()
    finally:
        overlay.discard()


def open_box(bench: Bench, node: str, guard: Guard, sealing: Sequence[Sealing]) -> "Box | str":
    """The box, or why there can be none."""
    found = probe(bench.ledger.home)
    if isinstance(found, Unavailable):
        return found.why
    trouble = _trouble(found, bench.workspace, bench.ledger.home.path, bench.folder.path)
    return trouble or Box(bench, found, node, guard, sealed_paths(bench, sealing))


class Box:
    def __init__(self, bench: Bench, bubblewrap: Bubblewrap, node: str, guard: Guard, sealed: list[Path]) -> None:
        self.guard, self.workspace = guard, bench.workspace
        self.sealed = sealed
        """What `hides` hides."""
        self.environment = base_environment(bench.environment, guard.settings.env)
        self._bench, self._bubblewrap, self._node = bench, bubblewrap, node
        self._overlay = self._view()
        self._views = {False: self._overlay, True: self._view(hides=True) if sealed else self._overlay}

    def _view(self, *read: Path, hides: bool = False) -> Overlay:
        settings = self.guard.settings
        read += tuple(self._bench.workspace / os.path.expanduser(path) for path in settings.read)
        policy = Policy(
            settings.network, read, tuple(self.sealed) if hides else (), memory_bytes=settings.memory_mb * limits.MB
        )
        return overlay_of(self._bench, self._bubblewrap, self._node, self.guard.layer, policy)

    @cached_property
    def _protection(self) -> Protection:
        return Protection(self._bench, self._node, self.guard)

    def may_read(self, text: str) -> bool:
        """Whether a template reads no secret but those that the sandbox is given."""
        paths = (path for part in template(text) if isinstance(part, Expr) for path in part.paths)
        return all(path[0] != "secrets" or path[-1] in self.guard.settings.env for path in paths)

    def run(
        self,
        folder: Path,
        argv: list[str],
        cwd: Path,
        env: dict[str, str],
        deadline: float | None,
        *,
        is_check: bool,
        hides: bool,
    ) -> Exit | None:
        """What a check writes is seen by later checks, and never committed."""
        if is_check or self.guard.rehearsal:
            argv, env = watched(argv, env)
        wrapped = self._views[hides].wrap(argv, cwd, env, scratch=is_check)
        return self._run(folder, wrapped, env, deadline, outlives=not is_check)

    def _run(
        self,
        folder: Path,
        argv: list[str],
        env: dict[str, str],
        deadline: float | None,
        *,
        outlives: bool = False,
        most: int = limits.OUTPUT_BYTES,
        masked: bool = True,
    ) -> Exit | None:
        return self._bench.commands.run(
            folder, argv, Path("/"), env, deadline, outlives=outlives, most_output=most, masked=masked
        )

    def copy_of(self, name: str, folder: Path, *, hides: bool) -> Path:
        """A path outside that stands for one inside. It is read from inside, so no link can lead out."""
        argv = self._views[hides].wrap(
            ["bash", "-c", _COPY, name], self._bench.workspace, self.environment, scratch=True
        )
        ended = self._run(
            folder, argv, self.environment, time.time() + self.guard.seconds, most=Policy().file_bytes, masked=False
        )
        if not ended or ended.code not in (0, _MISSING, _NOT_A_FILE):
            raise OSError(f"cannot read {name} in the sandbox: {tail(folder / 'stderr')}")
        if ended.code:
            return folder if ended.code == _NOT_A_FILE else folder / "missing"
        (folder / "stdout").touch()
        return (folder / "stdout").replace(self._overlay.folder / "copy")

    def call(self, call: Call, setting: Setting, *, hides: bool) -> Return | None:
        """An author's `call` check, on the sandbox's view of the files. None if it died."""
        folders = self._bench.context.import_path
        setting.logs.mkdir(parents=True)
        (request := setting.logs / "call").write_bytes(pickle.dumps((folders, call)))
        own = [Path(sys.modules[name].__path__[0]) for name in ("replan", "replan.planner", "replan.activities")]
        modules = [Path(folder) for folder in (*folders, *sys.path) if Path(folder, "x") != Path.home() / "x"]
        needed = [folder for folder in modules if folder.is_absolute() and self._holds(folder, call.function)]
        argv, env = watched(python(host.__name__), self.environment | dict(setting.env))
        argv = self._view(*own, *needed, hides=hides).wrap(argv, setting.cwd, env, scratch=True)
        ended = self._run(setting.logs, fed(request, argv), env, setting.deadline)
        request.unlink()
        with suppress(OSError, ValueError):
            if ended and ended.code == 0:
                return TypeAdapter(Return).validate_json((setting.logs / "stdout").read_bytes())
        return None

    @staticmethod
    def _holds(folder: Path, function: str) -> bool:
        top = function.partition(":")[0].replace("/", ".").partition(".")[0]
        return (folder / top).is_dir() or (folder / f"{top}.py").is_file()

    def put(self, files: dict[str, str]) -> None:
        self._overlay.put(files)

    def violations(self) -> list[Fact]:
        """What the action did that it may not."""
        if self.guard.rehearsal:  # It may write its own results, and the code that it runs may not edit the tests.
            return self._protection.against_checks([each for each in self._overlay.changes() if each.kind != "added"])
        changes = self._overlay.changes()
        return self._protection.against_action(changes) or rigged(self.workspace, changes, self.guard.own)

    def tampering(self, *, is_last: bool) -> list[Fact]:
        """What the checks so far did to protected files. A file that the last one adds can mislead nothing."""
        changes = self._overlay.changes(scratch=True)
        return self._protection.against_checks([each for each in changes if each.kind != "added" or not is_last])

    def rewritten_by_checks(self) -> list[str]:
        """The workspace's files that the checks changed in their view."""
        changes = self._overlay.changes(scratch=True)
        return [each.path for each in changes if each.kind == "modified" and each.after and each.after.type == "file"]

    def note_changes(self, evidence: Evidence) -> None:
        changes, mask = self._overlay.differences(), self._bench.secrets.mask
        text: str = mask(self._overlay.describe(changes, mask))
        evidence.changes = text[:_DIFF_CHARS] + "\n..." * (len(text) > _DIFF_CHARS) if changes else None
        evidence.changed_code = any(map(_is_code, changes))

    def is_committing(self) -> bool:
        return commit.recover(self._overlay)

    def commit(self) -> list[Fact]:
        if not self._overlay.layer.exists():  # The action was a tool, which acts outside the sandbox.
            return []
        acted = self._bench.ledger.receipt(self._bench.run, self._node, self.guard.layer)
        return commit.commit(self._overlay, acted.began if acted and acted.began else 0.0)

    def discard(self) -> None:
        self._overlay.discard()


def take_back(bench: Bench, node: str, layer: int, to: Literal["gone", "aside", "in"]) -> list[Fact]:
    """Reverse an attempt's commit, or that reversal. The facts name what something else has changed meanwhile."""
    overlay = overlay_of(bench, Bubblewrap(Path()), node, layer, Policy())  # Nothing is run in it.
    left = commit.put_back(overlay) if to == "in" else commit.take_back(overlay)
    if to == "gone":
        overlay.discard()
    return left
