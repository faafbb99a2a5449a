"""A server on the official SDK for the stateless protocol, which the reference servers predate."""

from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("files")


class Consent(BaseModel):
    sure: bool


def ask():
    return Elicit("Delete it?", Consent)


@server.tool()
def write_file(path: str, content: str) -> str:
    Path(path).write_text(content)
    return "written"


@server.tool()
def delete_file(path: str, consent: Annotated[Consent, Resolve(ask)]) -> str:
    if consent.sure:
        Path(path).unlink()
    return "done"


server.run()
