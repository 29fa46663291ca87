"""A peer on the official Python SDK.

peer.py server                    serves the tools "add", "fail", "ask" and "slow"
peer.py http                      serves them on loopback, and prints the URL
peer.py MODE CALLS COMMAND...     makes CALLS, a JSON list of [tool, arguments],
                                  of COMMAND, and prints a line for each result
"""

import asyncio
import json
import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp import Client, MCPError, StdioServerParameters
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ElicitResult
from pydantic import BaseModel


class Consent(BaseModel):
    sure: bool


def make_server() -> MCPServer:
    server = MCPServer("peer")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def fail() -> None:
        raise ValueError("as asked")

    @server.tool()
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Drop prod?", Consent)).action

    @server.tool()
    def slow(path: str) -> None:
        """Says that it has begun, and writes the file once the client has given up."""
        Path(path + ".begun").touch()
        while not Path(path + ".cancelled").exists():
            time.sleep(0.01)
        Path(path).touch()

    return server


def serve_http() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(make_server().streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([listener])


async def consent(_context: object, _params: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"sure": True})


async def appears(path: str) -> None:
    while not Path(path).exists():
        await asyncio.sleep(0.01)


async def give_up(client: Client, path: str) -> None:
    try:
        await client.call_tool("slow", {"path": path}, read_timeout_seconds=1)
    except MCPError:
        await appears(path + ".begun")
        await client.list_tools()  # by now the server has read the cancellation
        Path(path + ".cancelled").touch()
        await appears(path)
        print("written")


async def call(mode: str, calls: str, command: str, *args: str) -> None:
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=consent) as client:
        for tool, arguments in json.loads(calls):
            if tool == "slow":
                await asyncio.wait_for(give_up(client, arguments["path"]), 60)
                continue
            result = await client.call_tool(tool, arguments)
            print("error" if result.is_error else result.content[0].text)


if sys.argv[1] == "server":
    make_server().run()
elif sys.argv[1] == "http":
    serve_http()
else:
    asyncio.run(call(*sys.argv[1:]))
