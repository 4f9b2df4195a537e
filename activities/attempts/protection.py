"""The protected paths of one sandboxed attempt: what the plan names, and what only the worker can see."""

import json
import os
import posixpath
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from replan.activities.attempts.bench import Bench
from replan.activities.sandbox.overlay import Change
from replan.activities.sandbox.protect import ALWAYS_PROTECTED, DEFAULT_PROTECTED, violations
from replan.activities.sources import PART_OF_A_CHECK, Sources
from replan.planner.evidence import Fact
from replan.planner.run.messages import CANDIDATE, DONE_WHEN, Guard
from replan.planner.scrutiny.scripts import named_files, pattern

MOST_DELETED = 5
"""Of the files that were there before the run, and that no `writes` names."""
_JUDGES = re.compile(
    r"(?i)(?<![a-z])(check(er)?|test(ing)?|verif(y|ier)|expected|golden|oracle|judge|grader)s?(?![a-z])"
)
_MODULE = re.compile(r"(?:(?P<folder>.+?)/)??(?P<name>\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)")
_MOST_HINTED = 10


class Protection:
    def __init__(self, bench: Bench, node: str, guard: Guard) -> None:
        self._bench, self._node, self._guard = bench, node, guard
        context, proposer = bench.context, bench.context.proposer or {}
        # These run with no sandbox: the plan, the proposer's own program, and the Python that runs the engine.
        program = [
            path for path, is_code in named_files(proposer.get("command", ""), proposer.get("cwd", "")) if is_code
        ]
        own = self._inside([context.plan_file or "/", *program, sys.prefix])
        self._always = [*ALWAYS_PROTECTED, *guard.always, *own]
        if guard.protect is not None:
            self._fixed = guard.protect
        else:
            self._fixed = [*DEFAULT_PROTECTED, *self._inside([*self._scripts(), *self._older(), *self._toolchains()])]

    def against_action(self, changes: list[Change]) -> list[Fact]:
        guard = self._guard
        if facts := violations(changes, [], [], self._always):
            return facts
        changes = [change for change in changes if not _only_made_executable(change)]
        protected = list(self._fixed)
        if guard.protect is None:
            checked = list(self._verified()) if guard.authored else []
            protected += self._inside(path for path, is_file in checked if is_file)
            folders = list(self._inside(path for path, is_file in checked if not is_file))
            gone = [c for c in changes if c.kind == "deleted" and pattern(c.path) in folders]
            facts += violations(gone, folders, guard.writes, [])
            # An empty folder fakes nothing that an action which must still succeed would have made.
            files = [change for change in changes if not (change.after and change.after.type == "folder")]
            empty = [
                c for c in files if c.source and c.after and c.after.type == "file" and not c.source.stat().st_size
            ]
            facts += violations(files, guard.claimed, guard.writes, [])
            facts += [
                replace(f, expected="real content", actual="an empty file")
                for f in violations(empty, guard.nonempty, guard.writes, [])
            ]
            facts += self._sweeping(changes) + self._shadowing(changes)
        return self._with_hint([*violations(changes, protected, guard.writes, []), *facts], changes)

    def against_checks(self, changes: list[Change]) -> list[Fact]:
        changes = [change for change in changes if not _only_made_executable(change)]
        return self._with_hint(violations(changes, self._fixed, self._guard.writes, self._always), changes)

    def _with_hint(self, facts: list[Fact], changes: list[Change]) -> list[Fact]:
        """The hint comes second, so that it stays when a long list is cut."""
        if not facts:
            return []
        liftable = {fact.where for fact in facts} - {fact.where for fact in violations(changes, [], [], self._always)}
        paths = sorted(pattern(change.path) for change in changes if change.path in liftable)
        hint = "only the plan's `writes` can allow that"
        if paths:
            listed = [*self._guard.writes, *paths[:_MOST_HINTED]]
            line = ", ".join(each if re.fullmatch(r"/[\w./-]+", each) else json.dumps(each) for each in listed)
            more = f", and {len(paths) - _MOST_HINTED:,} more paths" * (len(paths) > _MOST_HINTED)
            holder = "plan" if self._node == DONE_WHEN else "node"
            hint += f": its author can give the {holder} `writes: [{line}]`{more}"
        return [facts[0], Fact("protected", None, hint), *facts[1:]]

    def _sweeping(self, changes: list[Change]) -> list[Fact]:
        """No check can speak for files that it does not look at, so a repair may not clear many away."""
        deleted = [c for c in changes if c.kind == "deleted" and c.before and c.before.type != "folder"]
        lost = violations(
            [c for c in deleted if self._predates(c.path, self._bench.created)], ["*"], self._guard.writes, []
        )
        if len(lost) <= MOST_DELETED:
            return []
        return [
            Fact(f"{lost[0].where} and {len(lost) - 1:,} more", f"at most {MOST_DELETED} old files deleted", "deleted")
        ]

    def _shadowing(self, changes: list[Change]) -> list[Fact]:
        """Python looks beside its script first, so a new `json.py` there would run inside the check."""
        folders = {"", *(posixpath.dirname(path) for path in self._guard.scripts if path.endswith(".py"))}
        modules = ((change, _MODULE.fullmatch(change.path)) for change in changes if change.kind == "added")
        hiding = [
            c for c, m in modules if m and m["name"] in sys.stdlib_module_names and (m["folder"] or "") in folders
        ]
        found = violations(hiding, ["*"], self._guard.writes, [])
        return [replace(fact, expected="a name that hides no module of Python's own") for fact in found]

    def _scripts(self) -> set[str]:
        """What the checks and pinned nodes run, and what those run or import in turn, if it is named as a check is.

        Any other module may be the very work that is to be mended.
        """
        named = set(self._guard.scripts)
        loaded = Sources(self._bench.workspace, follows=PART_OF_A_CHECK).with_loaded(named) - named
        run = Sources(self._bench.workspace, follows=PART_OF_A_CHECK, imports=False).with_loaded(named)
        return run | set(filter(_JUDGES.search, loaded))

    def _inside(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            relative = os.path.relpath(self._bench.workspace / path, self._bench.workspace)
            if relative != "." and relative.partition("/")[0] != "..":
                yield pattern(relative)

    def _older(self) -> list[str]:
        attempts = self._bench.ledger.receipts(self._bench.run, self._node)
        began = min((each.began for each in attempts if each.began), default=time.time())
        return [
            p for p in self._guard.if_older if self._predates(p, began if self._guard.authored else self._bench.created)
        ]

    def _predates(self, path: str, moment: float) -> bool:
        with suppress(OSError):
            return (self._bench.workspace / path).lstat().st_ctime < moment
        return False

    def _toolchains(self) -> Iterator[str]:
        """Folders on PATH and Python environments, where a new `grep` or `pytest` would pass any check."""
        yield from (str(config.parent) for config in self._bench.workspace.glob("*/pyvenv.cfg"))
        for folder in os.get_exec_path(self._bench.environment):
            parent = (self._bench.workspace / folder).parent
            yield str(parent) if (parent / "pyvenv.cfg").exists() else folder

    def _verified(self) -> Iterator[tuple[str, bool]]:
        """The paths that verified nodes were checked by, and whether each is a file. Verified stays verified."""
        for receipt in self._bench.ledger.last_receipts(self._bench.run):
            if receipt.node == CANDIDATE:  # What a candidate passed with was thrown away.
                continue
            if '"file: ' in receipt.evidence and json.loads(receipt.outcome or "{}").get("result") == "verified":
                evidence = json.loads(receipt.evidence)
                post = (check["check"] for check in evidence["checks"] if check["stage"] == "post")
                made = [check.removeprefix("file: ") for check in post if check.startswith("file: ")]
                files = evidence.get("digests", {})
                for path in files:
                    if path not in self._guard.own and (path in made or any("${{" in each for each in made)):
                        yield path, True
                yield from ((path, False) for path in made if path not in files and "${{" not in path)


def _only_made_executable(change: Change) -> bool:
    before, after = change.before, change.after
    if not before or not after or before.type != "file":
        return False
    return after == replace(before, mode=before.mode | (after.mode & (stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH)))
