"""Everything that this package raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .outcome import Outcome


class CheckreinError(Exception):
    """The base of every error here. None of them means that a tool may run."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process pools, and the default would call `__init__` with only the message.
        return Exception.__new__, (type(self), *self.args), vars(self)


class Unavailable(CheckreinError):
    """No usable answer came, even after retries. A write may or may not have been recorded."""


class ApiError(CheckreinError):
    """The server refused the request. `code` is stable; `body` is the whole answer."""

    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(body.get("message") or f"the server answered {status}")
        self.status = status
        self.code: str | None = body.get("code")
        #: The rule that refused a claim or an edit.
        self.policy_rule: str | None = body.get("rule")
        self.body = body


class RunStopped(ApiError):
    """The run has halted or ended, or the agent's kill switch is on."""

    def __init__(self, status: int, body: dict[str, Any]) -> None:
        super().__init__(status, body)
        killed = self.code == "kill_switch"
        self.halt_reason: str | None = "kill_switch" if killed else body.get("halt_reason")
        self.halt_scope: str | None = body.get("halt_scope")


class BudgetExhausted(ApiError):
    """A reservation does not fit, or a budget across runs is used up. It halts no run."""


class NotJson(CheckreinError, ValueError):
    """A value has no faithful JSON form, so nothing was sent."""


class ToolRefused(CheckreinError):
    """A guarded function did not run. The message is written for a model."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.text)
        self.outcome = outcome


class BadSignature(CheckreinError):
    """A webhook was not signed with the secret, or not just now."""


class StreamClosed(CheckreinError):
    """The live stream ended. Events after this point are not delivered."""


def refusal(status: int, body: dict[str, Any]) -> ApiError:
    code = body.get("code")
    if code in ("run_stopped", "kill_switch"):
        return RunStopped(status, body)
    return (BudgetExhausted if code == "budget_exhausted" else ApiError)(status, body)
