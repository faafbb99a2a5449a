"""An MCP server on stdio, whose text is for a model and whose structured content is for rules."""

from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("orders")


@server.tool()
def get_order() -> CallToolResult:
    text = TextContent(type="text", text="The order is paid.")
    return CallToolResult(content=[text], structured_content={"status": "paid"})


@server.tool()
def wipe() -> str:
    return "wiped"


server.run()
