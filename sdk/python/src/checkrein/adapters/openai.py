"""The OpenAI SDK's Chat Completions and Responses APIs."""

from typing import Any

from .._json import field, given, recordable
from .._session import Call
from ..outcome import Outcome
from ._turns import TurnGuard, content_blocks, echoed

#: OpenAI runs these itself, though they have a `call_id`.
_HOSTED = ("clock_call", "program")


def _function(call: Any) -> Call:
    # Some providers write no arguments as an empty string.
    return field(call, "name"), field(call, "arguments") or {}


def _custom(call: Any) -> Call:
    return field(call, "name"), {"input": field(call, "input")}


def _chat_calls(completion: Any) -> Any:
    if not (choices := field(completion, "choices")):
        return None
    message = field(choices[0], "message")
    legacy = field(message, "function_call")
    return field(message, "tool_calls") or ([legacy] if legacy else [])


def _read_chat(call: Any) -> list[Call]:
    if custom := field(call, "custom"):
        return [_custom(custom)]
    if not field(function := field(call, "function") or call, "name"):
        raise TypeError(f"a tool call of type {field(call, 'type')!r} cannot be guarded")
    return [_function(function)]


def _answer_chat(call: Any, outcome: Outcome) -> dict[str, Any]:
    if not field(call, "function", "custom"):
        return {"role": "function", "name": outcome.tool_name, "content": outcome.text}
    return {"role": "tool", "tool_call_id": field(call, "id"), "content": outcome.text}


def _members(value: Any) -> Any:
    """As the model wrote it: the SDK's objects add the members that it left out."""
    plain = recordable(value)
    return given(**plain) if isinstance(plain, dict) else plain


def _read_response(item: Any) -> list[Call]:
    kind = str(field(item, "type"))
    match kind:
        case "function_call" | "mcp_approval_request":
            return [_function(item)]
        case "custom_tool_call":
            return [_custom(item)]
        case "shell_call" if field(field(item, "environment"), "type") not in (None, "local"):
            return []  # It has run in OpenAI's container.
        case "computer_call" if actions := field(item, "actions"):
            return [("computer", _members(action)) for action in actions]
        case "shell_call" | "local_shell_call" | "computer_call" | "apply_patch_call":
            return [(kind.removesuffix("_call"), _members(field(item, "action", "operation")))]
        case "tool_search_call" if field(item, "execution") == "client":
            return [("tool_search", field(item, "arguments"))]
    is_hosted = kind in _HOSTED or field(item, "execution") == "server"
    if field(item, "call_id") and not is_hosted and not kind.endswith("_output"):
        raise TypeError(f"an item of type {kind!r} cannot be guarded")
    return []


def _answer_response(item: Any, outcome: Outcome) -> dict[str, Any]:
    kind, ok = field(item, "type"), outcome.status == "ok"
    answer = {"type": f"{kind}_output", **echoed(item, "call_id", "caller", "namespace")}
    match kind:
        case "shell_call":
            limit = echoed(field(item, "action"), "max_output_length")
            return {**answer, **limit, "output": _shell_output(outcome)}
        case "local_shell_call":
            return {**answer, "id": field(item, "call_id"), "output": outcome.text}
        case "apply_patch_call":
            return {**answer, "status": "completed" if ok else "failed", "output": outcome.text}
        case "computer_call":
            return {**answer, **_screenshot(outcome)}
        case "tool_search_call":
            found = outcome.result if ok else []
            return {**answer, "type": "tool_search_output", "execution": "client", "tools": found}
        case "mcp_approval_request":
            # OpenAI would run the model's own arguments, and not a person's edit.
            approve = ok and outcome.result is not False and not outcome.edited
            answer = {"type": "mcp_approval_response", "approval_request_id": field(item, "id")}
            return {**answer, "approve": approve, **({} if ok else {"reason": outcome.text})}
    kinds = "input_text", "input_image", "input_file"
    return {**answer, "output": content_blocks(outcome, kinds, "input_text")}


def _shell_output(outcome: Outcome) -> list[Any]:
    def entry(stdout: str, stderr: str, code: int) -> dict[str, Any]:
        return {"stdout": stdout, "stderr": stderr, "outcome": {"type": "exit", "exit_code": code}}

    if outcome.status != "ok":
        return [entry("", outcome.text, 1)]
    entries = outcome.result if isinstance(outcome.result, list) else [outcome.result]
    if not all(field(each, "outcome") for each in entries):
        return [entry(outcome.text, "", 0)]
    return [entry(outcome.guidance, "", 0), *entries] if outcome.guidance else entries


#: One white pixel. The answer to a computer call must be an image, even if nothing was done.
_BLANK = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEA"
    "sTj2FAAAAABJRU5ErkJggg=="
)


def _screenshot(outcome: Outcome) -> dict[str, Any]:
    image = outcome.result if outcome.status == "ok" else _BLANK
    if isinstance(image, str):
        image = {"type": "computer_screenshot", "image_url": image}
    return (
        {"output": image} if outcome.status == "ok" else {"output": image, "status": "incomplete"}
    )


#: Takes a completion, and guards its first choice. Add `tool_results` to the messages.
guard_openai_tool_calls = TurnGuard(_chat_calls, _read_chat, _answer_chat, needs_usage=True)
#: Takes a response. Add `tool_results` to the next input.
guard_openai_response = TurnGuard(
    lambda response: field(response, "output"), _read_response, _answer_response, needs_usage=True
)
