"""Metering each chat model where it calls its provider, which is inside any retry or fallback."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from contextvars import ContextVar
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from ..._intercept import intercept, setting
from ..._json import field
from ..._metering import LlmCall
from ..._modes import finish
from ..._provider_tools import provider_tools
from ..._session import Session
from ..._usage import LIMIT_NAMES, Used, count, lowered, read_request, written
from ._scope import Scope, current

#: A chat model that calls another is metered once.
_inside: ContextVar[bool] = ContextVar("checkrein_in_model", default=False)

#: The fields in which chat models keep their limit on output.
_LIMIT_FIELDS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_SETTINGS = ("extra_body", "inference_geo", "mcp_servers", "n", "service_tier", "speed")


def read_message(message: AIMessage | None, model: Any = None) -> Used:
    metadata, counts = field(message, "response_metadata"), field(message, "usage_metadata")
    name = field(metadata, "model_name", "model", "model_id") or model
    content = field(message, "content")
    if field(counts, "total_cost") == 0:  # From LangChain's cache, with the first call's counts.
        free = {"input_tokens": 0, "output_tokens": 0}
        return Used(name, free, fields={"cost_usd": 0}, content=content)
    raw = field(metadata, "token_usage", "usage")
    blocks = message.content_blocks if message else []
    hosted = [field(each, "name") for each in blocks if each["type"] == "server_tool_call"]
    is_whole = field(raw, "prompt_tokens", "input_tokens") is not None
    usage, tier = raw if is_whole else counts, field(metadata, "service_tier")
    return Used(name, usage, tier, hosted, response_id=field(metadata, "id"), content=content)


async def _begin(
    scope: Scope, session: Session, model: Any, messages: Any, kwargs: dict[str, Any]
) -> tuple[LlmCall, Any]:
    """Gives the model to call, and changes `kwargs`, as the hold and the count need."""
    scope.metered = True
    own = {name: getattr(model, name, None) for name in _SETTINGS}
    settings = {**own, **(getattr(model, "model_kwargs", None) or {}), **kwargs}
    scope.guard.check_provider_tools(provider_tools(settings))
    naming = "model_name", "model", "model_id", "deployment_name"
    name = (
        field(kwargs, "model") or field(model, *naming) or field(model._identifying_params, *naming)
    )
    said = [[each.content, field(each, "tool_calls"), each.type] for each in messages]
    request = read_request(name, [said, kwargs], settings)
    request.messages = [(field(each, "role") or each.type, each.content) for each in messages]
    limit_field = next((each for each in _LIMIT_FIELDS if hasattr(model, each)), "max_tokens")
    request.max_output_tokens = request.max_output_tokens or count(field(model, limit_field))
    request.base_url = field(model, "openai_api_base", "anthropic_api_url", "base_url")
    request.client = field(model, "root_async_client" if session.is_async else "root_client")
    call = await scope.guard.meter.begin(session, request)

    changes: dict[str, Any] = {}
    if getattr(model, "stream_usage", True) is None:
        changes["stream_usage"] = True  # It is off by default under a custom base URL.
    if limit := call.lowered_limit:
        if body := lowered(settings.get("extra_body"), limit):
            kwargs["extra_body"] = body
        elif names := settings.keys() & LIMIT_NAMES:
            kwargs.update(dict.fromkeys(names, limit))
        elif limit_field == "max_tokens":
            kwargs[limit_field] = limit
        else:
            changes[limit_field] = limit
    return call, model.model_copy(update=changes) if changes else model


def _covering() -> Scope | None:
    return None if _inside.get() else current()


def _written(message: Any) -> int:
    calls = [each.get("args") for each in field(message, "tool_call_chunks") or ()]
    parts = [message.content, field(message.additional_kwargs, "reasoning_content"), *calls]
    return sum(map(written, parts))


def _written_in_event(event: Any) -> int:
    return written(field(field(event, "delta"), "text", "reasoning", "fields"))


class _Listener:
    """Stands in for a call's callback manager, to hear each piece of a stream."""

    def __init__(self, manager: Any, call: LlmCall) -> None:
        self._manager, self._call = manager, call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> Any:
        message = field(kwargs.get("chunk"), "message")
        name = field(field(message, "response_metadata"), "model_name")
        self._call.saw(_written(message) if message else written(token), name)
        return self._manager.on_llm_new_token(token, **kwargs)

    def on_stream_event(self, event: Any, **kwargs: Any) -> Any:
        self._call.saw(_written_in_event(event))
        return self._manager.on_stream_event(event, **kwargs)


