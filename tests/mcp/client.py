"""An official PyPI client, with the command line, input and output of client.mjs."""

import asyncio
import contextlib
import json
import os
import sys

GENERATION, COMMAND, *ARGS = sys.argv[1:]
if GENERATION == "1":
    sys.path.insert(0, os.environ["MCP_1_PACKAGE"])

import mcp  # noqa: E402
from mcp.types import ElicitResult  # noqa: E402


async def agree(*_):
    return ElicitResult(action="accept", content={"sure": True})


@contextlib.asynccontextmanager
async def connect():
    server = mcp.StdioServerParameters(command=COMMAND, args=ARGS)
    if GENERATION == "1":
        async with mcp.stdio_client(server) as pipes, mcp.ClientSession(*pipes) as session:
            yield session, (await session.initialize()).protocolVersion
    else:
        async with mcp.Client(server, elicitation_callback=agree) as client:
            yield client, client.protocol_version


async def main():
    async with connect() as (client, version):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        print(json.dumps({"version": version, "tools": tools}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            result = await client.call_tool(**json.loads(line))
            print(result.model_dump_json(by_alias=True), flush=True)


asyncio.run(main())
