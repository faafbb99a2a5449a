"""What became of a tool call, and what to tell the model about it."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from ._json import as_text, describe
from .records import Approval, Verdict

T = TypeVar("T")

#: The tool was called for `ok` and `failed`, and for no other.
Status = Literal["ok", "failed", "blocked", "pending", "denied", "timeout", "halted", "unavailable"]


@dataclass
class ApprovalResult:
    """`approved` means that this caller holds the claim, and alone may run the call."""

    status: Literal["approved", "denied", "timeout"]
    #: The approval as last seen.
    approval: Approval | None
    validated_args: Any = None
    #: A denial's note, or for a timeout `pending`, `expired`, `unavailable` or an error's code.
    reason: str | None = None
    #: The rule that refused the claim.
    policy_rule: str | None = None


@dataclass
class Outcome:
    tool_name: str
    status: Status
    #: What the tool was called with, after any edit.
    args: Any = None
    result: Any = None
    #: What the tool raised, or what kept the server from answering.
    error: Exception | None = None
    #: Why the tool did not run, or that a person edited its arguments.
    guidance: str | None = None
    verdict: Verdict | None = None
    approval_id: str | None = None
    edited: bool = False
    #: False if the tool ran and its step is still to be sent.
    logged: bool = True
    #: The rule that blocked the call, sent it to a person, or refused its claim.
    policy_rule: str | None = None
    #: The arguments as text, if `args` has rounded them. Only an equal step ends the allowed call.
    exact_args: str | None = None

    @property
    def ran(self) -> bool:
        return self.status in ("ok", "failed")

    @property
    def text(self) -> str:
        """The tool result to give the model."""
        parts = [self.guidance]
        if self.status == "ok":
            parts.append(as_text(self.result))
        elif self.status == "failed":
            parts.append(f"The tool failed: {describe(self.error)}")
        elif self.verdict and self.verdict.safe_result is not None:
            parts.append(f"Use this result in its place: {as_text(self.verdict.safe_result)}")
        return as_text("\n\n".join(filter(None, parts)))


@dataclass
class Turn(Generic[T]):
    """A model turn's calls. `tool_results` answers every one, in the provider's format."""

    tool_results: list[T]
    outcomes: list[Outcome] = field(repr=False)
    halted: bool

    @property
    def blocked(self) -> list[Outcome]:
        """The calls that did not run, other than those still waiting for a person."""
        return [each for each in self.outcomes if not each.ran and each.status != "pending"]

    @property
    def pending_approvals(self) -> list[str]:
        pending = (each for each in self.outcomes if each.status == "pending")
        return [each.approval_id for each in pending if each.approval_id]
