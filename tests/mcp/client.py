"""An official PyPI client, with the command line, input and output of client.mjs."""

import asyncio
import contextlib
import importlib
import json
import os
import sys

GENERATION, TARGET, *ARGS = sys.argv[1:]
if GENERATION == "1":
    sys.path.insert(0, os.environ["MCP_1_PACKAGE"])

import mcp  # noqa: E402
from mcp.client.streamable_http import streamable_http_client  # noqa: E402
from mcp.types import ElicitResult  # noqa: E402


async def agree(*_):
    return ElicitResult(action="accept", content={"sure": True})


def transport():
    if not TARGET.startswith("http"):
        return mcp.stdio_client(mcp.StdioServerParameters(command=TARGET, args=ARGS))
    http = importlib.import_module("httpx" if GENERATION == "1" else "httpx2")
    client = http.AsyncClient(headers=json.loads(ARGS[0]), timeout=60, trust_env=False)
    return streamable_http_client(TARGET, http_client=client)


@contextlib.asynccontextmanager
async def connect():
    if GENERATION == "1":
        async with (
            transport() as (read, write, *_),
            mcp.ClientSession(read, write, elicitation_callback=agree) as session,
        ):
            yield session, (await session.initialize()).protocolVersion
    else:
        async with mcp.Client(transport(), elicitation_callback=agree) as client:
            yield client, client.protocol_version


async def main():
    async with connect() as (client, version):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        print(json.dumps({"version": version, "tools": tools}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                result = await client.call_tool(**json.loads(line))
                print(result.model_dump_json(by_alias=True), flush=True)
            except Exception as error:
                print(json.dumps({"raised": str(error)}), flush=True)


asyncio.run(main())
