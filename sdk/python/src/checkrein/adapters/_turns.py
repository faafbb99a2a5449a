"""What the adapters for providers' own SDKs share. They take those SDKs' objects or plain dicts."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from .._dispatch import Dispatch, GuardOptions, by_name, call_all, checked
from .._metering import log_reply_once
from .._modes import finish
from .._session import Call
from ..outcome import Outcome, Turn
from ..run import AsyncRun, Run

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass
class TurnGuard:
    """Guards a turn's calls in one round trip, runs those that may run, and answers them all."""

    #: The part of a whole response that holds its calls, if it is the right kind of response.
    items: Callable[[Any], Iterable[Any] | None]
    #: The call that an item makes, if any.
    read: Callable[[Any], Call | None]
    answer: Callable[[Any, Outcome], dict[str, Any]]
    log_turns: bool

    @overload
    def __call__(
        self,
        run: Run,
        reply: Any,
        dispatch: Dispatch,
        *,
        log_turns: bool = ...,
        **options: Unpack[GuardOptions],
    ) -> Turn[Any]: ...
    @overload
    def __call__(
        self,
        run: AsyncRun,
        reply: Any,
        dispatch: Dispatch,
        *,
        log_turns: bool = ...,
        **options: Unpack[GuardOptions],
    ) -> Coroutine[Any, Any, Turn[Any]]: ...
    def __call__(
        self,
        run: Run | AsyncRun,
        reply: Any,
        dispatch: Dispatch,
        *,
        log_turns: bool | None = None,
        **options: Unpack[GuardOptions],
    ) -> Any:
        logs = self.log_turns if log_turns is None else log_turns
        is_whole = not (reply is None or isinstance(reply, Sequence | Iterator))
        items = self.items(reply) if is_whole else reply or ()
        if items is None:
            raise TypeError(f"this adapter cannot find tool calls in a {type(reply).__name__}")
        if logs and not is_whole:
            raise TypeError("pass the whole response, which has the usage, or `log_turns=False`")
        checked(options)

        async def guard() -> Turn[Any]:
            if logs:
                await log_reply_once(run._session, reply)
            found = [(item, call) for item in items if (call := self.read(item))]
            calls = [call for _, call in found]
            outcomes = await call_all(run._session, calls, by_name(dispatch), options)
            results = list(map(self.answer, [item for item, _ in found], outcomes))
            return Turn(results, outcomes, run.halted)

        return finish(guard()) if isinstance(run, Run) else guard()
