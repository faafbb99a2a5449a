"""What the adapters for providers' own SDKs share. They take those SDKs' objects or plain dicts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from .._dispatch import (
    Dispatch,
    GuardOptions,
    Invoke,
    by_name,
    call_all,
    call_one,
    checked,
    skipped,
)
from .._json import field, given, recordable
from .._metering import log_reply_once
from .._modes import finish
from .._session import Call, Session
from ..outcome import Outcome, Turn
from ..run import AsyncRun, Run

if TYPE_CHECKING:
    from typing_extensions import Unpack


def content_blocks(outcome: Outcome, kinds: Collection[str], text_kind: str) -> Any:
    """What to show the model: the tool's own blocks of these kinds, such as images, or text."""
    blocks = outcome.result if isinstance(outcome.result, list) else [outcome.result]
    if not (outcome.status == "ok" and blocks and all(_is_block(each, kinds) for each in blocks)):
        return outcome.text
    notice = [{"type": text_kind, "text": outcome.guidance}] if outcome.guidance else []
    return [*notice, *blocks]


def _is_block(value: Any, kinds: Collection[str]) -> bool:
    # A record of the user's may have such a `type` too, but not the content that goes with it.
    content = "text", "source", "image_url", "file_id", "file_data", "file_url", "tool_name", "tabs"
    return str(field(value, "type")) in kinds and field(value, *content) is not None


def echoed(item: Any, *names: str) -> dict[str, Any]:
    """The fields of a call that its result must repeat."""
    return given(**{name: recordable(field(item, name)) for name in names})


async def _call_groups(
    session: Session, found: list[tuple[Any, list[Call]]], invoke: Invoke, options: GuardOptions
) -> list[list[Outcome]]:
    """Actions on one screen count on those before them, so none runs after one that did not."""
    screens = [
        field(item, "toolset_name") or (id(item) if len(calls) > 1 else None)
        for item, calls in found
    ]
    apart = [calls[0] for (_, calls), screen in zip(found, screens, strict=True) if not screen]
    outcomes, stopped = iter(await call_all(session, apart, invoke, options)), set()

    async def in_order(screen: Any, calls: list[Call]) -> list[Outcome]:
        own: list[Outcome] = []
        for call in calls:
            if screen in stopped:
                return own or [skipped(call[0])]
            own.append(await call_one(session, call, invoke, options))
            if own[-1].status != "ok":
                stopped.add(screen)
        return own

    return [
        await in_order(screen, calls) if screen else [next(outcomes)]
        for (_, calls), screen in zip(found, screens, strict=True)
    ]


@dataclass
class TurnGuard:
    """Guards a turn's calls in one round trip, runs those that may run, and answers them all."""

    #: The part of a whole response that holds its calls, if it is the right kind of response.
    items: Callable[[Any], Iterable[Any] | None]
    #: The calls that an item makes. It raises for one that cannot be guarded.
    read: Callable[[Any], list[Call]]
    answer: Callable[[Any, Outcome], dict[str, Any]]
    #: Whether to refuse calls that come without their usage, unless `log_turns` is off.
    needs_usage: bool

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
        state = run._session.run
        by_hand, state.logged_by_hand = state.logged_by_hand, False
        logs = log_turns
        if logs is None:
            logs = self.needs_usage or (bool(field(reply, "usage", "model")) and not by_hand)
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
            state.begin_turn()
            found = [(item, calls) for item in items if (calls := self.read(item))]
            groups = await _call_groups(run._session, found, by_name(dispatch), options)
            results = [
                self.answer(item, own[-1]) for (item, _), own in zip(found, groups, strict=True)
            ]
            return Turn(results, [outcome for own in groups for outcome in own], run.halted)

        return finish(guard()) if isinstance(run, Run) else guard()
