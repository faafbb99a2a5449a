"""Pydantic AI."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn
from pydantic_ai.usage import RequestUsage

from .._dispatch import GuardOptions, call_one, checked
from .._metering import Begun, Meter, Used, inclusive_usage
from .._session import Session
from ..config import Hold
from ..outcome import Outcome
from ..run import BaseRun, current_run

if TYPE_CHECKING:
    from pydantic_ai.capabilities import WrapToolExecuteHandler
    from pydantic_ai.models import ModelRequestContext
    from typing_extensions import Self, Unpack


class CheckreinCapability(AbstractCapability[Any]):
    """Guards every tool and logs every turn.

    After a halt, the agent raises `RunStopped` before its next request.
    """

    def __init__(
        self,
        run: BaseRun | None = None,
        *,
        log_turns: bool = True,
        reserve: Hold | None = None,
        model: str | None = None,
        **options: Unpack[GuardOptions],
    ) -> None:
        super().__init__()
        self._run, self._options = run, checked(options)
        self._meter = Meter(log_turns, reserve, model)
        self._begun: Begun | None = None
        self._counted: list[RequestUsage] = []

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # A capability that retries a tool must come through the guard each time.
        return CapabilityOrdering(position="innermost")

    def _session(self) -> Session:
        return (self._run or current_run()).as_async()._session

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._begun, own._counted = None, []
        return own

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._begun = await self._meter.begin(self._session())
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        session, begun, self._begun = self._session(), self._begun, None
        # A `FallbackModel` rejects responses out of this hook's sight. Others have come through it.
        for attempt in response.failed_attempts or ():
            if attempt.usage and not any(attempt.usage is usage for usage in self._counted):
                self._counted.append(attempt.usage)
                await self._meter.end(session, _used(attempt.model_name, attempt.usage), None)
        self._counted.append(response.usage)
        used = _used(response.model_name or request_context.model.model_name, response.usage)
        used.partial = response.state != "complete" or response.usage.unmeasured_requests > 0
        await self._meter.end(session, used, begun)
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        async def invoke(cleared: Outcome) -> Any:
            if cleared.edited:
                return await handler(await _validate(ctx, replace(call, args=cleared.args)))
            return await handler(args)

        proposal = call.tool_name, call.args or {}
        outcome = await call_one(self._session(), proposal, invoke, self._options)
        if not outcome.ran:
            raise ToolFailed(outcome.text)
        if outcome.error is not None:
            raise outcome.error
        return (
            _with_notice(outcome.result, outcome.guidance) if outcome.guidance else outcome.result
        )


def _used(model: str, usage: RequestUsage) -> Used:
    counts = inclusive_usage(
        usage.input_tokens,
        usage.output_tokens,
        cached=usage.cache_read_tokens,
        cache_write=usage.cache_write_tokens,
        reasoning=usage.output_reasoning_tokens,
    )
    return Used(model, counts)


async def _validate(ctx: RunContext[Any], call: ToolCallPart) -> dict[str, Any]:
    """Edited arguments as the tool's own types, past its own validators."""
    validated = ctx.tool_manager and await ctx.tool_manager.validate_tool_call(call)
    if not validated or not validated.args_valid or validated.validated_args is None:
        raise ToolFailed("A person edited the arguments into ones that the tool does not take.")
    return validated.validated_args


def _with_notice(result: Any, notice: str) -> ToolReturn[Any]:
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=notice)
    content = [result.content] if isinstance(result.content, str) else result.content or []
    return replace(result, content=[notice, *content])
