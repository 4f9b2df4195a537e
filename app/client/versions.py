"""What the files that a run's nodes name held when they ran.

No attempt pays for this. A command takes stock once, as it stops driving the run: a file that was last written before
a node began was the same for all of that node. Where nobody took stock, the file's own times have to tell, and so
a file that was only touched counts as changed.
"""

import hashlib
import json
import os
import re
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.activities.processes.calls import Functions, is_importable
from replan.client.named import Finder
from replan.planner.plan.model import Plan

_NAME = "versions.json"
_HASHED_BYTES = 4 << 20
_MOST_NODES = 500
_NAMING_KEYS = ("run", "call", "tool", "generate", "cwd", "env", "fallbacks", "score")
_MAY_NAME_A_FILE = re.compile(r'[^\d\s]\.|\.[^\d\s]|/|make|test|python|"(call|tool|generate)"')


class Version(NamedTuple):
    digest: str
    written: float
    seen: float
    """The last time that the file was found so."""


class Versions:
    def __init__(self, ledger: Ledger, run: tables.Run, functions: Functions) -> None:
        self._file, self._functions = ledger.home.run(run.key).path / _NAME, functions
        self._workspace = Context.of(run).workspace
        self.known: dict[str, list[Version]] = {}
        """Oldest first."""
        with suppress(OSError, ValueError):
            stored = json.loads(self._file.read_bytes())
            self.known = {path: [Version(*each) for each in versions] for path, versions in stored.items()}

    def after(self, path: str, moment: float) -> Version | None:
        """The file as it was first found after this moment."""
        return next((each for each in self.known.get(path, ()) if each.seen >= moment), None)

    def digest(self, path: str) -> str | None:
        """Of what it holds now. None if it is gone."""
        if not is_importable(path):
            code = getattr(self._functions.get(path), "__code__", None)
            return hashlib.sha256(repr(_essence(code)).encode()).hexdigest()
        if not (found := self.stat(path)):
            return None
        with suppress(OSError):
            if found.st_size <= _HASHED_BYTES:
                return hashlib.sha256(Path(self._workspace, path).read_bytes()).hexdigest()
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"

    def stat(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.stat(os.path.join(self._workspace, path))
        return None

    def note(self, paths: set[str], since: float) -> None:
        now = time.time()
        for path in paths:
            if digest := self.digest(path):
                # Only ctime shows that an older file was moved here. But nodes also set it, with `chmod +x`.
                found, versions = self.stat(path), self.known.setdefault(path, [])
                written = (
                    (found.st_ctime if found.st_ctime < since else min(found.st_mtime, found.st_ctime))
                    if found
                    else 0.0
                )
                if versions and versions[-1][:2] == (digest, written):
                    versions.pop()
                versions.append(Version(digest, written, now))
        if paths:
            unfinished = self._file.with_suffix(".part")
            unfinished.write_text(json.dumps(self.known))
            unfinished.replace(self._file)


def _essence(value: Any) -> Any:
    """A function's code, without its place in its source."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_essence(each) for each in value.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def take_stock(ledger: Ledger, run: tables.Run, functions: Functions, since: float) -> None:
    """For the process that has driven the run since `since`, and still holds its driver lock."""
    context, nodes = Context.of(run), json.loads(ledger.get(run.id, run.plan)).get("nodes", {})
    distinct = {repr(naming): naming for naming in map(_naming, nodes.values())}.values()
    likely = (each for each in distinct if _MAY_NAME_A_FILE.search(json.dumps(each)))
    # As a plan, since that validator is built already and a node's own would take longer than all the rest.
    plan = Plan.model_validate({"tools": context.tools, "nodes": dict(enumerate(islice(likely, _MOST_NODES)))})
    finder, paths = Finder(Path(context.workspace), context.import_path, plan.tools, functions), set[str]()
    for node in plan.nodes.values():
        named = finder.of(node, node.fallbacks)
        paths.update(named.code, *named.others)
    with suppress(OSError):  # Without it a fork only reuses less.
        Versions(ledger, run, functions).note(paths, since)


def _naming(node: dict[str, Any]) -> dict[str, Any]:
    """A written node, less what cannot name code. Most nodes of a large plan are then alike."""
    kept = {key: node[key] for key in _NAMING_KEYS if key in node}
    if "with" in node and (paths := {k: v for k, v in (node["with"] or {}).items() if isinstance(v, str) and "." in v}):
        kept["with"] = paths
    for key in ("post", "sealed", "review"):
        if key in node and (running := [each for each in node[key] if each.keys() & {"cmd", "tests", "call"}]):
            kept[key] = running
    return kept
