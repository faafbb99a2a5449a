"""A call that its framework can stop at and make again, hours later and in another process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import _approvals
from ._dispatch import (
    GuardOptions,
    Invoke,
    ToolPaused,
    after_decision,
    call_all,
    run_cleared,
    unanswered,
    with_notice,
)
from ._json import as_text, given, recordable
from ._modes import finish
from ._pauses import MARK, Escalation, Pausable
from ._session import Call, Session
from ._steps import flush, logger
from .errors import CheckreinError
from .outcome import Outcome


async def call_pausable(
    session: Session, call: Call, invoke: Invoke, options: GuardOptions, pausable: Pausable
) -> Outcome:
    """As `call_one`, but raises the framework's signal if the tool or its approval pauses it."""

    async def invoke_or_pause(cleared: Outcome) -> Any:
        before = replace(cleared, args=recordable(cleared.args))
        try:
            return await session.api.transport.resolve(invoke(cleared))
        except pausable.signal as signal:
            await session.api.transport.shield(pausable.pause(session, call, before))
            raise ToolPaused(signal) from None

    # A blocking transport takes a result, not a coroutine.
    around = invoke_or_pause if session.is_async else lambda c: finish(invoke_or_pause(c))
    run, token = session.run, object()
    if pausable.suspend:
        run.may_pause.add(token)
    run.paused.pop(pausable.call_id, None)
    try:
        outcome = await _resume(session, call, around, options, pausable)
        outcome = outcome or await _start(session, call, around, options, pausable)
    except ToolPaused as paused:
        signal = paused.args[0]
        if pausable.suspend:
            run.paused[pausable.call_id] = None
    else:
        if not (pausable.suspend and outcome.status == "pending"):
            return outcome
        run.paused[pausable.call_id] = outcome.approval_id
        signal = _signal(session, call, outcome, pausable.suspend)
    finally:
        run.may_pause.discard(token)
    raise signal


def _signal(
    session: Session, call: Call, outcome: Outcome, suspend: Callable[[Any], BaseException]
) -> BaseException:
    if outcome.error:
        logger.warning("the call to %s stays paused: %s", call[0], outcome.error)
    details = given(approval_id=outcome.approval_id, halt_reason=session.run.halt_reason)
    return suspend({"checkrein": {"run_id": session.run.id, "tool_name": call[0], **details}})


async def _start(
    session: Session, call: Call, invoke: Invoke, options: GuardOptions, pausable: Pausable
) -> Outcome:
    marks = {MARK: pausable.mark(call)} if pausable.suspend else None
    [outcome] = await call_all(session, [call], invoke, options, marks)
    if not pausable.suspend or outcome.ran:
        return outcome
    if outcome.approval_id:
        # It pauses even if the run has halted since, as an approval outlasts a cap.
        await pausable.note_approval(session, call, outcome)
        return replace(outcome, status="pending")
    return _kept_paused(session, outcome) if pausable.resuming else outcome


async def _resume(
    session: Session, call: Call, invoke: Invoke, options: GuardOptions, pausable: Pausable
) -> Outcome | None:
    """None if the call has not paused before, and so is still to be judged."""
    if not pausable.resuming:
        return None
    found = None
    try:
        if pausable.suspend and session.run.halted:
            await session.refresh()  # It may have been topped up.
        resumed = await pausable.resume(session, call)
        if pausable.suspend and not resumed:
            found = await pausable.find_approval(session, call)
    except CheckreinError as error:
        outcome = unanswered(session, Outcome(call[0], "unavailable"), error)
        return _kept_paused(session, outcome) if pausable.suspend else outcome
    if resumed:
        return await run_cleared(session, with_notice(resumed), invoke, options.get("context"))
    if not found:
        return None
    pausable.on_resume()
    return await _take_up(
        session, found, Outcome(call[0], "pending", approval_id=found.approval_id), invoke
    )


def _kept_paused(session: Session, outcome: Outcome) -> Outcome:
    """Answering the model would drop an approval that a later resume can still use."""
    may_pass = outcome.status == "unavailable" or (
        outcome.status == "halted" and session.run.is_at_cap
    )
    return replace(outcome, status="pending") if may_pass else outcome


async def _take_up(session: Session, found: Escalation, call: Outcome, invoke: Invoke) -> Outcome:
    if session.run.is_at_cap:
        return call  # Whatever was decided, the model cannot be told until a top-up.
    if session.run.halted:
        return unanswered(session, call, session.run.stopped())  # No later resume can lift it.
    if found.step:
        session.run.is_shared = True
        return replace(call, status="timeout", guidance=_already_ran(found.step))
    try:
        await flush(found.session)
        if found.session is not session:
            await session.check_brakes()
        result = await _approvals.wait(found.session, found.approval_id, 0)
    except CheckreinError as error:
        return _kept_paused(session, unanswered(session, call, error))
    reason = result.reason if result.status == "timeout" else None
    if reason in ("pending", "kill_switch") or (
        reason == "run_stopped" and found.session.run.is_at_cap
    ):
        return call
    session.run.is_shared |= reason == "already_claimed"
    outcome = await after_decision(found.session, call, invoke, result)
    return _kept_paused(session, outcome)


def _already_ran(step: dict[str, Any]) -> str:
    """For a worker that resumes after another, or after one that died before it saved its state."""
    ran = f"A person approved this call, and it has already run with {as_text(step['input'])}."
    ending, what = (step["error"], "failed") if step["error"] else (step["output"], "returned")
    return f"{ran} Do not repeat it. It {what}: {as_text(ending)}"
