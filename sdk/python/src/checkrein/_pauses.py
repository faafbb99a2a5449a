"""A tool that pauses for a person. Its framework later calls it again, maybe in another process.

The call was allowed and counted once, so it must not be judged twice. The pause is written to the
trace, and the first caller to take it up goes on under that verdict.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

from ._api import new_key, route
from ._json import encode, given, recordable
from ._session import Call, RunState, Session
from ._steps import flush, record
from .errors import ApiError, RunStopped
from .outcome import Outcome

PAGE = 1000


@dataclass
class Pausable:
    call_id: str
    #: What a tool raises in order to pause.
    signal: type[BaseException]
    #: Whether this may be a call that has paused before.
    resuming: bool
    #: The run in which the model asked for the call, if that is known. It keeps the pauses.
    run_id: str | None

    def _home(self, session: Session) -> Session:
        is_own = self.run_id in (None, session.run.id)
        return session if is_own else Session(session.api, RunState(str(self.run_id)))

    def _mark(self, call: Call) -> str:
        return hashlib.sha256(encode([self.call_id, call], allow_nan=True).encode()).hexdigest()[
            :32
        ]

    async def pause(self, session: Session, call: Call, cleared: Outcome) -> bool:
        step = given(
            type="approval_gate",
            tool_name=cleared.tool_name,
            input=recordable(cleared.args),
            output={"paused": self._mark(call), "edited": cleared.edited},
        )
        step["output"] |= given(approval_id=cleared.approval_id)
        return await record(self._home(session), step)

    async def resume(self, session: Session, call: Call) -> Outcome | None:
        """The call as it was cleared, if it is paused and this caller is the one to take it up."""
        home, mark = self._home(session), self._mark(call)
        await flush(home)
        paused = await _latest(home, session.run.agent_id, mark)
        if not paused or "paused" not in paused["output"]:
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
        return Outcome(call[0], "ok", paused["input"], approval_id=approval_id, edited=edited)


async def _latest(home: Session, agent_id: str | None, mark: str) -> dict[str, Any] | None:
    """The last step that pauses or resumes the call, unless its verdict no longer stands."""
    latest, after = None, None
    while True:
        path = route("agent-runs", home.run.id, after=after, limit=PAGE)
        try:
            trace = await home.api.request("GET", path)
        except ApiError:
            return None  # The run is erased, or is another key's.
        if trace["halt_reason"] or trace["agent_id"] != agent_id:
            return None
        for step in trace["steps"]:
            output = step["output"] if step["type"] == "approval_gate" else None
            if isinstance(output, dict) and mark in (output.get("paused"), output.get("resumed")):
                latest = step
        if not trace["steps"]:
            return latest
        after = trace["steps"][-1]["index"]
