"""A plan's `tools`: Python functions and MCP servers, by name."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Tag, model_validator

from replan.planner.plan.values import CommandLine, Function, Many, Model, Text, Variable

Effect = Literal["idempotent", "once", "irreversible"]


class FunctionTool(Model):
    """A Python function, used as `tool: NAME`."""

    call: Function
    """The function, as module:function."""
    description: Text | None = None
    """What a proposer is told that it does. By default, the first paragraph of its docstring."""
    effect: Effect | None = None
    """Whether it may run again when a call died with no result. By default, once."""


class McpServer(Model):
    """An MCP server, whose tools are used as `tool: SERVER.TOOL`."""

    mcp: CommandLine
    """The server's http(s) URL, or the argument list or shell string that starts it on stdio."""
    env: dict[Variable, Text] | None = None
    """Environment variables to add, for a server that is started."""
    headers: dict[str, Text] | None = None
    """HTTP headers to send, for a server at a URL."""
    only: Many[Text] | None = None
    """The tools that may be used. By default, all that the server lists."""
    effect: Effect | None = None
    """The effect of each of its tools. By default, once if the server says it is not destructive, else irreversible."""

    @property
    def url(self) -> str | None:
        return self.mcp if isinstance(self.mcp, str) and re.match(r"(?i)https?://", self.mcp) else None

    def allows(self, tool: str) -> bool:
        return self.only is None or tool in self.only

    @model_validator(mode="after")
    def _fits_its_transport(self) -> Self:
        if self.url and self.env:
            raise ValueError("env is for a server that is started; a server at a URL takes headers")
        if self.headers and not self.url:
            raise ValueError("headers are for a server at an http(s) URL; a server that is started takes env")
        return self


def _kind(value: Any) -> str | None:
    keys = value.model_fields_set if isinstance(value, Model) else value if isinstance(value, dict) else ()
    kinds = [kind for kind in ("call", "mcp") if kind in keys]
    return f"<{kinds[0]}>" if len(kinds) == 1 else None


def _name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"'{name}' cannot be the name of a tool; use letters, digits, - and _")
    return name


Tool = Annotated[
    Annotated[FunctionTool, Tag("<call>")] | Annotated[McpServer, Tag("<mcp>")],
    Discriminator(_kind, custom_error_type="tool", custom_error_message="a tool has exactly one of call and mcp"),
]
Tools = dict[Annotated[str, AfterValidator(_name)], Tool]
"""A name has no dot, so the first dot in `SERVER.TOOL` always ends the server's name."""
