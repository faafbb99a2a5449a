"""The Anthropic SDK's Messages API."""

from typing import Any

from .._json import field
from .._session import Call
from ..outcome import Outcome
from ._turns import TurnGuard, content_blocks, echoed

_BLOCKS = ("text", "image", "document", "search_result", "tool_reference", "browser_state")


def _read(block: Any) -> list[Call]:
    kind = str(field(block, "type"))
    if kind == "tool_use":
        return [(field(block, "name"), field(block, "input"))]
    # Anthropic has already run the calls of these two kinds.
    if kind.endswith("tool_use") and kind not in ("server_tool_use", "mcp_tool_use"):
        raise TypeError(f"a block of type {kind!r} cannot be guarded")
    return []


def _answer(block: Any, outcome: Outcome) -> dict[str, Any]:
    return {
        "type": "tool_result",
        "tool_use_id": field(block, "id"),
        "content": content_blocks(outcome, _BLOCKS, "text"),
        "is_error": outcome.status != "ok",
        **echoed(block, "toolset_name"),
    }


#: Takes a message or its `content`. Send `tool_results` as the content of the next user message.
guard_anthropic_tool_uses = TurnGuard(
    lambda message: field(message, "content"), _read, _answer, needs_usage=False
)
