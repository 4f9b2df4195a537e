"""One connection to each MCP server, opened when it is needed and again after it broke. All on one event loop."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from replan.activities.processes.commands import shell, tail
from replan.activities.processes.forks import python
from replan.activities.processes.logs import Log
from replan.activities.tools import guard
from replan.activities.tools.base import LIST_SECONDS, Server, ToolInfo, Unreachable
from replan.planner import limits
from replan.planner.evidence import Fact

START_SECONDS = 120.0
"""Long enough for npx or uvx to fetch a server first."""
_MOST_PAGES = 1000

# With no handler, Python would print the SDK's complaints, which quote a server's output unmasked.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    """A task of its own holds it open, since the SDK's contexts must be left by the task that entered them."""

    def __init__(self, server: Server, log: Path, markers: Mapping[str, str]) -> None:
        self.users = 0
        self.calls = 0
        """How many of its users are past the listing."""
        self.retired = False
        """It takes no new calls, and ends with the last that it has."""
        self.proven = False
        """It has listed its tools at least once."""
        self._server = server
        self._log = log
        self._markers = markers
        self._client: Client | None = None
        self._error: BaseException = ConnectionError("the connection was closed")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._ending = asyncio.Event()
        self.task = asyncio.create_task(self._hold())

    async def client(self) -> Client:
        await self._settled.wait()
        if not self._client:
            raise ConnectionError(cause(self._error))
        return self._client

    def end(self) -> None:
        self.retired = True
        self._ending.set()
        # An open connection gets a moment to say goodbye, which lets an HTTP server free what it holds.
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + (2 if self._client else 0))

    def stderr(self) -> list[Fact]:
        return [Fact("stderr", None, text)] if (text := tail(self._log)) else []

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self._client = await self._connect(stack)
                    self._settled.set()
                    await self._ending.wait()
        except Exception as error:
            self._error = error
        finally:
            self._client, self.retired = None, True
            self._settled.set()

    async def _connect(self, stack: AsyncExitStack) -> Client:
        server, spec = self._server, self._server.spec
        if spec.url:
            timeout = httpx2.Timeout(30, read=None, pool=None)  # How long a tool may take is for its node to say.
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=spec.headers, timeout=timeout))
            transport = streamable_http_client(
                spec.url, http_client=http, max_sse_event_size=2 * limits.OUTPUT_BYTES, keep_open_on_network_error=True
            )
        else:
            program, *arguments = python(guard.__name__, str(os.getpid()), *shell(spec.mcp))
            env = {**server.env, **(spec.env or {})}
            parameters = StdioServerParameters(command=program, args=arguments, env=env, cwd=server.cwd)
            transport = stdio_client(parameters, stack.enter_context(_pipe_to(Log(str(self._log), self._markers))))
        return await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))


class Connections:
    def __init__(self, logs: Path, markers: Mapping[str, str]) -> None:
        self._logs = logs
        self._markers = markers
        self._open: list[tuple[Server, Connection]] = []
        self._closed = False

    async def tools(self, server: Server) -> list[ToolInfo]:
        async with self.use(server) as (_, tools):
            return [_info(tool, server) for tool in tools.values()]

    @asynccontextmanager
    async def use(self, server: Server) -> AsyncIterator[tuple[Connection, dict[str, types.Tool]]]:
        """A connection that has just listed its tools. Raises Unreachable.

        Listing is safe to repeat and a call is not. So it is the listing that finds out that a server
        died while it was idle, and the call that follows is not left in doubt.
        """
        while True:
            with self._borrowed(server) as connection:
                worked_before = connection.proven
                try:
                    async with asyncio.timeout(START_SECONDS):
                        client = await connection.client()
                    # A server that does one thing at a time lists nothing during a call, however long that takes.
                    async with asyncio.timeout(None if connection.calls else LIST_SECONDS):
                        tools = await _listed(client, server)
                except Exception as error:
                    connection.retired = True
                    if worked_before:
                        continue
                    facts = [Fact(server.name, "an MCP server that answers", cause(error)), *connection.stderr()]
                    raise Unreachable(facts) from None
                connection.proven = True
                connection.calls += 1
                try:
                    yield connection, tools
                finally:
                    connection.calls -= 1
                return

    async def close(self) -> None:
        self._closed = True
        for _, connection in self._open:
            connection.end()
        await asyncio.gather(*(connection.task for _, connection in self._open))

    @contextmanager
    def _borrowed(self, server: Server) -> Iterator[Connection]:
        if self._closed:
            raise Unreachable([Fact(server.name, "an MCP server that answers", "its worker is stopping")])
        self._open = [(known, connection) for known, connection in self._open if not connection.task.done()]
        connection = next((found for known, found in self._open if known == server and not found.retired), None)
        if not connection:
            connection = Connection(server, self._logs / f"{server.name}.log", self._markers)
            self._open.append((server, connection))
        connection.users += 1
        try:
            yield connection
        except asyncio.CancelledError:  # The server may be stuck, or still at work on what was given up.
            connection.retired = True
            raise
        finally:
            connection.users -= 1
            if connection.retired and not connection.users:
                connection.end()


async def _listed(client: Client, server: Server) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MOST_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools if server.spec.allows(tool.name)}
        if page.next_cursor in cursors:  # An empty one is a cursor like any other.
            return tools
        cursors.append(page.next_cursor)
    raise ValueError(f"its list of tools goes on for more than {_MOST_PAGES} pages")


def _info(tool: types.Tool, server: Server) -> ToolInfo:
    # By the protocol, a tool is destructive unless it says otherwise. A hint is only the server's word, so none
    # makes a tool idempotent.
    hints = tool.annotations or types.ToolAnnotations()
    destructive = not hints.read_only_hint if hints.destructive_hint is None else hints.destructive_hint
    effect = server.spec.effect or ("irreversible" if destructive else "once")
    return ToolInfo(tool.name, tool.description or "", tool.input_schema, effect)


@contextmanager
def _pipe_to(log: Log) -> Iterator[TextIO]:
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    loop = asyncio.get_running_loop()

    def copy() -> None:
        with suppress(OSError):  # There is nothing to read, or the disk is full. Neither should stop the server.
            log.write(os.read(ours, limits.MB))

    loop.add_reader(ours, copy)
    with open(theirs, "w") as stream:
        try:
            yield stream
        finally:
            loop.remove_reader(ours)
            copy()
            os.close(ours)
            log.close()


def cause(error: BaseException) -> str:
    """An error in a line, without the task groups around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
