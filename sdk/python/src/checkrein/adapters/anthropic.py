"""The Anthropic SDK's Messages API."""

from typing import Any

from .._metering import field
from .._session import Call
from ..outcome import Outcome
from ._turns import TurnGuard


def _read(block: Any) -> Call | None:
    is_call = field(block, "type") == "tool_use"
    return (field(block, "name"), field(block, "input")) if is_call else None


def _answer(block: Any, outcome: Outcome) -> dict[str, Any]:
    return {
        "type": "tool_result",
        "tool_use_id": field(block, "id"),
        "content": outcome.text,
        "is_error": outcome.status != "ok",
    }


#: Takes a message or its `content`. Send `tool_results` as the content of the next user message.
guard_anthropic_tool_uses = TurnGuard(
    lambda message: field(message, "content"), _read, _answer, log_turns=False
)
