"""What is known of a tool and its server, and the three ways in which a call of one can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replan.planner.errors import ReplanError
from replan.planner.evidence import Fact
from replan.planner.plan.tools import Effect, McpServer

LIST_SECONDS = 120.0


@dataclass(frozen=True)
class Server:
    """An MCP server of the plan, ready to be reached."""

    name: str
    spec: McpServer = field(repr=False)
    """With its templates filled."""
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    """A stdio server's environment, to which the spec's `env` is added."""


class Unreachable(ReplanError):
    """A server could not be started, reached or asked for its tools."""

    def __init__(self, facts: list[Fact]) -> None:
        super().__init__("; ".join(f"{fact.where}: {fact.actual}" for fact in facts))
        self.facts = facts


@dataclass(frozen=True)
class ToolInfo:
    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Effect


@dataclass(frozen=True)
class Output:
    value: Any


@dataclass(frozen=True)
class Failed:
    """The tool reported a failure, or was never called."""

    facts: list[Fact]
    sent: bool
    """False when it is certain that the tool did not run."""


@dataclass(frozen=True)
class NoResult:
    """The call was sent and no result came, so nobody knows whether it had its effect."""

    fact: Fact


Outcome = Output | Failed | NoResult
