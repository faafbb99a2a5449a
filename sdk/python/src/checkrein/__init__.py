"""Budgets, a kill switch, guarded tool calls and approvals for AI agents."""

from ._dispatch import Dispatch, GuardOptions
from ._record import Event
from .client import AsyncCheckrein, Checkrein, Resumed
from .config import Policy
from .decorator import guarded
from .errors import (
    ApiError,
    BadSignature,
    BudgetExhausted,
    CheckreinError,
    NotJson,
    RunStopped,
    StreamClosed,
    ToolRefused,
    Unavailable,
)
from .outcome import ApprovalResult, Outcome, Turn
from .run import AsyncRun, Run
from .tools import tool_spec
from .webhooks import verify_webhook

__all__ = [
    "ApiError",
    "ApprovalResult",
    "AsyncCheckrein",
    "AsyncRun",
    "BadSignature",
    "BudgetExhausted",
    "Checkrein",
    "CheckreinError",
    "Dispatch",
    "Event",
    "GuardOptions",
    "NotJson",
    "Outcome",
    "Policy",
    "Resumed",
    "Run",
    "RunStopped",
    "StreamClosed",
    "ToolRefused",
    "Turn",
    "Unavailable",
    "guarded",
    "tool_spec",
    "verify_webhook",
]
