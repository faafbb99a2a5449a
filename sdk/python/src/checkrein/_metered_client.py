"""`run.meter`: an OpenAI or Anthropic client whose every request to a model is metered.

Their helpers, such as `stream` and `tool_runner`, all come down to the client's `request`.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ._clients import body_of, current_call, limit_name, path_of
from ._json import field
from ._metering import LlmCall, Meter
from ._modes import finish
from ._providers import ProviderStream, begin, send, with_stream_usage
from ._session import Session
from ._usage import with_limit

#: These run a model, and answer before it has finished or in a form that is not read here.
_UNMETERED = re.compile(r"/(batches|runs|submit_tool_outputs|sessions|compact|complete)$")
#: With this header, a request gives the HTTP response in place of its content.
_RAW_RESPONSE = "X-Stainless-Raw-Response"


@dataclass(frozen=True)
class ClientMeter:
    session: Session
    meter: Meter
    provider_tools: Collection[str]

    def copy_of(self, client: Any, /, **options: Any) -> Any:
        kind = type(client)
        if not (hasattr(kind, "_sleep_for_retry") and hasattr(kind, "copy")):
            raise TypeError(f"`meter` takes an OpenAI or Anthropic client, not a {kind.__name__}")
        own, is_async = kind.copy(client, **options), inspect.iscoroutinefunction(kind.request)
        session = self.session.in_mode(is_async=is_async)

        def request(cast_to: Any, options: Any, **more: Any) -> Any:
            sending = self._request(
                session, own, options, lambda: kind.request(own, cast_to, options, **more)
            )
            return sending if is_async else finish(sending)

        own.request = request
        own.copy = own.with_options = lambda **changes: self.copy_of(own, **changes)
        return own

    async def _request(self, session: Session, client: Any, options: Any, request: Any) -> Any:
        resolve, is_post = session.api.transport.resolve, options.method.lower() == "post"
        if is_post and _UNMETERED.search(path_of(options)):
            raise _cannot_meter(path_of(options))
        # Under `call_model` or a framework's adapter, this call has been held already.
        if not (is_post and (usual := limit_name(options))) or current_call.get():
            return await resolve(request())
        body, raw = body_of(options), field(options.headers, _RAW_RESPONSE)
        if body.get("stream") and raw == "stream":
            raise _cannot_meter("a stream's raw bytes")
        call = await begin(session, self.meter, client, body, self.provider_tools)
        if body.get("stream") and path_of(options).endswith("/completions"):
            body = with_stream_usage(body)
        if limit := call.lowered_limit:
            body = with_limit(body, limit, usual)
        options.json_data, options.extra_json = body, None
        answers = []

        async def ask() -> Any:
            answers.append(answer := await resolve(request()))
            return await resolve(answer.parse()) if raw else answer  # It is parsed only once.

        reply = await send(session, call, ask, is_stream=bool(body.get("stream")))
        if body.get("stream"):
            _follow(session, call, reply)
        return answers[0]


def _cannot_meter(what: str) -> TypeError:
    return TypeError(f"cannot meter {what}; send it with the client that you gave to `meter`")


def _follow(session: Session, call: LlmCall, stream: Any) -> None:
    """Meters the stream in place. The clients' helpers end one early by closing its response."""
    reader, response = ProviderStream(session.run.logged_streams.append), stream.response
    close, aclose = response.close, response.aclose
    follow: Any = call.async_stream if session.is_async else call.stream
    events = stream._iterator = follow(stream._iterator, reader)

    def settle_and_close() -> None:
        if not events.gi_running:
            events.close()
            finish(call.failed(GeneratorExit()))  # A generator that never began settles nothing.
        close()

    async def settle_and_aclose() -> None:
        if not events.ag_running:
            await events.aclose()
            await call.failed(GeneratorExit())
        await aclose()

    if session.is_async:
        response.aclose = settle_and_aclose
    else:
        response.close = settle_and_close
