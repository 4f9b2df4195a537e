"""What a reader is told about a run. `--json` prints these."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.evidence import Fact
from replan.planner.run.messages import Entry
from replan.planner.run.states import State

Standing = Literal["running", "interrupted", "waiting", "verified", "aborted"]
Cause = Literal["gave up", "gate changed", "review check", "judges", "no check", "checks"]


@dataclass(slots=True)
class NodeStatus:
    goal: str = ""
    needs: list[str] = field(default_factory=list)
    state: State = "pending"
    attempts: int = 0
    """How often an action was started."""
    origin: str = "author"
    """Who wrote the action that ran last: author, proposer or person."""
    output: Any = None
    facts: list[Fact] = field(default_factory=list)
    """Why it last failed. Empty once it is verified."""
    skipped: bool = False
    reused: bool = False
    """It was verified in the run that this one was forked from."""
    undone: bool | None = None
    """Whether its `undo` succeeded. None if that was not due."""
    override: dict[str, Any] | None = None
    """Who accepted it, and why, when no check passed it."""
    item: str | None = None
    """For an `ask`: TODO, PASS, REVIEW or DONE."""
    items: int | None = None
    """How many children its `for_each` made."""
    evidence: dict[str, Any] = field(default_factory=dict)
    """The last attempt's `checks`, `digests` and `notes`."""


@dataclass(slots=True)
class Asked:
    """What an `ask` asked and was answered. Each text is cut to a size that can be read."""

    prompt: str
    fields: dict[str, str]
    answer: str | None
    """As JSON. None if the agent gave up."""
    cause: Cause
    """What kept it from passing."""
    final: bool


@dataclass(slots=True)
class Escalation:
    run: str
    id: str
    node: str | None
    reason: str
    facts: list[Fact]
    answers: list[str]
    """The `resolve` options that apply."""
    at: float
    about_requires: bool = False
    asked: Asked | None = None
    """For an `ask`, in the inbox."""


@dataclass(slots=True)
class Cost:
    calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0

    def add(self, seconds: float, tokens: int = 0, usd: float = 0.0) -> None:
        self.calls, self.tokens, self.usd = self.calls + 1, self.tokens + tokens, self.usd + usd
        self.seconds = round(self.seconds + seconds, 3)


@dataclass(slots=True)
class Spent:
    repairs: int = 0
    replans: int = 0
    churn: float = 0.0
    tokens: int = 0
    usd: float = 0.0
    generation: Cost = field(default_factory=Cost)
    """Proposers' samples."""
    verification: Cost = field(default_factory=Cost)
    """Candidates' checks, rehearsals and judges."""
    tools: Cost = field(default_factory=Cost)
    """`tool` actions."""


@dataclass(slots=True)
class RunSummary:
    id: str
    goal: str
    status: Standing
    created: float
    seconds: float
    """From the workflow's start to its end, or to now."""
    escalations: list[Escalation]
    """The open ones."""


@dataclass(slots=True)
class RunStatus(RunSummary):
    workspace: str
    nodes: dict[str, NodeStatus]
    done_when: NodeStatus | None
    spent: Spent
    quarantine: list[dict[str, Any]]

    @property
    def outputs(self) -> dict[str, Any]:
        """The output of each verified node."""
        return {id: node.output for id, node in self.nodes.items() if node.state == "verified"}


def facts_of(entry: Entry) -> list[Fact]:
    return [Fact(**fact) for fact in entry.data.get("facts", ())]