async def _generate(
    scope: Scope,
    session: Session,
    generate: Any,
    model: Any,
    messages: Any,
    stop: Any = None,
    run_manager: Any = None,
    **kwargs: Any,
) -> Any:
    call, model = await _begin(scope, session, model, messages, kwargs)
    listener = run_manager and _Listener(run_manager, call)
    try:
        with setting(_inside, True), call.waiting():
            called = generate(model, messages, stop=stop, run_manager=listener, **kwargs)
            result = await session.api.transport.resolve(called)
    except BaseException as error:
        await call.failed(error)
        raise
    message = result.generations[0].message if result.generations else None
    scope.answered = True
    await call.done(read_message(message))
    return result


@intercept(BaseChatModel, "_generate_with_cache")
def _blocking(generate: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (scope := _covering()):
        return generate(*args, **kwargs)
    return finish(_generate(scope, scope.guard.blocking(), generate, *args, **kwargs))


@intercept(BaseChatModel, "_agenerate_with_cache")
async def _awaiting(generate: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (scope := _covering()):
        return await generate(*args, **kwargs)
    return await _generate(scope, scope.guard.awaiting(), generate, *args, **kwargs)


class _Stream:
    def __init__(self) -> None:
        self._whole: Any = None

    def read(self, chunk: Any) -> int:
        self._whole = chunk if self._whole is None else self._whole + chunk
        return _written(chunk)

    def used(self) -> Used | None:
        is_finished = field(self._whole, "chunk_position") == "last"
        return read_message(self._whole) if is_finished else None


def _streaming(model: Any, kwargs: dict[str, Any], *, is_async: bool) -> Scope | None:
    """A model that cannot stream is invoked, and metered there."""
    scope = _covering()
    streams = scope and model._should_stream(async_api=is_async, **{**kwargs, "stream": True})
    return scope if streams else None


@intercept(BaseChatModel, "stream")
def _stream(stream: Any, model: Any, /, input: Any, config: Any = None, **kwargs: Any) -> Any:
    def metered(scope: Scope) -> Generator[Any]:
        messages = model._convert_input(input).to_messages()
        call, own = finish(_begin(scope, scope.guard.blocking(), model, messages, kwargs))
        with closing(call.stream(stream(own, input, config, **kwargs), _Stream())) as chunks:
            yield from chunks

    scope = _streaming(model, kwargs, is_async=False)
    return metered(scope) if scope else stream(model, input, config, **kwargs)


@intercept(BaseChatModel, "astream")
def _astream(stream: Any, model: Any, /, input: Any, config: Any = None, **kwargs: Any) -> Any:
    async def metered(scope: Scope) -> AsyncGenerator[Any]:
        messages = model._convert_input(input).to_messages()
        call, own = await _begin(scope, scope.guard.awaiting(), model, messages, kwargs)
        chunks = call.async_stream(stream(own, input, config, **kwargs), _Stream())
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    scope = _streaming(model, kwargs, is_async=True)
    return metered(scope) if scope else stream(model, input, config, **kwargs)


class _Events:
    """Follows a v3 event stream, which puts the message together itself."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, chunk: Any) -> int:
        return _written_in_event(chunk)

    def used(self) -> Used | None:
        message = self._stream.output_message
        return read_message(message) if self._stream.done and message else None


@intercept(BaseChatModel, "_iter_v2_events")
def _events(iterate: Any, model: Any, messages: Any, /, *, stream: Any, **kwargs: Any) -> Any:
    def metered(scope: Scope) -> Generator[Any]:
        call, own = finish(_begin(scope, scope.guard.blocking(), model, messages, kwargs))
        reader = _Events(stream)
        events = iterate(own, messages, stream=stream, run_manager=manager, **kwargs)
        with closing(call.stream(events, reader)) as followed:
            for event in followed:
                if used := reader.used():  # Its reader goes no further than the last event.
                    finish(call.done(used))
                yield event

    if not (scope := _covering()):
        return iterate(model, messages, stream=stream, **kwargs)
    manager = kwargs.pop("run_manager")
    return metered(scope)


@intercept(BaseChatModel, "_aiter_v2_events")
def _aevents(iterate: Any, model: Any, messages: Any, /, *, stream: Any, **kwargs: Any) -> Any:
    async def metered(scope: Scope) -> AsyncGenerator[Any]:
        call, own = await _begin(scope, scope.guard.awaiting(), model, messages, kwargs)
        reader = _Events(stream)
        events = iterate(own, messages, stream=stream, run_manager=manager, **kwargs)
        async with aclosing(call.async_stream(events, reader)) as followed:
            async for event in followed:
                if used := reader.used():
                    await call.done(used)
                yield event

    if not (scope := _covering()):
        return iterate(model, messages, stream=stream, **kwargs)
    manager = kwargs.pop("run_manager")
    return metered(scope)
