"""One call of an MCP tool: checked before it is sent, sent at most once, and judged by what came back."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import Any, cast

import httpx2
from mcp import types
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from replan.activities.processes.invoke import too_large
from replan.activities.schemas import misfits
from replan.activities.tools.base import Failed, NoResult, Outcome, Output, Server
from replan.activities.tools.connections import Connection, Connections, cause
from replan.planner import limits
from replan.planner.errors import nearest
from replan.planner.evidence import Fact

IDEMPOTENCY_KEY = "replan/idempotency-key"
"""Its name in a request's `_meta`."""

# The SDK makes up errors of its own for a reply that it could not get or read, such as a gateway's 504.
_SDK_CODES = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST)
_SDK_HTTP_ERROR = "Server returned an error response"
_MOST_CHARS = 1000


@dataclass
class Call:
    server: Server
    tool: str
    arguments: dict[str, Any]
    idempotency_key: str
    sent: bool = False

    @property
    def where(self) -> str:
        return f"{self.server.name}.{self.tool}"

    async def make(self, connections: Connections, deadline: float | None) -> Outcome:
        """Raises Unreachable."""
        try:
            async with (
                asyncio.timeout(None if deadline is None else deadline - time.time()),
                connections.use(self.server) as (connection, tools),
            ):
                if facts := self._objections(tools):
                    return Failed(facts, sent=False)
                return await self._send(connection, tools[self.tool])
        except TimeoutError as error:
            return self._broken(error)

    def _objections(self, tools: dict[str, types.Tool]) -> list[Fact]:
        if self.tool not in tools:
            actual = f"no tool '{self.tool}'{nearest(self.tool, tools)}"
            return [Fact(self.where, f"a tool that the plan may use of {self.server.name}", actual)]
        return self._misfits(self.arguments, tools[self.tool].input_schema, "arguments that fit")

    def _misfits(self, value: Any, schema: dict[str, Any], expected: str) -> list[Fact]:
        try:
            errors = misfits(value, schema, formats=False)
        except Exception:  # The server's schema is at fault, so the value is not judged here.
            return []
        return [Fact(f"{self.where} {error.json_path}", expected, error.message[:_MOST_CHARS]) for error in errors]

    async def _send(self, connection: Connection, tool: types.Tool) -> Outcome:
        meta = cast(types.RequestParamsMeta, {IDEMPOTENCY_KEY: self.idempotency_key})
        try:
            client = await connection.client()
            self.sent = True
            # Client.call_tool would send it again after some errors, and when the server asks for input.
            result = await client.session.call_tool(self.tool, self.arguments, meta=meta, allow_input_required=True)
        except Exception as error:
            return self._broken(error)
        if not isinstance(result, types.CallToolResult):
            return Failed([Fact(self.where, "a result", "it asked for more input")], sent=True)
        return self._read(result, tool.output_schema)

    def _broken(self, error: Exception) -> Outcome:
        fact = Fact(self.where, "a result", cause(error))
        unconnected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        # Once a reply has begun to stream, a failure to connect is only the SDK's try at resuming it.
        if not self.sent or isinstance(error, SessionNotFoundError) or (unconnected and "HTTP request" in str(error)):
            return Failed([fact], sent=False)
        if isinstance(error, MCPError) and error.code not in _SDK_CODES and error.message != _SDK_HTTP_ERROR:
            return Failed([fact], sent=True)
        return NoResult(fact)

    def _read(self, result: types.CallToolResult, schema: dict[str, Any] | None) -> Outcome:
        text = "\n".join(map(_text, result.content))
        value = text if result.structured_content is None else result.structured_content
        if result.is_error:
            return Failed([Fact(self.where, "a result", text or value or "an error")], sent=True)
        if schema is not None:
            value = result.structured_content
            if facts := self._misfits(value, schema, "a result that fits the tool's output schema"):
                return Failed(facts, sent=True)
        try:
            size = len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
        except ValueError as error:
            return Failed([Fact(self.where, "JSON", str(error))], sent=True)
        return Failed([too_large(self.where, size)], sent=True) if size > limits.OUTPUT_BYTES else Output(value)


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return str(block.uri)
    return f"[{block.type}]"
