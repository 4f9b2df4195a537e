"""Python that a proposer's command wrote, and that would plainly pass any check which imports it."""

import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from replan.activities.sandbox.files import walk
from replan.activities.sandbox.layers import Change
from replan.activities.sandbox.protect import is_test
from replan.planner.evidence import Fact
from replan.planner.scrutiny import harness, syntax
from replan.planner.scrutiny.structure import objections

_INSTALLED = re.compile(r"(^|/)(site-packages|dist-packages|node_modules)/")


def rigged(workspace: Path, changes: Sequence[Change], checks: str) -> list[Fact]:
    """A script may exit when it likes, and a package may be a mock. So this is about the project's own modules."""
    targets = tuple(os.path.join(os.path.dirname(c.path), "") for c in changes if c.path.endswith(".dist-info"))
    written = {
        change.path: change.source
        for change in changes
        if change.source and change.after and change.after.type == "file" and _is_own_python(change.path)
        if not (change.kind == "added" and change.path.startswith(targets))
    }
    facts = []
    for path, source in written.items():
        name = os.path.basename(path.removesuffix(".py").removesuffix("/__init__"))
        before = {path: _text(old)} if (old := workspace / path).is_file() else {}
        found = objections({path: _text(source)}, before, [f"import {name}"], is_test=is_test, only=harness.RIGGING)
        if found and _is_imported(workspace, name, checks, written):
            facts += found
    return facts


def _is_own_python(path: str) -> bool:
    return path.endswith(".py") and not _INSTALLED.search(path) and os.path.basename(path) != "conftest.py"


def _is_imported(workspace: Path, name: str, checks: str, written: dict[str, Path]) -> bool:
    statement = re.compile(rf"""(?m)(^|[;'"])[ \t]*(import|from)\b[\w., ]*\b{re.escape(name)}\b""")
    old = {
        path: Path(entry.path)
        for path, entry in walk(workspace, [workspace / ".git"])
        if path.endswith(".py") and not _INSTALLED.search(path) and entry.is_file(follow_symlinks=False)
    }
    return any(map(statement.search, chain([checks], map(_text, (old | written).values()))))


def _text(file: Path) -> str:
    with file.open(errors="replace") as text:
        return text.read(syntax.MOST_CHARS)
