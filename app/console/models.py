"""What the API takes and gives. The docstrings become its OpenAPI description."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from replan.planner.run.messages import Choice
from replan.views.model import Asked, Standing
from replan.views.watched import Pause, Span

T = TypeVar("T")
R = TypeVar("R")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Page(Model, Generic[T]):
    items: list[T]
    page: int
    """From 1. A number past the end gives the last page."""
    pages: int
    total: int

    def holding(self, items: list[R]) -> "Page[R]":
        return Page(items=items, page=self.page, pages=self.pages, total=self.total)


def page_of(every: Sequence[R], page: int, size: int, show: Callable[[R], T]) -> Page[T]:
    pages = max(1, -(-len(every) // size))
    page = min(page, pages)
    return Page(items=list(map(show, every[(page - 1) * size : page * size])), page=page, pages=pages, total=len(every))


class Refusal(Model):
    error: str


class RunRow(Model):
    id: str
    goal: str
    status: Standing
    created: float
    """Seconds since 1970, like every `at`."""
    seconds: float
    escalations: int
    """How many are open."""


class Line(Model):
    """One entry of a run's history, in words."""

    seq: int
    at: float
    node: str | None
    kind: str
    sentence: str
    details: list[str]


class FactText(Model):
    where: str
    expected: str | None
    actual: str


class Tier(Model):
    """One level of the cascade."""

    level: str
    entered: int
    verdicts: dict[str, int]
    """How many had each of pass, fail, unknown, duplicate, unchecked and pending."""
    sentence: str
    """What became of those that did not pass."""


class CandidateRow(Model):
    index: int
    fate: str
    level: str
    sentence: str


class Funnel(Model):
    """One search."""

    kind: str
    strategy: str
    at: float
    outcome: str
    winner: int | None
    held: bool | None
    """Whether the node was then verified with the winner."""
    sentence: str
    tiers: list[Tier]
    candidates: list[CandidateRow]
    cost: dict[str, str]
    """Of generation, verification and tools, in words."""


class Case(Model):
    """An open escalation, with what a person needs to answer it."""

    run: str
    run_goal: str
    id: str
    node: str | None
    goal: str
    action: str
    """The node's action in the plan, as YAML."""
    replacement: str
    """The action that last took its place, if one did."""
    asked: Asked | None
    """For an `ask`: the question and the answer."""
    reason: str
    meaning: str
    at: float
    facts: list[FactText]
    search: Funnel | None
    """The `generate` search that led here."""
    tried: list[Line]
    """The latest things that were tried for this node, in order."""
    tried_earlier: int
    blocked: list[str]
    """The first nodes that cannot go on without an answer."""
    blocked_total: int
    answers: dict[str, str]
    """The choices that it takes, each with what it would do."""
    budget: dict[str, float | None]
    """The ceilings now in force."""
    can_undo: bool


class Allowance(Model):
    name: str
    spent: float
    ceiling: float | None
    per: str | None
    """What the ceiling applies to, when that is not the whole run."""


class Run(RunRow):
    seq: int
    """The last entry of its history. Nodes, revisions and history change only when this does."""
    workspace: str
    tally: dict[str, int]
    """How many nodes have each label."""
    done_when: str | None
    """The label of the plan's finish line, if it has one."""
    waiting: list[str]
    """The first nodes that have an open escalation."""
    cases: list[Case]
    """Open escalations that are about the run, and not about one of its nodes."""
    revisions: int
    budgets: list[Allowance]
    cost: dict[str, str]
    """Of generation, verification and tools, in words."""
    quarantined: int
    can_undo: bool
    temporal_url: str | None


class NodeRow(Model):
    id: str
    goal: str
    label: str
    """Its state; or `accepted` when a person overrode its checks; or `skipped`."""
    attempts: int
    origin: str
    waits: bool
    """It, or one of its items, has an open escalation."""
    problem: str | None
    """The first fact of its last failure."""
    items: dict[str, int] | None
    """For a `for_each`, how many of its items have each label."""


class Box(NodeRow):
    needs: list[str]
    """Those on this page."""
    elsewhere: int
    """How many of its edges lead to other pages."""


class Quarantined(Model):
    node: str
    signature: str
    action: str


class CheckResult(Model):
    stage: str
    check: str
    verdict: str


class CandidateCheck(CheckResult):
    facts: list[FactText]


class Judge(Model):
    name: str
    answers: dict[str, bool]
    flaw: str | None


class Candidate(CandidateRow):
    round: int
    parents: list[int]
    tokens: int
    proposer: str | None
    settings: dict[str, Any]
    facts: list[FactText]
    """Why it failed, if no check says."""
    checks: list[CandidateCheck]
    """Sealed ones included."""
    notes: list[str]
    score: float | None
    rating: float | None
    marks: list[float | None]
    judges: list[Judge]
    changes: str | None
    """Its difference from the workspace."""
    files: dict[str, str]
    reply: str
    """The rest of its reply, as JSON."""


class Evidence(Model):
    attempt: int
    checks: list[CheckResult]
    digests: dict[str, str]
    notes: list[str]
    output: str | None
    large_output: bool
    """The output is left out, and has an address of its own."""


class Node(NodeRow):
    """The six-tuple, with the node's history. `pre`, `action`, `post` and `settings` are YAML."""

    pre: str
    action: str
    repairs: list[str]
    """Other actions that took its place, in order."""
    post: str
    settings: str
    evidence: Evidence | None
    state: str
    override: dict[str, Any] | None
    """Who accepted it, and why, when no check passed it."""
    needs: list[str]
    """The first of them."""
    needs_total: int
    facts: list[FactText]
    history: list[Line]
    """The latest entries, in order."""
    history_earlier: int
    cases: list[Case]


class Excerpt(Model):
    text: str
    bytes: int
    """The size of the whole."""
    cut: bool


class Log(Excerpt):
    source: str
    stream: str


class Logs(Model):
    attempt: int | None
    attempts: list[int]
    """Those that printed something."""
    logs: list[Log]


class Track(Model):
    node: str
    spans: list[Span]


class Timeline(Page[Track]):
    now: float
    """In working time."""
    pauses: list[Pause]


class DiffRow(Model):
    before: str | None
    after: str | None


class Change(Model):
    """What one revision did to one node."""

    revision: int
    cause: Line
    origin: str
    node: str | None
    kind: Literal["added", "changed", "dropped"] | None
    rows: list[DiffRow]


class Stop(Model):
    note: str | None = None
    """Why; kept in the history."""
    undo: bool = False
    """When the run is aborted, run the `undo` actions of its verified nodes."""


class Reply(Stop):
    choice: Choice
    run: str | None = None
    """The command, for the choice `run`."""
    bridge: str | None = None
    """YAML or JSON text, for the choice `bridge`."""
    budget: dict[str, Any] | None = None
    """New ceilings, for the choice `budget`."""


class Result(Model):
    message: str
    needs_resume: bool = False
    """The run cannot go on from the console. The message says what to do."""
