"""A peer on the official Python SDK.

peer.py server                    serves the tools "add", "fail", "ask" and "slow"
peer.py MODE CALLS COMMAND...     makes CALLS, a JSON list of [tool, arguments],
                                  of COMMAND, and prints a line for each result
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ElicitResult
from pydantic import BaseModel


class Consent(BaseModel):
    sure: bool


def serve() -> None:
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

    server.run()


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
    serve()
else:
    asyncio.run(call(*sys.argv[1:]))
