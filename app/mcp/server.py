"""The protocol's side: stdio, the list of tools, and turning a refusal into a tool error.

It uses the SDK's low-level server, which hands arguments over as they were sent. The other parses text that looks like
JSON. The tools themselves run on a second event loop, so this one answers while they wait for the ledger.
"""

import asyncio
import json
import sys
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from replan.activities.processes.background import Background
from replan.mcp.model import Arguments
from replan.mcp.settings import Settings
from replan.mcp.tools import Tool, instructions, tools
from replan.planner.errors import BadInput, EngineError

if TYPE_CHECKING:
    from replan.mcp.service import Service

_ERROR_CHARS = 4000
_ENGINE_FAILED = (
    "The engine could not go on, and nothing is lost. Try once more. "
    "If it fails again, tell your user: the cause is in this server's log."
)


def serve(settings: Settings) -> None:
    """Until stdin is closed."""
    offered, background = tools(settings), Background()

    @cache
    def service() -> "Service":
        from replan.mcp.service import Service  # The ledger's libraries would slow the handshake.

        return Service(settings)

    async def carry_out(tool: Tool, arguments: Arguments) -> Any:
        return tool.result.dump_python(await getattr(service(), tool.name)(arguments), mode="json")

    async def list_tools(_: object, asked: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        if asked and asked.cursor:
            raise MCPError(types.INVALID_PARAMS, "this server gave no such cursor; its tools fit on one page")
        return types.ListToolsResult(tools=[tool.listed() for tool in offered.values()])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        if not (tool := offered.get(call.name)):
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool; the tools are {', '.join(offered)}")
        try:
            result = await asyncio.wrap_future(background.start(carry_out(tool, _arguments(tool, call))))
        except BadInput as refusal:
            return _error(f"Refused, and nothing changed: {refusal}")
        except (EngineError, OSError) as error:  # Its text may quote any file.
            print(f"error: {error}", file=sys.stderr)
            return _error(_ENGINE_FAILED)
        text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=result)

    async def run() -> None:
        server: Server[Any] = Server(
            "replan",
            version=version("replan"),
            instructions=instructions(settings),
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    asyncio.run(run())
    if service.cache_info().currsize:
        background.start(service().close()).result()


def _arguments(tool: Tool, call: types.CallToolRequestParams) -> Arguments:
    try:
        return tool.takes.model_validate(call.arguments or {})
    except ValidationError as error:
        wrong = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise BadInput(f"{wrong}. {tool.name} takes {', '.join(tool.takes.model_fields)}") from None


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text[:_ERROR_CHARS])], is_error=True)
