"""The kinds of action, and how one takes another's place."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints

from replan.planner.plan.asks import Ask
from replan.planner.plan.checks import Status
from replan.planner.plan.selection import Generate, short_for
from replan.planner.plan.values import CommandLine, Data, Duration, Function, Many, Model, Text, Variable

KINDS: dict[str, tuple[str, ...]] = {
    "run": ("exit", "output"),
    "call": ("with_",),
    "http": ("output",),
    "tool": ("with_",),
    "generate": (),
    "ask": (),
}
"""Each kind of action, with the keys that only make sense beside it."""

OPTIONS = tuple(dict.fromkeys(option for options in KINDS.values() for option in options))


class Request(Model):
    """One HTTP request."""

    url: Text
    method: Annotated[str, StringConstraints(pattern=r"^[A-Za-z]+$", to_upper=True)] | None = None
    """By default GET, or POST when there is a body."""
    headers: dict[str, Text] | None = None
    json_: Data = Field(default=None, alias="json")
    """A body to send as JSON."""
    body: Text | None = None
    """A body to send as it is."""
    status: Many[Status] = ()
    """The good status codes. By default, any 2xx."""


class Action(Model):
    """What a node does: exactly one of `run`, `call`, `http`, `tool`, `generate` and `ask`."""

    run: CommandLine | None = None
    """An argument list, or a shell string for bash with -e and pipefail."""
    call: Function | None = None
    """A Python function, as module:function."""
    http: Annotated[Request, short_for("url", Request)] | None = None
    """A URL to GET, or a whole request."""
    tool: Text | None = None
    """One of the plan's `tools`: NAME for a function, or SERVER.TOOL."""
    generate: Annotated[Generate, short_for("prompt", Generate)] | None = None
    """A model writes files or an answer."""
    ask: Annotated[Ask, short_for("prompt", Ask)] | None = None
    """An outside agent or a person submits the answer."""
    exit: Many[int] = (0,)
    """The exit codes of `run` that mean success."""
    output: Literal["text", "json"] | None = None
    """How to read stdout or the reply. By default it is text, or JSON when a reply says that it is."""
    with_: dict[str, Data] | None = Field(default=None, alias="with")
    """The arguments of `call` or `tool`."""
    env: dict[Variable, Text] | None = None
    """Environment variables to add."""
    cwd: Text | None = None
    """The folder to work in, relative to the workspace."""
    timeout: Duration | None = None
    """How long the action may take. By default there is no limit."""

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in KINDS if getattr(self, kind) is not None]

    def action(self) -> "Action":
        """The action alone, without the node around it."""
        return Action.model_construct(**{k: v for k, v in self.given().items() if k in Action.model_fields})

    def patched(self, patch: "Action") -> Self:
        """This, with the keys that `patch` gives. A new kind of action drops what belonged to the old one."""
        outdated = {*KINDS, *OPTIONS} - set(KINDS[patch.kinds[0]]) if patch.kinds else set()
        return self.without(outdated).model_copy(update=patch.given())

    def doing(self, other: "Action") -> Self:
        """The same contract with another action. `env` adds up; good exit codes belong to their command."""
        if self.env and other.env:
            other = other.model_copy(update={"env": self.env | other.env})
        return self.without({"exit"}).patched(other)


def describe(action: dict[str, Any]) -> str:
    """A written action in one line, such as `run: make test`."""
    parts = ((kind, action[kind]) for kind in KINDS if action.get(kind) is not None)
    return ", ".join(f"{kind}: {what if isinstance(what, str) else json.dumps(what)}" for kind, what in parts)
