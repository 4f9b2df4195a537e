"""What checks say and what an attempt leaves behind."""

from dataclasses import dataclass, field
from typing import Any, Literal

Ruling = Literal["pass", "fail", "unknown"]


@dataclass(frozen=True)
class Fact:
    """One difference between what was wanted and what was found."""

    where: str
    expected: Any
    actual: Any


@dataclass(frozen=True)
class Verdict:
    """The answer of a check. Unknown is neither a pass nor a fail."""

    verdict: Ruling
    facts: list[Fact] = field(default_factory=list)

    @classmethod
    def of(cls, facts: list[Fact]) -> "Verdict":
        """A pass when there is nothing to object to, else a fail."""
        return cls("fail" if facts else "pass", facts)


@dataclass(frozen=True)
class CheckRecord:
    """One check's verdict, as it is kept."""

    stage: str
    check: str
    verdict: Ruling
    facts: list[Fact]


@dataclass
class Evidence:
    """Why a node counts as done, or does not. Its output is kept beside this."""

    checks: list[CheckRecord] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that a check looked at."""
    notes: list[str] = field(default_factory=list)
    changes: str | None = None
    """What a proposer's action changed in the workspace, as a diff."""
    changed_code: bool = False
    brief: str | None = None
    """What the work was asked for with: JSON, or the digest of a blob of it."""
    skipped: bool = False
    """`when` was false, so the action did not run."""
