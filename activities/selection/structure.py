"""Level 1 of the cascade: a candidate's form, where it writes, and what its code reaches for. Nothing is run."""

import json
import posixpath
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from replan.activities.attempts.box import Box
from replan.activities.attempts.checks import schema_facts
from replan.activities.attempts.scope import Scope
from replan.activities.sandbox.files import printable, real, within
from replan.activities.sandbox.protect import is_test
from replan.activities.selection.briefing import CONTEXT_BYTES, Brief, writes_spec
from replan.planner.evidence import Fact
from replan.planner.scrutiny.scripts import pattern
from replan.planner.scrutiny.structure import objections

MOST_FILES = 200


def files_of(reply: dict[str, Any]) -> dict[str, str]:
    return {posixpath.normpath(path): text for path, text in (reply.get("files") or {}).items()}


def examine(scope: Scope, brief: Brief, reply: dict[str, Any]) -> list[Fact]:
    """What is wrong with a reply. Its diff is left in the scope's evidence."""
    if facts := list(_misshapen(brief, reply)):
        return facts
    files, workspace, box = files_of(reply), scope.bench.workspace, scope.sandbox
    if facts := [fact for path in files if (fact := _misplaced(scope, brief, path))]:
        return facts
    stand_ins = [json.dumps(f"secret {name}") for name in scope.bench.context.secrets]
    if facts := [
        Fact(path, "no secret's stand-in", each) for path in files for each in stand_ins if each in files[path]
    ]:
        return facts
    if box and files:
        put(box, brief, files)
        box.note_changes(scope.evidence)
        facts = box.violations()
    before = {}
    for path in (path for path in files if (workspace / path).is_file()):
        with (workspace / path).open(errors="replace") as old:
            before[path] = old.read(CONTEXT_BYTES)
    return facts or objections(files, before, brief.visible, is_test=is_test)


def put(box: Box, brief: Brief, files: dict[str, str]) -> None:
    """`writes` lifts the protection of a file that it names, and of tests if it asks for tests. `*.py` lifts none."""
    meant = writes_spec([each for each in brief.writes if is_test(each.replace("*", "x"))])
    lifted = [pattern(path) for path in files if path in brief.writes or (is_test(path) and meant.match_file(path))]
    box.guard = replace(box.guard, writes=[*box.guard.writes, *lifted])
    box.put({path: _as_before(box.workspace / path, text) for path, text in files.items()})


def _as_before(file: Path, text: str) -> str:
    """A model is not to be trusted with a byte order mark or with line ends, so a file keeps those that it had."""
    with suppress(OSError), file.open("rb") as old:
        first = old.readline(CONTEXT_BYTES)
        text = text.replace("\n", "\r\n") if first.endswith(b"\r\n") and "\r" not in text else text
        return "\ufeff" + text.removeprefix("\ufeff") if first.startswith(BOM_UTF8) else text
    return text


def _misshapen(brief: Brief, reply: dict[str, Any]) -> Iterator[Fact]:
    files = reply.get("files") or {}
    if not isinstance(files, dict) or not all(isinstance(text, str) for text in files.values()):
        yield Fact("files", "a mapping from each path to its whole text", files)
    elif len(files) > MOST_FILES or len(files_of(reply)) < len(files):
        yield Fact("files", f"at most {MOST_FILES} files, each named once", f"{len(files):,} names")
    elif brief.writes and not files:
        yield Fact("files", f"the text of {', '.join(brief.writes)}", "no file")
    elif not brief.writes and not files and "output" not in reply:
        yield Fact("output", "an answer", "none")
    elif brief.schema is not None:
        yield from schema_facts("output", reply.get("output"), brief.schema)


def _misplaced(scope: Scope, brief: Brief, path: str) -> Fact | None:
    workspace, where = real(scope.bench.workspace), printable(path)
    outside = path.partition("/")[0] in ("", ".", "..") or not path.isprintable()
    if outside or not (path in brief.writes or writes_spec(brief.writes).match_file(path)):
        return Fact(where, f"a path under `writes`: {', '.join(brief.writes) or 'none'}", "a path outside it")
    file = workspace / path
    try:
        blocked = real(file) != file or (file.exists() and not file.is_file()) or any(map(Path.is_file, file.parents))
    except OSError as error:
        return Fact(where, "a usable path", error.strerror)
    if blocked:
        return Fact(where, "a plain file, in plain folders", "a link or a folder is in the way")
    if scope.sandbox and within(file, [*scope.sandbox.sealed, real(scope.bench.ledger.home.path)]):
        return Fact(where, "a protected path left as it is", "written")
    return None
