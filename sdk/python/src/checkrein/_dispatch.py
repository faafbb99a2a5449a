"""Guard, wait, claim, run and log: the one path that every adapter takes to a tool."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Literal, TypedDict

from . import _approvals
from ._json import as_text, describe, given, mcp_error, plain_result, recordable, text_if_rounded
from ._session import Call, Session
from ._steps import flush, keep, record
from .errors import CheckreinError, NotJson, RunStopped
from .outcome import ApprovalResult, Outcome, Status
from .records import Verdict

#: Runs the tool of that name. On an async run it may return an awaitable.
Dispatch = Callable[[str, dict[str, Any]], Any]
#: Runs a call that has been cleared, given as an outcome with its `args` and `edited` set.
Invoke = Callable[[Outcome], Any]

NEVER_RAN = "the call was allowed, and did not run"


@dataclass
class Framed:
    """What an `Invoke` returns when only part of its result belongs in the trace."""

    result: Any
    output: Any
    error: Any = None


class CallOptions(TypedDict, total=False):
    #: How long `wait` waits; ten minutes by default.
    timeout_ms: float
    #: Sent with every call, for rules such as `confidence_min`.
    context: Mapping[str, Any]
    #: Names the model's turn, in place of the name that the SDK gives it.
    turn: str


class GuardOptions(CallOptions, total=False):
    #: `block`, the default, answers the model at once and leaves the approval pending.
    on_escalate: Literal["block", "wait"]


def checked(options: GuardOptions) -> GuardOptions:
    if unknown := options.keys() - GuardOptions.__optional_keys__:
        raise TypeError(f"unknown option {min(unknown)!r}")
    if options.get("on_escalate", "block") not in ("block", "wait"):
        raise ValueError(
            "`on_escalate` must be 'block' or 'wait' here. 'pause' needs a framework that saves "
            "its state: use `guard_agent`, `CheckreinMiddleware` or `CheckreinCapability`"
        )
    return options


def by_name(dispatch: Dispatch) -> Invoke:
    return lambda call: dispatch(call.tool_name, call.args)


async def call_one(session: Session, call: Call, invoke: Invoke, options: GuardOptions) -> Outcome:
    return (await call_all(session, [call], invoke, options))[0]


class ToolPaused(BaseException):
    """Carries a framework's signal past the logging of a call, which has not ended."""


async def call_all(
    session: Session,
    calls: Sequence[Call],
    invoke: Invoke,
    options: GuardOptions,
    marks: Mapping[str, str] | None = None,
) -> list[Outcome]:
    """`marks` join the context that the guard stores with a call that it stops."""
    context = checked(options).get("context")
    if session.run.halted:
        return [_halted(session, Outcome(name, "halted")) for name, _ in calls]
    # Facts stay in doubt until each allowed call has a step, even one that never starts.
    unstarted: dict[int, Outcome] = {}
    has_left = False

    def give_up() -> None:
        while unstarted:
            keep(session, {**_step(unstarted.pop(min(unstarted)), context), "error": NEVER_RAN})

    async def judge() -> list[Outcome]:
        marked = {**(context or {}), **marks} if marks else context
        answers = await session.guard_all(calls, marked, options.get("turn"))
        judged = [_judged(*call, answer) for call, answer in zip(calls, answers, strict=True)]
        unstarted.update((index, call) for index, call in enumerate(judged) if call.status == "ok")
        if has_left:
            give_up()
            with suppress(CheckreinError):
                await flush(session)
        return judged

    try:
        outcomes = await session.api.transport.shield(judge())
        # Allowed calls go first: an allow must not grow old while a person thinks.
        for index in sorted(range(len(calls)), key=lambda at: outcomes[at].status == "pending"):
            if refusal := await _held_back(session, outcomes[index]):
                outcomes[index] = refusal
            else:
                unstarted.pop(index, None)
                outcomes[index] = await _settle(session, outcomes[index], invoke, options)
        return outcomes
    finally:
        has_left = True
        give_up()


def _judged(name: str, args: Any, answer: Verdict | CheckreinError) -> Outcome:
    """Here `ok` means only that the call may run."""
    if isinstance(answer, CheckreinError):
        return _unchecked(Outcome(name, "unavailable"), answer)
    if answer.decision == "allow":
        return Outcome(
            name, "ok", answer.validated_args, verdict=answer, exact_args=text_if_rounded(args)
        )
    status: Status = "pending" if answer.decision == "escalate" else "blocked"
    return Outcome(
        name,
        status,
        guidance=answer.retry_guidance,
        verdict=answer,
        approval_id=answer.approval_id,
        policy_rule=answer.rule,
    )


async def _held_back(session: Session, call: Outcome) -> Outcome | None:
    """Since this call was judged, another may have halted the run, or would once it is logged."""
    if call.status == "ok":
        try:
            await flush(session)
        except CheckreinError as error:
            return _unchecked(call, error)
    return _halted(session, call) if session.run.halted else None


