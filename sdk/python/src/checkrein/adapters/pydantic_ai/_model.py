"""Holding and settling each request that a model sends."""

from __future__ import annotations

import copy
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from ..._json import field, given
from ..._metering import LlmCall
from ..._provider_tools import provider_tools
from ..._usage import Used, lowered, read_request, written
from .._guard import Guard

#: In a response's `metadata`: the run in which the model wrote it.
RUN_ID = "checkrein_run_id"


def metered(model: Model, guard: Guard, on_call: Callable[[], None]) -> Model:
    """Each model of a `FallbackModel` is held and settled by itself."""
    inner = model
    while isinstance(inner, WrapperModel):
        inner = inner.wrapped
    if not isinstance(inner, FallbackModel):
        return _Metered(model, guard, on_call)
    own = copy.copy(model)
    if isinstance(own, WrapperModel):
        own.wrapped = metered(own.wrapped, guard, on_call)
    elif isinstance(own, FallbackModel):
        own.models = [metered(each, guard, on_call) for each in own.models]
    return own


def read_response(response: ModelResponse) -> Used:
    usage = response.usage
    is_known = usage.has_values() and not usage.unmeasured_requests
    hosted = [part.tool_name for part in response.parts if part.part_kind == "builtin-tool-call"]
    return Used(
        response.model_name,
        given(**{"input_tokens": 0, "output_tokens": 0, **vars(usage)}) if is_known else None,
        field(response.provider_details, "service_tier"),
        hosted,
        response_id=response.provider_response_id,
        content=[part.content for part in response.parts if part.part_kind == "text"],
    )


class _Metered(WrapperModel):
    def __init__(self, wrapped: Model, guard: Guard, on_call: Callable[[], None]) -> None:
        super().__init__(wrapped)
        self._guard, self._on_call = guard, on_call

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call, settings = await self._begin(messages, model_settings, model_request_parameters)
        return await _settled(call, super().request(messages, settings, model_request_parameters))

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        asked = request_context
        call, settings = await self._begin(
            asked.messages, asked.model_settings, asked.model_request_parameters
        )
        asked = replace(asked, model_settings=settings)
        return await _settled(call, super().compact_messages(asked, instructions=instructions))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        call, settings = await self._begin(messages, model_settings, model_request_parameters)
        opening = super().request_stream(messages, settings, model_request_parameters, run_context)
        try:
            async with AsyncExitStack() as stack:
                with call.waiting():
                    stream = await stack.enter_async_context(opening)
                events, reader = stream._get_event_iterator, _Stream(stream)
                vars(stream)["_get_event_iterator"] = lambda: call.async_stream(
                    reader.to_the_end(events()), reader
                )
                yield stream
        except BaseException as error:
            await call.failed(error)
            raise
        await call.failed(GeneratorExit())  # A stream that was read to its end is settled.

    async def _begin(
        self, messages: list[ModelMessage], asked: ModelSettings | None, parameters: Any
    ) -> tuple[LlmCall, ModelSettings | None]:
        self._on_call()
        settings: dict[str, Any] = {**(self.settings or {}), **(asked or {})}
        said = [field(part, "content", "args") for each in messages for part in each.parts]
        tools = [
            [tool.name, tool.description, tool.parameters_json_schema]
            for tool in parameters.tool_defs.values()
        ]
        instructions = [part.content for part in parameters.instruction_parts or ()]
        # A provider's own settings have its name in front, as `openai_service_tier` has.
        plain = {re.sub("^(openai|anthropic)_", "", k): value for k, value in settings.items()}
        self._guard.check_provider_tools(
            provider_tools({**plain, "tools": plain.get("native_tools")})
        )
        prompt = [said, tools, instructions, parameters.output_object]
        request = read_request(self.model_name, prompt, plain)
        parts = [(part.part_kind, field(part, "content")) for m in messages for part in m.parts]
        request.messages = [("system", instructions), *parts]
        request.base_url = self.base_url
        if request.previous_response_id != "auto":  # With that, the messages hold the history.
            request.client = field(self.wrapped, "client")
        call = await self._guard.meter.begin(self._guard.awaiting(), request)
        if not (limit := call.lowered_limit):
            return call, asked
        body = lowered(settings.get("extra_body"), limit)
        change = {"extra_body": body} if body else {"max_tokens": limit}
        return call, cast(ModelSettings, {**(asked or {}), **change})


async def _settled(call: LlmCall, request: Awaitable[ModelResponse]) -> ModelResponse:
    try:
        with call.waiting():
            response = await request
    except BaseException as error:
        await call.failed(error)
        raise
    await call.done(read_response(response))
    return response


class _Stream:
    def __init__(self, stream: StreamedResponse) -> None:
        self._stream, self._finished = stream, False

    async def to_the_end(self, events: Any) -> AsyncGenerator[Any]:
        try:
            async for event in events:
                yield event
            self._finished = not self._stream.cancelled
        finally:
            if close := field(events, "aclose"):
                await close()

    def read(self, chunk: Any) -> int:
        part = field(chunk, "delta", "part")
        return written(field(part, "content_delta", "args_delta", "content", "args"))

    def used(self) -> Used | None:
        return read_response(self._stream.get()) if self._finished else None
