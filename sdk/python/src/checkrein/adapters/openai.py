"""The OpenAI SDK's Chat Completions and Responses APIs.

A custom tool's free text is guarded and dispatched as `{"input": text}`.
"""

from typing import Any

from .._metering import field
from .._session import Call
from ..outcome import Outcome
from ._turns import TurnGuard


def _function(call: Any) -> Call:
    # Some providers write no arguments as an empty string.
    return field(call, "name"), field(call, "arguments") or {}


def _custom(call: Any) -> Call:
    return field(call, "name"), {"input": field(call, "input")}


def _chat_calls(completion: Any) -> Any:
    choices = field(completion, "choices")
    return choices and (field(field(choices[0], "message"), "tool_calls") or ())


def _read_chat(call: Any) -> Call:
    custom = field(call, "custom")
    return _custom(custom) if custom else _function(field(call, "function"))


def _answer_chat(call: Any, outcome: Outcome) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": outcome.text}


def _read_response(item: Any) -> Call | None:
    read = {"function_call": _function, "custom_tool_call": _custom}.get(field(item, "type"))
    return read(item) if read else None


def _answer_response(item: Any, outcome: Outcome) -> dict[str, Any]:
    kind = f"{field(item, 'type')}_output"
    return {"type": kind, "call_id": field(item, "call_id"), "output": outcome.text}


#: Takes a completion, and guards its first choice. Add `tool_results` to the messages.
guard_openai_tool_calls = TurnGuard(_chat_calls, _read_chat, _answer_chat, log_turns=True)
#: Takes a response. Add `tool_results` to the next input.
guard_openai_response = TurnGuard(
    lambda response: field(response, "output"), _read_response, _answer_response, log_turns=True
)
