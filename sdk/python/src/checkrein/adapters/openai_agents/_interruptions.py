"""Turning a call that waits for a person into one of the runner's interruptions.

`needs_approval` would not do: it is asked before a tool's guardrails, and not at all once the
program has approved the call, which may be before Checkrein has.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agents import FunctionToolResult, RunContextWrapper, ToolApprovalItem
from agents.run_internal.run_cancellation import _issued_approval
from agents.run_internal.tool_actions import ApplyPatchAction, CustomToolAction, ShellAction
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor

from ..._intercept import intercept, setting
from ..._json import field
from ..._pauses import Pausable


class Interrupted(Exception):
    """An agent that is used as a tool awaits an approval. The runner will call the tool again."""


class _Escalated(BaseException):
    """Not an `Exception`, which the runner would show to the model as the tool's failure."""


@dataclass
class _Execution:
    """The runner's handling of one call, from its own check for an approval to the tool's end."""

    call_id: str = ""
    item: ToolApprovalItem | None = None
    is_approved: bool = False
    has_started: bool = False


_execution: ContextVar[_Execution | None] = ContextVar("checkrein_agents_call", default=None)


def pausable_call() -> Pausable | None:
    """Only a call's first operation can pause, since a resumed call starts from the top."""
    own = _execution.get()
    if not (own and own.item) or own.has_started:
        return None
    own.has_started = True
    return Pausable(own.call_id, Interrupted, own.is_approved, None, _Escalated)


@intercept(RunContextWrapper, "get_approval_status")
def _note_call(status_of: Any, context: Any, tool_name: str, call_id: str, **rest: Any) -> Any:
    status = status_of(context, tool_name, call_id, **rest)
    if (own := _execution.get()) and not own.item:
        own.call_id, own.item = call_id, rest.get("current_invocation")
        own.is_approved = bool(status)
    # A resumed call that the program has not approved never reaches its tool's guard.
    guarded = field(field(rest.get("existing_pending"), "agent"), "_checkrein")
    if guarded and guarded.guard.pauses:
        paused = guarded.guard.awaiting().run.paused
        if status is None:
            paused.setdefault(call_id, None)
        elif not status:
            paused.pop(call_id, None)
    return status


async def _interruptible(
    context: RunContextWrapper[Any], execute: Awaitable[Any], result: Callable[[Any], Any]
) -> Any:
    own = _Execution()
    try:
        with setting(_execution, own):
            return await execute
    except _Escalated:
        assert own.item
        # The runner refuses to resume a call that it believes has run.
        if record := context._tool_invocations.get(own.call_id):
            record.executed = False
        return result(_issued_approval(context, own.item))


@intercept(_FunctionToolBatchExecutor, "_run_single_tool")
async def _function(run: Any, executor: Any, **call: Any) -> Any:
    def result(item: ToolApprovalItem) -> FunctionToolResult:
        return FunctionToolResult(tool=call["func_tool"], output=None, run_item=item)

    return await _interruptible(executor.context_wrapper, run(executor, **call), result)


@intercept(ApplyPatchAction, "execute")
@intercept(CustomToolAction, "execute")
@intercept(ShellAction, "execute")
async def _action(execute: Any, **call: Any) -> Any:
    return await _interruptible(call["context_wrapper"], execute(**call), lambda item: item)
