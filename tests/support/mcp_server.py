"""An MCP server built with the official SDK: `mcp_server.py stdio|paged|endless`, or `http|sse FD` for a socket."""

import os
import socket
import sys
from pathlib import Path
from typing import Literal

import anyio
import uvicorn
from mcp import types
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from starlette.responses import Response

KEY = "key-0123456789"
server = MCPServer("example", log_level="CRITICAL")


@server.tool(name="add-one")
def add_one(x: int) -> dict[str, int]:
    """Add one to a number."""
    return {"sum": x + 1}


@server.tool(name="class", annotations=types.ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def classify(words: list[str], by: Literal["size", "name"] = "size") -> dict[str, list[str]]:
    return {by: words}


@server.tool(structured_output=False)
def close(text: str):
    return text


@server.tool()
def picture():
    return ["a dot", Image(data=b"dot", format="png")]


@server.tool()
def fail(lines: int = 0):
    traceback = "in a step of the import\n" * lines
    raise ToolError(f"{traceback}no such order for {KEY}")


@server.tool()
async def hang(mark: str = ""):
    if mark:
        Path(mark).touch()
    try:
        await anyio.sleep(60)
    finally:
        if mark:
            Path(mark).unlink()


@server.tool()
def die():
    os._exit(1)


@server.tool()
def about() -> dict[str, object]:
    return {"pid": os.getpid(), "env": dict(os.environ)}


async def guarded(scope, receive, send):
    allowed = scope["type"] != "http" or (b"authorization", f"Bearer {KEY}".encode()) in scope["headers"]
    await (app if allowed else Response(status_code=401))(scope, receive, send)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    names = ["a-b", "a_b", "a.b", "_link", "2fa", "__exit__", *(f"tool{n}" for n in range(294))]
    fields = {"limit": {"type": "integer"}, "from": {"type": "string"}, "note": {"type": ["string", "null"]}}
    schema = {"type": "object", "properties": fields, "required": ["from"]}
    tools = [types.Tool(name=name, description=f"About {name}.", input_schema=schema) for name in names[start:][:50]]
    more = start + 50 < len(names) or sys.argv[1] == "endless"
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 50) if more else None)


async def call_tool(context, params):
    return types.CallToolResult(content=[], structured_content={params.name: params.arguments})


async def paged():
    low = Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await low.run(*streams, low.create_initialization_options())


if sys.argv[1] == "stdio":
    server.run()
elif sys.argv[1] in ("http", "sse"):
    app = server.streamable_http_app() if sys.argv[1] == "http" else server.sse_app(sse_path="/events")
    config = uvicorn.Config(guarded, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
else:
    anyio.run(paged)
