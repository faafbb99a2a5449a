"""What the trace keeps of a paused call, since a framework saves only the call itself.

A call that waits for an approval is found again by a mark in the context of its guard's step.

A tool may also pause itself once it is running. That call was allowed and counted once, so it must
not be judged twice. The pause is a step, and the first caller to take it up goes on under that
verdict.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ._api import new_key, route
from ._json import field, given, recordable
from ._session import Call, RunState, Session
from ._steps import flush, record
from .errors import ApiError, CheckreinError, RunStopped
from .outcome import Outcome

PAGE = 1000
MARK = "checkrein_call"


@dataclass
class Escalation:
    #: Of the run that asked for the approval.
    session: Session
    approval_id: str
    #: The step that ran the approved call, if there is one.
    step: dict[str, Any] | None = None


@dataclass
class Pausable:
    call_id: str
    #: What a tool raises in order to pause.
    signal: type[BaseException]
    #: Whether this may be a call that has paused before.
    resuming: bool
    #: The run in which the model asked for the call, if that is known. It keeps the pauses.
    run_id: str | None
    #: Makes the signal that stops the framework at an escalation, if it should stop.
    suspend: Callable[[dict[str, Any]], BaseException] | None = None
    #: Called when the call turns out to have stopped at an escalation before.
    on_resume: Callable[[], None] = lambda: None

    def _home(self, session: Session) -> Session:
        is_own = self.run_id in (None, session.run.id)
        return session if is_own else Session(session.api, RunState(str(self.run_id)))

    def mark(self, call: Call) -> str:
        # A database that keeps the conversation may reorder an object's keys.
        text = json.dumps(recordable([self.call_id, call]), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    async def note_approval(self, session: Session, call: Call, asked: Outcome) -> None:
        """Adds a step with the mark if no guard's step has it.

        A call that shares an earlier one's approval has no such step, and `redact` may hide it.
        """
        mark, index = self.mark(call), field(asked.verdict, "step_index")
        with suppress(CheckreinError):
            path = route("agent-runs", session.run.id, after=index - 1 if index else None, limit=1)
            steps = (await session.api.request("GET", path))["steps"]
            if any(_has_mark(step, mark) for step in steps):
                return
        output = {MARK: mark, "approval_id": asked.approval_id}
        await record(session, {"type": "approval_gate", "tool_name": call[0], "output": output})

    async def find_approval(self, session: Session, call: Call) -> Escalation | None:
        mark, home = self.mark(call), self._home(session)
        found = await _escalation(session, mark)
        if found or home is session:
            return found
        try:
            return await _escalation(home, mark, session.run.agent_id)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None  # The run is erased, or is another key's.

    async def pause(self, session: Session, call: Call, cleared: Outcome) -> bool:
        step = given(
            type="approval_gate",
            tool_name=cleared.tool_name,
            input=recordable(cleared.args),
            output={"paused": self.mark(call), "edited": cleared.edited},
        )
        checksum = self.mark((cleared.tool_name, cleared.args))
        step["output"] |= given(approval_id=cleared.approval_id, checksum=checksum)
        return await record(self._home(session), step)

    async def resume(self, session: Session, call: Call) -> Outcome | None:
        """The call as it was cleared, if it is paused and this caller is the one to take it up."""
        home, mark = self._home(session), self.mark(call)
        await flush(home)
        paused = await _latest(home, session.run.agent_id, mark)
        if not paused or "paused" not in paused["output"]:
            return None
        if (args := self._cleared_args(call, paused)) is None:
            return None
        await session.check_brakes()
        # Takers share the key and differ in the body, so the server accepts only the first.
        output = {"resumed": mark, "by": new_key()}
        step = {"type": "approval_gate", "tool_name": call[0], "output": output}
        try:
            await home.request("POST", "/steps", step, key=f"{mark}-{paused['index']}")
        except RunStopped as stop:
            if stop.halt_reason:
                return None
            # The run that paused has ended, and keeps the step as late.
        except ApiError as error:
            if error.code != "idempotency_mismatch":
                raise
            return None
        session.run.raise_if_halted()
        # A step can name only an approval of its own run.
        approval_id = paused["output"].get("approval_id") if home is session else None
        edited = paused["output"]["edited"]
        return Outcome(call[0], "ok", args, approval_id=approval_id, edited=edited)

    def _cleared_args(self, call: Call, paused: dict[str, Any]) -> Any:
        """The trace may have them redacted. The call itself has them, unless they were edited."""
        name, proposed = call[0], recordable(call[1])
        with suppress(TypeError, ValueError, RecursionError):
            proposed = json.loads(proposed)
        checksum = paused["output"].get("checksum")
        known = (paused["input"], proposed)
        return next((args for args in known if checksum in (None, self.mark((name, args)))), None)


def _has_mark(step: dict[str, Any], mark: str) -> bool:
    marks = (field(step[part], MARK) for part in ("context", "output"))
    return step["type"] == "approval_gate" and mark in marks


async def _pages(session: Session) -> AsyncIterator[dict[str, Any]]:
    after = None
    while True:
        path = route("agent-runs", session.run.id, after=after, limit=PAGE)
        trace = await session.api.request("GET", path)
        yield trace
        if not trace["steps"]:
            return
        after = trace["steps"][-1]["index"]


async def _escalation(
    session: Session, mark: str, agent_id: str | None = None
) -> Escalation | None:
    """The latest, as some providers use the same call ids in every turn."""
    await flush(session)
    approval_id, ran = None, {}
    async for trace in _pages(session):
        session.run.observe(trace)
        for step in trace["steps"] if agent_id in (None, trace["agent_id"]) else ():
            if _has_mark(step, mark):
                approval_id = step["approval_id"] or field(step["output"], "approval_id")
            elif step["type"] == "tool_call" and step["approval_id"]:
                ran[step["approval_id"]] = step
    return Escalation(session, approval_id, ran.get(approval_id)) if approval_id else None


async def _latest(home: Session, agent_id: str | None, mark: str) -> dict[str, Any] | None:
    """The last step that pauses or resumes the call, unless its verdict no longer stands."""
    latest, stands = None, True
    try:
        async for trace in _pages(home):
            stands = not trace["halt_reason"] and trace["agent_id"] == agent_id
            for step in trace["steps"]:
                said = step["output"] if step["type"] == "approval_gate" else None
                if isinstance(said, dict) and mark in (said.get("paused"), said.get("resumed")):
                    latest = step
    except ApiError:
        return None  # The run is erased, or is another key's.
    return latest if stands else None
