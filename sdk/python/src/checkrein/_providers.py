"""`run.call_model`: a metered call through the OpenAI or Anthropic client."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import replace
from typing import Any

from ._json import field, given, recordable
from ._metering import Meter
from ._session import Session
from ._usage import Used, read_reply, read_request, with_limit, written


async def call_model(session: Session, create: Callable[..., Any], request: dict[str, Any]) -> Any:
    if request.get("background"):
        raise TypeError("a background response has no usage yet; hold it with `reserve`")
    is_chat = "messages" in request and not str(field(create, "__module__")).startswith("anthropic")
    if is_chat and request.get("stream"):
        request["stream_options"] = {"include_usage": True, **(request.get("stream_options") or {})}
    asked = read_request(request.get("model"), request, request)
    asked.base_url = field(field(field(create, "__self__"), "_client"), "base_url")
    call = await Meter().begin(session, asked)
    if limit := call.lowered_limit:
        usual = "max_completion_tokens" if is_chat else "max_output_tokens"
        request = with_limit(request, limit, usual)
    try:
        with call.waiting():
            reply = await session.api.transport.resolve(create(**request))
    except BaseException as error:
        # `parse` raises for an answer that was cut off, and that has been paid for.
        paid = field(error, "completion")
        await (call.done(read_reply(paid)) if paid else call.failed(error))
        raise
    if not request.get("stream"):
        session.run.logged_replies.append(reply)
        await call.done(read_reply(reply))
        return reply
    call.watch()
    reader = ProviderStream(session.run.logged_streams.append)
    if isinstance(reply, AsyncIterable):
        return call.async_stream(reply, reader)
    assert isinstance(reply, Iterable)
    return call.stream(reply, reader)


class ProviderStream:
    """Reads the events of Chat Completions, of the Responses API or of Anthropic's Messages."""

    def __init__(self, on_id: Callable[[str], None] | None = None) -> None:
        self._on_id, self._used, self._finished = on_id, Used(), False
        #: Anthropic gives the input's counts first, and the rest at the end.
        self._first_counts: dict[str, Any] = {}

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
            service_tier=new.service_tier or old.service_tier,
            usage=self._first_counts | given(**usage) if usage else old.usage,
        )
        choices = field(chunk, "choices") or ()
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
