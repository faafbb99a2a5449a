"""Holding and settling each attempt that the runner makes at a model."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agents import (
    AgentsException,
    Model,
    ModelResponse,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
)

from ..._content import content_of, messages_of
from ..._json import field
from ..._metering import LlmCall
from ..._provider_tools import provider_tools
from ..._providers import ProviderStream
from ..._session import Session
from ..._usage import Used, lowered, provider_calls, read_reply, read_request, with_thinking_under
from ...errors import RunStopped
from .._guard import Guard

_PARAMETERS = "system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs"


class _Stopped(RunStopped, AgentsException):
    """The runner lets its own kind of error through, and rewraps any other."""


def stop_if_halted(session: Session) -> None:
    if session.run.halted:
        stopped = session.run.stopped()
        raise _Stopped(stopped.status, stopped.body)


class MeteredModel:
    """Stands in for the model, whose class and other members the runner still sees."""

    def __init__(self, model: Model, guard: Guard) -> None:
        self._model, self._guard = model, guard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self._model)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        return False  # The model would report under its own identity, which the runner lacks.

    async def get_response(self, **request: Any) -> ModelResponse:
        call = await self._begin(request)
        replies: list[Any] = []
        try:
            with call.waiting():
                response = await _tapped(self._model, replies.append).get_response(**request)
        except BaseException as error:
            # An answer that was cut off or refused is an error here, and has been paid for.
            await (call.done(read_reply(replies[0])) if replies else call.failed(error))
            raise
        used = read_reply(replies[0]) if replies else Used(None, _usage(response))
        hosted = provider_calls(response.output)
        await call.done(replace(used, provider_tools=hosted, content=content_of(response)))
        self._stop_before_calls(response.output)
        return response

    async def stream_response(self, *args: Any, **request: Any) -> AsyncIterator[Any]:
        request |= zip((*_PARAMETERS, "tracing"), args, strict=False)
        call, reader = await self._begin(request), _Stream(self._model)
        model = _tapped(self._model, reader.chunks.read)
        events = call.async_stream(model.stream_response(**request), reader)
        async with aclosing(events):
            async for event in events:
                # The runner may read no further than the last event.
                if used := reader.used():
                    await call.done(used)
                    self._stop_before_calls(field(field(event, "response"), "output") or ())
                yield event

    def _stop_before_calls(self, output: Any) -> None:
        # A final answer has been paid for, and may go out.
        if any(field(item, "type") not in ("message", "reasoning") for item in output):
            stop_if_halted(self._guard.awaiting())

    async def _begin(self, request: dict[str, Any]) -> LlmCall:
        """Also changes the request's settings to what the hold and the count need."""
        settings: ModelSettings = request["model_settings"]
        schema = request["output_schema"]
        prompt = [
            request["system_instructions"],
            request["input"],
            schema.json_schema() if schema and not schema.is_plain_text() else None,
            [_declared(each) for each in (*request["tools"], *request["handoffs"])],
        ]
        extras = {**(settings.extra_args or {}), "extra_body": settings.extra_body}
        self._guard.check_provider_tools(provider_tools(extras))
        asked = read_request(
            field(self._model, "model"), prompt, {"max_tokens": settings.max_tokens, **extras}
        )
        asked.messages = messages_of(request["system_instructions"], request["input"])
        asked.continues = bool(field(request, "previous_response_id", "conversation_id"))
        asked.previous_response_id = request.get("previous_response_id")
        asked.client = field(self._model, "_client")
        asked.base_url = field(asked.client or self._model, "base_url")
        call = await self._guard.meter.begin(self._guard.awaiting(), asked)
        settings = request["model_settings"] = copy.copy(settings)
        settings.preserve_raw_usage = True
        settings.include_usage = settings.include_usage is not False
        if limit := call.lowered_limit:
            settings.max_tokens = limit
            for name in ("extra_args", "extra_body"):
                if extra := lowered(getattr(settings, name), limit):
                    setattr(settings, name, extra)
                    settings.max_tokens = None
                elif extra := getattr(settings, name):
                    setattr(settings, name, with_thinking_under(extra, limit))
        return call


def _declared(tool: Any) -> list[Any]:
    return [
        field(tool, "name", "tool_name"),
        field(tool, "description", "tool_description"),
        field(tool, "params_json_schema", "input_json_schema", "format"),
    ]


def _tapped(model: Model, read: Callable[[Any], Any]) -> Model:
    """Shows `read` OpenAI's own response or its chunks, whose tier and model name get dropped."""
    if type(model) not in (OpenAIChatCompletionsModel, OpenAIResponsesModel):
        return model
    own: Any = copy.copy(model)
    fetch = own._fetch_response

    async def tap(chunks: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
        async with aclosing(chunks):
            async for chunk in chunks:
                read(chunk)
                yield chunk

    async def fetch_and_show(*args: Any, **kwargs: Any) -> Any:
        reply = await fetch(*args, **kwargs)
        if isinstance(reply, tuple):  # Chat Completions, streamed.
            reply[1]._iterator = tap(reply[1]._iterator)
        elif not kwargs.get("stream"):
            read(reply)
        return reply

    own._fetch_response = fetch_and_show
    return own  # type: ignore[no-any-return]


def _usage(response: Any) -> Any:
    raw = field(response, "raw_usage", "_agents_sdk_raw_usage")
    # The framework writes zeros for usage that never came.
    counted = any(field(response.usage, f"{kind}_tokens") for kind in ("input", "output", "total"))
    return raw or (response.usage if counted else None)


class _Stream(ProviderStream):
    """Any model streams events of the Responses API, but most make them up from their own."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._is_own = isinstance(model, OpenAIResponsesModel)
        self._response: Any = None
        self.chunks = ProviderStream()

    def read(self, chunk: Any) -> int:
        self._response = field(chunk, "response") or self._response
        return super().read(chunk)

    def used(self) -> Used | None:
        if not (used := super().used()) or self._is_own:
            return used
        return self.chunks.used() or replace(used, model=None, usage=_usage(self._response))
