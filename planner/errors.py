"""The errors that replan raises on purpose. The caller's mistakes are apart from the engine's."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a plan."""


class ReplanError(Exception):
    """Base of every error that replan raises on purpose."""


class BadInput(ReplanError):
    """The request was refused, and nothing changed."""


class EngineError(ReplanError):
    """The engine could not go on. A run that it was driving can be resumed."""


class RunLost(EngineError):
    """Temporal no longer has the run's workflow open, or the ledger no longer has what that workflow rests on."""


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a plan."""

    place: Place
    message: str
    file: str | None = None
    line: int | None = None

    @property
    def path(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.place)[1:]

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (source, self.path, self.message) if part)


class PlanError(BadInput):
    """A plan or a bridge is invalid. `problems` lists everything that is wrong with it."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)
        super().__init__("\n".join(map(str, self.problems)))


def nearest(name: str, known: Iterable[str]) -> str:
    """A "did you mean" clause, or nothing. The search is bounded, since a plan may have 200,000 names."""
    close = get_close_matches(name.lower(), list(islice(known, 500)), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
