"""An MCP server on the official SDK, with scripted tools, listed two to a page.

With no argument it serves stdio. With a file descriptor it serves streamable HTTP on that listening socket.
"""

import json
import os
import sys
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a", "b"]}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
HINTS = {
    "wipe": types.ToolAnnotations(destructive_hint=True, read_only_hint=True),
    "say": types.ToolAnnotations(destructive_hint=False, idempotent_hint=True),
    "whoami": types.ToolAnnotations(read_only_hint=True),
    "fail": types.ToolAnnotations(idempotent_hint=True),
    **dict.fromkeys(("refuse", "hang", "die")),
}
TOOLS = [
    types.Tool(name="add", description="Add two numbers.", input_schema=NUMBERS, output_schema=SUM),
    *(types.Tool(name=name, input_schema={"type": "object"}, annotations=hints) for name, hints in HINTS.items()),
]
CURSORS = [None, "", "a", "b", None]


async def list_tools(context, params):
    if os.environ.get("NEVER_LISTS"):
        await anyio.sleep_forever()
    page = CURSORS.index(params.cursor if params else None)
    return types.ListToolsResult(tools=TOOLS[2 * page : 2 * page + 2], next_cursor=CURSORS[page + 1])


async def call_tool(context, params):
    arguments, structured = params.arguments or {}, None
    if mark := arguments.get("mark"):
        with open(mark, "a") as file:
            file.write("called\n")
    match params.name:
        case "add":
            structured = {"sum": arguments["a"] + arguments["b"]}
        case "whoami":
            print("token is", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
            token = context.request.headers.get("x-token") if context.request else os.environ.get("TOKEN")
            key = params.meta["replan/idempotency-key"]
            structured = {"pid": os.getpid(), "cwd": str(Path.cwd()), "token": token, "key": key}
        case "refuse":
            raise MCPError(types.INTERNAL_ERROR, "the database is locked")
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                Path(f"{mark}.cancelled").touch()
        case "die":
            os._exit(1)
    text = types.TextContent(text="x" * arguments.get("size", 0) or f"{params.name} spoke")
    return types.CallToolResult(content=[text], structured_content=structured, is_error=params.name == "fail")


server = Server("scripted", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def behind_a_gateway(app):
    """It answers 504 to a call with the argument `gateway`, plays an older server at /old, and redirects /to/URL."""

    async def gateway(scope, receive, send):
        if scope["type"] != "http" or scope["method"] != "POST":
            return await app(scope | {"path": "/mcp"}, receive, send)
        if scope["path"].startswith("/to/"):
            await send(
                {"type": "http.response.start", "status": 307, "headers": [(b"location", scope["raw_path"][4:])]}
            )
            return await send({"type": "http.response.body"})
        first = [await receive()]
        while first[-1].get("more_body"):
            first.append(await receive())
        message = json.loads(b"".join(part["body"] for part in first))
        slow = "gateway" in message.get("params", {}).get("arguments", {})
        if slow or (scope["path"] == "/old" and message.get("method") == "server/discover"):
            await send({"type": "http.response.start", "status": 504 if slow else 400, "headers": []})
            return await send({"type": "http.response.body"})

        async def replay():
            return first.pop(0) if first else await receive()

        return await app(scope | {"path": "/mcp"}, replay, send)

    return gateway


if __name__ == "__main__":
    if sys.argv[1:]:
        import socket

        import uvicorn

        config = uvicorn.Config(behind_a_gateway(server.streamable_http_app()), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        anyio.run(serve_stdio)
