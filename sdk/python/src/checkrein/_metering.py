"""LLM calls: holding budget before one, and settling however it ends."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Protocol, TypeVar

from ._api import new_key, route
from ._clients import current_call, watch_clients
from ._content import logged_prompt
from ._intercept import setting
from ._json import field, given
from ._modes import finish
from ._session import Session
from ._steps import flush, record
from ._usage import (
    BYTES_PER_TOKEN,
    UNKNOWN_MODEL,
    LlmRequest,
    Used,
    count,
    origin,
    read_reply,
    size,
    text,
)
from .config import Hold
from .errors import BudgetExhausted, CheckreinError, Unavailable
from .records import Reservation

T = TypeVar("T")

#: How long a call waits for the holds of other calls to be settled.
HOLD_WAIT_SECONDS = 60
HOLD_TTL_SECONDS = 3600
#: A model may reason, or write an answer that is not streamed, at about this rate out of our sight.
UNSEEN_TOKENS_PER_SECOND = 100
#: With these, something in between gave up, and the provider may have gone on working.
_TIMEOUT_STATUSES = (408, 502, 504, 524)
_NEVER_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectionRefusedError", "PoolTimeout"}


async def reserve(session: Session, hold: Mapping[str, Any], key: str | None = None) -> Reservation:
    await flush(session)
    wait = hold.get("wait_seconds", 0)
    try:
        answer = await session.request("POST", "/reservations", hold, key=key, wait=wait)
    except BudgetExhausted as error:
        if not error.body.get("halt"):
            raise
        session.run.observe(error.body)
        raise session.run.stopped() from error
    if not isinstance(answer.get("id"), str):
        raise Unavailable("the answer is not a reservation")
    return Reservation(answer)


async def release(session: Session, reservation_id: str) -> None:
    await session.request("DELETE", route("reservations", reservation_id))


async def log_reply(session: Session, reply: Any, **fields: Any) -> bool:
    """Logs a provider's own response. A step that cannot be sent waits in the backlog."""
    session.run.begin_turn()
    session.run.logged_replies.append(reply)
    step = replace(read_reply(reply), fields=fields).step(with_content=session.api.link.log_content)
    if not isinstance(step.get("usage"), dict):
        step.pop("reservation_id", None)  # Settling would free budget that may have been spent.
    return await session.api.transport.shield(record(session, step))


async def log_reply_once(session: Session, reply: Any) -> None:
    with suppress(ValueError):
        return session.run.logged_streams.remove(field(reply, "id"))
    if not any(reply is each for each in session.run.logged_replies.copy()):
        await log_reply(session, reply)


async def with_reservation(session: Session, call: Callable[..., Any], hold: Hold) -> Any:
    held, began = await reserve(session, hold), perf_counter()
    limit = held.max_output_tokens or hold.get("max_output_tokens")
    reply = await session.api.transport.resolve(call(limit) if "model" in hold else call())
    await log_reply(session, reply, reservation_id=held.id, latency_ms=_since_ms(began))
    return reply


def _total(usage: Any) -> int:
    return sum(count(field(usage, f"{side}_tokens")) or 0 for side in ("input", "output"))


def _since_ms(began: float) -> float:
    return round((perf_counter() - began) * 1000, 3)


@dataclass(frozen=True)
class Meter:
    """How an adapter's calls of a model are held and logged."""

    log_turns: bool = True
    reserve: Hold | bool | None = True
    model: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.reserve, Mapping) and not self.log_turns:
            raise ValueError("`reserve` needs `log_turns`, as the turn's step settles the hold")

    async def begin(self, session: Session, request: LlmRequest) -> LlmCall:
        """Raises unless the model may be called."""
        watch_clients()
        session.run.begin_turn()
        call = LlmCall(self, session, request)
        await call.measure_history()
        await call.admit()
        return call

    async def log(self, session: Session, used: Used) -> None:
        """For a call that was not seen until it had ended."""
        session.run.begin_turn()
        await LlmCall(self, session, LlmRequest(None, None)).done(used)


