"""Waiting for a person, then claiming what they approved."""

from contextlib import suppress
from dataclasses import replace
from time import monotonic

from ._api import LONG_POLL_SECONDS, new_key, route
from ._session import Session
from .errors import ApiError, CheckreinError, Unavailable
from .outcome import ApprovalResult
from .records import Approval

DEFAULT_TIMEOUT_MS = 600_000
DEFAULT_POLL_MS = 1_000


async def wait(
    session: Session, approval_id: str, timeout_ms: float, poll_ms: float = DEFAULT_POLL_MS
) -> ApprovalResult:
    """Outlasts a restart of the server. Every try at the claim has the same key."""
    deadline, claim_key = monotonic() + timeout_ms / 1000, new_key()
    approval = None
    # This loop retries a poll, and a poll's own retries would overrun the deadline.
    polling = replace(session, api=replace(session.api, max_retries=0)) if timeout_ms else session
    while True:
        began, reason = monotonic(), "pending"
        hold = round(min(max(deadline - began, 0), LONG_POLL_SECONDS), 3)
        try:
            path = route("approvals", approval_id, wait=hold)
            approval = Approval(await polling.request("GET", path, wait=hold))
            status = vars(approval).get("status")
            if status == "approved":
                return await _claim(session, approval, claim_key)
            if status == "denied":
                return ApprovalResult("denied", approval, reason=approval.note)
            if status == "expired":
                return await _expired(session, approval)
        except Unavailable:
            reason = "unavailable"
        now = monotonic()
        if now >= deadline:
            return ApprovalResult("timeout", approval, reason=reason)
        await session.api.transport.sleep(max(min(began + poll_ms / 1000, deadline) - now, 0))


async def _claim(session: Session, approval: Approval, key: str) -> ApprovalResult:
    try:
        claim = await session.request("POST", route("approvals", approval.id, "claim"), key=key)
    except ApiError as error:
        if error.status not in (409, 423):
            raise
        return ApprovalResult("timeout", approval, reason=error.code, policy_rule=error.policy_rule)
    if "validated_args" not in claim:
        raise Unavailable("the answer is not a claim")
    return ApprovalResult("approved", approval, claim["validated_args"])


async def _expired(session: Session, approval: Approval) -> ApprovalResult:
    if approval.closed_reason != "timeout":
        # The run has stopped, and its own record says why.
        with suppress(CheckreinError):
            await session.request("GET", "?limit=0")
    return ApprovalResult("timeout", approval, reason="expired")
