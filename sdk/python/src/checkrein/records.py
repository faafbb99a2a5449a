"""The server's answers, with its field names as attributes."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args, get_type_hints

if TYPE_CHECKING:
    from typing_extensions import Self

RunStatus = Literal["running", "completed", "failed", "halted"]
ApprovalStatus = Literal["pending", "approved", "denied", "expired"]
HaltScope = Literal["agent", "subject", "ancestor"]
Decision = Literal["allow", "block", "escalate"]
StepType = Literal["llm_turn", "tool_call", "final_output", "approval_gate"]


class Record:
    """Keeps every field that came, declared or not; `vars(record)` gives them as a dict."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields
        for name, record in self._nested():
            value = fields.get(name)
            if isinstance(value, dict):
                fields[name] = record(value)
            elif isinstance(value, list):
                fields[name] = record.each(value)

    @classmethod
    def each(cls, items: list[dict[str, Any]]) -> list[Self]:
        return [cls(item) for item in items]

    @classmethod
    @cache
    def _nested(cls) -> list[tuple[str, type[Record]]]:
        """The fields declared as a record, an optional one or a list of them."""
        return [
            (name, inner)
            for name, hint in get_type_hints(cls).items()
            for inner in get_args(hint) or [hint]
            if isinstance(inner, type) and Record in inner.__mro__
        ]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class Pagination(Record):
    page: int
    limit: int
    total: int
    pages: int


class Budget(Record):
    max_steps: int | None
    max_tokens: int | None
    max_usd: float | None


class Amounts(Record):
    steps: int | None
    tokens: int | None
    usd: float | None


class Spend(Record):
    tokens: int
    usd: float


class SpendBucket(Record):
    period: str
    per: Literal["agent", "subject"]
    subject: str | None
    starts_at: str
    ends_at: str
    max_usd: float | None
    max_tokens: int | None
    spent: Spend
    reserved: Spend


class Reservation(Record):
    id: str
    tokens: int
    cost_usd: float
    expires_at: str
    status: Literal["held", "presumed"]


class RejectedSchema(Record):
    name: str
    reason: str


class SchemaReceipt(Record):
    tools: int
    #: Calls of these tools are blocked.
    rejected: list[RejectedSchema]


class Agent(Record):
    id: str
    name: str
    description: str | None
    max_steps: int | None
    max_tokens: int | None
    max_usd: float | None
    kill_switch: bool
    approval_webhook_url: str | None
    approval_timeout_seconds: float | None
    unknown_tools: str
    tools: list[dict[str, Any]]
    version: int
    max_repeats: int | None
    budgets: list[dict[str, Any]]
    shadow_tools: list[dict[str, Any]] | None
    warnings: list[str] | None = None


class StepReceipt(Record):
    ok: bool
    halt: bool
    halt_reason: str | None
    budget_remaining: Amounts
    halt_scope: HaltScope | None = None


class Verdict(Record):
    decision: Decision
    validated: bool
    tool_registered: bool
    halt: bool
    halt_reason: str | None
    budget_remaining: Amounts
    validated_args: Any = None
    approval_id: str | None = None
    validation_errors: list[dict[str, Any]] | None = None
    retry_guidance: str | None = None
    policy_rule: str | None = None
    policy_reason: str | None = None
    safe_result: Any = None
    step_index: int | None = None
    halt_scope: HaltScope | None = None
    #: What `shadow_tools` would have decided, where that differs.
    shadow_decision: Decision | None = None


class Approval(Record):
    id: str
    run_id: str
    agent_id: str
    step_index: int
    tool_name: str
    args: Any
    reason: str
    status: ApprovalStatus
    edited: bool
    decided_by: str | None
    decided_at: str | None
    note: str | None
    closed_reason: str | None
    claimed_at: str | None
    outcome_unknown: bool
    expires_at: str | None
    created_at: str
    validated_args: Any = None


class ApprovalPage(Record):
    approvals: list[Approval]
    pagination: Pagination


class Checkpoint(Record):
    state: Any
    cursor: int | None
    updated_at: str


class Summary(Record):
    id: str
    status: RunStatus
    halt_reason: str | None
    steps: int
    tokens: int
    usd: float
    started_at: str
    ended_at: str | None
    halt_scope: HaltScope | None = None


class ListedRun(Summary):
    agent_id: str
    external_id: str | None
    subject: str | None
    parent_run_id: str | None
    budget: Budget
    reserved: Spend
    presumed: Spend


class RunPage(Record):
    runs: list[ListedRun]
    pagination: Pagination


class Step(Record):
    index: int
    type: StepType | Literal["shadow_decision"]
    source: Literal["client", "guard"]
    tool_name: str | None
    input: Any
    output: Any
    error: Any
    policy_decision: str | None
    policy_reason: str | None
    approval_id: str | None
    tokens: int
    cost_usd: float
    latency_ms: float | None
    late: bool
    model: str | None = None
    usage: Any = None
    reservation_id: str | None = None
    #: It names a model, and its cost is not known.
    unpriced: bool = False


class Trace(Record):
    id: str
    agent_id: str
    status: RunStatus
    halt_reason: str | None
    goal: str | None
    external_id: str | None
    summary: str | None
    budget: Budget
    tokens: int
    usd: float
    late: Amounts
    step_count: int
    steps: list[Step]
    subject: str | None
    parent_run_id: str | None
    #: Open holds.
    reserved: Spend
    #: Holds that ran out, or whose run stopped.
    presumed: Spend
    halt_scope: HaltScope | None = None


class ReplayReport(Record):
    total_steps: int
    tool_calls_evaluated: int
    unchanged: int
    newly_blocked: int
    newly_allowed: int
    escalation_changes: int
    validation_now_failing: int
    skipped: int
    changes: list[dict[str, Any]]


class Replay(Record):
    id: str
    run_id: str
    agent_id: str
    created_at: str
    report: ReplayReport


class TrafficReport(ReplayReport):
    """Its `changes` are the first 100, each with a `run_id`."""

    runs: int


class TrafficReplay(Record):
    agent_id: str
    report: TrafficReport


class Event(Record):
    type: str
    at: str
    data: Any
    run_id: str | None = None
    agent_id: str | None = None


class Schema(Record):
    id: str
    name: str
    slug: str
    version: int
    definition: dict[str, Any]
    safe_fallback: Any
    system_prompt: str | None
    is_active: bool


class ExecutionMetadata(Record):
    provider: str
    model: str
    execution_id: str | None = None
    schema_version: int | None = None
    attempts: int = 0
    latency_ms: int = 0
    tokens_used: int = 0
    cost_usd: float | None = None


class Execution(Record):
    success: bool
    status: str
    output: Any
    metadata: ExecutionMetadata
    fallback_used: bool = False
    error_message: str | None = None
    halt: bool = False
    halt_reason: str | None = None


class ExecutionBatch(Record):
    success: bool
    total: int
    summary: dict[str, Any]
    results: list[Execution]
