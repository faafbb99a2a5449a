"""A handle on one run."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _approvals, _metering, _providers
from ._api import route
from ._dispatch import Dispatch, GuardOptions, by_name, call_all, call_approved, call_one
from ._json import describe, given, recordable
from ._metered_client import ClientMeter
from ._modes import Awaiting, Blocking, finish, operation
from ._session import Call, Session
from ._steps import flush, logger, record
from .config import Hold, TopUp
from .errors import ApiError, CheckreinError
from .outcome import ApprovalResult, Outcome
from .records import (
    Budget,
    Checkpoint,
    Reservation,
    SchemaReceipt,
    StepReceipt,
    Summary,
    Verdict,
)
from .tools import run_schema

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")

#: The `with` blocks that this thread or task is in, each with the process that entered it.
_entered: ContextVar[tuple[tuple[BaseRun, int], ...]] = ContextVar("checkrein_runs", default=())


def current_run() -> BaseRun:
    """The run of the innermost `with` block."""
    if entered := _entered.get():
        return entered[-1][0]
    raise CheckreinError("no run is open here: call this inside `with run:`, or pass `run=`")


class BaseRun:
    """What `Run` and `AsyncRun` share."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def id(self) -> str:
        return self._session.run.id

    @property
    def agent_id(self) -> str | None:
        return self._session.run.agent_id

    @property
    def budget(self) -> Budget | None:
        return self._session.run.budget

    @property
    def halted(self) -> bool:
        """True once the server has said to stop. Only `refresh` and `set_budget` clear it."""
        return self._session.run.halted

    @property
    def halt_reason(self) -> str | None:
        return self._session.run.halt_reason

    @property
    def halt_scope(self) -> str | None:
        """`agent`, `subject` or `ancestor` if the cap that was reached is not the run's own."""
        return self._session.run.halt_scope

    @property
    def paused(self) -> dict[str, str]:
        """The approvals that calls have paused for on this handle, by the framework's call id."""
        return {call: held for call, held in self._session.run.paused.copy().items() if held}

    def raise_if_halted(self) -> None:
        self._session.run.raise_if_halted()

    def as_sync(self) -> Run:
        """The same run, with blocking methods."""
        return Run(self._session.in_mode(is_async=False))

    def as_async(self) -> AsyncRun:
        """The same run, with awaitable methods."""
        return AsyncRun(self._session.in_mode(is_async=True))

    def meter(
        self,
        client: T,
        *,
        reserve: Hold | bool = True,
        model: str | None = None,
        provider_tools: Collection[str] = (),
    ) -> T:
        """A copy of an OpenAI or Anthropic client, sync or async, that meters each LLM call."""
        meter = _metering.Meter(reserve=reserve, model=model)
        own: T = ClientMeter(self._session, meter, provider_tools).copy_of(client)
        return own

    @operation
    async def log_step(
        self,
        /,
        type: Literal["llm_turn", "tool_call", "final_output", "approval_gate", "user_message"],
        *,
        tool_name: str | None = None,
        input: Any = None,
        output: Any = None,
        error: Any = None,
        tokens: int | None = None,
        cost_usd: float | Decimal | None = None,
        model: str | None = None,
        usage: Any = None,
        reservation_id: str | None = None,
        latency_ms: float | None = None,
        approval_id: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> StepReceipt:
        """Records a step. On a stopped run it is kept as late, and `RunStopped` is raised."""
        if type == "llm_turn":
            self._session.run.begin_turn()
            self._session.run.logged_by_hand = True
        step = given(
            type=type,
            tool_name=tool_name,
            input=recordable(input),
            output=recordable(output),
            error=recordable(error),
            tokens=tokens,
            cost_usd=cost_usd,
            model=model,
            usage=recordable(usage),
            reservation_id=reservation_id,
            latency_ms=latency_ms,
            approval_id=approval_id,
            **fields,
        )
        return StepReceipt(await self._session.request("POST", "/steps", step, key=idempotency_key))

    @operation
    async def log_turn(
        self, reply: Any, *, reservation_id: str | None = None, output: Any = None
    ) -> bool:
        """Logs a provider's response by its model and usage. False means kept to be sent later."""
        fields = given(reservation_id=reservation_id, output=recordable(output))
        return await _metering.log_reply(self._session, reply, **fields)

    @operation
    async def log_user_message(self, text: str) -> bool:
        """Logs the user's own words, for `seen_in`. False means kept to be sent later."""
        return await record(self._session, {"type": "user_message", "input": recordable(text)})

    @operation
    async def reserve(
        self, *, idempotency_key: str | None = None, **hold: Unpack[Hold]
    ) -> Reservation:
        """Holds budget until a step names its id. Raises `BudgetExhausted` if it does not fit."""
        return await _metering.reserve(self._session, hold, idempotency_key)

    @operation
    async def release(self, reservation_id: str) -> None:
        """Frees a hold. Only for a call that is known to have spent nothing."""
        await _metering.release(self._session, reservation_id)

    @operation
    async def set_budget(self, **caps: Unpack[TopUp]) -> Summary:
        """As the client's `set_agent_run_budget`, and then `refresh`. Needs an `admin` key."""
        summary = Summary(await self._session.request("POST", "/budget", caps))
        await self._session.refresh()
        return summary

    @operation
    async def refresh(self) -> None:
        """Reads `halted` and `budget` again, which a top-up from elsewhere may have changed."""
        await self._session.refresh()

    @operation
    async def set_tool_schemas(self, tools: Iterable[Any]) -> SchemaReceipt:
        """Replaces the run's own schemas, which calls must pass on top of the agent's checks."""
        body = {"tools": [run_schema(tool) for tool in tools]}
        return SchemaReceipt(await self._session.request("PUT", "/tool-schemas", body))

    @operation
    async def guard_tool(
        self,
        tool_name: str,
        args: Any = None,
        context: Mapping[str, Any] | None = None,
        *,
        turn: str | None = None,
        idempotency_key: str | None = None,
    ) -> Verdict:
        """Asks whether a call may run. Raises if there is no verdict."""
        return await self._session.guard(tool_name, args, context, idempotency_key, turn)

    @operation
    async def wait_for_approval(
        self,
        approval_id: str,
        *,
        timeout_ms: float = _approvals.DEFAULT_TIMEOUT_MS,
        poll_ms: float = _approvals.DEFAULT_POLL_MS,
    ) -> ApprovalResult:
        """Long-polls, and claims before it says `approved`. `poll_ms` spaces polls that fail."""
        return await _approvals.wait(self._session, approval_id, timeout_ms, poll_ms)

    @operation
    async def call_tool(
        self, tool_name: str, args: Any, dispatch: Dispatch, **options: Unpack[GuardOptions]
    ) -> Outcome:
        """Guards a call, runs `dispatch(name, args)` if it may, and logs it."""
        return await call_one(self._session, (tool_name, args), by_name(dispatch), options)

    @operation
    async def call_tools(
        self, calls: Sequence[Call], dispatch: Dispatch, **options: Unpack[GuardOptions]
    ) -> list[Outcome]:
        """As `call_tool` for a turn's `(name, args)` pairs, guarded in one round trip."""
        self._session.run.begin_turn()
        return await call_all(self._session, calls, by_name(dispatch), options)

    @operation
    async def dispatch_approved(
        self, approval_id: str, dispatch: Dispatch, *, timeout_ms: float = 0
    ) -> Outcome:
        """Claims, runs and logs a call that was approved out of band."""
        approval = await self._session.request("GET", route("approvals", approval_id))
        return await dispatch_approval(self._session, approval, dispatch, timeout_ms)

    @operation
    async def save_checkpoint(self, state: Any, cursor: int | None = None) -> None:
        await self._session.request("PUT", "/checkpoint", {"state": state, "cursor": cursor})

    @operation
    async def get_checkpoint(self) -> Checkpoint | None:
        try:
            return Checkpoint(await self._session.request("GET", "/checkpoint"))
        except ApiError as error:
            if error.body.get("error") == "Checkpoint not found":
                return None
            raise

    @operation
    async def halt(self) -> Summary:
        return Summary(await self._session.request("POST", "/halt"))

    @operation
    async def end(
        self, status: Literal["completed", "failed"] = "completed", summary: str | None = None
    ) -> Summary:
        """Closes the run. One that has already stopped stays as it is."""
        return await self._end(status, summary)

    async def _end(self, status: str, summary: str | None) -> Summary:
        for stream in self._session.run.streams.copy():
            await stream.abandon(self._session)
        await flush(self._session)
        ending = given(status=status, summary=summary)
        return Summary(await self._session.request("POST", "/end", ending))

    def _enter(self) -> None:
        _entered.set((*_entered.get(), (self, os.getpid())))

    async def _exit(self, error: BaseException | None) -> None:
        entered = _entered.get()
        _entered.set(tuple(entry for entry in entered if entry[0] is not self))
        # A forked child leaves the block too, but the run is its parent's to end.
        if all(run is not self or process == os.getpid() for run, process in entered):
            await self._session.api.transport.shield(self._end_after(error))

    async def _end_after(self, error: BaseException | None) -> None:
        # A paused conversation goes on in this run, and failing it would expire the approval.
        stays_open = self._session.run.paused or self._session.run.is_shared
        if error is None or (isinstance(error, SystemExit) and not error.code):
            await (flush(self._session) if stays_open else self._end("completed", None))
            return
        try:
            summary = describe(error)[:1000]
            await (flush(self._session) if stays_open else self._end("failed", summary))
        except CheckreinError as failure:
            logger.warning("run %s could not be ended: %s", self.id, failure)


async def dispatch_approval(
    session: Session, approval: dict[str, Any], dispatch: Dispatch, timeout_ms: float
) -> Outcome:
    call = Outcome(approval["tool_name"], "pending", approval_id=approval["id"])
    return await call_approved(session, call, by_name(dispatch), timeout_ms)


class Run(BaseRun, Blocking):
    """`with run:` ends it on the way out, as failed if the block raised, unless it is paused."""

    def call_model(
        self, create: Callable[..., Any], /, *, provider_tools: Collection[str] = (), **request: Any
    ) -> Any:
        """Calls an OpenAI or Anthropic client's `create`, holding its worst case meanwhile.

        With `stream=True` it gives a generator of the stream's events, which a halt cuts.
        """
        return finish(_providers.call_model(self._session, create, request, provider_tools))

    def with_reservation(self, call: Callable[..., T], **hold: Unpack[Hold]) -> T:
        """Reserves, makes the LLM call, and settles with the usage of the response that it gives.

        With `model` in place of amounts, `call` is given the limit on output that it must send.
        If `call` raises or reports no usage, the hold stays: it may have spent the money.
        """
        reply: T = finish(_metering.with_reservation(self._session, call, hold))
        return reply

    def __enter__(self) -> Self:
        self._enter()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        finish(self._exit(error))


class AsyncRun(BaseRun, Awaiting):
    """`async with run:` ends it on the way out, as failed if the block raised or was cancelled."""

    async def call_model(
        self, create: Callable[..., Any], /, *, provider_tools: Collection[str] = (), **request: Any
    ) -> Any:
        """As `Run.call_model`, for an async client."""
        return await _providers.call_model(self._session, create, request, provider_tools)

    async def with_reservation(self, call: Callable[..., Awaitable[T]], **hold: Unpack[Hold]) -> T:
        """As `Run.with_reservation`. A call that is cancelled keeps its hold too."""
        reply: T = await _metering.with_reservation(self._session, call, hold)
        return reply

    async def __aenter__(self) -> Self:
        self._enter()
        return self

    async def __aexit__(
        self, _type: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self._exit(error)
