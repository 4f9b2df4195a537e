"""What a search remembers. A candidate's text stays in the ledger."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

from replan.planner.evidence import Fact
from replan.planner.run.messages import Level, RequestKind, Want

Fate = Literal[
    "waiting",  # it is sound and new, and nobody has asked for its checks
    "due",
    "vetting",
    "judging",
    "passed",
    "failed",
    "unknown",
    "duplicate",
    "unchecked",  # the search ended first
]
Ceiling = Literal["tokens", "usd", "deadline", "generate.tokens", "outage"]


@dataclass(slots=True)
class Candidate:
    index: int
    draw: int
    """The number of the errand whose receipt holds it."""
    round: int = 0
    parents: list[int] = field(default_factory=list)
    tokens: int = 0
    fate: Fate = "waiting"
    level: Level = "structure"
    """The last level of the cascade that it entered."""
    key: str = ""
    """Equal for duplicates."""
    same_as: int | None = None
    gave_up: bool = False
    vet: int | None = None
    """The number of the errand that ran its checks."""
    holds: bool = False
    """Every check passed."""
    progress: float = 0.0
    """The share of its checks that passed."""
    facts: list[Fact] = field(default_factory=list)
    score: float | None = None
    marks: list[float | None] = field(default_factory=list)
    """Each judge's share of yeses, as they come in. None for a judge that gave no answer."""
    rating: float | None = None
    reply: dict[str, Any] | None = None
    """A repair, bridge or plan that could still be chosen."""
    silence: list[Fact] = field(default_factory=list)
    """Why judges gave no answer."""
    changes: list[Fact] = field(default_factory=list)
    """Its diff and its answer, if a person may have to see it."""

    @property
    def sound(self) -> bool:
        """It is worth building on: well formed, and no copy of another."""
        return self.level not in ("structure", "duplicates")

    @property
    def standing(self) -> tuple[float, ...]:
        """Greater is better. Of equals, the first drawn."""
        score, rating = (-inf if each is None else each for each in (self.score, self.rating))
        return self.holds, self.sound, score, rating, self.progress, -self.index


@dataclass(slots=True)
class Search:
    """One try at getting a candidate that can be used."""

    kind: RequestKind
    charged: bool
    """It holds one of the run's replans."""
    id: int = 0
    opened: int = 0
    """For `generate`: the number of the attempt whose receipt holds the brief."""
    sample: int = 0
    """How many have come back."""
    wants: list[Want] = field(default_factory=list)
    """The draws that have yet to go out."""
    candidates: dict[int, Candidate] = field(default_factory=dict)
    tokens: int = 0
    ceiling: Ceiling | None = None
    flaw: str | None = None
    """Why the proposer is out of service."""
    winner: int | None = None
    override: dict[str, Any] | None = None
    """Who accepted the winner, and why."""

    @property
    def is_for_a_patch(self) -> bool:
        return self.kind in ("repair", "bridge", "plan")

    def ranked(self) -> list[Candidate]:
        return sorted(self.candidates.values(), key=lambda candidate: candidate.standing, reverse=True)

    def original(self, candidate: Candidate) -> Candidate:
        return candidate if candidate.same_as is None else self.candidates[candidate.same_as]

    def having(self, *fates: Fate) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if candidate.fate in fates]