class LlmCall:
    """One call of a model. The first `done` or `failed` settles it, and later ones do nothing."""

    def __init__(self, meter: Meter, session: Session, request: LlmRequest) -> None:
        self._meter, self._session, self._request = meter, session, request
        self._model = meter.model or text(request.model) or UNKNOWN_MODEL
        self._input_bytes, self._output_bytes = size(request.prompt), 0
        self._prompt = logged_prompt(request.messages) if session.api.link.log_content else None
        self._kept_tokens = session.run.last_turn_tokens if request.continues else 0
        self._reservation_id: str | None = None
        self._began, self._settled, self._streaming = perf_counter(), False, False
        #: The task that is waiting for the model, and whether a halt has cancelled it.
        self._waiting: asyncio.Task[Any] | None = None
        self._cut = self._abandoned = False
        #: If set, the caller must send this limit on output, as no more would fit the budget.
        self.lowered_limit: int | None = None

    async def measure_history(self) -> None:
        """Asks the provider how long a response is that the run has not just seen."""
        previous, run = self._request.previous_response_id, self._session.run
        responses = field(self._request.client, "responses")
        if responses and previous not in (None, run.last_response_id) and not run.halted:
            with suppress(Exception):  # The call itself will then fail, or a gateway cannot say.
                reply = await self._session.api.transport.resolve(responses.retrieve(previous))
                self._kept_tokens = _total(reply.usage) or self._kept_tokens

    def _likely_input_tokens(self) -> int:
        return self._input_bytes // BYTES_PER_TOKEN + 1 + self._kept_tokens

    async def admit(self) -> None:
        self._session.run.raise_if_halted()
        if (reserve := self._meter.reserve) and self._meter.log_turns:
            return await self._hold(reserve if isinstance(reserve, Mapping) else None)
        await flush(self._session)  # A turn that the server has not seen may have spent the budget.
        await self._session.check_brakes()

    async def again(
        self, error: BaseException, status: int | None, sleep: Callable[[], Any], *, is_async: bool
    ) -> int | None:
        """Settles an attempt that the client will retry, and admits the next. Gives its limit."""
        own, was_streaming = self._session, self._streaming
        self._session = own.in_mode(is_async=is_async)  # A blocking client may be in a thread.
        try:
            await self.failed(error, status)
            await self._session.api.transport.resolve(sleep())
            self._request.max_output_tokens = self.lowered_limit or self._request.max_output_tokens
            self._reservation_id, self._settled, self._streaming = None, False, False
            await self.admit()
        except BaseException:
            self._settled = True
            raise
        finally:
            self._session = own
        if was_streaming:
            self.watch()
        return self.lowered_limit

    async def _hold(self, amounts: Mapping[str, Any] | None) -> None:
        worst_case = given(
            model=self._model,
            input_tokens=self._input_bytes + self._kept_tokens,
            likely_input_tokens=self._likely_input_tokens(),
            max_output_tokens=self._request.max_output_tokens,
            choices=self._request.choices,
            provider=origin(self._request.base_url),
            service_tier=self._request.service_tier,
            **self._request.rates,
            wait_seconds=HOLD_WAIT_SECONDS,
            ttl_seconds=HOLD_TTL_SECONDS,
        )

        async def ask() -> None:
            held = await reserve(self._session, amounts or worst_case)
            self._reservation_id, self._began = held.id, perf_counter()
            self.lowered_limit = held.max_output_tokens
            if self._settled:
                await self._release()

        try:
            await self._session.api.transport.shield(ask())
        except asyncio.CancelledError:
            self._settled = True  # The hold may yet be granted, and nothing else would free it.
            await self._release()
            raise

    async def done(self, used: Used) -> None:
        if self._settle():
            await self._log(used)

    async def failed(self, error: BaseException, status: int | None = None) -> None:
        """Frees the hold if the provider took no work on, and else charges an estimate."""
        if not self._settle():
            return
        if not self._output_bytes and _was_refused(error, status):
            return await self._release()
        unseen = int((perf_counter() - self._began) * UNSEEN_TOKENS_PER_SECOND)
        output = max(self._output_bytes // BYTES_PER_TOKEN, unseen, 1)
        if limit := self.lowered_limit or self._request.max_output_tokens:
            output = min(output, limit * (self._request.choices or 1))
        prompt = self._likely_input_tokens()
        usage = {"input_tokens": prompt, "output_tokens": output, **self._request.rates}
        # The name alone, since a provider's message may quote the prompt or a key.
        await self._log(
            Used(usage=usage, fields={"estimated": True, "error": type(error).__name__})
        )

    async def withdraw(self) -> None:
        """For a call that was never sent."""
        if self._settle():
            await self._release()

    def _settle(self) -> bool:
        is_first, self._settled = not self._settled, True
        self._session.run.streams.discard(self)
        self._session.run.brakes.remove(self._on_halt)
        return is_first and self._meter.log_turns

    async def _release(self) -> None:
        if self._reservation_id:
            with suppress(CheckreinError):  # A hold that stays errs on the safe side.
                await self._session.api.transport.shield(
                    release(self._session, self._reservation_id)
                )

    async def _log(self, used: Used) -> None:
        session = self._session
        step = replace(
            used,
            model=self._meter.model or text(used.model) or self._model,
            service_tier=text(used.service_tier) or self._request.service_tier,
        ).step(with_content=session.api.link.log_content)
        step |= given(reservation_id=self._reservation_id, latency_ms=_since_ms(self._began))
        step |= given(provider=origin(self._request.base_url), input=self._prompt)
        session.run.last_turn_tokens = _total(step.get("usage"))
        session.run.last_response_id = used.response_id
        # Kept first, as a task that is being cancelled may get no further than this.
        key = new_key()
        session.api.link.backlog[key] = session.run.id, step
        await session.api.transport.shield(record(session, step, key))

    def watch(self) -> None:
        """The answer is streamed, so from now on a halt cuts it."""
        if not (self._streaming or self._settled):
            self._streaming = True
            self._session.run.streams.add(self)
            self._session.run.brakes.add(self._session, self._on_halt)

    def saw(self, output_bytes: int, model: Any = None) -> None:
        """Counts a piece of the stream. Raises `RunStopped` if the stream is to be cut."""
        self.watch()
        self._output_bytes += output_bytes
        self._model = self._meter.model or text(model) or self._model
        self._raise_if_stopped()

    def _raise_if_stopped(self) -> None:
        if self._abandoned or (self._session.run.halted and not self._settled):
            raise self._session.run.stopped()

    async def abandon(self, session: Session) -> None:
        """Charges a stream whose run is ending, and cuts it in case it is still being read."""
        self._session, self._abandoned = session, True
        self._on_halt()
        await self.failed(GeneratorExit())

    def _on_halt(self) -> None:
        def cut() -> None:
            if self._waiting and not self._cut and (self._abandoned or not self._settled):
                self._cut = self._waiting.cancel()

        if task := self._waiting:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(cut)

    @contextmanager
    def waiting(self) -> Generator[None]:
        """Around each wait for the model. It lets a halt cut a stream that has gone quiet."""
        task = self._waiting = asyncio.current_task() if self._session.is_async else None
        try:
            if self._streaming:
                self._raise_if_stopped()
            with setting(current_call, self):
                yield
        except asyncio.CancelledError:
            # Python 3.10 does not count cancellations, so it cannot tell of another beside ours.
            if self._cut and not getattr(task, "uncancel", int)():
                raise self._session.run.stopped() from None
            raise
        finally:
            self._waiting = None

    def stream(self, chunks: Iterable[T], reader: StreamReader) -> Generator[T]:
        """Passes a stream on, and settles when it ends or is dropped."""
        iterator = iter(chunks)
        try:
            self.watch()
            while True:
                with self.waiting():
                    chunk = next(iterator, None)
                if chunk is None:
                    return finish(self._end(reader, None))
                self.saw(reader.read(chunk))
                yield chunk
        except BaseException as error:
            finish(self._end(reader, error))
            raise
        finally:
            if close := field(chunks, "close"):
                close()

    async def async_stream(
        self, chunks: AsyncIterable[T], reader: StreamReader
    ) -> AsyncGenerator[T]:
        iterator = aiter(chunks)
        try:
            self.watch()
            while True:
                with self.waiting():
                    chunk = await anext(iterator)
                self.saw(reader.read(chunk))
                yield chunk
        except StopAsyncIteration:
            await self._end(reader, None)
        except BaseException as error:
            await self._end(reader, error)
            raise
        finally:
            if close := field(chunks, "aclose", "close"):
                await close()

    async def _end(self, reader: StreamReader, error: BaseException | None) -> None:
        used = reader.used()
        if used and (used.usage or error is None):
            await self.done(used)
        else:
            await self.failed(error or EOFError())


class StreamReader(Protocol):
    """Follows one kind of stream."""

    def read(self, chunk: Any) -> int:
        """Notes a chunk, and gives the bytes of output in it."""

    def used(self) -> Used | None:
        """None unless the model has finished."""


def _was_refused(error: BaseException | None, status: Any) -> bool:
    for _ in range(8):  # Frameworks wrap the client's error, which wraps the transport's.
        if not isinstance(error, Exception):
            break
        status = status or field(error, "status_code", "code")
        if isinstance(status, int) and 400 <= status < 600:
            return status not in _TIMEOUT_STATUSES
        if type(error).__name__ in _NEVER_CONNECTED:
            return True
        error, status = error.__cause__, None
    return False