async def _settle(
    session: Session, call: Outcome, invoke: Invoke, options: GuardOptions
) -> Outcome:
    if call.status == "ok":
        return await run_cleared(session, call, invoke, options.get("context"))
    if call.approval_id and options.get("on_escalate") == "wait":
        timeout_ms = options.get("timeout_ms", _approvals.DEFAULT_TIMEOUT_MS)
        return await call_approved(session, call, invoke, timeout_ms)
    return call


async def call_approved(
    session: Session, call: Outcome, invoke: Invoke, timeout_ms: float
) -> Outcome:
    assert call.approval_id
    try:
        await flush(session)
        result = await _approvals.wait(session, call.approval_id, timeout_ms)
    except CheckreinError as error:
        return _unchecked(call, error)
    return await after_decision(session, call, invoke, result)


async def after_decision(
    session: Session, call: Outcome, invoke: Invoke, result: ApprovalResult
) -> Outcome:
    if result.status != "approved" or not result.approval:
        return _halted(session, call) if session.run.halted else _not_approved(call, result)
    cleared = replace(call, status="ok", args=result.validated_args, edited=result.approval.edited)
    return await run_cleared(session, with_notice(cleared), invoke, None)


def with_notice(call: Outcome) -> Outcome:
    edit = f"A person approved this call after changing its arguments to {as_text(call.args)}."
    notice = f"{edit} It ran with those; do not repeat the original call."
    return replace(call, guidance=notice if call.edited else None)


def _step(call: Outcome, context: Any) -> dict[str, Any]:
    return given(
        type="tool_call",
        tool_name=call.tool_name,
        input=call.exact_args or recordable(call.args),
        context=recordable(context),
        approval_id=call.approval_id,
    )


async def run_cleared(session: Session, call: Outcome, invoke: Invoke, context: Any) -> Outcome:
    transport = session.api.transport
    step = _step(call, context)  # Copied first, as the tool may change what it is given.
    began = perf_counter()
    try:
        if isinstance(call.args, dict):
            returned = await transport.resolve(invoke(call))
            framed = returned if isinstance(returned, Framed) else Framed(returned, returned)
            call.result = framed.result
            output = plain_result(framed.output)
            step |= given(output=output, error=mcp_error(output))
            step |= given(error=recordable(framed.error))
        else:
            # The server passes anything for a tool that it does not know.
            step["error"] = why = "its arguments must be a valid JSON object"
            call = _malformed(call, f"{why}. Fix them and call it again")
    except ToolPaused:
        step.clear()
        raise
    except BaseException as error:
        step["error"] = describe(error)
        if not isinstance(error, Exception):
            raise
        call.status, call.error = "failed", error
    finally:
        if step:
            step["latency_ms"] = round((perf_counter() - began) * 1000, 3)
            call.logged = await transport.shield(record(session, step))
    return call


def _refused(call: Outcome, status: Status, why: str) -> Outcome:
    guidance = f'The call to the tool "{call.tool_name}" has not run: {why}.'
    return replace(call, status=status, args=None, guidance=guidance)


def skipped(name: str) -> Outcome:
    return _refused(Outcome(name, "blocked"), "blocked", "an action before it did not succeed")


def _malformed(call: Outcome, why: str) -> Outcome:
    return _refused(replace(call, policy_rule="args_schema"), "blocked", why)


def _halted(session: Session, call: Outcome) -> Outcome:
    return _refused(call, "halted", f"{session.run.stopped()}. Make no more tool calls")


def unanswered(session: Session, call: Outcome, error: CheckreinError) -> Outcome:
    return _halted(session, call) if isinstance(error, RunStopped) else _unchecked(call, error)


def _unchecked(call: Outcome, error: CheckreinError) -> Outcome:
    call = replace(call, error=error)
    if isinstance(error, NotJson):
        return _malformed(call, f"its arguments cannot be checked ({error})")
    return _unavailable(call)


def _unavailable(call: Outcome) -> Outcome:
    why = "the service that checks tool calls gave no verdict. Tell the user to try again later"
    return _refused(call, "unavailable", why)


def _not_approved(call: Outcome, result: ApprovalResult) -> Outcome:
    asked_by = vars(result.approval).get("policy_rule") if result.approval else None
    call = replace(call, policy_rule=result.policy_rule or call.policy_rule or asked_by)
    if result.status == "denied":
        note = f" ({result.reason})" if result.reason else ""
        return _refused(call, "denied", f"a person denied it{note}. Do not repeat it")
    if result.reason == "unavailable":
        return _unavailable(call)
    if result.reason == "pending":
        return _refused(call, "pending", "it still awaits a person's approval. Do not repeat it")
    if result.reason == "already_claimed":
        guidance = f'Another worker has taken the call to "{call.tool_name}". Do not repeat it.'
        return replace(call, status="timeout", guidance=guidance)
    return _refused(call, "timeout", f"its approval is not usable ({result.reason})")
