"""A gate file, and the plan that it stands for: one `ask` for each item."""

import glob
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from replan.activities.asks.fixity import digest
from replan.activities.sources import PART_OF_A_CHECK, Sources
from replan.client.files import text_of
from replan.planner import limits
from replan.planner.errors import Problem
from replan.planner.plan.asks import Ask, Question
from replan.planner.plan.checks import Check
from replan.planner.plan.expressions import OPEN
from replan.planner.plan.load import load_document
from replan.planner.plan.model import Budget, Node, Plan, Sandbox
from replan.planner.plan.references import sites
from replan.planner.plan.selection import Judges
from replan.planner.plan.validate import plan_problems
from replan.planner.plan.values import Bare, Data, Duration, Many, Text, Variable
from replan.planner.scrutiny.exposure import hands_over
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
    """The sandbox of the checks, or false for none. By default they have one if a program is given the submission."""
    protect: Many[Text] = ()
    """Files, folders and globs that the verdicts depend on, besides the checks' own scripts."""
    inputs: dict[str, Data] = Field(default_factory=dict)
    secrets: Many[Variable] = ()
    notify: Many[Text] = ()
    remind: Duration | None = None
    budget: Budget | None = None
    parallel: int = Field(default=16, ge=1, le=limits.PARALLEL)

    @field_validator("sandbox", mode="before")
    @classmethod
    def _yes_or_no(cls, value: Any) -> Any:
        value = value.value() if isinstance(value, Bare) else value
        if not isinstance(value, bool | dict | Sandbox):
            raise ValueError("write `false` for no sandbox, `{}` for the default one, or keys such as `network: true`")
        return {} if value is True else None if value is False else value

    def plan(self, items: dict[str, str], **ask: Any) -> Plan:
        """`items` stands for the list, which the ledger holds."""
        given = {key: value for key, value in self.given().items() if value is not None}
        asked = {key: value for key, value in given.items() if key in Question.model_fields}
        node = Node.model_construct(
            for_each="inputs.quest",
            **{key: given[key] for key in _OF_THE_NODE & given.keys()},
        )
        by_default = "sandbox" not in self.model_fields_set and hands_over(node)
        sandbox = None if by_default else self.sandbox is not None
        node = node.model_copy(update={"ask": Ask.model_construct(**asked, **ask, final=True, sandbox=sandbox)})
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

    def fixed(self, workspace: Path, modules: Path) -> dict[str, str]:
        """The digests of its scripts, of what those import or run in turn, and of `protect`."""
        sources = Sources(workspace, [modules], follows=PART_OF_A_CHECK)
        scripts = {path for check in (*self.post, *self.sealed, *self.review) for path in sources.of_check(check)}
        for judge in self.judges.models if self.judges else ():
            scripts |= sources.of_command(judge.command or "")
        anywhere = (
            f"**/{each}" if glob.has_magic(each) and "/" not in each else each.lstrip("/") for each in self.protect
        )
        patterns = {*(glob.escape(path) for path in scripts if OPEN not in path), *anywhere}
        return {pattern: digest(workspace, pattern) for pattern in sorted(patterns)}


def read_gate(path: Path) -> Gate:
    def problems(gate: Gate) -> Iterator[Problem]:
        for problem in plan_problems(gate.plan({})):
            place = problem.place[2:] if problem.place[0] == "nodes" else problem.place
            yield replace(problem, place=place[1:] if place[:1] == ("ask",) else place)
        if not (gate.post or gate.sealed or gate.review):
            yield Problem(("post",), "a gate needs a check, since only a check can pass an item")

    return load_document(Gate, text_of(path), str(path), problems)
