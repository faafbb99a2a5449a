"""Logging what has already run: a failure here must neither hide its result nor lose it."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from ._api import new_key
from .errors import ApiError, CheckreinError, RunStopped

if TYPE_CHECKING:
    from ._session import Session

logger = logging.getLogger("checkrein")

#: Stands for what the server will not take. With no output, a rule would see a result of `null`.
LEFT_OUT = "[left out: too large or too deeply nested]"
_SPARE_PARTS = {"user_message": ("input",), "llm_turn": ("input", "output")}

#: Steps that the server has not acknowledged, by idempotency key, each with its run's id.
Backlog = dict[str, tuple[str, dict[str, Any]]]


async def record(session: Session, step: dict[str, Any], key: str | None = None) -> bool:
    """Says whether the server has the step. If not, it waits in the backlog."""
    key, delivered = key or new_key(), False
    try:
        await _deliver(session, key, step)
        delivered = True
    except CheckreinError as error:
        what = step.get("tool_name") or step.get("model") or step["type"]
        logger.warning("the step of %s will be sent later: %s", what, error)
    finally:
        if delivered:
            session.api.link.backlog.pop(key, None)
        else:
            keep(session, step, key)
    return delivered


def keep(session: Session, step: dict[str, Any], key: str | None = None) -> None:
    """Puts a step in the backlog, which is sent before the run's next call or its end."""
    session.api.link.backlog[key or new_key()] = session.run.id, step


async def flush(session: Session) -> None:
    """Sends the run's backlog, or raises. Callers may overlap, as each step keeps its key."""
    backlog = session.api.link.backlog
    for key, (run_id, step) in backlog.copy().items():
        if run_id == session.run.id:
            await _deliver(session, key, step)
            backlog.pop(key, None)


async def _deliver(session: Session, key: str, step: dict[str, Any]) -> None:
    try:
        await session.request("POST", "/steps", step, key=key)
    except RunStopped:
        pass  # The trace keeps it, marked late.
    except ApiError as error:
        # A mismatch means that an earlier try stored it without its output.
        if error.code == "idempotency_mismatch":
            return
        spare = _SPARE_PARTS.get(step["type"], ("output",))
        parts = [part for part in spare if step.get(part, LEFT_OUT) != LEFT_OUT]
        if error.status not in (400, 413) or not parts:
            raise
        why = [f"the {part} was left out: {error}" for part in parts]
        await _deliver(session, key, {**step, **dict.fromkeys(parts, LEFT_OUT), "retry_log": why})
