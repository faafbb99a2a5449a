"""Each kind of tool is wrapped, since a guardrail could not pass on a person's edit."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agents import (
    ApplyPatchTool,
    AsyncComputer,
    ComputerProvider,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    LocalShellTool,
    ShellTool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.computer import Computer
from agents.mcp.util import MCPUtil
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ..._api import new_key
from ..._dispatch import Framed, GuardOptions, Invoke, call_one
from ..._intercept import intercept, setting
from ..._json import encode, field, given, recordable
from ..._pauses import Pausable
from ..._pausing import call_pausable
from ...errors import ToolRefused
from ...outcome import Outcome
from .._guard import Guard
from ._interruptions import Interrupted, pausable_call
from ._model import stop_if_halted

_mcp_results: ContextVar[list[Any] | None] = ContextVar("checkrein_mcp_results", default=None)


@intercept(MCPUtil, "_extract_custom_data")
async def _keep_mcp_result(extract: Any, **kwargs: Any) -> Any:
    """The framework drops a result's `structuredContent` and `isError`, which rules read."""
    if (results := _mcp_results.get()) is not None:
        results.append(kwargs["result"])
    return await extract(**kwargs)


@dataclass
class ToolGuard:
    guard: Guard
    #: Entered around a tool's own code.
    scope: Callable[[], AbstractContextManager[None]] = nullcontext

    def wrap(self, tool: Any) -> Any:
        kinds: list[tuple[type[Any], str, Callable[[Any], Any]]] = [
            (FunctionTool, "on_invoke_tool", self._function),
            (CustomTool, "on_invoke_tool", self._custom),
            (ShellTool, "executor", self._shell),
            (LocalShellTool, "executor", self._shell),
            (ApplyPatchTool, "editor", partial(_Editor, self)),
            (ComputerTool, "computer", self._computer),
        ]
        for kind, member, wrap in kinds:
            if isinstance(tool, kind) and (runs := getattr(tool, member)):
                if getattr(runs, "checkrein_guarded", False):
                    return tool
                guarded, wrapped = wrap(tool), copy.copy(tool)
                guarded.checkrein_guarded = True
                setattr(wrapped, member, guarded)
                return wrapped
        self.guard.check_provider_tools(["mcp" if isinstance(tool, HostedMCPTool) else tool.name])
        return tool

    async def outcome(
        self, context: Any, name: str, args: Any, invoke: Invoke, pausable: Pausable | None = None
    ) -> Outcome:
        session = self.guard.awaiting()

        async def scoped(cleared: Outcome) -> Any:
            with self.scope():
                return await session.api.transport.resolve(invoke(cleared))

        options: GuardOptions = {"turn": session.run.turn + _turn(context), **self.guard.options}
        if pausable:
            outcome = await call_pausable(session, (name, args), scoped, options, pausable)
        else:
            outcome = await call_one(session, (name, args), scoped, options)
        # An error here would lose the state that a paused call is resumed from.
        if not (session.run.paused or session.run.may_pause):
            stop_if_halted(session)
        return outcome

    def pausable(self) -> Pausable | None:
        return pausable_call() if self.guard.pauses else None

    async def call(
        self, context: Any, name: str, args: Any, invoke: Invoke, pausable: Pausable | None = None
    ) -> Any:
        """For the kinds of tool whose errors the runner shows to the model."""
        outcome = await self.outcome(context, name, args, invoke, pausable)
        if not outcome.ran:
            raise ToolRefused(outcome)
        if outcome.error is not None:
            raise outcome.error
        is_text = isinstance(outcome.result, str) and name != "computer"
        return outcome.text if is_text else outcome.result

    @staticmethod
    def json(cleared: Outcome, arguments: str) -> str:
        return encode(cleared.args) if cleared.edited else arguments

    def _function(self, tool: FunctionTool) -> Any:
        # The original turns its errors into text, which would be logged as a success.
        raising = set_function_tool_failure_error_function(copy.copy(tool), None)

        async def on_invoke_tool(context: ToolContext[Any], arguments: str) -> Any:
            async def invoke(cleared: Outcome) -> Framed:
                results: list[Any] = []
                with setting(_mcp_results, results):
                    result = await raising.on_invoke_tool(context, self.json(cleared, arguments))
                if field(_inner_run(context), "interruptions"):
                    raise Interrupted(result)
                if not (results and tool._mcp_tool_binding):
                    return Framed(result, result)
                failed = results[0].is_error
                return Framed(result, None, result) if failed else Framed(result, results[0])

            call_id = str(field(context, "tool_call_id"))
            pausable = self.pausable() or Pausable(call_id, Interrupted, False, None)
            pausable.resuming |= bool(_inner_run(context))
            try:
                outcome = await self.outcome(context, tool.name, arguments or {}, invoke, pausable)
            except Interrupted as paused:
                return paused.args[0]
            if not outcome.ran:
                return outcome.text
            result = outcome.result
            if outcome.error is not None:
                result = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=context, error=outcome.error
                )
                if result is None:
                    raise outcome.error
            return _with_notice(result, outcome.guidance) if outcome.guidance else result

        return on_invoke_tool

    def _custom(self, tool: CustomTool) -> Any:
        async def on_invoke_tool(context: ToolContext[Any], text: str) -> Any:
            def invoke(cleared: Outcome) -> Any:
                return tool.on_invoke_tool(context, cleared.args["input"])

            return await self.call(context, tool.name, {"input": text}, invoke, self.pausable())

        return on_invoke_tool

    def _shell(self, tool: Any) -> Any:
        async def executor(request: Any) -> Any:
            action = request.data.action

            def invoke(cleared: Outcome) -> Any:
                if not cleared.edited:
                    return tool.executor(request)
                data = copy.copy(request.data)
                data.action = type(action)(**cleared.args)
                return tool.executor(replace(request, data=data))

            args = given(**recordable(action))
            pausable = self.pausable() if isinstance(tool, ShellTool) else None
            try:
                return await self.call(request.ctx_wrapper, tool.name, args, invoke, pausable)
            except ToolRefused as refusal:
                if isinstance(tool, LocalShellTool):
                    return str(refusal)  # An error of this tool would end the agent's run.
                raise

        return executor

    def _computer(self, tool: ComputerTool[Any]) -> Any:
        source: Any = tool.computer
        if isinstance(source, Computer | AsyncComputer):
            return _Computer(self, source)

        async def create(*, run_context: Any) -> _Computer:
            made = getattr(source, "create", source)(run_context=run_context)
            return _Computer(self, await _resolve(made))

        async def dispose(*, run_context: Any, computer: _Computer) -> None:
            if own := getattr(source, "dispose", None):
                await _resolve(own(run_context=run_context, computer=computer.inner))

        return ComputerProvider(create, dispose)


