"""`run.call_model`: a metered call through the OpenAI or Anthropic client."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import replace
from typing import Any

from ._content import messages_of
from ._json import field, given, recordable
from ._metering import LlmCall, Meter
from ._provider_tools import provider_tools, require_listed
from ._session import Session
from ._usage import Used, read_reply, read_request, with_limit, written

#: What a helper gives that sends its requests later, once it is entered or iterated.
_DEFERRED = AbstractContextManager, AbstractAsyncContextManager, Iterator, AsyncIterable


async def call_model(
    session: Session, create: Callable[..., Any], request: dict[str, Any], listed: Collection[str]
) -> Any:
    # A client's `with_raw_response.create` wraps the method, and so is not one itself.
    is_raw = not field(create, "__self__") and _client_of(field(create, "__wrapped__"))
    if is_raw or (_client_of(create) and create.__name__ not in ("create", "parse", "compact")):
        raise _not_create()
    is_chat = "messages" in request and not str(field(create, "__module__")).startswith("anthropic")
    if is_stream := bool(request.get("stream")):
        request = with_stream_usage(request) if is_chat else request
    # Reading an iterator would leave nothing of it to send.
    request = {k: list(v) if isinstance(v, Iterator) else v for k, v in request.items()}
    call = await begin(session, Meter(), _client_of(create), request, listed)
    if limit := call.lowered_limit:
        usual = "max_completion_tokens" if is_chat else "max_output_tokens"
        request = with_limit(request, limit, usual)

    async def ask() -> Any:
        reply = await session.api.transport.resolve(create(**request))
        if is_stream and isinstance(reply, Iterable | AsyncIterable):
            return reply
        # A function of the caller's own may hide which helper it calls.
        was_sent = field(reply, "response", "http_response", "model")
        if not was_sent and isinstance(reply, _DEFERRED):
            await call.withdraw()
        if is_stream or isinstance(reply, _DEFERRED) or field(reply, "http_response"):
            raise _not_create()
        return reply

    reply = await send(session, call, ask, is_stream=is_stream)
    if not is_stream:
        return reply
    reader = ProviderStream(session.run.logged_streams.append)
    if isinstance(reply, AsyncIterable):
        return call.async_stream(reply, reader)
    return call.stream(reply, reader)


def _client_of(method: Any) -> Any:
    return field(field(method, "__self__"), "_client")


def _not_create() -> TypeError:
    return TypeError(
        "`call_model` takes a client's `create` or `parse`; for `stream`, `tool_runner` or a raw"
        " response, call it on `run.meter(client)`"
    )


def with_stream_usage(chat: dict[str, Any]) -> dict[str, Any]:
    return {**chat, "stream_options": {"include_usage": True, **(chat.get("stream_options") or {})}}


async def begin(
    session: Session, meter: Meter, client: Any, request: dict[str, Any], listed: Collection[str]
) -> LlmCall:
    """Raises unless the request can be guarded and metered, and may be sent."""
    if request.get("background") or field(request.get("extra_body"), "background"):
        raise TypeError("a background response has no usage yet; hold it with `reserve`")
    require_listed(provider_tools(request, guards_mcp=True), listed)
    asked = read_request(request.get("model"), request, request)
    asked.client, asked.base_url = client, field(client, "base_url")
    said = field(request, "messages", "input", "prompt")
    asked.messages = messages_of(field(request, "system", "instructions"), said)
    return await meter.begin(session, asked)


async def send(
    session: Session, call: LlmCall, ask: Callable[[], Awaitable[Any]], *, is_stream: bool
) -> Any:
    """Settles the call, unless a stream has opened."""
    try:
        with call.waiting():
            reply = await ask()
    except BaseException as error:
        # `parse` raises for an answer that was cut off, and that has been paid for.
        paid = field(error, "completion")
        await (call.done(read_reply(paid)) if paid else call.failed(error))
        raise
    if is_stream:
        call.watch()
    else:
        session.run.logged_replies.append(reply)
        await call.done(read_reply(reply))
    return reply


class ProviderStream:
    """Reads the events of Chat Completions, of the Responses API or of Anthropic's Messages."""

    def __init__(self, on_id: Callable[[str], None] | None = None) -> None:
        self._on_id, self._used, self._finished = on_id, Used(), False
        #: Anthropic gives the input's counts first, and the rest at the end.
        self._first_counts: dict[str, Any] = {}
        self._texts: list[str] = []

    def read(self, chunk: Any) -> int:
        kind, reply = field(chunk, "type"), field(chunk, "response", "message") or chunk
        if self._on_id and (id := field(reply, "id")):
            self._on_id(id)
            self._on_id = None
        new, old = read_reply(reply), self._used
        usage = recordable(new.usage or field(field(chunk, "x_groq"), "usage"))
        if kind == "message_start":
            self._first_counts, usage = usage or {}, None
        self._used = replace(
            new,
            model=new.model or old.model,
            response_id=new.response_id or old.response_id,
            service_tier=new.service_tier or old.service_tier,
            usage=self._first_counts | given(**usage) if usage else old.usage,
            content=self._texts,
        )
        choices = field(chunk, "choices") or ()
        if kind == "response.output_text.delta":
            pieces = [field(chunk, "delta")]
        else:
            first = next((each for each in choices if not field(each, "index")), None)
            deltas = field(chunk, "delta"), field(first, "delta"), first
            pieces = [field(delta, "text", "content") for delta in deltas]
        self._texts.extend(filter(None, pieces))
        self._finished |= kind in _LAST_EVENTS or any(field(c, "finish_reason") for c in choices)
        return sum(_written(field(part, "delta")) for part in (chunk, *choices))

    def used(self) -> Used | None:
        return self._used if self._finished else None


_LAST_EVENTS = ("message_delta", "response.completed", "response.incomplete", "response.failed")


def _written(delta: Any) -> int:
    if isinstance(delta, str):
        return written(delta)
    names = "content", "text", "thinking", "reasoning", "reasoning_content", "partial_json"
    calls = [field(call, "function") for call in field(delta, "tool_calls") or ()]
    parts = [*(field(delta, name) for name in names), *(field(c, "arguments") for c in calls)]
    return sum(map(written, parts))
