"""A peer on the official Python SDK.

peer.py server                    serves the tools "add" and "fail"
peer.py MODE CALLS COMMAND...     makes CALLS, a JSON list of [tool, arguments],
                                  of COMMAND, and prints a line for each result
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer


def serve() -> None:
    server = MCPServer("peer")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def fail() -> None:
        raise ValueError("as asked")

    server.run()


async def call(mode: str, calls: str, command: str, *args: str) -> None:
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        for tool, arguments in json.loads(calls):
            result = await client.call_tool(tool, arguments)
            print("error" if result.is_error else result.content[0].text)


if sys.argv[1] == "server":
    serve()
else:
    asyncio.run(call(*sys.argv[1:]))
