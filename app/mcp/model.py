"""The tools' arguments and results. The docstring of each field is its description in the tool's schema."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from replan.planner.evidence import Fact
from replan.quests.model import Judged, Tally, Turn
from replan.views.model import Standing

T = TypeVar("T")

MOST_WAIT = 50
"""Seconds. Many clients give up on a call after a minute."""
_Wait = Annotated[float, Field(ge=0, le=MOST_WAIT, description="Seconds to wait for it to stop running.")]
_ANY_JSON = WithJsonSchema({"anyOf": [{"type": t} for t in ("object", "array", "string", "number", "boolean", "null")]})


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True)


class Paged(Arguments):
    after: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """For the next page: `more` of the last result."""


class OfQuest(Arguments):
    quest: str
    """Its id, as list_quests gives it."""


class Next(OfQuest):
    agent: str | None = None
    """Only for agents that work at once through this one connection: a name for each."""


class OfItem(OfQuest):
    item: str
    """As quest_next gave it."""


class Submit(OfItem):
    data: Annotated[Any, _ANY_JSON]
    """The answer, in the shape of the item's `example`."""


class GiveUp(OfItem):
    why: str
    """What you tried, for the person who takes over."""


class OfPlan(Arguments):
    plan: str | dict[str, Any]
    """The plan itself, as an object or as YAML or JSON text. Not a path."""


class Start(OfPlan):
    id: str | None = None
    """A name for the run. The same plan under the same name is joined or resumed, and never run twice."""
    wait: _Wait = 10


class History(Paged):
    run: str
    node: str | None = None
    """Only this node."""


class Status(History):
    wait: _Wait = 0


@dataclass(frozen=True)
class Page(Generic[T]):
    found: list[T]
    more: int | None


@dataclass(frozen=True, kw_only=True)
class Assigned(Turn):
    next_step: str


@dataclass(frozen=True)
class Ruled(Judged):
    next_step: str


@dataclass(frozen=True)
class Counted(Tally):
    quest: str
    goal: str


@dataclass(frozen=True)
class Checked:
    valid: bool
    problems: list[str]


@dataclass(frozen=True)
class Run:
    run: str
    goal: str
    status: Standing
    escalations: int


@dataclass(frozen=True)
class Waiting:
    run: str
    id: str
    node: str | None
    reason: str
    facts: list[Fact]


@dataclass(frozen=True)
class NodeRow:
    id: str
    state: str
    attempts: int
    output: Any
    facts: list[Fact]


@dataclass(frozen=True)
class Report(Run):
    counts: dict[str, int]
    waiting: list[Waiting]
    nodes: list[NodeRow]
    more: int | None
    next_step: str


@dataclass(frozen=True)
class Event:
    seq: int
    at: float
    node: str | None
    kind: str
    text: str
    facts: list[Fact]
