"""OpenAI Agents. Tools are wrapped, since a guardrail could not pass on a person's edit."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, ref

from agents import (
    Agent,
    AgentHooks,
    AgentsException,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from .._dispatch import GuardOptions, call_one, checked
from .._json import encode
from .._metering import Begun, Meter, Used, field, inclusive_usage
from .._session import Session
from ..config import Hold
from ..errors import RunStopped
from ..outcome import Outcome
from ..run import BaseRun, current_run

if TYPE_CHECKING:
    from typing_extensions import Unpack

A = TypeVar("A", bound=Agent[Any])


class _Stopped(RunStopped, AgentsException):
    """The runner lets its own kind of error through, and rewraps any other."""


def guard_agent(
    agent: A,
    run: BaseRun | None = None,
    *,
    log_turns: bool = True,
    reserve: Hold | None = None,
    model: str | None = None,
    **options: Unpack[GuardOptions],
) -> A:
    """A copy of the agent, and of each that it hands off to, that guards tools and logs turns.

    After a halt, `Runner.run` raises `RunStopped`.
    """
    meter, copies = Meter(log_turns, reserve, model), {}
    checked(options)

    def guard(agent: Any) -> Any:
        if isinstance(agent.hooks, _Hooks):
            return agent
        if id(agent) not in copies:
            hooks = _Hooks(agent.hooks or AgentHooks(), run, meter)
            guarded = agent.clone(tools=guard_tools(agent.tools, run, **options), hooks=hooks)
            copies[id(agent)] = guarded, agent  # Handoffs may go in a circle.
            guarded.handoffs = [guard_handoff(each) for each in agent.handoffs]
        return copies[id(agent)][0]

    def guard_handoff(handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return guard(handoff)

        async def on_invoke_handoff(context: RunContextWrapper[Any], arguments: str) -> Any:
            return guard(await handoff.on_invoke_handoff(context, arguments))

        wrapped = copy.copy(handoff)
        wrapped.on_invoke_handoff = on_invoke_handoff
        # A saved `RunState` finds its agent through this, and must not find the unguarded one.
        if target := handoff._agent_ref and handoff._agent_ref():
            wrapped._agent_ref = ref(guard(target))
        return wrapped

    guarded: A = guard(agent)
    return guarded


class _Hooks(AgentHooks[Any]):
    """Meters the model, and passes every event on to the agent's own hooks."""

    def __init__(self, own: AgentHooks[Any], run: BaseRun | None, meter: Meter) -> None:
        self._own, self._run, self._meter = own, run, meter
        self._begun: WeakKeyDictionary[RunContextWrapper[Any], Begun] = WeakKeyDictionary()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name not in vars(_Hooks):
                setattr(self, name, getattr(own, name))

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: Any,
        input_items: Any,
    ) -> None:
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        self._begun[context] = await self._meter.begin(_session(self._run))

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        session = _session(self._run)
        await self._meter.end(session, _used(agent, response), self._begun.pop(context, None))
        await self._own.on_llm_end(context, agent, response)
        # A final answer has been paid for and may go out. A call may be of an unguarded tool.
        if any(field(item, "type") not in ("message", "reasoning") for item in response.output):
            _stop_if_halted(session)


def _used(agent: Agent[Any], response: ModelResponse) -> Used:
    # The response does not name its model.
    is_name = isinstance(agent.model, str)
    name = str(agent.model).removeprefix("openai/") if is_name else field(agent.model, "model")
    usage = response.usage
    counts = inclusive_usage(
        usage.input_tokens,
        usage.output_tokens,
        total=usage.total_tokens,
        cached=usage.input_tokens_details.cached_tokens,
        cache_write=usage.input_tokens_details.cache_write_tokens,
        reasoning=usage.output_tokens_details.reasoning_tokens,
    )
    return Used(name if isinstance(name, str) else None, counts)


def _session(run: BaseRun | None) -> Session:
    return (run or current_run()).as_async()._session


def _stop_if_halted(session: Session) -> None:
    if session.run.halted:
        stopped = session.run.stopped()
        raise _Stopped(stopped.status, stopped.body)


def guard_tools(
    tools: Iterable[Tool], run: BaseRun | None = None, **options: Unpack[GuardOptions]
) -> list[Tool]:
    """Guarded copies of function tools. Unlike `guard_agent`, it cannot see the model's turns."""
    return [_guard(tool, run, checked(options)) for tool in tools]


def _guard(tool: Tool, run: BaseRun | None, options: GuardOptions) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        raise TypeError(f"{tool.name} is not a function tool, so it cannot be guarded")
    if getattr(tool.on_invoke_tool, "checkrein_guarded", False):
        return tool
    # The original turns its errors into text, which would be logged as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], arguments: str) -> Any:
        def invoke(call: Outcome) -> Any:
            return raising.on_invoke_tool(context, encode(call.args) if call.edited else arguments)

        session = _session(run)
        outcome = await call_one(session, (tool.name, arguments or {}), invoke, options)
        _stop_if_halted(session)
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

    vars(on_invoke_tool)["checkrein_guarded"] = True
    wrapped = copy.copy(tool)
    wrapped.on_invoke_tool = on_invoke_tool
    return wrapped


def _with_notice(result: Any, notice: str) -> Any:
    parts = result if isinstance(result, list) else [result]
    rich = ToolOutputText | ToolOutputImage | ToolOutputFileContent
    if parts and all(isinstance(part, rich) for part in parts):
        return [ToolOutputText(text=notice), *parts]
    return f"{notice}\n\n{result}"
