"""What an agent is told. `--json` and MCP give these."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replan.planner.evidence import Fact
from replan.planner.run.item_states import Told


@dataclass(frozen=True)
class Turn:
    item: str | None
    """What to submit for. None when no item is free."""
    remaining: int
    """The items that are still TODO, this one included."""
    fields: dict[str, Any] = field(default_factory=dict)
    prompt: str | None = None
    example: Any = None
    facts: list[Fact] = field(default_factory=list)
    """Why the last submission for it failed."""
    tries: int = 0
    """How many have failed."""
    wait: float | None = None
    """With no item free and some remaining: the seconds until another agent's lease ends."""
    finished: bool = False
    """No item remains, and none can still open."""
    waits_for: Literal["agents", "person", "engine"] | None = None
    """Why no item is free, though the work is not finished."""


@dataclass(frozen=True)
class Judged:
    verdict: Literal["PASS", "FAIL", "REVIEW"]
    state: Told
    tries: int
    facts: list[Fact]
    remaining: int
    finished: bool


@dataclass(frozen=True)
class Tally:
    TODO: int
    PASS: int
    REVIEW: int
    DONE: int
    RECOVERING: int
    """Outside a quest: asks that the ladder has taken over, and may open again."""
    remaining: int
    cancelled: bool
