"""A gate file, and the plan that it stands for: one `ask` for each item."""

import ast
import glob
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from replan.activities.asks.fixity import digest
from replan.activities.sandbox.protect import RUNNER_SETTINGS
from replan.client.files import text_of
from replan.planner import limits
from replan.planner.errors import Problem
from replan.planner.plan import checks
from replan.planner.plan.asks import Ask, Question
from replan.planner.plan.checks import Check
from replan.planner.plan.expressions import OPEN
from replan.planner.plan.load import load_document
from replan.planner.plan.model import Budget, Node, Plan, Sandbox
from replan.planner.plan.references import sites
from replan.planner.plan.selection import Judges
from replan.planner.plan.validate import plan_problems
from replan.planner.plan.values import Data, Duration, Many, Text, Variable
from replan.planner.scrutiny.scripts import commands_of, named_files
from replan.quests.desk import GROUP

_OF_THE_NODE = {"post", "sealed", "review", "judges", "env", "queue"}
_OF_THE_PLAN = {"goal", "inputs", "secrets", "notify", "remind", "budget", "parallel", "sandbox"}


class Gate(Question):
    """What each item of a quest is asked, and what decides whether an answer counts."""

    goal: Text = ""
    post: Many[Check] = ()
    """A submission that fails one is a FAIL."""
    sealed: Many[Check] = ()
    """The same, and the agent is told nothing of them."""
    review: Many[Check] = ()
    """A submission that fails one goes to a person."""
    judges: Judges | None = None
    env: dict[Variable, Text] | None = None
    queue: Text | None = None
    sandbox: Sandbox | None = None
    """Run the checks in the sandbox. `{}` gives the default one."""
    protect: Many[Text] = ()
    """Files, folders and globs that the verdicts depend on, besides the checks' own scripts."""
    inputs: dict[str, Data] = Field(default_factory=dict)
    secrets: Many[Variable] = ()
    notify: Many[Text] = ()
    remind: Duration | None = None
    budget: Budget | None = None
    parallel: int = Field(default=16, ge=1, le=limits.PARALLEL)

    def plan(self, items: dict[str, str], **ask: Any) -> Plan:
        """`items` stands for the list, which the ledger holds."""
        given = {key: value for key, value in self.given().items() if value is not None}
        asked = {key: value for key, value in given.items() if key in Question.model_fields}
        node = Node.model_construct(
            ask=Ask.model_construct(**asked, **ask, final=True, sandbox=self.sandbox is not None),
            for_each="inputs.quest",
            **{key: given[key] for key in _OF_THE_NODE & given.keys()},
        )
        whole: dict[str, Any] = {key: given[key] for key in _OF_THE_PLAN & given.keys()} | {
            "inputs": self.inputs | {"quest": items}
        }
        return Plan.model_construct(**whole, nodes={GROUP: node})

    def columns(self) -> list[str]:
        """The keys of `item` that it reads."""
        paths = (path for site in sites(self) for found in site.expressions() for path in found.paths)
        return list(
            dict.fromkeys(path[1] for path in paths if path[0] == "item" and path[1:] and isinstance(path[1], str))
        )

    def fixed(self, workspace: Path) -> dict[str, str]:
        """The digests of its scripts, of the modules that those import from the workspace, and of `protect`."""
        scripts = set(self._scripts())
        unread = [path for path in scripts if path.endswith(".py")]
        while unread:
            new = set(_imported(workspace, unread.pop())) - scripts
            scripts |= new
            unread += new
        anywhere = (
            f"**/{each}" if glob.has_magic(each) and "/" not in each else each.lstrip("/") for each in self.protect
        )
        patterns = {*(glob.escape(path) for path in scripts if OPEN not in path), *anywhere}
        return {pattern: digest(workspace, pattern) for pattern in sorted(patterns)}

    def _scripts(self) -> Iterator[str]:
        for check in (*self.post, *self.sealed, *self.review):
            for command in commands_of(check):
                yield from (path for path, is_code in named_files(command, "") if is_code and path != ".")
            if isinstance(check, checks.TestsCheck) or "pytest" in str(commands_of(check)):
                yield from (*RUNNER_SETTINGS, "tests/conftest.py")
            if isinstance(check, checks.CallCheck):
                yield from _module_files(str(check.call).partition(":")[0].removesuffix(".py"))
        for judge in self.judges.models if self.judges else ():
            yield from (path for path, is_code in named_files(judge.command or "", "") if is_code)


def read_gate(path: Path) -> Gate:
    def problems(gate: Gate) -> Iterator[Problem]:
        for problem in plan_problems(gate.plan({})):
            place = problem.place[2:] if problem.place[0] == "nodes" else problem.place
            yield replace(problem, place=place[1:] if place[:1] == ("ask",) else place)
        if not (gate.post or gate.sealed or gate.review):
            yield Problem(("post",), "a gate needs a check, since only a check can pass an item")

    return load_document(Gate, text_of(path), str(path), problems)


def _module_files(module: str, folder: str = "") -> Iterator[str]:
    parts = module.replace(".", "/").split("/")
    for depth in range(1, len(parts) + 1):
        path = posixpath.join(folder, *parts[:depth])
        yield from (f"{path}.py", f"{path}/__init__.py")


def _imported(workspace: Path, script: str) -> Iterator[str]:
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse((workspace / script).read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None)
                for name in (f"{module}.{each.name}" if module else each.name for each in node.names):
                    files = (file for folder in ("", posixpath.dirname(script)) for file in _module_files(name, folder))
                    yield from (file for file in files if (workspace / file).is_file())
