"""A suite of tasks and the strategies to try on it, and the plans that they make."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, Field

from replan.client.files import text_of
from replan.planner.errors import BadInput, Place, PlanError, Problem, nearest
from replan.planner.plan.checks import Check
from replan.planner.plan.document import Document
from replan.planner.plan.load import build, checked
from replan.planner.plan.model import Budget, Node, Plan
from replan.planner.plan.selection import Generate, Score, Strategy
from replan.planner.plan.values import Many, Model, Text

_NAME = re.compile(r"\w[\w.-]{0,63}")
_MERGED = ("files", "oracle_files", "generate")
_CEILINGS = ("tokens", "usd", "deadline", "sample_timeout")
_NO_RECOVERY = {"repairs": 0, "replans": 0}


def _inside(files: dict[str, str]) -> dict[str, str]:
    for name in files:
        if posixpath.normpath(name) != name or name.partition("/")[0] in ("", ".", "..") or not name.isprintable():
            raise ValueError(f"'{name}' is not a plain path inside the workspace")
        if any(str(folder) in files for folder in PurePosixPath(name).parents):
            raise ValueError(f"'{name}' lies under another file")
    return files


Files = Annotated[dict[str, Text], AfterValidator(_inside)]


class Task(Model):
    goal: Text = ""
    files: Files = Field(default_factory=dict)
    """The workspace at the start."""
    generate: dict[str, Any] = Field(default_factory=dict)
    post: Many[Check] = ()
    sealed: Many[Check] = ()
    score: Score | None = None
    oracle: Many[Check] = ()
    """Checks that tell whether accepted work is right. No strategy's run has them."""
    oracle_files: Files = Field(default_factory=dict)
    reference: Files = Field(default_factory=dict)
    """Files that solve the task."""

    def over(self, shared: "Task") -> "Task":
        merged = {key: getattr(shared, key) | getattr(self, key) for key in _MERGED}
        return shared.model_copy(update=self.given() | merged)

    def plan(self, strategy: Mapping[str, Any], budget: Budget, repeat: int) -> Plan:
        """Each repeat has a node of another name, and so other seeds."""
        how = build(Generate, {**self.generate, **strategy})
        node = Node(goal=self.goal, generate=how, post=self.post, sealed=self.sealed, score=self.score)
        return checked(Plan(budget=budget, nodes={f"repeat{repeat}": node}), {})

    def for_oracle(self, work: Mapping[str, str]) -> dict[str, str]:
        references = {f"reference/{name}": text for name, text in self.reference.items()}
        return {**self.files, **work, **references, **self.oracle_files}


class _Suite(Task):
    tasks: Annotated[dict[str, Any], Field(min_length=1)]


def checking(checks: Sequence[Check]) -> Plan:
    """A plan that only runs checks, in the sandbox."""
    node = Node(run=("true",), proposed=True, effect="idempotent", post=tuple(checks))
    return checked(Plan(budget=Budget(**_NO_RECOVERY), nodes={"check": node}), {})


def read_suite(file: Path, only: Sequence[str] = ()) -> dict[str, Task]:
    """Raises PlanError with every fault of the file."""
    document = Document(text_of(file), str(file))
    problems, tasks = list[Problem](), {}

    @contextmanager
    def under(*place: str, skip: int = 0) -> Iterator[None]:
        try:
            yield
        except PlanError as error:
            problems.extend(replace(each, place=(*place, *each.place[skip:])) for each in error.problems)

    with under():
        suite = build(_Suite, document.value)
        with under("generate"):
            build(Generate, suite.generate)
        for name, written in suite.tasks.items():
            with under("tasks", name):
                own = build(Task, written)
                with under("tasks", name, "generate"):
                    build(Generate, own.generate)
                tasks[name] = own.over(suite)
    for name, task in tasks.items() if not problems else ():
        problems += [Problem(("tasks", name, *place), message) for place, message in _faults(name, task)]
        with under("tasks", name, skip=2):
            task.model_copy(update={"goal": "-"}).plan({}, Budget(), 1)
        with under("tasks", name, "oracle", skip=3):
            checking(task.oracle)
    if problems or document.problems:
        raise PlanError([*document.problems, *map(document.locate, problems)])
    if unknown := next((name for name in only if name not in tasks), None):
        raise BadInput(f"the suite has no task '{unknown}'{nearest(unknown, tasks)}")
    return {name: task for name, task in tasks.items() if not only or name in only}


def _faults(name: str, task: Task) -> Iterator[tuple[Place, str]]:
    if not _NAME.fullmatch(name):
        yield (), "a task's name has up to 64 letters, digits and _ . -"
    if not task.goal.strip():
        yield (), "say what to write, under `goal`"
    if not task.generate.get("writes"):
        yield ("generate",), "name what a candidate writes, under `writes`"
    if not (task.post or task.sealed):
        yield (), "give `post` or `sealed`: a check decides what is accepted"
    for hidden in task.oracle_files.keys() & task.files.keys():
        yield ("oracle_files", hidden), "it is also among `files`, which a strategy can read"
    try:
        _inside(task.for_oracle(task.reference))
    except ValueError as error:
        yield (), str(error)


def strategy_from(text: str) -> dict[str, Any]:
    """`NAME`, or `NAME:KEY=VALUE,...` with keys of `generate`."""
    name, _, rest = text.partition(":")
    if name not in (known := get_args(Strategy)):
        raise BadInput(f"there is no strategy '{name}'{nearest(name, known) or '; there are ' + ', '.join(known)}")
    settings = [each.partition("=") for each in rest.split(",")] if rest else []
    if not all(equals for _, equals, _ in settings):
        raise BadInput(f"write a strategy's settings as in best_of_n:n=8,temperature=0.8; got '{text}'")
    chosen = {key: value for key, _, value in settings} | {"strategy": name}
    if "tokens" in chosen:
        raise BadInput("every strategy has the same budget; use --budget tokens=N")
    try:
        build(Generate, chosen)
    except PlanError as error:
        raise BadInput(f"--strategy {text}: {error}") from None
    return chosen


def budget_from(given: Mapping[str, str]) -> Budget:
    if other := next((key for key in given if key not in _CEILINGS), None):
        raise BadInput(f"an eval's budget has {', '.join(_CEILINGS)}, and not '{other}'")
    return build(Budget, {**given, **_NO_RECOVERY})
