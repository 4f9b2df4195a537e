"""A worker's MCP servers, as its threads use them. The SDK is imported when the first one is needed."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replan.activities.processes.background import Background, result
from replan.activities.processes.control import Control
from replan.activities.tools.base import LIST_SECONDS, Failed, Outcome, Server, ToolInfo, Unreachable
from replan.planner.errors import EngineError
from replan.planner.evidence import Fact

if TYPE_CHECKING:
    from replan.activities.tools.connections import Connections


class McpServers:
    """Thread-safe. A stdio server's stderr goes to `logs`/NAME.log, with `markers` in place of secrets."""

    def __init__(self, control: Control, markers: Mapping[str, str], logs: Path) -> None:
        self._control = control
        self._markers = markers
        self._logs = logs
        self._background = Background()
        self._turn = threading.Lock()
        self._connections: Connections | None = None
        self._closed = False

    def list(self, server: Server) -> list[ToolInfo]:
        """The tools that the plan may use, by the server's own names for them. Raises Unreachable."""
        connections = self._open()
        try:
            return result(self._background.start(connections.tools(server)), self._control, LIST_SECONDS)
        except TimeoutError:
            raise Unreachable([Fact(server.name, "a list of tools", "timed out")]) from None

    def call(
        self, server: Server, tool: str, arguments: dict[str, Any], *, idempotency_key: str, deadline: float | None
    ) -> Outcome:
        """Send a call at most once. `deadline` is a `time.time()`."""
        connections = self._open()
        from replan.activities.tools.calls import Call

        call = Call(server, tool, arguments, idempotency_key)
        try:
            work = self._background.start(call.make(connections, deadline))
            return result(work, self._control, None)
        except Unreachable as error:
            return Failed(error.facts, sent=False)

    def close(self) -> None:
        """End every connection, and wait until the stdio servers are gone."""
        with self._turn:
            self._closed = True
            if self._connections:
                self._background.start(self._connections.close()).result()

    def _open(self) -> "Connections":
        self._control.check(would_be_lost=True)
        from replan.activities.tools.connections import Connections

        with self._turn:
            if self._closed:
                raise EngineError("the worker has closed its MCP servers")
            self._connections = self._connections or Connections(self._logs, self._markers)
            return self._connections
