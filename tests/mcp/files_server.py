"""A server on the official SDK, which speaks both generations of the protocol.

It uses stdio. Given a bearer token, it prints a port and serves Streamable HTTP there: streams that
can be resumed at /events/mcp, and plain JSON at /json/mcp.
"""

import asyncio
import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.streamable_http import EventMessage, EventStore
from pydantic import BaseModel, Field
from starlette.responses import Response

# Over HTTP, the stateless protocol repeats this argument in a header, which the server checks.
Content = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Content"})]


class Consent(BaseModel):
    sure: bool


class Size(BaseModel):
    bytes: int


def ask():
    return Elicit("Delete it?", Consent)


def files():
    server = MCPServer("files", log_level="ERROR")

    @server.tool()
    def write_file(path: str, content: Content) -> str:
        Path(path).write_text(content)
        return "written"

    @server.tool()
    def delete_file(path: str, consent: Annotated[Consent, Resolve(ask)]) -> str:
        if consent.sure:
            Path(path).unlink()
        return "done"

    @server.tool()
    async def measure(path: str, context: Context) -> Size:
        """Closes its stream first, so that a client must resume it for the result."""
        await context.close_sse_stream()
        await asyncio.sleep(0.05)
        return Size(bytes=Path(path).stat().st_size)

    @server.tool()
    async def announce(context: Context) -> str:
        await context.session.send_tool_list_changed()
        return "sent"

    return server


class Events(EventStore):
    """One store for all sessions, whose ids can be guessed."""

    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        stream, _ = self.events[int(last_event_id) - 1]
        for number, (own, message) in enumerate(self.events, 1):
            if own == stream and message and number > int(last_event_id):
                await send_callback(EventMessage(message, str(number)))
        return stream


async def serve_http(token):
    streaming, plain = files(), files()
    apps = {
        "/events/mcp": streaming.streamable_http_app(
            streamable_http_path="/events/mcp", event_store=Events(), retry_interval=20
        ),
        "/json/mcp": plain.streamable_http_app(
            streamable_http_path="/json/mcp", json_response=True
        ),
    }

    async def app(scope, receive, send):
        is_known = (b"authorization", f"Bearer {token}".encode()) in scope["headers"]
        await (apps[scope["path"]] if is_known else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    async with streaming.session_manager.run(), plain.session_manager.run():
        config = uvicorn.Config(app, lifespan="off", log_level="error")
        await uvicorn.Server(config).serve([listener])


if sys.argv[1:]:
    asyncio.run(serve_http(sys.argv[1]))
else:
    files().run()
