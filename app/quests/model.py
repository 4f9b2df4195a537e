"""What an agent is told. `--json` and MCP give these."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.evidence import Fact
from replan.planner.run.messages import ItemState


@dataclass(frozen=True)
class Turn:
    item: str | None
    """What to submit for. None when no item is free."""
    remaining: int
    """The items that are still TODO, this one included. The work is finished only at 0."""
    fields: dict[str, Any] = field(default_factory=dict)
    prompt: str | None = None
    example: Any = None
    facts: list[Fact] = field(default_factory=list)
    """Why the last submission for it failed."""
    tries: int = 0
    """How many have failed."""
    wait: float | None = None
    """With no item free and some remaining: the seconds until another agent's lease ends."""


@dataclass(frozen=True)
class Judged:
    verdict: Literal["PASS", "FAIL", "REVIEW"]
    state: ItemState
    tries: int
    facts: list[Fact]
    remaining: int


@dataclass(frozen=True)
class Tally:
    TODO: int
    PASS: int
    REVIEW: int
    DONE: int
    remaining: int
