"""Guarding each call that a `ToolNode` runs."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import base as tools
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ..._dispatch import Framed, GuardOptions
from ..._intercept import intercept, setting
from ..._json import field, is_data, plain_result
from ..._modes import finish
from ..._pauses import Pausable
from ..._pausing import call_pausable
from ..._session import Session
from ...outcome import Outcome
from .._guard import Guard
from ._interrupts import can_pause, drop_answer, interruption
from ._scope import RUN_ID, Scope, configurable, scope

Result = ToolMessage | Command[Any]


async def guard_call(
    guard: Guard, session: Session, request: ToolCallRequest, handler: Callable[..., Any]
) -> Result:
    call = request.tool_call

    async def run(cleared: Outcome) -> Framed:
        edited = request.override(tool_call={**call, "args": cleared.args})
        approved = edited if cleared.edited else request
        own = Scope(guard.nested(), cleared=copy.deepcopy(_identity(approved)))
        try:
            with setting(scope, own):
                result = await session.api.transport.resolve(handler(approved))
        except ParentCommand as command:
            return Framed(command, None)  # A subagent's handoff to its parent is no failure.
        return _framed(result, call["id"], own)

    def invoke(cleared: Outcome) -> Any:
        return run(cleared) if session.is_async else finish(run(cleared))

    # The model's message names the turn, as the model itself may not be metered.
    asked = _asking(request)
    turn = session.run.turn + str(field(asked, "id"))[:100]
    options: GuardOptions = {"turn": turn, **guard.options}
    resuming = bool(configurable().get("__pregel_resuming"))
    run_id = field(field(asked, "response_metadata"), RUN_ID)
    pausable = Pausable(str(call["id"]), GraphInterrupt, resuming, run_id)
    if guard.pauses and can_pause(request):
        pausable.suspend, pausable.on_resume = interruption, drop_answer
    outcome = await call_pausable(session, (call["name"], call["args"]), invoke, options, pausable)
    if not outcome.ran:
        return ToolMessage(outcome.text, tool_call_id=call["id"], name=call["name"], status="error")
    if outcome.error is not None:
        raise outcome.error
    if isinstance(outcome.result, ParentCommand):
        raise outcome.result
    if outcome.guidance and (message := _answer(outcome.result, call["id"])):
        if isinstance(message.content, str):
            message.content = f"{outcome.guidance}\n\n{message.content}"
        else:
            message.content = [{"type": "text", "text": outcome.guidance}, *message.content]
    result: Result = outcome.result
    return result


def _identity(request: ToolCallRequest) -> tuple[Any, ...]:
    return request.tool_call["id"], request.tool_call["name"], request.tool_call["args"]


def _asking(request: ToolCallRequest) -> AIMessage | None:
    state = request.state
    messages = state if isinstance(state, list) else field(state, "messages") or []
    return next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)


def _answer(part: Any, call_id: str | None) -> ToolMessage | None:
    """Finds the call's message, which a `Command` holds somewhere in its update."""
    if isinstance(part, ToolMessage):
        return part if part.tool_call_id == call_id else None
    if isinstance(part, Command):
        return _answer(part.update, call_id)
    parts = (
        part.values() if isinstance(part, dict) else part if isinstance(part, list | tuple) else ()
    )
    return next(filter(None, (_answer(each, call_id) for each in parts)), None)


def _framed(result: Any, call_id: str | None, own: Scope) -> Framed:
    if not (message := _answer(result, call_id)):
        return Framed(result, result)
    if message.status == "error":
        return Framed(result, None, error=message.content)
    return Framed(result, _data(own.results.get(call_id, message.content), message.artifact))


def _data(content: Any, artifact: Any) -> Any:
    """Where the content is only words for the model, the artifact is what rules should read."""
    if isinstance(artifact, dict) and "structured_content" in artifact:  # Of an MCP tool.
        return content if artifact["structured_content"] is None else artifact["structured_content"]
    if artifact is None or is_data(plain_result(content)):
        return content
    return plain if isinstance(plain := plain_result(artifact), dict | list) else content


@intercept(tools, "_format_output")
def _keep_result(format: Any, content: Any, artifact: Any, call_id: Any, *rest: Any) -> Any:
    """LangChain writes a result that is not plain JSON as its `str`, which no rule can read."""
    message = format(content, artifact, call_id, *rest)
    if (own := scope.get()) and isinstance(message, ToolMessage) and message is not content:
        own.results[call_id] = content
    return message


def _uncleared(request: ToolCallRequest) -> Guard | None:
    """The guard that has yet to see this call: a subagent's, or one changed or tried again."""
    if not (own := scope.get()):
        return None
    if own.cleared == _identity(request):
        own.cleared = None
        return None
    return own.guard


@intercept(ToolNode, "_execute_tool_sync")
def _blocking(execute: Any, node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (guard := _uncleared(request)):
        return execute(node, request, *rest)
    again = guard_call(guard, guard.blocking(), request, lambda r: execute(node, r, *rest))
    return finish(again)


@intercept(ToolNode, "_execute_tool_async")
async def _awaiting(execute: Any, node: ToolNode, request: ToolCallRequest, *rest: Any) -> Any:
    if not (guard := _uncleared(request)):
        return await execute(node, request, *rest)
    return await guard_call(guard, guard.awaiting(), request, lambda r: execute(node, r, *rest))