def _inner_run(context: ToolContext[Any]) -> Any:
    call = field(context, "tool_call")
    return call and peek_agent_tool_run_result(call, scope_id=get_agent_tool_state_scope(context))


def _turn(context: Any) -> str:
    """Tells turns apart even when only the tools are guarded, by the runner's own count."""
    usage = field(context, "usage")
    return f"{vars(usage).setdefault('_checkrein', new_key())}{usage.requests}" if usage else ""


async def _resolve(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class _Editor:
    def __init__(self, tools: ToolGuard, tool: ApplyPatchTool) -> None:
        self._tools, self._tool = tools, tool

    async def create_file(self, operation: Any) -> Any:
        def invoke(cleared: Outcome) -> Any:
            if cleared.args.get("type") not in ("create_file", "update_file", "delete_file"):
                raise ValueError("the edited operation has no known `type`")
            approved = replace(operation, **{**dict.fromkeys(names), **cleared.args})
            return getattr(self._tool.editor, approved.type)(approved)

        names = "type", "path", "diff", "move_to"
        args = given(**{name: getattr(operation, name) for name in names})
        pausable = self._tools.pausable()
        return await self._tools.call(
            operation.ctx_wrapper, self._tool.name, args, invoke, pausable
        )

    update_file = delete_file = create_file


def _action(kind: str, *names: str) -> Any:
    async def act(computer: _Computer, *values: Any, keys: Any = None) -> Any:
        method = getattr(computer.inner, kind)

        async def invoke(cleared: Outcome) -> Framed:
            args = cleared.args if cleared.edited else proposed
            if args.get("type") != kind:
                raise ValueError("an edit cannot change the `type` of an action")
            taken = inspect.signature(method).parameters.values()
            takes_keys = any(each.name == "keys" or each.kind == each.VAR_KEYWORD for each in taken)
            held = given(keys=args.get("keys")) if takes_keys and "keys" not in names else {}
            result = await _resolve(method(*(args[name] for name in names), **held))
            return Framed(result, None)  # A screenshot is too large for the trace.

        proposed = {"type": kind, **given(keys=keys), **dict(zip(names, values, strict=True))}
        return await computer.tools.call(None, "computer", proposed, invoke)

    return act


class _Computer(AsyncComputer):
    checkrein_guarded = True

    def __init__(self, tools: ToolGuard, inner: Any) -> None:
        self.tools, self.inner = tools, inner

    @property
    def environment(self) -> Any:
        return self.inner.environment

    @property
    def dimensions(self) -> Any:
        return self.inner.dimensions

    click = _action("click", "x", "y", "button")
    double_click = _action("double_click", "x", "y")
    drag = _action("drag", "path")
    keypress = _action("keypress", "keys")
    move = _action("move", "x", "y")
    screenshot = _action("screenshot")
    scroll = _action("scroll", "x", "y", "scroll_x", "scroll_y")
    type = _action("type", "text")
    wait = _action("wait")


def _with_notice(result: Any, notice: str) -> Any:
    parts = result if isinstance(result, list) else [result]
    rich = ToolOutputText | ToolOutputImage | ToolOutputFileContent
    kinds = "text", "image", "file"
    if parts and all(isinstance(part, rich) or field(part, "type") in kinds for part in parts):
        return [ToolOutputText(text=notice), *parts]
    return f"{notice}\n\n{result}"
