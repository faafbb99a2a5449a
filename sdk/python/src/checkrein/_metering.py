"""LLM calls: holding budget before one, and logging what it used. The server does the pricing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ._json import given, recordable
from ._session import Session
from ._steps import flush, record
from .config import Hold
from .errors import Unavailable
from .records import Reservation

#: A step that names no model is free. This name has no price, so a USD cap halts the run.
UNKNOWN_MODEL = "unknown"


@dataclass
class Used:
    """What one call of a model reported."""

    model: str | None
    #: In a provider's shape.
    usage: Any
    #: The call broke off, so it may have cost more than `usage` says.
    partial: bool = False
    #: Further fields of the step.
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclass
class Begun:
    reservation_id: str | None
    at: float


def field(item: Any, *names: str) -> Any:
    """The first of these that an object or a dict has."""
    read = item.get if isinstance(item, Mapping) else lambda name: getattr(item, name, None)
    return next((value for value in map(read, names) if value is not None), None)


def inclusive_usage(
    input: int, output: int, *, cached: int, cache_write: int, reasoning: int, total: int = 0
) -> dict[str, Any] | None:
    """A framework's totals, which include their details, in the shape of OpenAI's Responses API."""
    if not (input or output or total):
        return None  # Frameworks write zeros for usage that never came.
    return {
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": cache_write},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": total or input + output,  # Some providers count reasoning only here.
    }


async def reserve(session: Session, hold: Hold, key: str | None = None) -> Reservation:
    await flush(session)
    answer = await session.request("POST", "/reservations", hold, key=key)
    if not isinstance(answer.get("id"), str):
        raise Unavailable("the answer is not a reservation")
    return Reservation(answer)


async def log(session: Session, used: Used, begun: Begun | None = None) -> bool:
    """Never raises: the money is spent, so a step that cannot be sent waits in the backlog."""
    step = given(type="llm_turn", model=used.model or UNKNOWN_MODEL, usage=recordable(used.usage))
    if begun:
        step["latency_ms"] = round((perf_counter() - begun.at) * 1000, 3)
        step |= given(reservation_id=begun.reservation_id)
    step |= used.fields
    usage = step.get("usage")
    if used.partial or not (usage and isinstance(usage, dict)):
        step.pop("reservation_id", None)  # Settling would free budget that may have been spent.
    return await session.api.transport.shield(record(session, step))


async def log_reply(
    session: Session, reply: Any, begun: Begun | None = None, **fields: Any
) -> bool:
    """Logs a provider's own response."""
    session.run.logged_replies.append(reply)
    model = field(reply, "model", "modelVersion", "model_version")
    usage = field(reply, "usage", "usageMetadata", "usage_metadata")
    used = Used(model if isinstance(model, str) else None, usage, fields=fields)
    return await log(session, used, begun)


async def log_reply_once(session: Session, reply: Any) -> None:
    if not any(reply is logged for logged in session.run.logged_replies.copy()):
        await log_reply(session, reply)


async def with_reservation(session: Session, call: Callable[[], Any], hold: Hold) -> Any:
    begun = Begun((await reserve(session, hold)).id, perf_counter())
    reply = await session.api.transport.resolve(call())
    await log_reply(session, reply, begun)
    return reply


@dataclass(frozen=True)
class Meter:
    """What a framework's adapter does around each call of the model."""

    log_turns: bool
    reserve: Hold | None
    model: str | None

    def __post_init__(self) -> None:
        if self.reserve is not None and not self.log_turns:
            raise ValueError("`reserve` needs `log_turns`, as the turn's step settles the hold")

    async def begin(self, session: Session) -> Begun:
        """Raises unless the model may be called."""
        if self.log_turns:
            await flush(session)  # A turn that the server has not seen may have spent the budget.
        if session.run.halted:
            raise session.run.stopped()
        held = None if self.reserve is None else await reserve(session, self.reserve)
        return Begun(held.id if held else None, perf_counter())

    async def end(self, session: Session, used: Used, begun: Begun | None) -> None:
        if self.log_turns:
            await log(session, dataclasses.replace(used, model=self.model or used.model), begun)
