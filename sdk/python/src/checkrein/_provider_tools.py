"""Tools that a provider runs by itself, such as web search. No call of one can be stopped."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ._json import field

#: How the types of the tools that the program itself runs begin.
_LOCAL_TOOLS = (
    *("apply_patch", "bash_", "browser_", "computer", "custom", "function", "local_shell"),
    *("memory_", "namespace", "object", "text_editor_"),
)
_DECLARATIONS = {"name", "title", "toolSpec", "cachePoint", "function_declarations"}


def provider_tools(settings: Mapping[str, Any], *, guards_mcp: bool = False) -> Iterator[str]:
    """The kind of each one that a request offers, in its `extra_body` too.

    With `guards_mcp`, an MCP server whose every call comes back for approval is left out.
    """
    for part in (settings, settings.get("extra_body")):
        yield from _kinds(field(part, "tools") or (), guards_mcp)
        if field(part, "mcp_servers"):
            yield "mcp"
        if isinstance(field(part, "web_search_options"), Mapping):
            yield "web_search"


def _kinds(tools: Iterable[Any], guards_mcp: bool) -> Iterator[str]:
    for tool in tools:
        if not isinstance(tool, Mapping):
            continue
        kind = tool.get("type")
        if kind is None and not tool.keys() & _DECLARATIONS:
            yield from tool  # Gemini's, such as `{"google_search": {}}`.
        elif kind == "shell":
            yield from (
                [kind] if field(tool.get("environment"), "type") not in (None, "local") else []
            )
        elif kind == "mcp" and guards_mcp and tool.get("require_approval") in (None, "always"):
            continue
        elif kind and not kind.startswith(_LOCAL_TOOLS):
            yield kind.removesuffix("_toolset")


def require_listed(kinds: Iterable[str], listed: Collection[str]) -> None:
    for kind in kinds:
        name = re.sub(r"(_preview)?(_[0-9]+)*$", "", kind)
        # A search for tools only shows the model more of those that are guarded.
        if name not in listed and not name.startswith("tool_search"):
            raise TypeError(
                f"the provider runs the tool {name!r}, so it cannot be guarded;"
                f" to use it unguarded, pass `provider_tools=[{name!r}]`"
            )
